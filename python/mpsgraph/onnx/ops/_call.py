"""What a converter gets besides its inputs. An input that the model leaves out is None."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from ..._base.types import DType, as_dtype, float32, float64
from ..._graph.graph import Graph
from ..._graph.scope import OPEN_SCOPES
from ..._graph.tensor import Tensor
from ...ops._compose import is_known
from .._integers import Integers, elements_of

CONVERTERS: dict[str, Callable[..., Any]] = {}
Converter = TypeVar("Converter", bound=Callable[..., Any])


def converts(*names: str) -> Callable[[Converter], Converter]:
    """Registers the converter of these ops."""

    def register(converter: Converter) -> Converter:
        CONVERTERS.update(dict.fromkeys(names, converter))
        return converter

    return register


@dataclass(frozen=True)
class Call:
    """One node. `call[name]` is an attribute, or None."""

    op: str
    version: int
    attrs: dict[str, Any]
    output_count: int
    graph: Graph  # for draws, which would otherwise pass for constants
    # A tensor's contents, or None where they must wait for a run.
    value_if_known: Callable[[Tensor], NDArray[Any] | None]
    # The same for sizes, which may also be a tensor that is known when a plan is made.
    sizes_if_known: Callable[[Tensor], NDArray[Any] | Tensor | None]
    # Records the subgraph in an attribute, on these inputs. A loop adds how many turns are left.
    run: Callable[..., list[Tensor]]
    # Counts steps that are about to be unrolled towards the model's limit.
    reserve: Callable[[int], None]
    # A tensor as a constant, if it is made of constants.
    folded: Callable[[Tensor], Tensor]

    def __getitem__(self, name: str) -> Any:
        return self.attrs.get(name)

    def value(self, tensor: Tensor) -> NDArray[Any]:
        """The contents of a tensor that decides the graph's structure."""
        value = self.value_if_known(tensor)
        if value is None:
            raise ValueError(
                "it needs the values of an input, which are not known before a run; "
                "if they follow from shapes, compile for concrete shapes"
            )
        return value

    def integers(self, tensor: Tensor | None, attribute: str = "") -> Any:
        """A list from an input, or from the attribute that older opsets had instead."""
        return self[attribute] if tensor is None else self.value(tensor).ravel().tolist()

    def sizes(self, tensor: Tensor | None, attribute: str = "") -> Any:
        """Like `integers`, but those that are not known yet are symbolic."""
        if tensor is None:
            return self[attribute]
        value = tensor if isinstance(tensor, Integers) else self.sizes_if_known(tensor)
        if value is None and OPEN_SCOPES.get():
            raise ValueError("a size that may change cannot be used inside a branch or a loop")
        if isinstance(value, np.ndarray):
            return value.ravel().tolist()
        if tensor.dtype.kind not in "iu":
            raise TypeError(f"a size is an integer, not {tensor.dtype}")
        return elements_of(tensor if value is None else value)

    def choose(self, attribute: str, choices: dict[Any, Any]) -> Any:
        """What `choices` has for the attribute's value."""
        if self[attribute] not in choices:
            raise NotImplementedError(f"{attribute}={self[attribute]!r} is not supported")
        return choices[self[attribute]]


def fixed(*extents: int) -> list[int]:
    """Extents that a converter computes with."""
    if not is_known(*extents):
        raise ValueError("it needs these extents to be known; compile for concrete shapes")
    return list(extents)


def float_for(dtype: DType) -> DType:
    """The type in which to compute with fractions. float32 would round wide integers."""
    if dtype.kind in "fc":
        return dtype.compute
    return float32 if dtype.itemsize <= 2 else as_dtype(float64)


def wide(x: Tensor) -> Tensor:
    """The values in `float_for` their type."""
    return x.astype(float_for(x.dtype))


def along(values: Any, axis: int, rank: int) -> Any:
    """A vector, shaped to broadcast along one axis."""
    return values.reshape([-1] + [1] * (rank - 1 - axis % rank))
