"""Between integers and floats: embeddings, one-hot rows and quantisation."""

from __future__ import annotations

import math

from .._base.shapes import described
from .._base.types import DType, DTypeLike, as_dtype, float32, float64, int8, int64
from .._graph.promotion import as_tensor
from .._graph.record import record
from .._graph.tensor import Tensor, TensorLike
from ._neural import as_indices, extent, never_negative, rank_of, refusal, with_shape
from .gather import take, take_along_axis
from .logic import where
from .shapes import expand_dims, moveaxis

__all__ = ["dequantize", "dequantize_lookup", "embedding", "one_hot", "quantize"]


def embedding(
    input: TensorLike,
    weight: TensorLike,
    padding_idx: int | None = None,
    *,
    name: str | None = None,
) -> Tensor:
    """The rows of `weight` at these indices. Row `padding_idx` gets no gradient."""
    indices, table = as_indices("the indices", input), as_tensor(weight)
    if table.shape.rank not in (2, None):
        raise refusal(f"the weight must be a matrix, not {table!r}")
    rows = take(table, never_negative(indices), 0, name=name)
    if padding_idx is None:
        return rows
    count = extent(table, 0)
    if type(count) is int and not -count <= padding_idx < count:
        raise refusal(f"padding_idx {padding_idx} is out of range for {count} rows", IndexError)
    is_padding = expand_dims(indices == padding_idx % count, -1)
    return where(is_padding, record("stop_gradient", [rows]), rows, name=name)


def one_hot(
    tensor: TensorLike, num_classes: int, *, dtype: DTypeLike = int64, name: str | None = None
) -> Tensor:
    """Along a new last axis of `num_classes`, 1 at each index and 0 elsewhere."""
    if type(num_classes) is int and num_classes < 1:
        raise refusal(f"num_classes must be positive, since it sets a shape; got {num_classes}")
    indices = never_negative(as_indices("the indices", tensor))
    checked = record("wrap_index", [indices], extent=num_classes, mode="raise", axis=-1)
    return record("one_hot", [checked], name, classes=num_classes, dtype=as_dtype(dtype))


def _affine(
    op: str,
    x: Tensor,
    scale: TensorLike,
    zero_point: Tensor,
    axis: int,
    dtype: DType,
    name: str | None,
) -> Tensor:
    floats = x.dtype if op == "quantize" else dtype
    given = as_tensor(scale, float64 if floats.is_double else float32), zero_point
    parameters = [value.reshape(()) if described(value.size) == 1 else value for value in given]
    return record(op, [x, *parameters], name, axis=axis, dtype=dtype)


def quantize(
    input: TensorLike,
    scale: TensorLike,
    zero_point: TensorLike = 0,
    dtype: DTypeLike = int8,
    axis: int = 1,
    *,
    name: str | None = None,
) -> Tensor:
    """`rint(x / scale) + zero_point`, saturating in an 8- or 16-bit integer type.

    The scale and the zero point are each one number, or one per position along `axis`.
    """
    stored = as_dtype(dtype)
    return _affine(
        "quantize", as_tensor(input), scale, as_tensor(zero_point, stored), axis, stored, name
    )


def dequantize(
    input: TensorLike,
    scale: TensorLike,
    zero_point: TensorLike = 0,
    dtype: DTypeLike = float32,
    axis: int = 1,
    *,
    name: str | None = None,
) -> Tensor:
    """`(q - zero_point) * scale` in a float type: the inverse of `quantize`."""
    levels = as_tensor(input)
    zero = as_tensor(zero_point, levels.dtype)
    return _affine("dequantize", levels, scale, zero, axis, as_dtype(dtype), name)


def dequantize_lookup(
    input: TensorLike, table: TensorLike, axis: int | None = None, *, name: str | None = None
) -> Tensor:
    """`table[q]`. With `axis`, the table has a row of levels for each position along that axis."""
    levels, values = never_negative(as_indices("the levels", input)), as_tensor(table)
    if values.shape.rank not in (1 if axis is None else 2, None):
        raise refusal(f"the table must be a vector or, with an axis, a matrix; got {values!r}")
    if axis is None:
        return take(values, levels, 0, name=name)
    rank_of(levels, 1)
    moved = moveaxis(levels, axis, 0)
    rows, *rest = moved.shape
    values = with_shape("the table", values, [rows, extent(values, 1)])
    found = take_along_axis(values, moved.reshape(rows, math.prod(rest)), 1)
    return moveaxis(found.reshape(moved.shape), 0, axis, name=name)
