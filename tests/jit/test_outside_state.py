"""Globals, closures and other state that a jitted function reads or changes."""

import argparse
import collections
import dataclasses
import functools
import itertools
import queue
import sys
import types

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

import mpsgraph as mg

X = np.arange(6, dtype=np.float32)


@dataclasses.dataclass
class Model:
    w: np.ndarray
    rate: float


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("rows", [2, 600])
def test_one_changed_element_of_a_global_is_seen(order, rows):
    table = np.zeros((rows, 601), np.float32, order)
    windows = np.lib.stride_tricks.sliding_window_view(table, 3, axis=1)
    functions = [
        lambda x: x + table[1, :6],
        lambda x: x + windows.max(),
        lambda x: x + float(table[1, 1]),
        functools.partial(lambda x, w: x + w[1, :6], w=table),
    ]
    jitted = [mg.jit(function, whole=True) for function in functions]
    for table[1, 1] in (0, 0, 5):
        for f, function in zip(jitted, functions, strict=True):
            assert_array_equal(f(X), function(X))
    assert jitted[0].cache_info().compiles == (2 if rows == 2 else 1)


def test_a_large_global_is_not_copied_for_each_shape():
    model = Model(np.ones((512, 512), np.float32), 2.0)
    f = mg.jit(lambda x: x @ model.w, device="cpu", whole=True)
    for rows in range(2, 6):
        assert (f(np.ones((rows, 512), np.float32)) == 512).all()
    assert sum(plan.replay.programs[0].constants != [] for plan in f._plans.values()) == 0


def test_a_global_that_overlaps_a_changed_argument():
    state = {"model": Model(np.ones(6, np.float32), 2.0)}
    w = state["model"].w

    def reads_it(a):
        a += 1
        return a * state["model"].w.sum()

    def reads_beside_it(a):
        a += state["model"].rate * len(w) + np.zeros_like(w) + w.shape[0]

    with pytest.warns(mg.HostWarning, match="overlap"):
        assert_array_equal(mg.jit(reads_it)(w[2:]), [20] * 4)
    w[:] = 1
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


def test_side_effects_happen_once_for_each_call(capsys):
    count, counts, schedule = 0, {"calls": 0, "scale": 2}, Schedule()

    @mg.jit
    def f(x):
        nonlocal count
        count = count + 1
        counts["calls"] += 1
        schedule.advance()
        print(x[1] * 2)
        return x * counts["scale"]

    assert_array_equal([f(X), f(X)], [X * 2] * 2)
    assert (count, counts["calls"], schedule.step) == (2, 2, 2)
    assert capsys.readouterr().out == "2.0\n" * 2
    assert f.cache_info().compiles <= 2


def test_type_answers_as_without_jit():
    def f(x, s):
        return [type(v) for v in (x, s, x[0], np.ones(2), 1)], isinstance(int, type)

    assert mg.jit(f)(X, 1.0) == f(X, 1.0)
    assert "type" not in globals()


@pytest.mark.parametrize("take", [lambda c: c.__array__()[1:], lambda c: np.ma.array(c)])
def test_a_library_sees_a_write_to_memory_that_it_holds(take):
    def f(x, keeps):
        c = np.zeros(6, np.float32)
        taken = take(c)
        total = taken.sum()
        if not keeps:
            del taken
        c += x
        return c + total + (taken.sum() if keeps else 0)

    assert_array_equal(mg.jit(f)(X, False), X)
    with pytest.warns(mg.HostWarning):
        assert_array_equal(mg.jit(f)(X, True), X + 15)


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
    assert max(reads.cache_info().compiles, takes.cache_info().compiles) <= 2


@pytest.mark.filterwarnings("ignore::mpsgraph.HostWarning")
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
    assert jitted.cache_info().compiles <= 2


@pytest.mark.filterwarnings("ignore::mpsgraph.HostWarning")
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
        with pytest.raises(mg.TraceError, match=r"\.random\.rand"):
            mg.jit(function).compile(X)
    for f in map(mg.jit, (imports, lambda x: x + module.rand(), through_a_library)):
        assert f(X)[0] != f(X)[0]


