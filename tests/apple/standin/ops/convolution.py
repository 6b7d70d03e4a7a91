"""Convolutions (plain, transposed and depthwise), their gradients, im2col and stencils."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from .descriptors import Descriptor
from .operands import (
    Array,
    Integers,
    axis_in,
    computed,
    converted,
    extents,
    garbage,
    same_shape,
)
from .registry import op, require
from .slices import read_along, source_positions
from .windows import Window, named_geometry, relaid

Shape = tuple[int, ...]
_MOST_CHANNELS = 65536
_FAULTY_SIDE = 256
_FAULTY_BATCH = 65536
_on_two_floats = computed("f", operands=2, rule="B15")


@dataclass(frozen=True)
class _Form:
    """A kind of convolution, as views of its tensors in NC... and OI... order."""

    data: Callable[[Array], Array]
    restore_data: Callable[[Array], Array]
    weights: Callable[[Array], Array]
    restore_weights: Callable[[Array], Array]
    groups: int
    geometry: tuple[list[int], list[int], list[int]]


def _named_form(descriptor: Descriptor, weights: Shape) -> _Form:
    space, axes = ("DHW", "ZYX") if "3D" in descriptor.class_name else ("HW", "YX")
    data, kernel = descriptor.dataLayout, descriptor.weightsLayout
    views = (lambda x: relaid(x, data, "NC" + space), lambda x: relaid(x, "NC" + space, data))
    geometry = named_geometry(descriptor, axes)
    if "Depthwise" not in descriptor.class_name:
        return _Form(
            *views,
            lambda w: relaid(w, kernel, "OI" + space),
            lambda w: relaid(w, "OI" + space, kernel),
            descriptor.groups,
            geometry,
        )
    # B58: I counts the channels and O is their multiplier.
    channels, multiplier, *size = relaid(_stub(weights), kernel, "IOHW").shape
    return _Form(
        *views,
        lambda w: relaid(w, kernel, "IOHW").reshape(-1, 1, *size),
        lambda w: relaid(w.reshape(channels, multiplier, *size), "IOHW", kernel),
        channels,
        geometry,
    )


def _depthwise_3d_form(descriptor: Descriptor, source: Shape, weights: Shape) -> _Form:
    """One of the last four axes has the channels, and the other three are spatial."""
    require(len(source) >= 4 and len(weights) == 4, "B1", f"shapes {source} and {weights}")
    channel = axis_in(descriptor.channelDimensionIndex, len(source)) - len(source)
    require(channel >= -4, "B19", "the channels are not among the last four axes")
    return _Form(
        lambda x: np.moveaxis(x.reshape(-1, *x.shape[-4:]), channel, 1),
        lambda x: np.moveaxis(x.reshape(*source[:-4], *x.shape[1:]), -4, channel),
        lambda w: np.moveaxis(w, channel, 0)[:, None],
        lambda w: np.moveaxis(w[:, 0], 0, channel),
        source[channel],
        (descriptor.strides, descriptor.dilationRates, descriptor.paddingValues),
    )


def _stub(shape: Shape) -> Array:
    return np.broadcast_to(np.float32(0), shape)


class _Convolution:
    """A convolution of given shapes as a grouped matrix product, and its two adjoints."""

    def __init__(self, descriptor: Descriptor, source: Integers, weights: Integers) -> None:
        source, weights = extents(source), extents(weights)
        if hasattr(descriptor, "channelDimensionIndex"):
            self.form = _depthwise_3d_form(descriptor, source, weights)
        else:
            self.form = _named_form(descriptor, weights)
        self.batch, self.inputs, *space = self.form.data(_stub(source)).shape
        self.outputs, per_group, *kernel = self.form.weights(_stub(weights)).shape
        groups = self.form.groups
        fits = per_group * groups == self.inputs and self.outputs % groups == 0
        require(fits, "B58", f"weights {weights} in {groups} groups do not suit {source}")
        self.window = Window(space, kernel, *self.form.geometry, descriptor.paddingStyle)
        self.result_shape = extents((self.batch, self.outputs, *self.window.counts))

    def _grouped(self, x: Array) -> Array:
        return x.reshape(self.batch, self.form.groups, -1, math.prod(self.window.counts))

    def _columns(self, source: Array) -> Array:
        return self._grouped(self.window.unfold(self.form.data(source)))

    def _matrices(self, weights: Array) -> Array:
        groups = self.form.groups
        return self.form.weights(weights).reshape(groups, self.outputs // groups, -1)

    def _rows(self, gradient: Array) -> Array:
        wanted = self.form.restore_data(_stub(self.result_shape)).shape
        same_shape(gradient.shape, wanted, "the gradient or transposed source", "B58")
        return self._grouped(self.form.data(gradient))

    def _finished(self, result: Array) -> Array:
        if result.shape[1] > _MOST_CHANNELS:  # B57: no version is known to be right throughout
            result = garbage(result.shape, result.dtype)
        return self.form.restore_data(result)

    def forward(self, source: Array, weights: Array) -> Array:
        product = self._matrices(weights) @ self._columns(source)
        if self.batch > 1 and max(self.window.kernel) >= _FAULTY_SIDE:  # B128
            product = garbage(product.shape, product.dtype)
        return self._finished(product.reshape(self.result_shape))

    def data_gradient(self, gradient: Array, weights: Array) -> Array:
        columns = self._matrices(weights).mT @ self._rows(gradient)
        return self._finished(_folded(self.window, columns, self.batch, self.inputs))

    def weights_gradient(self, gradient: Array, source: Array) -> Array:
        sums = (self._rows(gradient) @ self._columns(source).mT).sum(0)
        if self.batch >= _FAULTY_BATCH and len(self.window.kernel) == 2:  # B129
            sums = garbage(sums.shape, sums.dtype)
        return self.form.restore_weights(sums.reshape(self.outputs, -1, *self.window.kernel))


def _folded(window: Window, columns: Array, batch: int, channels: int) -> Array:
    parts = np.moveaxis(columns.reshape(batch, channels, -1, *window.counts), 2, 0)
    return window.fold((batch, channels), iter(parts), columns.dtype)


_PLAIN = ("convolution2D", "convolution3D")
_DEPTHWISE = ("depthwiseConvolution2D", "depthwiseConvolution3D")
_SHAPES = ("outputShape:", "outputShapeTensor:")
_OF_DATA = "DataGradientWithIncomingGradientTensor:weightsTensor:"
_OF_WEIGHTS = "WeightsGradientWithIncomingGradientTensor:sourceTensor:"


def _gradient_forms(of: str, *names: str) -> list[str]:
    forms = [f"{name}{of}outputShape:descriptor:" for name in names if name in _DEPTHWISE]
    others = [name for name in names if name not in _DEPTHWISE]
    return forms + [f"{n}{of}{s}forwardConvolutionDescriptor:" for n in others for s in _SHAPES]


@op(*(f"{name}WithSourceTensor:weightsTensor:descriptor:" for name in _PLAIN + _DEPTHWISE))
@_on_two_floats
def convolution(source: Array, weights: Array, descriptor: Descriptor) -> Array:
    return _Convolution(descriptor, source.shape, weights.shape).forward(source, weights)


@op(
    *_gradient_forms(_OF_DATA, *_PLAIN, *_DEPTHWISE),
    # B58: the transposed convolution is the data gradient.
    *(f"convolutionTranspose2DWithSourceTensor:weightsTensor:{s}descriptor:" for s in _SHAPES),
)
@_on_two_floats
def data_gradient(
    gradient: Array, weights: Array, shape: Integers, descriptor: Descriptor
) -> Array:
    return _Convolution(descriptor, shape, weights.shape).data_gradient(gradient, weights)


@op(*_gradient_forms(_OF_WEIGHTS, *_PLAIN, *_DEPTHWISE))
@_on_two_floats
def weights_gradient(
    gradient: Array, source: Array, shape: Integers, descriptor: Descriptor
) -> Array:
    return _Convolution(descriptor, source.shape, shape).weights_gradient(gradient, source)


@op(*_gradient_forms(_OF_DATA, "convolutionTranspose2D"))
def transposed_data_gradient(
    gradient: Array, weights: Array, shape: Integers, descriptor: Descriptor
) -> Array:
    result = convolution(gradient, weights, descriptor)
    same_shape(result.shape, extents(shape), "the data gradient", "B58")
    return result


@op(*_gradient_forms(_OF_WEIGHTS, "convolutionTranspose2D"))
def transposed_weights_gradient(
    gradient: Array, source: Array, shape: Integers, descriptor: Descriptor
) -> Array:
    return weights_gradient(source, gradient, shape, descriptor)


def _column_window(image: Shape, descriptor: Descriptor) -> Window:
    kernel = (descriptor.kernelHeight, descriptor.kernelWidth)
    return Window(image[2:], kernel, *named_geometry(descriptor, "YX"))


@op("imToColWithSourceTensor:descriptor:")
@computed("f")
def image_to_columns(source: Array, descriptor: Descriptor) -> Array:
    """The result's layout is unrecorded: an image whose channels are (channel, row, column)."""
    image = relaid(source, descriptor.dataLayout, "NCHW")
    window = _column_window(image.shape, descriptor)
    columns = window.unfold(image).reshape(len(image), -1, *window.counts)
    return relaid(columns, "NCHW", descriptor.dataLayout)


