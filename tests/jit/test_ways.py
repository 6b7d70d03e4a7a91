"""Functions that are several programs, or run on the host, give what they give without jit."""

import hashlib
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.ndimage
import scipy.stats
from numpy.testing import assert_allclose, assert_array_equal

import mpsgraph as mg
from mpsgraph._jit import plans, supervisor

X = np.float32([3, 1, 4, 1, 5, 9])


def settle(u):
    steps = 0
    while np.abs(change := np.roll(u, 1) - u).max() > 0.5:
        u += change / 2
        steps += 1
    return steps, u[u > 3.8], np.unique(u.round()), f"{u.max():.2f}"


@pytest.mark.filterwarnings("error")
def test_loops_on_data_stay_on_the_device(device):
    jitted = mg.jit(settle, device=device)
    for scale in (1, 2):
        ours, theirs = X * scale, X * scale
        found, expected = jitted(ours), settle(theirs)
        assert list(map(type, found)) == list(map(type, expected))
        assert (found[0], found[3]) == (expected[0], expected[3])
        assert_allclose(
            np.r_[found[1], found[2], ours], np.r_[expected[1], expected[2], theirs], 1e-6
        )
    text = jitted.explain(ours := X.copy())
    assert f"programs on {mg.Device(device)}" in text and "while np.abs(change" in text
    assert_array_equal(ours, X)


def test_the_values_of_an_argument_are_never_replayed():
    for function in (lambda x: x.tolist(), lambda x: f"{x}", lambda x: x[:1].item()):
        jitted = mg.jit(function)
        assert [jitted(X), jitted(-X)] == [function(X), function(-X)]


def guarded(x):
    try:
        with np.errstate(divide="raise"):
            return 1 / (x - 1)
    except FloatingPointError:
        return np.zeros_like(x)


def scalar_steps(x):
    for i in range(2000):
        x[i % 6] = x[(i + 1) % 6] + 1
    return x


@pytest.mark.parametrize(
    ("function", "argument"),
    [
        (guarded, X),
        (scalar_steps, X),
        (lambda x: scipy.stats.rankdata(x * 2).astype("f") + x, X),
        (lambda x: np.float32(hashlib.md5(x + 1).digest()[0]), X),
        (lambda x: x + np.random.default_rng(0).random(6, "f"), X),
        (lambda m: m.mean(), np.ma.masked_equal(X, 1)),
        (lambda s: s["a"] * 2, np.ones(3, [("a", "f4")])),
    ],
)
def test_the_host_gives_one_warning_that_names_a_line(function, argument, monkeypatch):
    monkeypatch.setattr(supervisor, "FREE_OPS", 300)
    jitted = mg.jit(function)
    with pytest.warns(mg.HostWarning, match=r"test_ways.py:\d+") as caught:
        for _ in range(2):
            assert_allclose(jitted(argument.copy()), function(argument.copy()), strict=True)
    assert [w.filename for w in caught] == [__file__]
    assert "host" in jitted.explain(argument)
    if function is not scalar_steps:
        with pytest.raises(mg.TraceError):
            mg.jit(function, whole=True)(argument)


@pytest.mark.filterwarnings("ignore::mpsgraph.HostWarning")
def test_side_effects_happen_once_when_a_run_moves_to_the_host(monkeypatch):
    monkeypatch.setattr(supervisor, "FREE_OPS", 300)
    calls = iter(range(9))
    jitted = mg.jit(lambda x: (next(calls), scalar_steps(x) * 2))
    for count in range(2):
        found = jitted(ours := X.copy())
        assert found[0] == count
        assert_array_equal([ours * 2, found[1]], [scalar_steps(X.copy()) * 2] * 2)


@pytest.mark.filterwarnings("ignore::mpsgraph.HostWarning")
@pytest.mark.parametrize("has_effects", [False, True])
def test_an_exception_leaves_arguments_as_numpy_does(has_effects, device):
    log = []

    def f(x, i):
        x += 1
        y = x[i]
        if has_effects:
            log.append(1)
        x += 1
        return y

    jitted, x = mg.jit(f, device=device), X.copy()
    assert jitted(x, np.array([0])) == 4
    with pytest.raises(IndexError):
        jitted(x, np.array([6]))
    assert_array_equal(x, X + 3)
    assert log == [1] * has_effects


def test_a_fault_can_be_caught(device):
    def is_definite(a):
        try:
            np.linalg.cholesky(a)
        except np.linalg.LinAlgError:
            return False
        return True

    jitted = mg.jit(is_definite, device=device)
    assert [jitted(np.float32([[1, c], [c, 1]])) for c in (0, 2, 0)] == [True, False, True]


