"""RNN, GRU and LSTM, with ONNX's activations, clipping, peepholes and sequence lengths."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from ... import ops
from ..._graph.tensor import Tensor
from ...ops._compose import is_known
from ._call import Call, converts
from .indexing import reversed_within

Activation = Callable[[Tensor], Tensor]

# Each with the defaults of the alpha and the beta that it takes.
_ACTIVATIONS: dict[str, tuple[Callable[..., Tensor], tuple[float, ...]]] = {
    "affine": (lambda x, a, b: x * a + b, (1, 0)),
    "elu": (ops.elu, (1,)),
    "hardsigmoid": (lambda x, a, b: ops.clip(x * a + b, 0, 1), (0.2, 0.5)),
    "leakyrelu": (ops.leaky_relu, (0.01,)),
    "relu": (ops.relu, ()),
    "scaledtanh": (lambda x, a, b: ops.tanh(x * b) * a, (1, 1)),
    "sigmoid": (ops.sigmoid, ()),
    "softplus": (ops.softplus, ()),
    "softsign": (ops.softsign, ()),
    "tanh": (ops.tanh, ()),
    "thresholdedrelu": (lambda x, a: ops.where(x > a, x, 0), (1,)),
}
_DEFAULTS = {"RNN": ["Tanh"], "GRU": ["Sigmoid", "Tanh"], "LSTM": ["Sigmoid", "Tanh", "Tanh"]}
# Where ONNX has each of the gates, in PyTorch's order.
_GATE_ORDERS = {"RNN": [0], "GRU": [1, 0, 2], "LSTM": [0, 2, 3, 1]}


def _activations(call: Call) -> list[Activation]:
    supplies = [iter(call[name] or ()) for name in ("activation_alpha", "activation_beta")]

    def make(name: str) -> Activation:
        function, defaults = _ACTIVATIONS[name.lower()]
        settings = [
            next(supply, default) for supply, default in zip(supplies, defaults, strict=False)
        ]
        return lambda x: function(x, *settings)

    return [make(name) for name in call["activations"] or _DEFAULTS[call.op] * 2]


def _step(
    call: Call,
    acts: list[Activation],
    seen: Tensor,
    state: list[Tensor],
    r: Tensor,
    bias: Tensor,
    peepholes: Any,
) -> list[Tensor]:
    """The next state, given the input's share of the gates."""

    def gate(which: int, x: Tensor) -> Tensor:
        return acts[which](ops.clip(x, -call["clip"], call["clip"]) if call["clip"] else x)

    h, width = state[0], r.shape[1]
    if call.op == "RNN":
        return [gate(0, seen + h @ r.T + bias)]
    if call.op == "GRU":
        both = 2 * width
        update, reset = ops.split(gate(0, seen[:, :both] + h @ r[:both].T + bias[:both]), 2, 1)
        if call["linear_before_reset"]:
            carried = reset * (h @ r[both:].T + bias[both:])
        else:
            carried = (reset * h) @ r[both:].T + bias[both:]
        return [(1 - update) * gate(1, seen[:, both:] + carried) + update * h]
    i, o, f, new = ops.split(seen + h @ r.T + bias, 4, 1)
    c = state[1]
    if peepholes:
        i, f = i + peepholes[0] * c, f + peepholes[2] * c
    i = gate(0, i)
    c = (1 - i if call["input_forget"] else gate(0, f)) * c + i * gate(1, new)
    return [gate(0, o + peepholes[1] * c if peepholes else o) * acts[2](c), c]


def _looped(
    step: Callable[..., list[Tensor]], seen: Tensor, state: list[Tensor], lengths: Tensor | None
) -> tuple[Tensor, list[Tensor]]:
    """Every step's output, and the last state."""

    def advance(old: list[Tensor], row: tuple[Tensor, Any]) -> tuple[list[Tensor], Tensor]:
        new, is_live = step(row[0], old), row[1]
        if is_live is None:
            return new, new[0]
        kept = [ops.where(is_live, a, b) for a, b in zip(new, old, strict=True)]
        return kept, ops.where(is_live, new[0], 0)

    live = None if lengths is None else (ops.arange(seen.shape[0])[:, None] < lengths)[..., None]
    last, rows = ops.scan(advance, state, (seen, live))
    return rows, last


