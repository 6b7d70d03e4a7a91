"""Signatures, arguments, closures, threads and compiling."""

import dataclasses
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy import zeros
from numpy.testing import assert_allclose, assert_array_equal

import mpsgraph as mg
import mpsgraph.numpy as xp

X = np.arange(6, dtype=np.float32)


def test_one_trace_per_signature():
    @mg.jit(static="power", whole=True)
    def f(x, scale=1.0, *, repeat=1, power=1.0):
        return np.tile(x * scale, repeat) ** (power if power > 0 else 1)

    for scale in (1.0, 2.0, 3.0):
        assert_allclose(f(X, scale), X * scale)
        assert_allclose(f(X[:3], scale, repeat=2, power=2.0), np.tile(X[:3] * scale, 2) ** 2)
    assert f.cache_info()[:3] == (4, 2, 2)
    with pytest.raises(ValueError, match="nothing"):
        mg.jit(lambda x: x, static="nothing")


def test_cache_is_bounded_and_steady_tracing_warns():
    f = mg.jit(lambda n: n + 1)
    with pytest.warns(mg.RecompileWarning) as caught:
        assert [f(n) for n in range(80)] == list(range(1, 81))
    assert (len(caught), f.cache_info().plans) == (1, 64)


def test_nests_and_identity(device):
    def f(state, pair):
        state["u"] += pair[0]
        state["sum"] = state["u"].sum()
        doubled = pair[0] * pair[1]
        return {"u": state["u"], "rest": (state["u"][1:], doubled, doubled[::2], None, "text")}

    jitted = mg.jit(f, device=device)
    for _ in range(2):
        state = {"u": X.copy()}
        result = jitted(state, (X, 3.0))
        assert result["u"] is state["u"] and state["sum"] == 30
        assert np.shares_memory(result["rest"][0], state["u"])
        assert np.shares_memory(result["rest"][1], result["rest"][2])
        assert result["rest"][3:] == (None, "text")


def test_arguments_that_share_memory(device):
    def once(a, b):
        a += b

    def twice(a, b):
        a += 1
        return b * 2

    once, twice = mg.jit(once, device=device), mg.jit(twice, device=device)
    x = X.copy()
    assert_array_equal(twice(x[:3], x[3:]), X[3:] * 2)
    x = X.copy()
    with pytest.warns(mg.HostWarning, match="overlap"):
        assert_array_equal(twice(x[:3], x[1:4]), [4, 6, 6])
    with pytest.raises(mg.TraceError, match="overlap"):
        mg.jit(twice.__wrapped__, whole=True)(x[:3], x[1:4])
    x = X.copy()
    assert_array_equal(twice(x, x), (X + 1) * 2)
    with pytest.warns(mg.HostWarning, match="overlap"):
        once(x[1:], x[:-1])
    assert_array_equal(x, [1, 3, 5, 7, 9, 11])
    with pytest.raises(ValueError, match="read-only"):
        once(np.broadcast_to(x, 6), X)


def test_tensor_data_gives_tensor_data(device):
    def f(x):
        x[0] = 7
        return x * 2

    data = mg.TensorData(X, device=device, copy=True)
    result = mg.jit(f)(data)
    assert isinstance(result, mg.TensorData) and result.device == data.device
    assert_array_equal(np.asarray(result), np.asarray(data) * 2)
    assert np.asarray(data)[0] == 7


@dataclasses.dataclass
class Model:
    w: np.ndarray
    rate: float
    loss: object = None

    @mg.jit
    def step(self, x):
        if self.rate > 0:
            self.w -= self.rate * x
        self.loss = self.predict(x).sum()

    @mg.jit
    def predict(self, x):
        return self.w * x


def test_methods_see_and_change_their_object():
    model = Model(w := np.ones(6, np.float32), 0.5)
    model.step(X), model.step(X)
    model.rate = -1.0
    model.step(X)
    assert model.w is w and model.loss == ((1 - X) * X).sum()
    assert_allclose(np.asarray(model.predict.compile(X)(X)), (1 - X) * X)
    Model.step.cache_clear()  # whose plans the stand-in would count as leaks


def test_changed_closure_is_not_stale():
    scale, table, count = 2, np.ones(6, np.float32), 0

    def helper(x):
        return x * scale + table

    f = mg.jit(lambda x: helper(x))
    f(X)
    scale = 3
    assert_array_equal(f(X), X * 3 + 1)
    table[2] = 5
    assert_array_equal(f(X), X * 3 + table)

    @mg.jit
    def stateful(x):
        nonlocal count
        count += 1
        return x * count

    assert [stateful(X)[1] for _ in range(3)] == [1, 2, 3]


def test_hidden_state_is_not_one_program():
    rng, log = np.random.default_rng(0), []
    with pytest.raises(mg.TraceError, match="random"):
        mg.jit(lambda x: x + rng.normal()).compile(X)
    with pytest.raises(mg.TraceError, match="a change to a global list"):
        mg.jit(lambda x: log.append(x + 1), whole=True)(X)
    with pytest.raises(mg.TraceError, match="storing data in a global"):
        mg.jit(lambda x: (log.append(x + 1), x)[1]).compile(X)
    assert log == []

    def swallows(x):
        try:
            return x * bool(x[0])
        except TypeError:
            return x

    with pytest.raises(mg.TraceError, match="branch"):
        mg.jit(swallows, whole=True)(X)


