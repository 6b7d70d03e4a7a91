"""A symbolic tensor: one value of a graph."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NoReturn, TypeAlias

from ._extent import Extent
from ._types import DTYPES, DType, Shape

if TYPE_CHECKING:
    from collections.abc import Callable

    from ._graph import Graph
    from ._indexing import At
    from ._record import LooseNode

# A dtype's name, and the extents unless the rank is unknown.
NativeType: TypeAlias = "tuple[str, list[int] | None]"


@functools.cache
def _function(name: str) -> Callable[..., Tensor]:
    from . import ops  # which imports this module

    function: Callable[..., Tensor] = getattr(ops, name)
    return function


def _method(name: str) -> Callable[..., Tensor]:
    def method(self: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        return _function(name)(self, *args, **kwargs)

    method.__name__ = name
    method.__doc__ = f"See `mpsgraph.{name}`."
    return method


def _operator(name: str) -> Callable[[Tensor, Any], Tensor]:
    return lambda self, other: _function(name)(self, other)


def _reflected(name: str) -> Callable[[Tensor, Any], Tensor]:
    return lambda self, other: _function(name)(other, self)


def _spread(arguments: tuple[Any, ...]) -> Any:
    return arguments[0] if len(arguments) == 1 else arguments


class Tensor:
    """A value in a graph: a shape and a type now, and numbers once the graph runs.

    It has NumPy's operators, indexing and methods. Item assignment changes which value this object
    names; slices taken earlier, and the graph so far, are unaffected.
    """

    def __init__(
        self,
        graph: Graph | None,
        value: int,
        native_type: NativeType,
        name: str | None = None,
        loose: LooseNode | None = None,
    ) -> None:
        self._graph = graph
        self._value = value
        self._type = native_type
        self._loose = loose
        self._feed: int | None = None  # a placeholder's own value, whatever is assigned to it later
        self.name = name

    def _become(self, other: Tensor) -> None:
        self._graph, self._value = other._graph, other._value
        self._type, self._loose = other._type, other._loose

    @property
    def graph(self) -> Graph | None:
        """Its graph; None if it is made of constants only and so suits any graph."""
        return self._graph

    @property
    def dtype(self) -> DType:
        """The element type."""
        return DTYPES[self._type[0]]

    @property
    def shape(self) -> Shape:
        """The extents. An unknown one equals -1, and can be given to ops as a size."""
        extents = self._type[1]
        if extents is None:
            return Shape(None)
        if -1 not in extents:
            return Shape(extents)
        return Shape([n if n >= 0 else self._extent(axis) for axis, n in enumerate(extents)])

    def _extent(self, axis: int) -> Extent:
        from ._record import record

        tensor = self.copy()
        return Extent(lambda: record("extent", [tensor], axis=axis), (tensor, axis))

    @property
    def ndim(self) -> int:
        """The number of axes. Raises ValueError if the rank is unknown."""
        return len(self.shape if self._type[1] is None else self._type[1])

    @property
    def size(self) -> int:
        """The number of elements, symbolic if an extent is."""
        if self._type[1] is None:
            tensor = self.copy()
            size: int = Extent(lambda: _function("prod")(_function("shape")(tensor)))
        else:
            size = math.prod(self.shape)
        if isinstance(size, Extent):
            size.is_size = True
        return size

    @property
    def itemsize(self) -> int:
        """Bytes per element."""
        return self.dtype.itemsize

    @property
    def nbytes(self) -> int:
        """The size in bytes, symbolic if an extent is."""
        return self.size * self.itemsize

    @property
    def T(self) -> Tensor:
        """With the axes reversed."""
        return _function("transpose")(self)

    @property
    def mT(self) -> Tensor:
        """With the last two axes swapped."""
        return _function("swapaxes")(self, -1, -2)

    @property
    def real(self) -> Tensor:
        """The real part."""
        return _function("real")(self)

    @property
    def imag(self) -> Tensor:
        """The imaginary part."""
        return _function("imag")(self)

    def copy(self) -> Tensor:
        """Another name for the same value, which item assignment to this one leaves alone."""
        return Tensor(self._graph, self._value, self._type, self.name, self._loose)

    def reshape(self, *shape: Any, name: str | None = None) -> Tensor:
        """See `mpsgraph.reshape`."""
        return _function("reshape")(self, _spread(shape), name=name)

    def transpose(self, *axes: Any, name: str | None = None) -> Tensor:
        """See `mpsgraph.transpose`."""
        return _function("transpose")(self, _spread(axes) if axes else None, name=name)

    def __getitem__(self, key: Any) -> Tensor:
        from ._indexing import get_item

        return get_item(self, key)

    def __setitem__(self, key: Any, value: Any) -> None:
        from ._indexing import with_item

        self._become(with_item(self, key, value))

    @property
    def at(self) -> At:
        """`x.at[key].set(value)` is an updated copy; also `add`, `multiply`, `min` and `max`."""
        from ._indexing import At

        return At(self.copy())

    def fill(self, value: Any) -> None:
        """`self[...] = value`."""
        self[...] = value

    def sort(self, axis: int = -1, kind: str | None = None, *, stable: bool | None = None) -> None:
        """Makes this object name the sorted value. See `mpsgraph.sort`."""
        self._become(_function("sort")(self, axis, kind, stable=stable))

    def partition(self, kth: Any, axis: int = -1) -> None:
        """Makes this object name the partitioned value. See `mpsgraph.partition`."""
        self._become(_function("partition")(self, kth, axis))

    def put(self, indices: Any, values: Any, mode: str = "raise") -> None:
        """See `mpsgraph.put`."""
        _function("put")(self, indices, values, mode)

    def compress(self, condition: Any, *args: Any, **kwargs: Any) -> Tensor:
        """See `mpsgraph.compress`."""
        return _function("compress")(condition, self, *args, **kwargs)

    def __len__(self) -> int:
        if not self._type[1] or self._type[1][0] < 0:
            raise TypeError(f"{self!r} has no known length; use .shape[0]")
        return self._type[1][0]

    def __iter__(self) -> Iterator[Tensor]:
        return iter([self[i] for i in range(len(self))])

    def __array_ufunc__(self, ufunc: Any, method: str, *args: Any, **kwargs: Any) -> Any:
        from ._jit._dispatch import on_tensors

        return on_tensors(ufunc if method == "__call__" else getattr(ufunc, method), args, kwargs)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        from ._jit._dispatch import on_tensors

        return on_tensors(function, args, kwargs)

    def _has_no_value(self, *_: Any, **__: Any) -> NoReturn:
        raise TypeError(
            f"{self!r} has no value until its graph runs; read it with Graph.run, "
            "or branch on it with mg.where or mg.cond"
        )

    __bool__ = __int__ = __float__ = __complex__ = __array__ = _has_no_value

    def __repr__(self) -> str:
        name = f", name={self.name!r}" if self.name else ""
        return f"{type(self).__name__}(shape={self.shape.dims}, dtype={self.dtype}{name})"

    # Tensors key dictionaries of feeds by identity.
    __hash__ = object.__hash__

    def __eq__(self, other: object) -> Tensor:  # type: ignore[override]
        return (
            NotImplemented
            if other is None or isinstance(other, str)
            else _function("equal")(self, other)
        )

    def __ne__(self, other: object) -> Tensor:  # type: ignore[override]
        return (
            NotImplemented
            if other is None or isinstance(other, str)
            else _function("not_equal")(self, other)
        )

    __lt__, __le__ = _operator("less"), _operator("less_equal")
    __gt__, __ge__ = _operator("greater"), _operator("greater_equal")
    __add__, __radd__ = _operator("add"), _reflected("add")
    __sub__, __rsub__ = _operator("subtract"), _reflected("subtract")
    __mul__, __rmul__ = _operator("multiply"), _reflected("multiply")
    __truediv__, __rtruediv__ = _operator("divide"), _reflected("divide")
    __floordiv__, __rfloordiv__ = _operator("floor_divide"), _reflected("floor_divide")
    __mod__, __rmod__ = _operator("remainder"), _reflected("remainder")
    __divmod__, __rdivmod__ = _operator("divmod"), _reflected("divmod")
    __pow__, __rpow__ = _operator("power"), _reflected("power")
    __matmul__, __rmatmul__ = _operator("matmul"), _reflected("matmul")
    __and__, __rand__ = _operator("bitwise_and"), _reflected("bitwise_and")
    __or__, __ror__ = _operator("bitwise_or"), _reflected("bitwise_or")
    __xor__, __rxor__ = _operator("bitwise_xor"), _reflected("bitwise_xor")
    __lshift__, __rlshift__ = _operator("left_shift"), _reflected("left_shift")
    __rshift__, __rrshift__ = _operator("right_shift"), _reflected("right_shift")
    __neg__, __pos__ = _method("negative"), _method("positive")
    __abs__, __invert__ = _method("abs"), _method("invert")

    all = _method("all")
    any = _method("any")
    argmax = _method("argmax")
    argmin = _method("argmin")
    argpartition = _method("argpartition")
    argsort = _method("argsort")
    astype = _method("astype")
    choose = _method("choose")
    clip = _method("clip")
    conj = conjugate = _method("conjugate")
    cumprod = _method("cumprod")
    cumsum = _method("cumsum")
    diagonal = _method("diagonal")
    dot = _method("dot")
    flatten = ravel = _method("ravel")
    max = _method("max")
    mean = _method("mean")
    min = _method("min")
    nonzero = _method("nonzero")
    prod = _method("prod")
    repeat = _method("repeat")
    round = _method("round")
    searchsorted = _method("searchsorted")
    squeeze = _method("squeeze")
    std = _method("std")
    sum = _method("sum")
    swapaxes = _method("swapaxes")
    take = _method("take")
    trace = _method("trace")
    var = _method("var")
    view = _method("view")
