"""The functions of `mpsgraph.linalg`."""

from __future__ import annotations

import itertools
import math
import operator
import string
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from .._base.shapes import Shape
from .._base.types import DType, DTypeLike, int32
from .._graph.promotion import as_tensor, promote
from .._graph.record import record
from .._graph.tensor import Axes, Tensor, TensorLike
from . import (
    autodiff,
    contraction,
    control,
    creation,
    diagonals,
    elementwise,
    gather,
    logic,
    padding,
    products,
    shapes,
)
from ._compose import axis_indices, checked, counting, finished, is_known, larger, operand, widened
from .logic import where
from .products import matmul, outer, tensordot, vecdot
from .shapes import matrix_transpose

__all__ = [
    "cholesky",
    "cross",
    "det",
    "diagonal",
    "inv",
    "matmul",
    "matrix_norm",
    "matrix_power",
    "matrix_transpose",
    "multi_dot",
    "norm",
    "outer",
    "slogdet",
    "solve",
    "tensordot",
    "trace",
    "vecdot",
    "vector_norm",
]

# A factorisation of up to this many rows is written out, and a larger one is a loop.
_UNROLLED_ROWS = 6


class SlogdetResult(NamedTuple):
    """A determinant as `sign * exp(logabsdet)`."""

    sign: Tensor
    logabsdet: Tensor


def cross(x1: TensorLike, x2: TensorLike, /, *, axis: int = -1, name: str | None = None) -> Tensor:
    """The cross product of the vectors along an axis."""
    return products.cross(x1, x2, axis=axis, name=name)


def diagonal(x: TensorLike, /, *, offset: int = 0, name: str | None = None) -> Tensor:
    """A diagonal of each matrix."""
    return diagonals.diagonal(x, offset, -2, -1, name=name)


def trace(
    x: TensorLike, /, *, offset: int = 0, dtype: DTypeLike | None = None, name: str | None = None
) -> Tensor:
    """The sum of a diagonal of each matrix."""
    return diagonals.trace(x, offset, -2, -1, dtype, name=name)


def _vector_norm(x: Tensor, axis: Axes, order: float) -> Tensor:
    if order == 2:
        squares = x * x if x.dtype.kind == "f" else x.real * x.real + x.imag * x.imag
        total = squares.sum(axis, keepdims=True)
        # The root is kept away from zero, where the gradient is then zero rather than NaN.
        return where(total == 0, 0, elementwise.sqrt(where(total == 0, 1, total)))
    size = abs(x)
    if math.isinf(order):
        return (
            size.max(axis, keepdims=True, initial=0) if order > 0 else size.min(axis, keepdims=True)
        )
    if order == 0:
        return as_tensor(size != 0, size.dtype).sum(axis, keepdims=True)
    return (size**order).sum(axis, keepdims=True) ** (1 / order)


def _matrix_norm(x: Tensor, axes: list[int], order: Any) -> Tensor:
    if order in (None, "fro", "f"):
        return _vector_norm(x, axes, 2)
    if order in (2, -2, "nuc"):
        raise NotImplementedError(f"norm: order {order!r} of a matrix needs singular values")
    if order not in (1, -1, math.inf, -math.inf):
        raise ValueError(f"norm: a matrix has no norm of order {order!r}")
    summed, compared = axes if abs(order) == 1 else reversed(axes)
    return _vector_norm(abs(x).sum(summed, keepdims=True), compared, order * math.inf)


def _norm_result(
    total: Tensor, axis: Axes, keepdims: bool, dtype: DType, name: str | None
) -> Tensor:
    kind = dtype if dtype.kind == "f" else None
    if not keepdims:
        total = total.reshape(()) if axis is None else total.squeeze(axis)
    return finished(total, name, kind)


def vector_norm(
    x: TensorLike,
    /,
    *,
    axis: Axes = None,
    keepdims: bool = False,
    ord: float = 2,
    name: str | None = None,
) -> Tensor:
    """The norm of the elements on these axes, taken as one vector."""
    if isinstance(ord, str):
        raise ValueError(f"norm: a vector has no norm of order {ord!r}")
    (x,), dtype = widened(as_tensor(x))
    return _norm_result(_vector_norm(x, axis, ord), axis, keepdims, dtype, name)


