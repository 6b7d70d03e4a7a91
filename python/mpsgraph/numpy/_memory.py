"""Makes, reads and writes arrays, on top of a graph's immutable values."""

from __future__ import annotations

import math
import weakref
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._base.limits import MAX_BYTES, MAX_ELEMENTS, MAX_RANK
from .._graph.promotion import as_tensor
from .._graph.scope import OPEN_SCOPES
from .._graph.tensor import Tensor
from .._runtime.data import TensorData
from .._runtime.device import Device
from . import _layout
from ._array import leaves_of, ndarray
from ._errors import Unsupported
from ._layout import Arrangement, Window, address, located
from ._recording import Number, current, is_ours, refusal, tensor_type
from ._storage import Derived, Storage, now

# An op writes overlapping windows out, which NumPy often need not.
_MAX_WRITTEN_OUT = 1 << 25


def cast(tensor: Tensor, dtype: Any) -> Tensor:
    """The tensor in our type for NumPy's `dtype`."""
    return as_tensor(tensor, tensor_type(dtype))


def from_tensor(
    tensor: Tensor, dtype: Any = None, *, is_scalar: bool = False, like: NDArray[Any] | None = None
) -> ndarray:
    """A new array with this value, of the type that NumPy would give it, laid out as `like` is."""
    dtype, recording = np.dtype(tensor.dtype if dtype is None else dtype), current()
    if tensor.shape.is_dynamic:
        raise Unsupported("a result whose size depends on data", "use a mask, or size=")
    tensor, window, spacing = cast(tensor, dtype), None, None
    if like is not None:
        arrangement = Arrangement(like)
        tensor, window, spacing = arrangement.root(tensor), arrangement.window, arrangement.spacing
    storage = Storage(tuple(tensor.shape), dtype, recording.device)
    storage.assign(tensor)
    storage.spacing = spacing
    array = ndarray._on(storage, window)
    array._is_scalar = is_scalar and not storage.shape
    recording.count(math.prod(storage.shape), len(storage.shape))
    return array


def from_data(data: TensorData) -> ndarray:
    """A new array on data that nothing else will change."""
    storage = Storage(data.shape, data.dtype.dtype, data.device)
    storage.data = data
    return ndarray._on(storage, None)


def weak(tensor: Tensor, dtype: Any) -> ndarray:
    """A Python number."""
    storage = Storage((), np.dtype(dtype), current().device)
    storage.assign(tensor)
    array = ndarray._on(storage, None)
    array._is_scalar = array._is_weak = True
    return array


def from_number(number: Number) -> ndarray:
    array = ndarray._on(Storage((), np.dtype(type(number.value)), current().device), None)
    array._is_scalar, array._number = True, number
    array._is_weak = not isinstance(number.value, np.generic)
    return array


def number(value: float, slot: int) -> ndarray:
    """A Python float that is one of a call's inputs."""
    recording, given = current(), Number(slot, value, frozenset([slot]))
    recording.placeholders.append(placeholder := recording.tensor_for(given))
    return weak(placeholder, float) if recording.floats else from_number(given)


def borrow(source: Any, slot: int | None = None) -> ndarray:
    """An array on the memory of one of a call's inputs, with its strides. We never write there."""
    recording, like = current(), source if type(source) is np.ndarray else None
    is_scalar, is_writeable = isinstance(source, np.generic), True
    if type(source) is ndarray:
        like, is_scalar = source._shadow, source._is_scalar
        source = data_of(source)
    if like is not None:
        is_writeable = like.flags.writeable
    elif type(source) is TensorData:
        is_writeable = not source.readonly
    shape, dtype = tuple(source.shape), np.dtype(source.dtype).newbyteorder("=")
    if -1 in shape:
        raise ValueError(f"jit traces for fixed shapes, not {shape}")
    tape, ours = recording.tape, tensor_type(dtype)
    placeholder = tape.tensor(tape.input(source, shape, ours, slot))
    recording.placeholders.append(placeholder)
    array = from_tensor(placeholder, dtype, is_scalar=is_scalar, like=like)
    array._is_writeable, array._storage.slot = is_writeable, slot
    if array._window is None:
        array._storage.data = source
        recording.borrowed.append(weakref.ref(array._storage))
    return array


