"""NumPy's `pad`."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from .._graph.literals import as_array
from .._graph.promotion import _holds_tensors, as_tensor
from .._graph.record import record
from .._graph.tensor import Tensor, TensorLike
from ._compose import as_size, axis_index, checked, finished, is_known, larger, operand, sliced
from ._numerics import in_64_bits
from .arrangement import flip
from .creation import linspace
from .quantiles import median
from .reduction import max, mean, min
from .shapes import broadcast_to, concatenate, moveaxis
from .sorting import sort

__all__ = ["pad"]

_STATISTICS: dict[str, Callable[..., Tensor]] = {
    "maximum": max,
    "minimum": min,
    "mean": mean,
    "median": median,
}
# The keyword that each mode takes.
_OPTIONS = {
    "constant": "constant_values",
    "linear_ramp": "end_values",
    **dict.fromkeys(["reflect", "symmetric"], "reflect_type"),
    **dict.fromkeys(["edge", "wrap", "empty"], ""),
    **dict.fromkeys(_STATISTICS, "stat_length"),
}


def _spread(given: Any, count: int) -> list[Any]:
    items = list(given) if _is_sequence(given) else [given]
    if len(items) not in (1, count):
        raise ValueError(f"pad: {given} does not give a (before, after) pair for each axis")
    return items * count if len(items) == 1 else items


def _is_sequence(value: Any) -> bool:
    return isinstance(value, Iterable) and getattr(value, "ndim", 1) > 0


def _pairs(given: Any, rank: int) -> list[list[Any]]:
    """A (before, after) pair for each axis, from one value, one pair, or one pair per axis."""
    if _is_sequence(given) and all(_is_sequence(item) for item in given):
        return [_spread(pair, 2) for pair in _spread(given, rank)]
    return [_spread(given, 2)] * rank


def _padded(x: Tensor, widths: list[list[int]], mode: str, value: float = 0.0) -> Tensor:
    before, after = ([pair[side] for pair in widths] for side in (0, 1))
    return record("pad", [x], before=before, after=after, mode=mode, value=value)


def _as_float(value: Any, x: Tensor) -> float | None:
    """The fill value, if it is one constant that a float holds exactly."""
    if _holds_tensors(value) or np.ndim(value) > 0:
        return None
    element = as_array(value, x.dtype).item()
    return float(element.real) if element != element or float(element.real) == element else None


def _whole_mean(x: Tensor, axis: int) -> Tensor:
    """The mean of integers, rounded to the nearest and halves to even, with no sum overflowing."""
    count = x.shape[axis]
    quotients, rests = (part.sum(axis, keepdims=True) for part in divmod(in_64_bits(x), count))
    below, twice_rest = quotients + rests // count, rests % count * 2
    return below + ((twice_rest > count) | ((twice_rest == count) & (below % 2 == 1)))


def _statistic(x: Tensor, axis: int, mode: str) -> Tensor:
    if x.dtype.kind in "fc" or mode not in ("mean", "median"):
        return _STATISTICS[mode](x, axis, keepdims=True)
    if mode == "median":
        x = sliced(sort(x, axis), axis, (x.shape[axis] - 1) // 2, x.shape[axis] // 2 + 1)
    return _whole_mean(x, axis)


def _margin(x: Tensor, axis: int, side: int, width: int, mode: str, option: Any) -> Tensor:
    """What a mode puts before (side 0) or after (side 1) an axis."""
    shape = [*x.shape[:axis], width, *x.shape[axis + 1 :]]
    if mode == "constant":
        return broadcast_to(as_tensor(option, x.dtype), shape)
    if mode == "linear_ramp":
        edge = record("select", [x], axis=axis, index=-side)
        ramp = moveaxis(linspace(option, edge, width, endpoint=False, dtype=x.dtype), 0, axis)
        return flip(ramp, axis) if side else ramp
    if option is not None:
        length = as_size(option)
        x = (
            sliced(x, axis, larger(x.shape[axis] - length, 0))
            if side
            else sliced(x, axis, 0, length)
        )
    return broadcast_to(as_tensor(_statistic(x, axis, mode), x.dtype), shape)


def _reflected_oddly(x: Tensor, widths: list[list[int]], mode: str) -> Tensor:
    for axis, (before, after) in enumerate(widths):
        room = larger(x.shape[axis] - (mode == "reflect"), 0)
        message = f"pad: an odd reflection cannot be wider than axis {axis} of shape {x.shape}"
        x = checked(x, operand(larger(before, after)) > operand(room), ValueError, message)
        alone = [[before, after] if i == axis else [0, 0] for i in range(x.ndim)]
        edge = _padded(x, alone, "edge")
        outside = edge + (edge - _padded(x, alone, mode))
        x = outside.at[(*[slice(None)] * axis, slice(before, before + x.shape[axis]))].set(x)
    return x


def pad(
    array: TensorLike,
    pad_width: Any,
    mode: str = "constant",
    *,
    name: str | None = None,
    **kwargs: Any,
) -> Tensor:
    """With margins of (before, after) elements on each axis, filled as NumPy's `mode` does.

    It takes NumPy's `constant_values`, `end_values`, `stat_length` and `reflect_type`.
    """
    x = as_tensor(array)
    if mode not in _OPTIONS:
        raise ValueError(f"pad: mode is one of {', '.join(_OPTIONS)}, not {mode!r}")
    option = kwargs.pop(_OPTIONS[mode], None if mode in _STATISTICS else 0)
    if kwargs:
        raise ValueError(f"pad: mode {mode!r} does not take {', '.join(kwargs)}")
    if isinstance(pad_width, dict):
        by_axis = {axis_index("pad", axis, x.ndim): pair for axis, pair in pad_width.items()}
        pad_width = [_spread(by_axis.get(axis, 0), 2) for axis in range(x.ndim)]
    widths = [[as_size(width) for width in pair] for pair in _pairs(pad_width, x.ndim)]
    if mode in ("reflect", "symmetric", "edge", "wrap"):
        if option not in (0, "even", "odd"):
            raise ValueError(f"pad: reflect_type is 'even' or 'odd', not {option!r}")
        padder = _reflected_oddly if option == "odd" else _padded
        return finished(padder(x, widths, mode), name)
    if mode in ("constant", "empty") and (value := _as_float(option, x)) is not None:
        return finished(_padded(x, widths, "constant", value), name)
    for axis, options in enumerate(_pairs(option, x.ndim)):
        if is_known(*widths[axis]) and not any(widths[axis]):
            continue
        margin = functools.partial(_margin, x, axis)
        before, after = (margin(side, widths[axis][side], mode, options[side]) for side in (0, 1))
        x = concatenate([before, x, after], axis)
    return finished(x, name)
