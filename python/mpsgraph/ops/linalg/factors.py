"""Linear systems, determinants, and the factorisations of matrices."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple, overload

from numpy.linalg import LinAlgError

from ..._base.types import DType
from ..._graph.promotion import as_tensor, promote_inexact
from ..._graph.record import record, record_many
from ..._graph.tensor import Tensor, TensorLike
from .._compose import axis_indices, checked, finished, operand, widened
from ..diagonals import diagonal, tril
from ..gather import take_along_axis
from ..logic import isfinite, where
from ..shapes import moveaxis
from ..sorting import argsort, sort

__all__ = [
    "cholesky",
    "det",
    "eig",
    "eigh",
    "eigvals",
    "eigvalsh",
    "inv",
    "qr",
    "slogdet",
    "solve",
    "solve_triangular",
    "svd",
    "svdvals",
    "tensorinv",
    "tensorsolve",
]


class SlogdetResult(NamedTuple):
    """A determinant as `sign * exp(logabsdet)`."""

    sign: Tensor
    logabsdet: Tensor


class QRResult(NamedTuple):
    """A matrix as `Q @ R`, where `Q` has orthonormal columns and `R` is upper triangular."""

    Q: Tensor
    R: Tensor


class SVDResult(NamedTuple):
    """A matrix as `U * S[..., None, :] @ Vh`, with the singular values in descending order."""

    U: Tensor
    S: Tensor
    Vh: Tensor


class EigResult(NamedTuple):
    """Complex eigenvalues, and their vectors as columns of length 1."""

    eigenvalues: Tensor
    eigenvectors: Tensor


class EighResult(NamedTuple):
    """Real eigenvalues in ascending order, and their vectors as orthonormal columns."""

    eigenvalues: Tensor
    eigenvectors: Tensor


def adjoint(x: Tensor) -> Tensor:
    """The conjugate transpose of each matrix."""
    return x.mT.conj()


def both_sides(a: TensorLike, b: TensorLike) -> tuple[list[Tensor], DType]:
    """`widened` for a system. As in NumPy, integers of any size count as the default float."""
    return widened(*(promote_inexact(as_tensor(side))[0] for side in (a, b)))


def result(x: Tensor, dtype: DType, name: str | None) -> Tensor:
    """A function's result, given the type of its operands. 16-bit floats were widened."""
    return finished(x, name, dtype if dtype.kind == x.dtype.kind == "f" else None)


def square(op: str, x: Tensor) -> Tensor:
    """The operand, which must hold square matrices."""
    is_wrong = x.ndim < 2 or operand(x.shape[-1]) != operand(x.shape[-2])
    return checked(x, is_wrong, LinAlgError, f"{op}: needs square matrices, not shape {x.shape}")


def converged(op: str, read: Tensor, outputs: Sequence[Tensor]) -> list[Tensor]:
    """The outputs of an iteration on `read`, less the last, which says whether it failed."""
    *values, info = outputs
    failed = (info != 0) | ~isfinite(read).all()
    message = f"{op}: did not converge, or a matrix holds infs or NaNs"
    return [checked(value, failed, LinAlgError, message) for value in values]


def _is_finite(x: Tensor) -> Tensor:
    return isfinite(x).all((-2, -1))


def inv(a: TensorLike, *, name: str | None = None) -> Tensor:
    """The inverse. A singular matrix makes the run raise LinAlgError."""
    (x,), dtype = widened(as_tensor(a))
    inverse = record("inverse", [x])
    is_singular = _is_finite(x) & ~_is_finite(inverse)
    inverse = checked(inverse, is_singular, LinAlgError, "inv: a matrix is singular")
    return result(inverse, dtype, name)


def solve(a: TensorLike, b: TensorLike, *, name: str | None = None) -> Tensor:
    """The `x` with `a @ x == b`. A singular matrix makes the run raise LinAlgError."""
    (a, b), dtype = both_sides(a, b)
    x, info = record_many("solve", [a, b[:, None] if b.ndim == 1 else b])
    x = checked(x, info != 0, LinAlgError, "solve: a matrix is singular")
    return result(x[..., 0] if b.ndim == 1 else x, dtype, name)


