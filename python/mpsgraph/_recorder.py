"""The recording half of a graph."""

from __future__ import annotations

import operator
import weakref
from typing import TYPE_CHECKING, Any, cast

from . import _core
from ._literals import literal, payload_of
from ._record import LooseNode, record
from ._tensor import Tensor
from ._types import DTypeLike, Shape, ShapeLike, as_dtype, float32

if TYPE_CHECKING:
    from ._graph import Graph


class Recorder:
    """Holds the nodes. `Graph` adds variables and running."""

    def __init__(self, seed: int | None = None) -> None:
        self._nodes = _core.Graph()
        self._seed = None if seed is None else operator.index(seed)
        self._placeholders: dict[str, int] = {}  # values by name
        self._adopted: weakref.WeakKeyDictionary[LooseNode, int] = weakref.WeakKeyDictionary()
        self._random_state: Tensor | None = None
        self._draw_count = 0

    def placeholder(
        self, shape: ShapeLike | None, dtype: DTypeLike = float32, name: str | None = None
    ) -> Tensor:
        """An input. An extent of -1 takes any size, and a shape of None any rank."""
        return self._placeholder(shape, dtype, name, None)

    def _placeholder(
        self, shape: ShapeLike | None, dtype: DTypeLike, name: str | None, line: str | None
    ) -> Tensor:
        if name in self._placeholders:
            raise ValueError(f"this graph already has a placeholder named {name!r}")
        extents = Shape(shape).dims
        tensor = record(
            "placeholder",
            [],
            name,
            graph=cast("Graph", self),
            line=line,
            dtype=as_dtype(dtype),
            shape=None if extents is None else [int(extent) for extent in extents],
        )
        tensor._feed = tensor._value
        if name is not None:
            self._placeholders[name] = tensor._value
        return tensor

    def constant(
        self,
        value: Any,
        dtype: DTypeLike | None = None,
        shape: ShapeLike | None = None,
        name: str | None = None,
    ) -> Tensor:
        """A copy of an array, of a scalar spread over `shape`, or of `bytes`.

        Without `dtype`, float64 becomes float32 and complex128 becomes complex64.
        """
        array = literal(value, dtype, shape)
        tensor = record("constant", [], name, graph=cast("Graph", self), value=payload_of(array))
        if shape is None or array.ndim > 0:
            return tensor
        return record("broadcast_to", [tensor], name, shape=Shape(shape))

    def dump(self) -> str:
        """The graph as text: each node's op, inputs, shapes, types and name."""
        return self._nodes.dump()

    def _repr_svg_(self) -> str:
        """How a notebook shows it."""
        from ._drawing import to_svg

        return to_svg(self._nodes)

    def _adopt(self, tensor: Tensor) -> Tensor:
        """The tensor in this graph, recording it first if it belongs to none."""
        if tensor._graph is self:
            return tensor
        if tensor._loose is None:
            raise ValueError(f"{tensor!r} belongs to another graph")
        graph = cast("Graph", self)
        pending = [tensor._loose]
        while pending:
            node = pending[-1]
            missing = [t._loose for t in node.needs if t._loose and t._loose not in self._adopted]
            if missing:
                pending += missing
                continue
            if node not in self._adopted:
                self._adopted[node] = node.record(graph, [self._adopted_as(t) for t in node.needs])
            pending.pop()
        return self._adopted_as(tensor)

    def _adopted_as(self, tensor: Tensor) -> Tensor:
        assert tensor._loose is not None
        value = self._adopted[tensor._loose] + tensor._value
        return Tensor(cast("Graph", self), value, tensor._type, tensor.name)
