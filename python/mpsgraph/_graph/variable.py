"""Variables, and the operations that assign them."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .. import _core
from .._runtime import feeding
from .extent import Extent
from .record import record
from .tensor import NativeType, Tensor

if TYPE_CHECKING:
    from .graph import Graph


@dataclass(frozen=True, eq=False, repr=False)
class Operation:
    """An assignment. It happens in runs that list it in `operations` or that read `after` it."""

    variable: Variable
    _assigned: Tensor

    def __repr__(self) -> str:
        return f"<Operation assigning {self.variable.name!r}>"


def as_operations(given: Operation | Iterable[Operation] | None) -> list[Operation]:
    """One operation, several or none, as a list."""
    if given is None:
        return []
    operations: list[Any] = (
        list(given) if isinstance(given, Iterable) and not isinstance(given, Tensor) else [given]
    )
    for operation in operations:
        if not isinstance(operation, Operation):
            raise TypeError(f"expected an Operation, as variable.assign() gives, not {operation!r}")
    return operations


class Declaration(NamedTuple):
    """What a graph keeps of a variable."""

    state: _core.VariableState
    value: int
    type: NativeType


class Variable(Tensor):
    """A tensor that keeps its value between runs. Make one with `Graph.variable`.

    As a tensor it has the value from the start of the run.
    """

    _graph: Graph
    name: str

    def __init__(self, graph: Graph, name: str, declaration: Declaration) -> None:
        self._state = declaration.state
        super().__init__(graph, declaration.value, declaration.type, name)

    def _become(self, other: Tensor) -> None:
        raise TypeError(
            f"variable {self.name!r} cannot be changed in place; change variable.read() and give "
            "that to variable.assign()"
        )

    def _operand(self, value: Any) -> feeding.Operand:
        operand = feeding.as_feed(value, self.dtype, f"variable {self.name!r}")
        operand = feeding.spread(operand, tuple(self.shape))
        shape = operand.shape if isinstance(operand, np.ndarray) else tuple(operand._shape)
        if shape != self.shape:
            raise ValueError(f"variable {self.name!r} has shape {self.shape}, not {shape}")
        return operand

    @property
    def value(self) -> NDArray[Any]:
        """A copy of the value after all committed runs. Setting it waits for those runs too."""
        copy = np.empty(tuple(self.shape), self.dtype.dtype)
        self._state.read(copy)
        return copy

    @value.setter
    def value(self, value: Any) -> None:
        self._state.write(self._operand(value))

    def assign(self, value: Any, name: str | None = None) -> Operation:
        """An operation that gives it a new value, of the same shape and type, as a run ends."""
        return self._assign(value, name)

    def _assign(self, value: Any, name: str | None = None, **attrs: Any) -> Operation:
        if isinstance(value, Extent):
            value = record("cast", [value.tensor], dtype=self.dtype)
        elif not isinstance(value, Tensor):
            operand = self._operand(value)
            value = self._graph.constant(
                operand if isinstance(operand, np.ndarray) else feeding.to_numpy(operand),
                self.dtype,
            )
        return Operation(self, record("assign", [self, value], name, **attrs))

    def read(self, after: Operation | Iterable[Operation] | None = None) -> Tensor:
        """Its value at the start of the run, or as `after` assigns it.

        A run that needs the result also performs the operations in `after`.
        """
        operations = as_operations(after)
        own = [operation._assigned for operation in operations if operation.variable is self]
        value = own[-1] if own else self
        others = [op._assigned for op in operations if op._assigned is not value]
        return record("after", [value, *others]) if others else value.copy()