def _is_standard(call: Call) -> bool:
    """Whether the attributes are those of PyTorch's layers, which our own ops follow."""
    names = call["activations"] or _DEFAULTS[call.op]
    usual = [_DEFAULTS[call.op]] + [["Relu"]] * (call.op == "RNN")
    return (
        any(list(names) in (kind, kind * 2) for kind in usual)
        and not (call["clip"] or call["input_forget"])
        and (call.op != "GRU" or bool(call["linear_before_reset"]))
    )


def _whole(
    call: Call, x: Tensor, weights: list[Tensor], state: list[Tensor]
) -> tuple[Tensor, list[Tensor]]:
    """One direction as a single op, which takes any number of steps."""
    order = _GATE_ORDERS[call.op]
    gates = [ops.split(weight, len(order)) for weight in weights]
    layer = [[ops.concatenate([parts[i] for i in order]) for parts in gates]]
    h, *c = (part[None] for part in state)
    if call.op == "LSTM":
        y, (h, c[0]) = ops.lstm(x, layer, (h, c[0]))
    elif call.op == "GRU":
        y, h = ops.gru(x, layer, h)
    else:
        is_relu = "Relu" in (call["activations"] or ())
        y, h = ops.rnn(x, layer, h, nonlinearity="relu" if is_relu else "tanh")
    return y, [part[0] for part in (h, *c)]


@converts("RNN", "GRU", "LSTM")
def _recur(call: Call, x: Tensor, w: Tensor, r: Tensor, *optional: Any) -> list[Tensor]:
    dtype = x.dtype  # in 16 bits, a cell would stop growing at 2048 steps
    x, w, r = (t.astype(dtype.compute) for t in (x, w, r))
    rest: list[Any] = [t if t is None else t.astype(t.dtype.compute) for t in optional]
    b, lengths, first_h, first_c, p = (*rest, *[None] * 5)[:5]
    starts = [first_h, first_c][: 1 + (call.op == "LSTM")]
    if call["layout"]:
        x, starts = x.swapaxes(0, 1), [s if s is None else s.swapaxes(0, 1) for s in starts]
    batch, width = x.shape[1], r.shape[2]
    is_whole = not is_known(x.shape[0]) and lengths is None and p is None and _is_standard(call)
    acts, per_direction = _activations(call), len(_DEFAULTS[call.op])

    def flipped(sequence: Tensor, is_reverse: bool) -> Tensor:
        if not is_reverse:
            return sequence
        return sequence[::-1] if lengths is None else reversed_within(sequence, lengths, 0, 1)

    outputs, finals = [], []
    directions = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}
    for d, is_reverse in enumerate(call.choose("direction", directions)):
        x_bias, h_bias = ops.split(ops.zeros(2 * w.shape[1], x.dtype) if b is None else b[d], 2)
        state = [ops.zeros((batch, width), x.dtype) if s is None else s[d] for s in starts]
        sequence = flipped(x, is_reverse)
        if is_whole:
            y, state = _whole(call, sequence, [w[d], r[d], x_bias, h_bias], state)
        else:
            peepholes = None if p is None else ops.split(p[d], 3)
            step = partial(
                _step, call, acts[d * per_direction :], r=r[d], bias=h_bias, peepholes=peepholes
            )
            y, state = _looped(step, sequence @ w[d].T + x_bias, state, lengths)
        outputs.append(flipped(y, is_reverse))
        finals.append(state)
    y, last = ops.stack(outputs, 1), [ops.stack(kind) for kind in zip(*finals, strict=True)]
    if call["layout"]:
        y, last = y.transpose(2, 0, 1, 3), [s.swapaxes(0, 1) for s in last]
    return [result.astype(dtype) for result in (y, *last)]
