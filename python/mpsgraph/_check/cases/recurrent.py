"""Recurrent layers, against PyTorch's modules."""

import mpsgraph as mg

from . import sample, torch, torch_case
from .torch_functional import SUMS, numbered, refuses


def recurrent(kind, shape, state=None, layers=1, bias=True, order=1, **options):
    """Against PyTorch's module with the same weights. `state` is the shape of an initial one."""
    rows, directions = 3 * {"rnn": 1, "gru": 3, "lstm": 4}[kind], 1 + ("bidirectional" in options)
    shapes = [
        each
        for width in [shape[-1], *[3 * directions] * (layers - 1)]
        for each in [(rows, width), (rows, 3), *[(rows,)] * 2 * bias] * directions
    ]
    weights = [sample(each, low=-1, high=1, seed=i) for i, each in enumerate(shapes)]
    states = [] if state is None else list(sample((2 if kind == "lstm" else 1, *state)))

    def call(layer, x, *rest):
        given = rest[len(weights) :]
        initial = None if not given else given if kind == "lstm" else given[0]
        output, final = layer(x, rest[: len(weights)], initial)
        return [output, *final] if kind == "lstm" else [output, final]

    def ours(x, flat, initial):
        size = 4 if bias else 2
        groups = [flat[i : i + size] for i in range(0, len(flat), size)]
        return getattr(mg, kind)(x, groups, initial, **options)

    def theirs(x, flat, initial):
        module = getattr(torch.nn, kind.upper())(shape[-1], 3, layers, bias=bias, **options)
        names = [name for name, _ in module.named_parameters()]
        return torch.func.functional_call(module, dict(zip(names, flat, strict=True)), (x, initial))

    torch_case(
        numbered(kind),
        lambda *xs: call(ours, *xs),
        lambda *xs: call(theirs, *xs),
        sample(shape),
        *weights,
        *states,
        order=order,
        **SUMS,
    )


for kind in ("rnn", "lstm", "gru"):
    recurrent(kind, (3, 2, 4), (1, 2, 3), order=2)
    recurrent(kind, (2, 3, 4), (4, 2, 3), layers=2, bidirectional=True, batch_first=True, order=0)
    recurrent(kind, (3, 4), bias=False, bidirectional=True)
recurrent("rnn", (4, 2), (1, 3), nonlinearity="relu")

LSTM_WEIGHTS = [(sample((12, 4)), sample((12, 3)))]
refuses("lstm", "features", sample((2, 2, 5)), weights=LSTM_WEIGHTS)
refuses("lstm", "steps", sample((0, 2, 4)), weights=LSTM_WEIGHTS)
refuses("lstm", "direction", sample((2, 2, 4)), weights=LSTM_WEIGHTS, bidirectional=True)
refuses(
    "lstm", "pair", sample((2, 2, 4)), weights=LSTM_WEIGHTS, hx=sample((1, 2, 3)), error=TypeError
)
refuses("gru", "gates", sample((2, 2, 4)), weights=LSTM_WEIGHTS)
refuses("rnn", "state", sample((2, 2, 4)), weights=LSTM_WEIGHTS, hx=sample((2, 2, 3)))
