"""Gathers, scatters, one-hot and sparse tensors. No index is ever an error (B52)."""

import numpy as np

from .arithmetic import truncating_divide
from .descriptors import Descriptor
from .operands import (
    Array,
    Integer,
    Integers,
    along,
    axis_in,
    converted,
    extents,
    kind,
    limits,
    narrowed,
    one_type,
    same_shape,
    widened,
)
from .registry import check_size, macos, op, require

Shape = tuple[int, ...]
# One array for each leading axis of the indexed tensor; they broadcast together.
Coordinates = list[Array]

_FLOAT32 = np.dtype(np.float32)
_COMBINE = {
    "Add": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "Div": np.divide,
    "Min": np.fmin,
    "Max": np.fmax,
}


def _as_indices(indices: Array) -> Array:
    one_type(indices, kinds="i")
    return indices.astype(np.int64)


def _grid(shape: Shape, rank: int) -> Coordinates:
    return [along(np.arange(extent), axis, rank) for axis, extent in enumerate(shape)]


def _inside(coordinates: Coordinates, shape: Shape) -> Array:
    inside = np.array(True)
    for positions, extent in zip(coordinates, shape, strict=False):
        inside = inside & (positions >= 0) & (positions < extent)
    return inside


def _along_axis(shape: Shape, axis: Integer, indices: Array) -> Coordinates:
    axis = axis_in(axis, len(shape))
    extent = indices.shape[axis : axis + 1]
    same_shape(indices.shape, shape[:axis] + extent + shape[axis + 1 :], "the indices", "B24")
    coordinates = _grid(indices.shape, indices.ndim)
    coordinates[axis] = _as_indices(indices)
    return coordinates


def _by_last_axis(shape: Shape, indices: Array, batch: int) -> Coordinates:
    fits = 0 <= batch < indices.ndim and batch + indices.shape[-1] <= len(shape)
    require(fits, "B1", f"indices {indices.shape} with {batch} batch axes do not suit {shape}")
    same_shape(indices.shape[:batch], shape[:batch], "the batch of indices")
    return _grid(shape[:batch], indices.ndim - 1) + list(np.moveaxis(_as_indices(indices), -1, 0))


def _rounded(x: Array) -> Array:
    """B121: what is gathered or stored passes through float32, if it is a wide integer."""
    is_wide = kind(x.dtype) == "i" and x.itemsize >= 4
    return converted(x.astype(np.float32), x.dtype) if is_wide else x


def _read(x: Array, coordinates: Coordinates) -> Array:
    """Zeros where out of range: documented along an axis, unrecorded for gatherND."""
    inside = _inside(coordinates, x.shape)
    result = np.array(x[tuple(np.where(inside, c, 0) for c in coordinates)])
    result[~inside] = 0
    return _rounded(result)


def scatter_into(data: Array, coordinates: Coordinates, updates: Array, mode: str) -> Array:
    """A copy of `data` with the updates that are in range applied."""
    dtype = one_type(data, updates, kinds="bifc" if mode == "Set" else "if")
    if mode in ("Min", "Max") and kind(dtype) == "i":
        widest = 4 if macos() >= (15, 0) else 2
        require(dtype.itemsize <= widest, "B18", f"there is no {mode} scatter of {dtype}")
    inside = _inside(coordinates, data.shape)
    same_shape(updates.shape, inside.shape + data.shape[len(coordinates) :], "the updates", "B24")
    targets = tuple(np.broadcast_to(c, inside.shape)[inside] for c in coordinates)
    values = updates[inside]
    if mode == "Set":
        # The winner of a collision is unspecified: here the first, where NumPy has the last.
        result = data.copy()
        if kind(dtype) != "b":  # B121: bool is left as it was
            result[tuple(t[::-1].copy() for t in targets)] = _rounded(values[::-1].copy())
        return result
    result = widened(data).copy()
    if mode == "Div" and kind(dtype) == "i":
        divisors = np.ones_like(result)
        np.multiply.at(divisors, targets, values)
        return truncating_divide(result, divisors)
    _COMBINE[mode].at(result, targets, widened(values))
    return narrowed(result, dtype)


def _blank(shape: Integers, dtype: np.dtype, mode: str) -> Array:
    """What a scatter without data starts from (B53)."""
    start = int(mode in ("Mul", "Div"))
    if mode in ("Min", "Max") and kind(dtype) != "c":
        start = limits(dtype)[mode == "Min"]
    return np.full(extents(shape, dtype.itemsize), start, dtype)


@op("gatherWithUpdatesTensor:indicesTensor:axis:batchDimensions:")
def gather(x: Array, indices: Array, axis: int, batch: int) -> Array:
    axis = axis_in(axis, x.ndim)
    require(0 <= batch <= axis, "B19", f"{batch} batch axes reach past axis {axis}")
    same_shape(indices.shape[:batch], x.shape[:batch], "the batch of indices")
    picked = x.shape[:axis] + indices.shape[batch:]
    check_size(picked + x.shape[axis + 1 :], x.itemsize)
    rows = _as_indices(indices)
    rows = np.where((rows >= 0) & (rows < x.shape[axis]), rows, 0)  # B52: the first row
    rows = np.expand_dims(rows, tuple(range(batch, axis)))
    return _rounded(x[(*_grid(x.shape[:axis], len(picked)), rows)])


