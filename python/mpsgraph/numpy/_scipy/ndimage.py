"""The linear filters of `scipy.ndimage`."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from ... import ops
from .operands import MAX_INTEGER_WEIGHTS, along, known, operand, padded, require

# np.pad's names for the boundary modes.
_MODES = {
    "constant": "constant",
    "grid-constant": "constant",
    "grid-mirror": "symmetric",
    "grid-wrap": "wrap",
    "mirror": "reflect",
    "nearest": "edge",
    "reflect": "symmetric",
    "wrap": "wrap",
}
_NEGLIGIBLE = float(np.finfo(np.float64).eps)  # `correlate` leaves out weights up to this
_FEW_WEIGHTS = 27  # so many are cheaper as shifted copies than as three stencils


def _filter(function: Callable[..., Any]) -> Callable[..., Any]:
    """Makes SciPy's function of one that takes an array, and the result's type as `output`."""
    place = function.__code__.co_varnames.index("output") - 1

    def filtered(input: Any, *args: Any, **kwargs: Any) -> Any:
        x, rest = operand(input), list(args)
        output: Any = rest[place] if place < len(rest) else kwargs.get("output")
        is_type = output is None or isinstance(output, type | np.dtype | str)
        dtype = np.dtype(x.dtype if output is None else output if is_type else output.dtype)
        require(all(t.char in "bhilqBHILQfdFD" for t in (x.dtype, dtype)), "this type")
        require(x.ndim > 0 and (dtype.kind == "c") == (x.dtype.kind == "c"), "this output")
        if place < len(rest):
            rest[place] = dtype
        else:
            kwargs["output"] = dtype
        result = function(x, *rest, **kwargs)
        if is_type:
            return result.astype(dtype, order="C")
        require(type(output) is type(x) and output.shape == x.shape, "this output")
        output[...] = result
        return output

    return filtered


def _each(value: Any, axes: Sequence[int]) -> list[Any]:
    items = list(value) if np.iterable(value) and type(value) is not str else [value] * len(axes)
    require(len(items) == len(axes), "a sequence of this length")
    return items


def _axes(x: Any, axes: Any) -> tuple[int, ...]:
    chosen = normalize_axis_tuple(range(x.ndim) if axes is None else axes, x.ndim)
    require(len(chosen) > 0, "no axes")
    return chosen


def _working_type(x: Any, weights: Any, output: Any, cval: Any) -> np.dtype[Any]:
    """Integers are summed exactly. SciPy truncates other sums, so their last bit would matter."""
    if x.dtype.kind in "iu" and type(weights) is np.ndarray:
        factors = np.append(weights, cval).astype(float)
        largest = max(np.iinfo(x.dtype).max + 1, abs(cval)) * np.abs(weights, dtype=float).sum()
        is_whole = (factors == np.rint(factors)).all() and np.abs(factors).max() < 2**20
        if is_whole and weights.size <= MAX_INTEGER_WEIGHTS:
            if largest < 2**31:
                return np.dtype(np.int32)
            if x.dtype != np.uint64 and (output.kind in "iu" or x.dtype.itemsize < 8):
                return np.dtype(np.int64)
    require(output.kind in "fc", "an integer result of fractions")
    return np.promote_types(x.dtype, output)


def _extended(x: Any, shape: Sequence[int], origins: Sequence[int], mode: str, cval: Any) -> Any:
    before = [n // 2 + operator.index(origin) for n, origin in zip(shape, origins, strict=True)]
    widths = [(reach, n - 1 - reach) for n, reach in zip(shape, before, strict=True)]
    require(np.min(widths) >= 0, "this origin")
    return padded(x, widths, _MODES[mode], cval)


def _over_footprint(x: Any, weights: Any) -> Any:
    """The stencil, in which a NaN or an infinity under a weight of zero has no effect."""
    is_known = type(weights) is np.ndarray
    if x.dtype.kind == "i" or (is_known and weights.all()):
        return ops.stencil(x, weights, "valid")
    if is_known and 0 < np.count_nonzero(weights) <= _FEW_WEIGHTS:
        extents = np.subtract(x.shape, weights.shape) + 1
        places = np.argwhere(weights)
        terms = (x[tuple(map(slice, at, at + extents))] * weights[tuple(at)] for at in places)
        return functools.reduce(operator.add, terms)
    stencil: Any = functools.partial(ops.stencil, mode="valid")
    is_finite, signs = np.isfinite(x), np.sign(weights)
    total = stencil(np.where(is_finite, x, 0), weights)
    # The rest give an infinity if all their products have one sign, and else NaN.
    count = np.rint(stencil((~is_finite).astype(x.dtype), abs(signs)))
    balance = np.rint(stencil(np.where(np.isinf(x), np.sign(x), 0), signs))
    return np.where(count == 0, total, np.where(abs(balance) == count, balance * np.inf, np.nan))


def _correlated(
    x: Any, weights: Any, output: Any, mode: str, cval: Any, origins: Sequence[int], skips: bool
) -> Any:
    """By real weights of x's rank. `skips` leaves out those that are negligible."""
    require(weights.dtype.kind != "c", "complex weights")
    if x.dtype.kind == "c":
        parts = [(x.real, complex(cval).real), (x.imag, complex(cval).imag)]
        real = np.finfo(output).dtype
        return ops.complex(
            *(_correlated(p, weights, real, mode, c, origins, skips) for p, c in parts)
        )
    cval = float(cval) if _MODES[mode] == "constant" else 0.0
    dtype = _working_type(x, weights, output, cval)
    x = _extended(x.astype(dtype, copy=False), weights.shape, origins, mode, cval)
    if skips:
        total = _over_footprint(x, np.where(abs(weights) <= _NEGLIGIBLE, 0, weights).astype(dtype))
    else:
        total = ops.stencil(x, weights.astype(dtype), "valid")
    return total.astype(output, copy=False)


