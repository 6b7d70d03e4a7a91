"""What a traced function holds in place of an ndarray, a NumPy scalar or a Python float."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from .._graph.tensor import Tensor
from .trace import Number, current, refusal

if TYPE_CHECKING:
    from .memory import Storage, View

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
_SAME_AS_FUNCTIONS = (
    *("all", "any", "argmax", "argmin", "argpartition", "argsort", "choose", "clip", "cumprod"),
    *("cumsum", "diagonal", "dot", "max", "mean", "min", "nonzero", "prod", "put", "ravel"),
    *("repeat", "round", "searchsorted", "squeeze", "std", "sum", "swapaxes", "take", "trace"),
    *("var",),
)
_ARITHMETIC = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "truediv": np.divide,
    "floordiv": np.floor_divide,
    "mod": np.remainder,
    "pow": np.power,
    "matmul": np.matmul,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "lshift": np.left_shift,
    "rshift": np.right_shift,
}
_OTHER_OPERATORS = {
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
    "eq": np.equal,
    "ne": np.not_equal,
    "neg": np.negative,
    "pos": np.positive,
    "abs": np.absolute,
    "invert": np.invert,
}


def _call(function: Any, *args: Any, **kwargs: Any) -> Any:
    return Traced._dispatch(function, args, kwargs)


def _operate(name: str, ufunc: np.ufunc, *operands: Any) -> Any:
    return Traced._operate(getattr(operator, f"__{name}__"), ufunc, operands)


class Traced:
    """NumPy's protocols, operators and methods, all of which lead to `dispatch.call`."""

    dtype: np.dtype[Any]
    _is_scalar = False
    __hash__: Any = None

    if TYPE_CHECKING:  # dispatch.py supplies these

        @staticmethod
        def _dispatch(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any: ...
        @staticmethod
        def _operate(
            operator: Callable[..., Any], ufunc: np.ufunc, operands: tuple[Any, ...]
        ) -> Any: ...

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
        return _call(ufunc if method == "__call__" else getattr(ufunc, method), *args, **kwargs)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return _call(function, *args, **kwargs)

    def __divmod__(self, other: Any) -> Any:
        return _call(np.divmod, self, other)

    def __rdivmod__(self, other: Any) -> Any:
        return _call(np.divmod, other, self)

    @property
    def real(self) -> Any:
        return _call(np.real, self)

    @real.setter
    def real(self, value: Any) -> None:
        self.real[...] = value

    @property
    def imag(self) -> Any:
        return _call(np.imag, self)

    @imag.setter
    def imag(self, value: Any) -> None:
        self.imag[...] = value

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


def _add_methods() -> None:
    def forward(name: str, ufunc: np.ufunc) -> Callable[..., Any]:
        return lambda *operands: _operate(name, ufunc, *operands)

    def reflected(name: str, ufunc: np.ufunc) -> Callable[..., Any]:
        return lambda self, other: _operate(name, ufunc, other, self)

    def in_place(name: str, ufunc: np.ufunc) -> Callable[..., Any]:
        return lambda self, other: (
            _operate(name, ufunc, self, other)
            if self._is_scalar
            else _call(ufunc, self, other, out=(self,))
        )

    def method(function: Any) -> Callable[..., Any]:
        return lambda *args, **kwargs: _call(function, *args, **kwargs)

    for name, ufunc in (_ARITHMETIC | _OTHER_OPERATORS).items():
        setattr(Traced, f"__{name}__", forward(name, ufunc))
    for name, ufunc in _ARITHMETIC.items():
        setattr(Traced, f"__r{name}__", reflected(name, ufunc))
        setattr(Traced, f"__i{name}__", in_place(name, ufunc))
    for name in _SAME_AS_FUNCTIONS:
        setattr(Traced, name, method(getattr(np, name)))


_add_methods()


class TracedArray(Traced):
    """All of a storage, or a view of another traced array.

    Its shadow is an ndarray with the strides that NumPy would give it, on which NumPy itself
    decides what is a view. While the storage is made of constants only, the shadow has the values.
    """

    _is_weak = False  # a Python number, which takes on the type of the array it meets
    _number: Number | None = None
    _parent: TracedArray | None = None
    _view: View | None = None
    _is_dynamic = False  # a view at a position that depends on data
    _is_windows = False  # sliding windows, which are far larger than their contiguous parent
    _cached: tuple[int, Tensor] | None = None  # its value at some version of the storage

    def __init__(
        self, storage: Storage, shape: tuple[int, ...], dtype: Any, shadow: NDArray[Any] | None
    ) -> None:
        self._storage, self._shape, self._dtype, self._made = storage, shape, dtype, shadow

    @property
    def _shadow(self) -> NDArray[Any]:
        if self._made is None:
            self._made = np.empty(self._shape, self._dtype)
        return self._made

    @property
    def _is_concrete(self) -> bool:
        return self._storage.tensor is None and not self._is_dynamic and not self._storage.stale

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        """Makes `isinstance` answer as it would without jit."""
        if self._is_weak:
            return type(self._dtype.type().item())
        return self._dtype.type if self._is_scalar else np.ndarray

    if TYPE_CHECKING:  # dispatch.py supplies these

        def __mpsgraph_tensor__(self, /) -> Tensor: ...
        def __getitem__(self, key: Any, /) -> Any: ...
        def __setitem__(self, key: Any, value: Any, /) -> None: ...
        def _flat(self, /) -> Any: ...
        def _reinterpreted(self, dtype: np.dtype[Any], /) -> Any: ...

    @property
    def shape(self) -> Any:
        return self._shape

    @shape.setter
    def shape(self, _: Any) -> None:
        raise refusal("an assignment to .shape", "use .reshape(...)")

    dtype = property(lambda self: self._dtype)
    ndim = property(lambda self: len(self._shape))
    size = property(lambda self: math.prod(self._shape))
    itemsize = property(lambda self: self._dtype.itemsize)
    nbytes = property(lambda self: self.size * self.itemsize)
    device = property(lambda self: "cpu")
    T = property(lambda self: self.transpose())
    mT = property(lambda self: self.swapaxes(-1, -2))
    strides = property(lambda self: self._layout("strides").strides)
    flags = property(lambda self: self._layout("flags").flags)

    def _layout(self, what: str) -> NDArray[Any]:
        if not self._storage.is_layout_known:
            raise refusal(what, "this array's memory order is not known; .copy() it first")
        return self._shadow

    @property
    def flat(self) -> Any:
        return self._flat()

    @flat.setter
    def flat(self, value: Any) -> None:
        self.flat[:] = value

    def reshape(self, *shape: Any, **kwargs: Any) -> Any:
        return _call(np.reshape, self, shape[0] if len(shape) == 1 else shape, **kwargs)

    def transpose(self, *axes: Any) -> Any:
        return _call(np.transpose, self, axes[0] if len(axes) == 1 else axes or None)

    def flatten(self, order: str = "C") -> Any:
        return _call(np.ravel, self, order).copy()

    def view(self, dtype: Any = None) -> Any:
        return self._reinterpreted(self._dtype if dtype is None else np.dtype(dtype))

    def compress(self, condition: Any, *args: Any, **kwargs: Any) -> Any:
        return _call(np.compress, condition, self, *args, **kwargs)

    def fill(self, value: Any) -> None:
        self[...] = _call(np.reshape, value, ())

    def sort(self, *args: Any, **kwargs: Any) -> None:
        self[...] = _call(np.sort, self, *args, **kwargs)

    def partition(self, *args: Any, **kwargs: Any) -> None:
        self[...] = _call(np.partition, self, *args, **kwargs)

    def __hash__(self) -> int:
        if not self._is_scalar:
            raise TypeError("unhashable type: 'numpy.ndarray'")
        raise refusal("data as a key, or in a set", "if it is a float argument, name it in static=")

    def __len__(self) -> int:
        if not self._shape:
            raise TypeError("len() of unsized object")
        return self._shape[0]

    def __iter__(self) -> Iterator[Any]:
        return (self[i] for i in range(len(self)))

    def __contains__(self, value: Any) -> bool:
        return value in self._value("`in`", "use np.any(array == value)")

    def _value(self, what: str, advice: str = _NO_VALUE) -> Any:
        """What it stands for. The floats that this takes then join the signature."""
        if self._is_concrete:
            return self._shadow
        if self._number is None:
            # An ndarray converts what indexes it, or is stored in it, in any of these ways.
            current().met_ndarray = True
            raise refusal(f"{what} of data", advice)
        current().pinned |= self._number.sources
        return self._number.value

    def __bool__(self) -> bool:
        if self._number and not self._number.sources <= current().attributes:
            raise refusal("a branch on a float argument", _NO_BRANCH)
        if not (self._is_concrete or self._number):
            raise refusal("a branch on data, bool()", _NO_BRANCH)
        return bool(self._value("bool()"))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        value = self._value("a conversion to an ndarray", _NO_ARRAY)
        return np.asarray(
            self._storage.lend(value) if self._is_concrete else value, dtype, copy=copy
        )

    def __index__(self) -> int:
        if self._shape or self._dtype.kind not in "iu":
            raise TypeError(f"{self!r} cannot be interpreted as an integer")
        advice = "sizes and ranges must be constants; use mg.fori_loop or mg.dynamic_slice"
        return operator.index(self._value("a size, a range or a list index made", advice))

    def __int__(self) -> int:
        return int(self._value("int()", "keep it an array, with .astype(int)"))

    def __float__(self) -> float:
        advice = (
            "keep it an array: use .astype(...) and np.* functions, not float or math.*; to store "
            "it in a global array, pass that as an argument"
        )
        return float(self._value("float()", advice))

    def __complex__(self) -> complex:
        return complex(self._value("complex()", "keep it an array, with .astype(complex)"))

    def __round__(self, digits: int | None = None) -> Any:
        return round(self._value("round()", "use np.round"), digits)

    def __format__(self, spec: str) -> str:
        return format(self._value("the formatting"), spec) if spec else str(self)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(self.__class__, name):
            raise AttributeError(f"{self.__class__.__name__!r} object has no attribute {name!r}")
        if name in ("base", "resize", "setfield", "byteswap", "data", "ctypes"):
            raise refusal(f".{name}", "make this call outside the jitted function")
        return getattr(self._value(f".{name}"), name)

    def __repr__(self) -> str:
        if self._is_concrete:
            return repr(self._shadow)
        return f"TracedArray(shape={self._shape}, dtype={self._dtype})"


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
        return kind(*(map_leaves(function, item) for item in tree))
    return function(tree)


def leaves_of(tree: Any) -> list[Any]:
    leaves: list[Any] = []
    map_leaves(leaves.append, tree)
    return leaves


def is_symbolic(tree: Any) -> bool:
    """Whether anything in it depends on the inputs."""
    return any(
        not leaf._is_concrete if type(leaf) is TracedArray else isinstance(leaf, Traced | Tensor)
        for leaf in leaves_of(tree)
    )


def concrete(tree: Any) -> Any:
    """With ndarrays in place of the traced arrays that are made of constants."""
    return map_leaves(
        lambda leaf: leaf._shadow if type(leaf) is TracedArray and leaf._is_concrete else leaf, tree
    )
