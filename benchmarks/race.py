"""Runs workloads on one device: checks each engine, then times them in turn."""

from __future__ import annotations

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from . import checking, models
from .worker import EngineError, Worker, describe
from .workloads import OURS, Workload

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

    def _start(self, names: list[str]) -> None:
        """Load the engines side by side. One that cannot load is noted and leaves the race."""
        names = [n for n in names if n not in self._workers or not self._workers[n].is_alive]
        for name in names:
            self._workers[name] = Worker(name, self.device, self.folder, self.pace.patience)
        for name in names:
            try:
                self.versions[name] = self._workers[name].receive()
            except EngineError as error:
                self._note(f"{name} is left out: {error}")
                self.engines.remove(name)
                self._workers.pop(name).close()

    def _note(self, note: str | None) -> None:
        if note:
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

    def _set_up(self, workload: Workload) -> checking.Arrays:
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
        return workload.invariants(*checking.reference(workload, self.folder, self.device))

    def _check(self, name: str, workload: Workload, expected: checking.Arrays) -> Figures:
        figures: Figures = {}
        with _noting_failure(figures):
            first, actual = self._workers[name].ask("first_call", workload.name)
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

    def run(self, workload: Workload) -> Figures | None:
        """A row of the results, or None if no engine, model or reference is there for it."""
        if not self._entrants(workload):
            return None
        try:
            expected = self._set_up(workload)
        except (OSError, ImportError) as error:
            self._note(f"{workload.name} is left out: {describe(error)}")
            return None
        if workload.own_process:
            self.close()
        self._start(self._entrants(workload))
        entries = {name: self._check(name, workload, expected) for name in self._entrants(workload)}
        self._time(entries)
        if workload.own_process:
            self.close()
        fields = ("name", "title", "kind", "target", "tenfold_of", "baseline", "bytes_read")
        return {field: getattr(workload, field) for field in fields} | {"engines": entries}
