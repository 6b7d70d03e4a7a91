"""Memory is freed with its last reference, and caches are bounded in bytes."""

import gc
import pickle
import weakref

import numpy as np
import onnx.parser
import pytest

import mpsgraph as mg
import mpsgraph.onnx
from mpsgraph._base import cache

ONES = np.ones((2, 3), np.float32)


def trained(device, tmp_path):
    g = mg.Graph()
    x, w = g.placeholder((-1, 3)), g.variable(np.ones(3), name="w")
    y = mg.fori_loop(0, x.shape[0], lambda i, c: mg.cond(i > 0, lambda: c * w, lambda: c), x)
    loss = mg.dropout(y + mg.arange(3)).sum() / x.size
    steps = mg.optim.Adam().minimize(loss, [w])
    g.run({x: ONES}, loss, operations=steps, device=device)
    g.run_async({x: ONES}, loss, device=device).result()
    g.save_variables(tmp_path / "file")
    g.load_variables(tmp_path / "file")
    exe = g.compile([x], loss, device=device)
    exe(ONES)
    exe.save(tmp_path / "file")
    return exe


def loaded(device, tmp_path):
    trained(device, tmp_path)
    exe = mg.load(tmp_path / "file", device)
    exe(ONES)
    return exe


def session(device, tmp_path):
    model = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["": 17]>
        g (float[N, 3] x) => (int64[2, M] y) <float[3] w = {1, 0, 2}>
        { p = Mul(x, w) y = NonZero(p) }
    """)
    result = mpsgraph.onnx.load(model, device)
    result.run(None, {"x": ONES})
    return result


def jitted(device, tmp_path):
    def function(x):
        x = x.copy()
        x[0] += np.arange(3, dtype=np.float32)
        return x[x > 0].sum()

    result = mg.jit(function, device=device)
    result(ONES)
    return result


def kernel(device, tmp_path):
    result = mg.Kernel("negate", ["a"], ["b"], cpu=np.negative)
    result(ONES, device="cpu")
    return result


def native_objects():
    kinds = (mg.Graph, mg.Executable)
    return sum(issubclass(type(thing), kinds) for thing in gc.get_objects())


@pytest.mark.parametrize("make", [trained, loaded, session, jitted, kernel])
def test_a_model_goes_with_its_last_reference(device, tmp_path, make):
    gc.disable()
    try:
        before, model = native_objects(), make(device, tmp_path)
        reference = weakref.ref(model)
        del model
        assert reference() is None and native_objects() <= before
    finally:
        gc.enable()


def test_a_variable_outlives_the_object_that_names_it(g):
    g.variable(3.0, name="w")
    w = g.variables["w"]
    assert w is g.variables["w"] is g.compile([], w * 2, device="cpu").variables["w"]
    assert g.run({}, w * 2, device="cpu").item() == 6


def test_a_plan_counts_the_constants_that_it_made(g):
    x = g.placeholder((-1,))
    table = g.constant(np.arange(100_000.0))
    exe = g.compile([x], x[:1] * mg.sin(table / x.shape[0]), device="cpu")
    for count in (1, 2):
        exe(np.ones(count + 1, np.float32))
        assert exe.cache_info().nbytes // table.nbytes == count


def test_a_cache_drops_the_oldest_past_its_bytes(monkeypatch):
    monkeypatch.setattr(cache, "OWN_BYTES", 10)
    kept = cache.Cache(100, len)
    for key in "abc":
        kept.put(key, key * 5)
    kept.get("a")
    kept.put("d", "d" * 50)
    assert kept.values() == ["c" * 5, "a" * 5, "d" * 50]


def test_only_small_unpickled_models_are_remembered(g, monkeypatch):
    data = pickle.dumps(g.compile([], g.variable(np.ones(1000)).sum(), device="cpu"))
    remembered = weakref.ref(pickle.loads(data))
    assert remembered() is not None
    mg.Device("cpu").empty_cache()
    assert remembered() is None
    monkeypatch.setattr(cache, "SHARED_BYTES", 3000)
    remembered = weakref.ref(pickle.loads(data))
    assert remembered() is None


def test_the_gradient_of_nested_loops_is_refused_if_its_residuals_are_past_the_limit(g):
    x = g.placeholder(())

    def nested(depth, value):
        if depth == 0:
            return mg.sin(value)
        return mg.fori_loop(0, 2000, lambda i, carried: nested(depth - 1, carried), value)

    with pytest.raises(ValueError, match=r"gradient of fori_loop.*too large"):
        g.run({x: 1}, mg.gradients(nested(3, x), [x]), device="cpu", timeout=60)
