"""Resizing, warping and rearranging images, and choosing among detected boxes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, Literal, TypeAlias

import numpy as np

from .._base.types import DType, default_float, float32, int32, uint64
from .._graph.promotion import as_tensor, promote_inexact
from .._graph.record import record
from .._graph.tensor import Tensor, TensorLike
from ._neural import (
    PerAxis,
    extent,
    filled,
    named,
    one_of,
    per_axis,
    rank_of,
    refusal,
    widened,
    with_shape,
)
from ._numerics import difference, in_64_bits, would_round
from .elementwise import clip, minimum, rint, view
from .logic import where
from .shapes import stack

__all__ = [
    "affine_grid",
    "grid_sample",
    "interpolate",
    "nms",
    "non_max_suppression",
    "pixel_shuffle",
    "pixel_unshuffle",
]

ResizeMode: TypeAlias = Literal[
    "nearest", "nearest-exact", "linear", "bilinear", "trilinear", "bicubic", "area"
]
# The spatial axes that a mode is for, and the op's name for it.
_SMOOTH_MODES = {
    "linear": (1, "linear"),
    "bilinear": (2, "linear"),
    "trilinear": (3, "linear"),
    "bicubic": (2, "cubic"),
}


def _scaled(length: int, factor: float) -> int | Tensor:
    if not 0 < factor < math.inf:
        raise refusal(f"a scale factor must be positive and finite, not {factor}")
    if type(length) is int:
        return math.floor(length * factor)
    return record("scaled_extent", [], extent=length, factor=factor)


def _target(x: Tensor, axes: int, size: Any, scale_factor: Any, recompute: bool) -> dict[str, Any]:
    if (size is None) == (scale_factor is None):
        raise refusal("needs either size or scale_factor")
    if size is not None:
        return {"size": per_axis("size", size, axes)}
    factors = [float(factor) for factor in per_axis("scale_factor", scale_factor, axes)]
    sizes = [_scaled(extent(x, 2 + i), factor) for i, factor in enumerate(factors)]
    return {"size": sizes} | ({} if recompute else {f"factor{i}": f for i, f in enumerate(factors)})


def _moved(start: Tensor, steps: Tensor) -> Tensor:
    """Integers plus whole floats, saturating."""
    limits, bits = np.iinfo(start.dtype.dtype), view(in_64_bits(start), uint64)
    room = where(steps < 0, bits - limits.min % 2**64, limits.max - bits)
    is_beyond = abs(steps) >= 2.0**64
    length = where(
        is_beyond, room, minimum(as_tensor(where(is_beyond, 0, abs(steps)), uint64), room)
    )
    return view(where(steps < 0, bits - length, bits + length), in_64_bits(start).dtype)


def interpolate(
    input: TensorLike,
    size: PerAxis | None = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: ResizeMode = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
    *,
    name: str | None = None,
) -> Tensor:
    """Resizes the 1 to 3 spatial axes of (N, C, spatial...) to `size`, or by `scale_factor`.

    Integers keep their type: smooth modes round and saturate.
    """
    one_of("mode", mode, "nearest", "nearest-exact", "area", *_SMOOTH_MODES)
    x = as_tensor(input)
    axes, kind = _SMOOTH_MODES.get(mode) or (rank_of(x, 3) - 2, mode)
    if mode not in _SMOOTH_MODES and (align_corners is not None or antialias):
        raise refusal(f"align_corners and antialias do not suit mode {mode!r}")
    target = _target(x, axes, size, scale_factor, bool(recompute_scale_factor))
    if mode.startswith("nearest"):
        return record("resize", [x], name, mode=kind, **target)
    source = as_tensor(x, x.dtype if x.dtype.kind in "fc" else float32)
    if is_wide := would_round(x, float32):
        least = x.min(range(2, 2 + axes), keepdims=True)
        source = difference(x, least, default_float())
    if mode == "area":
        result = record("adaptive_pool", [source], name, size=target["size"], result="mean")
    else:
        flags = {"align_corners": bool(align_corners), "antialias": bool(antialias)}
        result = record("resize", [source], name, mode=kind, **target, **flags)
    if x.dtype.kind not in "iu":
        return result
    limits = np.iinfo(x.dtype.dtype)
    if is_wide:
        return named(_moved(least, rint(result)), name, x.dtype)
    return named(clip(rint(result), float(limits.min), float(limits.max)), name, x.dtype)


def grid_sample(
    input: TensorLike,
    grid: TensorLike,
    mode: Literal["bilinear", "nearest", "bicubic"] = "bilinear",
    padding_mode: Literal["zeros", "border", "reflection"] = "zeros",
    align_corners: bool | None = None,
    *,
    name: str | None = None,
) -> Tensor:
    """Samples (N, C, H, W) at the (x, y) points of an (N, H', W', 2) grid; volumes likewise.

    -1 and 1 are the input's edges or, with `align_corners`, the centres of its outer pixels.
    """
    attrs = {"mode": mode, "padding_mode": padding_mode, "align_corners": bool(align_corners)}
    return record("grid_sample", promote_inexact(input, grid), name, **attrs)


def _centres(size: Sequence[int], axis: int, align_corners: bool, dtype: DType) -> Tensor:
    """Each pixel's coordinate along an axis, within -1 to 1."""
    index = as_tensor(record("iota", [], shape=size, axis=axis, dtype=int32), dtype)
    count = as_tensor(size[axis], dtype)
    return (2 * index + 1 - count) / (clip(count - 1, 1, None) if align_corners else count)


