"""The public namespace. scripts/test-array-api runs the standard's own, much larger, suite."""

import pickle
import re
from pathlib import Path

import numpy as np
import pytest
import scipy.fft

import mpsgraph as mg
import mpsgraph.numpy as xp

pytestmark = pytest.mark.filterwarnings("error::mpsgraph.HostWarning")


@pytest.fixture
def default(device, monkeypatch):
    monkeypatch.setenv("MPSGRAPH_DEVICE", device)
    return np.dtype("f4" if device == "metal" else "f8")


def assert_is(got, expected, device):
    assert type(got) is xp.ndarray and got.device == device
    np.testing.assert_array_equal(np.asarray(got), expected, strict=True)


def test_inspection(device, default):
    info = xp.__array_namespace_info__()
    assert info.default_device() == device and info.default_device() in info.devices()
    assert info.default_dtypes()["real floating"] == default
    assert info.default_dtypes(device="cpu")["complex floating"] == xp.complex128
    assert (
        list(info.dtypes(kind="real floating")) == ["float32", "float64"][: default.itemsize // 4]
    )
    assert len(info.dtypes(device="cpu")) == 13
    assert xp.ones(1).__array_namespace__() is xp


MADE = [
    lambda m, **at: m.zeros((2, 3), **at),
    lambda m, **at: m.full(2, 0.1, **at),
    lambda m, **at: m.full(2, 7, **at),
    lambda m, **at: m.arange(0, 1, 0.25, **at),
    lambda m, **at: m.arange(3, **at),
    lambda m, **at: m.linspace(0, 1, 7, **at),
    lambda m, **at: m.eye(2, k=1, **at),
    lambda m, **at: m.asarray([0.1, 2], **at),
    lambda m, **at: m.fft.rfftfreq(5, d=0.1, **at),
]


@pytest.mark.parametrize("make", MADE)
def test_pythons_floats_get_the_devices_default_type(device, default, make):
    expected = make(np)
    assert_is(make(xp, device="cpu"), expected, "cpu")
    assert_is(make(xp), expected.astype(default) if expected.dtype == float else expected, device)


def test_a_function_of_a_number_does_not_widen_what_it_meets(device, default):
    assert_is(xp.ones(2) * xp.sqrt(2.0), np.full(2, 2**0.5, default), device)


def test_a_function_of_a_list_gives_the_default_type_too(device, default):
    assert_is(xp.add.accumulate([1.0, 2.0]), np.array([1, 3], default), device)
    assert_is(xp.sort([2.0, 1.0]), np.array([1, 2], default), device)


def test_a_jitted_function_makes_the_same_types(device, default):
    def make(x):
        return x + xp.asarray([0.1]), x + xp.linspace(0, 1, 2), x + xp.ones(2) * xp.sqrt(2.0)

    x = np.ones(2, np.float32)
    for got, expected in zip(mg.jit(make)(x), make(x), strict=True):
        assert got.dtype == default
        np.testing.assert_allclose(np.asarray(got), np.asarray(expected), rtol=1e-6)


def test_a_named_type_is_kept(device, default):
    assert_is(xp.ones(2, xp.int8), np.ones(2, np.int8), device)
    assert_is(xp.linspace(0, 1, 3, dtype=xp.float16), np.linspace(0, 1, 3, dtype="f2"), device)
    assert_is(xp.astype(xp.ones(2), xp.float64, device="cpu"), np.ones(2), "cpu")
    assert_is(xp.arange(0, 2, 1, float), np.arange(2.0), "cpu" if device == "metal" else device)
    doubles = xp.ones(2, device="cpu")
    assert_is(xp.astype(doubles, xp.float32, device=device), np.ones(2, "f4"), device)
    assert_is(xp.ones_like(doubles, dtype=xp.float32, device=device), np.ones(2, "f4"), device)


def test_what_the_standard_adds_to_numpy(device):
    x = xp.asarray([3, 1, 3, 2, 70, 1], device=device)
    assert_is(xp.sort(x, descending=True), np.array([70, 3, 3, 2, 1, 1]), device)
    assert_is(xp.argsort(x, descending=True), np.array([4, 0, 2, 3, 1, 5]), device)
    assert_is(xp.unique_values(x), np.array([1, 2, 3, 70]), device)
    assert_is(xp.unique_counts(x).counts, np.array([2, 1, 2, 1]), device)
    assert_is(xp.clip(x, 3), np.array([3, 3, 3, 3, 70, 3]), device)
    assert type(xp.finfo(xp.astype(x, xp.float32)).eps) is float and xp.iinfo(x).bits == 64
    total = xp.sum(x)
    total[total > 50] = 50
    assert int(total) == 50


def test_from_dlpack_copies(device):
    source = np.arange(3, dtype=np.float32)
    x = xp.from_dlpack(source, device=device)
    source += 1
    assert_is(x, np.arange(3, dtype=np.float32), device)
    with pytest.raises(BufferError):
        xp.from_dlpack(source, copy=False)


@pytest.mark.parametrize(
    "name",
    [
        "exp",
        "sinh",
        "cosh",
        "tanh",
        "sin",
        "tan",
        "asin",
        "acos",
        "atan",
        "asinh",
        "acosh",
        "atanh",
    ],
)
def test_complex_infinities_and_nans_are_numpys(device, name):
    parts = [0, 0.5, -2, np.inf, -np.inf, np.nan]
    z = np.array([complex(a, b) for a in parts for b in parts], np.complex64)
    with np.errstate(all="ignore"):
        expected = getattr(np, name)(z)
    got = np.asarray(getattr(xp, name)(xp.asarray(z, device=device)))
    # C leaves open the sign of what stands beside a NaN, and two results have changed in it.
    is_settled = {"tanh": z.real != 0, "tan": z.imag != 0, "acosh": z.real != 0}.get(name, ...)
    is_open = np.isnan(expected)
    for part in (np.real, np.imag):
        ours, theirs = (np.where(is_open, abs(part(a)), part(a)) for a in (got, expected))
        np.testing.assert_allclose(ours[is_settled], theirs[is_settled], rtol=1e-5, atol=1e-6)


def test_it_is_a_backend_of_scipy_fft(device):
    values = np.arange(6, dtype=np.float32)
    x = xp.asarray(values, device=device)
    with scipy.fft.set_backend(xp.fft):
        ours, on_host, theirs = scipy.fft.dct(x), scipy.fft.hfftn(x), scipy.fft.dct(values)
    assert ours.device == on_host.device == device and type(theirs) is np.ndarray
    np.testing.assert_allclose(np.asarray(ours), theirs, atol=1e-5)
    np.testing.assert_array_equal(np.asarray(on_host), scipy.fft.hfftn(values))


def test_functions_are_pickled_by_name():
    for function in (xp.abs, xp.concat, xp.sum, xp.linalg.solve, xp.fft.rfft):
        assert pickle.loads(pickle.dumps(function)) is function


def test_a_missing_function_points_to_numpys():
    with pytest.raises(AttributeError, match=r"use numpy\.savetxt"):
        xp.savetxt  # noqa: B018


def test_editors_see_every_name():
    for module in (xp, xp.fft, xp.linalg):
        stub = Path(module.__file__).with_suffix(".pyi").read_text()
        declared = re.findall(r"^(?:def |from .* as )?(\w+)(?:[(:]|$)", stub, re.MULTILINE)
        assert set(module.__all__) <= set(declared), "run scripts/numpy-stubs"
