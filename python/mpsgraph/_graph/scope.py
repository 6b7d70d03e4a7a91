"""The branches and loop bodies that the current thread is recording."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .._base.types import DType
    from .graph import Graph
    from .tensor import Tensor

# As in csrc/graph/extract.cpp. Checked here too, before Python runs out of stack.
MAX_NESTING = 64


class LoopTypes:
    """The types that a loop's weak carries took, and those of the loops in its body, in order.

    A body that is recorded again starts its loops from these, or each level would double the work.
    """

    def __init__(self) -> None:
        self.carries: dict[int, DType] = {}
        self.inner: dict[Hashable, LoopTypes] = {}
        self.count = 0  # of inner loops, in this recording of the body

    @staticmethod
    def of_next_loop(kinds: tuple[object, ...]) -> LoopTypes:
        """For the loop that begins now, with carries of these kinds."""
        outer = next((s.types for s in reversed(OPEN_SCOPES.get()) if s.types), LoopTypes())
        outer.count += 1
        return outer.inner.setdefault((outer.count, kinds), LoopTypes())


class Scope:
    """A body need not show its graph until it records in it, so each graph's start is noted."""

    def __init__(
        self, iteration: Callable[[], Tensor] | None = None, types: LoopTypes | None = None
    ) -> None:
        self.first_nodes: dict[Graph, int] = {}
        # For a loop: gives the number of the iteration.
        self.iteration = iteration
        self.types = types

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
