"""Products and lookups whose weights stay in 4 or 8 bits."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ... import ops
from ..._graph.record import record
from ..._graph.tensor import Tensor
from ...ops._quantized import extended, times_levels
from ._call import Call, fixed
from ._contrib import contributed

# What the levels of bitsandbytes' FP4 and NF4 stand for.
_FP4 = np.outer([1, -1], [0, 1 / 16, 8, 12, 4, 6, 2, 3]).ravel() / 12
_NF4 = np.array([
    -1, -0.6961928, -0.52507305, -0.39491749, -0.28444138, -0.18477343, -0.091050036, 0,
    0.079580299, 0.1609302, 0.2461123, 0.33791524, 0.44070983, 0.562617, 0.72295684, 1,
])  # fmt: skip


def _fields(octets: Tensor, bits: int, order: int = 1) -> Tensor:
    """Each byte as its fields, the lowest first unless `order` is -1. This is never folded."""
    shifts = np.arange(0, 8, bits, dtype=np.uint8)[::order]
    fields: Tensor = octets[..., None] >> shifts & 2**bits - 1
    return fields.reshape(*octets.shape[:-1], octets.shape[-1] * len(shifts))


def _signed(levels: Tensor) -> Tensor:
    return (levels.astype("int8") ^ 8) - 8


class _Alias(Tensor):
    def __init__(self, tensor: Tensor) -> None:
        super().__init__(tensor._graph, tensor._value, tensor._type, tensor.name, tensor._loose)


class FourBits(_Alias):
    """An int4 or uint4 initializer, as bytes of one value each."""

    def __init__(self, octets: Tensor, shape: Sequence[int], is_signed: bool) -> None:
        levels = ops.stack([octets & 15, octets >> 4], -1).ravel()[: math.prod(shape)]
        super().__init__((_signed(levels) if is_signed else levels).reshape(shape))
        self._octets = octets

    def taken(self, indices: Tensor, axis: int) -> Tensor:
        """Unpacks only what is taken, if that is whole bytes."""
        if axis == self.ndim - 1 or self.shape[-1] % 2:
            return ops.take(self, indices, axis)
        lines = self._octets.reshape(*self.shape[:-1], self.shape[-1] // 2)
        levels = _fields(ops.take(lines, indices, axis), 4)
        return _signed(levels) if self.dtype.kind == "i" else levels


class Dequantized(_Alias):
    """What `DequantizeLinear` makes of a constant matrix. Its readers may use the levels."""

    def __init__(self, weights: Tensor, call: Call, *parts: Any) -> None:
        super().__init__(weights)
        self._levels, self._scales, self._zeros = parts
        self._axis, self._block = call["axis"] % 2, call["block_size"]

    def rows(self, indices: Tensor) -> Tensor:
        """Those rows, as of an embedding. Only they are widened."""
        (count, width), flat = self.shape, indices.ravel()

        def for_rows(part: Tensor) -> Tensor:
            if not self._block:
                is_per_row = self._axis == 0 and part.size > 1
                return ops.take(part, flat, 0)[:, None] if is_per_row else part
            if self._axis == 0:
                return ops.take(part, flat % count // self._block, 0)
            return ops.take(ops.take(part, flat, 0), ops.arange(width) // self._block, 1)

        table = self._levels
        levels = table.taken(flat, 0) if isinstance(table, FourBits) else ops.take(table, flat, 0)
        steps = levels.astype("float32") - (0 if self._zeros is None else for_rows(self._zeros))
        return (steps * for_rows(self._scales)).astype(self.dtype).reshape(*indices.shape, width)

    def after(self, x: Tensor, depth_axis: int) -> Tensor | None:
        """`x` times it, summed along that axis; None unless the scales suit that."""
        rows, columns = self.shape[depth_axis], self.shape[1 - depth_axis]
        bits, whole = 4 if isinstance(self._levels, FourBits) else 8, rows + -rows % 8
        if self._block:
            group_size = whole if self._block >= rows else self._block
            suits = self._axis == depth_axis and group_size % 8 == 0
        else:
            group_size, suits = whole, self._scales.size == 1 or self._axis != depth_axis
        if not suits:
            return None

        def by_column(part: Tensor) -> Tensor:
            if part is self._levels or self._block:
                return part if depth_axis else part.T
            return ops.broadcast_to(part.reshape(-1, 1), (columns, 1))

        def packed(part: Tensor, multiple: int) -> Tensor:
            lines = extended(by_column(part), 1, multiple)
            return lines if bits == 8 else lines[:, ::2] & 15 | lines[:, 1::2] << 4

        zeros = self._zeros
        if zeros is None and self._levels.dtype.kind == "u":
            zeros = ops.zeros(self._scales.shape, self._levels.dtype)
        return times_levels(
            x,
            packed(self._levels, group_size),
            by_column(self._scales),
            zeros if zeros is None else packed(zeros, 8 // bits),
            bits=bits,
            group_size=group_size,
            rows=rows,
        )


def product(a: Tensor, b: Tensor, transposes_b: bool = False, widens: bool = False) -> Tensor:
    """`a @ b`, or `a @ b.mT`. `widens` asks for a result of at least 32 bits."""
    left = a.astype(a.dtype.compute) if widens else a
    if isinstance(b, Dequantized) and (result := b.after(left, int(transposes_b))) is not None:
        return result
    right = b.mT if transposes_b and b.ndim > 1 else b
    return left @ (right.astype(b.dtype.compute) if widens else right)


def byte_product(a: Tensor, b: Tensor, a_zero: Tensor | int, b_zero: Tensor | int) -> Tensor:
    """`(a - a_zero) @ (b - b_zero)` in int32, for bytes and one matrix `b`."""
    a_zero = ops.astype(a_zero, "int32")
    b_zero = b_zero if isinstance(b_zero, int) else b_zero.astype("int32")
    if a.dtype.kind == "i":
        a, a_zero = ops.view(a, "uint8") ^ 128, a_zero + 128
    if b.dtype.kind == "u":
        b, b_zero = ops.view(b ^ 128, "int8"), b_zero - 128
    total, centred = record("byte_matmul", [a, b]), b.astype("int32")
    if isinstance(b_zero, Tensor) or b_zero != 0:
        total = total - a.astype("int32").sum(-1, "int32", keepdims=True) * b_zero
        centred = centred - b_zero
    return total - a_zero * centred.sum(0, "int32")


def _positive(call: Call, *names: str) -> list[int]:
    if wrong := [name for name in names if type(call[name]) is not int or call[name] <= 0]:
        raise ValueError(f"{wrong[0]} must be a positive integer")
    return [call[name] for name in names]


# `accuracy_level` allows a runtime to round A to fewer bits, which we never do.
@contributed(
    "MatMulNBits",
    "A B scales zero_points !g_idx bias -> Y",
    K=None,
    N=None,
    bits=4,
    block_size=None,
    accuracy_level=0,
)
def _matmul_n_bits(call: Call, a: Tensor, b: Tensor, scales: Tensor, zeros: Any, bias: Any) -> Any:
    rows, columns, size = _positive(call, "K", "N", "block_size")
    bits = call.choose("bits", {4: 4, 8: 8})
    groups, x = -(-rows // size), a.astype(a.dtype.compute)
    levels = b.reshape(columns, groups * size * bits // 8)
    scales = scales.reshape(columns, groups).astype("float32")
    layout = {"bits": bits, "group_size": size, "rows": rows}
    if zeros is not None and zeros.dtype.kind == "f":
        # These need not be whole. What they differ by from the default meets each group's sum.
        shifts = (2 ** (bits - 1) - zeros.reshape(columns, groups).astype("float32")) * scales
        padded = ops.pad(x, [(0, 0)] * (x.ndim - 1) + [(0, -rows % size)])
        sums = padded.reshape(*x.shape[:-1], groups, size).sum(-1)
        total = times_levels(x, levels, scales, None, **layout) + sums @ shifts.T
    else:
        zeros = zeros if zeros is None else zeros.reshape(columns, -(-groups * bits // 8))
        total = times_levels(x, levels, scales, zeros, **layout)
    return (total if bias is None else total + bias).astype(a.dtype)


@contributed(
    "MatMulBnb4",
    "A B absmax -> Y",
    K=None,
    N=None,
    block_size=None,
    quant_type=None,
    training_mode=0,
    transB=1,
)
def _matmul_bnb4(call: Call, a: Tensor, b: Tensor, peaks: Tensor) -> Tensor:
    rows, columns, size = _positive(call, "K", "N", "block_size")
    table = call.choose("quant_type", {0: _FP4, 1: _NF4}).astype(np.float32)
    if b.size != (rows * columns + 1) // 2:
        raise ValueError(f"B has {b.size} bytes for {rows} x {columns} weights")
    size = min(size, 2 * b.size)
    levels = _fields(extended(b.ravel(), 0, size // 2), 4, -1).reshape(-1, size)
    blocks = ops.take(table, levels.astype("int32"), 0) * peaks.reshape(-1, 1)
    weights = blocks.ravel()[: rows * columns].reshape(columns, rows).astype(a.dtype)
    return a @ (weights.T if call["transB"] else weights)


@contributed(
    "GatherBlockQuantized",
    "data indices scales zero_points -> output",
    bits=4,
    block_size=128,
    gather_axis=0,
    quantize_axis=1,
)
def _gather_blocks(call: Call, data: Tensor, indices: Tensor, scales: Tensor, zeros: Any) -> Tensor:
    (size,), bits = _positive(call, "block_size"), call.choose("bits", {2: 2, 4: 4, 8: 8})
    axis, blocked = (range(data.ndim)[call[name]] for name in ("gather_axis", "quantize_axis"))
    if isinstance(data, FourBits):
        levels, middle = data.taken(indices, axis), 0
    elif data.dtype.name == "uint8" and axis == 0 < blocked == data.ndim - 1:
        levels, middle = _fields(ops.take(data, indices, 0), bits), 2 ** (bits - 1)
    else:
        raise NotImplementedError(
            "bytes must be gathered by their first axis, in blocks of the last"
        )

    def for_each_level(part: Tensor, is_packed: bool = False) -> Tensor:
        if axis == blocked:
            return ops.take(part, indices % data.shape[axis] // size, axis)
        part = ops.take(part, indices, axis)
        moved = blocked + (indices.ndim - 1) * (blocked > axis)
        blocks = np.arange(*fixed(levels.shape[moved])) // size
        return ops.take(_fields(part, bits) if is_packed else part, blocks, moved)

    zeros = middle if zeros is None else for_each_level(zeros, not isinstance(zeros, FourBits))
    steps: Tensor = levels.astype("float32") - zeros
    return (steps * for_each_level(scales)).astype(scales.dtype)
