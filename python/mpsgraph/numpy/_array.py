"""The array: NumPy's protocols, attributes and methods, which lead to `_dispatch.call`."""

from __future__ import annotations

import functools
import math
import operator
import sys
import weakref
from collections.abc import Callable, Iterator
from types import FrameType
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from .. import _core
from .._graph.scope import OPEN_SCOPES
from .._graph.tensor import Tensor
from .._runtime.data import TensorData
from .._runtime.device import Device, DeviceLike
from ._layout import Ints, Window, dense_strides, windowed
from ._recording import Number, current
from ._storage import Storage

_NO_VALUE = (
    "its value is not known while tracing. Use an mg op, or the NumPy function of the same name, "
    "or make this call outside the jitted function"
)
_NO_ARRAY = (
    f"{_NO_VALUE}. To index an ordinary array by traced data, or to store some in it, pass it as "
    "an argument or copy it with np.array(...) inside the function"
)
_NO_BRANCH = (
    "use np.where or mg.cond for a branch, mg.while_loop for a loop, and np.sort or np.any for "
    "sorted and any; if it depends only on a float argument, name that in static="
)
_NO_SIZE = "sizes and ranges must be constants; use mg.fori_loop or mg.dynamic_slice"
_NO_FLOAT = (
    "keep it an array: use .astype(...) and np.* functions, not float or math.*; to store it in a "
    "global array, pass that as an argument"
)
_OWNER = "the owner of an array's memory", "ask for that outside the function"
_VERSIONS = (None, "2021.12", "2022.12", "2023.12", "2024.12")


def _call(function: Any, *args: Any, **kwargs: Any) -> Any:
    return ndarray._dispatch(function, args, kwargs)


def _must_convert(array: ndarray, frame: FrameType) -> bool:
    """pandas hands what passes for an ndarray to compiled code, but knows masks in no other way."""
    module = str(frame.f_globals.get("__name__"))
    if array._is_scalar or not module.startswith("pandas."):
        return False
    return array.dtype != bool or module == "pandas.core.construction"


def _check_fits(scalar: ndarray, dtype: np.dtype[Any], key: Any) -> None:
    """NumPy wraps an array that is stored among integers, but may refuse a scalar."""
    recording, own = current(), scalar.dtype
    if not recording.is_explicit or OPEN_SCOPES.get() or recording.is_in_op:
        return
    if own.kind not in "iuf" or (np.can_cast(own, dtype) and not scalar._is_weak):
        return
    items = key if type(key) is tuple else (key,)
    is_fancy = any(type(item) is list or getattr(item, "ndim", 0) for item in items)

    def store(value: Any) -> Any:
        with np.errstate(invalid="ignore"):
            np.empty(1, dtype)[[0] if is_fancy else 0] = value
        return value

    def is_bad() -> Any:
        info = np.iinfo(dtype)
        if own.kind != "f":
            return np.logical_or(scalar < info.min, scalar > info.max)
        wide = scalar.astype(np.float32) if own.itemsize < 4 else scalar
        return np.logical_not(np.logical_and(wide >= float(info.min), wide < float(info.max + 1)))

    try:
        for worst in [np.nan] if own.kind == "f" else [np.iinfo(own).min, np.iinfo(own).max]:
            store(worst if scalar._is_weak else own.type(worst))
    except (ValueError, OverflowError):
        pass
    else:
        return
    if scalar._number is not None:
        recording.compute(store, [scalar._number])
    elif recording.checks_at_once:
        store(scalar._value("a store among integers"))
    else:
        recording.policy.may_raise(is_bad)


class _Flags:
    """`array.flags`, of which `writeable` can be set."""

    def __init__(self, array: ndarray) -> None:
        vars(self)["_array"] = array

    def __getattr__(self, name: str) -> Any:
        if name == "owndata":
            current().policy.needs_numpy(*_OWNER)
        return getattr(self._array._shadow.flags, name)

    def __getitem__(self, key: str) -> Any:
        if key in ("O", "OWNDATA"):
            current().policy.needs_numpy(*_OWNER)
        return self._array._shadow.flags[key]

    def __setattr__(self, name: str, value: Any) -> None:
        if name.lower() not in ("writeable", "w"):
            raise AttributeError(f"the flag {name!r} cannot be set")
        self._array.setflags(write=value)

    __setitem__ = __setattr__

    def __repr__(self) -> str:
        return repr(self._array._shadow.flags)