def solve_triangular(
    a: TensorLike,
    b: TensorLike,
    trans: int | str = 0,
    lower: bool = False,
    unit_diagonal: bool = False,
    *,
    name: str | None = None,
) -> Tensor:
    """`solve` with the upper or the `lower` triangle of `a` alone, as in `scipy.linalg`.

    `trans` is "T" or 1 to solve with that triangle's transpose, and "C" or 2 with its adjoint.
    """
    if trans not in (0, 1, 2, "N", "T", "C"):
        raise ValueError(f"solve_triangular: trans is 'N', 'T' or 'C', not {trans!r}")
    (a, b), dtype = both_sides(a, b)
    if trans not in (0, "N"):
        a, lower = a.mT if trans in (1, "T") else adjoint(a), not lower
    operands = [a, b[:, None] if b.ndim == 1 else b]
    x = record("triangular_solve", operands, lower=bool(lower), unit_diagonal=bool(unit_diagonal))
    if not unit_diagonal:
        is_singular = diagonal(a, 0, -2, -1) == 0
        x = checked(x, is_singular, LinAlgError, "solve_triangular: a matrix is singular")
    return result(x[..., 0] if b.ndim == 1 else x, dtype, name)


def tensorsolve(
    a: TensorLike, b: TensorLike, axes: Sequence[int] | None = None, *, name: str | None = None
) -> Tensor:
    """The `x` with `tensordot(a, x, x.ndim) == b`, once `axes` of `a` are moved to its end."""
    a, b = as_tensor(a), as_tensor(b)
    if axes is not None:
        a = moveaxis(a, axis_indices("tensorsolve", axes, a.ndim), range(-len(axes), 0))
    shape = a.shape[b.ndim - a.ndim :]
    matrix = a.reshape(math.prod(a.shape[: b.ndim - a.ndim]), math.prod(shape))
    return finished(solve(matrix, b.ravel()).reshape(shape), name)


def tensorinv(a: TensorLike, ind: int = 2, *, name: str | None = None) -> Tensor:
    """The inverse under `tensordot(..., a, ind)`."""
    if ind <= 0:
        raise ValueError(f"tensorinv: ind must be positive, not {ind}")
    a = as_tensor(a)
    rows, columns = a.shape[:ind], a.shape[ind:]
    inverse = inv(a.reshape(math.prod(rows), math.prod(columns)))
    return finished(inverse.reshape([*columns, *rows]), name)


def det(a: TensorLike, *, name: str | None = None) -> Tensor:
    """The determinant."""
    (x,), dtype = widened(as_tensor(a))
    return result(record("det", [x]), dtype, name)


def slogdet(a: TensorLike, *, name: str | None = None) -> SlogdetResult:
    """The determinant's sign and the logarithm of its magnitude, which do not overflow."""
    (x,), dtype = widened(as_tensor(a))
    return SlogdetResult(*(result(part, dtype, name) for part in record_many("slogdet", [x])))


def cholesky(a: TensorLike, /, *, upper: bool = False, name: str | None = None) -> Tensor:
    """The lower triangular `L` with `L @ L.mT.conj() == a`, or its adjoint if `upper`.

    Only that triangle is read. The run raises LinAlgError unless `a` is positive definite.
    """
    (x,), dtype = widened(as_tensor(a))
    x = adjoint(square("cholesky", x)) if upper else x
    factor, info = record_many("cholesky", [x])
    # Libraries differ on whether a NaN is a failure. In NumPy it spreads.
    failed = (info != 0) & _is_finite(tril(x))
    factor = checked(factor, failed, LinAlgError, "cholesky: a matrix is not positive definite")
    return result(adjoint(factor) if upper else factor, dtype, name)


@overload
def qr(
    a: TensorLike, mode: Literal["reduced", "complete"] = ..., *, name: str | None = ...
) -> QRResult: ...
@overload
def qr(a: TensorLike, mode: Literal["r"], *, name: str | None = ...) -> Tensor: ...
@overload
def qr(a: TensorLike, mode: Literal["raw"], *, name: str | None = ...) -> tuple[Tensor, Tensor]: ...
def qr(
    a: TensorLike, mode: str = "reduced", *, name: str | None = None
) -> Tensor | tuple[Tensor, Tensor]:
    """The QR factors. `Q` is square with mode "complete", and left out with "r".

    Mode "raw" gives LAPACK's reflectors and their factors, and has no gradient.
    """
    if mode not in ("reduced", "complete", "r", "raw"):
        raise ValueError(f"qr: mode is 'reduced', 'complete', 'r' or 'raw', not {mode!r}")
    (x,), dtype = widened(as_tensor(a))
    if mode == "raw":
        packed, tau = record_many("householder_qr", [x])
        return result(packed.mT, dtype, name), result(tau, dtype, name)
    q, r = (result(t, dtype, name) for t in record_many("qr", [x], complete=mode == "complete"))
    return r if mode == "r" else QRResult(q, r)


