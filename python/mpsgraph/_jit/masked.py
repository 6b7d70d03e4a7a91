"""`x[mask]` for a mask that depends on data, kept at full size so that every shape stays fixed."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from .. import ops
from .._graph.tensor import Tensor
from ..ops._compose import checked
from .array import Traced, TracedArray, is_symbolic, leaves_of, map_leaves
from .memory import from_tensor, read, weak, write
from .numpy_ops import name_of, named
from .trace import complaint, refusal, user_line
from .values import array_of, tensor_of

_ADVICE = (
    "its size depends on data. It can be combined elementwise, reduced, and assigned through the "
    "same mask; otherwise use np.where(mask, a, b), or mg.nonzero with size="
)
_ELEMENTWISE = {
    *(np.where, np.clip, np.round, np.around, np.real, np.imag, np.angle, np.nan_to_num, np.sinc),
    *(np.isclose, np.array, np.asarray, np.copy, np.zeros_like, np.ones_like, np.full_like),
}
_REDUCTIONS = {
    *(np.sum, np.prod, np.mean, np.var, np.std, np.max, np.min, np.amax, np.amin, np.any, np.all),
    np.count_nonzero,
}


class Selected(Traced):
    """The rows of `values` for which `mask` holds. The mask may cover several leading axes."""

    def __init__(self, values: TracedArray, mask: Tensor) -> None:
        self._values, self._mask = values, mask
        self._place = user_line()
        self._axis: int | None = None  # if it is that coordinate of `np.nonzero(mask)`

    dtype = property(lambda self: self._values.dtype)
    _row_shape = property(lambda self: self._values.shape[self._mask.ndim :])
    ndim = property(lambda self: 1 + len(self._row_shape))
    shape = property(lambda self: (self._count(), *self._row_shape))
    size = property(lambda self: self._count() * math.prod(self._row_shape))

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        return np.ndarray

    def _count(self) -> Any:
        return weak(self._mask.sum(), int)

    def _spread_mask(self) -> Tensor:
        return self._mask[(..., *[None] * len(self._row_shape))]

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise refusal("this use of x[mask] or np.nonzero(mask)", _ADVICE, self._place)

    __len__ = __iter__ = __bool__ = __array__ = __mpsgraph_tensor__ = _refuse
    __float__ = __int__ = _refuse

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(f"'ndarray' object has no attribute {name!r}")
        self._refuse()

    def ravel(self, order: str = "C") -> Selected:
        if order != "C":
            self._refuse()
        if self.ndim == 1:
            return self
        return Selected(self._values, ops.broadcast_to(self._spread_mask(), self._values.shape))

    def flatten(self, order: str = "C") -> Any:
        return self.ravel(order).copy()

    def _within(self, key: Any) -> Tensor:
        """The mask for what `key`, a selection of bools, picks of this one."""
        if type(key) is not Selected or key.dtype != bool:
            self._refuse()
        return self._mask & read(_values_under(self._mask, key, 0))

    def _element(self, index: int) -> Tensor:
        mask = self._mask.ravel()
        counts = mask.cumsum()
        is_there = mask & (counts == (index + 1 if index >= 0 else mask.sum() + index + 1))
        message = f"index {index} is out of bounds for what the mask selects"
        position = checked(is_there.argmax(), ~is_there.any(), IndexError, message)
        return read(self._values).ravel()[position]

    def __setitem__(self, key: Any, value: Any) -> None:
        set_item(self._values, (from_tensor(self._within(key)),), value)
        self._axis = None

    def __getitem__(self, key: Any) -> Any:
        if type(key) is int and self.ndim == 1 and self._mask.size:
            return from_tensor(self._element(key), self.dtype, is_scalar=True)
        if type(key) is Selected:
            return Selected(from_tensor(read(self._values), self.dtype), self._within(key))
        first, *rest = key if isinstance(key, tuple) else (key,)
        is_whole = type(first) is slice and first == slice(None)
        if not is_whole or not all(item is None or type(item) in (int, slice) for item in rest):
            self._refuse()
        return Selected(self._values[(*[first] * self._mask.ndim, *rest)], self._mask)


def _is_mask(item: Any) -> bool:
    return type(item) is TracedArray and item.dtype == bool


def selects(items: tuple[Any, ...]) -> bool:
    """Whether the size of what a key selects depends on data."""
    return any(_is_mask(item) or type(item) is Selected for item in items)


def nonzero(a: Any) -> tuple[Selected, ...]:
    mask = tensor_of(a, np.dtype(bool))
    if not mask.ndim:
        raise ValueError("np.nonzero needs an array with at least one axis")
    coordinates = tuple(Selected(from_tensor(grid), mask) for grid in ops.indices(mask.shape))
    for axis, coordinate in enumerate(coordinates):
        coordinate._axis = axis
    return coordinates


def _values_under(mask: Tensor, selected: Selected, row_rank: int) -> Any:
    """Its full values, with rows of that rank. It must have been selected by an equal mask."""
    other, values = selected._mask, selected._values
    if other.size != mask.size or len(selected._row_shape) != row_rank:
        selected._refuse()
    if other.shape != mask.shape:
        values = values.reshape(*mask.shape, *selected._row_shape)
    if other.graph is not mask.graph or other._value != mask._value or mask.graph is None:
        message = complaint("selections by different masks together", _ADVICE)
        differs = other.reshape(mask.shape) != mask
        values = from_tensor(checked(read(values), differs, ValueError, message), values.dtype)
    return values


def _aligned(tree: Any, mask: Tensor, row_rank: int) -> Any:
    """The operands at full size. Those that were not selected must be the same for every row."""

    def align(leaf: Any) -> Any:
        if type(leaf) is Selected:
            return _values_under(mask, leaf, row_rank)
        shape = getattr(leaf, "shape", ())
        if isinstance(shape, tuple) and len(shape) > row_rank:
            raise refusal("x[mask] together with an array of a fixed size", _ADVICE)
        return leaf

    return [align(array_of(item) if type(item) in (list, tuple) else item) for item in tree]


def _mask_and_rest(a: TracedArray, items: tuple[Any, ...]) -> tuple[Tensor, TracedArray] | None:
    """For a key that starts with a mask and goes on with slices, the mask and the sliced array."""
    first = items[0]
    if _is_mask(first):
        mask, rest = read(first), items[1:]
    elif type(first) is Selected and [
        item._axis if type(item) is Selected and item._mask is first._mask else None
        for item in items[: first._mask.ndim]
    ] == list(range(first._mask.ndim)):
        mask, rest = first._mask, items[first._mask.ndim :]
        if a.shape[: mask.ndim] != mask.shape:
            return None
    else:
        return None
    if not all(item is None or item is ... or type(item) in (int, slice) for item in rest):
        return None
    if a.shape[: mask.ndim] != mask.shape:
        raise IndexError(f"a mask of shape {mask.shape} does not match shape {a.shape}")
    return mask, a[(*[slice(None)] * mask.ndim, *rest)] if rest else a


def get_item(a: TracedArray, items: tuple[Any, ...]) -> Selected:
    if found := _mask_and_rest(a, items):
        return Selected(from_tensor(read(found[1]), a.dtype), found[0])
    if not all(type(i) is Selected and i.dtype.kind in "iu" and i.ndim == 1 for i in items):
        raise refusal("x[..., mask] with the mask after other indices", _ADVICE)
    mask = items[0]._mask
    indices = tuple(ops.where(mask, read(_values_under(mask, item, 0)), 0) for item in items)
    return Selected(from_tensor(read(a)[indices], a.dtype), mask)


def set_item(a: TracedArray, items: tuple[Any, ...], value: Any) -> None:
    found = _mask_and_rest(a, items)
    if found is None:
        raise refusal("this assignment of, or through, x[mask]", _ADVICE)
    mask, part = found
    row_rank = part.ndim - mask.ndim
    (value,) = _aligned([value], mask, row_rank)
    new = ops.broadcast_to(tensor_of(value, a.dtype), part.shape)
    write(part, ops.where(mask[(..., *[None] * row_rank)], new, read(part)))


def _extreme(function: Any, x: Selected, axes: tuple[int, ...]) -> Any:
    is_max = function in (np.max, np.amax)
    tensor, mask = read(x._values), x._spread_mask()
    if x.dtype.kind in "iu":
        initial: Any = np.iinfo(x.dtype).min if is_max else np.iinfo(x.dtype).max
    else:
        initial = not is_max if x.dtype == bool else -math.inf if is_max else math.inf
    result = (ops.max if is_max else ops.min)(tensor, axes, where=mask, initial=initial)
    message = f"{name_of(function)}: the mask selects nothing"
    return from_tensor(
        checked(result, ~x._mask.any(), ValueError, message), x.dtype, is_scalar=True
    )


def _reduced(function: Any, x: Selected, axis: Any = None, **options: Any) -> Any:
    rank = x._mask.ndim
    given = range(x.ndim) if axis is None else np.lib.array_utils.normalize_axis_tuple(axis, x.ndim)
    axes = tuple(axis + rank - 1 for axis in given if axis)
    if 0 not in given:
        return Selected(
            function(x._values, axis=axes[0] if len(axes) == 1 else axes, **options), x._mask
        )
    axes, where = (*range(rank), *axes), from_tensor(x._spread_mask())
    if function not in _REDUCTIONS or options.keys() - {"dtype", "ddof"}:
        raise refusal(f"this {name_of(function)} of x[mask]", _ADVICE)
    if function in (np.max, np.amax, np.min, np.amin):
        return _extreme(function, x, axes)
    if function is np.count_nonzero:
        return np.sum(x._values.astype(bool) & where, axis=axes)
    return function(x._values, axis=axes, where=where, **options)


def _elementwise(function: Callable[..., Any], args: tuple[Any, ...], kwargs: Any) -> Any:
    first = next(leaf for leaf in leaves_of((args, kwargs)) if type(leaf) is Selected)
    mask, row_rank = first._mask, first.ndim - 1
    out = kwargs.pop("out", None)
    outs = [] if out is None else leaves_of(out)
    if any(type(o) is not Selected for o in outs) or len(args) > getattr(function, "nin", 9):
        first._refuse()
    kwargs = dict(zip(kwargs, _aligned(kwargs.values(), mask, row_rank), strict=True))
    if outs:
        outs[0]._axis = None
        if outs[0] is not first:
            first._refuse()
        kwargs["out"] = tuple(o._values for o in outs) if type(out) is tuple else out._values
    result = Traced._dispatch(function, tuple(_aligned(args, mask, row_rank)), kwargs)
    if outs:
        return outs[0] if len(outs) == 1 else tuple(outs)
    if any(leaf.shape[: mask.ndim] != mask.shape for leaf in leaves_of(result)):
        first._refuse()
    return map_leaves(lambda values: Selected(values, mask), result)


def call(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """A NumPy call with a `Selected` among its arguments."""
    is_ufunc = isinstance(function, np.ufunc) and function.signature is None
    if is_ufunc or (function in _ELEMENTWISE and (function is not np.where or len(args) == 3)):
        return _elementwise(function, args, kwargs)
    if args and type(args[0]) is Selected and not is_symbolic((args[1:], kwargs)):
        _, *options = named(function, args, kwargs).items()
        if function in _REDUCTIONS or function is np.linalg.norm:
            return _reduced(function, args[0], **dict(options))
        if function in (np.size, np.shape, np.ndim) and not options:
            return getattr(args[0], function.__name__)
    raise refusal(f"{name_of(function)} of x[mask]", _ADVICE)
