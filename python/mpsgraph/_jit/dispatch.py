"""Where every NumPy call of a traced function goes."""

# mypy: disable-error-code="method-assign"
from __future__ import annotations

from typing import Any

import numpy as np

from .._base.types import widened_by
from . import masked
from .array import Traced, TracedArray, concrete, is_symbolic, leaves_of, map_leaves
from .functions import MUTATORS, SPECIAL, array, generic
from .items import Flat, get_item, set_item
from .masked_statistics import COMPOSED
from .memory import check_writable, from_numpy, read
from .numpy_ops import INHERITED, name_of, named, tensor_function, tensor_ufunc, unsupported
from .trace import THREAD, escaped
from .ufuncs import METHODS, on_numbers, operate, split_method
from .values import array_of
from .views import VIEWS, reinterpreted

_AT_LEAST = (np.atleast_1d, np.atleast_2d, np.atleast_3d)


def _on_constants(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """NumPy itself computes what does not depend on the inputs, once, while tracing."""
    ufunc, method = split_method(function)
    if method == "at" or function in MUTATORS:
        changed = args[:1]
    else:
        changed = args[ufunc.nin :] if ufunc and method == "__call__" else ()
    for target in leaves_of((changed, kwargs.get("out"))):
        if type(target) is TracedArray:
            check_writable(target, by_data=False)
    operands = [leaf for leaf in leaves_of((args, kwargs)) if isinstance(leaf, np.ndarray)]
    result = (np.zeros if function is np.empty else function)(*concrete(args), **concrete(kwargs))
    return map_leaves(lambda leaf: from_numpy(leaf, operands), result)


def _view(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if function in _AT_LEAST and len(args) != 1:
        return tuple(call(function, (arg,), {}) for arg in args)
    if not args:
        (_, first), *rest = named(function, args, kwargs).items()
        args, kwargs = (first,), dict(rest)
    return VIEWS[function](array_of(args[0]), *concrete(args[1:]), **concrete(kwargs))


def call(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """`function(*args, **kwargs)` for a function, ufunc, ufunc method or type of NumPy's."""
    if isinstance(kwargs.get("like"), TracedArray):
        kwargs = {name: value for name, value in kwargs.items() if name != "like"}
    leaves = leaves_of((args, kwargs))
    depends_on_data = is_symbolic(leaves)
    if THREAD.trace is None:
        if depends_on_data:
            raise escaped()
        return function(*concrete(args), **concrete(kwargs))
    if any(type(leaf) is masked.Selected for leaf in leaves):
        if function in COMPOSED and (args[:1] and type(args[0])) is masked.Selected:
            return COMPOSED[function](*args, **kwargs)
        return masked.call(function, args, kwargs)
    # Views of constants are followed too, since data may be stored in them later.
    if depends_on_data or (args and type(args[0]) is TracedArray):
        if function in VIEWS:
            return _view(function, args, kwargs)
        if function in INHERITED:
            args = (array_of(args[0]), *args[1:]) if args else args
            return getattr(function, "__wrapped__", function)(*args, **kwargs)
    if not depends_on_data:
        return _on_constants(function, args, kwargs)
    ufunc, method = split_method(function)
    is_scalar_function = function is np.round or (type(function) is np.ufunc and function.nout == 1)
    if is_scalar_function and not kwargs and (result := on_numbers(function, args)) is not None:
        return result
    if ufunc is not None:
        if method not in METHODS:
            raise unsupported(name_of(function))
        return METHODS[method](ufunc, *args, **kwargs)
    if isinstance(function, type) and issubclass(function, np.number | np.bool_):
        (value,) = args
        converted = array(value, function)
        return converted if converted.ndim else converted[()]
    if function in SPECIAL:
        return SPECIAL[function](*args, **kwargs)
    return generic(function, *args, **kwargs)


def on_tensors(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """The same for a call that NumPy dispatched to a plain Tensor."""
    if THREAD.trace is not None:
        return call(function, args, kwargs)
    ufunc, method = split_method(function)
    if ufunc is None:
        return tensor_function(function, args, kwargs)
    with widened_by(args):
        return tensor_ufunc(ufunc, method, args, kwargs)


Traced._dispatch, Traced._operate = staticmethod(call), staticmethod(operate)
TracedArray.__mpsgraph_tensor__ = read
TracedArray.__getitem__, TracedArray.__setitem__ = get_item, set_item
TracedArray._flat, TracedArray._reinterpreted = lambda self: Flat(self), reinterpreted
