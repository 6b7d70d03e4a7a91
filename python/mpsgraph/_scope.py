"""The branches and loop bodies that the current thread is recording."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ._graph import Graph
    from ._tensor import Tensor

# As in csrc/graph/extract.cpp. Checked here too, before Python runs out of stack.
MAX_NESTING = 64


class Scope:
    """A body need not show its graph until it records in it, so each graph's start is noted."""

    def __init__(self, iteration: Callable[[], Tensor] | None = None) -> None:
        self.first_nodes: dict[Graph, int] = {}
        # For a loop: gives the number of the iteration.
        self.iteration = iteration

    def first_node(self, graph: Graph) -> int:
        """Where the body begins in this graph."""
        if graph not in self.first_nodes:
            self.first_nodes[graph] = len(graph._nodes)
        return self.first_nodes[graph]


OPEN_SCOPES: ContextVar[tuple[Scope, ...]] = ContextVar("open_scopes", default=())


@contextmanager
def entered(scope: Scope) -> Iterator[None]:
    """What is recorded meanwhile belongs to the scope."""
    if len(OPEN_SCOPES.get()) >= MAX_NESTING:
        raise ValueError(f"branches and loops nest past the limit of {MAX_NESTING} levels")
    token = OPEN_SCOPES.set((*OPEN_SCOPES.get(), scope))
    try:
        yield
    finally:
        OPEN_SCOPES.reset(token)
