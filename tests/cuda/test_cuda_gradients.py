"""The CUDA kernels that training needs, at sizes that share their work among blocks."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose, assert_array_equal
from test_cuda import pytestmark  # noqa: F401

import mpsgraph as mg
from compare import run
from mpsgraph._check.cases import sample

EPSILON = {"float16": 2**-10, "bfloat16": 2**-7, "float32": 2**-20}


def assert_close(ours, exact):
    error = EPSILON[ours.dtype.name] * np.abs(exact).max()
    assert_allclose(ours.astype(np.float64), exact, rtol=0, atol=error)


def pulled_back(y, dy, x):
    return mg.gradients((y * dy).sum(), [x])[0]


@pytest.mark.parametrize(
    ("shape", "dtype"),
    [((1, 9001, 24), "bfloat16"), ((3, 2500, 296), "float16"), ((2, 5000, 6), "float32")],
)
def test_reductions_of_columns(shape, dtype):
    x, centre = sample(shape, dtype, -1, 1), sample(shape[-1], "float32")

    def reductions(xp, x, centre):
        centred = x.astype(centre.dtype) - centre
        return centred, (centred * centred).sum(1), x.sum(1), x.argmax(1), centred[:, ::2].min(1)

    found = run(lambda *xs: reductions(mg, *xs), x, centre, device="cuda")
    wanted = reductions(np, x.astype(np.float64), centre.astype(np.float64))
    assert_array_equal(found.pop(3), wanted[3])
    for ours, exact in zip(found, wanted[:3] + wanted[4:], strict=True):
        assert_close(ours, exact)


@pytest.mark.parametrize(
    ("shape", "dtype"),
    [((5, 24, 30, 31), "float16"), ((3000, 296), "bfloat16"), ((7, 5, 1001), "float32")],
)
def test_batch_statistics_of_far_flat_and_huge_channels(shape, dtype):
    x = sample(shape, "float64", -1, 1)
    x[:, 0] += 1000 if dtype == "float32" else 30
    x[:, 1] = 0.1
    x[:, 2] *= 1000 if dtype == "float16" else 1e30
    x = x.astype(dtype)
    found = run(lambda x: mg.batch_norm(x, None, None, training=True), x, device="cuda")
    wide, axes = x.astype(np.float64), (0, *range(2, x.ndim))
    wanted = (wide - wide.mean(axes, keepdims=True)) / np.sqrt(wide.var(axes, keepdims=True) + 1e-5)
    assert_array_equal(found[:, 1], 0)
    assert_close(found[:, 2:], wanted[:, 2:])
    # The mean itself is rounded to float32.
    assert_allclose(found[:, 0].astype(float), wanted[:, 0], atol=max(2 * EPSILON[dtype], 1e-4))


@pytest.mark.parametrize(
    ("shape", "taps", "stride", "dilation", "dtype"),
    [
        ((3, 24, 14, 14), 3, 1, 1, "bfloat16"),
        ((2, 148, 17, 23), 3, 2, 1, "float16"),
        ((2, 6, 12, 19), 7, 1, 1, "float32"),
        ((5, 7, 20, 20), 5, 2, 2, "float16"),
    ],
)
def test_depthwise_weight_gradients(shape, taps, stride, dilation, dtype):
    x, pad = sample(shape, dtype, -1, 1), taps // 2
    padded = np.pad(x.astype(np.float64), [(0, 0), (0, 0), (pad, pad), (pad, pad)])
    windows = sliding_window_view(padded, [(taps - 1) * dilation + 1] * 2, (2, 3))
    windows = windows[:, :, ::stride, ::stride, ::dilation, ::dilation]
    dy, w = (
        sample(windows.shape[:4], dtype, -1, 1, seed=1),
        np.ones((shape[1], 1, taps, taps), dtype),
    )

    def gradient(x, dy, w):
        return pulled_back(mg.conv2d(x, w, None, stride, pad, dilation, shape[1]), dy, w)

    wanted = np.einsum("nchwij,nchw->cij", windows, dy.astype(np.float64))
    assert_close(run(gradient, x, dy, w, device="cuda")[:, 0], wanted)


@pytest.mark.parametrize(
    ("channels", "window"),
    [(16, (3, 2, 1, 1)), (6, (5, 1, 2, 1)), (3, (2, 3, 0, 1)), (8, (3, 2, 1, 2))],
)
def test_max_pool_gradients_go_to_the_first_of_equals(channels, window):
    import torch

    x = np.round(sample((2, channels, 13, 18))).astype(np.float16)
    theirs = torch.tensor(x, dtype=torch.float64, requires_grad=True)
    y = torch.nn.functional.max_pool2d(theirs, *window)
    dy = np.round(sample(y.shape, seed=1) * 4).astype(np.float16)
    y.backward(torch.tensor(dy, dtype=torch.float64))
    found = run(lambda x, dy: pulled_back(mg.max_pool2d(x, *window), dy, x), x, dy, device="cuda")
    assert_array_equal(found, theirs.grad.numpy())


@pytest.mark.parametrize(("count", "axis"), [(50, 0), (5000, 0), (700, 1)])
def test_embedding_gradients(count, axis):
    table = np.zeros((20, 20, 3), np.float32)
    indices = np.minimum(np.random.default_rng(0).geometric(0.4, count), 19)
    dy = np.round(sample(table.take(indices, axis).shape) * 100)
    found = run(
        lambda t, at, dy: pulled_back(mg.take(t, at, axis), dy, t),
        table,
        indices,
        dy,
        device="cuda",
    )
    np.add.at(table, (slice(None),) * axis + (indices,), dy)
    assert_array_equal(found, table)


def test_small_loops_of_one_form_share_a_launch():
    """Before a product and after it, and more of them than one launch has room for."""
    sizes = [4, 8, 3000, 260, 5, 7, *range(12, 700, 4)]
    xs = [np.round(sample(size, seed=size) * 8) for size in sizes]
    w = np.round(sample((300, 300)))

    def program(xp, w, *xs):
        total = (w @ w)[0, 0]
        return [x * 2 + 1 for x in xs] + [x * total - x[::-1] for x in xs[:6]]

    g = mg.Graph()
    feeds = [g.placeholder(x.shape) for x in (w, *xs)]
    exe = g.compile(feeds, program(mg, *feeds), device="cuda")
    for ours, theirs in zip(exe(w, *xs), program(np, w, *xs), strict=True):
        assert_array_equal(ours, theirs)
    assert len(exe.profile(w, *xs).steps) < 16
