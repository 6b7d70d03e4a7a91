"""Values and gradients that a plain formula would lose to cancellation, overflow or 16 bits."""

import numpy as np
import pytest
import scipy.special
from numpy.testing import assert_allclose, assert_array_equal

import mpsgraph as mg
from compare import run

BIG = float(np.finfo(np.float32).max)


def gradient(function):
    return lambda x: mg.gradients(function(x), [x])[0]


@pytest.fixture(params=[np.float32, np.float64])
def real(request, device):
    if request.param is np.float64 and device == "metal":
        pytest.skip("Metal has no float64")
    return request.param


TAIL = np.exp(-30)
GRADIENTS = {
    "tanh": (mg.tanh, [-15, 0, 15], [4 * TAIL, 1, 4 * TAIL]),
    "sigmoid": (mg.sigmoid, [-30, 30, np.inf], [TAIL, TAIL, 0]),
    "expm1": (mg.expm1, [-30], [TAIL]),
    "gelu": (lambda x: mg.gelu(x, approximate="tanh"), [-1e30, 1e30], [0, 1]),
    "arcsin": (mg.arcsin, [1 - 2**-13], [(2**-12 - 2**-26) ** -0.5]),
    "arctanh": (mg.arctanh, [1 - 2**-13], [1 / (2**-12 - 2**-26)]),
    "arcsinh": (mg.arcsinh, [-1e30, 0], [1e-30, 1]),
    "arctan": (lambda x: mg.arctan(x) * 1e30, [1e25, np.inf], [1e-20, 0]),
    "arctan2": (lambda x: mg.arctan2(x[0], x[1]), [1e-30, 1e-30], [5e29, -5e29]),
    "reciprocal": (lambda x: mg.reciprocal(x) * 1e-30, [1e-25], [-1e20]),
    "copysign": (lambda x: mg.copysign(x, -1), [np.inf, -2], [-1, 1]),
    "prod": (mg.prod, [1e-30, 1e-30], [1e-30, 1e-30]),
    "softmax": (lambda x: mg.softmax(x)[0], [30, 0], [TAIL, -TAIL]),
    "log_softmax": (lambda x: mg.log_softmax(x)[0], [30, 0], [TAIL, -TAIL]),
    "var": (mg.var, [2**23, 2**23 + 1], [-0.5, 0.5]),
    "std": (mg.std, [1e-30, 3e-30], [-0.5, 0.5]),
    "std of equal values": (mg.std, [0.1, 0.1, 0.1], [0, 0, 0]),
    "tanh, third": (gradient(gradient(mg.tanh)), [0, 15], [-2, 16 * TAIL]),
}


@pytest.mark.parametrize("name", GRADIENTS)
def test_gradients(name, device):
    function, x, want = GRADIENTS[name]
    assert_allclose(run(gradient(function), np.float32(x), device=device), want, rtol=3e-6)


def reused(x):
    return sum(x.astype(mg.float32).sum() * (1 + i / 4096) for i in range(300))


def overlapping(x):
    return sum(x[i : i + 400].astype(mg.float32).sum() * 1.2 for i in range(400))


def attended(values):
    """Its scores are past the range of float16."""
    query, keys = np.float16([[[300]]]), np.float16([[[300], [301]]])
    return mg.scaled_dot_product_attention(query, keys, values.reshape(1, 2, 1))


OVERLAPS = np.pad(np.convolve(np.ones(400), np.ones(400)), (0, 4096 - 799)) * 1.2
HALF_GRADIENTS = {
    "ties": (mg.max, np.ones(70_000), 1 / 70_000),
    "angle": (lambda x: mg.arctan2(x, np.float16(2e-3)), [2e-3], 250),
    "gathered": (lambda x: mg.take(x, np.zeros(5000, np.int32)), [1], 5000),
    "windows": (overlapping, np.ones(4096), OVERLAPS),
    "attention": (attended, [1, 2], [0, 1]),
    "reused": (reused, [1], 300 + 299 * 150 / 4096),
    "layer_norm": (
        lambda x: mg.layer_norm(x, [3])[0],
        [-1000, 0, 1000],
        np.array([1, -2, 1]) / 6 / np.sqrt(2e6 / 3),
    ),
}


@pytest.mark.parametrize("name", HALF_GRADIENTS)
def test_gradients_of_float16(name, device):
    function, x, want = HALF_GRADIENTS[name]
    got = run(gradient(function), np.float16(x), device=device)
    assert_allclose(got.astype(float), want, rtol=2e-3)