@op(*(f"gatherAlong{a}:withUpdatesTensor:indicesTensor:" for a in ("Axis", "AxisTensor")))
def gather_along_axis(axis: Integer, x: Array, indices: Array) -> Array:
    return _read(x, _along_axis(x.shape, axis, indices))


@op("gatherNDWithUpdatesTensor:indicesTensor:batchDimensions:")
def gather_nd(x: Array, indices: Array, batch: int) -> Array:
    return _read(x, _by_last_axis(x.shape, indices, batch))


@op(
    "scatterAlongAxis:withDataTensor:updatesTensor:indicesTensor:mode:",
    "scatterAlongAxisTensor:withDataTensor:updatesTensor:indicesTensor:mode:",
)
def scatter_along_axis(
    axis: Integer, data: Array, updates: Array, indices: Array, mode: str
) -> Array:
    return scatter_into(data, _along_axis(data.shape, axis, indices), updates, mode)


@op(
    "scatterAlongAxis:withUpdatesTensor:indicesTensor:shape:mode:",
    "scatterAlongAxisTensor:withUpdatesTensor:indicesTensor:shape:mode:",
)
def scatter_along_axis_anew(
    axis: Integer, updates: Array, indices: Array, shape: Integers, mode: str
) -> Array:
    return scatter_along_axis(axis, _blank(shape, updates.dtype, mode), updates, indices, mode)


@op("scatterNDWithDataTensor:updatesTensor:indicesTensor:batchDimensions:mode:")
def scatter_nd(data: Array, updates: Array, indices: Array, batch: int, mode: str) -> Array:
    return scatter_into(data, _by_last_axis(data.shape, indices, batch), updates, mode)


@op(
    "scatterNDWithUpdatesTensor:indicesTensor:shape:batchDimensions:",
    "scatterNDWithUpdatesTensor:indicesTensor:shape:batchDimensions:mode:",
)
def scatter_nd_anew(
    updates: Array, indices: Array, shape: Integers, batch: int, mode: str = "Add"
) -> Array:
    return scatter_nd(_blank(shape, updates.dtype, mode), updates, indices, batch, mode)


@op("scatterWithDataTensor:updatesTensor:indicesTensor:axis:mode:")
def scatter(data: Array, updates: Array, indices: Array, axis: int, mode: str) -> Array:
    axis = axis_in(axis, data.ndim)
    require(indices.ndim == 1, "B1", f"scatter indices have rank {indices.ndim}, not 1")
    coordinates = [*_grid(data.shape[:axis], axis + 1), _as_indices(indices)]
    return scatter_into(data, coordinates, updates, mode)


@op("scatterWithUpdatesTensor:indicesTensor:shape:axis:mode:")
def scatter_anew(updates: Array, indices: Array, shape: Integers, axis: int, mode: str) -> Array:
    return scatter(_blank(shape, updates.dtype, mode), updates, indices, axis, mode)


_ONE_HOT_TAILS = ("", "dataType:", "dataType:onValue:offValue:")


@op(*(f"oneHotWithIndicesTensor:depth:axis:{tail}" for tail in _ONE_HOT_TAILS))
def one_hot(
    indices: Array, depth: int, axis: int, dtype: np.dtype = _FLOAT32, on: float = 1, off: float = 0
) -> Array:
    axis = axis_in(axis, indices.ndim + 1)
    check_size((*indices.shape, depth), dtype.itemsize)
    classes = along(np.arange(depth), axis, indices.ndim + 1)
    is_hot = np.expand_dims(_as_indices(indices), axis) == classes
    return np.where(is_hot, converted(float(on), dtype), converted(float(off), dtype))


@op(*(f"oneHotWithIndicesTensor:depth:{tail}" for tail in _ONE_HOT_TAILS))
def one_hot_last(indices: Array, depth: int, *options: np.dtype | float) -> Array:
    return one_hot(indices, depth, -1, *options)


@op("sparseTensorWithType:tensors:shape:dataType:")
def sparse(storage: str, tensors: list[Array], shape: Integers, dtype: np.dtype) -> Array:
    """The dense equal of a sparse matrix. That COO lists its rows first is unrecorded."""
    shape = extents(shape, dtype.itemsize)
    require(len(tensors) == 3 and len(shape) == 2, "B1", "a sparse matrix takes three tensors")
    values, first, second = tensors[0], _as_indices(tensors[1]), _as_indices(tensors[2])
    same_shape(first.shape, (values.size,), "the index tensor")
    if storage == "COO":
        same_shape(second.shape, first.shape, "the second index tensor")
    else:
        same_shape(second.shape, (shape[storage == "CSC"] + 1,), "the tensor of starts")
        second = np.searchsorted(second, np.arange(values.size), "right") - 1
    coordinates = [second, first] if storage == "CSR" else [first, second]
    return scatter_into(np.zeros(shape, dtype), coordinates, values, "Add")


@op("sparseTensorWithDescriptor:tensors:shape:")
def described_sparse(descriptor: Descriptor, tensors: list[Array], shape: Integers) -> Array:
    return sparse(descriptor.sparseStorageType, tensors, shape, descriptor.dataType)
