"""What a step of training must not compute or keep."""

import math
import re

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import mpsgraph as mg
from mpsgraph._check.cases import sample

SHARED = {
    "left": (lambda xp, w, x: w @ x, (12, 16), (50, 16, 2)),
    "left, transposed": (lambda xp, w, x: w.T @ x, (16, 12), (50, 16, 2)),
    "right": (lambda xp, w, x: x @ w, (1, 16, 12), (50, 2, 16)),
    "across an inner axis": (lambda xp, w, x: w @ x, (2, 1, 12, 16), (2, 50, 16, 2)),
    "across an outer axis": (lambda xp, w, x: x @ w.mT, (3, 12, 16), (50, 3, 2, 16)),
    "each with the other": (lambda xp, w, x: w @ x, (2, 1, 12, 16), (1, 50, 16, 2)),
    "broadcast": (lambda xp, w, x: xp.broadcast_to(w, (50, 12, 16)) @ x, (12, 16), (50, 16, 2)),
    "einsum": (lambda xp, w, x: xp.einsum("...ij,...jk", w, x), (1, 12, 16), (50, 16, 2)),
}


@pytest.mark.parametrize("name", SHARED)
def test_the_gradient_of_a_shared_matrix_is_one_product(name, device):
    function, *shapes = SHARED[name]
    w, x = (sample(shape, "int8", -3, 3).astype(np.float32) for shape in shapes)
    weights = sample(function(np, w, x).shape, "int8", -3, 3).astype(np.float32)
    g = mg.Graph()
    feeds = [g.placeholder(shape) for shape in shapes]
    (gradient,) = mg.gradients((function(mg, *feeds) * weights).sum(), feeds[:1])
    exe = g.compile(feeds, gradient, device=device)

    units = np.eye(w.size, dtype=np.float32).reshape(w.size, *w.shape)
    assert_array_equal(np.ravel(exe(w, x)), [(function(np, u, x) * weights).sum() for u in units])
    made = re.findall(r"-> float32 \(([\d, ]+)\)", exe._program.graph.specialised().dump())
    assert max(math.prod(map(int, re.findall(r"\d+", shape))) for shape in made) < 50 * w.size


def test_the_gradient_of_attention_stores_no_scores(g, capfd):
    x = g.placeholder((1, 2, 4096, 16))
    loss = (mg.scaled_dot_product_attention(x, x, x, is_causal=True) ** 2).sum()
    exe = g.compile([x], mg.gradients(loss, [x]), device="cpu", options=mg.Options(verbose=True))
    assert_allclose(np.sum(exe(np.ones(x.shape, "f"))), 2 * x.size, 1e-4)
    scratch = re.findall(r"(\d+) bytes of scratch", capfd.readouterr().err)
    assert 0 < sum(map(int, scratch)) < 4096**2


def steps_of(exe, *arguments):
    return [label for label, _ in exe.profile(*arguments).steps]


def test_a_linear_classifier_neither_scatters_nor_copies(g):
    x, labels = g.placeholder((64, 32)), g.placeholder((64,), mg.int64)
    w = g.placeholder((10, 32))
    gradients = mg.gradients(mg.cross_entropy(mg.linear(x, w), labels), [w])
    exe = g.compile([x, w, labels], gradients, device="cpu")
    steps = steps_of(exe, sample((64, 32)), sample((10, 32)), np.arange(64) % 10)
    assert not [step for step in steps if "scatter" in step or "copy" in step]


