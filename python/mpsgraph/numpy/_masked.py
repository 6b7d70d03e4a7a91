"""`x[mask]`, kept at full size for as long as nothing needs its length.

Each function here that cannot go on without the length raises `NeedsLength` or gives None, having
changed nothing, and the call is then made on ordinary arrays.
"""

from __future__ import annotations

import math
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from .. import ops
from .._graph.record import OUTPUT_STRIDE, checked
from .._graph.scope import OPEN_SCOPES
from .._graph.tensor import Tensor
from ._array import is_symbolic, leaves_of, map_leaves, ndarray
from ._errors import Unsupported
from ._memory import check_writable, from_tensor, read, stamp_after, uploaded, values, weak, write
from ._recording import complaint, current, refusal, user_line
from ._table import name_of, named
from ._values import array_of, tensor_of

_ADVICE = (
    "its size depends on data. It can be combined elementwise, reduced, and assigned through the "
    "same mask; otherwise use np.where(mask, a, b), or mg.nonzero with size="
)
# How many nodes deep two masks are compared.
_MAX_DEPTH = 6
_ELEMENTWISE = {
    *(np.where, np.clip, np.round, np.around, np.real, np.imag, np.angle, np.nan_to_num, np.sinc),
    *(np.isclose, np.array, np.asarray, np.copy, np.zeros_like, np.ones_like, np.full_like),
}
_REDUCTIONS = {
    *(np.sum, np.prod, np.mean, np.var, np.std, np.max, np.min, np.amax, np.amin, np.any, np.all),
    np.count_nonzero,
}


class NeedsLength(Exception):
    """The call cannot be made at full size."""


class Selection:
    """The rows of `full` for which `mask` holds. The mask may cover several leading axes."""

    def __init__(self, full: ndarray, mask: ndarray, axis: int | None = None) -> None:
        self.full, self.mask = full, mask
        self.axis = axis  # if it is that coordinate of `np.nonzero(mask)`
        self.row_shape = full._shape[mask.ndim :]
        self.ndim = 1 + len(self.row_shape)
        self.place = user_line()
        self.source: ndarray | None = None  # the selection that it is a view of
        self.views: list[tuple[weakref.ref[ndarray], Callable[[Any], Any]]] = []

    @property
    def shape(self) -> tuple[Any, ...]:
        return (weak(read(self.mask.sum()), int), *self.row_shape)

    def spread_mask(self) -> Any:
        return self.mask[(..., *[None] * len(self.row_shape))]

    def resolve(self, array: ndarray) -> None:
        """Makes an ordinary array of the one that this is the selection of, and of its views."""
        if self.source is not None:
            self.source._resolved()
            return
        what = "this use of x[mask] or np.nonzero(mask)"
        if current().is_whole or self.mask._storage.scopes:
            raise refusal(what, _ADVICE, self.place)
        if OPEN_SCOPES.get():  # an op that is recorded now would belong to the body
            full, mask = (values(x, what, _ADVICE, "size") for x in (self.full, self.mask))
            compacted = uploaded(full[mask], array.device, stamp_after([self.full]))
            compacted._storage.scopes = ()
            self._hand_over(array, compacted)
            return
        count = int(values(self.mask.sum(), what, _ADVICE, "size"))
        self._hand_over(array, ndarray._dispatch(_compacted, (self.full, self.mask, count), {}))

    def _hand_over(self, array: ndarray, compacted: ndarray) -> None:
        array._become(compacted)
        for reference, take in self.views:
            if (view := reference()) is not None:
                view._selection._hand_over(view, take(compacted))


def _compacted(full: Any, mask: Any, count: int) -> Any:
    if type(full) is not ndarray:
        return full[mask]
    rows = read(full).reshape((mask.size, *full._shape[mask.ndim :]))
    positions = ops.flatnonzero(read(mask), size=count)
    return from_tensor(ops.take(rows, positions, 0, mode="clip"), full.dtype)


def selected(full: ndarray, mask: ndarray, axis: int | None = None) -> ndarray:
    array = ndarray._on(full._storage, None)
    array._selection = Selection(full, mask, axis)
    return array


def is_selected(value: Any) -> bool:
    return type(value) is ndarray and value._selection is not None


