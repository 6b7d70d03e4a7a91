"""Times calls, for the command line."""

from __future__ import annotations

import time
from collections.abc import Callable

_MIN_RUNS, _MAX_RUNS = 3, 1_000_000


def time_once(call: Callable[[], object]) -> float:
    """In seconds."""
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def warm_times(call: Callable[[], object], seconds: float) -> list[float]:
    """The times of repeated calls, fastest first. It must have been called once already."""
    call()  # the second still fills pools and caches
    times: list[float] = []
    end = time.perf_counter() + seconds
    while len(times) < _MIN_RUNS or (time.perf_counter() < end and len(times) < _MAX_RUNS):
        times.append(time_once(call))
    return sorted(times)


def duration(seconds: float) -> str:
    """Such as "1.25 ms"."""
    if seconds >= 1:
        return f"{seconds:.2f} s"
    return f"{seconds * 1e3:.2f} ms" if seconds >= 1e-3 else f"{seconds * 1e6:.1f} us"
