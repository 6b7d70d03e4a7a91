"""Calls that NumPy makes itself: on constants, and on the values of what we have no op for."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from .._base.types import nearest
from .._runtime.device import Device
from .._runtime.placement import device_for_data
from ._array import concrete, leaves_of, map_leaves, ndarray
from ._functions import MUTATORS
from ._memory import alias_of, check_writable, from_numpy, stamp_after, uploaded, values
from ._recording import current, is_ours
from ._table import named
from ._ufuncs import split_method

_CHANGE_FIRST = {*MUTATORS, operator.setitem, np.ndarray.byteswap, np.ndarray.setfield}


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


def on_host(
    function: Any, args: tuple[Any, ...], kwargs: dict[str, Any], device: Device, *why: str
) -> Any:
    """NumPy's call on the arrays' values. Its results are arrays on the device."""
    leaves = leaves_of((args, kwargs))
    arrays = [leaf._resolved() for leaf in leaves if type(leaf) is ndarray]
    changed = _changed(function, args, kwargs)
    for target in changed:
        check_writable(target, by_data=False)
    given: dict[int, tuple[ndarray, Any, Any]] = {}  # each with its storage's root, and its view
    try:
        for array in (*changed, *arrays):
            if array._is_scalar:
                given[id(array)] = array, None, array._value("a value")
            elif id(array) not in given:
                is_changed = any(array._storage.base is other._storage.base for other in changed)
                take = array._storage.writable_values if is_changed else array._storage.values
                root = take("value", *why).view()
                root.flags.writeable = is_changed and root.flags.writeable
                given[id(array)] = array, root, array._within(root)
        args, kwargs = map_leaves(
            lambda leaf: given[id(leaf)][2] if type(leaf) is ndarray else leaf, (args, kwargs)
        )
        result, stamp = function(*args, **kwargs), stamp_after(arrays)

        def adopt(leaf: Any) -> Any:
            if not issubclass(type(leaf), np.ndarray):
                return leaf if current().is_explicit else uploaded(leaf, device, stamp)
            for array, root, view in given.values():
                if leaf is view:
                    return array
                if root is not None and np.may_share_memory(leaf, root):
                    is_plain = type(leaf) is np.ndarray and is_ours(leaf.dtype)
                    return alias_of(leaf, array, root) if is_plain else leaf.copy()
            theirs = [other for other in leaves if issubclass(type(other), np.ndarray)]
            if any(leaf is out for out in theirs) and (kwargs.get("out") is not None or arrays):
                return leaf
            is_shared = not leaf.flags.owndata and any(np.may_share_memory(leaf, o) for o in theirs)
            is_shared = is_shared or any(leaf is other for other in theirs) or not arrays
            return uploaded(leaf.copy("K") if is_shared else leaf, device, stamp)

        return map_leaves(adopt, result)
    finally:
        for array in changed:
            array._storage.base.release()


def moved(array: ndarray, device: Device) -> ndarray:
    """A copy on another device."""
    from_host = values(array, ".to_device() of data", "leave it on its device").copy("K")
    device_for_data(nearest(array.dtype), device, "to_device")
    copy: ndarray = uploaded(
        from_host[()] if array._is_scalar else from_host, device, stamp_after([array])
    )
    return copy
