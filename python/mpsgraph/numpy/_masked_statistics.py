"""Functions of `x[mask]` that are composed of those which _masked.py has itself."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ._masked import NeedsLength, is_selected, ravel, selected

_IGNORING_NAN: dict[Any, Any] = {
    np.median: np.nanmedian,
    np.percentile: np.nanpercentile,
    np.quantile: np.nanquantile,
}
_WITHOUT_NAN: dict[Any, Any] = {
    np.nanmax: np.max,
    np.nanmean: np.mean,
    np.nanmin: np.min,
    np.nanprod: np.prod,
    np.nanstd: np.std,
    np.nansum: np.sum,
    np.nanvar: np.var,
}


def _line(x: Any, *unsupported: Any) -> Any:
    """A selection as one axis. `unsupported` has the options that must have been left out."""
    if any(unsupported):
        raise NeedsLength
    return ravel(x)


def _quantile(function: Any) -> Callable[..., Any]:
    def quantile(a: Any, *q: Any, **options: Any) -> Any:
        x = _line(a, q[function not in (np.median, np.nanmedian) :], options.keys() - {"q"})
        filled = np.where(x._selection.mask, x._selection.full, np.nan)
        result = _IGNORING_NAN.get(function, function)(filled, *q, **options)
        if function in _IGNORING_NAN and x.dtype.kind == "f":
            result = np.where(np.isnan(x).any(), np.nan, result)[()]
        return result

    return quantile


def _skipping_nan(function: Any) -> Callable[..., Any]:
    def reduce(a: Any, *args: Any, **options: Any) -> Any:
        x = _line(a, args, options.keys() - {"dtype", "ddof"})
        if function in (np.nanmax, np.nanmin) and x.dtype.kind == "f":
            found = function(np.where(x._selection.mask, x._selection.full, np.nan))
            return np.where(np.isnan(x).all(), np.max(x), found)[()]
        return _WITHOUT_NAN[function](x[~np.isnan(x)], **options)

    return reduce


def _position(extreme: Any) -> Callable[..., Any]:
    def position(a: Any, *args: Any, **options: Any) -> Any:
        x = _line(a, args, options)
        mask = x._selection.mask
        ranks = selected((mask.cumsum() - 1).reshape(mask.shape), mask)
        return np.min(np.where((x == extreme(x)) | np.isnan(x), ranks, mask.size))

    return position


def _dot(a: Any, b: Any, **options: Any) -> Any:
    if options or not (is_selected(b) and a.ndim == b.ndim == 1):
        raise NeedsLength
    products = a * b
    return np.sum(products, dtype=products.dtype)


def _average(a: Any, axis: Any = None, weights: Any = None, **options: Any) -> Any:
    if options or (weights is not None and np.ndim(weights) != a.ndim):
        raise NeedsLength
    return np.mean(a, axis) if weights is None else np.sum(a * weights, axis) / weights.sum(axis)


COMPOSED: dict[Any, Callable[..., Any]] = {
    **{function: _quantile(function) for function in (*_IGNORING_NAN, *_IGNORING_NAN.values())},
    **{function: _skipping_nan(function) for function in _WITHOUT_NAN},
    **dict.fromkeys((np.dot, np.inner, np.matmul), _dot),
    np.argmax: _position(np.max),
    np.argmin: _position(np.min),
    np.average: _average,
    np.ptp: lambda a, *args, **options: np.max(a, *args, **options) - np.min(a, *args, **options),
    np.ravel: ravel,
}
