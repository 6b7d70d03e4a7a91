"""Pooling over 1 to 3 spatial axes of (N, C, spatial...) tensors, whose N may be left out."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, TypeAlias

from .._base.shapes import described
from .._graph.promotion import as_tensor, promote_inexact
from .._graph.record import record
from .._graph.tensor import Tensor, TensorLike
from ._compose import counting, larger, sliced
from ._neural import (
    Padding,
    PerAxis,
    as_indices,
    batched,
    extent,
    filled,
    named,
    never_negative,
    per_axis,
    refusal,
    widened,
    window,
    with_shape,
)
from .arrangement import _SHORT_WINDOW
from .autodiff import stop_gradient
from .creation import ones_like
from .gather import take
from .logic import isfinite, where
from .padding import pad
from .shapes import moveaxis, stack

__all__ = [
    "adaptive_avg_pool1d",
    "adaptive_avg_pool2d",
    "adaptive_avg_pool3d",
    "adaptive_max_pool1d",
    "adaptive_max_pool2d",
    "adaptive_max_pool3d",
    "avg_pool1d",
    "avg_pool2d",
    "avg_pool3d",
    "lp_pool1d",
    "lp_pool2d",
    "lp_pool3d",
    "max_pool1d",
    "max_pool2d",
    "max_pool3d",
    "max_unpool1d",
    "max_unpool2d",
    "max_unpool3d",
]

# None keeps an extent.
OutputSize: TypeAlias = "int | Sequence[int | None] | None"
# The maxima, or with `return_indices` the maxima and their indices.
Maxima: TypeAlias = Any


def _sliding(
    axes: int,
    kernel_size: PerAxis,
    stride: PerAxis | None,
    padding: Padding,
    dilation: PerAxis | None = None,
) -> dict[str, Any]:
    is_default = stride is None or (isinstance(stride, list | tuple) and not stride)
    attrs = window(axes, kernel_size if is_default else stride, padding, dilation)
    attrs["kernel"] = per_axis("kernel_size", kernel_size, axes)
    for amount, size in zip(per_axis("padding", padding, axes), attrs["kernel"], strict=True):
        if type(amount) is type(size) is int and 0 < size < 2 * amount:
            raise refusal(f"padding {amount} is more than half of the kernel size, {size}")
    return attrs


def _pool(op: str, axes: int, input: Tensor, name: str | None, **attrs: Any) -> Tensor:
    return batched(input, axes + 2, lambda x: record(op, [x], name, **attrs))


def _max_pool(
    input: TensorLike, attrs: dict[str, Any], ceil_mode: bool, indices: bool, name: str | None
) -> Maxima:
    x, axes = as_tensor(input), len(attrs["kernel"])
    attrs["ceil_mode"] = bool(ceil_mode)
    maxima = _pool("max_pool", axes, x, name, **attrs)
    return (maxima, _pool("max_pool_indices", axes, x, name, **attrs)) if indices else maxima


def _avg_pool(
    input: TensorLike,
    attrs: dict[str, Any],
    ceil_mode: bool,
    count_padding: bool,
    divisor: int | None,
    name: str | None,
) -> Tensor:
    attrs |= {
        "ceil_mode": bool(ceil_mode),
        "count_padding": bool(count_padding),
        "divisor": divisor,
    }
    return _pool("avg_pool", len(attrs["kernel"]), promote_inexact(input)[0], name, **attrs)


def _lp_pool(
    input: TensorLike, power: float, attrs: dict[str, Any], ceil_mode: bool, name: str | None
) -> Tensor:
    """Each window is divided by its largest magnitude, so that no power of it overflows."""
    if power == 0:
        raise refusal("norm_type cannot be 0")
    dtype, (x,) = widened(input)
    axes = range(-len(attrs["kernel"]), 0)
    attrs["dilation"] = [1] * len(axes)
    peak = abs(_max_pool(abs(x) if power > 0 else -abs(x), attrs, ceil_mode, False, None))
    unit = stop_gradient(where((peak > 0) & isfinite(peak), peak, 1))
    geometry = list(zip(axes, attrs["kernel"], attrs["stride"], strict=True))

    def windows(x: Tensor, mode: str) -> Tensor:
        """The places in a window, along new leading axes."""
        for axis, size, stride in geometry:
            span = (extent(unit, axis) - 1) * stride + 1
            if ceil_mode:
                x = pad(x, {axis: (0, larger(span + size - 1 - extent(x, axis), 0))}, mode)
            if 0 < described(size) <= _SHORT_WINDOW:
                x = stack([sliced(x, axis, i, i + span, stride) for i in range(size)])
            else:
                x = take(
                    x, counting(size, 0, 2) + counting(extent(unit, axis), 1, 2) * stride, axis
                )
                x = moveaxis(x, axis - 1, 0)
        return x

    is_inside = windows(ones_like(x, "bool"), "constant") if ceil_mode else True
    powers = (windows(x, "edge") / unit) ** float(power)
    total = powers.mean(range(len(axes)), where=is_inside) * math.prod(attrs["kernel"])
    # A window of zeros has no slope, rather than an infinite one.
    root = where(total == 0, 0, where(total == 0, 1, total) ** (1 / power))
    return named(root * unit, name, dtype)


def _adaptive(
    axes: int, x: Tensor, output_size: OutputSize, result: str, name: str | None
) -> Tensor:
    given = per_axis("output_size", output_size, axes)
    size = [extent(x, i - axes) if n is None else n for i, n in enumerate(given)]
    return _pool("adaptive_pool", axes, x, name, size=size, result=result)


def _adaptive_max(
    axes: int, input: TensorLike, output_size: OutputSize, indices: bool, name: str | None
) -> Maxima:
    x = as_tensor(input)
    maxima = _adaptive(axes, x, output_size, "max", name)
    return (maxima, _adaptive(axes, x, output_size, "indices", name)) if indices else maxima


def _max_unpool(
    input: TensorLike,
    indices: TensorLike,
    attrs: dict[str, Any],
    output_size: Sequence[int] | None,
    name: str | None,
) -> Tensor:
    x, axes = as_tensor(input), len(attrs["kernel"])
    rank = axes + 1 if x.shape.rank == axes + 1 else axes + 2
    shape = [extent(x, axis) for axis in range(rank)]
    outer, inner = shape[:-axes], shape[-axes:]
    if output_size is None:
        geometry = (attrs[key] for key in ("stride", "kernel", "before", "after"))
        size = [(n - 1) * s + k - b - a for n, s, k, b, a in zip(inner, *geometry, strict=True)]
    else:
        size = per_axis("output_size", list(output_size)[-axes:], axes)
    flat = [*outer, math.prod(inner)]
    places = never_negative(with_shape("the indices", as_indices("the indices", indices), shape))
    inputs = [filled(0, [*outer, math.prod(size)], x.dtype), places.reshape(flat), x.reshape(flat)]
    spread = record("scatter_along_axis", inputs, axis=-1, combine="set", mode="raise")
    return spread.reshape([*outer, *size], name=name)


def max_pool1d(
    input: TensorLike,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
    *,
    name: str | None = None,
) -> Maxima:
    """`max_pool2d` over one spatial axis."""
    attrs = _sliding(1, kernel_size, stride, padding, dilation)
    return _max_pool(input, attrs, ceil_mode, return_indices, name)


def max_pool2d(
    input: TensorLike,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
    *,
    name: str | None = None,
) -> Maxima:
    """Each window's maximum. The stride defaults to the kernel size.

    `return_indices` adds where each first maximum lies in the flattened spatial axes.
    """
    attrs = _sliding(2, kernel_size, stride, padding, dilation)
    return _max_pool(input, attrs, ceil_mode, return_indices, name)


def max_pool3d(
    input: TensorLike,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
    *,
    name: str | None = None,
) -> Maxima:
    """`max_pool2d` over three spatial axes."""
    attrs = _sliding(3, kernel_size, stride, padding, dilation)
    return _max_pool(input, attrs, ceil_mode, return_indices, name)


def avg_pool1d(
    input: TensorLike,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    padding: Padding = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    *,
    name: str | None = None,
) -> Tensor:
    """`avg_pool2d` over one spatial axis."""
    attrs = _sliding(1, kernel_size, stride, padding)
    return _avg_pool(input, attrs, ceil_mode, count_include_pad, None, name)


def avg_pool2d(
    input: TensorLike,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    padding: Padding = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
    *,
    name: str | None = None,
) -> Tensor:
    """Each window's mean. The stride defaults to the kernel size."""
    attrs = _sliding(2, kernel_size, stride, padding)
    return _avg_pool(input, attrs, ceil_mode, count_include_pad, divisor_override, name)


