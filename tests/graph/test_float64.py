"""float64 and complex128: where they arise, how they travel, and which device gets them."""

import itertools
import operator
import pickle
import warnings
from fractions import Fraction

import numpy as np
import pytest
import safetensors.numpy
import torch
from numpy.testing import assert_allclose, assert_array_equal

import mpsgraph as mg
from mpsgraph.ops._comparing import exact_search

THIRDS = np.arange(1, 7).reshape(2, 3) / 3
DOUBLES = [THIRDS, THIRDS + 1j / 7]
on_metal = pytest.mark.skipif("metal" not in mg.devices(), reason="needs Metal")


@pytest.fixture
def wide_device(device):
    if mg.Device(device).kind == "metal":
        pytest.skip("Metal has no float64")
    return device


def assert_same(got, want):
    assert_array_equal(np.asarray(got), want, strict=True)


def test_a_named_type_means_what_it_means_in_numpy():
    g = mg.Graph()
    for name in (float, "float64", "d", np.float64, np.dtype(float), mg.float64):
        assert g.placeholder((), name).dtype is mg.zeros(1, name).dtype is mg.float64
    assert g.constant(1, complex).dtype is mg.complex128
    assert mg.result_type(mg.float32, float) is mg.float64
    assert (mg.ones(1, float) * mg.ones(1, mg.complex64)).dtype is mg.complex128


def test_an_unnamed_float_is_float32():
    g = mg.Graph()
    x, n = g.placeholder((2, 3)), g.placeholder((2, 3), mg.int64)
    made = [g.constant(THIRDS), g.variable(THIRDS), x * THIRDS, x * np.float64(2), n / 2, n + x]
    assert all(tensor.dtype is mg.float32 for tensor in (*made, n.mean(), mg.asarray(0.1)))
    assert (x * 1j).dtype is mg.complex64
    assert mg.TensorData([0.1]).dtype is mg.float32


@pytest.mark.parametrize(
    "f",
    [
        lambda xp, x: x * 0.1 + THIRDS,
        lambda xp, x: xp.where(x > 1, [0.1, 0.2, 0.3], x),
        lambda xp, x: xp.append(x, [[0.1]]),
        lambda xp, x: xp.concatenate([THIRDS, x], axis=None),
        lambda xp, x: xp.outer(THIRDS, x),
        lambda xp, x: x.dot(THIRDS.T),
        lambda xp, x: x @ THIRDS.T + THIRDS.tolist() @ x.T,
        lambda xp, x: np.add.outer(x, THIRDS),
        lambda xp, x: xp.clip(THIRDS, 0.7, x),
        lambda xp, x: xp.pad(x, 1, constant_values=0.1),
        lambda xp, x: xp.sum(THIRDS, dtype=float) + x,
        lambda xp, x: xp.astype(THIRDS, float) - x / 2,
    ],
)
def test_what_meets_float64_keeps_its_digits(f, wide_device):
    g = mg.Graph()
    x = g.placeholder((2, 3), float)
    assert_allclose(g.run({x: THIRDS}, f(mg, x), device=wide_device), f(np, THIRDS), rtol=1e-14)


def test_what_a_branch_or_loop_carries_keeps_its_digits(wide_device):
    g = mg.Graph()
    x = g.placeholder((), float)
    targets = [
        mg.cond(x > 1, lambda: x, lambda: np.array(0.1)),
        mg.cond(x > 0, operator.mul, operator.add, x, 0.1),
        mg.fori_loop(0, 1, lambda i, total: total * x, np.array(0.1)),
    ]
    assert [float(r) for r in g.run({x: 1}, targets, device=wide_device)] == [0.1] * 3


