"""A process that holds one engine, and prepares and times workloads when asked."""

from __future__ import annotations

import gc
import multiprocessing
import os
import re
import resource
import sys
import tempfile
import time
import warnings
from contextlib import suppress
from itertools import repeat
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import numpy as np

from .checking import Arrays, outcome
from .engines import open_engine
from .workloads import workloads

# Each process gets an empty folder for these, so that its first calls compile everything.
_CACHE_VARIABLES = (
    "CUDA_CACHE_PATH",
    "MPSGRAPH_CACHE_DIR",
    "NUMBA_CACHE_DIR",
    "TMPDIR",
    "TORCHINDUCTOR_CACHE_DIR",
    "TRITON_CACHE_DIR",
)
_SETTINGS = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false", "MLX_ENABLE_TF32": "0"}
_SHORTEST_SAMPLE = 1e-4  # quicker calls are timed in batches, so that the clock costs nothing


class EngineError(RuntimeError):
    """An engine is missing, raised, ended its process or ran out of time."""


def describe(error: BaseException) -> str:
    """An exception in one short line."""
    text = " ".join(re.sub(r"\x1b\[\d+m", "", str(error)).split())
    return (text if isinstance(error, EngineError) else f"{type(error).__name__}: {text}")[:300]


def _peak_bytes() -> int:
    # Linux's ru_maxrss starts from the parent's peak.
    with suppress(OSError):
        if found := re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text()):
            return int(found[1]) * 1024
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit


class _Server:
    """The worker's side: each method answers the request of its name."""

    def open(self, name: str, device: str, folder: Path) -> str:
        os.environ.update(_SETTINGS)
        for variable in _CACHE_VARIABLES:
            os.environ[variable] = tempfile.mkdtemp(dir=folder)
        tempfile.tempdir = None
        warnings.simplefilter("ignore")
        self.engine = open_engine(name, device, folder)
        return self.engine.version

    def first_call(self, name: str) -> tuple[dict[str, float], Arrays]:
        engine, workload = self.engine, workloads(self.engine.device)[name]
        self.call = None
        gc.collect()
        with suppress(OSError):
            Path("/proc/self/clear_refs").write_text("5")  # forgets the peak so far
        idle = _peak_bytes()
        arguments = list(workload.inputs())
        if engine.device != "cpu":
            arguments = [engine.place(x) if isinstance(x, np.ndarray) else x for x in arguments]

        start = time.perf_counter()
        self.call = engine.prepare(workload, arguments)
        result = self.call()
        figures = {"first_call": time.perf_counter() - start, "idle_bytes": idle}

        arrays = outcome(result, arguments, engine.fetch)
        return figures, [x[:: workload.checked_rows] if x.ndim else x for x in arrays]

    def results(self, name: str) -> Arrays:
        """From a warm call, which may take another path than the first."""
        rows = workloads(self.engine.device)[name].checked_rows
        return [x[::rows] if x.ndim else x for x in outcome(self.call(), [], self.engine.fetch)]

    def _sample(self, calls: int) -> float:
        call, start = self.call, time.perf_counter()
        for _ in repeat(None, calls):
            call()
        return (time.perf_counter() - start) / calls

    def _samples(self, seconds: float, calls: int) -> list[float]:
        end, samples = time.perf_counter() + seconds, [self._sample(calls)]
        while time.perf_counter() < end:
            samples.append(self._sample(calls))
        return samples

    def time(self, seconds: float) -> tuple[list[float], int]:
        warm = float(np.median(self._samples(seconds / 4, 1)))
        return self._samples(seconds, max(1, int(_SHORTEST_SAMPLE / warm))), _peak_bytes()


def _serve(connection: Connection) -> None:
    server = _Server()
    with suppress(EOFError, BrokenPipeError, KeyboardInterrupt):
        while True:
            request, arguments = connection.recv()
            try:
                reply = getattr(server, request)(*arguments)
            except Exception as error:
                reply = EngineError(describe(error))
            connection.send(reply)
            del reply


class Worker:
    """The caller's side. The engine starts to load at once."""

    def __init__(self, name: str, device: str, folder: Path, patience: float) -> None:
        context = multiprocessing.get_context("spawn")
        self._connection, theirs = context.Pipe()
        self._process = context.Process(target=_serve, args=(theirs,))
        self._process.start()
        theirs.close()
        self._patience = patience
        self._connection.send(("open", (name, device, folder)))

    @property
    def is_alive(self) -> bool:
        return not self._connection.closed

    def receive(self) -> Any:
        """The next reply. The first is the engine's version."""
        try:
            if not self._connection.poll(self._patience):
                self.close()
                raise EngineError(f"no answer in {self._patience:g} s")
            reply = self._connection.recv()
        except (EOFError, ConnectionError):
            self.close()
            raise EngineError(f"its process ended with status {self._process.exitcode}") from None
        if isinstance(reply, EngineError):
            raise reply
        return reply

    def send(self, request: str, *arguments: Any) -> None:
        with suppress(ConnectionError):  # `receive` says why
            self._connection.send((request, arguments))

    def ask(self, request: str, *arguments: Any) -> Any:
        self.send(request, *arguments)
        return self.receive()

    def close(self) -> None:
        self._connection.close()
        self._process.join(0.2)
        self._process.kill()
        self._process.join()
