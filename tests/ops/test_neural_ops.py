"""What the case list cannot show of the neural-network ops: state, rewrites and cost."""

import numpy as np
import pytest
import torch
from torch.nn import functional as F

import mpsgraph as mg
from compare import assert_matches, run
from mpsgraph._check.cases import sample


def step_labels(g, x, y):
    exe = g.compile([x], y, device="cpu")
    return [step.label for step in exe.profile(np.ones(tuple(x.shape), np.float32)).steps]


@pytest.mark.parametrize(
    "op, flag", [("batch_norm", "training"), ("instance_norm", "use_input_stats")]
)
def test_running_statistics_follow_pytorch(op, flag, g, device):
    x = g.placeholder((-1, 3, 5))
    mean, variance = g.variable(np.zeros(3, np.float32)), g.variable(np.ones(3, np.float32))
    y = getattr(mg, op)(x, mean, variance, momentum=0.3, **{flag: True})
    (slope,) = mg.gradients((y * x).sum(), [x])
    expected = torch.zeros(3), torch.ones(3)
    for size, target in [(4, y), (2, slope), (3, [y, slope])]:
        batch = sample((size, 3, 5))
        g.run({x: batch}, target, device=device)
        getattr(F, op)(torch.tensor(batch), *expected, momentum=0.3, **{flag: True})
    # Neither a run that leaves the layer out nor an empty batch moves them.
    g.run({x: batch}, x + mean[0], device=device)
    g.run({x: batch[:0]}, y, device=device)
    assert_matches(mean.value, expected[0].numpy())
    assert_matches(variance.value, expected[1].numpy())


def test_constant_batch_norm_and_scale_cost_no_step(g):
    x = g.placeholder((1, 4, 8, 8))
    conv = mg.conv2d(x, sample((4, 4, 3, 3)), sample((4,)))
    folded = mg.batch_norm(conv, *sample((4, 4), low=1)) * sample((4, 1, 1)) + 1
    assert step_labels(g, x, folded) == step_labels(g, x, conv)


def test_attention_dropout_drops_weights(device):
    zeros, values = np.zeros((64, 1), np.float32), np.eye(64, dtype=np.float32)
    weights = run(
        lambda q, v: mg.scaled_dot_product_attention(q, q, v, dropout_p=0.5),
        zeros,
        values,
        device=device,
    )
    assert_matches(weights, (weights > 0) * np.float32(2 / 64))
    assert 0.4 < (weights > 0).mean() < 0.6


def test_long_filter_is_applied_in_parts(device):
    # As columns, this would be more elements than a decomposition lays out at once.
    x, w = sample((1, 1, 40_000), "int32"), sample((1, 1, 2_000), "int32")
    found = run(lambda x, w: mg.conv1d(x, w, padding=3), x, w, device=device)
    assert_matches(found[0, 0], np.correlate(np.pad(x[0, 0], 3), w[0, 0]))