def test_a_gradient_after_a_branch(device):
    def f(x):
        y = x * x
        return mg.gradients(y.sum() if y.max() > 1 else y.mean(), [x])[0]

    assert_allclose(mg.jit(f, device=device)(X), 2 * X)


@pytest.mark.parametrize(
    ("refused", "advice", "followed"),
    [
        (lambda x: x if x[0] > 0 else -x, "np.where", lambda x: np.where(x[0] > 0, x, -x)),
        (
            lambda x: x if x[0] > 0 else -x,
            "mg.cond",
            lambda x: mg.cond(x[0] > 0, lambda: x, lambda: -x),
        ),
        (lambda x: x * int(x[0]), "astype", lambda x: x * x[0].astype(int).astype("f")),
        (lambda x: np.unique(x), "size=", lambda x: mg.unique(x, size=5)),
        (lambda x: x[x > 3], "mg.nonzero", lambda x: x[mg.nonzero(x > 3, size=3)[0]]),
        (lambda x: x[x.argmin() :][:2], "np.arange", lambda x: x[x.argmin() + np.arange(2)]),
    ],
)
def test_the_advice_of_a_refusal_works(refused, advice, followed):
    for attempt in (mg.jit(refused, whole=True), mg.jit(refused).compile):
        with pytest.raises(mg.TraceError, match=advice):
            attempt(X)
    assert_array_equal(mg.jit(followed, whole=True)(X), refused(X))
    assert_array_equal(np.asarray(mg.jit(followed).compile(X)(X)), refused(X))


def test_a_branch_that_is_not_taken_does_not_count():
    def f(x, is_training):
        if is_training:
            print(x := x + np.random.rand())
        return x * 2

    assert_array_equal(mg.jit(f, whole=True)(X, False), X * 2)
    assert_array_equal(np.asarray(mg.jit(f).compile(X, False)(X)), X * 2)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("share", "way"), [(1e9, "on the host"), (0, "one program")])
def test_the_cpu_keeps_whichever_is_faster(share, way, monkeypatch):
    monkeypatch.setattr(plans, "RACED_SECONDS", 0)
    monkeypatch.setattr(plans, "HOPELESS_SHARE", 1e9)
    monkeypatch.setattr(plans, "WINNING_SHARE", share)
    jitted, x = mg.jit(lambda x: x.__iadd__(1), device="cpu"), X.copy()
    for _ in range(6):
        jitted(x)
    assert_array_equal(x, X + 6)
    assert way in jitted.explain(x)


def test_two_threads_trace_at_once():
    meeting, seen = threading.Barrier(2, timeout=20), []

    def f(x):
        meeting.wait()
        y = np.zeros(6, np.float32)
        y[1:] = x[1:]
        meeting.wait()
        return y

    thread = threading.Thread(target=lambda: seen.append(mg.jit(f)(X)))
    thread.start()
    assert_array_equal(mg.jit(f)(-X), [0, *-X[1:]])
    thread.join()
    assert_array_equal(seen, [[0, *X[1:]]])


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_ctrl_c_at_any_point_leaves_jit_working():
    def interrupt(frame, event, _):
        nonlocal left
        if event in ("call", "return") and "_jit" in frame.f_code.co_filename:
            left -= 1
            if not left:
                signal.default_int_handler(signal.SIGINT, frame)

    for point in range(1, 10_000, 7):
        jitted, left = mg.jit(lambda x: np.sin(x) + np.ones(6, "f"), device="cpu"), point
        try:
            sys.setprofile(interrupt)
            jitted(X)
        except KeyboardInterrupt:
            pass
        finally:
            sys.setprofile(None)
        assert type(jitted(X)) is np.ndarray and jitted.cache_info().plans == 1
        if left > 0:
            break
    assert point > 50


@pytest.mark.filterwarnings("ignore::mpsgraph.HostWarning")
def test_a_library_can_write_to_an_array():
    def by_function(x):
        np.random.seed(0)
        np.random.shuffle(x)
        return scipy.ndimage.median_filter(x * 2, 3, output=x)

    def by_method(x):
        rows = x.reshape(3, 2) + 1
        np.random.default_rng(0).shuffle(rows)
        return rows

    for function in (by_function, by_method):
        ours, theirs = X.copy(), X.copy()
        assert_array_equal(mg.jit(function)(ours), function(theirs))
        assert_array_equal(ours, theirs)


