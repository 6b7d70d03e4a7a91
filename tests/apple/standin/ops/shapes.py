"""Ops that rearrange, join, split or retype tensors."""

import math

import numpy as np

from .operands import (
    Array,
    Integer,
    Integers,
    along,
    axes_in,
    axis_in,
    converted,
    extents,
    integer,
    integers,
    kind,
    one_type,
    same_shape,
)
from .registry import check_size, macos, op, require


@op("reshapeTensor:withShape:", "reshapeTensor:withShapeTensor:")
def reshape(x: Array, shape: Integers) -> Array:
    wanted = integers(shape)
    require(wanted.count(-1) <= 1, "B20", f"shape {wanted} has two unknown extents")
    known = math.prod(extents([1 if n == -1 else n for n in wanted]))
    fits = x.size % known == 0 if -1 in wanted else x.size == known
    require(fits, "B20", f"shape {x.shape} cannot become {wanted}")
    return x.reshape(wanted)


@op("flatten2DTensor:axis:", "flatten2DTensor:axisTensor:")
def flatten(x: Array, axis: Integer) -> Array:
    axis = integer(axis)
    require(0 <= axis <= x.ndim, "B19", f"axis {axis} is negative or outside rank {x.ndim}")
    return x.reshape(math.prod(x.shape[:axis]), -1)


@op("squeezeTensor:", "squeezeTensor:axes:", "squeezeTensor:axesTensor:")
def squeeze(x: Array, axes: Integers | None = None) -> Array:
    if axes is None:
        return x.squeeze()
    axes = axes_in(axes, x.ndim)
    require(all(x.shape[a] == 1 for a in axes), "B20", f"axes {axes} of {x.shape} are not all 1")
    return x.squeeze(axes)


@op("squeezeTensor:axis:")
def squeeze_axis(x: Array, axis: int) -> Array:
    return squeeze(x, [axis])


@op("expandDimsOfTensor:axes:", "expandDimsOfTensor:axesTensor:")
def expand_dims(x: Array, axes: Integers) -> Array:
    return np.expand_dims(x, axes_in(axes, x.ndim + len(integers(axes))))


@op("expandDimsOfTensor:axis:")
def expand_axis(x: Array, axis: int) -> Array:
    return expand_dims(x, [axis])


@op("transposeTensor:dimension:withDimension:")
def swap_axes(x: Array, first: int, second: int) -> Array:
    # B2: with a bad axis a Mac writes no output, which is no better than ending.
    return x.swapaxes(axis_in(first, x.ndim, "B2"), axis_in(second, x.ndim, "B2"))


@op("transposeTensor:permutation:")
def transpose(x: Array, permutation: Integers) -> Array:
    require(len(permutation) == x.ndim, "B20", f"{permutation} does not permute rank {x.ndim}")
    return x.transpose(axes_in(permutation, x.ndim, "B2"))


@op("reverseTensor:", "reverseTensor:axes:", "reverseTensor:axesTensor:")
def reverse(x: Array, axes: Integers | None = None) -> Array:
    chosen = () if axes is None else axes_in(axes, x.ndim)
    return np.flip(x, chosen or None)  # B50: an empty list means all


@op("broadcastTensor:toShape:", "broadcastTensor:toShapeTensor:")
def broadcast(x: Array, shape: Integers) -> Array:
    """Never rejects: a larger extent is filled with zeros and a smaller one ignored (B51)."""
    wanted = extents(shape, x.itemsize)
    rank = max(x.ndim, len(wanted))
    x = x.reshape((1,) * (rank - x.ndim) + x.shape)
    full = extents(list(map(max, x.shape, (1,) * (rank - len(wanted)) + wanted)), x.itemsize)
    covered = tuple(n if have == 1 else have for have, n in zip(x.shape, full, strict=True))
    if covered == full:
        return np.broadcast_to(x, full)
    result = np.zeros(full, x.dtype)
    result[tuple(map(slice, covered))] = x
    return result


@op("tileTensor:withMultiplier:")
def tile(x: Array, multiplier: Integers) -> Array:
    require(len(multiplier) == x.ndim, "B1", f"{multiplier} is no multiplier for rank {x.ndim}")
    check_size([n * m for n, m in zip(x.shape, multiplier, strict=True)], x.itemsize)
    return np.tile(x, multiplier)