def _singular(op: str, a: TensorLike, vectors: str, name: str | None) -> list[Tensor]:
    (x,), dtype = widened(as_tensor(a))
    parts = converged(op, x, record_many("svd", [x], vectors=vectors))
    return [result(part, dtype, name) for part in parts]


def _singular_of_hermitian(a: TensorLike, name: str | None) -> SVDResult:
    values, vectors = eigh(a)
    order = argsort(abs(values))[..., ::-1]
    values, u = (
        take_along_axis(values, order, -1),
        take_along_axis(vectors, order[..., None, :], -1),
    )
    vh = adjoint(where(values[..., None, :] < 0, -u, u))
    return SVDResult(finished(u, name), finished(abs(values), name), finished(vh, name))


@overload
def svd(
    a: TensorLike,
    full_matrices: bool = ...,
    compute_uv: Literal[True] = ...,
    hermitian: bool = ...,
    *,
    name: str | None = ...,
) -> SVDResult: ...
@overload
def svd(
    a: TensorLike,
    full_matrices: bool = ...,
    compute_uv: bool = ...,
    hermitian: bool = ...,
    *,
    name: str | None = ...,
) -> Tensor: ...
def svd(
    a: TensorLike,
    full_matrices: bool = True,
    compute_uv: bool = True,
    hermitian: bool = False,
    *,
    name: str | None = None,
) -> SVDResult | Tensor:
    """The singular value decomposition, or without `compute_uv` the values alone.

    `U` and `Vh` are square if `full_matrices`. With `hermitian`, only the lower triangle is read.
    """
    if hermitian and not compute_uv:
        return finished(sort(abs(eigvalsh(a)))[..., ::-1], name)
    if hermitian:
        return _singular_of_hermitian(a, name)
    if not compute_uv:
        return _singular("svd", a, "none", name)[0]
    s, u, vh = _singular("svd", a, "full" if full_matrices else "reduced", name)
    return SVDResult(u, s, vh)


def svdvals(x: TensorLike, /, *, name: str | None = None) -> Tensor:
    """The singular values, in descending order."""
    return _singular("svdvals", x, "none", name)[0]


def _hermitian(op: str, a: TensorLike, uplo: str, vectors: bool, name: str | None) -> list[Tensor]:
    if uplo not in ("L", "U", "l", "u"):
        raise ValueError(f"{op}: UPLO is 'L' or 'U', not {uplo!r}")
    (x,), dtype = widened(as_tensor(a))
    x = adjoint(square(op, x)) if uplo.upper() == "U" else x
    outputs = record_many("eigh", [x], vectors=vectors)
    return [result(part, dtype, name) for part in converged(op, tril(x), outputs)]


def eigh(a: TensorLike, UPLO: str = "L", *, name: str | None = None) -> EighResult:
    """The eigenvalues and vectors of a Hermitian matrix, from its "L"ower or "U"pper triangle."""
    return EighResult(*_hermitian("eigh", a, UPLO, True, name))


def eigvalsh(a: TensorLike, UPLO: str = "L", *, name: str | None = None) -> Tensor:
    """The eigenvalues of `eigh` alone."""
    return _hermitian("eigvalsh", a, UPLO, False, name)[0]


def _general(op: str, a: TensorLike, vectors: bool, name: str | None) -> list[Tensor]:
    (x,), _ = widened(as_tensor(a))
    return [finished(t, name) for t in converged(op, x, record_many("eig", [x], vectors=vectors))]


def eig(a: TensorLike, *, name: str | None = None) -> EigResult:
    """The eigenvalues and right eigenvectors. Their type is complex, even if all are real."""
    return EigResult(*_general("eig", a, True, name))


def eigvals(a: TensorLike, *, name: str | None = None) -> Tensor:
    """The eigenvalues of `eig` alone."""
    return _general("eigvals", a, False, name)[0]
