"""The CPU's quicksort and searches against NumPy, at lengths that reach each of their parts."""

import numpy as np
import pytest

import mpsgraph as mg
from mpsgraph._check.cases import whole_range

DTYPES = ["float32", "float64", "int32", "int64", "uint32", "uint64"]


def lines(length, dtype):
    """Random, rising, falling, equal, nearly equal, of few values, and with the type's extremes."""
    rng, dtype = np.random.default_rng(length), np.dtype(dtype)
    if dtype.kind == "f":
        random = rng.standard_normal(length).astype(dtype)
        odd = np.array([0.0, -0.0, np.nan, -np.nan, np.inf, -np.inf, 1], dtype)
    else:
        random = whole_range((length,), dtype.name)
        odd = np.array([np.iinfo(dtype).min, np.iinfo(dtype).max, 0], dtype)
    rising, odd = np.sort(random), rng.choice(odd, length)
    rare = rng.random(length) < 0.01
    found = [random, rising, rising[::-1], np.full(length, odd[0]), np.where(rare, random, odd[0])]
    return np.stack([*found, rng.choice(random[:5], length), odd, np.where(rare, odd, random)])


def run(function, *arrays):
    g = mg.Graph()
    feeds = [g.placeholder(x.shape, x.dtype) for x in arrays]
    return [np.asarray(y) for y in g.compile(feeds, function(*feeds), device="cpu")(*arrays)]


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("length", [2, 13, 31, 50, 100, 256, 257, 1100, 20_001])
def test_sorts_and_selections(dtype, length):
    x = lines(length, dtype)
    wanted, places = np.sort(x, stable=True), [length // 3, -1, 0, length // 3]

    def ours(t, columns, line):
        picked = mg.take(mg.sort(columns[::-1], 0), places, 0).T
        return [mg.sort(t), mg.sort(columns, 0).T, mg.sort(line), mg.partition(t, places), picked]

    rows, columns, line, parted, picked = run(ours, x, x.T.copy(), x[-1])
    assert (
        rows.tobytes() == columns.tobytes() == wanted.tobytes()
    )  # zeros and NaNs keep their order
    assert line.tobytes() == wanted[-1].tobytes()
    np.testing.assert_array_equal(picked, wanted[:, places])
    np.testing.assert_array_equal(parted[:, places], wanted[:, places])
    sides = np.split(parted, [places[0]], axis=1)
    np.testing.assert_array_equal(np.hstack([np.sort(side) for side in sides]), wanted)


def test_threads_share_one_long_line():
    x, places = lines(140_001, "float32")[-1], [5, 70_000, 139_000]
    ordered, parted = run(lambda t: [mg.sort(t), mg.partition(t, places)], x)
    assert ordered.tobytes() == np.sort(x, stable=True).tobytes()
    sides = [np.sort(side) for side in np.split(parted, [5, 6, 70_000, 70_001, 139_000, 139_001])]
    np.testing.assert_array_equal(np.hstack(sides), ordered)


def test_a_median_sorts_nothing(g, capfd):
    x = g.placeholder((3, 500, 20))
    values = np.random.default_rng(0).standard_normal(x.shape, np.float32)
    values[1, 7, 3] = np.nan
    exe = g.compile([x], mg.median(x, 1), device="cpu", options=mg.Options(verbose=True))
    np.testing.assert_allclose(exe(values), np.median(values, 1), atol=1e-7)
    log = capfd.readouterr().err
    assert "cpu: order_statistics" in log
    assert "cpu: sort" not in log


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("length", [9, 1000])
def test_searches(dtype, length):
    sought = np.concatenate([lines(301, dtype), lines(length, dtype)], axis=1)
    tables = np.sort(lines(length, dtype)[[0, 3, 6]])
    # Integers of a small range, at either end of the type, are looked up in a table.
    steps = np.arange(length).astype(dtype) * 3
    tables = np.vstack([tables, np.sort([steps, -steps - 1])])
    sought = np.append(sought, [steps // 2, -steps])

    def searches(xp, tables, v):
        places = [xp.searchsorted(t, v, side) for t in tables for side in ("left", "right")]
        return [*places, *(xp.isin(v, t[::-1]) for t in tables)]

    found = run(lambda *xs: searches(mg, *xs), tables, sought)
    np.testing.assert_array_equal(found, searches(np, tables, sought))


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-6), ("float64", 1e-14)])
def test_interpolation(dtype, tolerance):
    x, (fp, xp, *_) = lines(3001, dtype), lines(700, dtype)
    xp[100:103] = xp[100]
    x[0, :700] = xp
    (found,) = run(lambda *xs: [mg.interp(*xs)], x, xp, fp)
    np.testing.assert_allclose(found, np.interp(x, xp, fp), atol=tolerance)