COMPLEX = "sign sqrt exp expm1 log sinh cos tanh arcsin arccosh arctanh reciprocal"


@pytest.mark.parametrize("name", COMPLEX.split())
def test_complex_functions_at_extremes(name, device):
    parts = np.float32([0, 1e-20, 0.3, -1, 30, 88.9, -1e10, 0.9 * BIG])
    z = (parts[:, None] + 1j * parts).ravel()[1:]
    with np.errstate(all="ignore"):
        want = getattr(np, name)(z.astype(np.complex128))
    fits = np.maximum(abs(want.real), abs(want.imag)) < BIG
    got = run(getattr(mg, name), z, device=device)
    assert_allclose(got[fits], want[fits], rtol=1e-6, atol=2e-38)
    assert np.isinf(got[~fits]).all()


def test_complex_powers_and_quotients(device):
    z, y = np.complex64([0, 0, 1j, 3e38 + 3e38j]), np.complex64([-1, 2 + 1j, 0, 3e38 - 3e38j])
    powers, squares, quotients = run(lambda z, y: [z**y, z**2, z / y], z, y, device=device)
    assert_array_equal(powers[:3], [np.nan, 0, 1])
    assert squares[2] == -1
    assert quotients[3] == 1j


def test_special_functions_are_within_a_few_ulp(real, device):
    def check(function, x, want):
        assert_allclose(run(function, real(x), device=device), want, rtol=6 * np.finfo(real).eps)

    tails = real([1e-36, 1e-20, 1e-5, 0.3, 0.999, 1.7])
    check(mg.erfcinv, tails, scipy.special.erfcinv(tails.astype(float)))
    check(mg.erfinv, tails[:5], scipy.special.erfinv(tails[:5].astype(float)))
    points = np.array([2**-30, 0.25, 2.5, 7.5, 8, 1e6])
    check(mg.gammaln, points, scipy.special.gammaln(points))
    check(mg.digamma, points, scipy.special.digamma(points))
    check(lambda x: mg.polygamma(2, x), points, scipy.special.polygamma(2, points))
    check(mg.digamma, [1.4609375], -0.0006724023902428804)  # beside its root, from mpmath


@pytest.mark.parametrize("value", [0.1, 10_000.1, 1e30])
def test_equal_values_have_no_spread(value, real, device):
    x = np.full(1000, value, real)
    variance, normalised = run(lambda x: [x.var(), mg.layer_norm(x, [1000])], x, device=device)
    assert variance == 0
    assert not normalised.any()


def test_std_of_neighbouring_values_of_any_size(real, device):
    limits = np.finfo(real)
    low = np.ldexp(real(1), np.arange(limits.minexp + limits.nmant + 1, limits.maxexp))
    x = np.stack([low, low + 3 * np.spacing(low)], 1)
    got = run(lambda x: x.std(1), x, device=device)
    assert_allclose(got, 1.5 * np.spacing(low), rtol=4 * limits.eps)


@pytest.mark.parametrize("first", [1_700_000_000_123_456_789, 1_700_000_000_123_456_900])
def test_histogram_in_float64_keeps_integers_that_its_edges_round_past(first):
    times = first + np.arange(0, 100_000, 997)
    for ends in (None, (int(times[1]), int(times[-2]))):
        got = mg.jit(lambda t, ends=ends: np.histogram(t, 5, ends)[0], device="cpu")(times)
        assert_array_equal(got, np.histogram(times, 5, ends)[0])


@pytest.mark.parametrize(("spread", "mean"), [(1, 1e6), (1e25, 0), (BIG / 8, 0)])
def test_layer_norm_of_large_values(spread, mean, device):
    x = np.float32(np.random.default_rng(0).standard_normal(300) * spread + mean)
    wide = x.astype(float)
    got = run(lambda x: mg.layer_norm(x, [300]), x, device=device)
    assert_allclose(got, (wide - wide.mean()) / np.sqrt(wide.var() + 1e-5), rtol=0, atol=2e-6)


def test_dequantize_subtracts_wide_integers_exactly(device):
    q = np.int32([2**30 + 1, 2**30 - 3, -(2**31)])
    got = run(lambda q: mg.dequantize(q, 0.5, np.int32(2**30)), q, device=device)
    assert_array_equal(got, [0.5, -1.5, -1.5 * 2**30])
