"""Runs a graph with the plan of an earlier one that had the same structure.

A program is first compiled with its constants and slice offsets as they are, which is fastest. When
its structure returns with other values, just those become feeds, so a loop's turns share a plan.
"""

from __future__ import annotations

import threading
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

from .. import _core
from .._base.cache import Cache
from .._base.options import Options, settings_of
from .._graph.graph import Graph
from .._runtime.data import TensorData
from .._runtime.device import Device
from .._runtime.executable import CacheInfo, Runnable

MAX_STRUCTURES = 512
# Of one structure: the first, with no slot fed, and the latest others.
_MAX_VARIANTS = 8


class _Variant(NamedTuple):
    form: _core.Specialisation
    executable: Runnable
    origins: bytes | None  # if it can fail, since its messages then name the lines it was made for


class _Entry(NamedTuple):
    variants: tuple[_Variant, ...]
    nbytes: int


class Counts(threading.local):
    """What this thread has done so far."""

    compiles = runs = 0


COUNTS = Counts()
_entries: Cache[_Entry] = Cache(
    MAX_STRUCTURES, lambda entry: entry.nbytes, shared=True, in_use=True
)


class Prepared(NamedTuple):
    """A compiled program. It takes data for the feeds that it was prepared for, in order."""

    executable: Runnable
    used: list[int]  # the positions of the feeds that the targets need
    constants: list[TensorData]

    def arguments(self, feeds: Sequence[Any]) -> list[Any]:
        """What the executable takes."""
        return [feeds[position] for position in self.used] + self.constants

    def __call__(self, feeds: Sequence[Any]) -> list[TensorData]:
        """The targets, as `run` gives them."""
        return _start(self.executable, self.arguments(feeds))


def _start(executable: Runnable, arguments: list[Any], waits: bool = False) -> list[TensorData]:
    COUNTS.runs += 1
    if waits or executable._is_on_host:
        results: Any = executable(*arguments)
    else:
        results = executable._start(tuple(arguments), None, None, [], [])[0]
    return results  # type: ignore[no-any-return]


def _variant_for(
    structure: _core.Structure, key: Hashable, device: Device, options: Options
) -> _Variant:
    entry = _entries.get(key)
    variants = entry.variants if entry else ()
    for variant in variants:
        origins = variant.origins
        if structure.suits(variant.form) and (origins is None or origins == structure.origins):
            return variant
    suited = next((v.form for v in variants if structure.suits(v.form)), None)
    form = suited or structure.generalised(variants[-1].form if variants else None)
    executable = Runnable(structure.program(form), "list", device, options)
    made = _Variant(form, executable, structure.origins if executable._compile() else None)
    COUNTS.compiles += 1
    variants = (*variants[:1], *variants[1:][2 - _MAX_VARIANTS :], made)
    sizes = (v.executable._plan_bytes() + v.executable._program.constant_bytes for v in variants)
    _entries.put(key, _Entry(variants, len(structure.key) + sum(sizes)))
    return made


def run(
    graph: Graph,
    feeds: Mapping[int, Any],
    targets: Sequence[int],
    device: Device,
    options: Options,
    waits: bool = False,
) -> list[TensorData]:
    """The targets' data. `feeds` and `targets` have the keys of values, and all shapes are known.

    On a GPU this waits if the program can fail, so that a fault is always raised here. A caller who
    is about to read a result asks it to wait too, which saves two hand-overs between threads.
    """
    structure = _core.Structure(graph._nodes, targets)
    key = structure.key, device._context, settings_of(options)
    form, executable, origins = _variant_for(structure, key, device, options)
    arguments = [feeds[value] for value in structure.placeholders]
    arguments += structure.own_feeds(form, device._context)
    return _start(executable, arguments, waits or origins is not None)


def prepare(
    graph: Graph, feeds: Sequence[int], targets: Sequence[int], device: Device, options: Options
) -> Prepared:
    """A program to run many times, so it is compiled for exactly these constants and offsets."""
    structure = _core.Structure(graph._nodes, targets)
    key = structure.key, device._context, settings_of(options), structure.values
    form, executable, _ = _variant_for(structure, key, device, options)
    positions = {value: position for position, value in enumerate(feeds)}
    used = [positions[value] for value in structure.placeholders]
    return Prepared(executable, used, structure.own_feeds(form, device._context))


def info() -> CacheInfo:
    """This thread's hits and compiles, and the programs now kept with their bytes."""
    entries = _entries.values()
    plans = sum(len(entry.variants) for entry in entries)
    hits = max(COUNTS.runs - COUNTS.compiles, 0)
    return CacheInfo(hits, COUNTS.compiles, plans, sum(entry.nbytes for entry in entries))