@pytest.mark.parametrize("label", [3, -100])
def test_the_gradient_of_a_cross_entropy_sums_no_row(label, device):
    logits = sample((40, 300))
    logits[0, 3] += 30
    labels = np.where(np.arange(40) < 2, [3, label] * 20, np.arange(40))
    g = mg.Graph()
    x, y = g.placeholder(logits.shape), g.placeholder((40,), mg.int64)
    exe = g.compile([x, y], mg.gradients(mg.cross_entropy(x, y), [x])[0], device=device)

    wanted = np.exp(logits.astype(np.float64))
    wanted /= wanted.sum(1, keepdims=True)
    is_label = labels[:, None] == np.arange(300)
    wanted = np.where(is_label, -(wanted * ~is_label).sum(1, keepdims=True), wanted)
    assert_allclose(exe(logits, labels), wanted * (labels >= 0)[:, None] / sum(labels >= 0), 2e-5)
    assert "= max(" not in exe._program.graph.specialised().dump()


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize(
    "cuts", [[(0, 2), (2, 5), (5, 6)], [(0, 4), (3, 5)], [(0, 5)] * 3], ids=str
)
def test_slices_that_cut_a_tensor_up_get_their_gradients_joined(cuts, dtype, device):
    g, wanted = mg.Graph(), np.zeros((3, 6), dtype)
    x = g.placeholder((3, 6), dtype)
    values = sample((3, 6), "int8", -9, 9).astype(dtype)
    loss = sum((x[:, a:b] * x[:, a:b]).sum() * i for i, (a, b) in enumerate(cuts, 1))
    for i, (a, b) in enumerate(cuts, 1):
        wanted[:, a:b] += 2 * i * values[:, a:b]
    exe = g.compile([x], mg.gradients(loss, [x])[0], device=device)
    assert_array_equal(np.asarray(exe(values)), wanted, strict=True)
    assert ("slice_update" in exe._program.graph.specialised().dump()) == (cuts[-1] == (0, 5))


def test_the_gradient_of_a_recurrent_matrix_is_one_product_after_the_loop(g):
    x, w = g.placeholder((5, 8, 16)), g.placeholder((16, 16))
    states = [x[0] * 0]
    for step in range(5):
        states.append(mg.tanh(x[step] + states[-1] @ w.T))
    looped, _ = mg.rnn(x, [(np.eye(16, dtype="f"), w)])
    arrays = sample((5, 8, 16)), sample((16, 16)) / 8
    exe = g.compile([x, w], mg.gradients(looped.sum(), [w]), device="cpu")
    unrolled = g.compile([x, w], mg.gradients(sum(states).sum(), [w]), device="cpu")
    assert_allclose(exe(*arrays), unrolled(*arrays), atol=1e-4)
    assert not [step for step in steps_of(exe, *arrays) if "in a loop: matmul (16, 16)" in step]


@pytest.mark.parametrize("mode", ["nearest", "bilinear", "bicubic"])
def test_the_gradient_of_an_enlargement_needs_no_scatter(mode, device):
    g, dy = mg.Graph(), sample((1, 2, 10, 12))
    x, weights = g.placeholder((1, 2, 5, 4)), g.placeholder(dy.shape)
    larger = mg.interpolate(x, (10, 12), mode=mode)
    exe = g.compile([x, weights], mg.gradients(larger * weights, [x])[0], device=device)
    forward = g.compile([x], larger, device=device)
    units = np.eye(40, dtype=np.float32).reshape(40, 1, 2, 5, 4)
    assert_allclose(
        np.ravel(exe(units[0], dy)), [np.vdot(forward(u), dy) for u in units], atol=1e-5
    )
    assert "scatter" not in exe._program.graph.specialised().dump()
    if mode != "bicubic":
        dy[..., 5, 6] = np.inf
        assert np.asarray(exe(units[0], dy))[0, 0, 2, 2] == np.inf


def test_sums_of_one_operand_share_a_pass(g):
    x, y = g.placeholder((500, 48)), g.placeholder((500, 48))
    exe = g.compile([x, y], [x.sum(0), (x * y).sum(0), abs(x).max(0)], device="cpu")
    a, b = (sample((500, 48), "int8", -9, 9, seed=i).astype(np.float32) for i in range(2))
    assert_array_equal(exe(a, b), [a.sum(0), (a * b).sum(0), abs(a).max(0)])
    assert len(steps_of(exe, a, b)) == 1


def test_adam_passes_over_a_variable_once(g):
    w, gradient = g.variable(sample((70, 30))), g.placeholder((70, 30))
    updates = mg.optim.Adam().apply_gradients([(gradient, w)])
    exe = g.compile([gradient], [], operations=updates, device="cpu")
    assert sum("(2100,)" in step for step in steps_of(exe, sample((70, 30)))) == 1
