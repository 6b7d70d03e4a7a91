"""A jitted function computes in NumPy's types, and leaves Metal only for NumPy's float64."""

import collections
import contextlib
import itertools
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import mpsgraph as mg
from mpsgraph.numpy._array import leaves_of
from mpsgraph.numpy._dispatch import call
from mpsgraph.numpy._functions import MUTATORS
from mpsgraph.numpy._recording import current
from mpsgraph.numpy._table import OPS

on_metal = pytest.mark.skipif("metal" not in mg.devices(), reason="needs Metal")

X = np.float32([0.1, 0.7, 0.9, -2])
TIMES = 1_700_002_799 + 3 * np.arange(4)

# Functions of int64 times t, float64 d, float32 x and the float s, for which float32 is not enough.
DOUBLE = [
    "np.floor(t / 3600).astype(int) % 24",
    "np.mean(t), np.mean(t, dtype=np.int64), np.median(t), t.std()",
    "np.linspace(t[0], t[-1], 7), np.linspace(t[0], t[-1], 4, dtype=int), np.pad(t, 1, 'median')",
    "np.interp(t + 1, t, d), np.histogram(t, 3)[1]",
    "(1.0546e-34 * d) ** 2 / 1.8e-30, d * s, t * s, np.where(x > 0, d, s), np.clip(d, s, 1)",
    "x * np.float64(0.1), x.astype(float) / 3, np.cumsum(x, dtype=float), x + np.arange(4) / 3",
    "d.view(np.int64), np.fft.fft(d + 1j), t + 2**53 == float(2**53 + 1_700_002_800)",
    "mg.fori_loop(0, 3, lambda i, c: c + s * x[i].astype(float), np.zeros(2))",
]
# Here float64 comes only from the float and from constants.
SINGLE = [
    "x * s, x * (1 - s) / s**2, x.astype(np.float16) + s, np.where(x > s, x, s), np.clip(x, -s, s)",
    "x * np.float32(np.exp(-s)), x + np.linspace(0, 1, 4).astype(np.float32), np.full(2, s, 'f')",
    "x * np.exp(-np.arange(4) / s).astype(np.float32), np.linspace(0, s, 4, dtype=np.float32)",
    "x * np.where(np.arange(4) < s * 20, s, 1 - s).astype(np.float32), x * (np.arange(4) > s)",
    "x > np.float64(0.1), x < np.sqrt(s * s), x == np.array([0.1, 0.7, 0.9, -2]), t > 1700002802.5",
    "t >= s + 1700002802, (x * 9).astype(np.int8) > s",
    "mg.fori_loop(0, 3, lambda i, c: c + s / 2 * x, x), x * mg.ones(4)",
    "np.isin(x, s), np.digitize(x, np.linspace(0, s, 9)), np.digitize(x, [0.1, 0.7, 0.9])",
    "np.percentile(x, s), np.histogram(x, 2, (0, s))[1], np.pad(x, 1, constant_values=s)",
    "x[x > 0].mean(), np.sum(x, initial=s), np.gradient(x, s), np.isclose(x, s), (x + 0j) == [0.1]",
    "d.astype(np.float32) * x",
]


def looped(lower, upper, body, value):
    for i in range(lower, upper):
        value = body(i, value)
    return value


class OnHost:
    """What the programs use of mg, in NumPy."""

    fori_loop = staticmethod(looped)
    ones = staticmethod(lambda count: np.ones(count, np.float32))


def assert_as_numpy(text, rtol, **options):
    function, reference = (
        eval(f"lambda t, d, x, s: ({text},)", {"np": np, "mg": module}) for module in (mg, OnHost)
    )
    jitted = mg.jit(function, **options)
    for s in (0.1, 0.7):
        arguments = (TIMES, np.arange(1, 5) / 3, X, s)
        for got, want in zip(jitted(*arguments), reference(*arguments), strict=True):
            assert type(got) is type(want)
            compare = assert_allclose if want.dtype.kind in "fc" else assert_array_equal
            compare(got, want, strict=True, **({"rtol": rtol} if want.dtype.kind in "fc" else {}))
    assert jitted.cache_info().compiles == 1


@pytest.mark.parametrize("text", DOUBLE)
def test_float64_is_real(text, device):
    if mg.Device(device).kind == "metal":
        with pytest.raises(TypeError, match=r'Metal has no.*precision="float32"'):
            assert_as_numpy(text, 1e-13, device=device)
    else:
        assert_as_numpy(text, 1e-13, device=device)


@pytest.mark.parametrize("text", SINGLE)
def test_floats_and_constants_leave_float32_on_its_device(text, device):
    assert_as_numpy(text, 1e-6, device=device)


def test_arithmetic_on_floats_is_pythons(device):
    scaled = mg.jit(lambda x, s: x * (1 - s), device=device)
    assert_allclose(scaled(X, 1 - 1e-9), X * 1e-9, rtol=1e-6)


