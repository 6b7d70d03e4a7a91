"""Globals, closures and other state that a jitted function reads or changes."""

import argparse
import collections
import dataclasses
import itertools
import sys
import types

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_array_equal

import mpsgraph as mg

X = np.arange(6, dtype=np.float32)


@dataclasses.dataclass
class Model:
    w: np.ndarray
    rate: float


@pytest.mark.parametrize("order", "CF")
def test_one_changed_element_of_a_large_global_is_seen(order):
    table = np.zeros((600, 601), np.float32, order)
    f = mg.jit(lambda x: x + table[1, :6])
    f(X), f(X)
    table[1, 1] = 5
    assert_array_equal(f(X), X + table[1, :6])
    assert f.cache_info().compiles == 2


@pytest.mark.filterwarnings("error")
def test_a_global_too_large_to_compare_warns_unless_it_is_read_only():
    table = np.zeros(2**22 + 1, np.float32)
    with pytest.warns(RuntimeWarning, match="may miss a change to table"):
        mg.jit(lambda x: x + table[:6])(X)
    table.flags.writeable = False
    f = mg.jit(lambda x: x + table[:6])
    assert_array_equal([f(X), f(X)], [X, X])
    assert f.cache_info().compiles == 1


def test_a_global_that_overlaps_a_changed_argument():
    state = {"model": Model(np.ones(6, np.float32), 2.0)}
    w = state["model"].w

    def reads_it(a):
        a += 1
        return a * state["model"].w.sum()

    def reads_beside_it(a):
        a += state["model"].rate * len(w) + np.zeros_like(w) + w.shape[0]

    with pytest.raises(mg.TraceError, match=r"state\['model'\].w, which overlaps"):
        mg.jit(reads_it)(w[2:])
    f = mg.jit(reads_beside_it)
    f(w), f(w)
    state["model"] = Model(w, 0.0)
    f(w)
    assert_array_equal(w, np.full(6, 1 + 18 + 18 + 6))
    assert f.cache_info().compiles == 2


class Schedule:
    def __init__(self):
        self.step, self.total = 0, np.zeros(1)

    def advance(self):
        self.step += 1
        return self.step

    def scale(self, x):
        x *= self.advance()


def test_state_that_the_function_advances_is_not_stale():
    first, second, third, fourth = (Schedule() for _ in range(4))
    numbers, recent = itertools.count(1), collections.deque()

    def accumulates(x):
        fourth.total += 1
        return x * fourth.total[0].item()

    for function in (
        lambda x: x * first.advance(),
        lambda x: x * Schedule.advance(second),
        lambda x: (third.scale(x), x)[1],
        lambda x: x * next(numbers),
        lambda x: (recent.append(0), x * len(recent))[1],
        accumulates,
    ):
        f = mg.jit(function)
        assert [f(X.copy())[1] for _ in range(3)] == [1, 2, 3]


def test_counting_traces_causes_none():
    count, counts, schedule = 0, {"calls": 0, "scale": 2}, Schedule()

    @mg.jit
    def f(x):
        nonlocal count
        count = count + 1
        counts["calls"] += 1
        schedule.advance()
        return x * counts["scale"]

    assert_array_equal([f(X), f(X)], [X * 2] * 2)
    assert (count, counts["calls"], schedule.step) == (1, 1, 1)


def test_type_answers_as_without_jit():
    def f(x, s):
        return [type(v) for v in (x, s, x[0], np.ones(2), 1)], isinstance(int, type)

    assert mg.jit(f)(X, 1.0) == f(X, 1.0)
    assert "type" not in globals()


@pytest.mark.parametrize("take", [lambda c: c.__array__()[1:], lambda c: np.ma.array(c)])
def test_a_write_that_a_library_would_miss_is_refused(take):
    def f(x, keeps):
        c = np.zeros(6, np.float32)
        taken = take(c)
        total = taken.sum()
        if not keeps:
            del taken
        c += x
        return c + total

    assert_array_equal(mg.jit(f)(X, False), X)
    with pytest.raises(mg.TraceError, match="a library still holds"):
        mg.jit(f)(X, True)


