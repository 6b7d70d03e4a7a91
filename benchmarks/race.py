"""Runs workloads on one device: checks each engine, then times them in turn."""

from __future__ import annotations

import multiprocessing
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from . import checking, models
from .worker import EngineError, Worker, describe
from .workloads import OURS, Workload, workloads

Figures = dict[str, Any]

_PAUSE = 0.05  # lets the last engine's threads stop spinning


@dataclass(frozen=True)
class Pace:
    """Engines take turns, so that a slow moment of the machine falls on all of them."""

    turns: int
    seconds_a_turn: float
    patience: float


@contextmanager
def _noting_failure(figures: Figures) -> Iterator[None]:
    try:
        yield
    except (EngineError, ValueError) as error:
        figures["failure"] = str(error)


def _reference(name: str, folder: Path, device: str) -> checking.Arrays:
    workload = workloads(device)[name]
    return workload.invariants(*checking.reference(workload, folder, device))


class Race:
    """The workers of one device."""

    def __init__(self, device: str, engines: list[str], folder: Path, pace: Pace) -> None:
        self.device, self.engines, self.folder, self.pace = device, engines, folder, pace
        self.versions: dict[str, str] = {}
        self.notes: list[str] = []
        self._workers: dict[str, Worker] = {}

    def close(self) -> None:
        while self._workers:
            self._workers.popitem()[1].close()

    def _start(self, names: list[str]) -> list[str]:
        """Load the engines side by side, and give those that were not loaded yet."""
        names = [n for n in names if n not in self._workers or not self._workers[n].is_alive]
        for name in names:
            self._workers[name] = Worker(name, self.device, self.folder, self.pace.patience)
        return names

    def _await_loading(self, names: list[str]) -> None:
        """An engine that cannot load is noted and leaves the race."""
        for name in names:
            try:
                self.versions[name] = self._workers[name].receive()
            except EngineError as error:
                self._note(f"{name} is left out: {error}")
                self.engines.remove(name)
                self._workers.pop(name).close()

    def _note(self, note: str | None) -> None:
        if note and note not in self.notes:
            self.notes.append(note)
            print(note, file=sys.stderr)

    def _entrants(self, workload: Workload) -> list[str]:
        return [name for name in self.engines if name == OURS or name in workload.peers]

    def _export(self, workload: Workload) -> None:
        """Write ONNX Runtime's file here, so that the writing is not charged to it."""
        from .engines.onnx_export import export

        is_resnet = workload.kind == "resnet18"
        weights = dict(np.load(self.folder / models.RESNET_FOLDED)) if is_resnet else {}
        path = self.folder / f"{workload.name}.onnx"
        export(workload.function, list(workload.inputs()), weights, path)

    @contextmanager
    def _leaving_out(self, workload: Workload) -> Iterator[None]:
        try:
            yield
        except (OSError, ImportError) as error:
            self._note(f"{workload.name} is left out: {describe(error)}")

    def _write_files(self, workload: Workload) -> None:
        if workload.write_files:
            self._note(workload.write_files(self.folder))
        if (
            workload.function
            and workload.kind != "serving"
            and "onnxruntime" in self._entrants(workload)
        ):
            try:
                self._export(workload)
            except ImportError as error:
                self._note(f"onnxruntime has no file for {workload.name}: {error}")

    def _expected(self, workload: Workload) -> checking.Arrays:
        return _reference(workload.name, self.folder, self.device)

    def _check(self, name: str, workload: Workload, expected: checking.Arrays) -> Figures:
        """Of an engine that has been asked for its first call."""
        figures: Figures = {}
        with _noting_failure(figures):
            first, actual = self._workers[name].receive()
            actual = workload.invariants(*actual)
            figures.update(first, error=checking.check(actual, expected, workload.tolerance))
            del actual
            # A kernel may change its arguments, and give another result the next time.
            if self.device != "cpu" and workload.kind != "kernel":
                for _ in range(2):  # a CUDA graph is recorded in one call and replayed in the next
                    again = self._workers[name].ask("results", workload.name)
                    checking.check(workload.invariants(*again), expected, workload.tolerance)
        return figures

    def _time(self, entries: dict[str, Figures]) -> None:
        samples: dict[str, list[float]] = {name: [] for name in entries}
        for _ in range(self.pace.turns):
            for name, figures in entries.items():
                if "failure" not in figures:
                    time.sleep(_PAUSE)
                    with _noting_failure(figures):
                        times, peak = self._workers[name].ask("time", self.pace.seconds_a_turn)
                        samples[name] += times
                        figures["peak_bytes"] = peak
        for name, figures in entries.items():
            if "failure" not in figures:
                low, median, high = np.percentile(samples[name], [25, 50, 75]).tolist()
                figures.update(median=median, quartiles=[low, high], samples=len(samples[name]))

    def _timed_row(self, workload: Workload, entries: dict[str, Figures]) -> Figures:
        self._time(entries)
        fields = ("name", "title", "kind", "target", "tenfold_of", "baseline", "bytes_read")
        return {field: getattr(workload, field) for field in fields} | {"engines": entries}

    def run(self, workload: Workload) -> Figures | None:
        """A row of the results, or None if no engine, model or reference is there for it."""
        expected = None
        if self._entrants(workload):
            with self._leaving_out(workload):
                self._write_files(workload)
                expected = self._expected(workload)
        if expected is None:
            return None
        if workload.own_process:
            self.close()
        self._await_loading(self._start(self._entrants(workload)))
        entries = {}
        for name in self._entrants(workload):
            self._workers[name].send("first_call", workload.name)
            entries[name] = self._check(name, workload, expected)
        row = self._timed_row(workload, entries)
        if workload.own_process:
            self.close()
        return row

    def run_together(self, chosen: list[Workload]) -> Iterator[Figures]:
        """Each engine has a process for each workload, and all make their first calls at once.

        The timing starts when the last has finished.
        """
        spawning = multiprocessing.get_context("spawn")
        with ExitStack() as races, ProcessPoolExecutor(mp_context=spawning) as checkers:
            started, checked = [], []
            for workload in filter(self._entrants, chosen):
                race = Race(self.device, self._entrants(workload), self.folder, self.pace)
                race.versions, race.notes = self.versions, self.notes
                races.callback(race.close)
                with self._leaving_out(workload):
                    race._write_files(workload)
                    for name in race._start(race.engines):
                        race._workers[name].send("first_call", workload.name)
                    reference = checkers.submit(_reference, workload.name, self.folder, self.device)
                    started.append((race, workload, reference))
            for race, workload, reference in started:
                race._await_loading(list(race.engines))
                with self._leaving_out(workload):
                    expected = reference.result()
                    if entries := {n: race._check(n, workload, expected) for n in race.engines}:
                        checked.append((race, workload, entries))
            checkers.shutdown()
            for race, workload, entries in checked:
                yield race._timed_row(workload, entries)