@op("tileGradientWithIncomingGradientTensor:sourceTensor:withMultiplier:")
def tile_gradient(gradient: Array, source: Array, multiplier: Integers) -> Array:
    require(set(multiplier) <= {1}, "B30", "the tile gradient reads past its input")
    same_shape(gradient.shape, source.shape, "the gradient", "B13")
    return gradient


@op("concatTensors:dimension:", "concatTensors:dimension:interleave:")
def concat(tensors: list[Array], axis: int, interleave: bool = False) -> Array:
    require(tensors, "B2", "there is nothing to join")
    one_type(*tensors)
    first = tensors[0]
    axis = axis_in(axis, first.ndim)
    for x in tensors:
        wanted = list(first.shape)
        if x.ndim == first.ndim and not interleave:
            wanted[axis] = x.shape[axis]
        same_shape(x.shape, wanted, "an operand", "B23")
    if not interleave:
        return np.concatenate(tensors, axis)
    return np.stack(tensors, axis + 1).reshape(*first.shape[:axis], -1, *first.shape[axis + 1 :])


@op("concatTensor:withTensor:dimension:")
def concat_pair(first: Array, second: Array, axis: int) -> Array:
    return concat([first, second], axis)


@op("stackTensors:axis:")
def stack(tensors: list[Array], axis: int) -> Array:
    return concat([expand_axis(x, axis) for x in tensors], axis)


@op("splitTensor:splitSizes:axis:", "splitTensor:splitSizesTensor:axis:")
def split(x: Array, sizes: Integers, axis: int) -> list[Array]:
    sizes, axis = integers(sizes), axis_in(axis, x.ndim)
    require(min(sizes, default=0) > 0, "B5", f"split sizes {sizes} are not all positive")
    require(sum(sizes) == x.shape[axis], "B2", f"sizes {sizes} do not sum to {x.shape[axis]}")
    return np.split(x, np.cumsum(sizes[:-1], dtype=int), axis)


