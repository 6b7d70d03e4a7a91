"""One traced program, which later calls run without running the function."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

from .. import _core
from .._runtime.data import TensorData
from .._runtime.device import Device
from .._staging import programs
from ..numpy._array import ndarray
from ..numpy._memory import data_of
from ..numpy._recording import Number, Recording
from .arguments import Call, overlapping
from .capture.reach import Reach
from .results import Maker, Results, Run


class Program(NamedTuple):
    """A compiled program, and the slots of a call's values that it is fed."""

    prepared: programs.Prepared
    slots: list[int]

    def arguments(self, values: list[Any], more: list[Any]) -> list[Any]:
        return self.prepared.arguments([values[slot] for slot in self.slots] + more)


def _prepare(
    tape: Any, targets: list[int], device: Device, split: Any
) -> tuple[Program, Program | None]:
    def program(feeds: list[int], targets: list[int], device: Device) -> Program:
        prepared = programs.prepare(tape, feeds, targets, device, tape.options)
        return Program(prepared, [tape.slots[key] for key in feeds if key in tape.slots])

    keys, numbers, results = split
    return program(keys, targets, device), program(
        numbers, results, Device("cpu")
    ) if results else None


class Replay:
    """`fed` are the large arrays that the function reads from outside."""

    def __init__(
        self,
        call: Call,
        reach: Reach,
        fed: list[Any],
        recording: Recording,
        results: Results,
        makers: tuple[Maker, list[Maker]],
        named: Device | None,
    ) -> None:
        self._reach, self._fed, self._written = reach, fed, results.written
        self._make, self._changes = makers
        self._shared = self._shared_in(call)
        self._pins = [(slot, repr(call.inputs[slot])) for slot in recording.pinned]
        self._arithmetic = [
            (function, [(o.slot, None) if type(o) is Number else (None, o) for o in operands])
            for function, operands in recording.arithmetic
        ]
        tape, self.device = recording.tape, recording.device
        keys = [tape._adopt(output)._value for output in results.outputs]
        self.targets = list(dict.fromkeys(keys))
        self._order = None if keys == self.targets else [self.targets.index(key) for key in keys]
        self.programs: tuple[Program, Program | None] | None = None
        self._prepare: Callable[[], Any] | None = None
        if keys:
            split = tape.split(self.targets)
            if tape.doubles:
                program = _core.Program(tape._nodes, split[0], self.targets, ())
                self.device = tape._placement.of_program(program, named, self.device)
            self._prepare = functools.partial(_prepare, tape, self.targets, self.device, split)

    def _shared_in(self, call: Call) -> list[tuple[int, int]]:
        """Which arguments the function can also reach from outside."""
        mutable = self._reach.mutable
        places = enumerate(map(id, (*call.inputs, *call.containers)))
        return [place for place in places if place[1] in mutable]

    def suits(self, call: Call) -> bool:
        """Whether the function would do what it did when it was traced."""
        return (
            self._reach.holds()
            and (not self._reach.mutable or self._shared_in(call) == self._shared)
            and not (self._pins and any(repr(call.inputs[at]) != pin for at, pin in self._pins))
        )

    def can_write(self, call: Call) -> bool:
        """Whether the arrays that it changes can be, with no other array changing too."""
        return not self._written or can_write(call, self._written, self._reach)

    def compiled(self) -> tuple[Program, Program | None] | None:
        """The program and its prelude. None if there is nothing to compute."""
        if (prepare := self._prepare) is not None:
            self.programs, self._prepare = prepare(), None
        return self.programs

    def values(self, call: Call) -> list[Any]:
        values = call.inputs + self._fed
        for function, operands in self._arithmetic:
            values.append(function(*[v if slot is None else values[slot] for slot, v in operands]))
        return values

    def arguments(self, values: list[Any]) -> list[Any]:
        """What the program's executable takes."""
        assert self.programs is not None
        program, prelude = self.programs
        values = (
            [data_of(value) if type(value) is ndarray else value for value in values]
            if ndarray in map(type, values)
            else values
        )
        more = prelude.prepared.executable(*prelude.arguments(values, [])) if prelude else []
        return program.arguments(values, more)

    def run(self, values: list[Any]) -> Any:
        """The outputs. It has no other effect."""
        found = self.compiled()
        return found and found[0].prepared.executable(*self.arguments(values))

    def finish(self, call: Call, values: list[Any], outputs: Any) -> Any:
        """Changes the arguments, and gives the result."""
        if self._order is not None:
            outputs = [outputs[at].copy() for at in self._order]
        run = Run(values, call.containers, outputs, {})
        for change in self._changes:
            change(run)
        return self._make(run)

    def nbytes(self) -> int:
        executables = [program.prepared.executable for program in self.programs or () if program]
        return sum(e._plan_bytes() + e._program.constant_bytes for e in executables)


def can_write(call: Call, written: list[int], reach: Reach) -> bool:
    for slot in written:
        target = call.inputs[slot]
        if target.readonly if type(target) is TensorData else not target.flags.writeable:
            return False
    given = set(map(id, call.inputs)) if reach.arrays else ()
    others = [array for array in reach.arrays if id(array) not in given]
    return overlapping(call.inputs + others).isdisjoint(written)