def _weights(weights: Any) -> Any:
    weights = known(weights)
    require(type(weights) is not np.ndarray or np.isfinite(weights).all(), "these weights")
    return weights.astype(np.int8) if weights.dtype.kind == "b" else weights


def _mirrored(origin: Any, n: int) -> int:
    """The origin of n weights, once they are reversed."""
    return -operator.index(origin) - 1 + n % 2


def correlate1d(
    x: Any,
    weights: Any,
    axis: Any = -1,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    origin: Any = 0,
) -> Any:
    weights, axis = _weights(weights), normalize_axis_index(axis, x.ndim)
    require(weights.ndim == 1, "these weights")
    weights = weights.reshape([-1 if i == axis else 1 for i in range(x.ndim)])
    origins = [origin if i == axis else 0 for i in range(x.ndim)]
    return _correlated(x, weights, output, mode, cval, origins, skips=False)


def convolve1d(
    x: Any,
    weights: Any,
    axis: Any = -1,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    origin: Any = 0,
) -> Any:
    weights = _weights(weights)[::-1]
    return correlate1d(x, weights, axis, output, mode, cval, _mirrored(origin, len(weights)))


def _by_weights(is_convolution: bool) -> Callable[..., Any]:
    def by_weights(
        x: Any,
        weights: Any,
        output: Any = None,
        mode: Any = "reflect",
        cval: Any = 0.0,
        origin: Any = 0,
        *,
        axes: Any = None,
    ) -> Any:
        weights, axes = _weights(weights), _axes(x, axes)
        require(weights.ndim == len(axes) and list(axes) == sorted(axes), "these axes")
        require(mode != "grid-constant", "this mode")
        by_axis = dict(zip(axes, _each(origin, axes), strict=True))
        origins = [by_axis.get(axis, 0) for axis in range(x.ndim)]
        weights = weights[tuple(slice(None) if i in axes else None for i in range(x.ndim))]
        if is_convolution:
            weights, origins = np.flip(weights), list(map(_mirrored, origins, weights.shape))
        return _correlated(x, weights, output, mode, cval, origins, skips=True)

    return by_weights


def gaussian_filter1d(
    x: Any,
    sigma: Any,
    axis: Any = -1,
    order: Any = 0,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    truncate: Any = 4.0,
    *,
    radius: Any = None,
) -> Any:
    sigma, order = float(sigma), operator.index(order)
    radius = int(float(truncate) * sigma + 0.5) if radius is None else operator.index(radius)
    require(sigma > 0 and order >= 0 and radius >= 0, "this Gaussian")
    t = np.arange(-radius, radius + 1) / sigma
    bell = np.exp(-0.5 * t * t)
    # A Gaussian's derivatives are Hermite's polynomials times it.
    weights = np.polynomial.hermite_e.hermeval(t, [0] * order + [sigma**-order]) * bell / bell.sum()
    return correlate1d(x, weights, axis, output, mode, cval)


