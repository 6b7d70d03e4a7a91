"""Small programs that are called many times, to watch their memory or to time them."""

from __future__ import annotations

import ctypes
import gc
import os
import statistics
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import mpsgraph as mg

from .._runtime import system
from .._runtime.timing import duration, time_once, warm_times
from .cases import sample
from .compare import Check, Skipped, require

WATCHED_CALLS = 100
# An allocator may grow once by more than this, but only a leak does so in both halves of the calls.
_LEAK_BYTES = 2**20
_WARMING_CALLS, _TIMED_SECONDS = 10, 0.5


class Workload(NamedTuple):
    """A function of tensors, with their shapes when it is watched and when it is timed."""

    function: Callable[..., Any]
    watched: list[tuple[int, ...]]
    timed: list[tuple[int, ...]]
    dtype: str = "float32"


def _training_step(x: mg.Tensor) -> mg.Tensor:
    assert x.graph is not None
    width = x.shape[1]
    weights = [x.graph.variable(sample((width, width), seed=i) / width) for i in range(2)]
    loss = mg.mse_loss(mg.relu(x @ weights[0]) @ weights[1], x)
    return weights[0].read(after=mg.optim.SGD(0.01).minimize(loss, weights))[0, 0]


def _loop(x: mg.Tensor) -> Any:
    return mg.while_loop(lambda s: s[0] < 10, lambda s: (s[0] + 1, mg.sin(s[1])), (0, x))[1]


_MATRICES: Any = [(64, 64)] * 2, [(1024, 1024)] * 2
# Attention's sizes are ones at which Metal may use MPSGraph's fused op.
_HEADS: Any = [(1, 4, 256, 16)] * 3, [(4, 12, 512, 64)] * 3
WORKLOADS = {
    "small_call": Workload(lambda x: x + 1, [(4,)], [(4,)]),
    "elementwise": Workload(lambda x: mg.tanh(x) * x + 1, [(2**15,)], [(2**22,)]),
    "matmul": Workload(mg.matmul, *_MATRICES),
    "matmul_float16": Workload(mg.matmul, *_MATRICES)._replace(dtype="float16"),
    "conv2d": Workload(
        lambda x, w: mg.relu(mg.conv2d(x, w, padding=1)),
        [(1, 8, 32, 32), (8, 8, 3, 3)],
        [(8, 64, 56, 56), (64, 64, 3, 3)],
    ),
    "attention": Workload(mg.scaled_dot_product_attention, *_HEADS),
    "attention_float16": Workload(mg.scaled_dot_product_attention, *_HEADS)._replace(
        dtype="float16"
    ),
    "attention_by_hand": Workload(lambda q, k, v: mg.softmax(q @ k.mT, axis=-1) @ v, *_HEADS),
    "sort": Workload(mg.sort, [(4, 2**11)], [(64, 2**14)]),
    "training_step": Workload(_training_step, [(16, 128)], [(256, 1024)]),
    "loop": Workload(_loop, [(2**12,)], [(2**16,)]),
}


def _prepared(
    workload: Workload, shapes: list[tuple[int, ...]], device: mg.Device
) -> Callable[[], object]:
    """A call from NumPy's arrays to NumPy's arrays. The first one compiles."""
    g = mg.Graph()
    feeds = [g.placeholder((-1, *shape[1:]), workload.dtype) for shape in shapes]
    exe = g.compile(feeds, workload.function(*feeds), device=device)
    arrays = [sample(shape, workload.dtype, -1, 1, seed) for seed, shape in enumerate(shapes)]
    return lambda: np.asarray(exe(*arrays))


def _process_bytes() -> int:
    if sys.platform == "darwin":
        # Metal's buffers count in a process's footprint, but not in its resident size.
        usage = (ctypes.c_uint64 * 12)()  # rusage_info_v0
        if ctypes.CDLL(None, use_errno=True).proc_pid_rusage(os.getpid(), 0, usage):
            raise OSError(ctypes.get_errno(), "proc_pid_rusage failed")
        return int(usage[9])  # ri_phys_footprint
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def watch_memory(call: Callable[[], object]) -> str:
    """Raises `Mismatch` if the process keeps growing. Otherwise says how much it grew."""
    sizes = []
    for calls in (_WARMING_CALLS, WATCHED_CALLS // 2, WATCHED_CALLS // 2):
        for _ in range(calls):
            call()
        gc.collect()
        sizes.append(_process_bytes())
    growth = f"{(sizes[2] - sizes[0]) / 1024:+,.0f} KiB in {WATCHED_CALLS} calls"
    require(min(np.diff(sizes)) < _LEAK_BYTES, f"the process keeps growing: {growth}")
    return growth


def _watch(workload: Workload, device: mg.Device) -> str:
    return watch_memory(_prepared(workload, workload.watched, device))


def _first_and_median(workload: Workload, device: mg.Device) -> tuple[float, float]:
    call = _prepared(workload, workload.timed, device)
    return time_once(call), statistics.median(warm_times(call, _TIMED_SECONDS))


def _time(workload: Workload, device: mg.Device) -> str:
    if not system.is_hardware(device):
        raise Skipped("it is not real hardware, so its timings would mean nothing")
    first, median = _first_and_median(workload, device)
    text = f"{duration(median)} (first call {duration(first)})"
    if device.kind == "cpu":
        return text
    on_cpu = _first_and_median(workload, mg.Device("cpu"))[1]
    return f"{text}, {on_cpu / median:.2f} times the speed of the CPU's {duration(on_cpu)}"


def checks() -> Iterator[tuple[str, Check]]:
    """Two for each workload."""
    for name, workload in WORKLOADS.items():
        yield f"memory/{name}", partial(_watch, workload)
        yield f"time/{name}", partial(_time, workload)
