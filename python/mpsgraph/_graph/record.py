"""Adds nodes to graphs. Every op function ends here."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from .. import _core
from .._base.callers import call_site as call_site
from .._base.types import DType
from .extent import Extent
from .scope import OPEN_SCOPES
from .tensor import NativeType, Tensor

if TYPE_CHECKING:
    from .graph import Graph

# In an attribute: "a tensor supplies this integer".
DEFERRED = -(2**63)
# A value's key is its node, plus this times its position among the node's outputs.
OUTPUT_STRIDE = 2**32
# As the native ErrorKind numbers them.
_RUN_ERRORS: dict[type, int] = {
    TypeError: 0,
    ValueError: 1,
    IndexError: 2,
    OverflowError: 4,
    np.linalg.LinAlgError: 11,
}

_AS_THEY_ARE, _FLOATS, _BOOLS = (str, _core.Payload), (float, np.floating), (bool, np.bool_)


class LooseNode:
    """A node made from no graph's tensors, as `mg.ones(3)` is. A graph adopts it on first use."""

    def __init__(
        self, needs: Sequence[Tensor], record: Callable[[Graph, Sequence[Tensor]], int]
    ) -> None:
        self.needs = needs
        # Records it in a graph, given `needs` there, and returns its first output's value.
        self.record = record


def _convert(
    op: str, attrs: dict[str, Any]
) -> tuple[dict[str, Any], list[tuple[str, int, Tensor]]]:
    sizes = []

    def integer(attr: str, position: int, value: Any) -> int:
        if type(value) is int and value > DEFERRED:
            return value
        if isinstance(value, Extent | Tensor):
            sizes.append((attr, position, value.tensor if isinstance(value, Extent) else value))
            return DEFERRED
        try:
            return max(operator.index(value), DEFERRED + 1)
        except TypeError:
            raise TypeError(f"{op}: {attr!r} takes integers, not {value!r}") from None

    converted: dict[str, Any] = {}
    for attr, value in attrs.items():
        if isinstance(value, _AS_THEY_ARE):
            converted[attr] = value
        elif isinstance(value, DType):
            converted[attr] = value.name
        elif isinstance(value, _FLOATS):
            converted[attr] = float(value)
        elif isinstance(value, _BOOLS):
            converted[attr] = int(value)
        elif isinstance(value, Iterable) and getattr(value, "ndim", 1) > 0:
            converted[attr] = [integer(attr, i, element) for i, element in enumerate(value)]
        elif value is not None:
            converted[attr] = integer(attr, 0, value)
    return converted, sizes


def graph_of(tensors: Iterable[Tensor]) -> Graph | None:
    """The graph of the first tensor that has one."""
    for tensor in tensors:
        if tensor._graph is not None:
            return tensor._graph
    return None


def _add(
    op: str,
    attrs: dict[str, Any],
    sizes: list[tuple[str, int, Tensor]],
    origin: tuple[str, str, str],
    graph: Graph,
    needs: Sequence[Tensor],
) -> tuple[int, list[Any]]:
    """`needs` has the inputs and then the sizes."""
    values = [t._value if t._graph is graph else graph._adopt(t)._value for t in needs]
    for scope in OPEN_SCOPES.get():
        scope.first_node(graph)
    deferred = [(*size[:2], values.pop(i - len(sizes))) for i, size in enumerate(sizes)]
    return graph._add_node(op, values, attrs, deferred, origin)


def record_many(
    op: str,
    inputs: Sequence[Tensor],
    name: str | None = None,
    /,
    *,
    graph: Graph | None = None,
    line: str | None = None,
    **attrs: Any,
) -> list[Tensor]:
    """Checks and adds one node, and returns its outputs.

    An attribute of None is left out. An integer in one may be an `Extent` or a scalar tensor.
    `line` takes the place of the caller's.
    """
    if name is not None and not isinstance(name, str):
        raise TypeError(f"{op}: a name is a string, not {name!r}")
    if name and not name.isascii() and name.encode(errors="replace").decode() != name:
        raise ValueError(f"{op}: the name {name!r} is not valid Unicode")
    function, source = call_site(op)
    origin = (function, name or "", source if line is None else line)
    converted, sizes = _convert(function, attrs) if attrs else (attrs, [])
    needs = [*inputs, *(size for _, _, size in sizes)] if sizes else inputs
    graph = graph_of(needs) if graph is None else graph
    if graph is None:
        add = functools.partial(_add, op, converted, sizes, origin)
        loose = LooseNode([tensor.copy() for tensor in needs], lambda *args: add(*args)[0])
        first, types = 0, _core.infer(op, [tensor._type for tensor in inputs], converted, origin)
    else:
        for tensor in needs:
            if tensor._graph is not graph and tensor._graph is not None:
                raise ValueError(f"{function}: the tensors belong to different graphs")
        loose = None
        first, types = _add(op, converted, sizes, origin, graph, needs)
    if len(types) == 1:
        return [Tensor(graph, first, types[0], name, loose)]
    return [Tensor(graph, first + i * OUTPUT_STRIDE, t, name, loose) for i, t in enumerate(types)]


def record(op: str, inputs: Sequence[Tensor], name: str | None = None, /, **attrs: Any) -> Tensor:
    """`record_many` for an op with one output."""
    return record_many(op, inputs, name, **attrs)[0]


def checked(x: Tensor, bad: Tensor | bool, error: type[Exception], message: str) -> Tensor:
    """`x`, but `error` is raised, now or by the run, if any of `bad` is true."""
    if isinstance(bad, Extent):
        bad = bad.tensor != 0
    if isinstance(bad, Tensor):
        return record("check", [x, bad], kind=_RUN_ERRORS[error], message=message)
    if bad:
        raise error(message)
    return x


def loose_tensors(types: Sequence[NativeType], make: Callable[[Graph], Tensor]) -> list[Tensor]:
    """The outputs of the node that `make` records, in whichever graph comes to use them."""
    loose = LooseNode([], lambda graph, _: make(graph)._value)
    return [Tensor(None, i * OUTPUT_STRIDE, kind, None, loose) for i, kind in enumerate(types)]
