"""What SciPy's functions share: their operands, and the refusal that sends a call to the host."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ... import ops
from ..._graph.record import checked
from ..._graph.tensor import Tensor
from ...ops import _widening
from .._array import concrete
from .._errors import Unsupported
from .._values import array_of

MAX_INTEGER_WEIGHTS = 1024  # no device convolves integers, so each weight is an op


def require(is_handled: Any, what: str) -> None:
    if not is_handled:
        raise Unsupported(f"SciPy's function with {what}", "make this call outside the function")


def operand(value: Any, dtype: Any = None) -> Any:
    """An array on the device. A constant goes there too, or our ops would narrow its float64."""
    a = array_of(value)
    require(a.size > 0, "an empty array")
    a = a if dtype is None else a.astype(dtype, copy=False)
    return ops.astype(a, a.dtype) if a._is_concrete else a


def known(value: Any) -> Any:
    """One of NumPy's arrays if it is a constant, and otherwise ours."""
    return concrete(array_of(value))


def finite(x: Any) -> Any:
    """The array, whose use raises ValueError if it is not finite."""
    assert _widening.lift is not None
    return _widening.lift(_finite, (x,), {})


def _finite(x: Tensor) -> Tensor:
    return checked(x, ~ops.isfinite(x).all(), ValueError, "array must not contain infs or NaNs")


def along(x: Any, axis: int, start: int, count: int) -> Any:
    return x[(*[slice(None)] * axis, slice(start, start + count))]


def padded(x: Any, widths: Sequence[tuple[int, int]], mode: Any, fill: Any) -> Any:
    return np.pad(x, widths, mode, **({"constant_values": fill} if mode == "constant" else {}))


def by_parts(function: Callable[[Any], Any], x: Any) -> Any:
    """A real linear function of real or complex numbers."""
    return ops.complex(function(x.real), function(x.imag)) if x.dtype.kind == "c" else function(x)