def _guarded(array: ndarray, mask: ndarray, shape: tuple[int, ...]) -> ndarray:
    """A copy with ones where the mask is false, which then get no gradient and cause no fault."""
    spread = read(mask)[(..., *[None] * (len(shape) - mask.ndim))]
    tensor = ops.broadcast_to(read(array), shape)
    return from_tensor(ops.where(spread, tensor, ops.ones((), tensor.dtype)), array.dtype)


def _view(x: ndarray, full: ndarray, mask: ndarray, take: Callable[[Any], Any]) -> ndarray:
    view = selected(full, mask)
    view._selection.source = x
    x._selection.views.append((weakref.ref(view), take))
    return view


def ravel(x: ndarray, order: str = "C") -> ndarray:
    own = x._selection
    if order != "C" or own.source is not None:
        raise NeedsLength
    if own.ndim == 1:
        return x
    return _view(x, own.full, np.broadcast_to(own.spread_mask(), own.full._shape), np.ravel)  # type: ignore[arg-type]


def _within(own: Selection, key: Any) -> ndarray:
    """The mask for what `key`, a selection of bools, picks of this one."""
    if not is_selected(key) or key.dtype != bool:
        raise NeedsLength
    return from_tensor(read(own.mask) & read(_full_under(own.mask, key, 0)))


def _element(own: Selection, index: int) -> Tensor:
    mask = read(own.mask).ravel()
    is_there = mask & (mask.cumsum() == (index + 1 if index >= 0 else mask.sum() + index + 1))
    message = f"index {index} is out of bounds for what the mask selects"
    return read(own.full).ravel()[checked(is_there.argmax(), ~is_there.any(), IndexError, message)]


def get_of_selection(x: ndarray, items: tuple[Any, ...]) -> ndarray | None:
    own, (first, *rest) = x._selection, items or (None,)
    if type(first) is int and not rest and own.ndim == 1 and own.mask.size:
        return from_tensor(_element(own, first), x.dtype, is_scalar=True)
    if is_selected(first) and not rest:
        try:
            return _select(own.full, _within(own, first))
        except NeedsLength:
            return None
    is_whole = type(first) is slice and first == slice(None)
    if not is_whole or not all(item is None or type(item) in (int, slice) for item in rest):
        return None
    return _view(x, own.full[(*[first] * own.mask.ndim, *rest)], own.mask, lambda a: a[items])


def _is_mask(item: Any) -> bool:
    return type(item) is ndarray and item.dtype == bool and item._selection is None


def selects(items: tuple[Any, ...]) -> bool:
    """Whether the size of what a key selects depends on data."""
    return any(is_selected(item) or _is_mask(item) for item in items)


def with_positions(a: ndarray, items: tuple[Any, ...]) -> tuple[Any, ...]:
    """The key with each mask of data as the positions where it is true."""
    if not any(type(item) is ndarray and item.dtype == bool for item in items):
        return items
    # Only NumPy's own checks tell a mask of the wrong shape.
    examples = [
        np.zeros(i._shape, i.dtype) if type(i) is ndarray and i.dtype == bool else i for i in items
    ]
    if any(type(item) is ndarray for item in examples) or any(
        type(i) is ndarray and not i.ndim for i in items
    ):
        raise Unsupported("x[mask] with other indices of data", _ADVICE)
    np.broadcast_to(False, a._shape)[tuple(examples)]
    parts = [nonzero(item) if type(item) is ndarray else (item,) for item in items]
    return tuple(item for part in parts for item in part)


def nonzero(a: Any) -> tuple[ndarray, ...]:
    mask = from_tensor(tensor_of(a, np.dtype(bool)))
    if not mask.ndim:
        raise ValueError("np.nonzero needs an array with at least one axis")
    grids = ops.indices(mask._shape)
    return tuple(selected(from_tensor(grid), mask, axis) for axis, grid in enumerate(grids))


def _is_same_value(nodes: Any, a: int, b: int, depth: int = _MAX_DEPTH) -> bool:
    """Whether two values of a graph were computed in the same way."""
    if a == b or not depth or max(a, b) >= OUTPUT_STRIDE:
        return a == b
    x, y = nodes.node(a), nodes.node(b)
    if x.op != y.op or x.outputs != y.outputs or len(x.inputs) != len(y.inputs):
        return False
    if x.op == "constant":
        return bool(np.array_equal(*(node.attrs["value"].as_constant()[2] for node in (x, y))))
    pairs = zip(x.inputs, y.inputs, strict=True)
    is_alike = bool(x.inputs) and x.attrs == y.attrs and not x.sizes
    return is_alike and all(_is_same_value(nodes, i, j, depth - 1) for i, j in pairs)


