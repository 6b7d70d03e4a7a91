"""Recurrent layers, with the weights and results of `torch.nn.RNN`, `LSTM` and `GRU`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal, TypeAlias

from .._graph.promotion import as_tensor, promote_inexact, result_type
from .._graph.record import record_many
from .._graph.tensor import Tensor, TensorLike
from ._neural import extent, filled, named, one_of, refusal, with_shape
from .shapes import concatenate, expand_dims, squeeze, stack, swapaxes

__all__ = ["gru", "lstm", "rnn"]

# For each layer, and within it each direction: (weight_ih, weight_hh[, bias_ih, bias_hh]).
Weights: TypeAlias = "Sequence[Sequence[TensorLike]]"


def _checked_weights(weights: Weights, directions: int) -> list[list[Tensor]]:
    if not weights or len(weights) % directions:
        raise refusal(f"needs weights for {directions} direction(s) of each layer")
    if not all(isinstance(group, list | tuple) and len(group) in (2, 4) for group in weights):
        raise refusal("each entry of weights must be (weight_ih, weight_hh[, bias_ih, bias_hh])")
    groups = [promote_inexact(*group) for group in weights]
    for group in groups:
        group += [filled(0, [extent(group[0], 0)], group[0].dtype)] * (4 - len(group))
    return groups


def _layers(
    cell: str, x: Tensor, groups: list[list[Tensor]], states: list[Tensor], directions: int
) -> list[Tensor]:
    """The last layer's outputs, then each kind of final state. `x` is (steps, batch, features)."""
    dtype = result_type(x, *states, *(weight for group in groups for weight in group))
    finals = []
    for first in range(0, len(groups), directions):
        outputs = []
        for index in range(first, first + directions):
            reverse = index > first
            given = [x, *groups[index], *(state[index] for state in states)]
            inputs = [as_tensor(tensor, dtype) for tensor in given]
            hidden, *memory = record_many("recurrent", inputs, cell=cell, reverse=reverse)
            outputs.append(hidden)
            finals.append([hidden[0 if reverse else -1], *memory])
        x = concatenate(outputs, -1)
    return [x, *(stack(kind) for kind in zip(*finals, strict=True))]


def _recur(
    cell: str,
    input: TensorLike,
    weights: Weights,
    initial: Sequence[TensorLike | None],
    bidirectional: bool,
    batch_first: bool,
    name: str | None,
) -> list[Tensor]:
    directions = 2 if bidirectional else 1
    (x,), groups = promote_inexact(input), _checked_weights(weights, directions)
    is_single = x.shape.rank == 2
    x = expand_dims(x, 1) if is_single else swapaxes(x, 0, 1) if batch_first else x
    shape = [len(groups), extent(x, 1), extent(groups[0][1], -1)]
    expected = shape[::2] if is_single else shape
    states = [
        filled(0, shape, x.dtype)
        if state is None
        else with_shape("the state", as_tensor(state), expected).reshape(shape)
        for state in initial
    ]
    results = _layers(cell, x, groups, states, directions)
    if is_single:
        results = [squeeze(result, 1) for result in results]
    elif batch_first:
        results[0] = swapaxes(results[0], 0, 1)
    return [named(result, name) for result in results]


def rnn(
    input: TensorLike,
    weights: Weights,
    hx: TensorLike | None = None,
    *,
    nonlinearity: Literal["tanh", "relu"] = "tanh",
    bidirectional: bool = False,
    batch_first: bool = False,
    name: str | None = None,
) -> tuple[Tensor, Tensor]:
    """Elman layers over (steps, batch, features): every step's output, and the final state.

    `weights` is laid out as a PyTorch module's `all_weights`: for each layer, and within it each
    direction, `(weight_ih, weight_hh)` or `(weight_ih, weight_hh, bias_ih, bias_hh)`. A state is
    (layers * directions, batch, width), and starts as zeros unless `hx` is given.
    """
    one_of("nonlinearity", nonlinearity, "tanh", "relu")
    output, hidden = _recur(nonlinearity, input, weights, [hx], bidirectional, batch_first, name)
    return output, hidden


def gru(
    input: TensorLike,
    weights: Weights,
    hx: TensorLike | None = None,
    *,
    bidirectional: bool = False,
    batch_first: bool = False,
    name: str | None = None,
) -> tuple[Tensor, Tensor]:
    """Like `rnn`, with gated recurrent units. The gates' rows are reset, update and new."""
    output, hidden = _recur("gru", input, weights, [hx], bidirectional, batch_first, name)
    return output, hidden


def lstm(
    input: TensorLike,
    weights: Weights,
    hx: tuple[TensorLike, TensorLike] | None = None,
    *,
    bidirectional: bool = False,
    batch_first: bool = False,
    name: str | None = None,
) -> tuple[Tensor, tuple[Tensor, Tensor]]:
    """Like `rnn`, with a state of `(h, c)`. The gates' rows are input, forget, cell and output."""
    if hx is not None and not (isinstance(hx, list | tuple) and len(hx) == 2):
        raise refusal("hx must be a pair, (h, c)", TypeError)
    initial = (None, None) if hx is None else hx
    output, hidden, cell = _recur("lstm", input, weights, initial, bidirectional, batch_first, name)
    return output, (hidden, cell)