def view_of(array: ndarray, window: Window | None, storage: Storage | None = None) -> ndarray:
    """Another array on the same memory."""
    view = ndarray._on(storage or array._storage, window)
    view._is_writeable = array._is_writeable
    return view


def _same_view(view: NDArray[Any], root: NDArray[Any]) -> Callable[[Any], NDArray[Any]]:
    """What takes that view of any ndarray that has the root's strides."""
    start, shape, strides, dtype = (
        address(view) - address(root),
        view.shape,
        view.strides,
        view.dtype,
    )

    def take(other: NDArray[Any]) -> NDArray[Any]:
        place = address(other) + start, not other.flags.writeable
        interface = {"data": place, "shape": shape, "strides": strides, "version": 3}
        holder = _Holder(other, interface | {"typestr": f"|V{dtype.itemsize}"})
        is_whole_elements = dtype == other.dtype.newbyteorder("=")
        return np.asarray(holder).view(other.dtype if is_whole_elements else dtype)

    return take


class _Holder:
    def __init__(self, base: NDArray[Any], interface: dict[str, Any]) -> None:
        self.base, self.__array_interface__ = base, interface


def remaker(view: ndarray, root: ndarray) -> Callable[[Any], NDArray[Any]] | None:
    """What takes this view of `root` from the ndarray that `root` was borrowed from."""
    storage, model = view._storage, root._storage.model()
    chain = []
    while isinstance(storage, Derived) and storage is not root._storage and storage.like is None:
        chain.append(storage.on_numpy)
        storage = storage.parent
    if storage is not root._storage:
        return None
    part = model
    for step in reversed(chain):
        part = step(part)
    if 0 in view._shape:
        return None
    take = _same_view(view._within(part), root._within(model))
    if view._is_writeable:
        return take
    return lambda other: np.lib.stride_tricks.as_strided(take(other), writeable=False)


def alias_of(result: NDArray[Any], operand: ndarray, root: NDArray[Any]) -> ndarray:
    """A result of NumPy's that lies in `root`, the operand's storage, as a view of the operand."""
    storage = operand._storage
    if (window := located(result, root)) is not None:
        return view_of(operand, window)
    return view_of(operand, None, Derived(storage, _same_view(result, root)))


def from_numpy(result: Any, operands: Iterable[Any] = ()) -> Any:
    """What NumPy made of constants, as a constant that data can later be stored in."""
    if not issubclass(type(result), np.ndarray):
        return result
    is_plain, is_shared = type(result) is np.ndarray and is_ours(result.dtype), False
    for operand in operands:
        if type(operand) is ndarray and operand._is_concrete:
            root = operand._storage.values()
            if not np.may_share_memory(result, root):
                continue
            if not is_plain:
                operand._storage.base.loans += (weakref.ref(result),)
            elif result is root and operand._window is None:
                return operand
            else:
                view = alias_of(result, operand, root)
                view._is_writeable = result.flags.writeable
                return view
        elif type(operand) is np.ndarray:
            is_shared = is_shared or np.may_share_memory(result, operand)
    if not is_plain:
        return result
    arrangement = Arrangement(result)
    root = arrangement.root(result)
    storage = Storage(root.shape, root.dtype, current().device)
    storage.host, storage.is_constant = root, True
    storage.spacing = arrangement.spacing
    if is_shared:
        storage.loans = (object,)  # for good
    array = ndarray._on(storage, arrangement.window)
    array._is_writeable = result.flags.writeable
    return array


def uploaded(result: Any, device: Device, stamp: int = 0) -> Any:
    """A new result of NumPy's as an array on the device, if a device can hold it."""
    is_scalar = isinstance(result, np.generic) and is_ours(result.dtype)
    array = from_numpy(np.asarray(result) if is_scalar else result)
    if type(array) is not ndarray:
        return result
    storage, root = array._storage, array._storage.values()
    if (
        root.ndim <= MAX_RANK
        and root.nbytes <= MAX_BYTES
        and max((root.size, *root.shape)) <= MAX_ELEMENTS
    ):
        home = Storage((), root.dtype, device).device
        array._storage = from_data(TensorData(root, device=home))._storage
        array._storage.spacing, array._storage.stamp = storage.spacing, stamp
    array._is_scalar = is_scalar
    return array


