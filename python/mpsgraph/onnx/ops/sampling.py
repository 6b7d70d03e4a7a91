"""Resizing and sampling images."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ... import ops
from ..._graph.promotion import as_tensor
from ..._graph.record import record
from ..._graph.tensor import Tensor
from ...ops._compose import is_known
from ._call import Call, along, converts, fixed, wide

Floats = NDArray[np.floating[Any]]
# float32 has every position, and those halfway between, on an axis up to this long.
_LONGEST_IN_FLOAT32 = 2**23


def _sources(call: Call, old: int, new: int, scale: float, region: tuple[float, float]) -> Floats:
    """Where each new position lies among the old ones.

    Rounding decides which sample is nearest, so for that the steps are ONNX Runtime's, in float32.
    """
    is_rounded = call["mode"] == "nearest" and max(old, new) <= _LONGEST_IN_FLOAT32
    real: Any = np.float32 if is_rounded else np.float64
    at, factor, start, end = np.arange(new, dtype=real), real(scale), *map(real, region)
    centred, gaps = (at + 0.5) / factor - 0.5, max(new - 1, 1)
    offset = real(old / 2) * (1 - new / (factor * old))
    cropped = start * (old - 1) + at * (end - start) * (old - 1) / gaps
    modes = {
        None: at / factor,
        "asymmetric": at / factor,
        "half_pixel": centred,
        "half_pixel_symmetric": offset + (at.astype(np.float64) + 0.5) / factor - 0.5,
        "pytorch_half_pixel": centred if new > 1 else at * 0,
        "tf_half_pixel_for_nn": (at + 0.5) / factor,
        "align_corners": at * (old - 1) / gaps,
        "tf_crop_and_resize": cropped if new > 1 else at + (start + end) * (old - 1) / 2,
    }
    return np.asarray(call.choose("coordinate_transformation_mode", modes), real)


def _nearest(call: Call, sources: Floats, scale: float) -> NDArray[np.int64]:
    is_tie = abs(sources - np.floor(sources) - 0.5) <= 1e-6  # as near as ONNX Runtime asks
    roundings = {
        None: np.ceil(sources) if scale < 1 else np.floor(sources),
        "round_prefer_floor": np.where(is_tie, np.floor(sources), np.rint(sources)),
        "round_prefer_ceil": np.where(is_tie, np.ceil(sources), np.rint(sources)),
        "floor": np.floor(sources),
        "ceil": np.ceil(sources),
    }
    return np.asarray(call.choose("nearest_mode", roundings), np.int64)


def _taps(call: Call, sources: Floats, old: int, scale: float) -> tuple[NDArray[np.int64], Floats]:
    """The positions and the weights, each (taps, new), that make every new element."""
    is_cubic = call.choose("mode", {"linear": False, "bilinear": False, "cubic": True})
    shrink = min(scale, 1) if call["antialias"] else 1
    reach = math.ceil((1 + is_cubic) / shrink)
    positions = np.floor(sources).astype(np.int64) + np.arange(1 - reach, reach + 1)[:, None]
    d, a = abs(positions - sources) * shrink, call["cubic_coeff_a"]
    if is_cubic:
        far = np.where(d < 2, a * (((d - 5) * d + 8) * d - 4), 0)
        weights = np.where(d <= 1, ((a + 2) * d - (a + 3)) * d * d + 1, far)
    else:
        weights = np.maximum(1 - d, 0)
    if call["exclude_outside"]:
        weights = weights * ((positions >= 0) & (positions < old))
    return positions, weights / np.where(weights.sum(0), weights.sum(0), 1)


def _scales_and_sizes(
    call: Call, old: list[int], scales: Any, sizes: Any
) -> tuple[list[float], list[int]]:
    if not sizes:
        return scales, [
            int(np.float32(n) * np.float32(s)) for n, s in zip(old, scales, strict=True)
        ]
    scales = [new / n if n else 1 for new, n in zip(sizes, old, strict=True)]
    if call["keep_aspect_ratio_policy"] in (None, "stretch"):
        return scales, sizes
    scale = call.choose("keep_aspect_ratio_policy", {"not_larger": min, "not_smaller": max})(scales)
    return [scale] * len(old), [int(scale * n + 0.5) for n in old]


def _resized_for_any_extents(
    call: Call, x: Tensor, factors: list[float] | None, sizes: list[int] | None
) -> Tensor | None:
    """The kinds of resizing of (N, C, spatial...) that PyTorch exports, which need no tables."""
    mode, coordinates = call["mode"], call["coordinate_transformation_mode"]
    unusual = call["axes"] or call["antialias"] or call["exclude_outside"] or not 3 <= x.ndim <= 5
    if unusual or call["keep_aspect_ratio_policy"] not in (None, "stretch"):
        return None
    if sizes:
        factors = None
    elif factors and factors[:2] == [1, 1]:
        lengths = zip(x.shape[2:], factors[2:], strict=True)
        scaled = (as_tensor(n, "float32") * factor for n, factor in lengths)
        sizes = [*x.shape[:2], *(call.sizes(n.astype("int64"))[0] for n in scaled)]
    else:
        return None
    is_cubic = mode == "cubic" and x.ndim == 4 and call["cubic_coeff_a"] == -0.75
    is_smooth = (mode == "linear" or is_cubic) and coordinates in ("half_pixel", "align_corners")
    if is_smooth and x.dtype.kind == "f":
        attrs: dict[str, Any] = {f"factor{i}": f for i, f in enumerate((factors or [])[2:])}
        attrs |= {"align_corners": coordinates == "align_corners", "antialias": False}
        return ops.broadcast_to(record("resize", [x], mode=mode, size=sizes[2:], **attrs), sizes)
    if (mode, coordinates, call["nearest_mode"]) != ("nearest", "asymmetric", "floor"):
        return None
    for axis in range(2, x.ndim):
        new, old = (as_tensor(n, "float32") for n in (sizes[axis], x.shape[axis]))
        sources = ops.arange(sizes[axis]).astype("float32") / (
            factors[axis] if factors else new / old
        )
        x = ops.take(x, sources.astype("int64"), axis, mode="clip")
    return ops.broadcast_to(x, sizes)


@converts("Resize", "Upsample")
def _resize(call: Call, x: Tensor, *settings: Tensor | None) -> Tensor:
    roi, scales, sizes = (*[None] * (call.version < 11), *settings, None, None, None)[:3]
    axes = call["axes"] or range(x.ndim)
    crops = call["coordinate_transformation_mode"] == "tf_crop_and_resize"
    region = (call.integers(roi) if crops else None) or [0] * len(axes) + [1] * len(axes)
    factors, wanted = call.integers(scales, "scales"), call.sizes(sizes)
    if not is_known(*x.shape[0 if wanted else 2 :], *(wanted or ())):
        resized = _resized_for_any_extents(call, x, factors, wanted)
        if resized is not None:
            return resized
    if not wanted and not crops:  # an axis that keeps its size may have an unknown one
        axes, factors = (
            [a for a, f in zip(axes, factors, strict=True) if f != 1],
            [f for f in factors if f != 1],
        )
    old = fixed(*(x.shape[axis] for axis in axes))
    factors, wanted = _scales_and_sizes(call, old, factors, call.integers(sizes))
    ops.broadcast_to(False, wanted)  # refuses a size past the limits before any table is made
    shape = list(x.shape)
    for axis, new in zip(axes, wanted, strict=True):
        shape[axis] = new
    if 0 in wanted:
        return ops.zeros(shape, x.dtype)
    if 0 in old:
        raise ValueError(f"an empty axis cannot be resized, from {x.shape} to {shape}")
    result = x if call["mode"] == "nearest" else wide(x)
    outside: Any = False
    # Axes shrink first. The last to grow is an outer one, along which whole rows are combined.
    for i in sorted(range(len(old)), key=lambda i: (factors[i] >= 1, -(axes[i] % x.ndim))):
        axis, n, new, scale = axes[i], old[i], wanted[i], factors[i]
        if scale == 1 and new == n and not crops:
            continue
        sources = _sources(call, n, new, scale, (region[i], region[len(region) // 2 + i]))
        if crops:
            outside = outside | along((sources < 0) | (sources > n - 1), axis, x.ndim)
        if call["mode"] == "nearest":
            result = ops.take(result, _nearest(call, sources, scale), axis, mode="clip")
            continue
        positions, weights = _taps(call, sources, n, scale)
        tables = as_tensor(positions, "int32"), as_tensor(weights, result.dtype)
        result = record("interpolate", [result, *tables], axis=axis % x.ndim)
    if crops:
        fill = as_tensor(call["extrapolation_value"], "float32").astype(result.dtype)
        result = ops.where(outside, fill, result)
    if x.dtype.kind in "iu" and result.dtype.kind == "f":
        limits = np.iinfo(x.dtype.dtype)
        highest = min(float(limits.max), np.nextafter(limits.max + 1.0, 0))
        result = ops.clip(ops.rint(result), float(limits.min), float(highest))
    return result.astype(x.dtype)


@converts("GridSample")
def _grid_sample(call: Call, x: Tensor, grid: Tensor) -> Tensor:
    names: dict[str, Any] = {"linear": "bilinear", "cubic": "bicubic"}
    mode = names.get(call["mode"], call["mode"])
    if x.ndim not in ((4,) if mode == "bicubic" else (4, 5)):
        raise NotImplementedError(f"{mode} sampling at rank {x.ndim} is not supported")
    image = x if x.dtype.kind == "f" else wide(x)
    sampled = ops.grid_sample(image, grid, mode, call["padding_mode"], bool(call["align_corners"]))
    return sampled.astype(x.dtype)


@converts("AffineGrid")
def _affine_grid(call: Call, theta: Tensor, size: Tensor) -> Tensor:
    return ops.affine_grid(theta, call.sizes(size), bool(call["align_corners"]))
