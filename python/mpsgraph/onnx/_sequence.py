"""ONNX's sequences, whose lengths are known while a model is recorded."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

from .._base.types import DType
from .._graph.graph import Graph
from .._graph.record import graph_of


@dataclass(frozen=True, eq=False)
class TensorList:
    """Tensors of one type, or their data or their specs.

    Using it as a tensor raises ValueError, on which a branch or a loop is unrolled.
    """

    items: tuple[Any, ...]
    dtype: DType

    @property
    def graph(self) -> Graph | None:
        """None if all of its tensors are constants."""
        return graph_of(self.items)

    def __array__(self, *_: Any, **__: Any) -> NoReturn:
        raise ValueError("it needs a tensor, but was given a sequence")

    shape = property(__array__)


def mapped(function: Callable[[Any], Any], value: Any) -> Any:
    """The function of a value, or of each item if it is a sequence."""
    if isinstance(value, TensorList):
        return TensorList(tuple(map(function, value.items)), value.dtype)
    return function(value)


def leaves(values: Iterable[Any]) -> list[Any]:
    """The values, with each sequence's items in its place."""
    return [x for v in values for x in (v.items if isinstance(v, TensorList) else (v,))]


def regrouped(flat: Iterable[Any], like: Sequence[Any]) -> list[Any]:
    """Undoes `leaves(like)`."""
    rest = iter(flat)
    return [
        TensorList(tuple(itertools.islice(rest, len(v.items))), v.dtype)
        if isinstance(v, TensorList)
        else next(rest)
        for v in like
    ]