@pytest.mark.parametrize("a", DOUBLES, ids=["float64", "complex128"])
def test_doubles_travel_whole(a, wide_device, tmp_path):
    data = mg.TensorData(a, device=wide_device)
    assert_same(pickle.loads(pickle.dumps(data)), a)
    assert_same(np.from_dlpack(data.to("cpu")), a)
    assert_same(memoryview(data.to("cpu")), a)
    assert_same(mg.TensorData(torch.tensor(a)), a)

    g = mg.Graph()
    x, v = g.placeholder(a.shape, a.dtype), g.variable(a, a.dtype, name="v")
    exe = g.compile([x], x + v + a, operations=v.assign(a * 2), device=wide_device)
    exe.save(tmp_path / "exe")
    for copy in (mg.load(tmp_path / "exe", wide_device), pickle.loads(pickle.dumps(exe)), exe):
        assert_same(copy(data), a + a + a)
        assert_same(copy(a.tolist(), out=np.empty_like(a)), a + a * 2 + a)

    g.save_variables(tmp_path / "v")
    v.value = 0
    g.load_variables(tmp_path / "v")
    assert_same(v.value, a * 2)
    assert safetensors.numpy.load_file(tmp_path / "v")["v"].tobytes() == (a * 2).tobytes()


@pytest.mark.parametrize("listed", ['["w"]', '["v"]', "7", "{"])
def test_a_damaged_list_of_complex128_tensors_is_refused(listed, tmp_path):
    safetensors.numpy.save_file({"v": np.zeros(3)}, tmp_path / "v", {"complex128": listed})
    with pytest.raises(ValueError, match="damaged"):
        mg.Graph().load_variables(tmp_path / "v", strict=False)


def test_a_kernel_takes_float64_where_it_is_named(wide_device):
    body = "y[gid] = x[gid] * k;"
    scale = mg.Kernel("scale", ["x"], ["y"], cuda=body, cpu=lambda x, k: x * k)
    assert_same(scale(mg.TensorData(THIRDS), k=0.1, device=wide_device), THIRDS * 0.1)
    assert_same(scale(THIRDS, k=0.1, out=np.empty((2, 3)), device=wide_device), THIRDS * 0.1)
    assert scale(THIRDS, k=0.1, device=wide_device).dtype is mg.float32


@on_metal
def test_float64_leaves_metal_with_one_warning(monkeypatch, tmp_path):
    monkeypatch.setenv("MPSGRAPH_DEVICE", "metal")
    g = mg.Graph()
    x = g.placeholder((2, 3))
    wide = x.astype(float)
    line = test_float64_leaves_metal_with_one_warning.__code__.co_firstlineno + 5
    said = rf"float64.*astype at .*test_float64.py:{line}.*stay on the GPU.*float32"
    assert g.run({x: THIRDS}, x + 1).device == "metal"
    with pytest.warns(mg.HostWarning, match=said) as caught:
        assert g.run({x: THIRDS}, wide + 1).device == "cpu"
        exe = g.compile(
            [x], mg.cond(x.any(), lambda: (wide * 2).astype("int8"), lambda: x.astype("int8"))
        )
    assert [(w.filename, w.lineno) for w in caught] == [(__file__, line)]
    assert exe.device == "cpu"
    assert "float64" in exe.check()[0]
    exe.save(tmp_path / "exe")
    with pytest.warns(mg.HostWarning, match=said):
        assert mg.load(tmp_path / "exe").device == "cpu"
    for refused in (
        lambda: g.run({x: THIRDS}, wide + 1, device="metal"),
        lambda: g.run({x: THIRDS}, wide + 1, queue=mg.Queue("metal")),
        lambda: mg.load(tmp_path / "exe", "metal"),
        lambda: exe.export(tmp_path / "package"),
    ):
        with pytest.raises(TypeError, match=said):
            refused()
    with warnings.catch_warnings(action="error"):
        assert pickle.loads(pickle.dumps(exe)).device == "cpu"


@on_metal
def test_float64_data_stays_off_metal(monkeypatch):
    monkeypatch.setenv("MPSGRAPH_DEVICE", "metal")
    with pytest.warns(mg.HostWarning, match="dtype=mg.float32"):
        assert mg.TensorData.empty(3, float).device == "cpu"
    for refused in (
        lambda: mg.TensorData(THIRDS, device="metal"),
        lambda: mg.TensorData(THIRDS).to("metal"),
        lambda: mg.SpatialTensor((1, 1, 1, 1, 1), float, "buffer", "metal"),
    ):
        with pytest.raises(TypeError, match="Metal has no float64"):
            refused()
    assert mg.TensorData(THIRDS, dtype=mg.float32, device="metal").device == "metal"


