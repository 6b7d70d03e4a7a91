"""Memory on a device: raw buffers, and tensors with values."""

from __future__ import annotations

import math
import operator
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from .. import _core
from .._base.shapes import Shape, ShapeLike
from .._base.types import DTYPES, DType, DTypeLike, as_dtype, float32, narrowed
from . import dlpack, feeding, packing
from .device import Device, DeviceLike, device_of
from .host_values import HostValues
from .placement import device_for_data
from .queues import checked_handle, seconds


def _extents(shape: ShapeLike) -> tuple[int, ...]:
    extents = tuple(Shape(shape))
    if not all(0 <= extent < 2**63 for extent in extents):
        raise ValueError(f"data cannot have the shape {extents}")
    return extents


def _byte_count(nbytes: int) -> int:
    if operator.index(nbytes) < 0:
        raise ValueError(f"a buffer cannot have {nbytes} bytes")
    if nbytes >= 2**62:
        raise MemoryError(f"cannot allocate {nbytes} bytes")
    return operator.index(nbytes)


class _Memory(_core.Array):
    """What a Buffer and a TensorData share."""

    # Without an instance dict, making a result is quicker.
    __slots__ = ("__weakref__",)

    @classmethod
    def _of(cls, array: _core.Array) -> Self:
        made = cls.__new__(cls)
        _core.Array.__init__(made, array)
        return made

    @property
    def device(self) -> Device:
        """Where the memory is."""
        return device_of(self._context)

    def wait(self, timeout: float | None = None, *, readers: bool = False) -> Self:
        """Waits for committed work that writes this memory, and raises if that work failed.

        With `readers`, it also waits for work that reads it, after which a view may be written.
        """
        self._wait(readers, seconds(timeout))
        return self

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        _core.raise_swallowed_interrupt()
        if not self._is_on_host:
            if copy is False:
                what = "packed data" if self._is_packed else f"data on {self.device}"
                raise ValueError(f"{what} cannot reach NumPy without a copy")
            return np.asarray(feeding.to_numpy(self), dtype)
        self._wait()
        raw: Any = self._bytes()
        view = np.asarray(memoryview(raw)).view(DTYPES[self._dtype].dtype).reshape(self._shape)
        return np.asarray(view, dtype, copy=copy)

    def __bytes__(self) -> bytes:
        return self.__array__().tobytes()


class Buffer(_Memory):
    """Raw memory on a device, zeroed at first. `TensorData(buffer, shape=, dtype=)` views it."""

    __slots__ = ()

    def __init__(self, nbytes: int, device: DeviceLike = None) -> None:
        super().__init__(_core.allocate_bytes(Device(device)._context, _byte_count(nbytes)))
        _core.copy_array(self, np.broadcast_to(np.uint8(0), self.nbytes), feeding.FOREVER)

    @classmethod
    def from_handle(
        cls, handle: int, nbytes: int, device: DeviceLike = None, *, owner: object = None
    ) -> Self:
        """Another library's memory, without a copy. `owner` is kept alive while it is in use.

        The handle is an `id<MTLBuffer>`, a CUDA device pointer or a host address.
        """
        if _byte_count(nbytes) == 0:
            raise ValueError("a buffer made from a handle needs at least one byte")
        context = Device(device)._context
        return cls._of(_core.wrap_handle(context, checked_handle(handle), nbytes, owner))

    @property
    def handle(self) -> int:
        """The `id<MTLBuffer>`, CUDA device pointer or host address; 0 if there are no bytes."""
        is_address = self.device.kind != "metal" and self._handle != 0
        return self._handle + self._offset if is_address else self._handle

    @property
    def offset(self) -> int:
        """Where the bytes start in `handle`. Only a view of part of an `MTLBuffer` has one."""
        return self._offset if self.device.kind == "metal" else 0

    def __len__(self) -> int:
        return self.nbytes

    def __repr__(self) -> str:
        return f"Buffer({self.nbytes}, device={str(self.device)!r})"


