"""Linear layers, convolutions, and sliding windows laid out as columns."""

from __future__ import annotations

from typing import Any, Literal, TypeAlias

from .._graph.promotion import as_tensor, promote
from .._graph.record import record
from .._graph.tensor import Tensor, TensorLike
from ._neural import Padding, PerAxis, batched, one_of, per_axis, refusal, window
from .shapes import moveaxis

__all__ = [
    "conv1d",
    "conv2d",
    "conv3d",
    "conv_transpose1d",
    "conv_transpose2d",
    "conv_transpose3d",
    "fold",
    "linear",
    "unfold",
]

ConvPadding: TypeAlias = 'Padding | Literal["same", "valid"]'


def _operands(*values: TensorLike | None) -> list[Tensor]:
    return promote(*(as_tensor(value) for value in values if value is not None))


def linear(
    input: TensorLike,
    weight: TensorLike,
    bias: TensorLike | None = None,
    *,
    name: str | None = None,
) -> Tensor:
    """`input @ weight.T + bias`, where `weight` is (outputs, inputs)."""
    x, w, *shift = _operands(input, weight, bias)
    if (w.shape.rank or 0) > 2:
        raise refusal(f"the weight must be a matrix or a vector, not {w!r}")
    return record("add", [x @ w.T, *shift], name) if shift else record("matmul", [x, w.T], name)


def _conv(
    axes: int,
    operands: list[Tensor],
    geometry: tuple[PerAxis, ConvPadding, PerAxis],
    groups: int,
    layout: str,
    name: str | None,
) -> Tensor:
    letters = "DHW"[-axes:]
    one_of("layout", layout, f"NC{letters}", f"N{letters}C")
    stride, padding, dilation = geometry
    attrs: dict[str, Any] = {"groups": groups}
    if isinstance(padding, str):
        one_of("padding", padding, "same", "valid")
        attrs["same"], padding = padding == "same", 0
    attrs |= window(axes, stride, padding, dilation)
    image, w, *bias = operands

    def convolve(x: Tensor) -> Tensor:
        if layout[1] == "C":
            return record("conv", [x, w, *bias], name, **attrs)
        inputs = [moveaxis(x, -1, 1), moveaxis(w, (-1, -2), (0, 1)), *bias]
        return moveaxis(record("conv", inputs, **attrs), 1, -1, name=name)

    return batched(image, axes + 2, convolve)


def _conv_transpose(
    axes: int,
    operands: list[Tensor],
    geometry: tuple[PerAxis, Padding, PerAxis],
    output_padding: PerAxis,
    groups: int,
    name: str | None,
) -> Tensor:
    attrs = window(axes, *geometry)
    attrs |= {"groups": groups, "output_padding": per_axis("output_padding", output_padding, axes)}
    image, *rest = operands
    return batched(image, axes + 2, lambda x: record("conv_transpose", [x, *rest], name, **attrs))


def conv1d(
    x: TensorLike,
    w: TensorLike,
    bias: TensorLike | None = None,
    stride: PerAxis = 1,
    padding: ConvPadding = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    *,
    layout: Literal["NCW", "NWC"] = "NCW",
    name: str | None = None,
) -> Tensor:
    """`conv2d` over one spatial axis. The other layout is "NWC"."""
    return _conv(1, _operands(x, w, bias), (stride, padding, dilation), groups, layout, name)


def conv2d(
    x: TensorLike,
    w: TensorLike,
    bias: TensorLike | None = None,
    stride: PerAxis = 1,
    padding: ConvPadding = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    *,
    layout: Literal["NCHW", "NHWC"] = "NCHW",
    name: str | None = None,
) -> Tensor:
    """Cross-correlates (N, C, H, W) images with (O, C / groups, H, W) weights.

    With `layout="NHWC"` the images are NHWC and the weights HWIO. `padding` also takes "valid",
    `((top, bottom), (left, right))`, or "same", which leaves ceil(extent / stride) positions.
    `groups=C` makes it depthwise.
    """
    return _conv(2, _operands(x, w, bias), (stride, padding, dilation), groups, layout, name)


def conv3d(
    x: TensorLike,
    w: TensorLike,
    bias: TensorLike | None = None,
    stride: PerAxis = 1,
    padding: ConvPadding = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    *,
    layout: Literal["NCDHW", "NDHWC"] = "NCDHW",
    name: str | None = None,
) -> Tensor:
    """`conv2d` over three spatial axes. The other layout is "NDHWC"."""
    return _conv(3, _operands(x, w, bias), (stride, padding, dilation), groups, layout, name)


def conv_transpose1d(
    input: TensorLike,
    weight: TensorLike,
    bias: TensorLike | None = None,
    stride: PerAxis = 1,
    padding: Padding = 0,
    output_padding: PerAxis = 0,
    groups: int = 1,
    dilation: PerAxis = 1,
    *,
    name: str | None = None,
) -> Tensor:
    """The adjoint of `conv1d`, which enlarges. The weights are (C, O / groups, kernel...)."""
    operands = _operands(input, weight, bias)
    return _conv_transpose(1, operands, (stride, padding, dilation), output_padding, groups, name)


def conv_transpose2d(
    input: TensorLike,
    weight: TensorLike,
    bias: TensorLike | None = None,
    stride: PerAxis = 1,
    padding: Padding = 0,
    output_padding: PerAxis = 0,
    groups: int = 1,
    dilation: PerAxis = 1,
    *,
    name: str | None = None,
) -> Tensor:
    """The adjoint of `conv2d`, which enlarges. The weights are (C, O / groups, kernel...)."""
    operands = _operands(input, weight, bias)
    return _conv_transpose(2, operands, (stride, padding, dilation), output_padding, groups, name)


def conv_transpose3d(
    input: TensorLike,
    weight: TensorLike,
    bias: TensorLike | None = None,
    stride: PerAxis = 1,
    padding: Padding = 0,
    output_padding: PerAxis = 0,
    groups: int = 1,
    dilation: PerAxis = 1,
    *,
    name: str | None = None,
) -> Tensor:
    """The adjoint of `conv3d`, which enlarges. The weights are (C, O / groups, kernel...)."""
    operands = _operands(input, weight, bias)
    return _conv_transpose(3, operands, (stride, padding, dilation), output_padding, groups, name)


def unfold(
    input: TensorLike,
    kernel_size: PerAxis,
    dilation: PerAxis = 1,
    padding: Padding = 0,
    stride: PerAxis = 1,
    *,
    name: str | None = None,
) -> Tensor:
    """Each window of (N, C, H, W) images as a column of (N, C * kernel elements, windows)."""
    attrs = window(2, stride, padding, dilation)
    attrs["kernel"] = per_axis("kernel_size", kernel_size, 2)
    return batched(as_tensor(input), 4, lambda x: record("unfold", [x], name, **attrs))


def fold(
    input: TensorLike,
    output_size: PerAxis,
    kernel_size: PerAxis,
    dilation: PerAxis = 1,
    padding: Padding = 0,
    stride: PerAxis = 1,
    *,
    name: str | None = None,
) -> Tensor:
    """The adjoint of `unfold`: adds each column into its window of an image."""
    attrs = window(2, stride, padding, dilation)
    attrs["kernel"] = per_axis("kernel_size", kernel_size, 2)
    attrs["size"] = per_axis("output_size", output_size, 2)
    return batched(as_tensor(input), 3, lambda x: record("fold", [x], name, **attrs))