class ndarray:
    """An array on a device, which means what NumPy's does. `asarray` and `zeros` make one.

    Ops on it are recorded, and run when a value is wanted or enough of them have gathered.
    """

    __module__ = "mpsgraph.numpy"
    __array_priority__ = 100.0

    _storage: Storage
    _window: Window | None = None  # None for all of the storage, in its own shape
    _is_writeable = True
    _is_scalar = False  # NumPy would give a scalar, which cannot be changed
    _is_weak = False  # a Python number, which takes on the type of the array it meets
    _number: Number | None = None
    _selection: Any = None  # for `x[mask]`, until its length is needed

    if TYPE_CHECKING:  # _dispatch.py supplies these

        @staticmethod
        def _dispatch(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any: ...
        @staticmethod
        def _operate(
            operator: Callable[..., Any], ufunc: np.ufunc, operands: tuple[Any, ...]
        ) -> Any: ...
        def __mpsgraph_tensor__(self, /) -> Tensor: ...
        def _read(self, /, what: str = "", advice: str = "", kind: str = "value") -> Any: ...
        def _on_device(self, /) -> TensorData: ...
        def _flat(self, /) -> Any: ...
        def __getattr__(self, name: str) -> Any: ...
        def _moved(self, device: Device, /) -> ndarray: ...

        # `_add_methods` supplies these.
        def __add__(self, other: Any, /) -> ndarray: ...
        def __eq__(self, other: object, /) -> ndarray: ...  # type: ignore[override]
        def __ne__(self, other: object, /) -> ndarray: ...  # type: ignore[override]
        def __neg__(self, /) -> ndarray: ...
        def sum(self, /, *args: Any, **kwargs: Any) -> ndarray: ...

        __sub__ = __mul__ = __truediv__ = __floordiv__ = __mod__ = __pow__ = __matmul__ = __add__
        __radd__ = __rsub__ = __rmul__ = __rtruediv__ = __rfloordiv__ = __rmod__ = __add__
        __rpow__ = __rmatmul__ = __lt__ = __le__ = __gt__ = __ge__ = __add__
        __and__ = __or__ = __xor__ = __lshift__ = __rshift__ = __add__
        __rand__ = __ror__ = __rxor__ = __rlshift__ = __rrshift__ = __add__
        __pos__ = __abs__ = __invert__ = __neg__
        all = any = argmax = argmin = argsort = clip = cumprod = cumsum = dot = max = mean = sum
        min = prod = ravel = repeat = round = squeeze = std = swapaxes = take = var = sum

    def __init__(self, *_: Any, **__: Any) -> None:
        raise TypeError("make an array with a function, such as asarray, zeros or empty")

    @staticmethod
    def _on(storage: Storage, window: Window | None) -> ndarray:
        array = object.__new__(ndarray)
        if window and window == (0, storage.shape, dense_strides(storage.shape)):
            window = None
        array._storage, array._window = storage, window
        if (recording := current()).is_explicit:
            recording.made.append(weakref.ref(array))
        return array

    def _become(self, other: ndarray) -> None:
        self._storage, self._window = other._storage, other._window
        self._selection = None

    def _resolved(self) -> ndarray:
        """Itself, once its length is known."""
        if self._selection is not None:
            self._selection.resolve(self)
        return self

    @property
    def _shape(self) -> Ints:
        window = self._resolved()._window
        return self._storage.shape if window is None else window.shape

    @property
    def _place(self) -> Window:
        return self._resolved()._window or Window(0, self._shape, dense_strides(self._shape))

    def _within(self, root: NDArray[Any]) -> NDArray[Any]:
        """Its view of an ndarray that stands for its storage."""
        view = root if self._window is None else windowed(root, self._window)
        if not self._is_writeable:
            view = view.view()
            view.flags.writeable = False
        return view

    @property
    def _shadow(self) -> NDArray[Any]:
        """An ndarray with the strides that NumPy would give it, and its values if concrete."""
        return self._within(self._resolved()._storage.model())

    @property
    def _is_concrete(self) -> bool:
        """Whether its values are on the host, where NumPy computes with them at once."""
        return self._selection is None and self._storage.is_concrete

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        """Makes `isinstance` answer in a jitted function as it would without jit."""
        if self._is_weak:
            return type(self.dtype.type().item())
        if not current().is_explicit or _must_convert(self, sys._getframe(1)):
            return ndarray
        return self.dtype.type if self._is_scalar else np.ndarray

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
        function = ufunc if method == "__call__" else getattr(ufunc, method)
        return ndarray._dispatch(function, args, kwargs)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return ndarray._dispatch(function, args, kwargs)

    def __array_namespace__(self, /, *, api_version: str | None = None) -> Any:
        if api_version not in _VERSIONS:
            raise ValueError(f"version {api_version!r} of the array API standard is not supported")
        return sys.modules[__package__]

    def __getitem__(self, key: Any) -> Any:
        found = _core.record_get_item(self, key)
        return _call(operator.getitem, self, key) if found is None else found

    def __setitem__(self, key: Any, value: Any) -> None:
        if type(value) is ndarray and value._is_scalar and self._storage.dtype.kind in "iu":
            _check_fits(value, self.dtype, key)
        if self._is_scalar and not current().is_explicit:  # the standard has only 0-d arrays
            changed = _call(np.array, self)
            changed[key] = value
            self._become(changed[()])
        elif _core.record_set_item(self, key, value) is None:
            _call(operator.setitem, self, key, value)

    def __delitem__(self, key: Any) -> None:
        raise ValueError("cannot delete array elements")

    def __divmod__(self, other: Any) -> Any:
        return (self // other, self % other) if self._is_weak else _call(np.divmod, self, other)

    def __rdivmod__(self, other: Any) -> Any:
        return (other // self, other % self) if self._is_weak else _call(np.divmod, other, self)

    @property
    def dtype(self) -> np.dtype[Any]:
        """NumPy's type of its elements."""
        return self._storage.dtype

    @property
    def device(self) -> Device:
        """Where its values are."""
        return self._storage.device

    def to_device(self, device: DeviceLike, /, *, stream: None = None) -> ndarray:
        """Itself if it is on that device, and otherwise a copy there."""
        if stream is not None:
            raise ValueError("to_device takes no stream")
        return self if Device(device) is self.device else self._moved(Device(device))

    @property
    def shape(self) -> Any:
        """The extents."""
        if self._selection is not None and current().is_explicit:
            return self._selection.shape
        return self._shape

    @shape.setter
    def shape(self, shape: Any) -> None:
        view = self.reshape(shape)
        if view._storage is not self._storage:
            raise AttributeError("this shape needs a copy; use .reshape()")
        self._become(view)

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self._shape) if self._selection is None else int(self._selection.ndim)

    size = property(lambda self: math.prod(self.shape))
    itemsize = property(lambda self: self.dtype.itemsize)
    nbytes = property(lambda self: self.size * self.itemsize)
    mT = property(lambda self: _call(np.matrix_transpose, self))
    strides = property(lambda self: self._shadow.strides)
    flags = property(_Flags)
    flat = property(lambda self: self._flat(), lambda self, v: self.flat.__setitem__(..., v))
    real = property(
        lambda self: _call(np.real, self), lambda self, v: self.real.__setitem__(..., v)
    )

    @property
    def T(self) -> Any:
        """A view with the axes reversed."""
        if self._is_scalar or self._is_concrete or current().is_eager:
            return self.transpose()
        offset, shape, strides = self._place
        view = ndarray._on(self._storage, Window(offset, shape[::-1], strides[::-1]))
        view._is_writeable = self._is_writeable
        return view

    @property
    def imag(self) -> Any:
        """The imaginary parts."""
        return _call(np.imag, self)

    @imag.setter
    def imag(self, value: Any) -> None:
        if self.dtype.kind != "c":
            raise TypeError("array does not have imaginary part to set")
        self.imag[...] = value

    @property
    def base(self) -> ndarray | None:
        """An array of all the memory that it is a view of, if it has only a part."""
        current().policy.needs_numpy(*_OWNER)
        return None if self._is_whole else ndarray._on(self._storage.base, None)

    @property
    def _is_whole(self) -> bool:
        return self._window is None and self._storage.base is self._storage

    def setflags(self, write: bool | None = None, align: Any = None, uic: Any = None) -> None:
        if write is not None:
            self._is_writeable = bool(write)

    def conjugate(self) -> Any:
        return _call(np.conjugate, self) if self.dtype.kind == "c" else self

    conj = conjugate

    def astype(
        self,
        dtype: Any,
        order: str = "K",
        casting: Any = "unsafe",
        subok: bool = True,
        copy: bool = True,
    ) -> Any:
        np.empty(0, self.dtype).astype(dtype, casting=casting)
        result = _call(np.array, self, dtype, order=order, copy=copy or None)
        return result[()] if self._is_scalar else result

    def copy(self, order: str = "C") -> Any:
        return self.astype(self.dtype, order)

    def __copy__(self, memo: Any = None) -> Any:
        return self.copy("K")

    __deepcopy__ = __copy__

    def __reduce__(self) -> tuple[Any, ...]:
        value = self._value("pickling")
        if current().is_explicit:
            return operator.getitem, ([value.copy("K") if self.ndim else value], 0)
        return restored, (np.array(value), str(self.device), self._is_scalar)

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return self.__reduce__()

    def reshape(self, *shape: Any, **kwargs: Any) -> Any:
        return _call(np.reshape, self, shape[0] if len(shape) == 1 else shape, **kwargs)

    def transpose(self, *axes: Any) -> Any:
        return _call(np.transpose, self, axes[0] if len(axes) == 1 else axes or None)

    def flatten(self, order: str = "C") -> Any:
        return _call(np.ravel, self, order).copy()

    def view(self, *args: Any, **kwargs: Any) -> Any:
        return _call(np.ndarray.view, self[...] if self._is_scalar else self, *args, **kwargs)

    def compress(self, condition: Any, *args: Any, **kwargs: Any) -> Any:
        return _call(np.compress, condition, self, *args, **kwargs)

    def fill(self, value: Any) -> None:
        self[...] = value if np.ndim(value) == 0 else _call(np.reshape, value, ())

    def sort(self, axis: int = -1, *args: Any, **kwargs: Any) -> None:
        self[...] = _call(np.sort, self, operator.index(axis), *args, **kwargs)

    def partition(self, *args: Any, **kwargs: Any) -> None:
        self[...] = _call(np.partition, self, *args, **kwargs)

    def resize(self, *shape: Any, refcheck: bool = True) -> None:
        resized = np.array(self._value(".resize"))
        resized.resize(*shape, refcheck=False)
        if resized.size == self.size:
            self.shape = resized.shape
        elif not self._is_whole:
            raise ValueError("cannot resize this array: it does not own its data")
        else:
            self._become(restored(resized, str(self.device), False))

    def tolist(self) -> Any:
        """The values as nested lists."""
        return self._read(".tolist() of data", _NO_VALUE).tolist()

    def item(self, *index: Any) -> Any:
        """One element, as a Python number."""
        found = (self._read if index else self._element)(".item() of data", _NO_VALUE)
        return found.item(*index) if isinstance(found, np.ndarray) else found

    def __hash__(self) -> int:
        if not self._is_scalar:
            raise TypeError("unhashable type: 'numpy.ndarray'")
        return hash(self._value("a key, or a member of a set, made"))

    def __len__(self) -> int:
        if not self._shape:
            raise TypeError("len() of unsized object")
        return self._shape[0]

    def __iter__(self) -> Iterator[Any]:
        if not self._shape:
            raise TypeError("iteration over a 0-d array")
        return map(functools.partial(operator.getitem, self), range(self._shape[0]))

    def __contains__(self, value: Any) -> bool:
        return bool(np.any(self == value))

    def _value(self, what: str, advice: str = _NO_VALUE, kind: str = "value") -> Any:
        """What it stands for, read-only. The floats that this takes then join the signature."""
        if not self._is_concrete and self._number is None:
            # An ndarray converts what indexes it, or is stored in it, in any of these ways.
            current().met_ndarray = True
        found = self._read(f"{what} of data", advice, kind)
        return found.item() if self._is_weak else found[()] if self._is_scalar else found

    def _element(self, what: str, advice: str) -> Any:
        """Its values, or straight away the Python number that they are, if that is simple."""
        storage = self._storage
        if not self._is_scalar or self._number is not None or storage.host is not None:
            return self._read(what, advice)
        if (tape := storage.tape) is not None:
            tape.is_awaited = True
        number = _core.as_number(storage.settle("value", what, advice))
        return self._read(what, advice) if number is None else number

    def __bool__(self) -> bool:
        return bool(self._element("a branch on data, bool()", _NO_BRANCH))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        """In a jitted function it has the array's memory. Elsewhere it has its present values."""
        what, storage = "a conversion to an ndarray", self._resolved()._storage
        if not current().is_explicit and copy is not False and self._number is None:
            present = np.array(self._within(storage.values()), dtype)
            # NumPy would share the memory here, so a write is meant for us, and must not be lost.
            present.flags.writeable = bool(copy or self._is_scalar or present.dtype != self.dtype)
            return present
        is_same = not copy and (dtype is None or dtype == self.dtype)
        if current().is_explicit and is_same and self._is_writeable and not self._is_scalar:
            current().met_ndarray |= not self._is_concrete
            if not self._is_concrete:
                current().note("host", f"{what} of data", _NO_ARRAY, np.asarray)
            root = storage.writable_values("value", f"{what} of data", _NO_ARRAY)
            return storage.base.lend(self._within(root))
        found = self._value(what, _NO_ARRAY)
        if copy is not False:
            return np.array(found, dtype)
        if self.device.kind == "cuda":
            raise ValueError(f"an array on {self.device} cannot reach NumPy without a copy")
        return np.asarray(found, dtype, copy=False)

    def __dlpack_device__(self) -> tuple[int, int]:
        return TensorData.empty((1,), "uint8", self.device).__dlpack_device__()

    def __dlpack__(
        self,
        /,
        *,
        stream: Any = None,
        max_version: Any = None,
        dl_device: Any = None,
        copy: bool | None = None,
    ) -> Any:
        """Its present values. Only `copy=False` shares memory, which must then not be written."""
        return self._on_device().__dlpack__(
            stream=stream, max_version=max_version, dl_device=dl_device, copy=copy is not False
        )

    def __index__(self) -> int:
        if self.ndim or self.dtype.kind not in "iu":
            raise TypeError("only integer scalar arrays can be converted to a scalar index")
        return operator.index(self._value("a size, a range or a list index made", _NO_SIZE, "size"))

    def __int__(self) -> int:
        return int(self._element("int() of data", "keep it an array, with .astype(int)"))

    def __float__(self) -> float:
        return float(self._element("float() of data", _NO_FLOAT))

    def __complex__(self) -> complex:
        return complex(self._value("complex()", "keep it an array, with .astype(complex)"))

    def __round__(self, digits: int | None = None) -> Any:
        return round(self._value("round()", "use np.round"), digits)

    def __trunc__(self) -> int:
        return int(self)

    def __bytes__(self) -> bytes:
        return bytes(self._value("bytes()"))

    def __format__(self, spec: str) -> str:
        is_shown = spec or self._has_values
        return format(self._value("the formatting"), spec) if is_shown else repr(self)

    def _on_host(self, name: str) -> Any:
        """One of the attributes of NumPy's arrays and scalars that have no form on a device."""
        kind = type(self.dtype.type().item()) if self._is_weak else self.dtype.type
        if self._is_scalar and hasattr(kind, name):
            return getattr(self._value(f".{name}"), name)
        if not hasattr(np.ndarray, name):
            raise AttributeError(f"{self.__class__.__name__!r} object has no attribute {name!r}")
        if callable(method := getattr(np.ndarray, name)):
            return functools.partial(_call, method, self)
        return getattr(self.__array__(), name)

    @property
    def _has_values(self) -> bool:
        is_known = self._is_concrete or self._number is not None
        return is_known or not (self._storage.is_bound_to_body or current().is_whole)

    def __str__(self) -> str:
        return str(self._value("the printing")) if self._has_values else repr(self)

    def __repr__(self) -> str:
        if not self._has_values:
            shape = self._shape if self._selection is None else "?"
            return f"ndarray(shape={shape}, dtype={self.dtype})"
        if current().is_explicit:
            return repr(self._value("the printing"))
        return f"{repr(self._read())[:-1]}, device={str(self.device)!r})"


def restored(values: NDArray[Any], device: str, is_scalar: bool) -> Any:
    """Pickles name this function, so it keeps its name and its arguments."""
    return ndarray._dispatch(restored, (values, device, is_scalar), {"device": "cpu"})


def map_leaves(function: Callable[[Any], Any], tree: Any) -> Any:
    """The same nest of tuples, lists, dicts and slices, with the function applied to the rest."""
    kind = type(tree)
    if kind is list or kind is tuple:
        return kind([map_leaves(function, item) for item in tree])
    if kind is dict:
        return {key: map_leaves(function, item) for key, item in tree.items()}
    if kind is slice:
        return slice(*map_leaves(function, (tree.start, tree.stop, tree.step)))
    if issubclass(kind, tuple) and hasattr(kind, "_fields"):
        made = tuple.__new__(kind, [map_leaves(function, item) for item in tree])
        getattr(made, "__dict__", {}).update(
            getattr(tree, "__dict__", {})
        )  # as SciPy's results have
        return made
    return function(tree)


def leaves_of(tree: Any) -> list[Any]:
    leaves: list[Any] = []
    map_leaves(leaves.append, tree)
    return leaves


def is_symbolic(tree: Any) -> bool:
    """Whether anything in it is pending, or is data on a device."""
    return any(
        not leaf._is_concrete if type(leaf) is ndarray else isinstance(leaf, Tensor)
        for leaf in leaves_of(tree)
    )


def concrete(tree: Any) -> Any:
    """With NumPy's arrays in place of ours whose values are on the host."""
    return map_leaves(
        lambda leaf: leaf._shadow if type(leaf) is ndarray and leaf._is_concrete else leaf, tree
    )