def test_an_executables_floats_are_float32_unless_it_has_float64():
    single = mg.jit(lambda x, s: x * (1 - s)).compile(X, 0.1)
    assert single.check() == []
    assert_allclose(single(X, 0.1), X * 0.9, rtol=1e-6)
    for a in (TIMES, TIMES / 7):
        double = mg.jit(lambda a, s: a * (1 - s), device="cpu").compile(a, 0.1)
        assert_array_equal(np.asarray(double(a, 0.1)), a * 0.9, strict=True)


def test_a_gradient_by_a_float_follows_its_arithmetic(device):
    slope = mg.jit(lambda x, s: mg.gradients(np.sum(x * s * (s + 1)), [s])[0], device=device)
    assert_allclose(slope(X, 2.0), 5 * X.sum(), rtol=1e-5)


@pytest.mark.filterwarnings("ignore::mpsgraph.HostWarning")
def test_a_gradient_by_float64_passes_through_a_cast():
    slope = mg.jit(lambda x, d: mg.gradients(np.sum(x * d.astype(np.float32)), [d])[0])
    assert_array_equal(slope(X, np.ones(4)), X.astype(float), strict=True)


def test_float32_on_request(device):
    def f(d):
        d[0] = 1
        return d / 3, d == 0.1, d == np.float64(0.1), np.mean(np.arange(3) + d.astype(int))

    narrow = mg.jit(f, device=device, precision="float32")
    for function in (narrow, pickle.loads(pickle.dumps(narrow))):
        third, is_tenth, is_also, mean = function(d := np.full(3, 0.1))
        assert_array_equal(d, [1, 0.1, 0.1])
        assert_allclose(third, d / 3, rtol=1e-6)
        assert third.dtype == mean.dtype == np.float32
        assert is_tenth.tolist() == is_also.tolist() == [False, True, True]
    with pytest.raises(ValueError, match="precision"):
        mg.jit(f, precision="float16")


@pytest.mark.skipif(np.longdouble(0).itemsize == 8, reason="long double is float64 here")
def test_long_double_is_refused():
    with pytest.raises(mg.TraceError, match="float64"):
        mg.jit(lambda x: x.astype(np.longdouble) + 1, whole=True)(X)


@on_metal
def test_float64_leaves_metal_with_one_warning(monkeypatch):
    monkeypatch.setenv("MPSGRAPH_DEVICE", "metal")

    def hours(t, per_hour):
        start = t - t[0]
        return start / per_hour

    line, jitted = hours.__code__.co_firstlineno + 2, mg.jit(hours)
    with pytest.warns(
        mg.HostWarning, match=rf'test_precision.py:{line}.*precision="float32"'
    ) as caught:
        for t in (TIMES, TIMES[:2], mg.TensorData(TIMES, device="metal")):
            assert_array_equal(
                np.asarray(jitted(t, 3600.0)), hours(np.asarray(t), 3600.0), strict=True
            )
    assert [(w.filename, w.lineno) for w in caught] == [(__file__, line)]


CALLS = {
    text: eval(f"lambda f, v, m, w, s: {text}")
    for text in [
        *("f(v)", "f(m)", "f(v, v)", "f(v, w)", "f(w, v)", "f(m, v)", "f(v, s)", "f(v, 2)"),
        *("f(v, s, s)", "f([v, v])", "f([v[0], s])", "f(v, [0.25, 0.5, 0.75])", "f(v, weights=w)"),
    ]
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("dtype", ["uint8", "float16", "float32", "float64"])
def test_every_function_gives_numpys_types(dtype):
    """Each is given whichever of these calls both NumPy and jit accept. Nothing is run."""
    v, m = np.array([1, 2, 3], dtype), np.array([[3, 1, 0], [1, 3, 1], [0, 1, 3]], dtype)
    w, ours, numpys = np.float32([1, 2, 3]), collections.UserDict(), {}  # jit copies a dict

    def types_of(result):
        return [getattr(leaf, "dtype", None) or np.dtype(type(leaf)) for leaf in leaves_of(result)]

    def trace(key, v, m, w, s):
        function, text = key
        with contextlib.suppress(TypeError, ValueError, IndexError):
            result = CALLS[text](lambda *args, **kw: call(function, args, kw), v, m, w, s)
            ours[key] = types_of(result)
        current().refusal = None

    for function, text in itertools.product(OPS.keys() - MUTATORS, CALLS):
        arrays = 1 + text.count(", v") + text.count(", w")
        if arrays <= getattr(function, "nin", arrays):  # a further one is a ufunc's output
            with contextlib.suppress(Exception):
                numpys[function, text] = types_of(CALLS[text](function, +v, +m, +w, 0.5))
    keys = iter(numpys)

    @mg.jit(device="cpu")
    def trace_all(v, m, w, s):
        for key in keys:
            trace(key, +v, +m, +w, s)
        return v + v

    trace_all.profile(v, m, w, 0.5)
    assert len(ours) > 1000
    assert [(key, found) for key, found in ours.items() if found != numpys[key]] == []
