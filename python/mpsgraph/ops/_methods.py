"""Gives `Tensor` the operators and methods that it declares."""

# mypy: disable-error-code="method-assign"
from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from .._graph.extent import Extent
from .._graph.record import record
from .._graph.tensor import IndexMode, Tensor, TensorLike
from . import (
    arrangement,
    diagonals,
    elementwise,
    gather,
    logic,
    products,
    reduction,
    scans,
    searching,
    shapes,
    sorting,
)
from ._compose import finished
from ._indexing import get_item, with_item
from ._quantized import QuantizedMatrix

_Result = TypeVar("_Result")


def _reflected(op: Callable[[Any, Any], _Result]) -> Callable[[Any, Any], _Result]:
    return lambda self, other: op(other, self)


def _equality(op: Callable[[Any, Any], Tensor]) -> Callable[[Tensor, object], Tensor]:
    return lambda self, other: (
        NotImplemented if other is None or isinstance(other, str) else op(self, other)
    )


def _extent(self: Tensor, axis: int) -> int:
    tensor = self.copy()
    extent = Extent(lambda: record("extent", [tensor], axis=axis), is_size=True)
    extent.source = tensor, axis
    return extent


def _size(self: Tensor) -> int:
    if self._type[1] is not None:
        return math.prod(self.shape)
    return Extent(lambda x: reduction.prod(shapes.shape(x)), self.copy(), is_size=True)


def _spread(arguments: tuple[Any, ...]) -> Any:
    return arguments[0] if len(arguments) == 1 else arguments


def reshape(self: Tensor, *shape: Any, name: str | None = None) -> Tensor:
    """See `mpsgraph.reshape`."""
    return shapes.reshape(self, _spread(shape), name=name)


def transpose(self: Tensor, *axes: Any, name: str | None = None) -> Tensor:
    """See `mpsgraph.transpose`."""
    return shapes.transpose(self, _spread(axes) if axes else None, name=name)


def sort(
    self: Tensor, axis: int = -1, kind: str | None = None, *, stable: bool | None = None
) -> None:
    """Makes this object name the sorted value. See `mpsgraph.sort`."""
    self._become(sorting.sort(self, axis, kind, stable=stable))


def partition(self: Tensor, kth: int | Sequence[int], axis: int = -1) -> None:
    """Makes this object name the partitioned value. See `mpsgraph.partition`."""
    self._become(sorting.partition(self, kth, axis))


def put(self: Tensor, indices: TensorLike, values: TensorLike, mode: IndexMode = "raise") -> None:
    """See `mpsgraph.put`."""
    gather.put(self, indices, values, mode)


def compress(
    self: Tensor,
    condition: TensorLike,
    axis: int | None = None,
    *,
    size: int | None = None,
    fill_value: Any = 0,
    name: str | None = None,
) -> Tensor:
    """See `mpsgraph.compress`."""
    return searching.compress(condition, self, axis, size=size, fill_value=fill_value, name=name)


Tensor.__add__, Tensor.__radd__ = elementwise.add, _reflected(elementwise.add)
Tensor.__sub__, Tensor.__rsub__ = elementwise.subtract, _reflected(elementwise.subtract)
Tensor.__mul__, Tensor.__rmul__ = elementwise.multiply, _reflected(elementwise.multiply)
Tensor.__truediv__, Tensor.__rtruediv__ = elementwise.divide, _reflected(elementwise.divide)
Tensor.__floordiv__, Tensor.__rfloordiv__ = (
    elementwise.floor_divide,
    _reflected(elementwise.floor_divide),
)
Tensor.__mod__, Tensor.__rmod__ = elementwise.remainder, _reflected(elementwise.remainder)
Tensor.__divmod__, Tensor.__rdivmod__ = elementwise.divmod, _reflected(elementwise.divmod)
Tensor.__pow__, Tensor.__rpow__ = elementwise.power, _reflected(elementwise.power)
Tensor.__matmul__, Tensor.__rmatmul__ = products.matmul, _reflected(products.matmul)
QuantizedMatrix._matmul = _reflected(products.matmul)
Tensor.__and__, Tensor.__rand__ = logic.bitwise_and, _reflected(logic.bitwise_and)
Tensor.__or__, Tensor.__ror__ = logic.bitwise_or, _reflected(logic.bitwise_or)  # type: ignore
Tensor.__xor__, Tensor.__rxor__ = logic.bitwise_xor, _reflected(logic.bitwise_xor)
Tensor.__lshift__, Tensor.__rlshift__ = logic.left_shift, _reflected(logic.left_shift)
Tensor.__rshift__, Tensor.__rrshift__ = logic.right_shift, _reflected(logic.right_shift)
Tensor.__lt__ = logic.less
Tensor.__le__ = logic.less_equal
Tensor.__gt__ = logic.greater
Tensor.__ge__ = logic.greater_equal
Tensor.__neg__ = elementwise.negative
Tensor.__pos__ = elementwise.positive
Tensor.__abs__ = elementwise.abs
Tensor.__invert__ = logic.invert
Tensor._real = elementwise.real
Tensor._imag = elementwise.imag
Tensor.__eq__, Tensor.__ne__ = _equality(logic.equal), _equality(logic.not_equal)
Tensor._extent, Tensor._size, Tensor._named = _extent, _size, finished
Tensor._get_item, Tensor._with_item = get_item, with_item

Tensor.all = reduction.all
Tensor.any = reduction.any
Tensor.argmax = reduction.argmax
Tensor.argmin = reduction.argmin
Tensor.argpartition = sorting.argpartition
Tensor.argsort = sorting.argsort
Tensor.astype = elementwise.astype
Tensor.choose = gather.choose
Tensor.clip = elementwise.clip
Tensor.compress = compress
Tensor.conj = elementwise.conjugate
Tensor.conjugate = elementwise.conjugate
Tensor.cumprod = scans.cumprod
Tensor.cumsum = scans.cumsum
Tensor.diagonal = diagonals.diagonal
Tensor.dot = products.dot
Tensor.flatten = shapes.ravel
Tensor.max = reduction.max
Tensor.mean = reduction.mean
Tensor.min = reduction.min
Tensor.nonzero = searching.nonzero
Tensor.partition = partition
Tensor.prod = reduction.prod
Tensor.put = put
Tensor.ravel = shapes.ravel
Tensor.repeat = arrangement.repeat
Tensor.reshape = reshape
Tensor.round = elementwise.round
Tensor.searchsorted = searching.searchsorted
Tensor.sort = sort
Tensor.squeeze = shapes.squeeze
Tensor.std = reduction.std
Tensor.sum = reduction.sum
Tensor.swapaxes = shapes.swapaxes
Tensor.take = gather.take
Tensor.trace = diagonals.trace
Tensor.transpose = transpose
Tensor.var = reduction.var
Tensor.view = elementwise.view
