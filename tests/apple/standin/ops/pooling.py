"""Pooling and its gradients. A 2-D pooling is a 4-D one that stays put on two axes."""

import functools
import itertools
import math

import numpy as np

from .descriptors import Descriptor
from .indexing import scatter_into
from .operands import Array, Integers, computed, extents, one_type, same_shape, widened
from .registry import op, require
from .windows import Window, named_geometry, permutation

Shape = tuple[int, ...]
_LONG_ROW = 16384


def _forms(pattern: str) -> list[str]:
    return [pattern.format(rank) for rank in ("2D", "4D")]


def _window(shape: Shape, descriptor: Descriptor) -> Window:
    if hasattr(descriptor, "kernelSizes"):
        require(len(shape) >= 4, "B1", f"4-D pooling of shape {shape}")
        kernel = descriptor.kernelSizes
        geometry = (descriptor.strides, descriptor.dilationRates, descriptor.paddingValues)
    else:
        require(len(shape) == 4, "B1", f"2-D pooling of shape {shape}")
        order = permutation("NCHW", descriptor.dataLayout)
        kernel = [(1, 1, descriptor.kernelHeight, descriptor.kernelWidth)[i] for i in order]
        geometry = named_geometry(descriptor, "".join("NCYX"[i] for i in order))
    return Window(shape[-4:], kernel, *geometry, descriptor.paddingStyle, descriptor.ceilMode)


def _gradient_window(gradient: Array, shape: Shape, descriptor: Descriptor) -> Window:
    window = _window(shape, descriptor)
    same_shape(gradient.shape, shape[:-4] + window.counts, "the gradient")
    return window


def _sums(window: Window, x: Array) -> Array:
    return sum(window.taps(window.padded(x.astype(np.float64))))


def _spread(window: Window, shares: Array) -> Array:
    parts = itertools.repeat(shares, math.prod(window.kernel))
    return window.fold(shares.shape[:-4], parts, shares.dtype)


def _maxima(window: Window, x: Array) -> Array:
    """Padding is no candidate (B60). NaN is unrecorded: skipped, as reductions do (B34)."""
    return functools.reduce(np.fmax, window.taps(window.padded(x, -np.inf)), -np.inf)


def _winners(window: Window, x: Array) -> Array:
    """The flat position in the kernel of each window's first maximum."""
    best = _maxima(window, x)
    winners = np.zeros(best.shape, np.int64)
    for index, tap in reversed(list(enumerate(window.taps(window.padded(x, np.nan))))):
        winners[tap == best] = index
    return winners


def _coordinates(window: Window, offsets: list[Array | int]) -> list[Array]:
    """Where in the last four axes of the source each window's given offset lies."""
    places = np.indices(window.counts, sparse=True)
    return [
        place * axis.stride + offset * axis.dilation - axis.before
        for axis, place, offset in zip(window.axes, places, offsets, strict=True)
    ]


def _index_mode(window: Window, descriptor: Descriptor) -> tuple[bool, list[int]]:
    """Whether indices count within the window, and the extents of the axes that they flatten."""
    mode = descriptor.returnIndicesMode
    require(mode != "None", "B31", "pooling indices need a returnIndicesMode")
    require(descriptor.returnIndicesDataType == np.int32, "B31", "pooling indices are int32")
    beyond = any((a.count - 1) * a.stride >= a.before + a.extent for a in window.axes)
    require(not (beyond and descriptor.ceilMode), "B61", "a window starts beyond the input")
    is_local = mode.startswith("Local")
    sizes = [axis.kernel if is_local else axis.extent for axis in window.axes]
    return is_local, sizes[-int(mode[-2]) :]


def _routed(gradient: Array, coordinates: list[Array], shape: Shape) -> Array:
    leading = np.indices(gradient.shape, sparse=True)[:-4]
    return scatter_into(np.zeros(shape, gradient.dtype), [*leading, *coordinates], gradient, "Add")


@op(*_forms("maxPooling{}WithSourceTensor:descriptor:"))
@computed("f")
def max_pool(x: Array, descriptor: Descriptor) -> Array:
    return _maxima(_window(x.shape, descriptor), x)


