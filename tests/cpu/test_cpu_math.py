"""The CPU's float32 functions are within a few ulp of float64 ones, over the whole range."""

import functools

import numpy as np
import pytest
import scipy.special

import mpsgraph as mg
from compare import run
from mpsgraph._check.cases import SPECIALS

NUMPY_BOUNDS = {
    **dict.fromkeys(["floor", "ceil", "trunc", "rint", "sign"], 0),
    "sqrt": 0.5,
    **dict.fromkeys(["exp", "exp2", "expm1", "log", "log1p", "sin", "cos"], 3),
    **dict.fromkeys(["arcsin", "arccos", "arctan", "sinh", "cosh"], 3.5),
    **dict.fromkeys(["log2", "log10", "arcsinh", "arccosh", "arctanh"], 4.5),
    "tan": 5,
    "tanh": 6,
}
UNARY = {
    **{name: (getattr(np, name), bound) for name, bound in NUMPY_BOUNDS.items()},
    "erf": (scipy.special.erf, 3),
    "erfc": (scipy.special.erfc, 10),
    "sigmoid": (scipy.special.expit, 4),
    "gelu": (lambda x: np.maximum(x, -99) * scipy.special.ndtr(x), 10),
}
BINARY = {"power": 1, "arctan2": 3.5, "fmod": 0}


def sweep(seed):
    """Bit patterns from the whole range, everyday numbers, and the places where methods change."""
    rng = np.random.default_rng(seed)
    patterns = rng.integers(0, 2**32, 60_000, dtype=np.uint32).view(np.float32)
    everyday = [rng.uniform(-limit, limit, 20_000) for limit in (1.5, 15, 110, 2e5)]
    edges = np.array([0.5, 1, 88, 88.72, 89.41, 103.9, 128, 149.5, 2**17, 2**23, 2**-126])
    edges = np.concatenate([edges, np.pi / 2 * np.arange(1, 2000)]).astype(np.float32)
    near = (edges.view(np.int32)[:, None] + np.arange(-2, 3, dtype=np.int32)).view(np.float32)
    return np.concatenate([patterns, *everyday, near.ravel(), -near.ravel(), SPECIALS], dtype="f4")


def assert_within(bound, found, wanted, *inputs):
    rounded = wanted.astype(np.float32)
    same = (found == rounded) | (np.isnan(found) & np.isnan(wanted))
    unit = np.spacing(np.minimum(np.abs(rounded), np.float32(3e38)))
    error = np.where(same, 0, np.nan_to_num(np.abs(found - wanted) / unit, nan=np.inf))
    worst = error.argmax()
    assert error[worst] <= bound, ([x[worst] for x in inputs], found[worst], wanted[worst])


@pytest.fixture(autouse=True)
def quiet_numpy():
    with np.errstate(all="ignore"):
        yield


@pytest.mark.parametrize("name", UNARY)
def test_unary_function(name):
    reference, bound = UNARY[name]
    x = sweep(0)
    found = run(getattr(mg, name), x, device="cpu")
    assert_within(bound, found, reference(x.astype(np.float64)), x)


def test_the_slope_of_gelu_is_accurate_in_both_tails():
    x = sweep(0)
    found = run(lambda x: mg.gradients(mg.gelu(x), [x])[0], x, device="cpu")
    wide = np.clip(x.astype(np.float64), -99, 99)
    wanted = scipy.special.ndtr(wide) + wide * np.exp(-(wide**2) / 2) / np.sqrt(2 * np.pi)
    cancels = abs(x + 0.9) < 0.6
    assert_within(10, found[~cancels], wanted[~cancels], x[~cancels])
    np.testing.assert_allclose(found[cancels], wanted[cancels], atol=2e-7)


def test_tanh_gelu_is_accurate_and_ignores_its_neighbours():
    x = sweep(0)
    x = x[np.abs(x) < 1e12]
    gelu = functools.partial(mg.gelu, approximate="tanh")
    found, wide = run(gelu, x, device="cpu"), x.astype(np.float64)
    wanted = wide * scipy.special.expit(np.sqrt(8 / np.pi) * (wide + 0.044715 * wide**3))
    np.testing.assert_allclose(found, wanted, rtol=3e-5, atol=1e-42)
    np.testing.assert_allclose(found[x > -1], wanted[x > -1], rtol=5e-7, atol=1e-42)
    order = np.argsort(x)
    np.testing.assert_array_equal(run(gelu, x[order], device="cpu"), found[order])


