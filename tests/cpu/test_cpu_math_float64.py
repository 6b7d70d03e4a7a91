"""The CPU's float64 functions are within a few ulp of wider ones, over the whole range."""

import functools

import mpmath
import numpy as np
import pytest

import mpsgraph as mg
from compare import run

# Where a long double is a double, as on a Mac, NumPy's own error counts too.
WIDE = np.longdouble
REFERENCE_ERROR = float(np.finfo(WIDE).eps / np.finfo(np.float64).eps)

UNARY = {
    **dict.fromkeys(["floor", "ceil", "trunc", "rint", "sign"], 0),
    "sqrt": 0.5,
    **dict.fromkeys(["exp", "exp2", "log", "sin", "cos"], 2),
    **dict.fromkeys(["expm1", "log1p", "log2", "log10", "arcsin", "arccos", "arctan", "cosh"], 3),
    **dict.fromkeys(["sinh", "tanh", "tan", "arcsinh", "arccosh", "arctanh"], 4),
}
BINARY = {"power": 1, "arctan2": 3, "fmod": 0}
SPECIAL = {
    "erf": (mpmath.erf, 2),
    "erfc": (mpmath.erfc, 7),
    "sigmoid": (mpmath.sigmoid, 3),
    "gelu": (lambda x: x * mpmath.ncdf(x), 7),
}
SPECIALS = np.array([0, 1, 2, 3, 0.5, 5e-324, 1.7e308, np.inf, np.nan])
SPECIALS = np.concatenate([SPECIALS, -SPECIALS])


@functools.cache
def sweep(seed):
    """Bit patterns from the whole range, everyday numbers, and the places where methods change."""
    rng = np.random.default_rng(seed)
    patterns = rng.integers(0, 2**64, 4000, dtype=np.uint64).view(np.float64)
    everyday = [rng.uniform(-limit, limit, 3000) for limit in (0.01, 1.5, 25, 1100, 2e12)]
    edges = [0.5, 0.5**0.5, 1, 708, 709.78, 710.47, 745.13, 1024, 1074.5, 2**40, 2**52, 2**-1022]
    edges = np.concatenate([edges, np.pi / 2 * np.arange(1, 200) ** 5])
    near = (edges.view(np.int64)[:, None] + np.arange(-2, 3)).view(np.float64).ravel()
    return np.concatenate([patterns, *everyday, near, -near, SPECIALS])


def assert_within(bound, found, wanted, *inputs):
    rounded = wanted.astype(np.float64)
    same = (found == rounded) | (np.isnan(found) & np.isnan(wanted))
    unit = np.spacing(np.minimum(np.abs(rounded), 1.7e308))
    error = np.where(same, 0, np.nan_to_num(np.abs(found - wanted) / unit, nan=np.inf))
    worst = error.argmax()
    assert found.dtype == np.float64
    assert error[worst] <= bound + REFERENCE_ERROR, ([x[worst] for x in inputs], error[worst])


@pytest.fixture(autouse=True)
def quiet_numpy():
    with np.errstate(all="ignore"):
        yield


@pytest.mark.parametrize("name", UNARY)
def test_unary_function(name):
    x = sweep(0)
    found, wanted = run(getattr(mg, name), x, device="cpu"), getattr(np, name)(x.astype(WIDE))
    assert_within(UNARY[name], found, wanted, x)
    assert name == "sign" or (np.signbit(found) == np.signbit(wanted))[wanted == 0].all()


@pytest.mark.parametrize("name", SPECIAL)
def test_special_function(name):
    reference, bound = SPECIAL[name]
    rng = np.random.default_rng(0)
    x = np.concatenate([rng.uniform(-limit, limit, 60) for limit in (1e-9, 1.5, 7, 40)])
    with mpmath.workprec(70):
        wanted = np.array([str(reference(mpmath.mpf(v))) for v in x]).astype(WIDE)
    assert_within(bound, run(getattr(mg, name), x, device="cpu"), wanted, x)
    limits = np.array([0, 1e30, -1e30, np.inf, -np.inf, np.nan], np.float32)
    found = run(lambda x: [getattr(mg, name)(x.astype(t)) for t in "df"], limits, device="cpu")
    np.testing.assert_array_equal(*found)


def test_tanh_gelu():
    x = np.linspace(-20, 20, 999)
    wide = x.astype(WIDE)
    wanted = wide / (1 + np.exp(-np.sqrt(8 / WIDE(np.pi)) * (wide + 0.044715 * wide**3)))
    found = run(functools.partial(mg.gelu, approximate="tanh"), x, device="cpu")
    np.testing.assert_allclose(found, wanted, rtol=5e-13)
    np.testing.assert_allclose(found[x > -1], wanted[x > -1], rtol=2e-15)