@op(*_forms("maxPooling{}ReturnIndicesWithSourceTensor:descriptor:"))
def max_pool_with_indices(x: Array, descriptor: Descriptor) -> list[Array]:
    """Indices flatten the innermost axes as they are stored, whatever the layout calls them."""
    values = max_pool(x, descriptor)
    window = _window(x.shape, descriptor)
    is_local, sizes = _index_mode(window, descriptor)
    offsets = np.unravel_index(_winners(window, widened(x)), window.kernel)
    positions = offsets if is_local else _coordinates(window, offsets)
    indices = np.ravel_multi_index(positions[-len(sizes) :], sizes, mode="clip")
    return [values, indices.astype(np.int32)]


@op(*_forms("maxPooling{}GradientWithGradientTensor:sourceTensor:descriptor:"))
@computed("f")
def max_pool_gradient(gradient: Array, x: Array, descriptor: Descriptor) -> Array:
    window = _gradient_window(gradient, x.shape, descriptor)
    offsets = np.unravel_index(_winners(window, x), window.kernel)
    return _routed(gradient, _coordinates(window, offsets), x.shape)


@op(
    *_forms("maxPooling{}GradientWithGradientTensor:indicesTensor:outputShape:descriptor:"),
    *_forms("maxPooling{}GradientWithGradientTensor:indicesTensor:outputShapeTensor:descriptor:"),
)
@computed("f", operands=1)
def max_pool_gradient_at(
    gradient: Array, indices: Array, shape: Integers, descriptor: Descriptor
) -> Array:
    shape = extents(shape)
    window = _gradient_window(gradient, shape, descriptor)
    require(one_type(indices) == np.int32, "B31", "pooling indices are int32")
    same_shape(indices.shape, gradient.shape, "the indices")
    is_local, sizes = _index_mode(window, descriptor)
    given = np.unravel_index(indices % math.prod(sizes), sizes)
    coordinates = _coordinates(window, [0] * (4 - len(sizes)) + list(given))
    if not is_local:
        coordinates[-len(sizes) :] = given
    return _routed(gradient, coordinates, shape)


def _divisors(window: Window, descriptor: Descriptor) -> Array | int:
    """Padding counts only on request (B60), and then so does ceilMode's overhang (B61)."""
    if descriptor.includeZeroPadToAverage:
        return math.prod(window.kernel)
    counts = []
    for axis in window.axes:
        starts = np.arange(axis.count) * axis.stride - axis.before
        positions = np.add.outer(starts, np.arange(axis.kernel) * axis.dilation)
        counts.append(((positions >= 0) & (positions < axis.extent)).sum(1))
    return functools.reduce(np.multiply.outer, counts)


def _sliding_error(x: Array, width: int) -> Array:
    """What rounding leaves in a sum that gains and loses an element at each step along a row."""
    wide = x.astype(np.float64)
    steps = wide - np.pad(wide, [(0, 0)] * (x.ndim - 1) + [(width, 0)])[..., :-width]
    return np.cumsum(steps, -1, np.float32) - np.cumsum(steps, -1)


@op(*_forms("avgPooling{}WithSourceTensor:descriptor:"))
@computed("f")
def average_pool(x: Array, descriptor: Descriptor) -> Array:
    window = _window(x.shape, descriptor)
    sums = _sums(window, x)
    if x.shape[-1] >= _LONG_ROW:  # B130
        *_, at_last_tap = window.taps(window.padded(_sliding_error(x, window.kernel[-1])))
        sums = sums + at_last_tap
    return sums / _divisors(window, descriptor)


@op(*_forms("avgPooling{}GradientWithGradientTensor:sourceTensor:descriptor:"))
@computed("f")
def average_pool_gradient(gradient: Array, x: Array, descriptor: Descriptor) -> Array:
    window = _gradient_window(gradient, x.shape, descriptor)
    return _spread(window, gradient / _divisors(window, descriptor))


@op("L2NormPooling4DWithSourceTensor:descriptor:")
@computed("f")
def norm_pool(x: Array, descriptor: Descriptor) -> Array:
    return np.sqrt(_sums(_window(x.shape, descriptor), x * x))


@op("L2NormPooling4DGradientWithGradientTensor:sourceTensor:descriptor:")
@computed("f")
def norm_pool_gradient(gradient: Array, x: Array, descriptor: Descriptor) -> Array:
    window = _gradient_window(gradient, x.shape, descriptor)
    return x * _spread(window, gradient / norm_pool(x, descriptor))
