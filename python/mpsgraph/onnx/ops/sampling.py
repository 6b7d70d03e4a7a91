"""Resizing and sampling images."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ... import ops
from ..._graph.tensor import Tensor
from ...ops._compose import is_known
from ._call import Call, along, converts, fixed

Floats = NDArray[np.float64]


def _sources(call: Call, old: int, new: int, scale: float, region: tuple[float, float]) -> Floats:
    """Where each new position lies among the old ones."""
    at, exact = np.arange(new, dtype=np.float64), scale * old
    centred, (start, end) = (at + 0.5) / scale - 0.5, region
    spread = at / max(new - 1, 1)
    modes = {
        None: at / scale,
        "asymmetric": at / scale,
        "half_pixel": centred,
        "half_pixel_symmetric": centred + old / 2 * (1 - new / exact),
        "pytorch_half_pixel": centred if new > 1 else at * 0,
        "tf_half_pixel_for_nn": centred + 0.5,
        "align_corners": spread * (old - 1),
        "tf_crop_and_resize": (start + (spread if new > 1 else at + 0.5) * (end - start))
        * (old - 1),
    }
    return np.asarray(call.choose("coordinate_transformation_mode", modes))


def _nearest(call: Call, sources: Floats, scale: float) -> NDArray[np.int64]:
    sources = sources.round(6)  # so that a position that is whole but for rounding counts as whole
    roundings = {
        None: np.ceil(sources) if scale < 1 else np.floor(sources),
        "round_prefer_floor": np.ceil(sources - 0.5),
        "round_prefer_ceil": np.floor(sources + 0.5),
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
    scales = [new / n for new, n in zip(sizes, old, strict=True)]
    if call["keep_aspect_ratio_policy"] in (None, "stretch"):
        return scales, sizes
    scale = call.choose("keep_aspect_ratio_policy", {"not_larger": min, "not_smaller": max})(scales)
    return [scale] * len(old), [int(scale * n + 0.5) for n in old]


def _as_interpolation(call: Call, x: Tensor) -> dict[str, Any] | None:
    """The settings of `interpolate` that do the same to (N, C, spatial...), if there are any."""
    unusual = call["axes"] or call["antialias"] or call["exclude_outside"]
    if unusual or call["keep_aspect_ratio_policy"] not in (None, "stretch"):
        return None
    coordinates, smooth = call["coordinate_transformation_mode"], {}
    if x.dtype.kind == "f":
        smooth = {("linear", 3): "linear", ("linear", 4): "bilinear", ("linear", 5): "trilinear"}
        smooth |= {("cubic", 4): "bicubic"} if call["cubic_coeff_a"] == -0.75 else {}
    if (call["mode"], x.ndim) in smooth and coordinates in ("half_pixel", "align_corners"):
        mode = smooth[call["mode"], x.ndim]
        return {"mode": mode, "align_corners": coordinates == "align_corners"}
    is_nearest = (call["mode"], coordinates, call["nearest_mode"])
    return {} if is_nearest == ("nearest", "asymmetric", "floor") and 3 <= x.ndim <= 5 else None


def _interpolated(
    call: Call, x: Tensor, factors: list[float] | None, sizes: list[int] | None
) -> Tensor | None:
    """PyTorch's kinds of resizing, which need no tables and so take unknown extents."""
    settings = _as_interpolation(call, x)
    if settings is None:
        return None
    if sizes:
        return ops.broadcast_to(ops.interpolate(x, sizes[2:], **settings), sizes)
    if factors and factors[:2] == [1, 1]:
        return ops.interpolate(x, None, factors[2:], **settings)
    return None


@converts("Resize", "Upsample")
def _resize(call: Call, x: Tensor, *settings: Tensor | None) -> Tensor:
    roi, scales, sizes = (*[None] * (call.version < 11), *settings, None, None, None)[:3]
    axes = call["axes"] or range(x.ndim)
    crops = call["coordinate_transformation_mode"] == "tf_crop_and_resize"
    region = (call.integers(roi) if crops else None) or [0] * len(axes) + [1] * len(axes)
    factors, wanted = call.integers(scales, "scales"), call.sizes(sizes)
    if not is_known(*x.shape[0 if wanted else 2 :], *(wanted or ())):
        resized = _interpolated(call, x, factors, wanted)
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
    result = x if call["mode"] == "nearest" else x.astype("float32")
    outside: Any = False
    for i, (axis, n, new, scale) in enumerate(zip(axes, old, wanted, factors, strict=True)):
        if scale == 1 and new == n and not crops:
            continue
        sources = _sources(call, n, new, scale, (region[i], region[len(region) // 2 + i]))
        if crops:
            outside = outside | along((sources < 0) | (sources > n - 1), axis, x.ndim)
        if call["mode"] == "nearest":
            result = ops.take(result, _nearest(call, sources, scale), axis, mode="clip")
            continue
        positions, weights = _taps(call, sources, n, scale)
        terms = ops.take(result, positions, axis, mode="clip")
        shaped = weights.reshape(weights.shape + (1,) * (x.ndim - 1 - axis % x.ndim))
        result = (terms * shaped).sum(axis % x.ndim)
    if crops:
        result = ops.where(outside, call["extrapolation_value"], result)
    if x.dtype.kind in "iu" and result.dtype.kind == "f":
        result = ops.clip(
            ops.rint(result), np.iinfo(x.dtype.dtype).min, np.iinfo(x.dtype.dtype).max
        )
    return result.astype(x.dtype)


@converts("GridSample")
def _grid_sample(call: Call, x: Tensor, grid: Tensor) -> Tensor:
    names: dict[str, Any] = {"linear": "bilinear", "cubic": "bicubic"}
    mode = names.get(call["mode"], call["mode"])
    if x.ndim not in ((4,) if mode == "bicubic" else (4, 5)):
        raise NotImplementedError(f"{mode} sampling at rank {x.ndim} is not supported")
    return ops.grid_sample(x, grid, mode, call["padding_mode"], bool(call["align_corners"])).astype(
        x.dtype
    )