def norm(
    x: TensorLike,
    ord: Any = None,
    axis: Axes = None,
    keepdims: bool = False,
    *,
    name: str | None = None,
) -> Tensor:
    """The norm of vectors on one axis or of matrices on two; by default, of all the elements."""
    if ord is None and (axis is None or isinstance(axis, int)):
        return vector_norm(x, axis=axis, keepdims=keepdims, name=name)
    axes = axis_indices("norm", axis, as_tensor(x).ndim)
    if len(axes) == 1:
        return vector_norm(
            x, axis=axes, keepdims=keepdims, ord=2 if ord is None else ord, name=name
        )
    if len(axes) != 2:
        raise ValueError(f"norm: takes one axis or two, not {len(axes)}")
    (x,), dtype = widened(as_tensor(x))
    return _norm_result(_matrix_norm(x, axes, ord), axes, keepdims, dtype, name)


def matrix_norm(
    x: TensorLike, /, *, keepdims: bool = False, ord: Any = "fro", name: str | None = None
) -> Tensor:
    """The norm of each matrix."""
    return norm(x, ord, (-2, -1), keepdims, name=name)


def _square(op: str, x: Tensor) -> Tensor:
    message = f"{op}: needs square matrices, not shape {x.shape}"
    is_wrong = x.ndim < 2 or operand(x.shape[-1]) != operand(x.shape[-2])
    return checked(x, is_wrong, ValueError, message)


def _all_finite(x: Tensor) -> Tensor:
    return logic.isfinite(x).all((-2, -1))


def _inverse(op: str, x: Tensor) -> Tensor:
    inverse = record("inverse", [x])
    is_singular = _all_finite(x) & ~_all_finite(inverse)
    return checked(inverse, is_singular, ValueError, f"{op}: a matrix is singular")


def inv(a: TensorLike, *, name: str | None = None) -> Tensor:
    """The inverse. A singular matrix makes the run raise ValueError."""
    (x,), dtype = widened(as_tensor(a))
    return finished(_inverse("inv", x), name, dtype)


def solve(a: TensorLike, b: TensorLike, *, name: str | None = None) -> Tensor:
    """The `x` with `a @ x == b`. A singular matrix makes the run raise ValueError."""
    (a, b), dtype = widened(as_tensor(a), as_tensor(b))
    inverse, columns = _inverse("solve", a), b[:, None] if b.ndim == 1 else b
    x = inverse @ columns
    # One step of refinement leaves the small residual that elimination would.
    x = x + inverse @ (columns - a @ x)
    return finished(x[..., 0] if b.ndim == 1 else x, name, dtype)


def _for_each_row(x: Tensor, step: Callable[[Any, Tensor], Tensor]) -> Tensor:
    x, rows = autodiff.stop_gradient(x), x.shape[-1]
    if not (is_known(rows) and rows <= _UNROLLED_ROWS):
        # The body is checked even if it never runs, so it needs a row to read.
        padded = padding.pad(x, dict.fromkeys((-2, -1), (0, larger(1 - rows, 0))))
        return autodiff.stop_gradient(control.fori_loop(0, rows, step, padded))[..., :rows, :rows]
    for k in range(rows):
        x = step(k, x)
    return x


def _line(x: Tensor, k: Any, axis: int) -> Tensor:
    return shapes.expand_dims(gather.take(x, k, axis, mode="clip"), axis)


def _eliminate(k: Any, x: Tensor) -> Tensor:
    """One step of Gaussian elimination. A swap negates a row, so the determinant stays."""
    rows = counting(x.shape[-1], 0, 2)
    best = as_tensor(where(rows >= k, abs(_line(x, k, -1)), -1).argmax(-2, keepdims=True), int32)
    top = gather.take_along_axis(x, best, -2, mode="clip")
    x = where(rows == k, top, where(rows == best, -_line(x, k, -2), x))
    pivot = _line(top, k, -1)
    return where((rows > k) & (pivot != 0), x - _line(x, k, -1) / pivot * top, x)


def _pivots(op: str, a: TensorLike) -> tuple[Tensor, Tensor, DType]:
    """Numbers whose product is the determinant, and a zero with the gradient of its logarithm."""
    (x,), dtype = widened(_square(op, as_tensor(a)))
    return diagonal(_for_each_row(x, _eliminate)), record("log_determinant_change", [x]), dtype


