"""Padded plans give what exact ones do, and a range of lengths needs few of them."""

import os

import numpy as np
import pytest

import mpsgraph as mg
import mpsgraph.numpy as xp
from mpsgraph._staging import programs

WIDTH = 4
ROUNDS = int(os.environ.get("MPSGRAPH_FUZZ", "1"))
WEIGHTS = np.random.default_rng(0).standard_normal((WIDTH, WIDTH, 3)).astype(np.float32)
MATRIX, VECTOR = WEIGHTS[..., 0], WEIGHTS[0, :, 1]


def indices(x):
    return mg.argsort(mg.where(mg.isnan(x[:, 0]), 0, x[:, 0])) // 2


def as_signal(function):
    return lambda x: function(x.T[None])[0].T


def attention(x):
    heads = x.reshape(1, -1, 2, 2).transpose(0, 2, 1, 3)
    scores = heads @ heads.mT * 0.5
    return (mg.softmax(scores, axis=-1) @ heads).transpose(0, 2, 1, 3).reshape(-1, WIDTH)


def written(x):
    y = x * 1
    y[1:-1, :2] = x[2:, 2:] + x[:-2, :2]
    y[-2] = x[0]
    return y


def scattered(x):
    y = x * 1
    y[indices(x)] = x[::-1]
    return y


def grown(x):
    return mg.concatenate([x, x[:1] * 2, x[1:], x[-2:]])


