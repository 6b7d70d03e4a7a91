"""Small integer tensors, such as shapes, whose elements are followed one by one.

Exporters spend most of their nodes on arithmetic with shapes. Working it out here records no ops
for it, and keeps the known extents known beside those that only a run can tell.
"""

from __future__ import annotations

import functools
from collections.abc import Collection
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._base.types import DType
from .._graph.extent import Extent
from .._graph.graph import Graph
from .._graph.promotion import as_tensor
from .._graph.record import OUTPUT_STRIDE, LooseNode
from .._graph.tensor import Tensor

MAX_INTEGERS = 64
RANGES = {"bool": (0, 1), "int32": (-(2**31), 2**31 - 1), "int64": (-(2**63), 2**63 - 1)}


class Integers(Tensor):
    """`items` has Python's integers and `Extent`s. It is recorded only if an op reads it.

    Its type is one of `RANGES`, or float32 for extents that were cast to that.
    """

    def __init__(self, items: NDArray[Any], dtype: str, graph: Graph | None = None) -> None:
        is_constant = graph is None or all(type(item) is int for item in items.flat)
        self.items, self._graph = items, None if is_constant else graph
        self._type, self._feed, self.name = (dtype, list(items.shape)), None, None

    @functools.cached_property
    def _value(self) -> int:  # type: ignore[override]
        if self._graph is None:
            return 0
        whole = as_tensor(self.items.ravel().tolist() if self.items.ndim else self.items.item())
        whole = whole.reshape(self.items.shape) if self.items.ndim > 1 else whole
        return self._graph._adopt(as_tensor(whole, self.dtype))._value

    @functools.cached_property
    def _loose(self) -> LooseNode | None:  # type: ignore[override]
        return as_tensor(self.array())._loose if self._graph is None else None

    def array(self) -> NDArray[Any]:
        """The contents of a constant one."""
        return self.items.astype(self.dtype.dtype)


def can_follow(dtype: DType, size: int) -> bool:
    """Whether a tensor of this type and size may become `Integers`."""
    return dtype.name in RANGES and type(size) is int and size <= MAX_INTEGERS


def integers_of(array: NDArray[Any]) -> Integers:
    """A constant."""
    return Integers(array.astype(np.int64).astype(object), array.dtype.name)


def objects(items: Any) -> NDArray[Any]:
    """An integer, a list of them or an array, as an array of objects."""
    return items if type(items) is np.ndarray else np.array(items, object)


def elements_of(tensor: Tensor) -> list[Any]:
    """Each element as a size."""
    if isinstance(tensor, Integers):
        return tensor.items.ravel().tolist()  # type: ignore[no-any-return]
    flat = as_tensor(tensor, "int64").copy()
    if flat.shape.rank == 0:
        return [Extent(flat.copy)]
    flat = flat if flat.shape.rank == 1 else flat.ravel()
    return [Extent(flat.__getitem__, index) for index in range(len(flat))]


def follows_from_shapes(tensor: Tensor, feeds: Collection[int] = ()) -> bool:
    """Whether its contents depend only on constants, on shapes, and on the placeholders `feeds`."""
    if isinstance(tensor, Integers):
        return True
    if tensor.graph is None:
        return False
    nodes, pending, seen = tensor.graph._nodes, [tensor._value], set(feeds)
    while pending:
        if (index := pending.pop() % OUTPUT_STRIDE) not in seen:
            seen.add(index)
            node = nodes.node(index)
            if node.op in ("placeholder", "variable", "parameter"):
                return False
            if node.op not in ("shape", "extent"):
                pending += node.inputs
    return True


def placeholders_under(tensor: Tensor) -> set[int]:
    """Those on whose contents or shapes a tensor of a graph depends."""
    assert tensor.graph is not None
    nodes, pending, seen, found = tensor.graph._nodes, [tensor._value], set(), set()
    while pending:
        if (index := pending.pop() % OUTPUT_STRIDE) not in seen:
            seen.add(index)
            node = nodes.node(index)
            pending += [*node.inputs, *(value for _, _, value in node.sizes)]
            if node.op == "placeholder":
                found.add(index)
    return found
