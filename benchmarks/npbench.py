"""`python -m benchmarks.npbench PATH`: NPBench's NumPy programs, unchanged, under `mg.jit`.

PATH is a checkout of https://github.com/spcl/npbench. Each program runs in a process of its own.
"""

from __future__ import annotations

import argparse
import copy
import importlib
import json
import math
import statistics
import sys
import time
import warnings
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from fnmatch import fnmatchcase
from multiprocessing import get_context
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import mpsgraph as mg

SLOWEST_RATIO = 0.8
# Calls that are made before the warm ones are timed. In them, jit may try NumPy for speed.
WARM_UP = 4


class Outcome(NamedTuple):
    is_right: bool
    where: str
    numpy: float
    first: float
    warm: float

    @property
    def misses(self) -> list[str]:
        targets = {
            "wrong": self.is_right,
            "slow when warm": self.numpy >= SLOWEST_RATIO * self.warm,
            "slow at first": self.first <= 1 + 20 * self.numpy,
        }
        return [miss for miss, is_met in targets.items() if not is_met]


def _program(info: dict[str, Any], preset: str) -> tuple[Callable[..., Any], list[Any]]:
    """The function and its arguments."""
    module = f"npbench.benchmarks.{info['relative_path'].replace('/', '.')}.{info['module_name']}"
    values = dict(info["parameters"][preset])
    if init := info.get("init"):
        initialise = getattr(importlib.import_module(module), init["func_name"])
        made, names = initialise(*(values[n] for n in init["input_args"])), init["output_args"]
        values.update(zip(names, made if len(names) > 1 else [made], strict=True))
    function = getattr(importlib.import_module(f"{module}_numpy"), info["func_name"])
    return function, [values[name] for name in info["input_args"]]


def _agrees(expected: Any, found: Any, info: dict[str, Any]) -> bool:
    """By NPBench's tolerances: for each element, or else for the norm of the error."""
    if np.shape(expected) != np.shape(found):
        return False
    return bool(
        np.allclose(expected, found, info.get("rtol", 1e-5), info.get("atol", 1e-8))
        or np.linalg.norm(expected - found)
        < info.get("norm_error", 1e-5) * np.linalg.norm(expected)
    )


def measure(root: Path, info: dict[str, Any], options: argparse.Namespace) -> Outcome:
    sys.path.insert(0, str(root))
    warnings.simplefilter("ignore")
    function, arguments = _program(info, options.preset)
    clock = time.process_time if options.cpu_time else time.perf_counter

    def run(engine: Callable[..., Any]) -> tuple[float, list[Any]]:
        given = copy.deepcopy(arguments)
        start = clock()
        result = engine(*given)
        seconds = clock() - start
        results = [] if result is None else result if type(result) is tuple else [result]
        changed = [given[info["input_args"].index(name)] for name in info["output_args"]]
        return seconds, [*results, *changed]

    jitted, expected = mg.jit(function, device=options.device), run(function)[1]
    ours, theirs, is_right = [], [], True
    for _ in range(1 + WARM_UP + options.turns):
        seconds, found = run(jitted)
        ours.append(seconds)
        is_right &= all(_agrees(a, b, info) for a, b in zip(expected, found, strict=True))
        del found
        theirs.append(run(function)[0])
    where = jitted.explain(*copy.deepcopy(arguments)).splitlines()[0]
    kind = next((k for k in ("one program", "on the host") if k in where), "several programs")
    numpy, warm = (statistics.median(times[-options.turns :]) for times in (theirs, ours))
    return Outcome(is_right, kind, numpy, ours[0], warm)


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.npbench", description=__doc__)
    parser.add_argument("path", type=Path, help="a checkout of NPBench")
    parser.add_argument("--only", nargs="+", default=["*"], metavar="NAME", help="or a pattern")
    parser.add_argument("--preset", default="S", choices=("S", "M", "L", "paper"))
    parser.add_argument("--device", help="default: the default device")
    parser.add_argument("--turns", type=int, default=5, help="warm calls to time (default: 5)")
    parser.add_argument("--cpu-time", action="store_true", help="for a machine that is busy")
    options = parser.parse_args()
    files = sorted((options.path / "bench_info").glob("*.json"))
    files = [file for file in files if any(fnmatchcase(file.stem, name) for name in options.only)]
    if not files:
        parser.error(f"{options.path} has no such programs in its bench_info folder")
    print(f"{'program':26}{'runs as':18}{'NumPy, ms':>10}{'first, s':>10}{'NumPy/warm':>12}")
    outcomes = []
    for file in files:
        info = json.loads(file.read_text())["benchmark"]
        with ProcessPoolExecutor(1, get_context("spawn")) as process:
            try:
                found = process.submit(measure, options.path.resolve(), info, options).result()
            except Exception as error:
                print(f"{file.stem:26}failed: {error!r}", flush=True)
                continue
        outcomes.append(found)
        times = f"{found.numpy * 1e3:10.1f}{found.first:10.2f}{found.numpy / found.warm:12.2f}"
        print(f"{file.stem:26}{found.where:18}{times}  {', '.join(found.misses)}", flush=True)
    right = sum(found.is_right for found in outcomes)
    met = sum(not found.misses for found in outcomes)
    ratios = [found.numpy / found.warm for found in outcomes] or [math.nan]
    counts = Counter(found.where for found in outcomes)
    print(f"\nOf {len(files)}, {right} are right and {met} meet every target.")
    print(", ".join(f"{where}: {count}" for where, count in counts.most_common()))
    print(f"NumPy's time over ours, geometric mean: {statistics.geometric_mean(ratios):.2f}")
    return int(met < len(files))


if __name__ == "__main__":
    sys.exit(main())