def gaussian_filter(
    x: Any,
    sigma: Any,
    order: Any = 0,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    truncate: Any = 4.0,
    *,
    radius: Any = None,
    axes: Any = None,
) -> Any:
    axes = _axes(x, axes)
    options = (_each(option, axes) for option in (sigma, order, mode, radius))
    for axis, width, nth, edge, reach in zip(axes, *options, strict=True):
        if float(width) > 1e-15:
            x = gaussian_filter1d(x, width, axis, nth, output, edge, cval, truncate, radius=reach)
    return x.astype(output, copy=False)


def _gaussian_derivatives(order: int) -> Callable[..., Any]:
    """The gradient's magnitude, for order 1, or the Laplacian."""

    def combined(
        x: Any, sigma: Any, output: Any = None, mode: Any = "reflect", cval: Any = 0.0, **more: Any
    ) -> Any:
        require(more.pop("axes", None) is None and output.kind == "f", "these options")
        axes = range(x.ndim)
        parts = [
            gaussian_filter(x, sigma, [order * (i == axis) for i in axes], output, m, cval, **more)
            for axis, m in enumerate(_each(mode, axes))
        ]
        return np.sqrt(sum(part * part for part in parts)) if order == 1 else sum(parts)

    return combined


def uniform_filter1d(
    x: Any,
    size: Any,
    axis: Any = -1,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    origin: Any = 0,
) -> Any:
    size, axis = operator.index(size), normalize_axis_index(axis, x.ndim)
    require(size > 0 and x.dtype.kind != "c", "this filter")
    ones = np.ones([size if i == axis else 1 for i in range(x.ndim)])
    cval = float(cval) if _MODES[mode] == "constant" else 0.0
    dtype = _working_type(x, ones, output, cval)
    origins = [origin if i == axis else 0 for i in range(x.ndim)]
    wide = _extended(x.astype(dtype, copy=False), ones.shape, origins, mode, cval)
    if dtype.kind == "i":
        total: Any = ops.stencil(wide, ones.astype(dtype), "valid")
        if output.kind == "f":
            return total.astype(output) / size
        return (np.sign(total) * (abs(total) // size)).astype(output)
    mean: Any = ops.stencil(wide, (ones / size).astype(dtype), "valid")
    # SciPy keeps a running sum, which is NaN for good once an infinity or a NaN has left it.
    n = x.shape[axis]
    places = np.arange(n, dtype=np.int32).reshape(-1, *[1] * (x.ndim - 1 - axis))
    first = np.where(np.isfinite(along(wide, axis, 0, n)), n, places).min(axis, keepdims=True)
    return np.where(places > first, np.nan, mean).astype(output, copy=False)


def uniform_filter(
    x: Any,
    size: Any = 3,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    origin: Any = 0,
    *,
    axes: Any = None,
) -> Any:
    axes = _axes(x, axes)
    options = (_each(option, axes) for option in (size, mode, origin))
    for axis, n, edge, shift in zip(axes, *options, strict=True):
        if n > 1:
            x = uniform_filter1d(x, int(n), axis, output, edge, cval, shift)
    return x


def _edges(smoothing: list[int]) -> Callable[..., Any]:
    def edges(
        x: Any, axis: Any = -1, output: Any = None, mode: Any = "reflect", cval: Any = 0.0
    ) -> Any:
        axis, modes = normalize_axis_index(axis, x.ndim), _each(mode, range(x.ndim))
        for i in sorted(range(x.ndim), key=lambda i: i != axis):
            x = correlate1d(x, [-1, 0, 1] if i == axis else smoothing, i, output, modes[i], cval)
        return x

    return edges


def laplace(
    x: Any, output: Any = None, mode: Any = "reflect", cval: Any = 0.0, *, axes: Any = None
) -> Any:
    axes = _axes(x, axes)
    pairs = zip(axes, _each(mode, axes), strict=True)
    return sum(correlate1d(x, [1, -2, 1], axis, output, edge, cval) for axis, edge in pairs)


FUNCTIONS = {
    "convolve": _filter(_by_weights(is_convolution=True)),
    "convolve1d": _filter(convolve1d),
    "correlate": _filter(_by_weights(is_convolution=False)),
    "correlate1d": _filter(correlate1d),
    "gaussian_filter": _filter(gaussian_filter),
    "gaussian_filter1d": _filter(gaussian_filter1d),
    "gaussian_gradient_magnitude": _filter(_gaussian_derivatives(1)),
    "gaussian_laplace": _filter(_gaussian_derivatives(2)),
    "laplace": _filter(laplace),
    "prewitt": _filter(_edges([1, 1, 1])),
    "sobel": _filter(_edges([1, 2, 1])),
    "uniform_filter": _filter(uniform_filter),
    "uniform_filter1d": _filter(uniform_filter1d),
}