def det(a: TensorLike, *, name: str | None = None) -> Tensor:
    """The determinant."""
    (x,), dtype = widened(_square("det", as_tensor(a)))
    # These formulas are quicker, and have a gradient even where the matrix is singular.
    if Shape(x.shape[-2:]) == (2, 2):
        return finished(products.cross(x[..., 0, :], x[..., 1, :]), name, dtype)
    if Shape(x.shape[-2:]) == (3, 3):
        return finished((x[..., 0, :] * cross(x[..., 1, :], x[..., 2, :])).sum(-1), name, dtype)
    pivots, change, _ = _pivots("det", x)
    return finished(pivots.prod(-1) * elementwise.exp(change), name, dtype)


def slogdet(a: TensorLike, *, name: str | None = None) -> SlogdetResult:
    """The determinant's sign and the logarithm of its magnitude, which do not overflow."""
    pivots, change, dtype = _pivots("slogdet", a)
    sign, size = (
        elementwise.sign(pivots).prod(-1),
        elementwise.log(abs(pivots)).sum(-1) + change.real,
    )
    if dtype.kind == "c":
        return SlogdetResult(
            finished(sign * elementwise.exp(1j * change.imag), name), finished(size, name)
        )
    return SlogdetResult(finished(sign, name, dtype), finished(size, name, dtype))


def _factor_column(k: Any, x: Tensor) -> Tensor:
    rows, columns = (counting(x.shape[-1], axis, 2) for axis in (0, 1))
    column = _line(x, k, -1)
    column = where(rows >= k, column / elementwise.sqrt(_line(column, k, -2).real), 0)
    return where(columns == k, column, where(columns > k, x - column * column.mT.conj(), x))


def cholesky(a: TensorLike, /, *, upper: bool = False, name: str | None = None) -> Tensor:
    """The lower triangular `L` with `L @ L.mT.conj() == a`, or its adjoint if `upper`.

    Only that triangle is read. The run raises ValueError unless `a` is positive definite.
    """
    (x,), dtype = widened(_square("cholesky", as_tensor(a)))
    x = x.mT.conj() if upper else x
    factor = _for_each_row(x, _factor_column)
    is_indefinite = _all_finite(diagonals.tril(x)) & ~_all_finite(factor)
    factor = checked(
        factor, is_indefinite, ValueError, "cholesky: a matrix is not positive definite"
    )
    factor = record("cholesky_factor", [x, factor])
    return finished(factor.mT.conj() if upper else factor, name, dtype)


def matrix_power(a: TensorLike, n: int, *, name: str | None = None) -> Tensor:
    """The matrix multiplied by itself `n` times; its inverse, for a negative `n`."""
    x = _square("matrix_power", as_tensor(a))
    if not is_known(n):
        raise TypeError("matrix_power: the exponent must be a known integer")
    if (n := operator.index(n)) == 0:
        return shapes.broadcast_to(creation.eye(x.shape[-1], dtype=x.dtype), x.shape, name=name)
    result = x = inv(x) if n < 0 else x
    for bit in f"{abs(n):b}"[1:]:
        result = result @ result @ x if bit == "1" else result @ result
    return finished(result, name)


def multi_dot(arrays: Sequence[TensorLike], *, name: str | None = None) -> Tensor:
    """The product of a chain of matrices, in a cheap order. The ends may be vectors."""
    chain, letters = promote(*map(as_tensor, arrays)), string.ascii_letters
    if not 2 <= len(chain) < len(letters):
        raise ValueError(f"multi_dot: takes from 2 to {len(letters) - 1} operands")
    for i, (left, right) in enumerate(itertools.pairwise(list(chain))):
        message = f"multi_dot: shapes {left.shape} and {right.shape} do not chain"
        differ = operand(left.shape[-1]) != operand(right.shape[0])
        chain[i] = checked(left, differ, ValueError, message)
    terms = [letters[i : i + 2] for i in range(len(chain))]
    terms[0], terms[-1] = terms[0][2 - chain[0].ndim :], terms[-1][: chain[-1].ndim]
    return contraction.einsum(",".join(terms), *chain, name=name)
