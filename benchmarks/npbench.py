"""`python -m benchmarks.npbench PATH`: NPBench's NumPy programs, unchanged, under `mg.jit`.

PATH is a checkout of https://github.com/spcl/npbench. Each program runs in a process of its own.
While one is timed, the others are stopped. On a GPU, every engine is given arrays that are already
there, except for a function that jit runs on the host. For preset L there, in two minutes:

    python -m benchmarks.npbench PATH --device cuda --preset L --peers --jobs 16 --limit 110 \\
        --patience 4 --longest 1
"""

from __future__ import annotations

import argparse
import contextlib
import json
import math
import os
import signal
import statistics
import sys
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from multiprocessing import get_context
from multiprocessing.connection import wait
from pathlib import Path
from typing import Any

import mpsgraph as mg

from .npbench_worker import SCALAR_READS, work

SLOWEST_RATIO = 0.8
# Of the geometric means of the others' times over ours.
NUMPY_TARGET = 2.5
PEER_TARGETS = {"cpu": 1.0, "cuda": 2.0}
_LONGEST_TURN = 10  # seconds for which the others stay stopped

Times = dict[str, float]


@dataclass
class Outcome:
    name: str
    peers: Times = field(default_factory=dict)
    where: str = "unfinished"
    is_right: bool | None = None
    is_scalar_loop: bool = False
    numpy: float = math.nan
    first: float = math.nan
    warm: float = math.nan
    note: str = ""

    @property
    def best_peer(self) -> tuple[float, str]:
        times = [(seconds, name) for name, seconds in self.peers.items() if seconds < math.inf]
        return min(times, default=(math.nan, ""))

    @property
    def misses(self) -> list[str]:
        missed = {
            "wrong": self.is_right is False,
            "unchecked": self.is_right is None,
            "slow when warm": self.numpy < SLOWEST_RATIO * self.warm,
            "slow at first": self.first > 1 + 20 * self.numpy,
        }
        return [miss for miss, is_missed in missed.items() if is_missed]

    def take(self, pipe: Any) -> bool:
        """Reads one finding. False if the worker asked for the machine instead."""
        if (found := pipe.recv()) is not None:
            self.peers |= found.pop("peers", {})
            vars(self).update(found)
        return found is not None


@contextlib.contextmanager
def _stopped(processes: list[Any]) -> Iterator[None]:
    try:
        for process in processes:
            os.kill(process.pid, signal.SIGSTOP)
        yield
    finally:
        for process in processes:
            os.kill(process.pid, signal.SIGCONT)


def outcomes(
    files: list[Path], options: argparse.Namespace, known: dict[str, Times]
) -> Iterator[Outcome]:
    """As the programs end. Those that the time limit cuts short come last."""
    context, end = get_context("spawn"), time.monotonic() + options.limit
    waiting, running = list(files), dict[Any, tuple[Any, Outcome]]()
    try:
        while (waiting or running) and (left := end - time.monotonic()) > 0:
            while waiting and len(running) < options.jobs:
                file, (pipe, far) = waiting.pop(0), context.Pipe()
                outcome = Outcome(file.stem, dict(known.get(file.stem, {})))
                info = json.loads(file.read_text())["benchmark"]
                process = context.Process(target=work, args=(far, info, options, outcome.peers))
                process.start()
                far.close()
                running[pipe] = process, outcome
            for pipe in wait(list(running), min(left, 60))[:1]:
                process, outcome = running[pipe]
                try:
                    if not outcome.take(pipe):
                        others = [p for p, _ in running.values() if p is not process]
                        with _stopped([other for other in others if other.is_alive()]):
                            pipe.send(True)
                            pipe.poll(min(left, _LONGEST_TURN))
                except (EOFError, ConnectionError):
                    process.kill()
                    yield running.pop(pipe)[1]
    finally:
        for process, _ in running.values():
            process.kill()
    yield from (outcome for _, outcome in running.values())
    yield from (Outcome(file.stem) for file in waiting)


def _options() -> tuple[argparse.Namespace, list[Path]]:
    parser = argparse.ArgumentParser(
        "python -m benchmarks.npbench",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("path", type=Path, help="a checkout of NPBench")
    add("--only", nargs="+", default=["*"], metavar="NAME", help="or a pattern")
    add("--preset", default="S", choices=("S", "M", "L", "paper"))
    add("--device", help="default: the default device")
    add("--peers", action="store_true", help="race its rewrites: JAX and Numba, or CuPy")
    add("--keep", type=Path, metavar="FILE", help="where the rewrites' times are kept and reused")
    add("--turns", type=int, default=9, help="the most warm calls to time (default: 9)")
    add("--jobs", type=int, default=1, help="programs to prepare at once (default: 1)")
    add("--limit", type=float, default=math.inf, help="seconds for the whole run")
    add("--patience", type=float, default=120, help="processor seconds for a peer's first call")
    add("--longest", type=float, default=0, help="a peer's timed call ends after these seconds")
    options = parser.parse_args()
    options.device = options.device or mg.Device().kind
    files = sorted((options.path / "bench_info").glob("*.json"))
    files = [file for file in files if any(fnmatchcase(file.stem, name) for name in options.only)]
    if not files:
        parser.error(f"{options.path} has no such programs in its bench_info folder")
    return options, files


def _meets(whose: str, ratios: list[float], target: float) -> bool:
    if not (ratios := [ratio for ratio in ratios if math.isfinite(ratio)]):
        return True
    mean = statistics.geometric_mean(ratios)
    print(f"{whose} time over ours, geometric mean of {len(ratios)}: {mean:.2f} (target {target})")
    return mean >= target


def main() -> int:
    options, files = _options()
    kept = json.loads(options.keep.read_text()) if options.keep and options.keep.exists() else {}
    known = kept.setdefault(f"{options.device} {options.preset}", {})
    print(f"{'program':27}{'runs as':17} first, s  warm, ms  NumPy/ours  peer/ours  fastest peer")
    done = []
    for found in outcomes(files, options, known):
        done.append(found)
        if options.keep:
            known[found.name] = found.peers
            options.keep.write_text(json.dumps(kept))
        (seconds, peer), name = found.best_peer, found.name + "*" * found.is_scalar_loop
        peer += " (cut short)" * (seconds == options.longest)
        times = f"{found.first:9.2f}{found.warm * 1e3:10.2f}"
        ratios = f"{found.numpy / found.warm:12.2f}{seconds / found.warm:11.2f}"
        notes = "  ".join(filter(None, [peer, *found.misses, found.note]))
        print(f"{name:27}{found.where:17}{(times + ratios).replace('nan', '  -')}  {notes}")
        sys.stdout.flush()
    right, met = sum(bool(f.is_right) for f in done), sum(not f.misses for f in done)
    if any(found.is_scalar_loop for found in done):
        print(f"\n* A scalar loop: at preset S it reads {SCALAR_READS} or more single elements of")
        print("  its arguments. These are not raced against the rewrites.")
    print(f"\nOf {len(files)}, {right} are right and {met} meet every target.")
    print(", ".join(f"{way}: {n}" for way, n in Counter(f.where for f in done).most_common()))
    done = [found for found in done if found.is_right is not False]
    means = [
        _meets("NumPy's", [f.numpy / f.warm for f in done], NUMPY_TARGET),
        _meets(
            "The fastest peer's",
            [f.best_peer[0] / f.warm for f in done],
            PEER_TARGETS.get(options.device, 0),
        ),
    ]
    return int(met < len(files) or not all(means))


if __name__ == "__main__":
    sys.exit(main())
