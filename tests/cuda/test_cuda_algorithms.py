"""CUDA's sorts, transforms and inverses, at sizes on both sides of each change of algorithm."""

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
    if dtype.name in FLOATS:
        values.flat[rng.integers(0, size, 40)] = rng.choice(SPECIALS, 40).astype(dtype)
    return values


def order_of(values, axis):
    with np.errstate(invalid="ignore"):
        wide = values.astype(np.float32) if values.dtype.name in FLOATS else values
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
    [(600, 2), (70, 45), (5, 1001), (3, 4096), (3, 17**3), (2, 6000), (2, 4099), (3 << 19,)],
)
def test_transforms(shape):
    def transforms(xp, z):
        return xp.fft.fft(z), xp.fft.rfft(z.real), xp.fft.irfft(z, shape[-1], norm="forward")

    signal = sample(shape, "complex64", -1, 1)
    expected = transforms(np, signal.astype(np.complex128))
    for ours, exact in zip(run(lambda z: transforms(mg, z), signal), expected, strict=True):
        assert np.linalg.norm(ours - exact) < 1e-6 * np.linalg.norm(exact)


@pytest.mark.parametrize(("count", "n"), [(70, 1), (50, 3), (3, 32), (2, 33), (2, 100), (2, 1030)])
def test_inverses(count, n):
    rng = np.random.default_rng(0)
    matrices = rng.uniform(-1, 1, (count, n, n)) / n**0.5 + 2 * np.eye(n)
    matrices = np.float32([rng.permutation(matrix) for matrix in matrices])
    (inverses,) = run(lambda x: [mg.linalg.inv(x)], matrices)
    assert_allclose(inverses, np.linalg.inv(matrices.astype(np.float64)), atol=3e-6)
    matrices[-1, :, n // 2] = 0
    with pytest.raises(ValueError, match="singular"):
        run(lambda x: [mg.linalg.inv(x)], matrices)
