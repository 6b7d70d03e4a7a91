"""One traced program, which later calls run without running the function."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

from .. import _core
from .._runtime.data import TensorData
from .._runtime.device import Device
from .._runtime.executable import Runnable
from .._staging import programs
from ..numpy._array import ndarray
from ..numpy._memory import data_of
from ..numpy._recording import Number, Recording
from .arguments import Call, are_apart, overlapping
from .capture.reach import Reach
from .results import Maker, Results, Run


class Program(NamedTuple):
    """An executable, and what it is fed: some of a call's values, and then constants."""

    executable: Runnable
    slots: list[int]
    constants: list[TensorData]


def _prepare(
    tape: Any, targets: list[int], device: Device, split: Any, count: int
) -> tuple[Program, Program | None]:
    """The program and its prelude, whose results follow the call's `count` values."""

    def program(feeds: list[int], targets: list[int], device: Device) -> Program:
        prepared, later = (
            programs.prepare(tape, feeds, targets, device, tape.options),
            itertools.count(count),
        )
        slots = [tape.slots[key] if key in tape.slots else next(later) for key in feeds]
        return Program(prepared.executable, [slots[at] for at in prepared.used], prepared.constants)

    keys, numbers, results = split
    prelude = program(numbers, results, Device("cpu")) if results else None
    return program(keys, targets, device), prelude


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
        self.has_guessed = recording.has_guessed
        self._shared, self._takes_ours = self._shared_in(call), ndarray in map(type, call.inputs)
        self._pins = [(slot, repr(call.inputs[slot])) for slot in recording.pinned]
        self._arithmetic = [
            (function, [(o.slot, None) if type(o) is Number else (None, o) for o in operands])
            for function, operands in recording.arithmetic
        ]
        tape, self.device = recording.tape, recording.device
        keys = [tape._adopt(output)._value for output in results.outputs]
        self.targets = list(dict.fromkeys(keys))
        places = {key: place for place, key in enumerate(self.targets)}
        self._order = None if keys == self.targets else [places[key] for key in keys]
        self.programs: tuple[Program, Program | None] | None = None
        self._prepare: Callable[[], Any] | None = None
        if keys:
            split, count = tape.split(self.targets), recording.input_count + len(self._arithmetic)
            if tape.doubles:
                program = _core.Program(tape._nodes, split[0], self.targets, ())
                self.device = tape._placement.of_program(program, named, self.device)
            self._prepare = functools.partial(
                _prepare, tape, self.targets, self.device, split, count
            )

    def _shared_in(self, call: Call) -> list[tuple[int, int]]:
        """Which arguments the function can also reach from outside."""
        mutable = self._reach.mutable
        given = call.inputs + call.containers
        if mutable.keys().isdisjoint(map(id, given)):
            return []
        return [place for place in enumerate(map(id, given)) if place[1] in mutable]

    def suits(self, call: Call) -> bool:
        """Whether the function would do what it did when it was traced."""
        reach = self._reach
        return (
            reach.holds()
            and (not reach.mutable or self._shared_in(call) == self._shared)
            and not (reach.tests_identity and reach.meets_a_tuple_twice(call.containers))
            and not (self._pins and any(repr(call.inputs[at]) != pin for at, pin in self._pins))
            and (not self._written or can_write(call, self._written, reach))
        )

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

    def run(self, values: list[Any], is_profiled: bool = False) -> Any:
        """The outputs, or their profile. It has no other effect."""
        if (found := self.programs or self.compiled()) is None:
            return None
        (executable, slots, constants), prelude = found
        if self._takes_ours:
            values = [data_of(value) if type(value) is ndarray else value for value in values]
        if prelude is not None:
            values = values + prelude.executable(
                *map(values.__getitem__, prelude.slots), *prelude.constants
            )
        run = executable.profile if is_profiled else executable
        return run(*map(values.__getitem__, slots), *constants)

    def finish(self, call: Call, values: list[Any], outputs: Any) -> Any:
        """Changes the arguments, and gives the result."""
        if self._order is not None:
            unused = dict(enumerate(outputs))  # an output that is given twice is copied
            outputs = [unused.pop(at) if at in unused else outputs[at].copy() for at in self._order]
        run = Run(values, call.containers, outputs, {})
        for change in self._changes:
            change(run)
        return self._make(run)

    def nbytes(self) -> int:
        executables = [program.executable for program in self.programs or () if program]
        return sum(e._plan_bytes() + e._program.constant_bytes for e in executables)


def can_write(call: Call, written: list[int], reach: Reach) -> bool:
    """Whether those inputs can be changed, with no other array changing too."""
    for slot in written:
        target = call.inputs[slot]
        if target.readonly if type(target) is TensorData else not target.flags.writeable:
            return False
    arrays = call.inputs
    if reach.arrays:
        given = set(map(id, arrays))
        arrays = arrays + [array for array in reach.arrays if id(array) not in given]
    return are_apart(arrays) or overlapping(arrays).isdisjoint(written)
