"""Matrix products, attention, inverses, bands and Fourier transforms."""

import contextlib
import math

import numpy as np

from .descriptors import Descriptor
from .layers import probabilities
from .operands import (
    Array,
    Integer,
    Integers,
    axes_in,
    broadcast_shape,
    computed,
    garbage,
    inner_axis,
    integer,
    one_type,
    same_shape,
    widened,
)
from .registry import check_size, macos, op, require


def _check_product(a: Array, b: Array) -> None:
    fits = min(a.ndim, b.ndim) >= 2 and a.shape[-1] == b.shape[-2]
    require(fits, "B1", f"matrices {a.shape} and {b.shape} cannot be multiplied")
    check_size((*broadcast_shape(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1]))


@computed("fc", rule="B15")
def matmul(a: Array, b: Array) -> Array:
    _check_product(a, b)
    return a @ b


@op("matrixMultiplicationWithPrimaryTensor:secondaryTensor:")
def matrix_product(a: Array, b: Array) -> Array:
    """Long ones are wrong (B119, B120). Slices in the graph may not cure B120 on a Mac."""
    require(macos() >= (15, 0) or max(a.ndim, b.ndim) <= 4, "B134", "a product of rank above 4")
    result = matmul(a, b)
    if result.itemsize == 2 and a.shape[:-2] != b.shape[:-2]:  # B126
        return garbage(result.shape, result.dtype)
    rows, columns = result.shape[-2:]
    is_long = a.shape[-1] >= 32767 or (columns > 32768 and macos() < (15, 0))
    return garbage(result.shape, result.dtype) if is_long and min(rows, columns) >= 16 else result


@op("HammingDistanceWithPrimaryTensor:secondaryTensor:resultDataType:")
def hamming_distance(a: Array, b: Array, dtype: np.dtype) -> Array:
    """The bits that differ between each row of `a` and each row of `b`."""
    fits = one_type(a, b) == np.uint32 and dtype in (np.uint16, np.uint32) and b.ndim >= 2
    require(fits, "B16", "the Hamming distance is of uint32 matrices, as uint16 or uint32")
    _check_product(a, b.mT)
    return np.bitwise_count(a[..., :, None, :] ^ b[..., None, :, :]).sum(-1, dtype)


@op("scaledDotProductAttentionWithQueryTensor:keyTensor:valueTensor:maskTensor:scale:")
@computed("f", rule="B15")
def attention(query: Array, key: Array, value: Array, mask: Array | None, scale: float) -> Array:
    require(query.ndim == key.ndim == value.ndim == 4, "B67", "attention takes rank 4")
    scores = matmul(query, key.mT) * scale
    if mask is not None:
        same_shape(broadcast_shape(mask.shape, scores.shape), scores.shape, "the mask", "B4")
        scores = scores + mask
    return matmul(probabilities(scores, -1), value)


@op("scaledDotProductAttentionWithQueryTensor:keyTensor:valueTensor:scale:")
def unmasked_attention(query: Array, key: Array, value: Array, scale: float) -> Array:
    return attention(query, key, value, None, scale)


@op("inverseOfTensor:")
def inverse(x: Array) -> Array:
    """The inverse of a singular matrix is documented as undefined: here it is NaN."""
    require(x.dtype == np.float32, "B16", f"there is no inverse of {x.dtype}")
    require(x.ndim >= 2 and x.shape[-1] == x.shape[-2], "B1", f"{x.shape} is not square")
    require(x.shape[-1] <= 1024, "B123", f"an inverse of order {x.shape[-1]}")
    result = np.full_like(x, np.nan)
    for index in np.ndindex(x.shape[:-2]):
        with contextlib.suppress(np.linalg.LinAlgError):
            result[index] = np.linalg.inv(x[index])
    return result


@op("bandPartWithTensor:numLower:numUpper:", "bandPartWithTensor:numLowerTensor:numUpperTensor:")
def band_part(x: Array, lower: Integer, upper: Integer) -> Array:
    """A negative count keeps that whole triangle (B62)."""
    require(x.ndim >= 2, "B1", f"a band of rank {x.ndim}")
    lower, upper = integer(lower), integer(upper)
    below = np.subtract.outer(np.arange(x.shape[-2]), np.arange(x.shape[-1]))
    kept = ((lower < 0) | (below <= lower)) & ((upper < 0) | (-below <= upper))
    return np.where(kept, x, np.zeros((), x.dtype))


def _fft_forms(name: str) -> list[str]:
    return [f"{name}WithTensor:{axes}:descriptor:" for axes in ("axes", "axesTensor")]


def _fft_axes(x: Array, axes: Integers, *dtypes: type) -> list[int]:
    require(x.dtype in dtypes, "B16", f"the stand-in has no such transform of {x.dtype}")
    chosen = [inner_axis(axis, x.ndim, "B9") for axis in axes_in(axes, x.ndim)]
    require(chosen, "B19", "a transform has no axes")
    return chosen


def _scaled(result: Array, sizes: list[int], descriptor: Descriptor) -> Array:
    """Unscaled in both directions, unless asked (B65)."""
    power = {"None": 0, "Size": 1, "Unitary": 0.5}[descriptor.scalingMode]
    return result / math.prod(sizes) ** power


@op(*_fft_forms("fastFourierTransform"))
def fft(x: Array, axes: Integers, descriptor: Descriptor) -> Array:
    axes = _fft_axes(x, axes, np.float32, np.complex64)
    if descriptor.inverse:
        result = np.fft.ifftn(widened(x), axes=axes, norm="forward")
    else:
        result = np.fft.fftn(widened(x), axes=axes)
    return _scaled(result, [x.shape[axis] for axis in axes], descriptor)


@op(*_fft_forms("realToHermiteanFFT"))
def real_fft(x: Array, axes: Integers, descriptor: Descriptor) -> Array:
    axes = _fft_axes(x, axes, np.float32)
    result = np.fft.rfftn(widened(x), axes=axes)
    sizes = [x.shape[axis] for axis in axes]
    return _scaled(result.conj() if descriptor.inverse else result, sizes, descriptor)


@op(*_fft_forms("HermiteanToRealFFT"))
def hermitean_fft(x: Array, axes: Integers, descriptor: Descriptor) -> Array:
    axes = _fft_axes(x, axes, np.complex64)
    sizes = [x.shape[axis] for axis in axes]
    sizes[-1] = 2 * (sizes[-1] - 1) + bool(descriptor.roundToOddHermitean)
    check_size(sizes)
    result = np.fft.irfftn(x if descriptor.inverse else x.conj(), sizes, axes, "forward")
    return _scaled(result, sizes, descriptor)
