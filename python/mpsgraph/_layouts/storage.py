"""What a `SpatialTensor` is, apart from its memory: its shape, storage type and sizes."""

from __future__ import annotations

import operator
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from .. import _core
from .._base.types import DType, DTypeLike, as_dtype, float32
from .._runtime.packing import Arrangement


class BHWDC(NamedTuple):
    """The batch, height, width, depth and channels of a `SpatialTensor`."""

    b: int
    h: int
    w: int
    d: int
    c: int

    @property
    def slices(self) -> int:
        """The number of groups of four channels."""
        return -(-self.c // 4)


class _Storage(NamedTuple):
    order: tuple[int, ...]  # of the axes b, h, w, d, slice and lane
    texture_kind: int | None  # as TextureKind counts
    most_texels: tuple[int, int, int] | None  # Metal's limits, which hold everywhere (B96)


_SLICE_MAJOR, _ROW_MAJOR = (3, 4, 1, 2, 0, 5), (1, 4, 2, 0, 3, 5)
STORAGES = {
    "buffer": _Storage(_SLICE_MAJOR, None, None),
    "image_buffer": _Storage(_SLICE_MAJOR, 0, (2**28, 1, 1)),
    "texture_2d": _Storage(_ROW_MAJOR, 1, (16384, 16384, 1)),
    "texture_3d": _Storage(_SLICE_MAJOR, 2, (2048, 2048, 2048)),
    "texture_array": _Storage(_SLICE_MAJOR, 3, (16384, 16384, 2048)),
    "single_texture_2d": _Storage(_ROW_MAJOR, 1, (16384, 16384, 1)),
}
LINEAR = ("buffer", "image_buffer")
FLAT = ("texture_2d", "single_texture_2d")
_NO_TEXTURE_FORMAT = ("int64", "uint64", "bfloat16", "float64", "complex64", "complex128")


def _checked_shape(shape: Iterable[int]) -> BHWDC:
    extents = tuple(map(operator.index, shape))
    if len(extents) != 5 or min(extents) < 1:
        raise ValueError(f"a spatial shape is five extents (B, H, W, D, C) of 1 or more: {extents}")
    return BHWDC(*extents)


@dataclass(frozen=True, init=False)
class SpatialDescriptor:
    """A `SpatialTensor`'s shape, type and storage, and perhaps its bytes in storage order."""

    shape: BHWDC
    dtype: DType
    storage: str
    data: bytes | None = field(repr=False)

    def __init__(
        self,
        shape: Iterable[int],
        dtype: DTypeLike = float32,
        storage: str = "buffer",
        data: bytes | None = None,
    ) -> None:
        object.__setattr__(self, "shape", _checked_shape(shape))
        object.__setattr__(self, "dtype", as_dtype(dtype))
        object.__setattr__(self, "storage", storage)
        object.__setattr__(self, "data", None if data is None else memoryview(data).tobytes())
        self._check()

    def _check(self) -> None:
        if self.storage not in STORAGES:
            raise ValueError(f"there is no storage {self.storage!r}; use {', '.join(STORAGES)}")
        if self.storage == "single_texture_2d" and self.shape.c > 4:
            raise ValueError(f"a single_texture_2d holds at most 4 channels, not {self.shape.c}")
        most = STORAGES[self.storage].most_texels
        if most and self.dtype.name in _NO_TEXTURE_FORMAT:
            raise TypeError(f'there is no texture format for {self.dtype}; use storage="buffer"')
        if most and any(side > limit for side, limit in zip(self.texels, most, strict=True)):
            raise ValueError(
                f"{self.shape} needs a {self.storage} of {self.texels} texels, "
                f'but the limit is {most}; use storage="buffer"'
            )
        if self.nbytes >= min(2**32, 2**31 * self.dtype.itemsize):
            raise ValueError(f"{self.shape} of {self.dtype} is past 2**31 elements or 2**32 bytes")
        if self.data is not None and len(self.data) != self.nbytes:
            raise ValueError(f"{self} takes {self.nbytes} bytes, but there are {len(self.data)}")

    @property
    def lanes(self) -> int:
        """The channels in a texel."""
        return self.shape.c if self.storage == "single_texture_2d" else 4

    @property
    def texels(self) -> tuple[int, int, int]:
        """The storage's width, height, and depth or layers."""
        b, h, w, d, _ = self.shape
        slices = self.shape.slices
        if self.storage in LINEAR:
            return b * h * w * d * slices, 1, 1
        return (w * b * d, h * slices, 1) if self.storage in FLAT else (w * b, h, d * slices)

    @property
    def nbytes(self) -> int:
        """The size of the texels, spare lanes included."""
        width, height, depth = self.texels
        return width * height * depth * self.lanes * self.dtype.itemsize

    def _arrangement(self, lanes: int, pitch: int | None = None) -> Arrangement:
        shape, order = tuple(self.shape), STORAGES[self.storage].order
        return Arrangement(
            shape, self.dtype, shape, 4, lanes, order, self.texels[1] if pitch else 1, pitch
        )

    def _texture(self, lanes: int) -> _core.TextureDescriptor:
        kind = STORAGES[self.storage].texture_kind
        assert kind is not None
        return _core.TextureDescriptor(kind, self.dtype.name, self.texels, lanes)