@op("splitTensor:numSplits:axis:")
def split_evenly(x: Array, count: int, axis: int) -> list[Array]:
    extent = x.shape[axis_in(axis, x.ndim)]
    require(0 < count <= extent, "B5", f"{extent} cannot be split in {count}")
    size = -(-extent // count)  # B63
    return split(x, [size] * (count - 1) + [extent - size * (count - 1)], axis)


@op("castTensor:toType:")
def cast(x: Array, dtype: np.dtype) -> Array:
    if x.dtype == np.uint8 and kind(dtype) == "f" and macos() < (15, 0):
        x = x.view(np.int8)  # B48: no version is known to have mended this
    return converted(x, dtype)


@op("reinterpretCastTensor:toType:")
def reinterpret(x: Array, dtype: np.dtype) -> Array:
    """The last extent takes up any change in item size."""
    require(x.ndim, "B138", "a tensor of rank 0 is reinterpreted")
    if dtype.itemsize == x.itemsize:
        return x.view(dtype)
    fits = x.ndim and x.shape[-1] * x.itemsize % dtype.itemsize == 0
    require(fits and kind(dtype) != "b", "B1", f"rows of {x.shape} {x.dtype} are no {dtype} rows")
    return np.ascontiguousarray(x).view(dtype)


@op("shapeOfTensor:")
def shape_of(x: Array) -> Array:
    return np.array(x.shape, np.int32)


@op(
    "coordinateAlongAxis:withShape:",
    "coordinateAlongAxis:withShapeTensor:",
    "coordinateAlongAxisTensor:withShape:",
    "coordinateAlongAxisTensor:withShapeTensor:",
)
def coordinate(axis: Integer, shape: Integers) -> Array:
    shape = extents(shape, 4)
    axis = axis_in(axis, len(shape))
    return np.broadcast_to(along(np.arange(shape[axis], dtype=np.int32), axis, len(shape)), shape)


@op("nonZeroIndicesOfTensor:", may_be_empty=True)
def non_zero(x: Array) -> Array:
    return np.argwhere(x.astype(bool)).astype(np.int32)


def _block_axes(
    rank: int, spatial: Integers, batch: Integer, blocks: Integers
) -> tuple[tuple[int, ...], list[int]]:
    """The batch axis followed by the spatial ones, and a block size for each of the latter."""
    axes, sizes = axes_in([integer(batch), *integers(spatial)], rank), integers(blocks)
    fits = len(sizes) == len(axes) - 1 and min(sizes, default=0) > 0
    require(fits, "B1", f"blocks {sizes} do not suit axes {axes[1:]}")
    return axes, sizes


def _block_order(count: int, rank: int, pixel_shuffle: bool) -> list[int]:
    """Permutes (batch, outer 0, block 0, outer 1, ...) so that blocks adjoin the batch (B66)."""
    blocks, outer = range(2, 2 * count + 1, 2), range(1, 2 * count, 2)
    front = [0, *blocks] if pixel_shuffle else [*blocks, 0]
    return [*front, *outer, *range(2 * count + 1, rank)]


@op(
    "spaceToBatchTensor:spatialAxes:batchAxis:blockDimensions:usePixelShuffleOrder:",
    "spaceToBatchTensor:spatialAxesTensor:batchAxisTensor:blockDimensionsTensor:"
    "usePixelShuffleOrder:",
)
def space_to_batch(
    x: Array, spatial: Integers, batch: Integer, blocks: Integers, pixel_shuffle: bool
) -> Array:
    axes, sizes = _block_axes(x.ndim, spatial, batch, blocks)
    x = np.moveaxis(x, axes, range(len(axes)))
    space, rest = x.shape[1 : len(axes)], x.shape[len(axes) :]
    outer, left = np.divmod(space, sizes)
    require(not left.any(), "B1", f"blocks {sizes} do not divide {space}")
    x = x.reshape(len(x), *np.column_stack([outer, sizes]).flat, *rest)
    x = x.transpose(_block_order(len(sizes), x.ndim, pixel_shuffle))
    return np.moveaxis(x.reshape(-1, *outer, *rest), range(len(axes)), axes)


@op(
    "batchToSpaceTensor:spatialAxes:batchAxis:blockDimensions:usePixelShuffleOrder:",
    "batchToSpaceTensor:spatialAxesTensor:batchAxisTensor:blockDimensionsTensor:"
    "usePixelShuffleOrder:",
)
def batch_to_space(
    x: Array, spatial: Integers, batch: Integer, blocks: Integers, pixel_shuffle: bool
) -> Array:
    axes, sizes = _block_axes(x.ndim, spatial, batch, blocks)
    x = np.moveaxis(x, axes, range(len(axes)))
    space, rest = x.shape[1 : len(axes)], x.shape[len(axes) :]
    count, left = divmod(len(x), math.prod(sizes))
    require(not left, "B1", f"blocks {sizes} do not divide {len(x)}")
    x = x.reshape(*([count, *sizes] if pixel_shuffle else [*sizes, count]), *space, *rest)
    x = x.transpose(np.argsort(_block_order(len(sizes), x.ndim, pixel_shuffle)))
    return np.moveaxis(x.reshape(count, *np.multiply(space, sizes), *rest), range(len(axes)), axes)


def _planar_blocks(
    width: Integer, height: Integer, depth: Integer, size: int, pixel_shuffle: bool
) -> tuple[list[int], int, list[int], bool]:
    axes = [integer(axis) for axis in (height, width, depth)]
    require(min(axes) >= 0, "B19", f"axes {axes} must not be negative")
    return axes[:2], axes[2], [size, size], pixel_shuffle


_PLANAR_FORMS = (
    "2DTensor:widthAxis:heightAxis:depthAxis:blockSize:usePixelShuffleOrder:",
    "2DTensor:widthAxisTensor:heightAxisTensor:depthAxisTensor:blockSize:usePixelShuffleOrder:",
)


@op(*("spaceToDepth" + form for form in _PLANAR_FORMS))
def space_to_depth(x: Array, *arguments: Integer) -> Array:
    return space_to_batch(x, *_planar_blocks(*arguments))


@op(*("depthToSpace" + form for form in _PLANAR_FORMS))
def depth_to_space(x: Array, *arguments: Integer) -> Array:
    return batch_to_space(x, *_planar_blocks(*arguments))