def _full_under(mask: ndarray, x: ndarray, row_rank: int) -> Any:
    """Its full values, with rows of that rank. It must have been selected by an equal mask."""
    own = x._selection
    if own.mask.size != mask.size or len(own.row_shape) != row_rank:
        raise NeedsLength
    full = (
        own.full
        if own.mask._shape == mask._shape
        else own.full.reshape(*mask._shape, *own.row_shape)
    )
    if own.mask is mask:
        return full
    tape, ours, theirs = current().tape, read(mask), read(own.mask)
    if _is_same_value(tape._nodes, tape._adopt(ours)._value, tape._adopt(theirs)._value):
        return full
    if not (current().is_whole or OPEN_SCOPES.get()):
        raise NeedsLength
    message = complaint("selections by different masks together", _ADVICE)
    differs = theirs.reshape(ours.shape) != ours
    return from_tensor(checked(read(full), differs, ValueError, message), full.dtype)


def _aligned(tree: Any, mask: ndarray, row_rank: int) -> Any:
    """The operands at full size. Those that were not selected must be the same for every row."""

    def align(leaf: Any) -> Any:
        if is_selected(leaf):
            return _full_under(mask, leaf, row_rank)
        shape = getattr(leaf, "shape", ())
        if isinstance(shape, tuple) and len(shape) > row_rank:
            raise NeedsLength
        is_data = type(leaf) is ndarray and not leaf._is_concrete and not leaf._is_weak
        if is_data and leaf._number is None and leaf.dtype.kind == "f":
            return _guarded(leaf, mask, (*mask._shape, *[1] * (row_rank - len(shape)), *shape))
        return leaf

    return [align(array_of(item) if type(item) in (list, tuple) else item) for item in tree]


def _mask_and_rest(a: ndarray, items: tuple[Any, ...]) -> tuple[ndarray, ndarray] | None:
    """For a key that starts with a mask and goes on with slices, the mask and the sliced array."""
    first: Any = items[0] if items else None
    if _is_mask(first):
        mask, rest = first, items[1:]
    elif is_selected(first) and [
        item._selection.axis
        if is_selected(item) and item._selection.mask is first._selection.mask
        else None
        for item in items[: first._selection.mask.ndim]
    ] == list(range(first._selection.mask.ndim)):
        mask, rest = first._selection.mask, items[first._selection.mask.ndim :]
    else:
        return None
    is_sliced = all(item is None or item is ... or type(item) is slice for item in rest)
    is_picked = all(type(item) is int for item in rest)
    if a._shape[: mask.ndim] != mask._shape or not mask.ndim or not (is_sliced or is_picked):
        return None
    return mask, a[(*[slice(None)] * mask.ndim, *rest)] if rest else a


def _select(a: ndarray, mask: ndarray) -> ndarray:
    return selected(_guarded(a, mask, a._shape), mask)


def get_item(a: ndarray, items: tuple[Any, ...]) -> ndarray | None:
    if found := _mask_and_rest(a, items):
        mask, part = found
        return _select(part, from_tensor(read(mask)) if mask is items[0] else mask)
    if (
        not all(is_selected(i) and i.dtype.kind in "iu" and i.ndim == 1 for i in items)
        or not a.size
    ):
        return None
    mask = items[0]._selection.mask
    try:
        indices = tuple(
            ops.where(read(mask), read(_full_under(mask, item, 0)), 0) for item in items
        )
    except NeedsLength:
        return None
    return _select(from_tensor(read(a)[indices], a.dtype), mask)


def set_item(a: ndarray, items: tuple[Any, ...], value: Any) -> bool:
    """Whether the assignment involves a selection, and could be made at full size."""
    if not any(map(is_selected, (a, value, *items))):
        return False
    try:
        own = a._selection
        if own is not None and len(items) != 1:
            return False
        found = _mask_and_rest(a, items) if own is None else (_within(own, items[0]), own.full)
        if found is None:
            return False
        mask, part = found
        row_rank = part.ndim - mask.ndim
        (value,) = _aligned([value], mask, row_rank)
    except NeedsLength:
        return False
    check_writable(part, by_data=True)
    new = ops.broadcast_to(tensor_of(value, a.dtype), part._shape)
    write(part, ops.where(read(mask)[(..., *[None] * row_rank)], new, read(part)))
    _forget_axis(a)
    return True


