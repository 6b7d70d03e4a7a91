"""CUDA's sorts, transforms and long sums, at sizes on both sides of each change of algorithm."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from test_cuda import pytestmark  # noqa: F401

import mpsgraph as mg
from mpsgraph._check.cases import FLOATS, SPECIALS, sample


def run(function, array):
    g = mg.Graph()
    x = g.placeholder(array.shape, array.dtype)
    return [np.asarray(result) for result in g.run({x: array}, list(function(x)), device="cuda")]


def keys(shape, dtype):
    """Any bits, with many ties."""
    rng, dtype = np.random.default_rng(0), np.dtype(dtype)
    size = np.prod(shape)
    pool = np.frombuffer(rng.bytes((size // 3 + 1) * dtype.itemsize), dtype)
    values = rng.choice(pool, shape)
    if dtype.name in (*FLOATS, "float64"):
        values.flat[rng.integers(0, size, 40)] = rng.choice(SPECIALS, 40).astype(dtype)
    return values


def order_of(values, axis):
    with np.errstate(invalid="ignore"):
        wide = values.astype(np.float64) if values.dtype.name in FLOATS else values
    return np.argsort(wide, axis, stable=True)


def assert_picked(results, values, order, axis):
    assert_array_equal(results[1], order)
    assert results[0].tobytes() == np.take_along_axis(values, order, axis).tobytes()


@pytest.mark.parametrize(
    ("shape", "axis", "dtype"),
    [
        ((700, 2), 1, "float32"),
        ((3, 13, 50), 1, "int16"),
        ((5, 100), 1, "bfloat16"),
        ((300, 1000), 1, "float32"),
        ((2, 2048), 1, "int64"),
        ((4096,), 0, "uint32"),
        ((2, 4097, 3), 1, "float32"),
        ((2, 9000), 1, "float16"),
        ((2049,), 0, "uint64"),
        ((3, 2048), 1, "float64"),
        ((2, 9000), 1, "float64"),
        ((2, 40_000), 1, "int64"),
        ((1_100_000,), 0, "int8"),
    ],
)
def test_sorts(shape, axis, dtype):
    values = keys(shape, dtype)
    results = run(lambda x: (mg.sort(x, axis), mg.argsort(x, axis)), values)
    assert_picked(results, values, order_of(values, axis), axis)


@pytest.mark.parametrize(
    ("shape", "axis", "dtype", "k"),
    [
        ((40, 64), 1, "float32", 4),
        ((7, 129), 1, "float16", 2),
        ((2, 1000, 3), 1, "int32", 50),
        ((3, 4100), 1, "float32", 10),
        ((70_000,), 0, "uint8", 2048),
        ((2, 30_000), 1, "int64", 300),
        ((2, 5000), 1, "float64", 20),
        ((2, 9000), 1, "bfloat16", 2049),
    ],
)
def test_top_k(shape, axis, dtype, k):
    values = keys(shape, dtype)
    order = shape[axis] - 1 - np.flip(order_of(np.flip(values, axis), axis), axis)
    results = run(lambda x: mg.top_k(x, k, axis), values)
    assert_picked(results, values, order.take(range(k), axis), axis)


@pytest.mark.parametrize(
    "shape",
    [
        (600, 2),
        (70, 45),
        (5, 1001),
        (3, 2048),
        (3, 4096),
        (3, 17**3),
        (2, 6000),
        (2, 4099),
        (3 << 19,),
    ],
)
@pytest.mark.parametrize(("dtype", "error"), [("complex64", 1e-6), ("complex128", 2e-15)])
def test_transforms(shape, dtype, error):
    def transforms(xp, z):
        return xp.fft.fft(z), xp.fft.rfft(z.real), xp.fft.irfft(z, shape[-1], norm="forward")

    signal = sample(shape, dtype, -1, 1)
    expected = transforms(np, signal.astype(np.complex128))
    for ours, exact in zip(run(lambda z: transforms(mg, z), signal), expected, strict=True):
        assert np.linalg.norm(ours - exact) < error * np.linalg.norm(exact)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_long_sums_do_not_drift(dtype):
    count, tenth = 10_000_000, np.array(0.1, dtype)

    def sums(x):
        table = x.graph.constant(np.zeros(2, dtype))
        bins = (x < 0).astype("int32")
        (gradient,) = mg.gradients((mg.take(table, bins) * x).sum(), [table])
        pooled = mg.avg_pool2d(x[:1_000_000].reshape(1, 1, 1000, 1000), 1000) * count
        counted = mg.bincount(bins, x, 2)[0]
        return x.sum(), mg.cumsum(x)[-1], gradient[0], counted, pooled, x @ mg.sign(x)

    for total in run(sums, np.full(count, tenth)):
        assert_allclose(total, float(tenth) * count, rtol=16 * np.finfo(dtype).eps)


@pytest.mark.parametrize(
    ("combine", "ufunc", "dtype"),
    [
        *(("add", np.add, t) for t in ("float32", "int16", "int32", "int64")),
        ("maximum", np.maximum, "float64"),
    ],
)
@pytest.mark.parametrize("shape", [(2, 255, 1), (2, 300, 3), (2, 70_001, 2), (1, 1_100_000, 1)])
def test_scatters_with_runs_of_every_length(shape, combine, ufunc, dtype):
    rng = np.random.default_rng(0)
    indices = np.minimum(rng.geometric(0.6, shape), 19)
    updates = rng.integers(-1000, 1001, shape).astype(dtype)
    start = np.ones((shape[0], 20, shape[2]), dtype)
    (result,) = run(lambda x: [mg.scatter(start, indices, x, 1, combine=combine)], updates)
    outer, _, inner = np.indices(shape, sparse=True)
    ufunc.at(start, (outer, indices, inner), updates)
    assert_array_equal(result, start)


def test_wide_types_fit_in_shared_memory():
    def reductions(xp, z):
        x = z.real.ravel()[:8000]
        turned = z[:64, :64].T, z[:64, 64:128].T, z[64:128, :64].T, z[64:128, 64:128].T
        return x.argmax(), x.argmin(), x.max(), x.min(), x.sum(), (x * x).sum(), sum(turned)

    z = sample((128, 128), "complex128")
    for ours, exact in zip(run(lambda z: reductions(mg, z), z), reductions(np, z), strict=True):
        assert_allclose(ours, exact, rtol=1e-12)


def test_float64_rounds_to_float16_once():
    values = np.array([1 + 2**-11 + 2**-40, 1 + 2**-11])
    assert_array_equal(run(lambda x: [x.astype("float16")], values)[0], [1 + 2**-10, 1])


@pytest.mark.parametrize("dtype", ["float32", "float64", "complex64"])
@pytest.mark.parametrize(("batch", "m", "k"), [(1, 3, 4_000_000), (3, 1, 65_536), (70, 2, 66_001)])
def test_deep_products_do_not_drift(batch, m, k, dtype):
    rows = (np.arange(1, batch * m + 1).reshape(batch, m, 1) / 10).astype(dtype)
    last = (rows * 1000).astype(dtype)
    a = np.concatenate([np.broadcast_to(rows, (batch, m, k - 1)), last], -1)
    wide = [x.astype(np.result_type(dtype, float)) for x in (rows, last)]
    expected = (k - 1) * wide[0] @ wide[0].mT + wide[1] @ wide[1].mT + 1
    by_rows = run(lambda a: [a @ a.mT + 1], a)
    by_columns = run(lambda a: [a.mT @ a + 1], np.ascontiguousarray(a.mT))
    for result in *by_rows, *by_columns:
        assert_allclose(result, expected, rtol=256 * np.finfo(dtype).eps)


def test_unfolded_float64_convolutions_and_their_gradients():
    x, w = sample((2, 16, 9, 8), "float64"), sample((5, 16, 3, 3), "float64")

    def results(x):
        weights = x.graph.constant(w, w.dtype)
        y = mg.conv2d(x, weights, padding=1)
        return y, *mg.gradients((y * y).sum() / 2, [weights])

    y, gradient = run(results, x)
    padded = np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (2, 3))
    assert_allclose(y, np.einsum("nchwij,ocij->nohw", windows, w), rtol=0, atol=1e-12)
    assert_allclose(gradient, np.einsum("nchwij,nohw->ocij", windows, y), rtol=0, atol=1e-10)