def is_in_c_order(tree: Any) -> bool:
    """Whether all its arrays step through memory in C order, as NumPy's result then does."""
    for leaf in leaves_of(tree):
        if type(leaf) is ndarray and leaf._window is not None:
            leaf = leaf._window
        elif type(leaf) is not np.ndarray:
            continue
        steps = [abs(s) for s, n in zip(leaf.strides, leaf.shape, strict=True) if s and n > 1]
        if steps != sorted(steps, reverse=True):
            return False
    return True


def read(array: ndarray) -> Tensor:
    """Its present value."""
    recording = current()
    if not recording.is_in_op:  # so that the ops used here give tensors
        try:
            recording.is_in_op = True
            return read(array)
        finally:
            recording.is_in_op = False
    if array._number is not None:
        array._storage.check_readable()
        if recording.is_explicit:
            return recording.tensor_for(array._number)
        return recording.constant(np.asarray(array._number.value))
    storage = array._resolved()._storage
    recording.largest_read = max(recording.largest_read, math.prod(array._shape))
    if storage.is_concrete:
        return recording.constant(array._shadow)
    is_vast = math.prod(array._shape) > _MAX_WRITTEN_OUT and _layout.overlap(array._place) > 8
    if is_vast and not recording.is_whole and not OPEN_SCOPES.get():
        raise Unsupported("this use of many overlapping windows", "use np.convolve or mg.stencil")
    tensor = storage.tensor()
    return tensor if array._window is None else _layout.get(tensor, array._window)


def values(array: ndarray, what: str = "a value", advice: str = "", kind: str = "value") -> Any:
    """Its present values on the host, read-only. They may change with the array."""
    if array._number is not None:
        current().pinned |= array._number.sources
        return np.asarray(array._number.value)
    view = array._within(array._resolved()._storage.values(kind, what, advice)).view()
    view.flags.writeable = False
    return view


def data_of(array: ndarray) -> TensorData:
    """Its present values on its device. They will not change."""
    storage = array._resolved()._storage
    if array._window is not None or type(storage) is Derived or storage.is_concrete:
        if storage.is_concrete:
            return TensorData(array._shadow, device=storage.device, copy=True)
        storage = array.copy()._storage
    data = storage.settle()
    if type(data) is not TensorData or data.dtype != storage.dtype:
        return TensorData(np.asarray(data, storage.dtype), device=storage.device, copy=True)
    return data.to(storage.device)


def check_writable(array: Any, *, by_data: bool) -> None:
    """Raises unless constants, or with `by_data` pending values too, can be stored in the array."""
    if type(array) is not ndarray:
        if not isinstance(array, np.ndarray):
            raise TypeError(f"{array.__class__.__name__!r} object cannot be assigned to")
    elif array._is_scalar:
        raise TypeError(f"{array.dtype.type.__name__!r} object does not support item assignment")
    elif not array._is_writeable:
        raise ValueError("assignment destination is read-only")
    elif not array._resolved()._storage.base.is_local():
        raise refusal(
            "a change to an outer array inside mg.cond or a loop's body",
            "pass the array through as an operand, and return it",
        )
    if by_data and (type(array) is not ndarray or array._storage.base.is_lent):
        current().met_ndarray = True
        raise Unsupported(
            "storing data in an ordinary array, or in one whose memory a library holds",
            "pass that array as an argument, or copy it with np.array(...) inside the function",
        )
    storage = array._storage if by_data else None
    while isinstance(storage, Derived):
        if storage.put is None:
            raise Unsupported("storing data in a view of another type", "use types of one size")
        storage = storage.parent


def write(array: ndarray, tensor: Tensor) -> None:
    """`array[...] = tensor`, for a tensor of the array's shape."""
    check_writable(array, by_data=True)
    storage, tensor = array._storage, cast(tensor, array.dtype)
    if array._window is not None:
        tensor = _layout.put(storage.tensor(), array._window, tensor)
    storage.assign(tensor, is_write=True)
    storage.base.is_constant = False
    current().count(math.prod(array._shape), len(array._shape))


def stamp_after(arrays: Iterable[ndarray]) -> int:
    """Notes that the host has used the arrays, and gives the stamp of what it made of them."""
    for array in arrays:
        array._storage.base.first_use = array._storage.base.first_use or now()
    return now()
