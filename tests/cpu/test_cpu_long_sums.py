"""Long sums do not drift on the CPU. Equal terms are the worst case: every error has one sign."""

import numpy as np
import pytest

import mpsgraph as mg
from compare import run

pytestmark = pytest.mark.parametrize("dtype", ["float32", "float64"])


def tenths(shape, dtype):
    return np.full(shape, 0.1, dtype)


def assert_sums(found, counts, ulps):
    """`found` should be sums of that many tenths. One product rounds only once."""
    wanted = np.broadcast_to(counts, found.shape).astype(found.dtype) * found.dtype.type(0.1)
    np.testing.assert_allclose(found, wanted, rtol=ulps * np.finfo(found.dtype).eps)


@pytest.mark.parametrize("shape", [(1_000_000,), (200_000, 3), (10_000, 70)], ids=str)
def test_sums_and_running_sums(shape, dtype):
    x = tenths(shape, dtype)
    total, running = run(lambda x: [x.sum(0), x.cumsum(0)], x, device="cpu")
    assert_sums(total, len(x), 4)
    assert_sums(running.T, np.arange(1, len(x) + 1), 1)


def test_compensation_keeps_special_values(dtype):
    x = np.array([[-0.0, -0.0, 1, np.inf, 1], [1, np.inf, 1, -np.inf, 1]], dtype)
    wide = np.tile(x[0], (20_000, 8))
    found, down = run(lambda x, y: [x.cumsum(1), y.sum(0)], x, wide, device="cpu")
    with np.errstate(invalid="ignore"):
        np.testing.assert_array_equal(found, x.cumsum(1))
    assert np.signbit(found[0, :2]).all()
    np.testing.assert_array_equal(down, wide.sum(0))


@pytest.mark.parametrize(("bins", "width"), [(3, 1), (500_000, 1), (3, 70), (9000, 70)])
def test_gradients_of_gathers(bins, width, dtype):
    indices = np.minimum(np.arange(100_000 if width == 1 else 2000) % 10, 2)

    def gradient(x, indices):
        return mg.gradients((mg.take(x, indices, 0) * 0.1).sum(), [x])[0]

    found = run(gradient, tenths((bins, width), dtype), indices, device="cpu")
    assert_sums(found, np.bincount(indices, minlength=bins)[:, None], 1)


@pytest.mark.parametrize("constant", [False, True])
@pytest.mark.parametrize(("rows", "columns"), [(1, 1), (1, 5), (5, 1), (3, 4)])
def test_deep_products(rows, columns, constant, dtype):
    a, b = np.ones((rows, 300_000), dtype), tenths((300_000, columns), dtype)
    found = run(
        lambda a, fed: a @ (a.graph.constant(b, dtype=dtype) if constant else fed),
        a,
        b,
        device="cpu",
    )
    assert_sums(found, len(b), 100)


def test_long_windows(dtype):
    x = tenths((1, 1, 100_009), dtype)

    def function(x, taps):
        return [mg.avg_pool1d(x, 100_000, 1), mg.conv1d(x, taps)]

    means, sums = run(function, x, np.ones((1, 1, 100_000), dtype), device="cpu")
    assert_sums(means, 1, 8)
    assert_sums(sums, 100_000, 8)


def test_attention_over_many_keys(dtype):
    keys, query = np.zeros((1, 1, 2**20, 1), dtype), np.zeros((1, 1, 2, 1), dtype)
    values = tenths((1, 1, 2**20, 2), dtype)
    assert_sums(run(mg.scaled_dot_product_attention, query, keys, values, device="cpu"), 1, 32)


def test_gradients_of_many_weights_over_many_pixels(dtype):
    def gradient(x, w):
        return mg.gradients(mg.conv2d(x, w).sum(), [w])[0]

    x, w = tenths((1, 16, 320, 320), dtype), np.ones((33, 16, 16, 16), dtype)
    assert_sums(run(gradient, x, w, device="cpu"), 305**2, 32)