def avg_pool3d(
    input: TensorLike,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    padding: Padding = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
    *,
    name: str | None = None,
) -> Tensor:
    """`avg_pool2d` over three spatial axes."""
    attrs = _sliding(3, kernel_size, stride, padding)
    return _avg_pool(input, attrs, ceil_mode, count_include_pad, divisor_override, name)


def lp_pool1d(
    input: TensorLike,
    norm_type: float,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    ceil_mode: bool = False,
    *,
    name: str | None = None,
) -> Tensor:
    """`lp_pool2d` over one spatial axis."""
    return _lp_pool(input, norm_type, _sliding(1, kernel_size, stride, 0), ceil_mode, name)


def lp_pool2d(
    input: TensorLike,
    norm_type: float,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    ceil_mode: bool = False,
    *,
    name: str | None = None,
) -> Tensor:
    """`sum(x ** p) ** (1 / p)` over each window, where p is `norm_type`."""
    return _lp_pool(input, norm_type, _sliding(2, kernel_size, stride, 0), ceil_mode, name)


def lp_pool3d(
    input: TensorLike,
    norm_type: float,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    ceil_mode: bool = False,
    *,
    name: str | None = None,
) -> Tensor:
    """`lp_pool2d` over three spatial axes."""
    return _lp_pool(input, norm_type, _sliding(3, kernel_size, stride, 0), ceil_mode, name)