def affine_grid(
    theta: TensorLike,
    size: Sequence[int],
    align_corners: bool | None = None,
    *,
    name: str | None = None,
) -> Tensor:
    """The grid with which `grid_sample` applies (N, 2, 3) affine maps, or (N, 3, 4) to volumes.

    `size` is the shape that the warped images are to have.
    """
    dtype, (maps,) = widened(theta)
    if len(size) not in (4, 5):
        raise refusal(f"size must be (N, C, H, W) or (N, C, D, H, W), not {size}")
    batch, _, *image = size
    axes = len(image)
    maps = with_shape("theta", maps, [batch, axes, axes + 1])
    columns = [
        _centres(image, axis, bool(align_corners), maps.dtype) for axis in reversed(range(axes))
    ]
    points = stack([*columns, filled(1, image, maps.dtype)], -1).reshape(math.prod(image), axes + 1)
    return named((points @ maps.mT).reshape(batch, *image, axes), name, dtype)


def pixel_shuffle(input: TensorLike, upscale_factor: int, *, name: str | None = None) -> Tensor:
    """Rearranges (..., C * r * r, H, W) as (..., C, H * r, W * r)."""
    return record("pixel_shuffle", [as_tensor(input)], name, factor=upscale_factor)


def pixel_unshuffle(input: TensorLike, downscale_factor: int, *, name: str | None = None) -> Tensor:
    """The inverse of `pixel_shuffle`."""
    return record("pixel_unshuffle", [as_tensor(input)], name, factor=downscale_factor)


def non_max_suppression(
    boxes: TensorLike,
    scores: TensorLike,
    iou_threshold: float,
    *,
    size: int,
    score_threshold: float | None = None,
    name: str | None = None,
) -> Tensor:
    """The int64 indices of up to `size` boxes, best first, and then -1.

    Each of the (N, 4) boxes is two opposite corners. One is dropped if its intersection over union
    with a better box that was kept is above `iou_threshold`, or if its score is NaN or not above
    `score_threshold`.
    """
    least = None if score_threshold is None else float(score_threshold)
    attrs = {"iou_threshold": float(iou_threshold), "score_threshold": least, "size": size}
    return record("non_max_suppression", widened(boxes, scores)[1], name, **attrs)


nms = non_max_suppression
