"""Quantised tensors and integer products."""

from __future__ import annotations

import functools
import math

import numpy as np

from ... import ops
from ..._base.limits import MAX_ELEMENTS
from ..._base.shapes import described
from ..._base.types import DType, uint8
from ..._graph.record import record_many
from ..._graph.tensor import Tensor
from .._types import dtype_of
from ._call import Call, along, converts
from .packed import Dequantized, byte_product
from .windows import convolve, patches

_EXACT_DEPTH = 256  # so many products of 255 and 255 fit float32's significand
_MOST_TAPS = 128  # of a convolution that becomes one product, where each is an op


def _spread(call: Call, parameter: Tensor, x: Tensor) -> Tensor:
    """A scale or a zero point for the whole tensor, an axis or blocks, to broadcast against x."""
    axis = call["axis"]
    if call["block_size"]:
        return ops.take(parameter, ops.arange(x.shape[axis]) // call["block_size"], axis)
    return (
        parameter.reshape(()) if described(parameter.size) == 1 else along(parameter, axis, x.ndim)
    )


def saturated(steps: Tensor, zero: Tensor | int, dtype: DType) -> Tensor:
    """The nearest integers from the zero point, within the type's range."""
    limits = np.iinfo(dtype.dtype)
    return ops.clip(ops.rint(steps).astype("float32") + zero, limits.min, limits.max).astype(dtype)


def _centred(x: Tensor, zero: Tensor | None, axis: int) -> Tensor:
    return x.astype("int32") - (0 if zero is None else _per_axis(zero, axis, x.ndim))


def _per_axis(parameter: Tensor, axis: int, rank: int) -> Tensor:
    if described(parameter.size) == 1:
        return parameter.reshape(())
    return along(parameter, axis, rank) if parameter.ndim == 1 else parameter


@converts("QuantizeLinear")
def _quantize(call: Call, x: Tensor, scale: Tensor, zero: Tensor | None = None) -> Tensor:
    precision = dtype_of(call["precision"]) if call["precision"] else scale.dtype
    steps = x.astype(precision) / _spread(call, scale, x).astype(precision)
    if zero is not None:
        return saturated(steps, _spread(call, zero, x), zero.dtype)
    return saturated(steps, 0, dtype_of(call["output_dtype"]) if call["output_dtype"] else uint8)


@converts("DynamicQuantizeLinear")
def _quantize_to_fit(call: Call, x: Tensor) -> list[Tensor]:
    return record_many("quantize_to_fit", [x])


@converts("DequantizeLinear")
def _dequantize(call: Call, x: Tensor, scale: Tensor, zero: Tensor | None = None) -> Tensor:
    if zero is not None and x.dtype.itemsize > 2:  # float32 would round both before they cancel
        x, zero = x.astype("int64") - _spread(call, zero, x), None
    steps = x.astype("float32") - (0 if zero is None else _spread(call, zero, x))
    dtype = dtype_of(call["output_dtype"]) if call["output_dtype"] else scale.dtype
    weights = (steps * _spread(call, scale, x)).astype(dtype)
    is_constant_matrix = weights.graph is None and x.shape.rank == 2 and not x.shape.is_dynamic
    if is_constant_matrix and x.size and x.dtype.itemsize == 1:
        return Dequantized(weights, call, x, scale, zero)
    return weights


def _column_zeros(call: Call, zeros: Tensor | None) -> Tensor | int:
    """A number if they are one constant, as symmetric weights have."""
    if zeros is None:
        return 0
    known = call.value_if_known(zeros) if zeros.graph is None else None
    if known is not None and known.size and known.min() == known.max():
        return int(known.min())
    return _per_axis(zeros, -1, 1)


@converts("MatMulInteger")
def _integer_matmul(
    call: Call, a: Tensor, b: Tensor, a_zero: Tensor | None = None, b_zero: Tensor | None = None
) -> Tensor:
    if b.shape.rank == 2 and a.dtype.itemsize == b.dtype.itemsize == 1:
        a_shift = 0 if a_zero is None else _per_axis(a_zero, -2, a.ndim)
        return byte_product(a, b, a_shift, _column_zeros(call, b_zero))
    depth = described(a.shape[-1])
    if (
        depth <= 0
        or b.ndim < 2
        or described(b.shape[-2]) != depth
        or max(a.dtype.itemsize, b.dtype.itemsize) > 1
    ):
        return _centred(a, a_zero, -2) @ _centred(b, b_zero, -1)
    # Every device multiplies floats much faster, and a part's sums are whole numbers below 2^24.
    a, b = _centred(a, a_zero, -2).astype("float32"), _centred(b, b_zero, -1).astype("float32")
    parts = [slice(start, start + _EXACT_DEPTH) for start in range(0, depth, _EXACT_DEPTH)]
    return functools.reduce(ops.add, [(a[..., k] @ b[..., k, :]).astype("int32") for k in parts])


@converts("ConvInteger")
def _integer_conv(
    call: Call, x: Tensor, w: Tensor, x_zero: Tensor | None = None, w_zero: Tensor | None = None
) -> Tensor:
    kernel = w.shape[2:]
    taps = 0 if w.shape.is_dynamic or not w.size else math.prod(kernel)
    is_plain = call["group"] == 1 and x.dtype.itemsize == w.dtype.itemsize == 1
    is_plain &= x_zero is None or described(x_zero.size) == 1
    if not (is_plain and 0 < taps <= _MOST_TAPS and described(x.size) * taps < MAX_ELEMENTS / 2):
        return convolve(call, _centred(x, x_zero, 1), _centred(w, w_zero, 0))
    zero = 0 if x_zero is None else x_zero.reshape(())
    matrix = ops.moveaxis(w, (0, 1), (-1, -2)).reshape(-1, w.shape[0])
    total = byte_product(patches(call, x, kernel, zero), matrix, zero, _column_zeros(call, w_zero))
    return ops.moveaxis(total, -1, 1)


@converts("QLinearMatMul", "QLinearConv")
def _quantized_product(call: Call, *inputs: Tensor) -> Tensor:
    a, a_scale, a_zero, b, b_scale, b_zero, scale, zero, *rest = inputs
    if call.op == "QLinearConv":
        total, axes = _integer_conv(call, a, b, a_zero, b_zero), (1, 1)
        if rest and rest[0] is not None:
            total += along(rest[0], 1, total.ndim)
    else:
        total, axes = _integer_matmul(call, a, b, a_zero, b_zero), (-2, -1)
    first, second = (
        _per_axis(s.astype("float32"), axis, total.ndim)
        for s, axis in zip((a_scale, b_scale), axes, strict=True)
    )
    return saturated(total * (first * second / scale.reshape(())), zero.reshape(()), zero.dtype)
