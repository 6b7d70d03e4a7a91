"""Compares an engine's results with the reference's, before it is timed."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import programs
from .engines import open_engine
from .workloads import Workload

Arrays = list[NDArray[Any]]


def outcome(result: Any, arguments: list[Any], fetch: Callable[[Any], NDArray[Any]]) -> Arrays:
    """What a call returned, or if nothing, the arguments that it may have changed."""
    if result is None:
        result = [x for x in arguments if not isinstance(x, int | float)]
    return [fetch(x) for x in (result if isinstance(result, list | tuple) else [result])]


def reference(workload: Workload, folder: Path, device: str) -> Arrays:
    """The checked rows of the results: NumPy's in float32 or wider, or else a peer's."""
    arguments = list(workload.inputs())
    if workload.kind == "chat":
        return [arguments[0].expected_logits()]
    if workload.kind == "training":
        engine = open_engine("torch", device, folder)
        return engine.prepare(workload, arguments)()
    if workload.kind == "zoo" and device != "cpu":
        engine = open_engine("torch", device, folder)
        widened = [engine.place(x.astype("f4") if x.dtype.kind == "f" else x) for x in arguments]
        return outcome(engine.prepare(workload, widened)(), [], engine.fetch)
    if workload.checked_rows > 1:
        by_rows = 1 if workload.function is programs.matmul else len(arguments)
        arguments[:by_rows] = [x[:: workload.checked_rows] for x in arguments[:by_rows]]
    if workload.kind in ("program", "resnet18"):
        arguments = [x.astype(np.float32) if x.itemsize < 4 else x for x in arguments]
    is_file = workload.kind in ("onnx", "zoo", "serving")
    engine = open_engine("onnxruntime" if is_file else "numpy", "cpu", folder)
    return outcome(engine.prepare(workload, arguments)(), arguments, engine.fetch)


def _error(actual: NDArray[Any], expected: NDArray[Any]) -> float:
    if expected.dtype.kind in "biu":  # a rounding can move a pixel or a label across a border
        return float(np.mean(actual != expected))
    return float(np.abs(actual.astype(expected.dtype) - expected).max() / np.abs(expected).max())


def check(actual: Arrays, expected: Arrays, tolerance: float) -> float:
    """The largest error over the largest value, or the share of integers that differ.

    Raises ValueError if that is past the tolerance.
    """
    shapes, wanted = [x.shape for x in actual], [x.shape for x in expected]
    if shapes != wanted:
        raise ValueError(f"wrong result: shapes {shapes}, not {wanted}")
    error = float(np.max([*map(_error, actual, expected)]))
    if not error <= tolerance:
        raise ValueError(f"wrong result: an error of {error:.1e}, past {tolerance:.0e}")
    return error