def test_a_closure_array_can_be_indexed_by_data_and_is_not_stale():
    def twice(n, indices):
        return table[indices] if n == 0 else twice(n - 1, indices) * 2

    f, indices = mg.jit(twice), np.array([5, 0])
    for table in (X, X + 1):
        assert_array_equal(f(1, indices), table[indices] * 2)


def test_a_function_that_is_imported_by_name_keeps_its_identity():
    mean = np.mean

    def f(x, how):
        return mean(x) if how is mean else x

    assert mg.jit(f)(X, np.mean) == 2.5
    g = mg.jit(lambda x: mean([x[0], x[1]]))
    assert g(X) == 0.5 and mean is np.mean
    mean = np.max
    assert g(X) == 1


class Slotted:
    __slots__ = ("k",)


class Finalised:
    def __del__(self):
        pass


class Listed(list):
    pass


@pytest.mark.parametrize(
    "make", [Slotted, Finalised, Listed, argparse.Namespace, lambda: types.ModuleType("settings")]
)
def test_a_change_to_any_kind_of_object_is_seen(make):
    settings = make()
    reads, takes = mg.jit(lambda x: x * settings.k), mg.jit(lambda x, given: x * given.k)
    for settings.k in (1, 1, 2):
        assert reads(X)[1] == takes(X, settings)[1] == settings.k
    assert reads.cache_info().compiles == takes.cache_info().compiles == 2


def test_a_change_to_data_that_a_library_keeps_is_seen(monkeypatch):
    frame = pytest.importorskip("pandas").DataFrame({"a": X, "text": list("abcdef")})
    matrix, table = scipy.sparse.eye(6, format="csr"), collections.UserDict(k=1)
    monkeypatch.setitem(sys.modules, "settings", module := types.ModuleType("settings"))
    module.k = 1

    def f(x):
        import settings

        factors = frame["a"].to_numpy()[1], matrix[1, 1], table["k"], settings.k, f.k
        return x * np.float32(np.prod(factors))

    jitted, f.k = mg.jit(f), 1
    for change in (
        lambda: None,
        lambda: None,
        lambda: frame.update({"a": X * 2}),
        lambda: matrix.data.fill(3),
        lambda: table.update(k=5),
        lambda: setattr(module, "k", 7),
        lambda: setattr(f, "k", 11),
    ):
        change()
        assert_array_equal(jitted(X), f(X))
    assert jitted.cache_info().compiles == 6


def test_random_numbers_never_repeat_however_they_are_drawn():
    def imports(x):
        from numpy.random import rand

        return x + rand()

    def through_a_library(x):
        return (
            x + scipy.sparse.random(1, 1, 1.0, dtype="f", random_state=np.random.mtrand._rand).sum()
        )

    module = np.random
    for function in (imports, lambda x: x + module.rand()):
        with pytest.raises(mg.TraceError, match=r"np\.random\.rand"):
            mg.jit(function)(X)
    f = mg.jit(through_a_library)
    assert f(X)[0] != f(X)[0]


def test_a_global_attribute_that_is_changed_through_an_argument_is_refused():
    schedule = Schedule()
    with pytest.raises(mg.TraceError, match=r"schedule.step, which the function changes"):
        mg.jit(lambda given, x: (given.advance(), x * schedule.step))(schedule, X)


def test_constants_that_a_trace_leaves_in_globals_are_ndarrays():
    window, cache = None, {}

    @mg.jit
    def f(x):
        nonlocal window
        if window is None:
            window, cache[6] = np.ones(6, np.float32), np.arange(6, dtype=np.float32)
        return x * window * cache[6]

    assert_array_equal([f(X), f(X)], [X * X] * 2)
    assert type(window) is type(cache[6]) is np.ndarray