@pytest.mark.parametrize("name", BINARY)
def test_binary_function(name):
    # The last pairs give powers of every size, which magnify the error of their logarithms most.
    bases, logarithms = np.random.default_rng(0).uniform([0.5, -750], [2, 712], (9000, 2)).T
    count = SPECIALS.size
    x = np.concatenate([sweep(1), sweep(2), np.repeat(SPECIALS, count), bases])
    y = [np.roll(sweep(0), 2000), np.rint(sweep(1)), np.tile(SPECIALS, count)]
    y = np.concatenate([*y, logarithms / np.log(bases)])
    found = run(getattr(mg, name), x, y, device="cpu")
    assert_within(BINARY[name], found, getattr(np, name)(x.astype(WIDE), y.astype(WIDE)), x, y)


@pytest.mark.parametrize("exponent", [-2.5, -2, -0.5, 1.5, 0.1])
def test_constant_exponents(exponent):
    x = sweep(0)
    found = run(lambda x: x**exponent, x, device="cpu")
    assert_within(3, found, np.power(x.astype(WIDE), np.full(x.shape, exponent, WIDE)), x)


def test_results_that_a_double_holds_are_exact():
    def exact(function, *arrays, wanted):
        np.testing.assert_array_equal(run(function, *arrays, device="cpu"), wanted)

    n = np.arange(-1074, 1024)
    exact(mg.exp2, 1.0 * n, wanted=np.ldexp(1.0, n))
    exact(mg.log2, np.ldexp(1.0, n), wanted=n)
    exact(mg.log10, np.array([float(10**i) for i in range(23)]), wanted=range(23))
    pairs = [(b, e) for b in range(-300, 300) for e in range(34) if abs(b) ** e < 2**53]
    exact(mg.power, *np.array(pairs, float).T, wanted=[b**e for b, e in pairs])
    exact(mg.sin, np.array([np.pi / 2, -np.pi / 2]), wanted=[1, -1])
    exact(mg.cos, np.array([0, np.pi]), wanted=[1, -1])
    exact(mg.arctan, np.array([1, np.inf]), wanted=[np.pi / 4, np.pi / 2])
    exact(mg.tanh, np.array([20, -1e300, np.inf]), wanted=[1, -1, 1])


@pytest.mark.parametrize("length", [16, 77, 5000])
def test_softmax_is_accurate_down_to_subnormals(length):
    x = np.random.default_rng(0).integers(-3200, 0, (5, length)) / 4
    shifted = x.astype(WIDE) - x.max(axis=1, keepdims=True)
    total = np.exp(shifted).sum(axis=1, keepdims=True)
    found, logs = run(lambda x: [mg.softmax(x, 1), mg.log_softmax(x, 1)], x, device="cpu")
    assert_within(5, found.ravel(), (np.exp(shifted) / total).ravel(), x.ravel())
    np.testing.assert_allclose(logs, shifted - np.log(total), rtol=1e-15, atol=1e-15)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32"])
def test_narrowing_rounds_once(dtype):
    bits = np.arange(0, 0x7BFF, 7).astype(f"u{np.dtype(dtype).itemsize}")
    bits = bits << 16 if dtype == "float32" else bits
    below, above = (each.view(dtype).astype(np.float64) for each in (bits, bits + 1))
    middle = (below + above) / 2
    x = np.stack([np.nextafter(middle, 0), middle, -np.nextafter(middle, np.inf)])
    found = run(lambda x: x.astype(dtype), x, device="cpu").astype(np.float64)
    np.testing.assert_array_equal(found, [below, np.where(bits % 2, above, below), -above])


def test_integers_convert_as_in_numpy():
    signed = np.random.default_rng(0).integers(-(2**63), 2**63, 999) >> np.arange(999) % 64
    signed[0] = 2**60 + 2**36 + 1  # by way of a double, it would round down
    for x in signed, signed.view(np.uint64), signed.astype(np.int32), signed.astype(np.uint32):
        found = run(lambda x: [x.astype("float64"), x.astype("float32")], x, device="cpu")
        np.testing.assert_array_equal(found, [x.astype(np.float64), x.astype(np.float32)])
        floats = x * 0.999
        found = run(lambda floats, x=x: floats.astype(x.dtype), floats, device="cpu")
        np.testing.assert_array_equal(found, floats.astype(x.dtype))
