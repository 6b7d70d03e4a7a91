"""Five-dimensional data in four-channel slices, held in a buffer or a texture."""

from __future__ import annotations

import dataclasses
import operator
from collections.abc import Iterable
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from .. import _core
from .._base.types import DType, DTypeLike, as_dtype, float32
from .._runtime import feeding
from .._runtime.data import Buffer
from .._runtime.device import Device, DeviceLike
from .._runtime.packing import Arrangement
from .._runtime.placement import device_for_data
from .._runtime.queues import checked_handle, seconds
from .storage import BHWDC, FLAT, LINEAR, SpatialDescriptor


class _Placement(NamedTuple):
    """Where the texels are. Replacing a buffer replaces all of this at once."""

    arrangement: Arrangement
    array: _core.Array  # packed
    texture: _core.Array | None = None
    buffer: Buffer | None = None
    offset: int = 0


def _is_texture(d: SpatialDescriptor, device: Device) -> bool:
    return d.storage != "buffer" and _core.has_textures(device._context)


def _texture_lanes(d: SpatialDescriptor) -> int:
    return 4 if d.lanes == 3 else d.lanes  # Metal has no format of three channels


def _in_texture(d: SpatialDescriptor, texture: _core.Array) -> _Placement:
    arrangement = d._arrangement(_texture_lanes(d))
    return _Placement(arrangement, arrangement.over(texture), texture)


