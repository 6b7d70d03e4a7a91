import numpy as np
import pytest
import scipy.special
import scipy.stats

import mpsgraph as mg

COUNT = 20_000


def draw(tensor, device, seed=0):
    return np.asarray(mg.Graph(seed=seed).run({}, tensor, device=device))


def test_uniform_fits_its_distribution(device):
    values = draw(mg.random.uniform(-1, 3, COUNT), device)
    assert values.dtype == np.float32 and values.min() >= -1 and values.max() < 3
    assert scipy.stats.kstest(values, scipy.stats.uniform(-1, 4).cdf).pvalue > 1e-3
    assert abs(np.corrcoef(values[1:], values[:-1])[0, 1]) < 0.03


@pytest.mark.parametrize("dtype", [mg.float16, mg.bfloat16])
def test_half_uniform_stays_under_one(device, dtype):
    values = draw(mg.random.uniform(size=COUNT, dtype=dtype), device)
    assert dtype == values.dtype and 0.99 < float(values.max()) < 1


def test_normal_fits_its_distribution(device):
    values = draw(mg.random.normal([0, 5], 2, (COUNT, 2)), device)
    for column, mean in zip(values.T, [0, 5], strict=True):
        assert scipy.stats.kstest(column, scipy.stats.norm(mean, 2).cdf).pvalue > 1e-3


def test_discrete_draws_have_their_frequencies(device):
    logits = np.float32([0, 1, -np.inf, 2])
    counts = np.bincount(draw(mg.random.categorical(logits, size=COUNT), device), minlength=4)
    assert counts[2] == 0
    np.testing.assert_allclose(counts / COUNT, scipy.special.softmax(logits), atol=0.015)
    dice = draw(mg.random.randint(1, 7, COUNT), device)
    np.testing.assert_allclose(np.bincount(dice) / COUNT, [0] + [1 / 6] * 6, atol=0.015)
    assert draw(mg.random.bernoulli(0.2, COUNT), device).mean() == pytest.approx(0.2, abs=0.015)


def test_runs_and_draws_differ_and_a_seed_repeats_them(device):
    def history(seed):
        g = mg.Graph(seed=seed)
        pair = [mg.random.uniform(size=64, graph=g) for _ in range(2)]
        return np.array([[np.asarray(r) for r in g.run({}, pair, device=device)] for _ in range(3)])

    first = history(7)
    assert len(np.unique(first)) > first.size - 3
    np.testing.assert_array_equal(history(7), first)
    assert len(np.intersect1d(history(8), first)) < 3
    assert len(np.intersect1d(history(None), history(None))) < 3


def test_each_iteration_of_a_loop_draws_afresh(device):
    def step(i, rows):
        return mg.concatenate([rows[1:], mg.random.uniform(size=(1, 8))])

    rows = draw(mg.fori_loop(0, 4, step, np.zeros((4, 8), np.float32)), device)
    assert len(np.unique(rows)) == rows.size


def test_dropout_scales_what_it_keeps_and_its_gradient_uses_the_same_mask(device):
    g = mg.Graph(seed=1)
    x = g.placeholder((-1, 100))
    y = mg.dropout(x, 0.25)
    targets = [y, *mg.gradients(y.sum(), [x]), mg.dropout(x, 1), mg.dropout(x, training=False)]
    kept, gradient, none, whole = map(
        np.asarray, g.run({x: np.ones((99, 100))}, targets, device=device)
    )
    np.testing.assert_allclose(np.unique(kept), [0, 4 / 3])
    assert (kept == 0).mean() == pytest.approx(0.25, abs=0.02)
    np.testing.assert_array_equal(gradient, kept)
    assert not none.any() and (whole == 1).all()


def test_bad_arguments_are_refused():
    with pytest.raises(ValueError, match="probability"):
        mg.dropout([1.0], 1.5)
    with pytest.raises(TypeError, match="floats"):
        mg.random.uniform(dtype=mg.int32)
    with pytest.raises(ValueError, match="negative"):
        mg.random.normal(size=(2, -3))


def test_float64_draws_use_every_bit():
    values = draw(mg.random.uniform(size=COUNT, dtype=float), "cpu")
    bits = (values * 2**53).astype(np.int64)[:, None] >> np.arange(53) & 1
    np.testing.assert_allclose(bits.mean(0), 0.5, atol=0.02)
    values = draw(mg.random.normal(mg.asarray(1, float), 1e-12, COUNT), "cpu")
    assert scipy.stats.kstest(values, scipy.stats.norm(1, 1e-12).cdf).pvalue > 1e-3


@pytest.mark.parametrize("dtype", [mg.float32, mg.float16])
def test_uniform_is_never_rounded_up_to_its_bound(device, dtype):
    low = 2.0 ** (dtype.digits - 1)
    values = draw(mg.random.uniform(low, low + 4, COUNT, dtype), device).astype(float) - low
    np.testing.assert_allclose(np.bincount(values.astype(int)) / COUNT, [0.25] * 4, atol=0.02)


@pytest.mark.parametrize(
    ("low", "high", "dtype"),
    [(0, 3 * 2**61, mg.int64), (-(2**63), 2**63, mg.int64), (2**62, 2**64, mg.uint64)],
)
def test_wide_ranges_are_drawn_evenly(device, low, high, dtype):
    values = draw(mg.random.randint(low, high, COUNT, dtype), device)
    assert low <= values.min() and values.max() < high and 0.48 < (values & 1).mean() < 0.52
    assert scipy.stats.kstest((values.astype(float) - low) / (high - low), "uniform").pvalue > 1e-3


def test_large_logits_still_draw_at_random(device):
    values = draw(mg.random.categorical([1e9, 1e9], size=COUNT), device)
    assert values.mean() == pytest.approx(0.5, abs=0.02)


def test_bad_bounds_are_refused(device, g):
    with pytest.raises(ValueError, match="range of uint8"):
        mg.random.randint(0, 300, dtype=mg.uint8)
    high = g.placeholder((), mg.int32)
    with pytest.raises(ValueError, match="under high"):
        g.run({high: 3}, mg.random.randint(3, high), device=device)
