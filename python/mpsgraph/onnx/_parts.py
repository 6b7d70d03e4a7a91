"""Runs a model in parts, cut where a node needs the contents of a tensor, as for a size.

Each part runs once, and what later nodes read stays on the device. A part is recorded once, with
unknown extents and with its sizes as feeds. Only where that fails is it recorded exactly, for each
set of shapes and sizes. Any other value that a node needs, such as an axis, has a recording of its
own, so programs form a tree.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._base.cache import Cache
from .._runtime.executable import CacheInfo, Profile
from ._masks import NotByRows
from ._recording import Model, NeedsNumbers, Program, Recording, Rest, shape_of
from ._sequence import leaves

MAX_PROGRAMS = 256


class Parts:
    """The programs of one session."""

    def __init__(self, weight_bytes: int) -> None:
        self.weight_bytes = weight_bytes
        self.programs: Cache[Program] = Cache(MAX_PROGRAMS, Program.size)
        # Keys of parts that must be recorded exactly, alone or with the shapes for which they must.
        self._exact: Cache[bool] = Cache(MAX_PROGRAMS, lambda _: 0)
        self._has_exact = False
        self._hits = self._compiles = 0

    def info(self) -> CacheInfo:
        """See `Session.cache_info`."""
        kept = self.programs.values()
        plans = sum(program.executable.cache_info().plans for program in kept)
        return CacheInfo(self._hits, self._compiles, plans, sum(map(Program.size, kept)))

    @property
    def nbytes(self) -> int:
        """What it holds, with the weights, which all programs share."""
        return self.weight_bytes + sum(map(Program.size, self.programs.values()))

    def run(
        self,
        model: Model,
        key: Hashable,
        outputs: Sequence[str],
        data: dict[Any, Any],
        random_state: NDArray[Any],
        profiles: list[Profile] | None = None,
    ) -> list[Any]:
        """`key` stands for the outputs, the names and ranks of `data`, and the options.

        If `profiles` is given, each part is also profiled into it.
        """
        run = _Run(self, model, outputs, random_state, profiles)
        rest = None
        while True:
            key, rest, results = self._part(run, key, rest, data)
            if rest is None:
                self._hits += not run.has_compiled
                return [results[name] for name in outputs]
            key, data = (key,), {name: results[name] for name in rest.inputs}

    def _part(
        self, run: _Run, key: Hashable, rest: Rest | None, data: dict[Any, Any]
    ) -> tuple[Hashable, Rest | None, dict[Any, Any]]:
        """The key of the program that ran, what is left of the model, and the results."""
        exact = self._exact
        if self._has_exact and (exact.get(key) or exact.get((key, _shapes(data)))):
            return run.part((key, _shapes(data)), rest, data, is_exact=True)
        try:
            return run.part(key, rest, data, is_exact=False)
        except NeedsNumbers as reason:
            unsuited = (key, _shapes(data)) if reason.is_for_these_shapes else key
        # If the model or the feeds are at fault, this raises the error.
        done = run.part((key, _shapes(data)), rest, data, is_exact=True)
        self._has_exact = exact.put(unsuited, True)
        return done


class _Run:
    """One run of a model."""

    def __init__(
        self,
        parts: Parts,
        model: Model,
        outputs: Sequence[str],
        random_state: NDArray[Any],
        profiles: list[Profile] | None,
    ) -> None:
        self._parts, self._model, self._outputs = parts, model, outputs
        self._random_state, self._profiles = random_state, profiles
        self.has_compiled = False

    def part(
        self, start: Hashable, rest: Rest | None, given: dict[Any, Any], is_exact: bool
    ) -> tuple[Hashable, Rest | None, dict[Any, Any]]:
        key, data = start, given.copy()
        while (program := self._parts.programs.get(key)) and program.probes:
            key = self._probed(key, program, data)[0]
        if program is None:
            data = given.copy()
            key, program = self._recorded(start, rest, data, is_exact)
        results = self._call(program, data, self._profiles)
        for name, source in program.passed_on.items():
            results[name] = data[source]
        return key, program.rest, results

    def _call(
        self, program: Program, data: dict[Any, Any], profiles: list[Profile] | None = None
    ) -> dict[Any, Any]:
        try:
            return program(data, self._random_state, profiles)
        except ValueError:
            if program.is_general:  # as for a loop whose shapes change, which must be unrolled
                raise NeedsNumbers(is_for_these_shapes=True) from None
            raise
        finally:
            if compiles := program.take_compiles():
                self._parts._compiles += compiles
                self.has_compiled = True

    def _probed(
        self, key: Hashable, probe: Program, data: dict[Any, Any]
    ) -> tuple[Hashable, NDArray[Any]]:
        """The next key, and what the probe found. A size joins `data`, and a value the key."""
        value = np.asarray(self._call(probe, data)[""])
        if probe.probes == "value":
            return (key, value.shape, value.tobytes()), value
        data[len(data)] = value
        return (key, value.shape), value

    def _recorded(
        self,
        start: Hashable,
        rest: Rest | None,
        data: dict[Any, Any],
        is_exact: bool,
        tries_masks: bool = True,
    ) -> tuple[Hashable, Program]:
        """Records up to the next cut."""
        programs, model = self._parts.programs, self._model
        key, device, given = start, model.device, data.copy()

        def probe(make: Any) -> NDArray[Any]:
            nonlocal key
            found = programs.get(key)
            key, value = self._probed(
                key, found if found and found.probes else programs.put(key, make()), data
            )
            return value

        recording = Recording(model, rest, data, is_exact, probe, self._parts.weight_bytes)
        try:
            program = recording.up_to_cut(self._outputs, tries_masks)
        except NotByRows:
            tries_masks = False
        else:
            if model.device == device or key == start:
                return key, programs.put(key, program)
            programs.clear()  # a size from the GPU might not agree with the CPU's rounding
        data.clear()
        data.update(given)
        return self._recorded(start, rest, data, is_exact, tries_masks)


def _shapes(data: dict[Any, Any]) -> Hashable:
    return tuple(map(shape_of, leaves(data.values())))