# Each takes (n, WIDTH) to (m, WIDTH). These have gradients that are padded too.
SMOOTH = {
    "elementwise": lambda x: mg.tanh(x) * VECTOR + 1 / (x * x + 1),
    "by the length": lambda x: x / x.shape[0] + mg.arange(x.shape[0])[:, None] * 0.1,
    "sum": lambda x: x - x.sum(0) * 0.1,
    "mean": lambda x: x * x.mean(),
    "var": lambda x: x + x.var(0, ddof=1),
    "std": lambda x: x + x.std(),
    "max": lambda x: mg.minimum(x * 2, x.max(0)) - x.min(),
    "prod": lambda x: x + mg.tanh(x * 3).prod(0),
    "logsumexp": lambda x: x - mg.logsumexp(x, axis=0),
    "softmax": lambda x: mg.softmax(x, axis=0) + mg.log_softmax(x.T).T,
    "cumsum": lambda x: mg.cumsum(x, axis=0) * 0.3,
    "sort": lambda x: mg.sort(x, axis=0),
    "partition": lambda x: x + mg.partition(x, -2, axis=0)[-2],
    "look-ups": lambda x: (
        mg.interp(x, [-1.0, 0.0, 2.0], [3.0, 1.0, 2.0]) + mg.isin(x // 1, range(9))
    ),
    "top_k": lambda x: x + mg.top_k(x.T, 2)[0][:, 1],
    "matmul": lambda x: x @ MATRIX,
    "gram": lambda x: x @ (x.T @ x) * 0.05,
    "triangle": lambda x: mg.tril(x @ x.T) @ x * 0.05,
    "attention written out": attention,
    "attention": lambda x: mg.scaled_dot_product_attention(x[None], x[None, 1:], x[None, :-1])[0],
    "causal": lambda x: mg.scaled_dot_product_attention(x, x, x, is_causal=True),
    "layer_norm": lambda x: mg.rms_norm(mg.layer_norm(x, WIDTH, VECTOR, VECTOR), WIDTH, VECTOR),
    "instance_norm": as_signal(lambda x: mg.instance_norm(x, weight=VECTOR)),
    "batch_norm": lambda x: mg.batch_norm(x, None, None, VECTOR, VECTOR, training=True),
    "norm": lambda x: x / mg.linalg.norm(x) + mg.cosine_similarity(x, x * x)[:, None],
    "global pool": as_signal(lambda x: x - mg.adaptive_avg_pool1d(x, 1)),
    "pixel_shuffle": lambda x: mg.pixel_shuffle(x.T[..., None], 2).reshape(-1, WIDTH),
    "reshape": lambda x: x.T.reshape(-1, WIDTH),
    "square reshape": lambda x: (x @ x.T).reshape(-1)[1 : 1 + WIDTH * 4].reshape(4, -1).sum(0) + x,
    "slices": lambda x: x[1:] - x[:-1] + x[-1],
    "steps": lambda x: mg.concatenate([x[::2], x[::-1]]),
    "written": written,
    "window": lambda x: mg.dynamic_update_slice(mg.tile(x, (2, 1)), x * 2, (indices(x)[0], 0)),
    "concatenate": grown,
    "stack": lambda x: mg.stack([x, -x], 1).reshape(-1, WIDTH),
    "pad": lambda x: mg.pad(x, ((1, 2), (0, 0)), constant_values=0.5),
    "pad by the length": lambda x: mg.pad(x, ((x.shape[0] - 1, 2), (0, 0))),
    "reflect": lambda x: mg.pad(x, ((2, 3), (0, 0)), mode="reflect"),
    "edge": lambda x: mg.pad(x, ((2, 3), (0, 0)), mode="edge"),
    "roll": lambda x: mg.roll(mg.flip(x, 0), 2, 0),
    "take": lambda x: x[indices(x)],
    "take_along_axis": lambda x: mg.take_along_axis(x, mg.argsort(x, axis=0) // 2, axis=0),
    "scatter": scattered,
    "loop": lambda x: mg.fori_loop(0, 2, lambda i, y: y * 0.5 + y.mean(0) * x, x),
    "branch": lambda x: mg.cond(x[0, 0] > 0, lambda: x - x.mean(0), lambda: x[::-1]),
    "fft": lambda x: mg.fft.irfft(mg.fft.rfft(x) * 0.5),
}
OTHERS = {
    "argmax": lambda x: x + mg.argmax(x, axis=0) - mg.argmin(x),
    "any": lambda x: x + (x > 2).any(0) + (x > -2).all(0) + (x * 3 > 1).astype("int8").max(0),
    "cummax": lambda x: mg.cummax(x, axis=0),
    "conv": as_signal(lambda x: mg.conv1d(x, WEIGHTS, padding=2, dilation=2)),
    "strided conv": as_signal(lambda x: mg.conv1d(x, WEIGHTS, stride=2, padding=5)),
    "conv_transpose": as_signal(lambda x: mg.conv_transpose1d(x, WEIGHTS, stride=2)),
    "pools": as_signal(lambda x: mg.max_pool1d(x, 3, 1, 1) + mg.avg_pool1d(x, 3, 1, 1)),
    "resize": as_signal(lambda x: mg.interpolate(x, scale_factor=2, mode="linear")),
    "while": lambda x: mg.while_loop(lambda y: (abs(y) < 9).all(), lambda y: abs(y) * 2 + 1, x),
}
STEPS = SMOOTH | OTHERS


def values(rng, length, specials=0):
    x = rng.standard_normal((length, WIDTH)).astype(np.float32)
    x.flat[rng.integers(x.size, size=specials)] = rng.choice([np.nan, np.inf, -np.inf], specials)
    return x


def program(steps, differentiated=False):
    graph = mg.Graph()
    x = graph.placeholder((-1, WIDTH))
    weight = graph.variable(VECTOR)
    y = x * weight
    for step in steps:
        y = STEPS[step](y)
    targets = [y.T, *(mg.gradients(mg.sin(y), [x, weight]) if differentiated else [])]
    return lambda device: graph.compile([x], targets, device=device)


def poisoned(x, device):
    """The array at the start of a buffer whose rest is NaN, which a padded plan takes as it is."""
    whole = np.full((4 * len(x), WIDTH), np.nan, np.float32)
    whole[: len(x)] = x
    return mg.TensorData(whole, device=device, copy=True)[: len(x)]


def compare_with_exact(make, device, rng, lengths):
    """Gives the number of compiles."""
    padded = make(device)
    for turn, length in enumerate(lengths):
        x = values(rng, length, specials=turn % 2)
        results = padded(poisoned(x, device))
        if turn < 3:
            continue
        for got, wanted in zip(results, make(device)(x), strict=True):
            wanted = np.asarray(wanted)
            bound = 1e-4 * np.abs(wanted[np.isfinite(wanted)]).max(initial=1)
            np.testing.assert_allclose(np.asarray(got), wanted, rtol=1e-3, atol=bound, strict=True)
    return padded.cache_info().compiles


@pytest.mark.parametrize("step", STEPS)
def test_an_op_is_padded(device, step):
    make, rng = program([step], step in SMOOTH), np.random.default_rng(1)
    assert compare_with_exact(make, device, rng, (5, 6, 7, 9, 12, 16)) == 4


def test_padding_never_joins_the_statistics_of_a_batch(device):
    def make(device):
        graph = mg.Graph()
        x = graph.placeholder((-1, WIDTH))
        mean, variance = graph.variable(VECTOR), graph.variable(VECTOR**2)
        y = mg.batch_norm(x, mean, variance, VECTOR, training=True)
        return graph.compile([x], [y, *mg.gradients(mg.sin(y), [x])], device=device)

    compare_with_exact(make, device, np.random.default_rng(1), (5, 6, 7, 9, 12))


@pytest.mark.parametrize("seed", range(6 * ROUNDS))
def test_random_graphs_give_what_exact_plans_do(device, seed):
    rng = np.random.default_rng(seed)
    steps = rng.choice(list(SMOOTH if seed % 2 else STEPS), 4)
    compare_with_exact(program(steps, seed % 2), device, rng, (5, 6, 7, *rng.integers(8, 17, 3)))


def test_growing_lengths_compile_a_few_times(device):
    executable, rng = program(["attention", "mean"])(device), np.random.default_rng(0)
    for length in range(2, 202):
        assert executable(values(rng, length))[0].shape == (WIDTH, length)
    assert executable.cache_info().compiles <= 9


def test_arrays_of_growing_lengths_compile_a_few_times(device):
    def smoothed(xp, x):
        x = x * 1
        x[1:-1] = (x[2:] + x[:-2]) / len(x) + x[-1]
        return xp.concatenate(
            [x.reshape(-1), x.mean(0) + (x[:, 0] * np.arange(len(x), dtype="f")).max()]
        )

    rng, before = np.random.default_rng(0), programs.COUNTS.compiles
    for length in range(4, 204):
        x = values(rng, length)
        found = smoothed(xp, xp.asarray(x, device=device))
        np.testing.assert_allclose(np.asarray(found), smoothed(np, x), rtol=1e-5, atol=1e-6)
    assert programs.COUNTS.compiles - before <= 12


def test_a_cache_that_is_fed_back_grows_in_one_plan(device):
    graph = mg.Graph()
    past, new = graph.placeholder((2, -1, WIDTH)), graph.placeholder((2, -1, WIDTH))
    weights = graph.placeholder((-1,))
    present = mg.concatenate([past, new], 1)
    step = graph.compile([past, new, weights], [present, weights @ present], device=device)
    rows = np.random.default_rng(0).standard_normal((2, 31, WIDTH)).astype(np.float32)
    caches = [rows[:, :16].copy()]
    for end in range(17, 32):
        cache, total = step(caches[-1], rows[:, end - 1 : end], np.ones(end, np.float32))
        np.testing.assert_allclose(np.asarray(total), rows[:, :end].sum(1), atol=1e-5)
        caches.append(cache)
    assert all(np.array_equal(c, rows[:, : c.shape[1]]) for c in caches)
    assert step.cache_info().compiles == 4


def test_a_size_that_is_fed_has_a_range_too(device):
    graph = mg.Graph()
    count = graph.placeholder((), "int64")
    squares = graph.compile([count], mg.cumsum(mg.arange(count) * 2 + 1), device=device)
    for n in range(16, 32):
        out = np.full(n + 1, -1)
        squares(np.int64(n), out=out[:n])
        np.testing.assert_array_equal(out, [*np.arange(1, n + 1) ** 2, -1])
    assert squares.cache_info().compiles == 4


def test_the_true_extents_decide_what_is_a_fault(device):
    graph = mg.Graph()
    x, y, at = (graph.placeholder((-1,), t) for t in ("float32", "float32", "int32"))
    pick = graph.compile([x, y, at], (x + y)[at], device=device)
    ramp = np.arange(16, dtype=np.float32)
    for n in range(8, 13):
        assert np.asarray(pick(ramp[:n], ramp[:n], np.int32([-1] * n)))[0] == 2 * n - 2
    with pytest.raises(IndexError, match="out of range for axis 0"):
        pick(ramp[:13], ramp[:13], np.int32([13] * 13))
    assert pick.cache_info().compiles == 4
    with pytest.raises(ValueError, match="broadcast"):
        pick(ramp[:13], ramp[:14], np.int32([0] * 13))
    assert np.asarray(pick(ramp[:13], ramp[1:2], np.int32([-1] * 13)))[0] == 13


def test_a_shape_that_keeps_coming_gets_an_exact_plan():
    executable, rng = program(["sum"])("cpu"), np.random.default_rng(0)
    for length in (5, 6, 7, *[9] * 40):
        executable(values(rng, length))
    assert executable.cache_info().compiles == 5
    assert executable.profile(values(rng, 9)).bytes_copied == 0


def test_attention_to_caches_of_their_own_lengths_stays_one_op(capfd):
    graph = mg.Graph()
    query, keys, values = (graph.placeholder((1, 2, n, WIDTH)) for n in (1, -1, -1))
    keys_now, values_now = mg.concatenate([keys, query], 2), mg.concatenate([values, query], 2)
    result = mg.softmax(query @ keys_now.mT, axis=-1) @ values_now
    step = graph.compile(
        [query, keys, values], result, device="cpu", options=mg.Options(verbose=True)
    )
    for n in range(17, 22):
        ones = [np.ones((1, 2, rows, WIDTH), np.float32) for rows in (1, n, n)]
        np.testing.assert_allclose(np.asarray(step(*ones)), 1, 1e-6)
    printed = capfd.readouterr().err
    assert "padded=1" in printed
    assert "softmax" not in printed
