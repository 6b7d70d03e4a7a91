"""Makes an op keep NumPy's float64 throughout if it is given a float64 tensor or dtype.

An op may then turn its arrays and numbers into tensors in any order, and none loses a digit.
The same wrapper lets it take the arrays of `mpsgraph.numpy`.
"""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from types import FunctionType
from typing import Any

from .._base.types import GRAPH, NUMPY, PRECISION, as_dtype, is_double, precision

# They call the user's functions, whose own ops decide for themselves.
_EXEMPT = ("control",)
# Once there are arrays: makes the call if it has to do with them, or else gives NotImplemented.
lift: Callable[[Callable[..., Any], tuple[Any, ...], dict[str, Any]], Any] | None = None


def _names_double(dtype: Any) -> bool:
    try:
        return dtype is not None and as_dtype(dtype).is_double
    except (TypeError, ValueError):
        return False  # the op will say what is wrong with it


def _widening(op: FunctionType) -> Callable[..., Any]:
    positional = op.__code__.co_varnames[: op.__code__.co_argcount]
    place = positional.index("dtype") if "dtype" in positional else sys.maxsize

    widens = op.__module__.rpartition(".")[2] not in _EXEMPT

    @functools.wraps(op)
    def _call(*args: Any, **kwargs: Any) -> Any:
        if lift is not None and (result := lift(_call, args, kwargs)) is not NotImplemented:
            return result
        if (
            widens
            and PRECISION.get() is GRAPH
            and (
                is_double((*args, *kwargs.values()))
                or _names_double(args[place] if place < len(args) else kwargs.get("dtype"))
            )
        ):
            with precision(NUMPY):
                return op(*args, **kwargs)
        return op(*args, **kwargs)

    return _call


def install(package: str) -> None:
    """Wraps the ops that the package's families list, in the families and in the package."""
    families = [
        module for name, module in list(sys.modules.items()) if name.startswith(f"{package}.")
    ]
    wrapped: dict[FunctionType, Callable[..., Any]] = {}
    for family in families:
        for name in getattr(family, "__all__", ()):
            if type(op := getattr(family, name)) is FunctionType:
                setattr(family, name, wrapped.get(op) or wrapped.setdefault(op, _widening(op)))
    names = vars(sys.modules[package])
    names |= {k: wrapped.get(op, op) for k, op in names.items() if type(op) is FunctionType}