@op("colToImWithSourceTensor:outputShape:descriptor:")
@computed("f")
def columns_to_image(source: Array, shape: Integers, descriptor: Descriptor) -> Array:
    image = relaid(_stub(extents(shape)), descriptor.dataLayout, "NCHW").shape
    window = _column_window(image, descriptor)
    columns = relaid(source, descriptor.dataLayout, "NCHW")
    wanted = (image[0], image[1] * math.prod(window.kernel), *window.counts)
    same_shape(columns.shape, wanted, "the source, as NCHW,")
    return relaid(_folded(window, columns, *image[:2]), "NCHW", descriptor.dataLayout)


_STENCIL_REDUCTIONS = {"Sum": np.add, "Product": np.multiply, "Min": np.fmin, "Max": np.fmax}


@op("stencilWithSourceTensor:weightsTensor:descriptor:")
@computed("f")
def stencil(x: Array, weights: Array, descriptor: Descriptor) -> Array:
    """Reduces weight times source over a window on the last four axes."""
    mode = descriptor.reductionMode
    require(mode in _STENCIL_REDUCTIONS, "B16", f"there is no stencil with reduction {mode}")
    require(x.ndim >= 4 and weights.ndim == 4, "B1", f"a stencil {weights.shape} on {x.shape}")
    geometry = (descriptor.strides, descriptor.dilationRates, descriptor.explicitPadding)
    window = Window(x.shape[-4:], weights.shape, *geometry, descriptor.paddingStyle)
    fill = descriptor.paddingConstant if descriptor.boundaryMode == "Constant" else 0
    for index, axis, offset in zip(range(-4, 0), window.axes, descriptor.offsets, strict=True):
        positions = np.arange(axis.reach) - axis.before + offset
        sources = source_positions(positions, axis.extent, descriptor.boundaryMode)
        x = read_along(x, index, sources, converted(fill, x.dtype))
    terms = [tap * weight for tap, weight in zip(window.taps(x), weights.flat, strict=True)]
    return _STENCIL_REDUCTIONS[mode].reduce(terms)
