"""Prepares, checks and times one of NPBench's programs on each engine, in a process of its own."""

from __future__ import annotations

import argparse
import contextlib
import copy
import importlib
import importlib.util
import math
import signal
import statistics
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

import numpy as np

import mpsgraph as mg

# The endings of NPBench's modules. Numba's object mode is left out, since that is NumPy.
REWRITES = {"cpu": ("numba_n", "jax", "jax_lib", "numba_np", "numba_npr"), "cuda": ("cupy",)}
# Calls that are made before ours are timed. In them, jit may try the host for speed.
WARM_UP = 4
# A program that reads this many single elements of its arguments, at preset S, is a scalar loop.
SCALAR_READS = 1000
TIMED_SECONDS = 0.2  # after which an engine makes no more timed calls
_PAUSE = 0.15  # lets the last engine's threads stop spinning


class Engine(NamedTuple):
    function: Callable[..., Any]
    place: Callable[[Any], Any]  # copies an array to where the engine wants it
    wait: Callable[[Any], Any] = lambda result: result
    fetch: Callable[[Any], Any] = np.asarray


class Overtime(BaseException):
    """Ends a call that has taken too long."""


@contextlib.contextmanager
def _at_most(seconds: float, timer: int) -> Iterator[None]:
    def stop(*_: Any) -> None:
        raise Overtime

    signal.signal(signal.SIGPROF if timer == signal.ITIMER_PROF else signal.SIGALRM, stop)
    signal.setitimer(timer, seconds)
    try:
        yield
    finally:
        signal.setitimer(timer, 0)


class Program:
    def __init__(self, info: dict[str, Any], preset: str) -> None:
        self.info, folder = info, info["relative_path"].replace("/", ".")
        self._module = f"npbench.benchmarks.{folder}.{info['module_name']}"
        values = dict(info["parameters"][preset])
        if init := info.get("init"):
            initialise = getattr(importlib.import_module(self._module), init["func_name"])
            made, names = initialise(*(values[n] for n in init["input_args"])), init["output_args"]
            values.update(zip(names, made if len(names) > 1 else [made], strict=True))
        self.arguments = [values[name] for name in info["input_args"]]

    def function(self, ending: str) -> Any:
        return getattr(importlib.import_module(f"{self._module}_{ending}"), self.info["func_name"])

    def has(self, ending: str) -> bool:
        return importlib.util.find_spec(f"{self._module}_{ending}") is not None

    def given(self, place: Callable[[Any], Any]) -> list[Any]:
        return [place(a) if isinstance(a, np.ndarray) else a for a in self.arguments]

    def run(self, engine: Engine, limit: float = 0) -> tuple[float, Callable[[], list[Any]]]:
        """The time of one call, and what fetches its results and the arguments that it changes."""
        given = engine.wait(self.given(engine.place))
        with _at_most(limit, signal.ITIMER_REAL):
            start = time.perf_counter()
            result = engine.wait(engine.function(*given))
            seconds = time.perf_counter() - start
        results = [] if result is None else result if type(result) is tuple else [result]
        changed = [given[self.info["input_args"].index(n)] for n in self.info["output_args"]]
        return seconds, lambda: [engine.fetch(x) for x in (*results, *changed)]

    def agrees(self, expected: Any, found: Any) -> bool:
        """By NPBench's tolerances: for each element, or else for the norm of the error."""
        rtol, atol = self.info.get("rtol", 1e-5), self.info.get("atol", 1e-8)
        return np.shape(expected) == np.shape(found) and bool(
            np.linalg.norm(expected - found)
            < self.info.get("norm_error", 1e-5) * np.linalg.norm(expected)
            or np.allclose(expected, found, rtol, atol)
        )

    def is_scalar_loop(self) -> bool:
        reads = 0

        class Counting(np.ndarray):  # type: ignore[type-arg]
            def __getitem__(self, key: Any) -> Any:
                nonlocal reads
                reads += np.isscalar(item := super().__getitem__(key))
                return item

        self.function("numpy")(*self.given(lambda array: array.copy().view(Counting)))
        return reads >= SCALAR_READS


def _peer(program: Program, ending: str) -> Engine:
    if ending.startswith("jax"):
        import jax

        jax.config.update("jax_enable_x64", True)
        return Engine(program.function(ending), jax.numpy.array, jax.block_until_ready)
    if ending == "cupy":
        import cupy

        def wait(result: Any) -> Any:
            cupy.cuda.get_current_stream().synchronize()
            return result

        return Engine(program.function(ending), cupy.asarray, wait, cupy.asnumpy)
    (function := program.function(ending)).enable_caching()  # some take a minute to compile
    return Engine(function, copy.copy)


