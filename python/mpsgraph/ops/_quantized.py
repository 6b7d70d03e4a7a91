"""Matrices of 4 or 8 bits. csrc/ops/products_quantized.h describes how they are laid out."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .._base.types import float32
from .._graph.graph import Graph
from .._graph.literals import as_array, payload_of
from .._graph.promotion import as_tensor
from .._graph.record import record
from .._graph.tensor import Tensor
from .shapes import concatenate

_PANEL, _WORD = 16, 4
# So many weights are quantised at a time, which bounds the temporaries.
_CHUNK = 1 << 18


def _padded(x: NDArray[Any], axis: int, multiple: int) -> NDArray[Any]:
    widths = [(0, 0)] * x.ndim
    widths[axis] = 0, -x.shape[axis] % multiple
    return np.pad(x, widths) if widths[axis][1] else x


def _in_panels(lines: Any, word: int) -> Any:
    """An array or a tensor of (columns, n * word) as (panels, n, 16, word)."""
    columns, length = lines.shape
    return lines.reshape(columns // _PANEL, _PANEL, length // word, word).transpose(0, 2, 1, 3)


def extended(x: Tensor, axis: int, multiple: int) -> Tensor:
    """A matrix padded with its own lines, so that a constant folds, and alike in every graph."""
    if not (missing := -x.shape[axis] % multiple):
        return x
    copies, rest = divmod(missing, x.shape[axis])
    return concatenate([x] * (1 + copies) + [x[:, :rest] if axis else x[:rest]], axis)


def _product(x: Any, parts: Sequence[Tensor], name: str | None, **layout: int) -> Tensor:
    left = as_tensor(x)
    if left.dtype.kind in "biu":
        left = as_tensor(left, float32)
    return record("quantized_matmul", [left, *parts], name, **layout)


def times_levels(
    x: Tensor, levels: Tensor, scales: Tensor, zeros: Tensor | None, **layout: int
) -> Tensor:
    """`x` times a matrix whose parts have a row for each column, and are `packed`.

    The layout is `bits`, `group_size` and `rows`. Each part's shape must be known.
    """
    given = [(levels, _WORD), (as_tensor(scales, float32), 1), (zeros, _WORD)]
    parts = [
        _in_panels(extended(extended(lines, 1, word), 0, _PANEL), word)
        for lines, word in given
        if lines is not None
    ]
    return _product(x, parts, None, columns=len(levels), **layout)


def packed(levels: NDArray[np.uint8], bits: int) -> NDArray[np.uint8]:
    """The rows of a matrix of levels as bytes. The first of two levels is the low half."""
    if bits == 8:
        return levels
    levels = _padded(levels, 1, 2)
    return levels[:, ::2] | levels[:, 1::2] << np.uint8(4)


def unpacked(octets: NDArray[np.uint8], bits: int) -> NDArray[np.uint8]:
    """The inverse of `packed`."""
    if bits == 8:
        return octets
    return np.stack([octets & 15, octets >> 4], -1).reshape(len(octets), 2 * octets.shape[1])


def _quantized(groups: NDArray[np.float32], bits: int) -> tuple[Any, Any, Any]:
    """Levels, scales and zero points that span each group, along the last axis, and zero."""
    top, limits = 2**bits - 1, np.finfo(np.float32)
    low = groups.min(-1, keepdims=True, initial=0).astype(np.float64)
    high = groups.max(-1, keepdims=True, initial=0).astype(np.float64)
    if not np.isfinite(low).all() or not np.isfinite(high).all():
        raise ValueError("QuantizedMatrix: the weights must be finite in float32")
    step = (high - low) / top
    scales = np.maximum(step, limits.smallest_subnormal).astype(np.float32)
    scales = np.where(scales < step, np.nextafter(scales, limits.max), scales)
    zeros = np.rint(-low / scales)
    # The nearest level to a huge weight may lie past the largest float.
    reach = np.floor(np.float64(limits.max) / scales)
    steps = np.clip(
        np.rint(groups / scales), -np.minimum(zeros, reach), np.minimum(top - zeros, reach)
    )
    return steps + zeros, scales[..., 0], zeros[..., 0]


class QuantizedMatrix:
    """A constant matrix of 4 or 8 bits a weight, for the right of `@`.

    Each `group_size` neighbours in a column share a scale and a zero point, and each weight is
    rounded to the nearest of their levels. The size is a multiple of 8, and need not divide the
    number of rows. `x @ q` is `x @ q.dequantize()`, computed in at least float32, in the float type
    of `x`. The matrix stays packed in programs, saved files and exported packages.
    """

    __array_ufunc__ = None  # so that an array leaves `@` to us
    if TYPE_CHECKING:  # _methods.py supplies it: `mg.matmul(x, self)`

        def _matmul(self, x: Any, /) -> Tensor: ...

    def __init__(self, w: ArrayLike, bits: int = 4, group_size: int = 32) -> None:
        bits, group_size = operator.index(bits), operator.index(group_size)
        if bits not in (4, 8):
            raise ValueError(f"QuantizedMatrix: bits must be 4 or 8, not {bits}")
        if group_size < 1 or group_size % 8:
            raise ValueError(
                f"QuantizedMatrix: group_size must be a positive multiple of 8, not {group_size}"
            )
        weights = as_array(w, float32)
        if weights.ndim != 2:
            raise ValueError(f"QuantizedMatrix: needs a matrix, not shape {weights.shape}")
        rows, columns = weights.shape
        group_size = min(group_size, max(rows + -rows % 8, 8))
        groups = -(-rows // group_size)
        octets = np.empty((columns, groups * group_size * bits // 8), np.uint8)
        scales, zeros = (
            np.empty((columns, groups), np.float32),
            np.empty((columns, groups), np.uint8),
        )
        width = max(_CHUNK // max(rows, 1), _PANEL)
        for start in range(0, columns, width):
            part = slice(start, start + width)
            lines = _padded(weights[:, part].T, 1, group_size)
            levels, scales[part], zeros[part] = _quantized(
                lines.reshape(len(lines), groups, group_size), bits
            )
            octets[part] = packed(levels.astype(np.uint8).reshape(lines.shape), bits)
        self.__setstate__((rows, bits, group_size, octets, scales, packed(zeros, bits)))

    def __getstate__(self) -> tuple[Any, ...]:
        """The rows, bits and group size, then for each column its levels, scales and zero points.

        The levels and the zero points are `packed`.
        """
        lines = []
        for payload in self._payloads:
            constant = payload.as_constant()
            assert constant is not None
            dtype, shape, data = constant
            panels, count, _, word = shape
            in_order = data.view(dtype).reshape(shape).transpose(0, 2, 1, 3)
            lines.append(in_order.reshape(panels * _PANEL, count * word)[: self._shape[1]])
        return self._shape[0], self._bits, self._group_size, *lines

    def __setstate__(self, state: Sequence[Any]) -> None:
        rows, bits, group_size, octets, scales, zeros = state
        self._shape: tuple[int, int] = rows, len(octets)
        self._bits: int = bits
        self._group_size: int = group_size
        self._payloads = [
            payload_of(_in_panels(_padded(_padded(lines, 1, word), 0, _PANEL), word).copy())
            for lines, word in [(octets, _WORD), (scales, 1), (zeros, _WORD)]
        ]
        # A graph adopts these once, however many products use them.
        self._parts = [record("constant", [], value=payload) for payload in self._payloads]

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of rows and of columns."""
        return self._shape

    @property
    def bits(self) -> int:
        """4 or 8."""
        return self._bits

    @property
    def group_size(self) -> int:
        """How many weights share a scale. It is smaller than asked if the columns are shorter."""
        return self._group_size

    @property
    def nbytes(self) -> int:
        """The size in bytes, with the scales and the zero points."""
        return sum(payload.nbytes for payload in self._payloads)

    def dequantize(self) -> NDArray[np.float32]:
        """The weights that it stands for, as a new float32 array."""
        rows, bits, group_size, octets, scales, zeros = self.__getstate__()
        columns, groups = scales.shape
        weights = unpacked(octets, bits).reshape(columns, groups, group_size).astype(np.float32)
        weights -= unpacked(zeros, bits)[:, :groups, None]
        weights *= scales[..., None]
        return np.ascontiguousarray(weights.reshape(columns, groups * group_size)[:, :rows].T)

    def _after(self, x: Any, name: str | None = None) -> Tensor:
        """Records `x @ self`."""
        rows, columns = self._shape
        layout = {"bits": self._bits, "group_size": self._group_size}
        return _product(x, self._parts, name, rows=rows, columns=columns, **layout)

    def __rmatmul__(self, x: Any) -> Any:
        if type(x) is np.ndarray:
            return np.asarray(Graph().run({}, self._after(as_tensor(x, x.dtype)), device="cpu"))
        return self._matmul(x)

    def __repr__(self) -> str:
        return (
            f"QuantizedMatrix(shape={self.shape}, bits={self.bits}, group_size={self.group_size})"
        )
