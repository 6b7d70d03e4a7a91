"""A symbolic tensor: one value of a graph."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, Literal, NoReturn, TypeAlias

from numpy.typing import ArrayLike

from .._base.shapes import Shape, Symbolic
from .._base.types import DTYPES, DType, DTypeLike

if TYPE_CHECKING:
    from .graph import Graph
    from .record import LooseNode

# A dtype's name, and the extents unless the rank is unknown.
NativeType: TypeAlias = "tuple[str, list[int] | None]"
TensorLike: TypeAlias = "Tensor | ArrayLike"
Axes: TypeAlias = "int | Sequence[int] | None"
IndexMode: TypeAlias = Literal["raise", "clip", "wrap"]


class Tensor(Symbolic):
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
            return _UnrankedShape(self.copy())
        if -1 not in extents:
            return Shape(extents)
        return Shape([n if n >= 0 else self._extent(axis) for axis, n in enumerate(extents)])

    @property
    def ndim(self) -> int:
        """The number of axes. Raises ValueError if the rank is unknown."""
        return len(self.shape if self._type[1] is None else self._type[1])

    @property
    def size(self) -> int:
        """The number of elements, symbolic if an extent is."""
        return self._size()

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
        return self.transpose()

    @property
    def mT(self) -> Tensor:
        """With the last two axes swapped."""
        return self.swapaxes(-1, -2)

    @property
    def real(self) -> Tensor:
        """The real part."""
        return self._real()

    @property
    def imag(self) -> Tensor:
        """The imaginary part."""
        return self._imag()

    def copy(self) -> Tensor:
        """Another name for the same value, which item assignment to this one leaves alone."""
        return Tensor(self._graph, self._value, self._type, self.name, self._loose)

    def __getitem__(self, key: Any) -> Tensor:
        return self._get_item(key)

    def __setitem__(self, key: Any, value: Any) -> None:
        self._become(self._with_item(key, value))

    @property
    def at(self) -> At:
        """`x.at[key].set(value)` is an updated copy; also `add`, `multiply`, `min` and `max`."""
        return At(self.copy())

    def fill(self, value: Any) -> None:
        """`self[...] = value`."""
        self[...] = value

    def __len__(self) -> int:
        if not self._type[1] or self._type[1][0] < 0:
            raise TypeError(f"{self!r} has no known length; use .shape[0]")
        return self._type[1][0]

    def __iter__(self) -> Iterator[Tensor]:
        return iter([self[i] for i in range(len(self))])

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

    # The ops lie above this layer, so ops/_methods.py supplies the methods that record them, and
    # _jit/entry.py NumPy's protocols. The type checker holds each to its declaration here.
    if TYPE_CHECKING:

        def __add__(self, other: Any, /) -> Tensor: ...
        def __divmod__(self, other: Any, /) -> tuple[Tensor, Tensor]: ...
        def __neg__(self, /) -> Tensor: ...
        def __eq__(self, other: object, /) -> Tensor: ...  # type: ignore[override]
        def __ne__(self, other: object, /) -> Tensor: ...  # type: ignore[override]

        __lt__ = __le__ = __gt__ = __ge__ = __radd__ = __sub__ = __rsub__ = __add__
        __mul__ = __rmul__ = __truediv__ = __rtruediv__ = __matmul__ = __rmatmul__ = __add__
        __floordiv__ = __rfloordiv__ = __mod__ = __rmod__ = __pow__ = __rpow__ = __add__
        __and__ = __rand__ = __or__ = __ror__ = __xor__ = __rxor__ = __add__
        __lshift__ = __rlshift__ = __rshift__ = __rrshift__ = __add__
        __rdivmod__ = __divmod__
        __pos__ = __abs__ = __invert__ = _real = _imag = __neg__

        def __array_ufunc__(self, /, ufunc: Any, method: str, *args: Any, **kwargs: Any) -> Any: ...
        def __array_function__(
            self, /, function: Any, types: Any, args: Any, kwargs: Any
        ) -> Any: ...
        def _extent(self, /, axis: int) -> int: ...
        def _size(self, /) -> int: ...
        def _get_item(self, /, key: Any, mode: str = "raise") -> Tensor: ...
        def _with_item(
            self, /, key: Any, value: Any, combine: str = "set", mode: str = "raise"
        ) -> Tensor: ...
        def _named(self, /, name: str | None) -> Tensor: ...
        def all(
            self,
            /,
            axis: Axes = None,
            *,
            keepdims: bool = False,
            where: TensorLike = True,
            name: str | None = None,
        ) -> Tensor: ...
        def argmax(
            self, /, axis: int | None = None, *, keepdims: bool = False, name: str | None = None
        ) -> Tensor: ...
        def argpartition(
            self, /, kth: int | Sequence[int], axis: int | None = -1, *, name: str | None = None
        ) -> Tensor: ...
        def argsort(
            self,
            /,
            axis: int | None = -1,
            kind: str | None = None,
            *,
            stable: bool | None = None,
            descending: bool = False,
            name: str | None = None,
        ) -> Tensor: ...
        def astype(self, /, dtype: DTypeLike, *, name: str | None = None) -> Tensor: ...
        def choose(
            self, /, choices: Any, mode: IndexMode = "raise", *, name: str | None = None
        ) -> Tensor: ...
        def clip(
            self,
            /,
            a_min: TensorLike | None = None,
            a_max: TensorLike | None = None,
            *,
            min: TensorLike | None = None,
            max: TensorLike | None = None,
            name: str | None = None,
        ) -> Tensor: ...
        def compress(
            self,
            /,
            condition: TensorLike,
            axis: int | None = None,
            *,
            size: int | None = None,
            fill_value: Any = 0,
            name: str | None = None,
        ) -> Tensor: ...
        def cumsum(
            self,
            /,
            axis: int | None = None,
            dtype: DTypeLike | None = None,
            *,
            exclusive: bool = False,
            reverse: bool = False,
            name: str | None = None,
        ) -> Tensor: ...
        def diagonal(
            self, /, offset: int = 0, axis1: int = 0, axis2: int = 1, *, name: str | None = None
        ) -> Tensor: ...
        def dot(self, /, b: TensorLike, *, name: str | None = None) -> Tensor: ...
        def max(
            self,
            /,
            axis: Axes = None,
            *,
            keepdims: bool = False,
            initial: TensorLike | None = None,
            where: TensorLike = True,
            name: str | None = None,
        ) -> Tensor: ...
        def mean(
            self,
            /,
            axis: Axes = None,
            dtype: DTypeLike | None = None,
            *,
            keepdims: bool = False,
            where: TensorLike = True,
            name: str | None = None,
        ) -> Tensor: ...
        def nonzero(
            self, /, *, size: int | None = None, fill_value: int = 0, name: str | None = None
        ) -> tuple[Tensor, ...]: ...
        def partition(self, /, kth: int | Sequence[int], axis: int = -1) -> None: ...
        def put(
            self, /, indices: TensorLike, values: TensorLike, mode: IndexMode = "raise"
        ) -> None: ...
        def ravel(self, /, *, name: str | None = None) -> Tensor: ...
        def repeat(
            self,
            /,
            repeats: TensorLike,
            axis: int | None = None,
            *,
            size: int | None = None,
            name: str | None = None,
        ) -> Tensor: ...
        def reshape(self, /, *shape: Any, name: str | None = None) -> Tensor: ...
        def round(self, /, decimals: int = 0, *, name: str | None = None) -> Tensor: ...
        def searchsorted(
            self,
            /,
            v: TensorLike,
            side: Literal["left", "right"] = "left",
            sorter: TensorLike | None = None,
            *,
            name: str | None = None,
        ) -> Tensor: ...
        def sort(
            self, /, axis: int = -1, kind: str | None = None, *, stable: bool | None = None
        ) -> None: ...
        def squeeze(self, /, axis: Axes = None, *, name: str | None = None) -> Tensor: ...
        def std(
            self,
            /,
            axis: Axes = None,
            dtype: DTypeLike | None = None,
            *,
            ddof: float = 0,
            keepdims: bool = False,
            correction: float | None = None,
            name: str | None = None,
        ) -> Tensor: ...
        def sum(
            self,
            /,
            axis: Axes = None,
            dtype: DTypeLike | None = None,
            *,
            keepdims: bool = False,
            initial: TensorLike | None = None,
            where: TensorLike = True,
            name: str | None = None,
        ) -> Tensor: ...
        def swapaxes(self, /, axis1: int, axis2: int, *, name: str | None = None) -> Tensor: ...
        def take(
            self,
            /,
            indices: TensorLike,
            axis: int | None = None,
            *,
            mode: IndexMode = "raise",
            name: str | None = None,
        ) -> Tensor: ...
        def trace(
            self,
            /,
            offset: int = 0,
            axis1: int = 0,
            axis2: int = 1,
            dtype: DTypeLike | None = None,
            *,
            name: str | None = None,
        ) -> Tensor: ...
        def transpose(self, /, *axes: Any, name: str | None = None) -> Tensor: ...

        any = all
        argmin = argmax
        conj = conjugate = flatten = ravel
        cumprod = cumsum
        min = max
        prod = sum
        var = std
        view = astype


class _UnrankedShape(Shape):
    """The shape of a tensor of unknown rank, whose size ops can use all the same."""

    _tensor: Tensor

    def __init__(self, tensor: Tensor) -> None:
        vars(self).update(dims=None, _tensor=tensor)

    @property
    def size(self) -> int:
        return self._tensor.size


class At:
    """`x.at`, which is indexed to choose what to update."""

    def __init__(self, tensor: Tensor) -> None:
        self.tensor = tensor

    def __getitem__(self, key: Any) -> Place:
        return Place(self.tensor, key)


class Place:
    """`x.at[key]`. Its updates return a new tensor, and all but `set` count every repeated index.

    `mode` is as in `take`, and applies to the arrays and tensors in the key.
    """

    def __init__(self, tensor: Tensor, key: Any) -> None:
        self.tensor = tensor
        self.key = key

    def _update(self, value: Any, combine: str, mode: str, name: str | None) -> Tensor:
        return self.tensor._with_item(self.key, value, combine, mode)._named(name)

    def get(self, *, mode: str = "raise", name: str | None = None) -> Tensor:
        """`x[key]`."""
        return self.tensor._get_item(self.key, mode)._named(name)

    def set(self, value: Any, *, mode: str = "raise", name: str | None = None) -> Tensor:
        """With the value in that place. The last of repeated indices wins."""
        return self._update(value, "set", mode, name)

    def add(self, value: Any, *, mode: str = "raise", name: str | None = None) -> Tensor:
        """With the value added, as by `np.add.at`."""
        return self._update(value, "add", mode, name)

    def multiply(self, value: Any, *, mode: str = "raise", name: str | None = None) -> Tensor:
        """With that place multiplied by the value."""
        return self._update(value, "multiply", mode, name)

    def min(self, value: Any, *, mode: str = "raise", name: str | None = None) -> Tensor:
        """With the smaller of the value and what is there."""
        return self._update(value, "minimum", mode, name)

    def max(self, value: Any, *, mode: str = "raise", name: str | None = None) -> Tensor:
        """With the larger of the value and what is there."""
        return self._update(value, "maximum", mode, name)
