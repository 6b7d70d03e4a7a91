"""Sorts, and the k largest or smallest."""

import math
from functools import partial

import numpy as np

from .operands import Array, Integer, axis_in, inner_axis, integer, kind, one_type, same_shape
from .registry import op, require

_TOP_K_LIMIT = 16
_SORTED_INT64 = 256
_SORTED_COLUMNS = 2**22


def _order(x: Array, axis: int, descending: bool) -> Array:
    """Ties and NaN are unspecified (B54), so both go against NumPy: last tie first, NaN lowest."""
    one_type(x, kinds="if")
    if kind(x.dtype) == "f":
        x = x.astype(np.float32)
        keys = (x, ~np.isnan(x)) if descending else (-x, np.isnan(x))
    else:
        keys = (x if descending else ~x,)
    return np.flip(np.lexsort(keys, axis), axis).astype(np.int32)


def _sort_forms(name: str) -> list[str]:
    return [
        f"{name}WithTensor:{axis}:{tail}"
        for axis in ("axis", "axisTensor")
        for tail in ("", "descending:")
    ]


@op(*_sort_forms("argSort"))
def arg_sort(x: Array, axis: Integer, descending: bool = False) -> Array:
    axis = inner_axis(axis, x.ndim, "B7")
    order = _order(x, axis, descending)
    if kind(x.dtype) == "i" and x.itemsize == 8:  # B131
        np.moveaxis(order, axis, 0)[_SORTED_INT64:] = 0
    if math.prod(x.shape[axis + 1 :]) > _SORTED_COLUMNS:  # B131
        order[...] = 0
    return order


@op(*_sort_forms("sort"))
def sort(x: Array, axis: Integer, descending: bool = False) -> Array:
    return np.take_along_axis(x, arg_sort(x, axis, descending), axis_in(axis, x.ndim))


def _best_indices(largest: bool, x: Array, axis: int, k: Integer) -> Array:
    k = integer(k)
    require(0 < k <= x.shape[axis], "B54", f"k = {k} does not fit extent {x.shape[axis]}")
    ranked = x.astype(np.float32) if kind(x.dtype) == "i" else x  # B147
    return _order(ranked, axis, largest).take(range(k), axis)


def _best(largest: bool, x: Array, axis: Integer, k: Integer) -> list[Array]:
    axis = axis_in(axis, x.ndim)
    indices = _best_indices(largest, x, axis, k)
    results = [np.take_along_axis(x, indices, axis), indices]
    for result in results:
        np.moveaxis(result, axis, 0)[_TOP_K_LIMIT:] = 0  # B54
    return results


def _best_gradient(largest: bool, gradient: Array, x: Array, axis: Integer, k: Integer) -> Array:
    axis = axis_in(axis, x.ndim)
    indices = _best_indices(largest, x, axis, k)
    same_shape(gradient.shape, indices.shape, "the gradient")
    result = np.zeros(x.shape, one_type(gradient, x))
    np.put_along_axis(result, indices, gradient, axis)
    return result


def _register_axis_forms(name: str, largest: bool) -> None:
    for form in ("axis:k:", "axisTensor:kTensor:"):
        op(f"{name}WithSourceTensor:{form}")(partial(_best, largest))
        op(f"{name}WithGradientTensor:source:{form}")(partial(_best_gradient, largest))


_register_axis_forms("topK", largest=True)
_register_axis_forms("bottomK", largest=False)


@op("topKWithSourceTensor:k:", "topKWithSourceTensor:kTensor:")
def top_k(x: Array, k: Integer) -> list[Array]:
    return _best(True, x, -1, k)


@op("topKWithGradientTensor:source:k:", "topKWithGradientTensor:source:kTensor:")
def top_k_gradient(gradient: Array, x: Array, k: Integer) -> Array:
    return _best_gradient(True, gradient, x, -1, k)