def adaptive_avg_pool1d(
    input: TensorLike, output_size: OutputSize, *, name: str | None = None
) -> Tensor:
    """`adaptive_avg_pool2d` over one spatial axis."""
    return _adaptive(1, promote_inexact(input)[0], output_size, "mean", name)


def adaptive_avg_pool2d(
    input: TensorLike, output_size: OutputSize, *, name: str | None = None
) -> Tensor:
    """The means of as many windows as `output_size` asks for."""
    return _adaptive(2, promote_inexact(input)[0], output_size, "mean", name)


def adaptive_avg_pool3d(
    input: TensorLike, output_size: OutputSize, *, name: str | None = None
) -> Tensor:
    """`adaptive_avg_pool2d` over three spatial axes."""
    return _adaptive(3, promote_inexact(input)[0], output_size, "mean", name)


def adaptive_max_pool1d(
    input: TensorLike,
    output_size: OutputSize,
    return_indices: bool = False,
    *,
    name: str | None = None,
) -> Maxima:
    """`adaptive_max_pool2d` over one spatial axis."""
    return _adaptive_max(1, input, output_size, return_indices, name)


def adaptive_max_pool2d(
    input: TensorLike,
    output_size: OutputSize,
    return_indices: bool = False,
    *,
    name: str | None = None,
) -> Maxima:
    """The maxima of as many windows as `output_size` asks for."""
    return _adaptive_max(2, input, output_size, return_indices, name)


def adaptive_max_pool3d(
    input: TensorLike,
    output_size: OutputSize,
    return_indices: bool = False,
    *,
    name: str | None = None,
) -> Maxima:
    """`adaptive_max_pool2d` over three spatial axes."""
    return _adaptive_max(3, input, output_size, return_indices, name)


def max_unpool1d(
    input: TensorLike,
    indices: TensorLike,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    padding: Padding = 0,
    output_size: Sequence[int] | None = None,
    *,
    name: str | None = None,
) -> Tensor:
    """`max_unpool2d` over one spatial axis."""
    return _max_unpool(input, indices, _sliding(1, kernel_size, stride, padding), output_size, name)


def max_unpool2d(
    input: TensorLike,
    indices: TensorLike,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    padding: Padding = 0,
    output_size: Sequence[int] | None = None,
    *,
    name: str | None = None,
) -> Tensor:
    """Puts maxima back at the indices that `max_pool2d` gave, among zeros."""
    return _max_unpool(input, indices, _sliding(2, kernel_size, stride, padding), output_size, name)


def max_unpool3d(
    input: TensorLike,
    indices: TensorLike,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    padding: Padding = 0,
    output_size: Sequence[int] | None = None,
    *,
    name: str | None = None,
) -> Tensor:
    """`max_unpool2d` over three spatial axes."""
    return _max_unpool(input, indices, _sliding(3, kernel_size, stride, padding), output_size, name)