def _reinterpreted(raw: _core.Array, shape: ShapeLike | None, dtype: DType) -> _core.Array:
    extents = (raw.nbytes // dtype.itemsize,) if shape is None else _extents(shape)
    needed = math.prod(extents) * dtype.itemsize
    if needed != raw.nbytes:
        raise ValueError(f"{dtype} {extents} takes {needed} bytes, but there are {raw.nbytes}")
    return raw._view(dtype.name, extents)


def _is_raw(source: Any) -> bool:
    return isinstance(source, bytes | bytearray | Buffer) or (
        isinstance(source, memoryview) and source.format == "B" and source.ndim == 1
    )


def _source_array(
    source: Any, shape: ShapeLike | None, dtype: DType | None
) -> tuple[_core.Array, bool]:
    """The source in its final type, and whether that is still the caller's memory."""
    if _is_raw(source):
        is_own = not isinstance(source, memoryview) or source.c_contiguous
        raw = feeding.readable(source if is_own else source.tobytes(), "TensorData")
        return _reinterpreted(_core.as_array(raw), shape, dtype or DTYPES["uint8"]), is_own
    operand, is_copy = feeding.read(source, "TensorData")
    is_python = isinstance(source, int | float | complex | list | tuple | np.generic)
    own = feeding.dtype_for(operand)
    if is_python and not isinstance(source, np.generic):  # Python's numbers have no type
        own = narrowed(own.dtype)
    typed = feeding.as_feed(source if is_python and dtype else operand, dtype or own, "TensorData")
    is_borrowed = typed is operand and not is_python and not is_copy
    if is_python and shape is not None:
        typed = feeding.spread(typed, _extents(shape))
    return _core.as_array(typed), is_borrowed


def _copied(array: _core.Array, device: Device) -> _core.Array:
    copy = _core.allocate(device._context, array._dtype, array._shape)
    _core.copy_array(copy, array, feeding.FOREVER)
    return copy


def _plain_array(
    source: Any, shape: ShapeLike | None, dtype: DType | None, device: DeviceLike, copy: bool | None
) -> _core.Array:
    array, is_borrowed = _source_array(source, shape, dtype)
    extents = tuple(array._shape) if shape is None else _extents(shape)
    if math.prod(extents) != math.prod(array._shape):
        raise ValueError(f"data of shape {tuple(array._shape)} does not fill shape {extents}")
    home = device_of(array._context) if device is None else device
    target = device_for_data(DTYPES[array._dtype], home, "TensorData")
    can_share = is_borrowed and not copy and not array._is_packed
    shared = array._shared_with(target._context) if can_share else None
    if shared is None and copy is False:
        raise ValueError(
            f"copy=False, but {target} cannot use this source where it lies: that takes "
            "aligned memory in C order, of the right type, that the device can address"
        )
    if shared is not None and shared._context is not array._context:
        array._wait()  # a failure would not follow the memory to another device
    held = _copied(array, target) if shared is None else shared
    return held._view(held._dtype, extents)


def _refuse_conversion(copy: bool | None, what: str) -> None:
    if copy is False:
        raise ValueError(f"copy=False, but converting {what} takes a copy")


def _packed_array(
    source: Any, shape: ShapeLike | None, dtype: DType | None, device: DeviceLike, copy: bool | None
) -> _core.Array:
    """NC4HW4 data from its values, or from raw bytes that are packed already."""
    is_packed = isinstance(source, TensorData) and source._is_packed
    if is_packed and shape in (None, source.shape) and dtype in (None, source.dtype):
        memory = _plain_array(_core.stored(source), None, None, device, copy)
        return packing.nc4hw4(source.shape, source.dtype).over(memory)
    if not _is_raw(source):
        _refuse_conversion(copy, "values to NC4HW4")
        values = _plain_array(source, shape, dtype, device, None)
        arrangement = packing.nc4hw4(tuple(values._shape), DTYPES[values._dtype])
        return arrangement.packed(values, values._context)
    if shape is None:
        raise TypeError("NC4HW4 data made from raw bytes needs a shape")
    arrangement = packing.nc4hw4(_extents(shape), dtype or DTYPES["uint8"])
    memory = _plain_array(source, (arrangement.stored_size,), arrangement.dtype, device, copy)
    given, used = arrangement.over(memory), arrangement.shape[1] % 4
    if used:
        slices = TensorData._of(memory).__array__().reshape(arrangement.sliced[1], -1, 4)
        if slices[-1, :, used:].view(np.uint8).any():
            _refuse_conversion(copy, "spare lanes to zero")
            return arrangement.packed(given, memory._context)
    return given


class TensorData(_Memory, HostValues):
    """A tensor's values on a device, in C order.

    It borrows `source` when it can, and keeps it alive. `source` is anything that can be fed, or
    raw bytes (`bytes`, `bytearray`, `Buffer`) of exactly the size of `shape` and `dtype`.
    `copy=True` always copies and `copy=False` raises `ValueError` rather than copy. Without
    `device`, the data stays where the source is. Without `dtype`, an array keeps its type and
    Python's floats become float32.

    `layout` says that the source is "NCHW" or "NHWC", or packs an NCHW source as "NC4HW4". Raw
    bytes are taken as packed already.
    """

    __slots__ = ("_layout",)

    def __init__(
        self,
        source: Any,
        *,
        shape: ShapeLike | None = None,
        dtype: DTypeLike | None = None,
        layout: str | None = None,
        device: DeviceLike = None,
        copy: bool | None = None,
    ) -> None:
        if isinstance(source, TensorData) and (own := source._stated_layout):
            if layout not in (None, own):
                _refuse_conversion(copy, f"from {own} to {layout}")
                source, copy = source.to(layout=layout), None
            layout = layout or own
        make = _packed_array if layout == "NC4HW4" else _plain_array
        array = make(source, shape, None if dtype is None else as_dtype(dtype), device, copy)
        super().__init__(array)
        self._label(layout)

    @classmethod
    def empty(
        cls,
        shape: ShapeLike,
        dtype: DTypeLike = float32,
        device: DeviceLike = None,
        *,
        layout: str | None = None,
    ) -> Self:
        """New data with arbitrary contents. On the CPU and on Metal, NumPy can share it."""
        kind, extents = as_dtype(dtype), _extents(shape)
        device = device_for_data(kind, device, "TensorData.empty")
        if layout != "NC4HW4":
            return cls._of(_core.allocate(device._context, kind.name, extents))._label(layout)
        arrangement = packing.nc4hw4(extents, kind)
        memory = TensorData.empty((arrangement.stored_size,), kind, device).fill(False)
        return cls._of(arrangement.over(memory))

    def _label(self, layout: str | None) -> Self:
        if layout is not None:
            packing.check_layout(layout, self.shape)
            self._layout = layout
        return self

    @property
    def _stated_layout(self) -> str | None:
        return "NC4HW4" if self._is_packed else getattr(self, "_layout", None)

    @property
    def layout(self) -> str:
        """ "NHWC" or "NC4HW4" if it was made so, and otherwise "NCHW"."""
        return self._stated_layout or "NCHW"

    def _image_extents(self) -> tuple[int, int, int, int]:
        if self.ndim < 2:
            raise ValueError(f"data of shape {self.shape} has no batch and channel axes")
        batch, *rest = self.shape
        channels = rest.pop(-1 if self.layout == "NHWC" else 0)
        height, width = (*rest, 1, 1)[:2] if len(rest) < 2 else rest[-2:]
        return batch, channels, height, width

    @property
    def batch(self) -> int:
        """N, whatever the layout."""
        return self._image_extents()[0]

    @property
    def channels(self) -> int:
        """C, whatever the layout."""
        return self._image_extents()[1]

    @property
    def height(self) -> int:
        """H, whatever the layout; 1 at rank 2."""
        return self._image_extents()[2]

    @property
    def width(self) -> int:
        """W, whatever the layout; 1 at ranks 2 and 3."""
        return self._image_extents()[3]

    @property
    def shape(self) -> tuple[int, ...]:
        """The extents."""
        return tuple(self._shape)

    @property
    def dtype(self) -> DType:
        """The element type."""
        return DTYPES[self._dtype]

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self._shape)

    @property
    def size(self) -> int:
        """The number of elements."""
        return math.prod(self._shape)

    @property
    def buffer(self) -> Buffer:
        """The same memory as raw bytes, packed if the data is."""
        return Buffer._of(self._bytes())

    def to(self, device: DeviceLike = None, layout: str | None = None) -> Self:
        """This data on `device` and in `layout`: itself if it is so already, else a copy."""
        target = self.device if device is None else device_for_data(self.dtype, device, "the data")
        if layout is None or layout == self.layout:
            return self if target is self.device else self._copy_on(target)
        packing.check_layout(layout, self.shape)
        array: _core.Array = self
        if "NHWC" in (layout, self.layout):
            move = packing.channel_move(self.shape, self.dtype, layout == "NHWC")
            array = move.apply(target._context, self)
        if layout == "NC4HW4":
            array = packing.nc4hw4(tuple(array._shape), self.dtype).packed(array, target._context)
        elif self._is_packed and layout == "NCHW":
            array = _copied(self, target)
        return self._of(array)._label(layout)

    def _copy_on(self, device: Device) -> Self:
        if not self._is_packed:
            return self._of(_copied(self, device))._label(self._stated_layout)
        memory = _copied(_core.stored(self), device)
        return self._of(packing.nc4hw4(self.shape, self.dtype).over(memory))

    def _in_axis_order_of(self, other: TensorData) -> TensorData:
        if (self.layout == "NHWC") == (other.layout == "NHWC"):
            return self
        return self.to(layout="NCHW" if self.layout == "NHWC" else "NHWC")

    def copy(self) -> Self:
        """A writable copy on the same device."""
        return self._copy_on(self.device)

    def copy_from(self, source: Any, *, timeout: float | None = None) -> Self:
        """Overwrites it with an array of the same shape, cast as a feed would be.

        Between two `TensorData`, this and `copy_to` convert the layout.
        """
        if isinstance(source, TensorData):
            source = source._in_axis_order_of(self)
        operand = feeding.as_feed(source, self.dtype, "this TensorData")
        _core.copy_array(self, operand, seconds(timeout))
        return self

    def copy_to(self, destination: Any, *, timeout: float | None = None) -> Any:
        """Writes the values into a writable array of the same shape and type, and returns that."""
        source = (
            self._in_axis_order_of(destination) if isinstance(destination, TensorData) else self
        )
        _core.copy_array(feeding.as_out(destination, "the destination"), source, seconds(timeout))
        return destination

    def fill(self, value: Any, *, timeout: float | None = None) -> Self:
        """Sets every element to one value."""
        if self.dtype.kind == "b" and type(value) is int and value in (0, 1):
            value = bool(value)
        scalar = np.asarray(feeding.as_feed(value, self.dtype, "this TensorData"))
        if scalar.ndim > 0:
            raise ValueError(f"fill takes a scalar, not an array of shape {scalar.shape}")
        return self.copy_from(np.broadcast_to(scalar, self.shape), timeout=timeout)

    def __dlpack_device__(self) -> tuple[int, int]:
        return dlpack.device_pair(self)

    def __dlpack__(
        self,
        *,
        stream: Any = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        """A DLPack capsule. Pending work is waited for, so that any `stream` may use it.

        For the host's view of shared Metal memory, ask for `dl_device=(1, 0)`, as
        `np.from_dlpack(data, device="cpu")` does.
        """
        own, host = self.__dlpack_device__(), (dlpack.HOST, 0)
        wanted = own if dl_device is None else dlpack.as_pair(dl_device)
        if wanted not in (own, host):
            raise BufferError(f"data on {self.device} cannot be exported to DLPack device {wanted}")
        dlpack.check_stream(stream, wanted[0])
        is_versioned = dlpack.is_versioned(max_version)
        must_move = wanted != own and not self._is_on_host
        if copy is False and self._is_packed:
            raise BufferError("packed data cannot be exported without a copy")
        if copy is False and must_move:
            raise BufferError(f"data on {self.device} cannot reach the host without a copy")
        data = self.to("cpu" if must_move else None, "NCHW" if self._is_packed else None)
        if copy and data is self:
            data = self.copy()
        data._wait()  # B106
        return _core.export_dlpack(data, wanted[0], is_versioned, data is not self)

    def __reduce__(self) -> tuple[Any, ...]:
        details = (self.shape, self._dtype, str(self.device), self._stated_layout)
        return _restored, (bytes(self.buffer), *details)

    def __repr__(self) -> str:
        try:
            self._wait(False, 1.0)
            values = np.array2string(self.__array__(), separator=", ", prefix="TensorData(")
        except TimeoutError:
            values = "<pending>"
        except Exception as error:  # a debugger's display must not raise
            values = f"<{type(error).__name__}: {error}>"
        details = f"shape={self.shape}, dtype={self.dtype}, device={str(self.device)!r}"
        layout = "" if self.layout == "NCHW" else f", layout={self.layout!r}"
        return f"TensorData({values}, {details}{layout})"


def _restored(
    raw: bytes, shape: tuple[int, ...], dtype: str, device: str, layout: str | None
) -> TensorData:
    return TensorData(raw, shape=shape, dtype=dtype, layout=layout, device=device, copy=True)


_core.register_array_types(np.ndarray, TensorData)
