"""Large ops that are written as small ones reach a backend whole, and near misses do not."""

import math

import numpy as np
import pytest
import scipy.special

import mpsgraph as mg
from compare import assert_matches, run
from mpsgraph._check.cases import sample


def erf(xp, x):
    return (scipy.special if xp is np else mg).erf(x)


def softmax(xp, x):
    powers = xp.exp(x - x.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


def log_softmax(xp, x):
    shifted = x - x.max(1, keepdims=True)
    return shifted - xp.log(xp.exp(shifted).sum(1, keepdims=True))


def layer_norm(xp, x, axis=-1, power=2):
    centred = x - x.mean(axis, keepdims=True)
    unit = centred / xp.sqrt((centred**power).mean(axis, keepdims=True) + 1e-5)
    return unit * x[0, 0, 0] + x[0, 0, 1]


def mean_square(x, axis=-1):
    return (x**2).mean(axis, keepdims=True) + 1e-6


def factored_gelu(xp, x):
    return 0.5 * x * (1 + xp.tanh(x * 0.7978845608 * (1 + 0.044715 * x * x)))


def rotary(xp, x, half=4):
    return x * x[0] + xp.concatenate([-x[..., half:], x[..., :half]], axis=-1) * x[1]


def gelu_tanh(xp, x, cubic=0.044715):
    return 0.5 * x * (1 + xp.tanh(math.sqrt(2 / math.pi) * (x + cubic * x**3)))


WRITTEN = [
    ("softmax", True, softmax),
    ("log_softmax", True, log_softmax),
    ("layer_norm", True, layer_norm),
    ("layer_norm", False, lambda xp, x: layer_norm(xp, x, axis=1)),
    ("layer_norm", False, lambda xp, x: layer_norm(xp, x, power=4)),
    ("rms_norm", True, lambda xp, x: x[0, 0, 0] * (x * (1 / xp.sqrt(mean_square(x))))),
    ("rms_norm", True, lambda xp, x: mean_square(x * x[0]) ** -0.5 * (x * x[0])),
    ("rms_norm", False, lambda xp, x: x / xp.sqrt(mean_square(x, 1))),
    ("rms_norm", False, lambda xp, x: x / xp.sqrt(mean_square(x + 1))),
    ("gelu_tanh", True, factored_gelu),
    ("gelu", True, lambda xp, x: x * (erf(xp, x / math.sqrt(2)) + 1) * 0.5),
    ("gelu", True, lambda xp, x: x * (0.5 * (1 + erf(xp, x * math.sqrt(0.5))))),
    ("gelu", False, lambda xp, x: x * (erf(xp, x / 1.414) + 1) * 0.5),
    ("gelu_tanh", True, gelu_tanh),
    ("gelu_tanh", False, lambda xp, x: gelu_tanh(xp, x, 0.0447)),
    ("flip", True, rotary),
    ("flip", False, lambda xp, x: rotary(xp, x, 3)),
    ("take", False, lambda xp, x: xp.take(x, -2, axis=2) + xp.take(x, [1], axis=2)[:, :, 0]),
    ("attention", True, lambda xp, x: softmax(xp, x @ x.mT / 3 + x[0, 0, :, 0]) @ x),
    ("attention", True, lambda xp, x: softmax(xp, x @ x.mT) @ x),
    ("attention", True, lambda xp, x: softmax(xp, x @ x[:1].mT) @ x),
    ("attention", False, lambda xp, x: softmax(xp, xp.tanh(x @ x.mT)) @ x),
]
X = sample((2, 3, 5, 8), low=-1, high=1)


@pytest.mark.parametrize(("op", "is_recognised", "function"), WRITTEN)
def test_values(device, op, is_recognised, function):
    result = run(lambda x: function(mg, x), X, device=device)
    assert_matches(result, function(np, X.astype(np.float64)), 1e-5, 1e-5)


@pytest.mark.parametrize(("op", "is_recognised", "function"), WRITTEN)
def test_recognition(g, op, is_recognised, function):
    x = g.placeholder(X.shape)
    text = g.compile([x], function(mg, x))._program.graph.specialised().dump()
    assert (f"= {op}(" in text) == is_recognised


def test_log_softmax_keeps_a_confident_rows_loss(device):
    x = np.float32([[0, -18, -18], [5, 5, -30]])
    result = run(mg.log_softmax, x, device=device)
    assert_matches(result, scipy.special.log_softmax(x.astype(np.float64), 1), 1e-5, 0)


@pytest.mark.parametrize("read", [lambda x, i, t: x[t], lambda x, i, t: x[i + t]])
def test_the_gradient_of_many_rows_is_not_a_whole_tensor_for_each(read, g):
    x, i = g.placeholder((50, 7)), g.placeholder((), mg.int32)
    loss = sum(mg.tanh(read(x, i, t)).sum() for t in range(50))
    dump = g.compile([x, i], mg.gradients(loss, [x]))._program.graph.specialised().dump()
    assert dump.count("-> float32 (50, 7)") < 5