def _forget_axis(x: ndarray | None) -> None:
    while x is not None and x._selection is not None:
        x._selection.axis, x = None, x._selection.source


def _extreme(function: Any, own: Selection, axes: tuple[int, ...]) -> Any:
    is_max, dtype = function in (np.max, np.amax), own.full.dtype
    if dtype.kind in "iu":
        initial: Any = np.iinfo(dtype).min if is_max else np.iinfo(dtype).max
    else:
        initial = not is_max if dtype.kind == "b" else -math.inf if is_max else math.inf
    op, mask = ops.max if is_max else ops.min, read(own.spread_mask())
    result = op(read(own.full), axes, where=mask, initial=initial)
    message = f"{name_of(function)}: the mask selects nothing"
    return from_tensor(checked(result, ~mask.any(), ValueError, message), dtype, is_scalar=True)


def _reduced(function: Any, own: Selection, axis: Any = None, **options: Any) -> Any:
    rank = own.mask.ndim
    given = (
        range(own.ndim) if axis is None else np.lib.array_utils.normalize_axis_tuple(axis, own.ndim)
    )
    axes = tuple(axis + rank - 1 for axis in given if axis)
    if options.keys() - {"dtype", "ddof", *(() if 0 in given else ("ord", "keepdims"))}:
        raise NeedsLength
    if 0 not in given:
        return selected(
            function(own.full, axis=axes[0] if len(axes) == 1 else axes, **options), own.mask
        )
    axes, where = (*range(rank), *axes), own.spread_mask()
    if function not in _REDUCTIONS:
        raise NeedsLength
    if function in (np.max, np.amax, np.min, np.amin):
        return _extreme(function, own, axes)
    if function is np.count_nonzero:
        return np.sum(own.full.astype(bool) & where, axis=axes)
    return function(own.full, axis=axes, where=where, **options)


def _elementwise(function: Callable[..., Any], args: tuple[Any, ...], kwargs: Any) -> Any:
    first = next(leaf for leaf in leaves_of((args, kwargs)) if is_selected(leaf))
    mask, row_rank = first._selection.mask, first.ndim - 1
    outs = leaves_of(out) if (out := kwargs.get("out")) is not None else []
    is_alias = function in (np.real, np.imag, np.asarray) or kwargs.get("copy", True) is not True
    if is_alias and function in (np.asarray, np.array) and len(args) == 1 and not kwargs:
        return first
    if (
        any(o is not first for o in outs)
        or len(args) > getattr(function, "nin", 3)
        or kwargs.keys() & {"ndmin", "shape"}
        or (is_alias and not (current().is_whole or OPEN_SCOPES.get()))
        or any(type(arg) in (list, tuple) and is_symbolic(arg) for arg in args)
    ):
        raise NeedsLength
    given = {name: value for name, value in kwargs.items() if name != "out"}
    given = dict(zip(given, _aligned(given.values(), mask, row_rank), strict=True))
    if outs:
        given["out"] = (first._selection.full,) if type(out) is tuple else first._selection.full
    result = ndarray._dispatch(function, tuple(_aligned(args, mask, row_rank)), given)
    if outs:
        _forget_axis(first)
        return first
    if any(
        type(leaf) is not ndarray or leaf._shape[: mask.ndim] != mask._shape
        for leaf in leaves_of(result)
    ):
        raise NeedsLength
    return map_leaves(lambda full: selected(full, mask), result)


def call(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """A NumPy call with a selection among its arguments."""
    is_ufunc = isinstance(function, np.ufunc) and function.signature is None
    if is_ufunc or (function in _ELEMENTWISE and (function is not np.where or len(args) == 3)):
        return _elementwise(function, args, kwargs)
    if args and is_selected(args[0]) and not is_symbolic((args[1:], kwargs)):
        if function in (np.size, np.shape, np.ndim) and len(args) == 1 and not kwargs:
            return getattr(args[0], function.__name__)
        if function in _REDUCTIONS or function is np.linalg.norm:
            _, *options = named(function, args, kwargs).items()
            return _reduced(function, args[0]._selection, **dict(options))
    raise NeedsLength