def test_other_threads_see_numpy_as_it_is():
    seen, original = [], np.zeros

    def look():
        seen.extend([np.zeros is original, type(np.zeros(2)), type(zeros(2))])

    def f(x):
        thread = threading.Thread(target=look)
        thread.start(), thread.join()
        y = zeros(6, np.float32)
        y[1:] = x[:-1]
        return y

    assert_array_equal(mg.jit(f)(X), [0, 0, 1, 2, 3, 4])
    assert seen == [True, np.ndarray, np.ndarray]
    assert type(np) is type(threading) and zeros is original


def test_threads_share_one_trace(device):
    f = mg.jit(lambda x, s: x * s + np.ones(6, np.float32), device=device)
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda n: f(X, float(n)), range(40)))
    assert_array_equal(results, [X * n + 1 for n in range(40)])
    assert f.cache_info().compiles == 1


def test_control_flow_and_gradients(device):
    def bump(x):
        x[0] += 1
        return np.roll(x, 1)

    def f(x):
        y = mg.cond(x.sum() > 0, np.square, np.negative, x)
        y = mg.while_loop(lambda y: y.max() > 10, lambda y: y / 2, y)
        return mg.fori_loop(0, 6, lambda _, y: bump(y), y), mg.gradients(np.sum(x**3), [x])[0]

    jitted = mg.jit(f, device=device)
    assert_allclose(jitted(X), (X**2 / 4 + 1, 3 * X**2))
    assert_allclose(jitted(-X)[0], X + 1)


def test_scan(device):
    def step(total, row):
        padded = np.zeros(3, np.float32)
        padded[1:] = row
        return total + padded, total.sum()

    jitted = mg.jit(lambda x: mg.scan(step, np.zeros(3, "f"), x), device=device, whole=True)
    total, sums = jitted(X.reshape(3, 2))
    assert_array_equal([total, sums], [[0, 6, 9], [0, 1, 6]])


def test_compile_gives_an_executable(device):
    f = mg.jit(lambda x, s, n: {"y": np.tile(x, n) * (s + 1)}, device=device)
    executable = f.compile(mg.TensorSpec((6,)), 0.0, 2)
    assert_array_equal(np.asarray(executable(X, 2.0)["y"]), np.tile(X, 2) * 3)
    with pytest.raises(mg.TraceError, match="changes an argument"):
        mg.jit(lambda x: x.fill(0)).compile(X)


def test_numpy_functions_take_plain_tensors(g, device):
    def f(x):
        return np.concatenate([np.sin(x), X * x, np.add.accumulate(x), np.sum(x, keepdims=True)])

    x = g.placeholder((-1,))
    assert_allclose(np.asarray(g.run({x: X}, f(x), device=device)), f(X), atol=1e-6)
    assert_allclose(np.asarray(g.run({x: X}, mg.jit(f)(x), device=device)), f(X), atol=1e-6)


def test_our_arrays_give_our_arrays(device):
    def f(x):
        x[0] = 7
        return x * 2 if x[1] > 0 else x

    for function in (f, lambda x: (x.__setitem__(0, 7), x * 2)[1]):
        jitted = mg.jit(function)
        for _ in range(2):
            result = jitted(u := xp.asarray(X, device=device))
            assert type(result) is xp.ndarray and result.device == u.device
            assert (result.tolist(), u.tolist()) == ([14, 2, 4, 6, 8, 10], [7, 1, 2, 3, 4, 5])


def test_a_subclass_of_dict_keeps_its_meaning():
    class Attributes(dict):
        __getattr__ = dict.__getitem__

    class Defaults(dict):
        def get(self, key, default=None):
            return 5.0

    assert_array_equal(mg.jit(lambda c: c.x * c.rate)(Attributes(rate=2, x=X)), X * 2)
    assert_array_equal(mg.jit(lambda x, c: x * c.get("rate", 1))(X, Defaults()), X * 5)


def test_a_counter_or_a_changing_constant_shares_plans():
    @dataclasses.dataclass
    class Simulation:
        u: np.ndarray
        n: int = 0

        @mg.jit
        def step(self):
            self.n += 1
            self.u = self.u * 0.5 + self.n

    ours, expected = Simulation(X), X
    for n in range(1, 41):
        ours.step()
        expected = expected * 0.5 + n
    assert_allclose(ours.u, expected)
    assert ours.n == 40 and ours.step.cache_info().compiles < 5


def test_many_changed_arguments_are_not_compared_in_pairs(monkeypatch):
    def step(rows):
        for row in rows:
            row += 1

    table, jitted = np.zeros((50, 4), np.float32), mg.jit(step, whole=True)
    monkeypatch.setattr(np, "shares_memory", None)
    jitted(list(table)), jitted(list(table))
    assert (table == 2).all()
