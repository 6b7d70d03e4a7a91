"""Convolution and pooling."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any

from ... import ops
from ..._graph.record import record
from ..._graph.tensor import Tensor
from ...ops import linalg
from ...ops._compose import is_known, larger, sliced
from ._call import Call, along, converts, fixed, wide


def _steps(call: Call, axes: int) -> tuple[list[int], list[int]]:
    return call["strides"] or [1] * axes, call["dilations"] or [1] * axes


def _spans(call: Call, kernel: Sequence[int]) -> list[int]:
    return [(k - 1) * d + 1 for k, d in zip(kernel, _steps(call, len(kernel))[1], strict=True)]


def _pads(call: Call, axes: int) -> tuple[list[int], list[int]]:
    pads = call["pads"] or [0] * 2 * axes
    return pads[:axes], pads[axes:]


def _halves(totals: Sequence[int], more_after: bool) -> tuple[list[int], list[int]]:
    small, large = [total // 2 for total in totals], [total - total // 2 for total in totals]
    return (small, large) if more_after else (large, small)


def _window(call: Call, x: Tensor, kernel: Sequence[int]) -> dict[str, Any]:
    """The attributes of our sliding ops."""
    stride, dilation = _steps(call, len(kernel))
    before, after = _pads(call, len(kernel))
    if (call["auto_pad"] or "").startswith("SAME"):
        sides = zip(x.shape[2:], _spans(call, kernel), stride, strict=True)
        totals = [larger((n - 1) // s * s + span - n, 0) for n, span, s in sides]
        before, after = _halves(totals, call["auto_pad"] == "SAME_UPPER")
    return {"stride": stride, "dilation": dilation, "before": before, "after": after}


@converts("Conv")
def convolve(call: Call, x: Tensor, w: Tensor, bias: Tensor | None = None) -> Tensor:
    """A convolution with the call's attributes."""
    inputs = [x, w] if bias is None else [x, w, bias]
    return record("conv", inputs, groups=call["group"], **_window(call, x, w.shape[2:]))


def patches(call: Call, x: Tensor, kernel: Sequence[int], fill: Tensor | int) -> Tensor:
    """Each window of integers along a last axis, by tap and then by channel."""
    window, x = _window(call, x, kernel), ops.moveaxis(x, 1, -1)
    margins = [(0, 0), *zip(window["before"], window["after"], strict=True), (0, 0)]
    x = ops.pad(x ^ fill, margins) ^ fill
    taps = [
        [slice(i * dilation, (i + 1 - size) * dilation or None, stride) for i in range(size)]
        for size, stride, dilation in zip(kernel, window["stride"], window["dilation"], strict=True)
    ]
    return ops.concatenate([x[(slice(None), *tap)] for tap in itertools.product(*taps)], -1)


@converts("ConvTranspose")
def _conv_transpose(call: Call, x: Tensor, w: Tensor, bias: Tensor | None = None) -> Tensor:
    axes = w.ndim - 2
    stride, dilation = _steps(call, axes)
    extra = call["output_padding"] or [0] * axes
    sides = zip(x.shape[2:], stride, _spans(call, w.shape[2:]), extra, strict=True)
    whole = [(n - 1) * s + span + more for n, s, span, more in sides]
    before, after = _pads(call, axes)
    if call["output_shape"] or call["auto_pad"].startswith("SAME"):
        wanted = call["output_shape"] or [n * s for n, s in zip(x.shape[2:], stride, strict=True)]
        totals = [a - b for a, b in zip(whole, wanted[-axes:], strict=True)]
        before, _ = _halves(
            [larger(total, 0) for total in totals], call["auto_pad"] == "SAME_UPPER"
        )
        after = [total - start for total, start in zip(totals, before, strict=True)]
    transpose = getattr(ops, f"conv_transpose{axes}d")
    result: Tensor = transpose(x, w, None, stride, groups=call["group"], dilation=dilation)
    margins = [(0, larger(more - cut, 0)) for more, cut in zip(extra, after, strict=True)]
    kept = [slice(start, n - cut) for start, n, cut in zip(before, whole, after, strict=True)]
    result = ops.pad(result, [(0, 0), (0, 0), *margins])[(..., *kept)]
    return result if bias is None else result + along(bias, 1, w.ndim)


def _rounds_up(call: Call) -> bool:
    return bool(call["ceil_mode"]) and call["auto_pad"] == "NOTSET"