def awkward(dtype):
    """Sorted values at which the types disagree."""
    powers = [
        s * 2**p + d for p in (7, 11, 24, 31, 53, 63, 64) for d in (-1, 0, 1) for s in (1, -1)
    ]
    if dtype == "bool":
        return np.array([False, True])
    if "int" in dtype:
        limits = np.iinfo(dtype)
        return np.unique(
            np.array([n for n in [0, 1, *powers] if limits.min <= n <= limits.max], dtype)
        )
    with np.errstate(over="ignore"):
        fractions = [0, 0.1, -0.5, 1, 127.5, 1e-300, 1e300, -1e300, np.inf, -np.inf, np.nan]
        return np.unique(np.array([*map(float, powers), *fractions]).astype(dtype))


def exactly(array):
    return np.array([Fraction(v) if np.isfinite(float(v)) else v for v in array.tolist()], object)


# A type in brackets is given as an array, and any other as a tensor.
PAIRS = [
    *[("int64", other) for other in ("uint64", "float32", "float16", "float64", "[float64]")],
    *[("uint64", "int8"), ("uint64", "float32"), ("int32", "float32"), ("int8", "[float64]")],
    *[("float32", "[float64]"), ("float16", "[float64]"), ("float32", "[int64]")],
    *[("bool", "[float64]"), ("[float64]", "[float64]")],
]


@pytest.mark.parametrize("pair", PAIRS, ids="-".join)
@pytest.mark.filterwarnings("ignore:invalid value")  # of the reference, for NaN
def test_comparisons_and_searches_are_exact(pair, device):
    if "float64" in pair and mg.Device(device).kind == "metal":
        pytest.skip("Metal has no float64")
    g, feeds, operands = mg.Graph(), {}, []
    for name in pair:
        given = array = awkward(name.strip("[]"))
        if name[0] != "[":
            feeds[given := g.placeholder(array.shape, name)] = array
        operands.append((given, exactly(array)))
    targets, wanted = [], []
    for (x, a), (y, b) in itertools.permutations(operands):
        for op in ("less", "less_equal", "equal", "not_equal"):
            targets.append(getattr(mg, op)(x[:, None], y))
            wanted.append(getattr(np, op)(a[:, None], b))
        is_nan, seeks_nan = (a != a)[:, None], b != b  # which sorts last
        for side, before in (
            ("left", wanted[-4] | (seeks_nan & ~is_nan)),
            ("right", wanted[-3] | seeks_nan),
        ):
            targets.append(exact_search(mg.searchsorted, x, y, side))
            wanted.append(before.sum(0))
    for got, want in zip(g.run(feeds, targets, device=device), wanted, strict=True):
        assert_same(got, want)


def test_numbers_compare_exactly_with_integers_and_weakly_with_floats(device):
    g = mg.Graph()
    t, x = g.placeholder((2,), mg.int64), g.placeholder((1,))
    z = x.astype(mg.complex64)
    feeds = {t: [1_700_000_003, 1_700_000_004], x: [0.1]}
    targets = [t == 1_700_000_003.0, t > 1_700_000_003.5, t == 1_700_000_004 + 0j, t < 2**70]
    targets += [x == 0.1, x == np.float64(0.1), z == np.complex128(0.1), mg.logical_and(x, 1e-300)]
    got = [result.tolist() for result in g.run(feeds, targets, device=device)]
    assert got == [[1, 0], [0, 1], [0, 1], [1, 1], [1], [0], [0], [1]]


@pytest.mark.parametrize("array", DOUBLES, ids=["float64", "complex128"])
def test_a_strided_feed_is_copied_whole(array, wide_device):
    g = mg.Graph()
    x = g.placeholder(array.T.shape, array.dtype)
    assert_array_equal(g.run({x: array.T}, -x, device=wide_device), -array.T)
