"""Ranks, pseudo-inverses and least squares: all that leaves out small singular values."""

from __future__ import annotations

from typing import Any

from numpy.linalg import LinAlgError

from ..._base.types import DType, float64, int64
from ..._graph.promotion import as_tensor
from ..._graph.record import record_many
from ..._graph.tensor import Tensor, TensorLike
from .._compose import checked, finished, larger, operand, smaller, widened
from ..diagonals import tril
from .factors import adjoint, both_sides, converged, result, square, svd, svdvals

__all__ = ["lstsq", "matrix_rank", "pinv"]

_UNSET: Any = object()


def epsilons(count: int, x: Tensor, of: DType | None = None) -> Tensor:
    """So many times the precision of x's type, or `of` another, in the type that x computes in."""
    return as_tensor(count, x.dtype.real.compute) * 2.0 ** (1 - (of or x.dtype).real.digits)


def matrix_rank(
    A: TensorLike,
    tol: TensorLike | None = None,
    hermitian: bool = False,
    *,
    rtol: TensorLike | None = None,
    name: str | None = None,
) -> Tensor:
    """How many singular values exceed `tol`, or `rtol` times the largest.

    By default `rtol` is the type's precision times the matrix's larger extent.
    """
    if tol is not None and rtol is not None:
        raise ValueError("matrix_rank: give tol or rtol, not both")
    (x,), _ = widened(as_tensor(A))
    if x.ndim < 2:
        return finished((x != 0).any(), name, int64)
    s = svd(x, compute_uv=False, hermitian=hermitian)
    if tol is None:
        rtol = epsilons(larger(*x.shape[-2:]), x) if rtol is None else rtol
        tol = s.max(-1, initial=0) * as_tensor(rtol, s.dtype)
    return finished((s > as_tensor(tol, s.dtype)[..., None]).sum(-1), name, int64)


def pinv(
    a: TensorLike,
    rcond: TensorLike | None = None,
    hermitian: bool = False,
    *,
    rtol: TensorLike | None = _UNSET,
    name: str | None = None,
) -> Tensor:
    """The pseudo-inverse. Singular values up to `rcond` times the largest count as zero.

    `rcond` is 1e-15 by default. `rtol` is another name for it, where None means `matrix_rank`'s.
    """
    if rcond is not None and rtol is not _UNSET:
        raise ValueError("pinv: give rcond or rtol, not both")
    (x,), dtype = widened(as_tensor(a))
    if rcond is None:
        rcond = 1e-15 if rtol is _UNSET else rtol
    if rcond is None:
        rcond = epsilons(larger(*x.shape[-2:]), x)
    if hermitian:
        below = tril(square("pinv", x), -1)
        x = below + adjoint(below) + (tril(x) - below).real
    (inverse,) = converged("pinv", x, record_many("pinv", [x, as_tensor(rcond, x.dtype.real)]))
    return result(inverse, dtype, name)


def lstsq(
    a: TensorLike, b: TensorLike, rcond: TensorLike | None = None, *, name: str | None = None
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The shortest `x` that minimises `norm(a @ x - b)`, the squared residuals, and the rank and
    singular values of `a`. Those up to `rcond` times the largest count as zero.

    The residuals are empty unless `a` has more rows than columns. If its columns then depend on
    each other, a run that needs the residuals raises LinAlgError.
    """
    (a, b), dtype = both_sides(a, b)
    if a.ndim < 2:
        raise LinAlgError(f"lstsq: needs matrices, not shape {a.shape}")
    (rows, columns), sides = a.shape[-2:], b[:, None] if b.ndim == 1 else b
    rcond = epsilons(larger(rows, columns), a, float64) if rcond is None else rcond
    outputs = record_many("lstsq", [a, sides, as_tensor(rcond, a.dtype.real)])
    x, rank = converged("lstsq", a, outputs)
    errors = a @ x - sides
    residuals = checked(
        (errors * errors.conj()).real.sum(-2),
        rank < operand(columns),
        LinAlgError,
        "lstsq: the columns depend on each other, so NumPy's residuals would be empty, but the "
        "size of a result cannot depend on data; use (abs(a @ x - b) ** 2).sum(0) instead",
    )
    residuals = residuals[..., : sides.shape[-1] * smaller(larger(rows - columns, 0), 1)]
    x, residuals, rank, s = (
        result(t, dtype, name)
        for t in (x[..., 0] if b.ndim == 1 else x, residuals, rank, svdvals(a))
    )
    return x, residuals, rank, s
