"""If, Loop and Scan. Where shapes allow they are our branches and loops; otherwise they unroll."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from ... import ops
from ..._graph.promotion import as_tensor
from ..._graph.tensor import Tensor
from ...ops._compose import is_known
from .._integers import follows_from_shapes
from .._types import dtype_of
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
        try:
            return ops.cond(condition.reshape(()), lambda: branch(True), lambda: branch(False))
        except (ValueError, IndexError):
            pass
        except NotImplementedError:
            if call.value_if_known(condition) is None:
                raise
    return branch(bool(call.value(condition)))


def _stacked(
    call: Call, rows: Sequence[Sequence[Tensor]], count: int, sample: Callable[[], list[Tensor]]
) -> list[Tensor]:
    """The last `count` outputs of the body, over all turns. `sample` records a turn's."""
    if rows or not count:
        return [ops.stack(column) for column in zip(*rows, strict=True)]
    try:
        return [ops.zeros((0, *tensor.shape), tensor.dtype) for tensor in sample()]
    except (ValueError, NotImplementedError):  # a body that never runs need not suit its inputs
        declared = [kind.tensor_type for kind in call["body"].output_types[-count:]]
        return [
            ops.zeros([0, *(max(dim.dim_value, 0) for dim in t.shape.dim)], dtype_of(t.elem_type))
            for t in declared
        ]


def _check_length(steps: int) -> None:
    if steps > MAX_UNROLLED_STEPS:
        raise NotImplementedError(f"it would unroll past the limit of {MAX_UNROLLED_STEPS} steps")


def _never_breaks(call: Call) -> bool:
    """Whether a loop's body hands on its condition as it is, or gives a constant true."""
    body = call["body"]
    name, constant = body.outputs[0], None
    for node in reversed(body.nodes):
        if node.op == "Identity" and name in node.proto.output:
            name = node.proto.input[0]
        elif node.op == "Constant" and name in node.proto.output:
            constant = node.attrs.get("value")
    constant = body.constants.get(name, constant)
    return name == body.inputs[1] or (constant is not None and bool(call.value(constant)))


def _scanned(
    step: Callable[..., tuple[Any, list[Tensor]]], start: Any, xs: Any, length: Any
) -> tuple[Any, list[Tensor]] | None:
    """The result of `scan`, or None if the body must be unrolled, as when its shapes change."""
    try:
        return ops.scan(step, start, xs, length)
    except (ValueError, IndexError):
        return None
    except NotImplementedError:
        if is_known(length) and length == 0:
            return None
        raise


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

    def advance(state: State, times: int = 1) -> tuple[State, list[Tensor]]:
        again, *results = call.run("body", [state[0], state[1], *state[2]], times)
        again = as_tensor(True) if condition is None else again.reshape(())
        return (state[0] + 1, again, results[:count]), results[count:]

    # The turns of a counted loop are known before its body, and any loop in that, is recorded.
    steps, collects = None, call.output_count > count
    if limit is not None and (condition is None or _never_breaks(call)):
        steps = ops.where(goes_on(start), limit.reshape(()), 0)
    # A count that is fed is not worth a compile of its own unless it is an output's length.
    length = None
    if steps is not None and (collects or follows_from_shapes(steps)):
        (length,) = call.sizes(ops.maximum(steps, 0))
    elif steps is not None and steps.graph is None and call.value_if_known(steps) is not None:
        length = max(int(call.value(steps)), 0)
    if length is None:
        try:
            steps, _, ends = ops.while_loop(goes_on, lambda state: advance(state)[0], start)
            if not collects:
                return ends
            length = int(call.value(steps))
        except (ValueError, IndexError):  # the carries may change shape
            pass
        except NotImplementedError:
            if (enters := call.value_if_known(goes_on(start))) is None or enters:
                raise
    if length is not None and (done := _scanned(lambda s, _: advance(s), start, None, length)):
        return [*done[0][2], *done[1]]
    known = None if steps is None else int(call.value(steps))
    _check_length(known or 0)
    state, rows = start, list[list[Tensor]]()
    while call.value(goes_on(state)) if known is None else len(rows) < known:
        _check_length(len(rows))
        (_, again, ends), row = advance(state, 1 if known is None else known - len(rows))
        rows.append(row)
        state = as_tensor(len(rows)), again, ends
    collected = len(call["body"].outputs) - 1 - count
    return [*state[2], *_stacked(call, rows, collected, lambda: advance(start)[1])]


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

    def step(state: list[Tensor], row: list[Tensor], times: int = 1) -> tuple[Any, list[Tensor]]:
        results = call.run("body", [*state, *row], times)
        return results[:count], results[count:]

    if done := _scanned(step, state, sequences, sequences[0].shape[0]):
        state, columns = done
    else:
        (steps,) = fixed(sequences[0].shape[0])
        _check_length(steps)
        rows = []
        for i in range(steps):
            state, row = step(state, [sequence[i] for sequence in sequences], steps - i)
            rows.append(row)
        blanks = [ops.zeros(sequence.shape[1:], sequence.dtype) for sequence in sequences]
        collected = len(call["body"].outputs) - count
        columns = _stacked(call, rows, collected, lambda: step(state, blanks)[1])
    outputs = zip(columns, settings("output", len(columns)), strict=True)
    return [*state, *(ops.moveaxis(x[order], 0, axis) for x, (axis, order) in outputs)]