@pytest.mark.filterwarnings("error")
def test_the_methods_of_an_object_with_side_effects_stay_on_the_device(capsys):
    class Simulation:
        steps = 0

        def shifted(self):
            y = np.zeros(6, np.float32)
            y[1:] = self.u[:-1]
            return y

        @mg.jit
        def step(self):
            type(self).steps += 1
            print(self.steps, isinstance(self, Simulation))
            self.u = self.shifted()
            return {self.u[2]: self}

    simulation = Simulation()
    simulation.u = X
    for key in (1, 3):
        ((found, same),) = simulation.step().items()
        assert (type(found), found, same) == (np.float32, key, simulation)
    assert capsys.readouterr().out == "1 True\n2 True\n"


def test_a_function_is_replayed_once_its_cache_is_full():
    cache = {}
    jitted = mg.jit(lambda x: x * cache.setdefault(6, np.ones(6, np.float32)))
    assert_array_equal([jitted(X), jitted(X)], [X, X])
    assert "one program" in jitted.explain(X) and type(cache[6]) is np.ndarray


@pytest.mark.filterwarnings("ignore::mpsgraph.HostWarning")
def test_an_argument_stays_itself_when_a_run_moves_to_the_host(monkeypatch):
    monkeypatch.setattr(supervisor, "FREE_OPS", 300)

    def f(state):
        time.time()
        state["u"] = scalar_steps(state["u"])
        state["u"] += 1
        return state["u"][1:]

    state = {"u": (u := X.copy())}
    assert np.shares_memory(mg.jit(f)(state), u) and state["u"] is u


def test_exceptions_and_other_threads_give_numpys_arrays():
    def raises(x):
        time.time()
        raise ValueError(x * 2)

    def maps(x):
        with ThreadPoolExecutor(1) as pool:
            return list(pool.map(lambda n: (x * n).sum(), range(2)))

    with pytest.raises(ValueError) as error:
        mg.jit(raises)(X)
    assert type(error.value.args[0]) is np.ndarray
    assert [(type(v), v) for v in mg.jit(maps)(X)] == [(np.float32, 0), (np.float32, 23)]


@pytest.mark.filterwarnings("ignore:.*a step that failed on the device")
def test_a_global_that_is_changed_and_put_back_is_seen_through_its_view():
    table = np.zeros(6, np.float32)
    view = table[:]

    def f(x):
        table[0] = 5
        y = x + view
        table[0] = 0
        return y

    assert mg.jit(f)(X)[0] == 8


def test_a_result_has_numpys_layout():
    assert mg.jit(lambda a: a.T * 2)(X.reshape(2, 3)).strides == (4, 12)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "function",
    [
        lambda k: np.bincount(k, minlength=3),
        lambda k: len(np.bincount(k, minlength=3)),
        lambda k: np.bincount(k, minlength=3)[-1] + np.unique(k),
        lambda k: np.bincount(k, minlength=3) + np.ones(int(k.max() // 3) * 3 + 3, int),
    ],
)
@pytest.mark.parametrize("largest", [[2, 1, 5, 2], [5, 2]])
def test_bincount_grows_past_its_minlength(device, function, largest):
    jitted = mg.jit(function, device=device)
    for value in largest:
        labels = np.array([0, 1, value])
        assert_array_equal(jitted(labels), function(labels), strict=True)


def test_bincount_within_its_minlength_is_replayed(device):
    count = mg.jit(lambda k: np.bincount(k, minlength=3), device=device)
    assert "one program" in count.explain(np.array([0, 2, 2]))


def test_floats_that_a_loop_computes_again_are_fed_once():
    def relax(x, rate):
        for _ in range(20):
            x = x * (1 - rate) + rate**2 / 3
        return x, rate * 0.0, rate * -0.0

    jitted = mg.jit(relax, device="cpu", whole=True)
    for rate in (0.5, 0.25):
        found, expected = jitted(X, rate), relax(X, rate)
        assert_allclose(found[0], expected[0], 1e-6)
        assert repr(found[1:]) == repr(expected[1:])
    assert len(jitted._plans.values()[0].replay._arithmetic) < 20


@pytest.mark.parametrize("order", ["C", "F"])
def test_a_large_argument_is_written_back(order, device):
    def double(x):
        x[1:] *= 2

    ours = np.arange(1 << 18, dtype=np.float32).reshape(512, 512).copy(order)
    double(theirs := ours.copy())
    mg.jit(double, device=device)(ours)
    assert_array_equal(ours, theirs)