@pytest.mark.parametrize("name", BINARY)
def test_binary_function(name):
    specials = np.concatenate([SPECIALS, np.float32([2, -2, 3, -3, 1e-45, 3e38, -3e38])])
    whole = np.rint(sweep(3))
    x = np.concatenate([sweep(1), sweep(4), np.repeat(specials, specials.size)])
    y = np.concatenate([np.roll(sweep(2), 10_000), whole, np.tile(specials, specials.size)])
    found = run(getattr(mg, name), x, y, device="cpu")
    assert_within(BINARY[name], found, getattr(np, name)(x.astype("f8"), y.astype("f8")), x, y)


@pytest.mark.parametrize("name", [name for name in NUMPY_BOUNDS if name != "sign"])
def test_signs_of_zero(name):
    x = np.float32([0.0, -0.0])
    found, wanted = run(getattr(mg, name), x, device="cpu"), getattr(np, name)(x)
    assert (np.signbit(found) == np.signbit(wanted))[wanted == 0].all()


def test_exact_powers_and_logarithms():
    n = np.arange(-126, 128, dtype=np.float32)
    np.testing.assert_array_equal(run(mg.exp2, n, device="cpu"), 2**n)
    np.testing.assert_array_equal(run(mg.log2, 2**n, device="cpu"), n)
    tens = (10.0 ** np.arange(11)).astype(np.float32)
    np.testing.assert_array_equal(run(mg.log10, tens, device="cpu"), np.arange(11))
    base, exponent = np.meshgrid(np.float32(range(-10, 11)), np.float32(range(7)))
    found = run(mg.power, base, exponent, device="cpu")
    np.testing.assert_array_equal(found, base.astype("f8") ** exponent)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_sixteen_bit_floats_convert_exactly(dtype):
    every = np.arange(2**16, dtype=np.uint16).view(dtype)
    wide = run(lambda x: x.astype("float32"), every, device="cpu")
    np.testing.assert_array_equal(wide, every.astype(np.float32))
    x = np.concatenate([sweep(5), wide[1:] / 2 + wide[:-1] / 2])
    narrow = run(lambda x: x.astype(dtype), x, device="cpu")
    np.testing.assert_array_equal(narrow.astype("f4"), x.astype(dtype).astype("f4"))


@pytest.mark.parametrize("exponent", [-2.5, -2, -1.5, -0.5, 1.5, 2.5])
def test_constant_exponents(exponent):
    x = sweep(6)
    found = run(lambda x: x**exponent, x, device="cpu")
    assert_within(3, found, np.power(x.astype("f8"), np.full(x.shape, exponent)), x)


@pytest.mark.parametrize("length", [16, 77, 5000])
def test_softmax_is_accurate_down_to_subnormals(length):
    # Quarters, so that subtracting the largest is exact.
    x = np.random.default_rng(0).integers(-480, 0, (40, length)).astype(np.float32) / 4
    weights = np.exp(x.astype(np.float64) - x.max(axis=1, keepdims=True))
    found = run(functools.partial(mg.softmax, axis=1), x, device="cpu")
    assert_within(6, found.ravel(), (weights / weights.sum(1, keepdims=True)).ravel(), x.ravel())


def test_log_softmax_keeps_a_confident_rows_rest():
    x = np.float32([[0] + [-30] * 40])
    found = run(functools.partial(mg.log_softmax, axis=1), x, device="cpu")
    np.testing.assert_allclose(found[0, 0], -40 * np.exp(-30.0), rtol=1e-6)


def test_tanh_saturates():
    x = np.float32([10, 20, 1e30, np.inf])
    assert run(mg.tanh, np.stack([x, -x]), device="cpu").tolist() == [[1] * 4, [-1] * 4]
