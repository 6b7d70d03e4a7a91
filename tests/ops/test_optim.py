import numpy as np
import pytest
import torch

import mpsgraph as mg
from mpsgraph._check.cases import sample

EACH_OPTIMISER = pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("SGD", {}),
        ("SGD", {"momentum": 0.9, "nesterov": True, "weight_decay": 0.1}),
        ("SGD", {"momentum": 0.5, "dampening": 0.3}),
        ("Adam", {}),
        ("Adam", {"betas": (0.0, 0.9), "eps": 1e-2, "weight_decay": 0.1}),
        ("AdamW", {}),
    ],
)


@EACH_OPTIMISER
def test_steps_equal_pytorchs(device, g, kind, options):
    compare_steps(device, g, kind, options, "float32", rtol=1e-4, atol=1e-5)


@EACH_OPTIMISER
def test_float64_steps_keep_their_digits(g, kind, options):
    compare_steps("cpu", g, kind, options, "float64", rtol=1e-13)


def compare_steps(device, g, kind, options, dtype, **tolerances):
    data, start, shift = sample((8, 3), dtype), sample((3, 2), dtype, seed=1), np.array(0.5, dtype)
    w, b = g.variable(start, dtype, name="w"), g.variable(shift, dtype, name="b")
    x = g.placeholder((-1, 3), dtype)
    loss = (mg.tanh(x @ w + b) ** 2).mean()
    operations = getattr(mg.optim, kind)(0.05, **options).minimize(loss, [w, b])

    theirs = [torch.tensor(start, requires_grad=True), torch.tensor(shift, requires_grad=True)]
    optimiser = getattr(torch.optim, kind)(theirs, 0.05, **options)
    for _ in range(8):
        g.run({x: data}, loss, operations=operations, device=device)
        optimiser.zero_grad()
        (torch.tanh(torch.tensor(data) @ theirs[0] + theirs[1]) ** 2).mean().backward()
        optimiser.step()
    for ours, expected in zip([w, b], theirs, strict=True):
        np.testing.assert_allclose(np.asarray(ours.value), expected.detach(), **tolerances)


def test_state_is_among_the_graphs_variables_and_the_rate_can_be_fed(device, g):
    w, rate = g.variable([1.0, 2.0], name="w"), g.placeholder(())
    step = mg.optim.Adam(rate).minimize((w * w).sum(), [w])
    g.run({rate: 0.5}, [], operations=step, device=device)
    assert set(g.variables) == {"w", "w/adam/mean", "w/adam/square", "w/adam/steps"}
    np.testing.assert_allclose(np.asarray(w.value), [0.5, 1.5], rtol=1e-5)


def test_one_variable_needs_no_list(g):
    w = g.variable([1.0, 2.0])
    g.run({}, operations=mg.optim.SGD(0.25).minimize((w * w).sum(), w))
    assert w.value.tolist() == [0.5, 1]


def test_bad_arguments_are_refused(g):
    with pytest.raises(ValueError, match="lr"):
        mg.optim.SGD(-1)
    with pytest.raises(ValueError, match="betas"):
        mg.optim.Adam(betas=(0.9, 1))
    x = g.placeholder((2,))
    with pytest.raises(TypeError, match="variables"):
        mg.optim.SGD(1).minimize(x.sum(), [x])
