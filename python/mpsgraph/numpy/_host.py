"""Calls that NumPy makes itself: on constants, and on the values of what we have no op for."""

from __future__ import annotations

import contextlib
import operator
from typing import Any, NamedTuple

import numpy as np

from .._base.types import nearest
from .._runtime.device import Device
from .._runtime.placement import device_for_data
from ._array import concrete, leaves_of, map_leaves, ndarray
from ._errors import Overwritten
from ._functions import CREATORS, MUTATORS
from ._memory import alias_of, check_writable, from_numpy, stamp_after, uploaded, values
from ._recording import current, is_ours
from ._table import named
from ._ufuncs import split_method

_CHANGE_FIRST = {*MUTATORS, operator.setitem, np.ndarray.byteswap, np.ndarray.setfield}


class _Given(NamedTuple):
    """An array, the root of its storage unless it is a scalar, and what NumPy is given for it."""

    array: ndarray
    root: Any
    view: Any


def _changed(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[ndarray]:
    """The arrays that the call writes to."""
    ufunc, method = split_method(function)
    if ufunc is not None and method in ("__call__", "at"):
        changed = [args[:1] if method == "at" else args[ufunc.nin :], kwargs.get("out")]
    else:
        arguments = named(function, args, kwargs)
        is_in_place = function is np.nan_to_num and not arguments.get("copy", True)
        is_first = function in _CHANGE_FIRST or is_in_place or arguments.get("overwrite_input")
        changed = [
            arguments.get("out"),
            arguments.get("output"),
            list(arguments.values())[: bool(is_first)],
        ]
    return [leaf for leaf in leaves_of(changed) if type(leaf) is ndarray and not leaf._is_scalar]


def on_constants(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """In a jitted function, what does not depend on the inputs is computed once, while tracing."""
    changed = _changed(function, args, kwargs)
    for target in changed:
        check_writable(target, by_data=False)
        target._storage.base.version += 1
    operands = [leaf for leaf in leaves_of((args, kwargs)) if type(leaf) in (ndarray, np.ndarray)]
    result = (np.zeros if function is np.empty else function)(*concrete(args), **concrete(kwargs))
    if len(changed) == 1 and "out" in kwargs and type(result) is np.ndarray:
        return changed[0]
    return map_leaves(lambda leaf: from_numpy(leaf, operands), result)


def eagerly(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """The arrays move to the host for good, and the results are NumPy's own."""

    def on_host(leaf: Any) -> Any:
        if type(leaf) is not ndarray:
            return leaf
        if leaf._is_scalar:
            return leaf._value("a value")
        storage = leaf._resolved()._storage
        root = storage.writable_values() if leaf._is_writeable else storage.values()
        storage.base.loans = (object,) if leaf._is_writeable else storage.base.loans
        return leaf._within(root)

    return function(*map_leaves(on_host, args), **map_leaves(on_host, kwargs))


def _adopted(
    result: Any, given: list[_Given], theirs: list[Any], device: Device, stamp: int
) -> Any:
    """One of NumPy's results, as an operand, a view of one, or a new array on the device."""
    if not issubclass(type(result), np.ndarray):
        return result if current().is_explicit else uploaded(result, device, stamp)
    for array, root, view in given:
        if result is view:
            return array
        if root is not None and np.may_share_memory(result, root):
            is_plain = type(result) is np.ndarray and is_ours(result.dtype)
            return alias_of(result, array, root) if is_plain else result.copy()
    if given and any(result is other for other in theirs):  # as `out` is
        return result
    is_shared = not given or any(np.may_share_memory(result, other) for other in theirs)
    return uploaded(result.copy("K") if is_shared else result, device, stamp)


def on_host(
    function: Any, args: tuple[Any, ...], kwargs: dict[str, Any], device: Device, *why: str
) -> Any:
    """NumPy's call on the arrays' values. Its results are arrays on the device."""
    while True:
        with contextlib.suppress(Overwritten):
            return _attempt(function, args, kwargs, device, *why)


def _attempt(
    function: Any, args: tuple[Any, ...], kwargs: dict[str, Any], device: Device, *why: str
) -> Any:
    leaves = leaves_of((args, kwargs))
    arrays = {id(leaf): leaf._resolved() for leaf in leaves if type(leaf) is ndarray}
    changed = _changed(function, args, kwargs)
    for target in changed:
        check_writable(target, by_data=False)
    versions = {target._storage.base: target._storage.base.version for target in changed}
    drafts = {storage: storage.draft("value", *why) for storage in versions}

    def operand(array: ndarray) -> _Given:
        if array._is_scalar:
            return _Given(array, None, array._value("a value"))
        if (draft := drafts.get(array._storage.base)) is not None:
            root = array._storage.within(draft)
        else:
            root = array._storage.values("value", *why).view()
            root.flags.writeable = False
        return _Given(array, root, array._within(root))

    given = {key: operand(array) for key, array in arrays.items()}
    plain, options = map_leaves(
        lambda leaf: given[id(leaf)].view if type(leaf) is ndarray else leaf, (args, kwargs)
    )
    result, stamp = function(*plain, **options), stamp_after(arrays.values())
    for storage, version in versions.items():
        storage.replace(drafts[storage], version)
    theirs = [leaf for leaf in leaves if issubclass(type(leaf), np.ndarray)]
    if not given and function in CREATORS:  # too large for a device, and so for a copy
        return uploaded(result, device)
    return map_leaves(lambda r: _adopted(r, [*given.values()], theirs, device, stamp), result)


def moved(array: ndarray, device: Device) -> ndarray:
    """A copy on another device."""
    from_host = values(array, ".to_device() of data", "leave it on its device").copy("K")
    device_for_data(nearest(array.dtype), device, "to_device")
    copy: ndarray = uploaded(
        from_host[()] if array._is_scalar else from_host, device, stamp_after([array])
    )
    return copy