def _in_buffer(
    d: SpatialDescriptor, buffer: Buffer, offset: int = 0, row_bytes: int | None = None
) -> _Placement:
    arrangement = d._arrangement(d.lanes, row_bytes and row_bytes // d.dtype.itemsize)
    needed = arrangement.stored_size * d.dtype.itemsize
    if offset + needed > buffer.nbytes:
        raise ValueError(
            f"{d} takes {needed} bytes from offset {offset}, but the buffer has {buffer.nbytes}"
        )
    memory = buffer._view(d.dtype.name, (arrangement.stored_size,), offset)
    texture = None
    if _is_texture(d, buffer.device):
        texture = _core.make_texture(buffer._context, d._texture(d.lanes), memory, row_bytes or 0)
    return _Placement(arrangement, arrangement.over(memory), texture, buffer, offset)


def _allocated(d: SpatialDescriptor, device: Device) -> _Placement:
    if d.storage in LINEAR or not _is_texture(d, device):
        return _in_buffer(d, Buffer(d.nbytes, device))
    texture = _core.make_texture(device._context, d._texture(_texture_lanes(d)), None, 0)
    zeros = np.broadcast_to(np.zeros((), d.dtype.dtype), texture._shape)
    _core.copy_array(texture, zeros, feeding.FOREVER)  # Metal does not clear textures
    return _in_texture(d, texture)


def _alignment(d: SpatialDescriptor, device: Device) -> int:
    """Of the offset and the rows, in bytes."""
    if not _is_texture(d, device):
        return d.dtype.itemsize * (1 if d.lanes == 3 else d.lanes)
    if d.lanes == 3:
        raise ValueError("Metal has no texel of 3 channels to lie over a buffer; use texture_2d")
    return _core.texture_alignment(device._context, d._texture(d.lanes))


def _over(
    d: SpatialDescriptor, buffer: Buffer, offset: int, row_alignment: int | None
) -> _Placement:
    if not isinstance(buffer, Buffer):
        raise TypeError(f"expected a Buffer, not {type(buffer).__name__}")
    if d.storage not in LINEAR + FLAT:
        raise ValueError(f"a {d.storage} cannot lie over a buffer; only 1-D and 2-D storage can")
    unit = _alignment(d, buffer.device)
    if offset < 0 or (offset + buffer.offset) % unit:
        raise ValueError(f"an offset for {d} is 0 or a multiple of {unit} bytes, not {offset}")
    if d.storage in LINEAR:
        if row_alignment is not None:
            raise ValueError(f"row_alignment is for 2-D textures; a {d.storage} has no rows")
        return _in_buffer(d, buffer, offset)
    step = unit if row_alignment is None else operator.index(row_alignment)
    if step < 1 or step % unit:
        raise ValueError(f"row_alignment for {d} is a multiple of {unit} bytes, not {step}")
    return _in_buffer(d, buffer, offset, -(-(d.nbytes // d.texels[1]) // step) * step)


def _checked(descriptor: SpatialDescriptor) -> SpatialDescriptor:
    if not isinstance(descriptor, SpatialDescriptor):
        raise TypeError(f"expected a SpatialDescriptor, not {type(descriptor).__name__}")
    return dataclasses.replace(descriptor, data=None)


class SpatialTensor:
    """A (B, H, W, D, C) array, zero at first, stored as slices of four channels.

    `storage` is "buffer", "image_buffer", "texture_2d", "texture_3d", "texture_array" or
    "single_texture_2d", by default the device's `fastest_storage`. Textures are real on Metal, and
    the same order in plain memory elsewhere. It serves as a feed, as `out` and in kernels.
    """

    _row_alignment: int | None = None

    def __init__(
        self,
        shape: BHWDC | Iterable[int],
        dtype: DTypeLike = float32,
        storage: str | None = None,
        device: DeviceLike = None,
    ) -> None:
        device = device_for_data(as_dtype(dtype), device, "SpatialTensor")
        storage = device.fastest_storage if storage is None else storage
        self._descriptor = SpatialDescriptor(shape, dtype, storage)
        self._placement = _allocated(self._descriptor, device)

    @classmethod
    def _of(cls, descriptor: SpatialDescriptor, placement: _Placement) -> Self:
        made = cls.__new__(cls)
        made._descriptor, made._placement = descriptor, placement
        return made

    @classmethod
    def from_descriptor(cls, descriptor: SpatialDescriptor, device: DeviceLike = None) -> Self:
        """A new tensor as described, with the descriptor's data if it has any."""
        d = _checked(descriptor)
        made = cls(d.shape, d.dtype, d.storage, device)
        return made if descriptor.data is None else made.upload(descriptor)

    @classmethod
    def over(
        cls,
        buffer: Buffer,
        descriptor: SpatialDescriptor,
        offset: int = 0,
        row_alignment: int | None = None,
    ) -> Self:
        """A view of `buffer` from `offset`. Nothing is written, even if the descriptor has data.

        A 2-D texture's rows are padded to a multiple of `row_alignment` bytes, by default the
        least that the device allows.
        """
        d = _checked(descriptor)
        device_for_data(d.dtype, getattr(buffer, "device", "cpu"), "SpatialTensor")
        made = cls._of(d, _over(d, buffer, operator.index(offset), row_alignment))
        made._row_alignment = row_alignment
        return made

    @classmethod
    def from_handle(
        cls,
        handle: int,
        descriptor: SpatialDescriptor,
        device: DeviceLike = None,
        *,
        owner: object = None,
    ) -> Self:
        """Another library's memory, as `.handle` gives it. `owner` is kept alive while in use."""
        d = _checked(descriptor)
        device = device_for_data(d.dtype, Device(device), "SpatialTensor")
        if not _is_texture(d, device):
            buffer = Buffer.from_handle(handle, d.nbytes, device, owner=owner)
            return cls._of(d, _in_buffer(d, buffer))
        wanted = d._texture(_texture_lanes(d))
        texture = _core.wrap_texture(device._context, wanted, checked_handle(handle), owner)
        return cls._of(d, _in_texture(d, texture))

    @property
    def _packed(self) -> _core.Array:
        return self._placement.array

    @property
    def shape(self) -> BHWDC:
        """The extents."""
        return self._descriptor.shape

    @property
    def dtype(self) -> DType:
        """The element type."""
        return self._descriptor.dtype

    @property
    def storage(self) -> str:
        """The storage type."""
        return self._descriptor.storage

    @property
    def device(self) -> Device:
        """Where the memory is."""
        return Device(self._packed._context.label)

    @property
    def nbytes(self) -> int:
        """The length of `tobytes()`: spare lanes count, and the padding of rows does not."""
        return self._descriptor.nbytes

    @property
    def batch(self) -> int:
        """B."""
        return self.shape.b

    @property
    def height(self) -> int:
        """H."""
        return self.shape.h

    @property
    def width(self) -> int:
        """W."""
        return self.shape.w

    @property
    def depth(self) -> int:
        """D."""
        return self.shape.d

    @property
    def channels(self) -> int:
        """C."""
        return self.shape.c

    @property
    def slices(self) -> int:
        """The number of groups of four channels."""
        return self.shape.slices

    @property
    def offset(self) -> int:
        """Where it starts in `buffer`, in bytes."""
        return self._placement.offset

    @property
    def row_bytes(self) -> int:
        """The distance between the storage's rows."""
        arrangement, (_, height, depth) = self._placement.arrangement, self._descriptor.texels
        return arrangement.stored_size * self.dtype.itemsize // (height * depth)

    @property
    def handle(self) -> int:
        """The `id<MTLTexture>`; without one, the `id<MTLBuffer>` or the first texel's address."""
        texture = self._placement.texture
        return Buffer._of(self._packed._bytes()).handle if texture is None else texture._handle

    @property
    def buffer(self) -> Buffer | None:
        """The buffer under it, or None for a Metal texture with memory of its own.

        Setting another makes it a view of that one, from offset 0. Nothing is copied, and pending
        work keeps the old one.
        """
        return self._placement.buffer

    @buffer.setter
    def buffer(self, buffer: Buffer) -> None:
        if isinstance(buffer, Buffer) and buffer.device is not self.device:
            raise ValueError(f"this tensor is on {self.device}, but the buffer on {buffer.device}")
        if buffer is None or buffer is not self.buffer:
            self._placement = _over(self._descriptor, buffer, 0, self._row_alignment)

    def upload(self, source: Any, *, timeout: float | None = None) -> Self:
        """Overwrites it with a (B, H, W, D, C) array, or with a descriptor's data."""
        if isinstance(source, SpatialDescriptor):
            if source.data is None:
                raise ValueError("this descriptor has no data; make it with to_descriptor()")
            memory = _core.as_array(np.frombuffer(source.data, source.dtype.dtype))
            # Through its values, so that the spare lanes end as zeros whatever the bytes hold.
            source = feeding.to_numpy(source._arrangement(source.lanes).over(memory))
        values = feeding.as_feed(source, self.dtype, "this SpatialTensor")
        _core.copy_array(self._packed, values, seconds(timeout))
        return self

    def download(self) -> NDArray[Any]:
        """A copy of the values, as a (B, H, W, D, C) array."""
        return feeding.to_numpy(self._packed)

    def tobytes(self) -> bytes:
        """A copy of the texels in storage order, without the padding of rows."""
        arrangement, array, *_ = self._placement
        rows = feeding.to_numpy(_core.stored(array)).reshape(arrangement.rows, -1)
        texels = rows[:, : arrangement.row_size].reshape(-1, arrangement.lanes)
        return texels[:, : self._descriptor.lanes].tobytes()

    def to_descriptor(self, data: bool = True) -> SpatialDescriptor:
        """Its shape, type and storage, with `tobytes()` unless `data` is False."""
        return dataclasses.replace(self._descriptor, data=self.tobytes() if data else None)

    def wait(self, timeout: float | None = None, *, readers: bool = False) -> Self:
        """Waits for committed work that writes it, or with `readers` for all that uses it."""
        self._packed._wait(readers, seconds(timeout))
        return self

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False:
            raise ValueError("a SpatialTensor cannot reach NumPy without a copy")
        return np.asarray(self.download(), dtype)

    def __reduce__(self) -> tuple[Any, ...]:
        return self.from_descriptor, (self.to_descriptor(), str(self.device))

    def __repr__(self) -> str:
        return f"SpatialTensor({self.shape}, {self.dtype}, {self.storage!r}, {str(self.device)!r})"
