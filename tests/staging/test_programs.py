"""Graphs of one structure share a plan, and each still gives its own result."""

import numpy as np
import pytest

import mpsgraph as mg
from mpsgraph._base import cache
from mpsgraph._staging import programs

DATA = np.arange(48, dtype=np.float32).reshape(6, 8)


@pytest.fixture(autouse=True)
def empty_cache():
    cache.clear_shared()


def staged(function, device, data=DATA):
    g = mg.Graph()
    unused, x = g.placeholder((2,)), g.placeholder(data.shape, data.dtype)
    feeds = {unused._value: None, x._value: data}
    target = g._adopt(function(mg, x))._value
    return np.asarray(programs.run(g, feeds, [target], mg.Device(device), mg.Options())[0])


def updated(x, key, value):
    x = x.copy()
    x[key] = value
    return x


TURNS = {
    "scalars": lambda xp, x, i: x * (i + 0.5) - i + (x > 4 * i),
    "vectors": lambda xp, x, i: x + np.arange(8, dtype=np.float32) * i + np.int32(i),
    "large": lambda xp, x, i: x.sum() * np.full(2000, i, np.float32),
    "rows": lambda xp, x, i: x[i] + x[-1 - i] + x[2, i],
    "windows": lambda xp, x, i: x[i : i + 2, 1:3] * x[:2, -3 - i : -1 - i],
    "updates": lambda xp, x, i: updated(updated(x, (slice(1, 3), i), -i), i, x[0]),
    "indices": lambda xp, x, i: x[[i, 0], [1, i]],
}


@pytest.mark.parametrize("name", TURNS)
def test_the_turns_of_a_loop_share_a_plan(device, name):
    before = programs.COUNTS.compiles
    for i in (1, 2, 3, 4, 1, 2):
        found = staged(lambda xp, x, i=i: TURNS[name](xp, x, i), device)
        np.testing.assert_array_equal(found, TURNS[name](np, DATA, i))
    assert programs.COUNTS.compiles - before <= 2


@pytest.mark.parametrize(
    "function",
    [
        lambda xp, x, i: x[: xp.asarray(i) + 1],
        lambda xp, x, i: x[:: i + 1, i:],
        lambda xp, x, i: x[0] if i % 2 else x[:1],
        lambda xp, x, i: x[:6, :6][i] if i % 2 else x[:6, :6][:, i],
        lambda xp, x, i: x[i:2],
        lambda xp, x, i: xp.sum(x, axis=i % 2),
        lambda xp, x, i: x + i if xp is np else mg.fori_loop(0, 1, lambda _, c: c + i, x),
    ],
)
def test_what_changes_the_structure_gets_its_own_plan(device, function):
    for i in (0, 1, 2, 3, 1):
        found = staged(lambda xp, x, i=i: function(xp, x, i), device)
        np.testing.assert_array_equal(found, function(np, DATA, i), strict=True)


def test_a_fault_names_the_line_of_this_run(device):
    for function in (
        lambda xp, x: x[x[1, 0].astype("int32")],
        lambda xp, x: x[x[1, 0].astype("int32")],
    ):
        with pytest.raises(IndexError, match=f":{function.__code__.co_firstlineno}\\)"):
            staged(function, device)


def test_a_prepared_program_keeps_its_own_constants(device):
    def prepared(scale):
        g = mg.Graph()
        unused, x = g.placeholder(()), g.placeholder((2000,))
        y = x * np.full(2000, scale, np.float32) + 1
        keys = [unused._value, x._value]
        return programs.prepare(g, keys, [y._value], mg.Device(device), mg.Options())

    double, triple = prepared(2), prepared(3)
    ones = np.ones(2000, np.float32)
    assert double.executable is triple.executable
    assert [program([None, ones])[0][0] for program in (double, triple)] == [3, 4]