def test_a_global_attribute_that_is_changed_through_an_argument():
    schedule = Schedule()
    f = mg.jit(lambda given, x: (given.advance(), x * schedule.step)[1])
    assert [f(given, X)[1] for given in (schedule, schedule, Schedule(), schedule)] == [1, 2, 2, 3]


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


def test_what_is_checked_is_replayed_and_never_stale(monkeypatch):
    class Base:
        rate, act = 2, np.sin

        def scaled(self, x, by=1):
            y = np.zeros(6, np.float32)
            y[1:] = x[1:]
            return y * self.rate * by

    class Config(Base):
        @property
        def twice(self):
            return 2 * self.rate

        def scaled(self, x):
            return super().scaled(x) + self.twice

    def helper(x, *, shift=0):
        return x + shift

    def f(x):
        from settings import chosen

        return Config.act(helper(config.scaled(x))) * chosen.rate * sum(weights["all"])

    monkeypatch.setitem(sys.modules, "settings", module := types.ModuleType("settings"))
    module.chosen, config, weights = types.SimpleNamespace(rate=1), Config(), {"all": [1, 2]}
    jitted = mg.jit(f, whole=True)
    for change in (
        lambda: None,
        lambda: setattr(Config, "rate", 3),
        lambda: setattr(config, "rate", 4),
        lambda: setattr(Config, "act", np.cos),
        lambda: setattr(Base.scaled, "__defaults__", (2,)),
        lambda: helper.__kwdefaults__.update(shift=1),
        lambda: setattr(helper, "__code__", (lambda x, *, shift: x * 3).__code__),
        lambda: setattr(module.chosen, "rate", 3),
        lambda: weights["all"].append(4),
    ):
        change()
        assert_allclose([jitted(X), jitted(X)], [f(X)] * 2, atol=1e-4)
    assert Base.__subclasses__() == [Config]


time, state = 0.0, None


def test_a_global_is_really_stored():
    global time
    time = 0.0

    @mg.jit
    def step(u):
        global time, state
        u, time = u + 0.5 * time, time + 0.5
        state = u
        return u

    u = np.float32([0])
    for _ in range(4):
        u = step(u)
    assert (u[0], time) == (1.5, 2) and state is u


def test_iterators_files_and_masks_are_read_at_every_call(tmp_path):
    steps, masked = iter(range(9)), np.ma.array([1.0, 2, 3], mask=False)
    takes, loads = (
        mg.jit(lambda x, s: x * next(s)),
        mg.jit(lambda x: x * np.load(tmp_path / "a.npy")),
    )
    means = mg.jit(lambda x: x * float(masked.mean()))
    with pytest.warns(mg.HostWarning, match="MaskedArray"):
        for n in range(2):
            np.save(tmp_path / "a.npy", np.float32(n))
            masked[n] = np.ma.masked
            assert (takes(X, steps)[1], loads(X)[1], means(X)[1]) == (n, n, 2.5 + n / 2)


def test_nothing_of_ours_is_left_behind():
    class Owner:
        def __init__(self):
            self.u = X.copy()

        @mg.jit
        def step(self, x):
            self.u += x
            log.append({"pair": (self, (x * 2)[1:], x.sum())})
            waiting.put((x + 1, x))
            return lambda: self.u, [np.zeros(2)]

    log, waiting, owner = [], queue.Queue(), Owner()
    closure, (zeros,) = owner.step(X)
    same, doubled, total = log[0]["pair"]
    added, given = waiting.get()
    assert same is owner and given is X and closure() is owner.u
    assert list(map(type, (doubled, added, zeros, total))) == [np.ndarray] * 3 + [np.float32]
    assert_array_equal([added - 1, owner.u / 2], [X, X])


def test_compile_takes_globals_as_constants_and_has_effects_once():
    log, cache = [], {}

    def f(x):
        global time
        time = 7
        log.append(x.shape)
        y = np.zeros(6, np.float32) + cache.setdefault(6, np.ones(6, np.float32))
        y[0] = x[1]
        return y

    assert_array_equal(np.asarray(mg.jit(f).compile(X)(X * 3)), [3, 1, 1, 1, 1, 1])
    assert (time, log, type(cache[6])) == (7, [(6,)], np.ndarray)