@converts("MaxPool")
def _max_pool(call: Call, x: Tensor) -> list[Tensor]:
    kernel = call["kernel_shape"]
    attrs = {**_window(call, x, kernel), "kernel": kernel, "ceil_mode": _rounds_up(call)}
    if call.output_count == 1:
        return [record("max_pool", [x], **attrs)]
    within, sides = record("max_pool_indices", [x], **attrs), x.shape[2:]
    if call["storage_order"]:
        within = ops.arange(math.prod(sides)).reshape(sides[::-1]).T.ravel()[within]
    planes = ops.arange(x.shape[0] * x.shape[1]).reshape(*x.shape[:2], *[1] * len(sides))
    return [record("max_pool", [x], **attrs), planes * math.prod(sides) + within]


def _padded(call: Call, x: Tensor, fill: int = 0) -> Tensor:
    """With `fill` in its padding, and zeros where `ceil_mode` takes a window beyond that."""
    kernel = call["kernel_shape"]
    window = _window(call, x, kernel)
    margins = list(zip(window["before"], window["after"], strict=True))
    overhangs = [(0, 0)] * x.ndim
    for axis, span in enumerate(_spans(call, kernel) if _rounds_up(call) else []):
        extent, before, after = fixed(x.shape[2 + axis], *margins[axis])
        padded = before + extent + after
        overhang = (span - padded) % window["stride"][axis]
        if padded + overhang - span < before + extent:  # a window must start before the padding
            overhangs[2 + axis] = 0, overhang
    return ops.pad(ops.pad(x, [(0, 0), (0, 0), *margins], constant_values=fill), overhangs)


def _window_sums(call: Call, x: Tensor, fill: int = 0) -> Tensor:
    kernel = call["kernel_shape"]
    window = _window(call, x, kernel) | {"before": [0] * len(kernel), "after": [0] * len(kernel)}
    planes = _padded(call, x.reshape(x.shape[0] * x.shape[1], 1, *x.shape[2:]), fill)
    sums = record("conv", [planes, ops.ones((1, 1, *kernel), x.dtype)], groups=1, **window)
    return sums.reshape(*x.shape[:2], *sums.shape[2:])


@converts("AveragePool")
def _average_pool(call: Call, x: Tensor) -> Tensor:
    kernel, counts_padding = call["kernel_shape"], bool(call["count_include_pad"])
    window = _window(call, x, kernel)
    margins = zip(window["before"] + window["after"], kernel * 2, strict=True)
    # Only `auto_pad` gives unknown margins, and they are always narrower than the window.
    are_narrow = all(not is_known(margin) or margin < size for margin, size in margins)
    if set(window.pop("dilation")) == {1} and are_narrow:
        options = {"ceil_mode": _rounds_up(call), "count_padding": counts_padding}
        return record("avg_pool", [x], kernel=kernel, **window, **options)
    sums = _window_sums(call, wide(x))
    ones = ops.ones((1, 1, *x.shape[2:]), sums.dtype)
    counts = _window_sums(call, ones, int(counts_padding))
    return (sums / counts).astype(x.dtype)


@converts("LpPool")
def _lp_pool(call: Call, x: Tensor) -> Tensor:
    kernel, norms = call["kernel_shape"], _padded(call, wide(x))
    # A window's norm is the norm of its rows' norms.
    steps = zip(_spans(call, kernel), *_steps(call, len(kernel)), strict=True)
    for axis, (span, stride, dilation) in enumerate(steps, 2):
        windows = sliced(ops.sliding_window_view(norms, span, axis), axis, step=stride)
        norms = linalg.vector_norm(windows[..., ::dilation], axis=-1, ord=call["p"])
    return norms.astype(x.dtype)


@converts("GlobalAveragePool", "GlobalMaxPool", "GlobalLpPool")
def _global_pool(call: Call, x: Tensor) -> Tensor:
    axes = tuple(range(2, x.ndim))
    if call.op == "GlobalLpPool":
        return linalg.vector_norm(x, axis=axes, keepdims=True, ord=call["p"])
    return (x.max if call.op == "GlobalMaxPool" else x.mean)(axes, keepdims=True)


@converts("MaxUnpool")
def _max_unpool(call: Call, x: Tensor, indices: Tensor, shape: Tensor | None = None) -> Tensor:
    kernel = call["kernel_shape"]
    sides = zip(
        x.shape[2:], _steps(call, len(kernel))[0], kernel, *_pads(call, len(kernel)), strict=True
    )
    shaped = call.sizes(shape) or [
        *x.shape[:2],
        *((n - 1) * s + k - a - b for n, s, k, a, b in sides),
    ]
    flat = ops.scatter(ops.zeros(math.prod(shaped), x.dtype), indices.ravel(), x.ravel())
    return flat.reshape(shaped)


@converts("Col2Im")
def _columns_to_image(call: Call, x: Tensor, image: Tensor, block: Tensor) -> Tensor:
    kernel = call.integers(block)
    return record("fold", [x], kernel=kernel, size=call.sizes(image), **_window(call, x, kernel))
