"""Optimisers with PyTorch's update rules and defaults. Their state is variables of the graph."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

from ._base.types import DType, int64
from ._graph.promotion import as_tensor
from ._graph.record import record, record_many
from ._graph.tensor import Tensor
from .ops.autodiff import gradients
from .ops.elementwise import expm1, sqrt
from .ops.logic import where

if TYPE_CHECKING:
    from ._graph.variable import Operation, Variable

__all__ = ["SGD", "Adam", "AdamW", "Optimizer"]


class Optimizer(ABC):
    """Updates variables from their gradients, in 32 bits or more. `lr` may be a scalar tensor."""

    def __init__(self, lr: float | Tensor, weight_decay: float) -> None:
        self._require(isinstance(lr, Tensor) or lr >= 0, f"lr must not be negative, not {lr}")
        self._require(weight_decay >= 0, f"weight_decay must not be negative, not {weight_decay}")
        self.lr = lr
        self.weight_decay = weight_decay
        self._slots: dict[tuple[int, str], tuple[Variable, Variable]] = {}

    def minimize(
        self, loss: Tensor, variables: Variable | Iterable[Variable] | Mapping[str, Variable]
    ) -> list[Operation]:
        """The operations of one step; give them to a run as `operations=`."""
        if isinstance(variables, Tensor):  # iterating would give its rows
            variables = [variables]
        chosen = list(variables.values() if isinstance(variables, Mapping) else variables)
        return self.apply_gradients(zip(gradients(loss, chosen), chosen, strict=True))

    def apply_gradients(self, pairs: Iterable[tuple[Tensor, Variable]]) -> list[Operation]:
        """The operations of one step, from pairs of a gradient and its variable."""
        operations = []
        for gradient, variable in pairs:
            if not hasattr(variable, "assign") or variable.dtype.kind != "f":
                raise TypeError(f"{type(self).__name__} updates float variables, not {variable!r}")
            wide = variable.dtype.compute
            value, state = self._step(
                variable, as_tensor(variable, wide), as_tensor(gradient, wide)
            )
            operations += [variable.assign(as_tensor(value, variable.dtype)), *state]
        return operations

    @abstractmethod
    def _step(
        self, variable: Variable, value: Tensor, gradient: Tensor
    ) -> tuple[Tensor, list[Operation]]:
        """The variable's next value, and the updates of its state."""

    def _require(self, holds: bool, rule: str) -> None:
        if not holds:
            raise ValueError(f"{type(self).__name__}: {rule}")

    def _slot(self, owner: Variable, role: str, dtype: DType | None = None) -> Variable:
        """State of zeros, named after its owner: floats of its shape, or a scalar of `dtype`."""
        if (id(owner), role) not in self._slots:
            assert owner.graph is not None
            name = f"{owner.name}/{type(self).__name__.lower()}/{role}"
            while name in owner.graph._variables:
                name += "_"
            dtype, shape = (owner.dtype.compute, owner.shape) if dtype is None else (dtype, ())
            self._slots[id(owner), role] = owner, owner.graph.variable(0, dtype, shape, name)
        return self._slots[id(owner), role][1]

    def _decayed(self, gradient: Tensor, value: Tensor) -> Tensor:
        return gradient + self.weight_decay * value if self.weight_decay else gradient


class SGD(Optimizer):
    """Gradient descent, with optional momentum."""

    def __init__(
        self,
        lr: float | Tensor = 1e-3,
        momentum: float = 0,
        dampening: float = 0,
        weight_decay: float = 0,
        nesterov: bool = False,
    ) -> None:
        super().__init__(lr, weight_decay)
        self._require(momentum >= 0, f"momentum must not be negative, not {momentum}")
        self._require(
            not nesterov or (momentum > 0 and dampening == 0),
            "nesterov needs momentum, and no dampening",
        )
        self.momentum, self.dampening, self.nesterov = momentum, dampening, nesterov

    def _step(
        self, variable: Variable, value: Tensor, gradient: Tensor
    ) -> tuple[Tensor, list[Operation]]:
        gradient = self._decayed(gradient, value)
        state = []
        if self.momentum:
            velocity = self._slot(variable, "velocity")
            moved = self.momentum * velocity + (1 - self.dampening) * gradient
            if self.dampening:  # which spares the first step
                steps = self._slot(variable, "steps", int64)
                moved = where(steps == 0, gradient, moved)
                state.append(steps.assign(steps + 1))
            state.append(velocity.assign(moved))
            gradient = gradient + self.momentum * moved if self.nesterov else moved
        return record("sgd_update", [value, gradient, as_tensor(self.lr, value.dtype)]), state


class Adam(Optimizer):
    """Adam. `weight_decay` adds to the gradient."""

    def __init__(
        self,
        lr: float | Tensor = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
    ) -> None:
        super().__init__(lr, weight_decay)
        self._require(all(0 <= beta < 1 for beta in betas), f"betas must be in [0, 1), not {betas}")
        self._require(eps >= 0, f"eps must not be negative, not {eps}")
        self.betas, self.eps = betas, eps

    def _step(
        self, variable: Variable, value: Tensor, gradient: Tensor
    ) -> tuple[Tensor, list[Operation]]:
        return self._adam(variable, value, self._decayed(gradient, value))

    def _adam(
        self, variable: Variable, value: Tensor, gradient: Tensor
    ) -> tuple[Tensor, list[Operation]]:
        mean, square = self._slot(variable, "mean"), self._slot(variable, "square")
        steps = self._slot(variable, "steps", int64)
        # The corrections use the rounded betas that the averages do, so that the rounding cancels.
        betas = [float(value.dtype.dtype.type(beta)) for beta in self.betas]
        count, rate = as_tensor(steps + 1, value.dtype), as_tensor(self.lr, value.dtype)
        first, second = (-expm1(count * (math.log(b) if b else -math.inf)) for b in betas)
        scalars = [rate * sqrt(second) / first, *betas, self.eps * sqrt(second)]
        inputs = [value, gradient, mean, square, *(as_tensor(s, value.dtype) for s in scalars)]
        value, next_mean, next_square = record_many("adam_update", inputs)
        return value, [mean.assign(next_mean), square.assign(next_square), steps.assign(steps + 1)]


class AdamW(Adam):
    """Adam whose `weight_decay` shrinks the variable directly."""

    def __init__(
        self,
        lr: float | Tensor = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
    ) -> None:
        super().__init__(lr, betas, eps, weight_decay)

    def _step(
        self, variable: Variable, value: Tensor, gradient: Tensor
    ) -> tuple[Tensor, list[Operation]]:
        rate = as_tensor(self.lr, value.dtype) if isinstance(self.lr, Tensor) else self.lr
        return self._adam(variable, value * (1 - rate * self.weight_decay), gradient)
