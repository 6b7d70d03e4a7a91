"""Runs a case or a refusal on a device, and judges what comes of it."""

from __future__ import annotations

import dataclasses
import functools
import re
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

import mpsgraph as mg

from .cases import Case, Refusal
from .compare import (
    NARROWED,
    TOLERANCES,
    Array,
    Mismatch,
    Skipped,
    assert_matches,
    is_inexact,
    listed,
    require,
)
from .float64 import can_widen, has_float64, in_float64, needs_float64
from .references import expected_results, loss_weights

# From an input's shape to its placeholder's.
Declare: TypeAlias = Callable[[tuple[int, ...]], "Sequence[int] | None"]

# A gradient is a longer computation than its value, so each order multiplies the default tolerance.
GRADIENT_SLACK = 5


class Recording(NamedTuple):
    """The targets are a case's results and then its gradients, each with its order."""

    graph: mg.Graph
    feeds: dict[mg.Tensor, Array]
    targets: list[mg.Tensor]
    orders: list[int]

    def run(self, device: mg.Device | str) -> list[Array]:
        """The targets' values."""
        return list(map(np.asarray, self.graph.run(self.feeds, self.targets, device=device)))


def record(case: Case, expected: Sequence[Array], declare: Declare = tuple) -> Recording:
    """`expected` is read only for the results' shapes, which the gradients' weights need."""
    g = mg.Graph(seed=0)
    feeds = [g.placeholder(declare(array.shape), array.dtype) for array in case.inputs]
    level = listed(case.ours(*(x.copy() for x in feeds)))
    targets, orders = list(level), [0] * len(level)
    sources = [x for x in feeds if x.dtype.kind in "fc"]
    shapes = [result.shape for result in expected]
    for order in range(1, case.order + 1 if sources else 0):
        loss = g.constant(0.0)
        for i, y in enumerate(level):
            if y.dtype.kind in "fc":
                weights = loss_weights(shapes[i], y.dtype.kind == "c", i)
                loss = loss + mg.real(y * weights).sum()
        level = mg.gradients(loss, sources)
        shapes = [array.shape for array in case.inputs if is_inexact(array)]
        targets += level
        orders += [order] * len(level)
    return Recording(g, dict(zip(feeds, case.inputs, strict=True)), targets, orders)


def _tolerance(case: Case, dtype: str, order: int) -> tuple[float, float]:
    rtol, atol = (each * GRADIENT_SLACK**order for each in TOLERANCES.get(dtype, (0, 0)))
    return rtol if case.rtol is None else case.rtol, atol if case.atol is None else case.atol


def verify(
    case: Case,
    expected: Sequence[Array],
    device: mg.Device | str,
    declare: Declare = tuple,
    source: str = "the reference",
    slack: float = 1,
    is_excused: Callable[[int], bool] = lambda index: False,
) -> None:
    """Raises `Mismatch` unless the device gives what is expected, in the recorded types.

    `is_excused` is asked about each result that has another type than expected.
    """
    recording = record(case, expected, declare)
    rows = zip(recording.targets, recording.orders, recording.run(device), expected, strict=True)
    for index, (target, order, result, wanted) in enumerate(rows):
        if result.dtype != wanted.dtype and is_excused(index):
            continue
        try:
            rtol, atol = _tolerance(case, target.dtype.name, order)
            assert_matches(result, wanted, rtol * slack, atol * slack, wide=needs_float64(case))
            require(target.dtype == result.dtype, f"its type was recorded as {target.dtype}")
            if target.shape.rank is not None:
                pairs = zip(target.shape, wanted.shape, strict=True)
                fits = all(declared == -1 or declared == found for declared, found in pairs)
                require(fits, f"its shape was recorded as {target.shape}")
        except Mismatch as error:
            what = f"result {index}" + (f", a gradient of order {order}," if order else "")
            raise Mismatch(f"{what} against {source}: {error}") from None


def results_on_the_cpu(case: Case) -> list[Array]:
    """The CPU's version of `expected_results`."""
    values = record(dataclasses.replace(case, order=0), ()).run("cpu")
    return record(case, values).run("cpu") if case.order else values


def verify_in_float64(
    case: Case,
    device: mg.Device | str,
    results_of: Callable[[Case], list[Array]] = expected_results,
    source: str = "the reference",
    slack: float = 1,
) -> None:
    """Like `verify`, for a case in float32 that is widened."""
    wide = in_float64(case)
    expected = results_of(wide)
    narrow = functools.cache(lambda: results_of(case))

    def ignores_the_inputs(index: int) -> bool:
        """NumPy gives such a result, as of `np.ones(3)`, in float64, and a graph in float32."""
        before, after = narrow()[index], expected[index]
        return (
            not case.torch
            and before.dtype.name in NARROWED
            and np.array_equal(before, after, equal_nan=True)
        )

    verify(wide, expected, device, tuple, f"{source} in float64", slack, ignores_the_inputs)


def verify_with_what_is_installed(case: Case, device: mg.Device) -> bool:
    """Falls back on the CPU's results. Returns False if that leaves nothing to compare with."""
    if needs_float64(case) and not has_float64(device):
        raise Skipped("the device has no float64")
    results_of, source, slack = expected_results, "the reference", 1
    try:
        expected = results_of(case)
    except Exception:  # the library is missing, or its release lacks the function
        results_of, source, slack = results_on_the_cpu, "the CPU", 2  # both sides round
        expected = results_of(case)
        if device.kind == "cpu":
            return False
    verify(case, expected, device, tuple, source, slack)
    if can_widen(case) and has_float64(device):
        verify_in_float64(case, device, results_of, source, slack)
    return True


def verify_refusal(refusal: Refusal, device: mg.Device | str) -> None:
    """Raises unless the error is the expected one, and the graph and the device still work."""
    g = mg.Graph()
    feeds = [g.placeholder(array.shape, array.dtype) for array in refusal.inputs]
    targets = listed(refusal.ours(*feeds)) if refusal.at_run else []
    try:
        if refusal.at_run:
            g.run(dict(zip(feeds, refusal.inputs, strict=True)), targets, device=device)
        else:
            refusal.ours(*feeds)
    except refusal.error as error:
        text = "\n".join([str(error), *getattr(error, "__notes__", ())])
        require(re.search(refusal.match, text), f"{text!r} does not match {refusal.match!r}")
    else:
        raise Mismatch("no error was raised")
    x = g.placeholder((2,))
    assert_matches(g.run({x: [1, 2]}, x + 1, device=device), [2.0, 3.0], 0, 0)
