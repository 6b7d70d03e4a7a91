"""Medians and quantiles."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._base.shapes import described
from .._base.types import DType, float32, int64
from .._graph.promotion import WeakTensor, _holds_tensors, as_tensor, result_type
from .._graph.tensor import Axes, Tensor, TensorLike
from ._compose import axis_indices, checked, finished, is_known, larger, widened
from ._numerics import between
from .creation import full_like
from .elementwise import clip, floor, maximum
from .gather import take, take_along_axis
from .logic import isnan, where
from .shapes import concatenate, expand_dims, moveaxis, reshape
from .sorting import sort

__all__ = ["median", "nanmedian", "nanpercentile", "nanquantile", "percentile", "quantile"]

# Hyndman and Fan's alpha and beta, for the methods other than "linear" that interpolate.
_PLOTTING_POSITIONS = {
    "interpolated_inverted_cdf": (0, 1),
    "hazen": (0.5, 0.5),
    "weibull": (0, 0),
    "median_unbiased": (1 / 3, 1 / 3),
    "normal_unbiased": (3 / 8, 3 / 8),
}
_PICKING = ("lower", "higher", "nearest", "inverted_cdf", "closest_observation")
_METHODS = ("linear", *_PLOTTING_POSITIONS, *_PICKING, "midpoint", "averaged_inverted_cdf")
# They place a quantile along the gaps between the elements, which are one fewer.
_BY_GAPS = ("linear", "lower", "higher", "nearest", "midpoint")
_LIMB = 30  # bits, so that its product with twice a count fits int64


def _rounded_product(q: NDArray[np.float64], count: Tensor) -> tuple[Tensor, Tensor]:
    """The whole part of `q * count`, and the rest in units of 2^-60.

    It is computed in integers, since a device may have no float64. As in float64, a product within
    half an ulp of an integer is that integer, which decides what "higher" and its kin pick.
    """
    high, rest = np.divmod(q * 2.0**_LIMB, 1)
    middle, rest = np.divmod(rest * 2.0**_LIMB, 1)
    low = np.ceil(rest * 2.0**_LIMB)
    mask, one = 2**_LIMB - 1, 2 ** (2 * _LIMB)
    third = count * low.astype(np.int64)
    second = count * middle.astype(np.int64) + (third >> _LIMB)
    first = count * high.astype(np.int64) + (second >> _LIMB)
    whole = ones = first >> _LIMB
    fraction = (first & mask) << _LIMB | (second & mask) | ((third & mask) != 0)
    for shift in (1, 2, 4, 8, 16):
        ones = ones | ones >> shift
    half_ulp = (ones + 1) << (2 * _LIMB - 54)
    goes_up, goes_down = one - fraction <= half_ulp, (whole > 0) & (fraction <= half_ulp)
    return whole + goes_up, where(goes_up | goes_down, 0, fraction)


def _product(q: Any, scale: int, count: Any, dtype: DType) -> tuple[Tensor, Tensor]:
    """The whole part and the rest of `q / scale * count`."""
    if isinstance(q, Tensor) or (dtype.is_double and not is_known(count)):
        q = as_tensor(q)
        # Float64 rounds as it does in NumPy. Float32 divides last, so that 30% of 100 is 30.
        number = as_tensor(count, q.dtype)
        place = q / scale * number if q.dtype.is_double else q * number / scale
        whole = where(q == scale, count, as_tensor(floor(place), int64))
        return whole, as_tensor(where(q == scale, 0, place - floor(place)), dtype)
    if is_known(count):
        whole, rest = np.divmod(q / scale * count, 1)
        return as_tensor(whole, int64), as_tensor(rest, dtype)
    whole, fraction = _rounded_product(q / scale, as_tensor(count, int64))
    return whole, as_tensor(fraction, dtype) * 2.0 ** (-2 * _LIMB)


def _neighbours(
    q: Any, scale: int, count: Any, method: str, dtype: DType
) -> tuple[Tensor, Tensor, Tensor]:
    """The positions below and above each quantile, and how far it is from the one below."""
    # Counting in halves tells exactly which integer is the nearest.
    halves, rest = _product(q, scale, 2 * (count - 1 if method in _BY_GAPS else count), dtype)
    below, is_odd = halves >> 1, (halves & 1) == 1
    above, part = below + (is_odd | (rest > 0)), (rest + is_odd) / 2
    nearest = below + (is_odd & ((rest > 0) | ((below & 1) == 1)))
    if method in _PLOTTING_POSITIONS:
        alpha, beta = _PLOTTING_POSITIONS[method]
        part = part + as_tensor(q / scale * (1 - alpha - beta) + (alpha - 1), dtype)
        below, part = below + as_tensor(floor(part), int64), part - floor(part)
        return below, below + (part > 0), part
    first, second = {
        "linear": (below, above),
        "midpoint": (below, above),
        "averaged_inverted_cdf": (above - 1, below),
        "lower": (below, below),
        "higher": (above, above),
        "nearest": (nearest, nearest),
        "inverted_cdf": (above - 1, above - 1),
        "closest_observation": (nearest - 1, nearest - 1),
    }[method]
    return first, second, part if method == "linear" else as_tensor(0.5, dtype)


def _checked(q: Any, scale: int, method: str, dtype: DType) -> Any:
    """A tensor of floats, or an ndarray of float64."""
    message = f"quantiles must be between 0 and {scale}"
    if not _holds_tensors(q):
        q = np.asarray(q, np.float64)
        if not np.all((q >= 0) & (q <= scale)):
            raise ValueError(f"{message}, not {q}")
        return q
    # A number may take on the data's type only if rounding it cannot make the result jump.
    is_smooth = method == "linear" or method in _PLOTTING_POSITIONS
    (q,), _ = widened(as_tensor(q, dtype if is_smooth and type(q) is WeakTensor else None))
    return checked(q, ~((q >= 0) & (q <= scale)), ValueError, message)


def _quantile(
    a: TensorLike, q: Any, scale: int, axis: Axes, method: str, keepdims: bool, skips_nan: bool
) -> Tensor:
    if method not in _METHODS:
        raise ValueError(f"quantile: there is no method {method!r}")
    x = as_tensor(a)
    is_whole = scale == 1 and result_type(q).kind != "f"  # NumPy then has nothing to interpolate
    if is_whole and method == "linear":
        method = "lower"
    is_integers = type(q) not in (int, WeakTensor) and result_type(q).kind != "f"
    fraction = 0.0 if is_whole else result_type(q, 0.0) if is_integers else q
    dtype = x.dtype if method in _PICKING else result_type(x, fraction, 0.0)
    real = dtype.compute.real if dtype.kind in "fc" else float32
    q = _checked(q, scale, method, real)
    axes = axis_indices("quantile", axis, x.ndim)
    kept = [n for i, n in enumerate(x.shape) if i not in axes]
    length = math.prod(x.shape[i] for i in axes)
    # Integers are sorted as they are, since only a few of them need to become floats.
    if x.dtype.kind not in "iu" or described(length) <= 0:
        x = as_tensor(x, dtype.compute)
    rows = sort(reshape(moveaxis(x, axes, range(-len(axes), 0)), [*kept, length]))
    if x.dtype.kind == "f" and described(length) <= 0:
        # What an empty row gives.
        rows = concatenate([rows, full_like(rows, math.nan, shape=[*kept, 1])], -1)
    count: Any = larger(length, 1)
    if skips_nan:
        count = maximum((~isnan(rows)).sum(-1, keepdims=True), 1)
    *places, part = _neighbours(q.reshape([1] * len(kept) + [q.size]), scale, count, method, real)
    below, above = (clip(at, 0, count - 1) for at in places)
    if skips_nan:
        low, high = (take_along_axis(rows, at, mode="clip") for at in (below, above))
    else:  # read all at once, a few places need no whole sort
        ends = [reshape(length - 1, [1])] if x.dtype.kind == "f" else []
        read = take(rows, concatenate([below.ravel(), above.ravel(), *ends]), -1, mode="clip")
        low, high, last = read[..., : q.size], read[..., q.size : 2 * q.size], read[..., -1:]
    low, high = (as_tensor(t, dtype.compute) for t in (low, high))
    if method not in _PICKING:
        low = where(below == above, low, between(low, high, part, 1 - part))
    if not skips_nan and x.dtype.kind == "f":
        low = where(isnan(last), last, low)
    result = reshape(moveaxis(low, -1, 0), [*q.shape, *kept])
    return as_tensor(expand_dims(result, [q.ndim + i for i in axes]) if keepdims else result, dtype)


def quantile(
    a: TensorLike,
    q: TensorLike,
    axis: Axes = None,
    *,
    method: str = "linear",
    keepdims: bool = False,
    name: str | None = None,
) -> Tensor:
    """The values below which fractions `q` lie; NaN if any element is. The axes of `q` lead."""
    return finished(_quantile(a, q, 1, axis, method, keepdims, False), name)


def percentile(
    a: TensorLike,
    q: TensorLike,
    axis: Axes = None,
    *,
    method: str = "linear",
    keepdims: bool = False,
    name: str | None = None,
) -> Tensor:
    """`quantile` of `q / 100`."""
    return finished(_quantile(a, q, 100, axis, method, keepdims, False), name)


def median(
    a: TensorLike, axis: Axes = None, *, keepdims: bool = False, name: str | None = None
) -> Tensor:
    """The middle element, or the mean of the middle two; NaN if any element is."""
    return quantile(a, 0.5, axis, keepdims=keepdims, name=name)


def nanquantile(
    a: TensorLike,
    q: TensorLike,
    axis: Axes = None,
    *,
    method: str = "linear",
    keepdims: bool = False,
    name: str | None = None,
) -> Tensor:
    """`quantile` of the elements that are not NaN."""
    return finished(_quantile(a, q, 1, axis, method, keepdims, True), name)


def nanpercentile(
    a: TensorLike,
    q: TensorLike,
    axis: Axes = None,
    *,
    method: str = "linear",
    keepdims: bool = False,
    name: str | None = None,
) -> Tensor:
    """`percentile` of the elements that are not NaN."""
    return finished(_quantile(a, q, 100, axis, method, keepdims, True), name)


def nanmedian(
    a: TensorLike, axis: Axes = None, *, keepdims: bool = False, name: str | None = None
) -> Tensor:
    """`median` of the elements that are not NaN."""
    return nanquantile(a, 0.5, axis, keepdims=keepdims, name=name)
