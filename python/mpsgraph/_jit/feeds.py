"""The graph of a trace, which keeps a float32 function's Python floats from making it float64.

Python's floats are doubles. Where one is only converted, the converted value is fed instead. On a
device without float64, all that is computed in float64 from floats and constants alone goes into a
prelude, which runs on the CPU before each call.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from .. import _core
from .._base.types import DTYPES, DType
from .._graph.executable import Executable, Signature
from .._graph.graph import Graph
from .._graph.tensor import NativeType, Tensor
from .._runtime.device import DeviceLike

# Their values do not follow from their inputs alone.
_NOT_IN_PRELUDE = (
    "placeholder",
    "parameter",
    "variable",
    "cond",
    "while",
    "loop",
    "gradients",
    "kernel",
)


class Feeds(NamedTuple):
    """How a call's values reach an executable: those in `slots`, then the prelude's results."""

    slots: list[int]
    prelude: Executable | None
    prelude_slots: list[int]

    def of(self, values: list[Any]) -> list[Any]:
        feeds = [values[slot] for slot in self.slots]
        if self.prelude is not None:
            feeds += self.prelude(*[values[slot] for slot in self.prelude_slots])
        return feeds


class TraceGraph(Graph):
    """Values are the graph's own numbers for them. With neither option it is a plain graph."""

    def __init__(self, converts_feeds: bool, has_prelude: bool) -> None:
        super().__init__()
        self._converts_feeds, self._has_prelude = converts_feeds, has_prelude
        self.doubles: set[int] = set()
        self._slots: dict[int, int] = {}  # of the placeholders that a call feeds
        self._convertible: dict[int, DType] = {}  # those that can be fed in another type instead
        self._converted: dict[tuple[int, str], int] = {}
        self._in_prelude: dict[int, int] = {}  # what the prelude would compute for a value
        self._prelude_results: dict[int, int] = {}  # by the placeholder that each feeds

    def input(self, slot: int, shape: Sequence[int], dtype: DType) -> Tensor:
        """The placeholder of an array."""
        placeholder = self.placeholder(shape, dtype)
        self._slots[placeholder._value] = slot
        if self._has_prelude and dtype.is_double:
            self._convertible[placeholder._value] = dtype
        return placeholder

    def number(self, slot: int, dtype: DType) -> Tensor:
        """The placeholder of a Python number. It has no line, so a warning names its use."""
        placeholder = self._placeholder((), dtype, None, "")
        value = placeholder._value
        self._slots[value] = slot
        if self._converts_feeds and dtype.is_double:
            self._convertible[value] = dtype
        if self._has_prelude:
            self._in_prelude[value] = value
        return placeholder

    def _add_node(
        self,
        op: str,
        inputs: list[int],
        attrs: dict[str, Any],
        sizes: list[tuple[str, int, int]],
        origin: tuple[str, str, str],
    ) -> tuple[int, list[NativeType]]:
        hosted = [self._in_prelude[value] for value in inputs if value in self._in_prelude]
        is_hosted = self._has_prelude and len(hosted) == len(inputs) and op not in _NOT_IN_PRELUDE
        own, types = self._nodes.add(op, inputs, attrs, sizes, origin)
        dtype = DTYPES[types[0][0]] if types else None
        if dtype is not None and dtype.is_double:
            self.doubles.add(own)
        if dtype is None or len(types) > 1 or sizes:
            return own, types
        twin = own
        if is_hosted and hosted != inputs:
            twin = self._nodes.add(op, hosted, attrs, sizes, origin)[0]
        if op == "cast" and self._is_fed_as(inputs[0], dtype):
            own = self._fed_as(inputs[0], types[0])
        elif is_hosted and dtype.is_double:
            own = twin
            self.doubles.add(own)
        elif is_hosted and not self.doubles.isdisjoint(inputs):
            own = self._new_placeholder(types[0])
            self._prelude_results[own] = twin
        if is_hosted:
            self._in_prelude.setdefault(own, twin)
        return own, types

    def _is_known_to_host(self, tensor: Tensor) -> bool:
        return tensor._value in self._in_prelude

    def is_bypassed(self, tensor: Tensor) -> bool:
        """Whether some use of it may be fed instead, where a gradient could not follow."""
        groups = (self._convertible, self._in_prelude, self._converted.values())
        return tensor.graph is self and any(tensor._value in group for group in groups)

    def _is_fed_as(self, value: int, dtype: DType) -> bool:
        own = self._convertible.get(value)
        return own is not None and dtype.kind in (own.kind, "c") and not dtype.is_double

    def _fed_as(self, value: int, kind: NativeType) -> int:
        if (key := (value, kind[0])) not in self._converted:
            self._converted[key] = self._new_placeholder(kind)
            self._slots[self._converted[key]] = self._slots[value]
        return self._converted[key]

    def _new_placeholder(self, kind: NativeType) -> int:
        return self._placeholder(kind[1], kind[0], None, "")._value

    def _needed(self, candidates: Sequence[int], targets: Sequence[int]) -> list[int]:
        feeds = _core.describe_feeds(_core.Program(self._nodes, candidates, targets, ()))
        return [value for value, (*_, is_used) in zip(candidates, feeds, strict=True) if is_used]

    def compiled(self, outputs: list[Tensor], device: DeviceLike) -> tuple[Executable, Feeds]:
        """An executable that gives a list of the outputs, and what it is to be fed."""
        targets = tuple(map(self._target_value, outputs))
        feeds = self._needed([*self._slots, *self._prelude_results], targets)
        signature = Signature(tuple(feeds), targets, (), "list")
        executable = Executable(self, signature, device, self.options)
        slots = [self._slots[value] for value in feeds if value in self._slots]
        if not (results := tuple(self._prelude_results[value] for value in feeds[len(slots) :])):
            return executable, Feeds(slots, None, [])
        numbers = self._needed(list(self._slots), results)
        prelude = Executable(
            self, Signature(tuple(numbers), results, (), "list"), "cpu", self.options
        )
        return executable, Feeds(slots, prelude, [self._slots[value] for value in numbers])
