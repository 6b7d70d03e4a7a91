"""Products of vectors, matrices and tensors."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import Any, Literal

from .._base.shapes import described
from .._base.types import bool_, float32, int32
from .._graph.promotion import as_tensor, promote
from .._graph.record import record
from .._graph.tensor import Tensor, TensorLike
from ._compose import (
    as_size,
    axis_indices,
    checked,
    extent_of,
    finished,
    is_known,
    larger,
    of_rank,
    operand,
    sliced,
    smaller,
)
from ._indexing import as_indices
from ._quantized import QuantizedMatrix
from .arrangement import flip
from .autodiff import stop_gradient
from .elementwise import complex, rint, sign
from .logic import isfinite, isinf, where
from .scans import cumsum
from .shapes import concatenate, expand_dims, moveaxis, ravel, reshape, stack, transpose

__all__ = [
    "convolve",
    "correlate",
    "cross",
    "dot",
    "inner",
    "kron",
    "matmul",
    "matvec",
    "outer",
    "sparse_matmul",
    "stencil",
    "tensordot",
    "vdot",
    "vecdot",
    "vecmat",
]


def _operands(*values: TensorLike) -> list[Tensor]:
    return promote(*map(as_tensor, values))


def _matching(op: str, a: Tensor, axis_a: int, b: Tensor, axis_b: int) -> Tensor:
    """`a`, once two axes that are summed together are known to be equally long."""
    differ = operand(extent_of(op, a, axis_a)) != operand(extent_of(op, b, axis_b))
    message = f"{op}: axis {axis_a} of shape {a.shape} and axis {axis_b} of {b.shape} must be equal"
    return checked(a, differ, ValueError, message)


def matmul(
    x1: TensorLike, x2: TensorLike | QuantizedMatrix, /, *, name: str | None = None
) -> Tensor:
    """The matrix product. Leading axes broadcast, and a vector acts as a row or a column.

    `x2` may be a `QuantizedMatrix`.
    """
    if isinstance(x2, QuantizedMatrix):
        return x2._after(x1, name)
    return record("matmul", _operands(x1, x2), name)


def matvec(x1: TensorLike, x2: TensorLike, /, *, name: str | None = None) -> Tensor:
    """Matrices times the vectors in the last axis of `x2`."""
    return matmul(x1, expand_dims(x2, -1)).squeeze(-1, name=name)


def vecmat(x1: TensorLike, x2: TensorLike, /, *, name: str | None = None) -> Tensor:
    """The conjugated vectors in the last axis of `x1` times matrices."""
    return matmul(expand_dims(x1, -2).conj(), x2).squeeze(-2, name=name)


def tensordot(a: TensorLike, b: TensorLike, axes: Any = 2, *, name: str | None = None) -> Tensor:
    """Summed over the last `axes` of `a` and the first of `b`, or over two lists of axes."""
    a, b = _operands(a, b)
    pair = axes if isinstance(axes, Iterable) else (range(-axes, 0), range(axes))
    summed_a, summed_b = (
        axis_indices("tensordot", given, x.ndim) for given, x in zip(pair, (a, b), strict=True)
    )
    if len(summed_a) != len(summed_b):
        raise ValueError(f"tensordot: needs equally many axes of each operand, not {axes}")
    for axis_a, axis_b in zip(summed_a, summed_b, strict=True):
        a = _matching("tensordot", a, axis_a, b, axis_b)
    kept_a = [axis for axis in range(a.ndim) if axis not in summed_a]
    kept_b = [axis for axis in range(b.ndim) if axis not in summed_b]
    rows, columns = [a.shape[axis] for axis in kept_a], [b.shape[axis] for axis in kept_b]
    depth = math.prod(a.shape[axis] for axis in summed_a)
    left = reshape(transpose(a, kept_a + summed_a), [math.prod(rows), depth])
    right = reshape(transpose(b, summed_b + kept_b), [depth, math.prod(columns)])
    return reshape(left @ right if summed_a else left * right, rows + columns, name=name)


def dot(a: TensorLike, b: TensorLike, *, name: str | None = None) -> Tensor:
    """Summed over the last axis of `a` and the second last of `b`, or its only one."""
    a, b = _operands(a, b)
    if 0 in (a.shape.rank, b.shape.rank):
        return finished(a * b, name)
    return matmul(a, b, name=name) if b.ndim <= 2 else tensordot(a, b, (-1, -2), name=name)


def inner(a: TensorLike, b: TensorLike, /, *, name: str | None = None) -> Tensor:
    """Summed over the last axis of each."""
    a, b = _operands(a, b)
    return tensordot(a, b, (-1, -1) if a.ndim and b.ndim else 0, name=name)


def outer(a: TensorLike, b: TensorLike, *, name: str | None = None) -> Tensor:
    """The matrix of the products of all pairs of elements."""
    return finished(ravel(a)[:, None] * ravel(b), name)


def vecdot(x1: TensorLike, x2: TensorLike, /, *, axis: int = -1, name: str | None = None) -> Tensor:
    """The dot products of the vectors along an axis, with `x1` conjugated. Other axes broadcast."""
    a, b = (moveaxis(x, axis, -1) for x in _operands(x1, x2))
    a, dtype = _matching("vecdot", a, -1, b, -1), a.dtype
    a, b = as_tensor(a, dtype.compute), as_tensor(b, dtype.compute)
    return finished((a.conj() * b).sum(-1, a.dtype), name, dtype)


def vdot(a: TensorLike, b: TensorLike, /, *, name: str | None = None) -> Tensor:
    """The dot product of the flattened operands, with `a` conjugated."""
    return vecdot(ravel(a), ravel(b), name=name)


def kron(a: TensorLike, b: TensorLike, *, name: str | None = None) -> Tensor:
    """The Kronecker product: a block `a[i] * b` for each element of `a`."""
    a, b = _operands(a, b)
    a, b = a[(None,) * (b.ndim - a.ndim)], b[(None,) * (a.ndim - b.ndim)]
    blocks = expand_dims(a, range(1, 2 * a.ndim, 2)) * expand_dims(b, range(0, 2 * b.ndim, 2))
    return reshape(blocks, [m * n for m, n in zip(a.shape, b.shape, strict=True)], name=name)


def cross(
    a: TensorLike,
    b: TensorLike,
    axisa: int = -1,
    axisb: int = -1,
    axisc: int = -1,
    axis: int | None = None,
    *,
    name: str | None = None,
) -> Tensor:
    """The cross product of vectors of 3 elements. Two of 2 elements give its last element."""
    if axis is not None:
        axisa = axisb = axisc = axis
    a, b = _operands(a, b)
    u, v = (_components(as_tensor(x, a.dtype.compute), at) for x, at in [(a, axisa), (b, axisb)])
    last = u[0] * v[1] - u[1] * v[0]
    if len(u) == len(v) == 2:
        return finished(last, name, a.dtype)

    def term(i: int, j: int) -> Any:
        return u[i] * v[j] if i < len(u) and j < len(v) else 0

    parts = [term(1, 2) - term(2, 1), term(2, 0) - term(0, 2), last]
    return finished(stack(parts, axisc), name, a.dtype)


def _components(x: Tensor, axis: int) -> list[Tensor]:
    extent = extent_of("cross", x, axis)
    count = 2 if described(extent) == 2 else 3
    message = f"cross: axis {axis} of shape {x.shape} must have 2 or 3 elements"
    x = checked(x, operand(extent) != count, ValueError, message)
    return [record("select", [x], axis=axis, index=i) for i in range(count)]


def _stencil(x: Tensor, weights: Tensor, before: Sequence[int], after: Sequence[int]) -> Tensor:
    if x.dtype is bool_:
        return _stencil(as_tensor(x, int32), as_tensor(weights, int32), before, after) > 0
    return record("stencil", [x, weights], before=before, after=after)


def stencil(
    x: TensorLike,
    weights: TensorLike,
    mode: Literal["same", "valid", "full"] = "same",
    *,
    name: str | None = None,
) -> Tensor:
    """The weighted sum around each element, over the last axes, with zeros outside.

    "same" is `scipy.ndimage.correlate(x, weights, mode="constant")`; "valid" has only the places
    where the weights fit, and "full" all where they overlap.
    """
    x, weights = _operands(x, weights)
    if mode not in ("same", "valid", "full"):
        raise ValueError(f"stencil: mode is 'same', 'valid' or 'full', not {mode!r}")
    weights = weights[(None,) * (x.ndim - weights.ndim)]
    before = [{"same": n // 2, "valid": 0, "full": n - 1}[mode] for n in weights.shape]
    after = [{"same": (n - 1) // 2, "valid": 0, "full": n - 1}[mode] for n in weights.shape]
    return finished(_stencil(x, weights, before, after), name)


def _longer_first(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    if is_known(a.size, b.size):
        return (a, b) if a.size >= b.size else (b, a)
    both = where(operand(a.size) >= operand(b.size), concatenate([a, b]), concatenate([b, a]))
    return both[: larger(a.size, b.size)], both[larger(a.size, b.size) :]


def _overhang(x: Tensor, weights: Tensor, before: int) -> Tensor:
    """The first results, whose `before`, ..., 2, 1 leading weights hang over the start of `x`.

    Those weights meet no element. Zeros in its place would turn one that is not finite into NaN.
    """
    if x.dtype.kind == "c":
        (a, b), (c, d) = (
            [_overhang(p, w, before) for w in (weights.real, weights.imag)]
            for p in (x.real, x.imag)
        )
        return complex(a - d, b + c)
    x, is_plain = sliced(x, 0, 0, weights.size - 1), isfinite(weights)
    signs = where(isinf(weights), sign(weights), 0)
    total = _stencil(x, where(is_plain, weights, signs), [before], [0])
    # The others give an infinity if all their products are of one sign, and else NaN.
    count = as_tensor(flip(cumsum(~is_plain, dtype=int32, reverse=True)[1 : before + 1]), float32)
    balance = rint(_stencil(as_tensor(sign(x), float32), as_tensor(signs, float32), [before], [0]))
    beyond = as_tensor(where(abs(balance) == count, balance * math.inf, math.nan), x.dtype)
    return where(count == 0, total, stop_gradient(where(isfinite(total), beyond, total + beyond)))


def _convolved(op: str, a: Tensor, v: Tensor, mode: str, leans_back: Any = False) -> Tensor:
    """`leans_back` takes the later of two equally central windows for mode "same"."""
    if mode not in ("same", "valid", "full"):
        raise ValueError(f"{op}: mode is 'same', 'valid' or 'full', not {mode!r}")
    reach = smaller(a.size, v.size) - 1
    a = checked(a, operand(reach) < 0, ValueError, f"{op}: the operands must not be empty")
    long, short = _longer_first(a, v)
    before = {"same": (reach + 1 - as_size(leans_back * 1)) // 2, "valid": 0, "full": reach}[mode]
    weights, after = flip(short), reach - before if mode == "same" else before
    if mode == "valid" or a.dtype.kind not in "fc":
        return _stencil(long, weights, [before], [after])
    start, end = _overhang(long, weights, before), flip(_overhang(flip(long), short, after))
    return concatenate([start, _stencil(long, weights, [0], [0]), end])


def _vectors(op: str, a: TensorLike, v: TensorLike) -> list[Tensor]:
    return [ravel(of_rank(op, x, 0, 1)) for x in _operands(a, v)]


def convolve(
    a: TensorLike,
    v: TensorLike,
    mode: Literal["full", "same", "valid"] = "full",
    *,
    name: str | None = None,
) -> Tensor:
    """The convolution of two vectors."""
    a, v = _vectors("convolve", a, v)
    return finished(_convolved("convolve", a, v, mode), name)


def correlate(
    a: TensorLike,
    v: TensorLike,
    mode: Literal["valid", "same", "full"] = "valid",
    *,
    name: str | None = None,
) -> Tensor:
    """The cross-correlation of two vectors, with `v` conjugated."""
    a, v = _vectors("correlate", a, v)
    is_shorter = operand(a.size) < operand(v.size)
    return finished(_convolved("correlate", a, flip(v).conj(), mode, is_shorter), name)


def sparse_matmul(
    values: TensorLike,
    rows: TensorLike,
    columns: TensorLike,
    dense: TensorLike,
    row_count: int,
    *,
    name: str | None = None,
) -> Tensor:
    """A sparse matrix, given as values at (row, column), times a dense matrix or vector.

    Values at the same place add up.
    """
    values, dense = _operands(values, of_rank("sparse_matmul", dense, 1, 2))
    places = [
        record("wrap_index", [as_indices(at, n, axis)], extent=n, mode="raise", axis=axis)
        for axis, (at, n) in enumerate([(rows, as_size(row_count)), (columns, dense.shape[0])])
    ]
    matrix = dense if dense.ndim == 2 else dense[:, None]
    product = record("sparse_matmul", [values, *places, matrix], rows=row_count)
    return finished(product if dense.ndim == 2 else product[:, 0], name)
