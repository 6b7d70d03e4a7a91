"""The graph that arrays' pending values are in, with the data that it is to be fed.

Python's floats are doubles. Where one is only converted, the converted value is fed instead. On a
device without float64, all that a jitted function computes in float64 from floats and constants
alone goes into a prelude, which runs on the CPU first.
"""

from __future__ import annotations

import itertools
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from .. import _core
from .._base.options import Options
from .._base.types import DTYPES, DType
from .._graph.graph import Graph
from .._graph.record import OUTPUT_STRIDE
from .._graph.scope import OPEN_SCOPES
from .._graph.tensor import NativeType, Tensor
from .._runtime.data import TensorData
from .._runtime.device import Device
from .._runtime.placement import Double, Placement, has_float64
from .._staging import programs
from ._errors import Float64Arises

# Their values do not follow from their inputs alone.
_NOT_IN_PRELUDE = {
    "placeholder",
    "parameter",
    "variable",
    "cond",
    "while",
    "loop",
    "gradients",
    "kernel",
}
# With those whose mode is "raise", they can fail for the values that they are given.
_FAULTING = ("check", "cholesky", "eig", "eigh", "inverse", "lstsq", "pinv", "solve", "svd")
CLOCK = itertools.count(1)


class Tape(Graph):
    """Values are the graph's own numbers for them.

    With a `placement` it takes float64 on any device, and runs where that says.
    """

    # A tape may last for one small op, so it makes only what it uses.
    may_fault = False
    is_awaited = False  # whether the host has asked for one of its values
    _checks: tuple[int, ...] = ()  # the values that may, outside any body
    constant_bytes = 0
    held_bytes = 0  # what `recount` last found, and all that has entered since

    def __init__(
        self,
        device: Device,
        options: Options,
        placement: Placement | None = None,
        is_named: bool = False,
        converts_feeds: bool = False,
    ) -> None:
        self._nodes = _core.Graph()
        self.device, self.options, self._is_named = device, options, is_named
        self._given_placement, self._converts_feeds = placement, converts_feeds
        self._has_prelude = converts_feeds and not has_float64(device)
        self.began = next(CLOCK)
        self.live: list[Any] = []  # weak references to the storages that are pending here
        self.feeds: dict[int, Any] = {}
        self.stamps: dict[int, int] = {}  # when a placeholder's data was computed
        self.doubles: set[int] = set()
        self._entered: dict[int, int] = {}  # placeholders, by the identity of their data
        self._in_prelude: dict[int, int] = {}  # what the prelude would compute for a value

    def _complete(self) -> None:
        self.slots: dict[int, int] = {}  # which of a call's values a placeholder takes
        self._convertible: dict[int, DType] = {}  # those that can be fed in another type instead
        self._converted: dict[tuple[int, str], int] = {}
        self._prelude_results: dict[int, int] = {}  # by the placeholder that each feeds
        self._refuses_doubles = self._given_placement is None and not has_float64(self.device)
        self._preferred_device = self.device
        if self._given_placement is not None:
            self._placement = self._given_placement
        for name, value in vars(Graph()).items():
            vars(self).setdefault(name, value)

    def tensor(self, value: int) -> Tensor:
        index, node = divmod(value, OUTPUT_STRIDE)
        return Tensor(self, value, self._nodes.node(node).outputs[index])

    def input(self, data: Any, shape: Sequence[int], dtype: DType, slot: int | None = None) -> int:
        """The placeholder that this data is fed to."""
        if slot is not None or (value := self._entered.get(id(data))) is None:
            value = self._entered[id(data)] = self.placeholder(shape, dtype)._value
            self.feeds[value] = data
            self.held_bytes += data.nbytes if type(data) is TensorData else 0
            if slot is not None:
                self.slots[value] = slot
            if self._has_prelude and dtype.is_double:
                self._convertible[value] = dtype
        return value

    def alone_holds(self, feed: int) -> bool:
        """Whether the placeholder is fed data that nothing else refers to."""
        # The two references are the tape's and this call's.
        return type(self.feeds.get(feed)) is TensorData and sys.getrefcount(self.feeds[feed]) <= 2

    def recount(self) -> None:
        """Finds what a cut would free. The largest feed is likely to make way for its successor."""
        sizes = [self.feeds[feed].nbytes for feed in self.feeds if self.alone_holds(feed)]
        self.held_bytes = self.constant_bytes + sum(sizes) - max(sizes, default=0)

    def number(self, number: Any, slot: int, dtype: DType) -> int:
        """The placeholder of a Python number. It has no line, so a warning names its use."""
        if (value := self._entered.get(~slot)) is None:
            value = self._entered[~slot] = self._placeholder((), dtype, None, "")._value
            self.feeds[value], self.slots[value] = number, slot
            if self._converts_feeds and dtype.is_double:
                self._convertible[value] = dtype
            if self._has_prelude:
                self._in_prelude[value] = value
        return value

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
            if self._refuses_doubles:
                raise Float64Arises(Double(dtype, origin[0], origin[2]))
            self.doubles.add(own)
        if op in _FAULTING or attrs.get("mode") == "raise":
            self.may_fault = True
            # `lstsq` also refuses what NumPy takes, where its residuals are used.
            if not (is_hosted or OPEN_SCOPES.get() or origin[0] == "lstsq"):
                self._checks += (own,)
        self.may_fault |= op == "power" and dtype is not None and dtype.kind == "i"
        if op == "constant":
            self.constant_bytes += attrs["value"].nbytes
            self.held_bytes += attrs["value"].nbytes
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
            own = self._converted[key] = self._new_placeholder(kind)
            self.feeds[own] = self.feeds[value]
            if value in self.slots:
                self.slots[own] = self.slots[value]
        return self._converted[key]

    def _new_placeholder(self, kind: NativeType) -> int:
        return self._placeholder(kind[1], kind[0], None, "")._value

    def needed(self, candidates: Sequence[int], targets: Sequence[int]) -> list[int]:
        """The placeholders that the targets depend on."""
        feeds = _core.describe_feeds(_core.Program(self._nodes, candidates, targets, ()))
        return [value for value, (*_, is_used) in zip(candidates, feeds, strict=True) if is_used]

    def unused_checks(self, outputs: Sequence[Tensor]) -> list[Tensor]:
        """What may raise and the outputs do not need, as a `cholesky` that only tests a matrix."""
        pending = [self._adopt(output)._value for output in outputs] if self._checks else []
        needed: set[int] = set()
        while pending:
            if (index := pending.pop() % OUTPUT_STRIDE) not in needed:
                needed.add(index)
                pending += self._nodes.node(index).inputs
        unused = [self.tensor(v) for v in self._checks if v % OUTPUT_STRIDE not in needed]
        return [tensor for tensor in unused if not tensor.shape.is_dynamic]

    def split(self, targets: Sequence[int]) -> tuple[list[int], list[int], list[int]]:
        """The targets' feeds, the prelude's feeds, and its results, which are the last feeds."""
        feeds = self.needed([*self.feeds, *self._prelude_results], targets)
        results = [self._prelude_results[value] for value in feeds if value not in self.feeds]
        return feeds, self.needed(list(self.feeds), results) if results else [], results

    def _fed(self, value: int) -> Any:
        data = self.feeds[value]
        dtype = DTYPES[self._nodes.node(value).outputs[0][0]]
        if type(data) is TensorData and data.dtype is dtype:
            return data
        with np.errstate(over="ignore"):
            return np.asarray(data, dtype.dtype)

    def run(self, targets: list[int]) -> list[TensorData]:  # type: ignore[override]
        """The targets' values, each in memory of its own."""
        feeds, device = self.feeds, self.device
        if self._given_placement is not None:
            feeds = {value: self._fed(value) for value in list(feeds)}
        if self.doubles and not has_float64(device):
            return self._run_with_doubles(feeds, targets)
        return programs.run(self, feeds, targets, device, self.options, self.is_awaited)

    def _run_with_doubles(self, feeds: dict[int, Any], targets: list[int]) -> list[TensorData]:
        hosted = [t for t in targets if t in self.doubles and t in self._in_prelude]
        others = [target for target in targets if target not in hosted]
        keys, _, results = self.split(others)
        wanted, found = list(dict.fromkeys([*hosted, *results])), {}
        if wanted:
            cpu = Device("cpu")
            found = dict(
                zip(wanted, programs.run(self, feeds, wanted, cpu, self.options), strict=True)
            )
        if others:
            feeds = {k: feeds[k] if k in feeds else found[self._prelude_results[k]] for k in keys}
            program = _core.Program(self._nodes, keys, others, ())
            named = self.device if self._is_named else None
            device = self._placement.of_program(program, named, self.device)
            found |= zip(
                others, programs.run(self, feeds, others, device, self.options), strict=True
            )
        return [found[target] for target in targets]


class _Late:
    """An attribute that a tape lacks until it is completed."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __get__(self, tape: Tape | None, _: type) -> Any:
        if tape is None:
            return self
        tape._complete()
        return vars(tape)[self._name]


def _add_late_attributes() -> None:
    tape = Tape(Device("cpu"), Options())
    early = set(vars(tape))
    tape._complete()
    for name in vars(tape).keys() - early:
        setattr(Tape, name, _Late(name))


_add_late_attributes()
