"""What keeps a formula from overflowing, from cancelling, and from rounding an integer."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from .._base.types import NUMPY, DType, DTypeLike, int64, precision, uint64
from .._graph.literals import as_array
from .._graph.promotion import WeakTensor, _holds_tensors, as_tensor, promote_inexact, result_type
from .._graph.tensor import Axes, Tensor
from .autodiff import stop_gradient
from .elementwise import clip, log, log1p, maximum, rint, sin, view
from .logic import isfinite, where


def limits_of(x: Tensor) -> np.finfo[Any]:
    """Those of the type that it is computed in."""
    return np.finfo(x.dtype.compute.dtype)


def scaled(x: Tensor, axis: Axes, least: float = 0.0, bound: float = 0.0) -> tuple[Tensor, Tensor]:
    """`x / unit` and `unit`, a power of two that keeps sums of squares along the axes in range.

    It is 1 unless the largest magnitude there, or `least` if that is more, is beyond `bound` or
    under its inverse. By default that is far out, since a gradient is multiplied by the unit.
    """
    limits = limits_of(x)
    size = maximum(abs(x.real), abs(x.imag)) if x.dtype.kind == "c" else abs(x)
    least = max(least, float(limits.smallest_normal))
    largest = stop_gradient(size.max(axis, keepdims=True, initial=least))
    bound = bound or 2.0 ** (limits.maxexp // 4)
    excess = view(largest / clip(largest, 1 / bound, bound), f"int{limits.bits}")
    # A GPU's quotient of equal numbers may be just under 1, so this rounds to the nearest power.
    unit = view((excess + 2 ** (limits.nmant - 1)) & -(2**limits.nmant), size.dtype)
    unit = where(isfinite(largest), unit, 1)
    return x * (1 / unit), unit


def root(x: Tensor) -> Tensor:
    """The square root of a sum of squares. At zero it has no slope, rather than a NaN."""
    return where(x == 0, 0, where(x == 0, 1, x) ** 0.5)


def power_series(x: Tensor, coefficients: Iterable[float], radius: float = 1.0) -> Tensor:
    """The lowest power comes first. It takes the terms that the value and its slope need."""
    rest = iter(coefficients)
    terms = list(itertools.islice(rest, 2))
    negligible = abs(terms[1]) * float(limits_of(x).eps) / 4
    for k, term in enumerate(rest, 2):
        if k * abs(term) * radius ** (k - 1) < negligible:
            break
        terms.append(term)
    total = x * terms.pop()
    while len(terms) > 1:
        total = (total + terms.pop()) * x
    return total + terms[0]


def sin_pi(x: Tensor) -> Tensor:
    """`sin(pi * x)`, with the whole turns taken off before anything is rounded."""
    nearest = rint(x.real)
    sine = sin((x - nearest) * math.pi)
    return where(rint(nearest * 0.5) * 2 == nearest, sine, -sine)


def log_ratio(x: Tensor, y: Tensor) -> Tensor:
    """`log(x / y)` of positive numbers, even if the ratio is near 1 or beyond the type."""
    ratio, rough = x / y, log(x) - log(y)
    is_near = (ratio > 0.5) & (ratio < 2)
    is_held = isfinite(ratio) & (ratio > float(limits_of(x).smallest_normal))
    far = rough + stop_gradient(where(is_held, log(ratio) - rough, 0))
    return where(is_near, log1p(where(is_near, x - y, 0) / y), far)


def between(low: Tensor, high: Tensor, part: Tensor, rest: Tensor) -> Tensor:
    """The point `part` of the way from `low` to `high`, where `rest` is `1 - part`."""
    gap = high - low
    from_nearer = where(part < 0.5, low + gap * part, high - gap * rest)
    blend = where(part == 0, low, where(rest == 0, high, low * rest + high * part))
    return where(isfinite(gap), from_nearer, blend)


def unrounded(value: Any) -> Any:
    """A tensor, or for a constant an ndarray that has all its digits."""
    if _holds_tensors(value):
        return value.copy() if type(value) is WeakTensor else as_tensor(value)
    with precision(NUMPY):
        return as_array(value)


def would_round(x: Tensor, dtype: DType) -> bool:
    """Whether it is of an integer type with values that this float type lacks."""
    return x.dtype.kind in "iu" and 8 * x.dtype.itemsize > dtype.digits


def in_64_bits(x: Tensor) -> Tensor:
    """Integers in the widest type of their kind."""
    return as_tensor(x, uint64 if x.dtype.kind == "u" else int64)


def difference(a: Tensor, b: Tensor, dtype: DType) -> Tensor:
    """`a - b` in a float type. Integers are subtracted before they are rounded to it."""
    are_integers = a.dtype.kind in "iu" and b.dtype.kind in "iu"
    if not (are_integers and (would_round(a, dtype) or would_round(b, dtype))):
        return as_tensor(a, dtype) - as_tensor(b, dtype)
    first, second = (view(in_64_bits(x), uint64) for x in (a, b))
    is_less = a < b
    gap = as_tensor(where(is_less, second - first, first - second), dtype)
    return where(is_less, -gap, gap)


def shifted_floats(a: Any, axis: Axes, dtype: DTypeLike | None = None) -> Tensor:
    """Floats with the same deviations along the axes. Wide integers count from their least."""
    x = as_tensor(a)
    kind = result_type(x if dtype is None else dtype, 0.0)
    if not would_round(x, kind):
        return promote_inexact(as_tensor(x, dtype))[0]
    return difference(x, x.min(axis, keepdims=True, initial=np.iinfo(x.dtype.dtype).max), kind)


def whole_steps(first: Tensor, last: Tensor, turns: Tensor, gaps: int, up: bool = False) -> Tensor:
    """`first + turns * (last - first) / gaps` of integers, rounded down or up, as int64's bits."""
    (start, start_rest), (end, end_rest) = (
        [view(part, int64) for part in divmod(in_64_bits(x), gaps)] for x in (first, last)
    )
    rest = (turns * (end_rest - start_rest) + (gaps - 1 if up else 0)) // gaps
    return view(in_64_bits(first), int64) + turns * (end - start) + rest
