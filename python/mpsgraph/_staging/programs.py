"""Runs a graph with the plan of an earlier one that had the same structure.

A program is first compiled with its constants and slice offsets as they are, which is fastest. When
its structure returns with other values, just those become feeds, so a loop's turns share a plan.
Sizes do too, and then the executable's own plans serve ranges of them.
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


class _Variant(Runnable):
    """One form of a structure, compiled."""

    def __init__(
        self,
        structure: _core.Structure,
        form: _core.Specialisation,
        device: Device,
        options: Options,
    ) -> None:
        super().__init__(structure.program(form), "list", device, options)
        self.form = form
        self.origins = structure.origins  # the lines that the messages of its faults name
        self.can_fail = False if form.has_fed_sizes else self._compile()
        self.compiles = 0

    def _warn_of_recompiling(self) -> None:
        """The user has no graph to change."""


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


def _keep(structure: _core.Structure, key: Hashable, variants: tuple[_Variant, ...]) -> None:
    COUNTS.compiles += 1
    sizes = (v._plan_bytes() + v._program.constant_bytes for v in variants)
    _entries.put(key, _Entry(variants, len(structure.key) + sum(sizes)))


def _variant_for(
    structure: _core.Structure, key: Hashable, device: Device, options: Options, feeds: list[Any]
) -> tuple[_Variant, list[Any], bool]:
    """Also gives the arguments that follow `feeds`, and whether the run can fail."""
    entry = _entries.get(key)
    variants = entry.variants if entry else ()
    form = None
    for variant in variants:
        if not structure.suits(variant.form):
            continue
        form, can_fail = variant.form, variant.can_fail
        own = structure.own_feeds(form, device._context)
        if form.has_fed_sizes:
            can_fail = variant._compile_for((*feeds, *own))
            if variant.compiles != (compiles := variant._cache_info()[1]):
                variant.compiles = compiles
                _keep(structure, key, variants)
        if not can_fail or variant.origins == structure.origins:
            return variant, own, can_fail
    form = form or structure.generalised(variants[-1].form if variants else None)
    made = _Variant(structure, form, device, options)
    own = structure.own_feeds(form, device._context)
    can_fail = made._compile_for((*feeds, *own)) if form.has_fed_sizes else made.can_fail
    made.compiles = 1
    _keep(structure, key, (*variants[:1], *variants[1:][2 - _MAX_VARIANTS :], made))
    return made, own, can_fail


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
    arguments = [feeds[value] for value in structure.placeholders]
    variant, own, can_fail = _variant_for(structure, key, device, options, arguments)
    return _start(variant, arguments + own, waits or can_fail)


def prepare(
    graph: Graph, feeds: Sequence[int], targets: Sequence[int], device: Device, options: Options
) -> Prepared:
    """A program to run many times, so it is compiled for exactly these constants and offsets."""
    structure = _core.Structure(graph._nodes, targets)
    key = structure.key, device._context, settings_of(options), structure.values
    variant, own, _ = _variant_for(structure, key, device, options, [])
    positions = {value: position for position, value in enumerate(feeds)}
    used = [positions[value] for value in structure.placeholders]
    return Prepared(variant, used, own)


def info() -> CacheInfo:
    """This thread's hits and compiles, and the programs now kept with their bytes."""
    entries = _entries.values()
    plans = sum(len(entry.variants) for entry in entries)
    hits = max(COUNTS.runs - COUNTS.compiles, 0)
    return CacheInfo(hits, COUNTS.compiles, plans, sum(entry.nbytes for entry in entries))