class Worker:
    """Sends each finding as a dict. It sends None to ask for the machine, and then waits."""

    def __init__(self, pipe: Connection, info: dict[str, Any], options: argparse.Namespace) -> None:
        self._pipe, self._options, self._program = pipe, options, Program(info, options.preset)
        self._expected: list[Any] | None = None

    def _warm(self, engine: Engine, limit: float) -> tuple[float, Callable[[], list[Any]] | None]:
        """The median time and the last results, or the limit and None."""
        self._pipe.send(None)
        self._pipe.recv()
        time.sleep(_PAUSE if self._options.device == "cpu" else 0)
        times, end = [], time.perf_counter() + TIMED_SECONDS
        try:
            while not times or (len(times) < self._options.turns and time.perf_counter() < end):
                seconds, fetch = self._program.run(engine, limit)
                times.append(seconds)
        except Overtime:
            return limit, None
        finally:
            self._pipe.send({})
        return statistics.median(times), fetch

    def _is_right(self, found: list[Any]) -> bool | None:
        if self._expected is None:
            return None
        pairs = zip(self._expected, found, strict=False)  # JAX's return what others change
        return all(self._program.agrees(*pair) for pair in pairs)

    def _first_results(self, engine: Engine) -> list[Any] | None:
        with contextlib.suppress(Overtime), _at_most(self._options.patience, signal.ITIMER_PROF):
            return self._program.run(engine)[1]()
        return None

    def ours(self) -> None:
        program, device = self._program, self._options.device
        jitted = mg.jit(program.function("numpy"), device=device)
        engine = Engine(jitted, copy.copy)
        if device != "cpu" and "on the host" not in jitted.explain(*program.arguments):
            engine = Engine(jitted, lambda array: mg.TensorData(array, device=device, copy=True))
        first, fetch = program.run(engine)
        checks = [self._is_right(fetch())]
        for _ in range(WARM_UP if device == "cpu" else 0):
            checks.append(self._is_right(program.run(engine)[1]()))
        warm, last = self._warm(engine, 0)
        assert last is not None
        self._pipe.send({"first": first, "warm": warm})
        checks.append(self._is_right(last()))
        where = jitted.explain(*program.given(engine.place)).splitlines()[0]
        ways = ("one program", "interpreted", "on the host")
        where = next((way for way in ways if way in where), "several programs")
        self._pipe.send({"where": where, "is_right": None if None in checks else all(checks)})

    def peer(self, ending: str) -> None:
        """A rewrite that fails or is wrong has an infinite time."""
        self._pipe.send({"peers": {ending: math.inf}})  # which stands if it ends the process
        try:
            engine = _peer(self._program, ending)
            found = self._first_results(engine)
            if found is None and ending != "cupy":  # it is still compiling
                return
            if self._expected is None:
                self._expected = found
            elif found is not None and not self._is_right(found):
                return
            self._pipe.send({"peers": {ending: self._warm(engine, self._options.longest)[0]}})
        except Exception as error:
            self._pipe.send({"note": f"{ending}: {type(error).__name__}"})

    def measure(self, known: dict[str, float]) -> None:
        program, options = self._program, self._options
        numpy = Engine(program.function("numpy"), copy.copy)
        endings = REWRITES.get(options.device, ()) if options.peers else ()
        endings = tuple(e for e in endings if e not in known and program.has(e))
        if options.device == "cpu":
            is_scalar_loop = Program(program.info, "S").is_scalar_loop()
            self._pipe.send({"is_scalar_loop": is_scalar_loop})
            self._expected = program.run(numpy)[1]()
            self._pipe.send({"numpy": self._warm(numpy, 0)[0]})
            self.ours()
            for ending in () if is_scalar_loop else endings:
                self.peer(ending)
        else:  # where NumPy may take minutes
            for ending in endings:
                self.peer(ending)
            self._expected = self._expected or self._first_results(numpy)
            self.ours()


def work(
    pipe: Connection, info: dict[str, Any], options: argparse.Namespace, known: dict[str, float]
) -> None:
    sys.path.insert(0, str(options.path.resolve()))
    warnings.simplefilter("ignore")
    try:
        Worker(pipe, info, options).measure(known)
    except Exception as error:
        pipe.send({"note": repr(error)[:200]})
