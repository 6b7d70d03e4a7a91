"""If, Loop and Scan. Where shapes allow they are our branches and loops; otherwise they unroll."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from typing import Any

from ... import ops
from ..._graph.promotion import as_tensor
from ..._graph.tensor import Tensor
from ._call import Call, converts, fixed

MAX_UNROLLED_STEPS = 10_000
# A loop's iteration, whether it goes on, and its carries.
State = tuple[Tensor, Tensor, list[Tensor]]


@converts("If")
def _branch(call: Call, condition: Tensor) -> Any:
    def branch(is_true: bool) -> list[Tensor]:
        return call.run("then_branch" if is_true else "else_branch", [])

    if condition.graph is not None or call.value_if_known(condition) is None:
        # The branches may differ in shape, or the one that is not taken may not suit these shapes.
        with contextlib.suppress(ValueError, IndexError):
            return ops.cond(condition.reshape(()), lambda: branch(True), lambda: branch(False))
    return branch(bool(call.value(condition)))


def _stacked(rows: Sequence[Sequence[Tensor]], sample: Sequence[Tensor]) -> list[Tensor]:
    if rows:
        return [ops.stack(column) for column in zip(*rows, strict=True)]
    return [ops.zeros((0, *tensor.shape), tensor.dtype) for tensor in sample]


def _check_length(steps: int) -> None:
    if steps > MAX_UNROLLED_STEPS:
        raise NotImplementedError(f"it would unroll past the limit of {MAX_UNROLLED_STEPS} steps")


@converts("Loop")
def _loop(call: Call, limit: Tensor | None, condition: Tensor | None, *carries: Tensor) -> Any:
    count = len(carries)
    start: State = (
        as_tensor(0),
        as_tensor(True if condition is None else condition).reshape(()),
        list(carries),
    )

    def goes_on(state: State) -> Tensor:
        return state[1] if limit is None else state[1] & (state[0] < limit.reshape(()))

    def advance(state: State) -> tuple[State, list[Tensor]]:
        again, *results = call.run("body", [state[0], state[1], *state[2]])
        again = as_tensor(True) if condition is None else again.reshape(())
        return (state[0] + 1, again, results[:count]), results[count:]

    steps = None
    with contextlib.suppress(ValueError, IndexError):  # the carries may change shape
        steps, _, ends = ops.while_loop(goes_on, lambda state: advance(state)[0], start)
        if call.output_count == count:
            return ends
    known = None if steps is None else int(call.value(steps))
    _check_length(known or 0)
    state, rows = start, list[list[Tensor]]()
    while call.value(goes_on(state)) if known is None else len(rows) < known:
        _check_length(len(rows))
        (_, again, ends), row = advance(state)
        rows.append(row)
        state = as_tensor(len(rows)), again, ends
    return [*state[2], *_stacked(rows, () if rows else advance(start)[1])]


@converts("Scan")
def _scan(call: Call, *inputs: Tensor) -> list[Tensor]:
    if call.version < 9:
        raise NotImplementedError("its form before opset 9 is not supported")

    def settings(name: str, count: int) -> Any:
        axes, directions = (
            call[f"scan_{name}_{part}"] or [0] * count for part in ("axes", "directions")
        )
        return [
            (axis, slice(None, None, -1 if back else 1))
            for axis, back in zip(axes, directions, strict=True)
        ]

    count = len(inputs) - call["num_scan_inputs"]
    state, scanned = list(inputs[:count]), inputs[count:]
    sequences = [
        ops.moveaxis(x, axis, 0)[order]
        for x, (axis, order) in zip(scanned, settings("input", len(scanned)), strict=True)
    ]
    (steps,) = fixed(sequences[0].shape[0])
    _check_length(steps)
    rows = []
    for step in range(steps):
        results = call.run("body", [*state, *(sequence[step] for sequence in sequences)])
        state = results[:count]
        rows.append(results[count:])
    blanks = [ops.zeros(sequence.shape[1:], sequence.dtype) for sequence in sequences]
    columns = _stacked(rows, () if rows else call.run("body", [*state, *blanks])[count:])
    outputs = zip(columns, settings("output", len(columns)), strict=True)
    return [*state, *(ops.moveaxis(x[order], 0, axis) for x, (axis, order) in outputs)]
