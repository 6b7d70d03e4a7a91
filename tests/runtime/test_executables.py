"""Devices, plans and their cache, options, and regions that the host drives."""

import warnings

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import mpsgraph as mg

A = np.arange(8, dtype=np.float32)


def test_devices(device, monkeypatch):
    found = mg.Device(device)
    assert found in mg.devices()
    assert found is mg.Device(f"{device}:0")
    assert (found.kind, found.index) == (device, 0)
    monkeypatch.setenv("MPSGRAPH_DEVICE", device)
    assert mg.default_device() is found
    for missing in ("tpu", f"{device}:99", f"{device}:-1", ""):
        with pytest.raises(mg.DeviceError, match=f"present are: .*{device}"):
            mg.Device(missing)


def test_one_compile_for_each_shape(device, g):
    x = g.placeholder((-1,))
    exe = g.compile({x: mg.TensorSpec((8,), mg.float32)}, x + 1, device=device)
    assert exe.cache_info().compiles == 1
    for size in (8, 8, 3, 8, 3, 3):
        assert_array_equal(exe(A[:size]), A[:size] + 1)
    assert exe.cache_info()[:3] == (5, 2, 2)
    with pytest.raises(TypeError, match="int32"):
        g.compile({x: mg.TensorSpec((8,), mg.int32)}, x + 1, device=device)


def test_a_feed_that_sets_a_size_joins_the_key(device, g):
    x, rows = g.placeholder((8,)), g.placeholder((), mg.int64)
    exe = g.compile([x, rows], x.reshape(rows, -1), device=device)
    assert [exe(A, np.array(n)).shape for n in (2, 4, 2)] == [(2, 4), (4, 2), (2, 4)]
    assert exe.cache_info().compiles == 2


def test_steady_recompiling_warns_once_and_the_cache_is_bounded(g):
    x = g.placeholder((-1,))
    exe = g.compile([x], mg.fft.fft(mg.pad(x, 1)), device="cpu")  # which cannot be padded
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for size in range(300):
            exe(np.zeros(size, np.float32))
    assert [(w.category, w.filename) for w in caught] == [(mg.RecompileWarning, __file__)]
    assert exe.cache_info().plans == 128


@pytest.mark.filterwarnings("error")
def test_occasional_new_shapes_do_not_warn(g):
    x = g.placeholder((-1,))
    exe = g.compile([x], mg.fft.fft(mg.pad(x, 1)), device="cpu")
    for size in np.repeat(np.arange(50), 10):
        exe(np.zeros(size, np.float32))
    assert exe.cache_info().compiles == 50


def test_results_of_warm_calls_stay_as_they_were(device, g):
    x = g.placeholder((-1,))
    exe = g.compile([x], {"sum": x.sum(), "twice": x * 2}, device=device)
    for size in (8, 5000):
        results = [exe(np.full(size, n, np.float32)) for n in range(4)]
        for n, result in enumerate(results):
            assert float(result["sum"]) == n * size
            assert_array_equal(result["twice"], np.full(size, 2 * n))


def test_a_warm_call_still_finds_faults(device, g):
    index = g.placeholder((), mg.int64)
    exe = g.compile([index], mg.take(g.constant(A), index), device=device)
    for _ in range(2):
        assert float(exe(np.array(3))) == 3
        with pytest.raises(IndexError):
            exe(np.array(8))


def test_results_come_from_a_pool(device, g):
    x = g.placeholder((-1,))
    exe, feed = (
        g.compile([x], x + 1, device=device),
        mg.TensorData(np.ones(2**16, np.float32), device=device),
    )
    assert len({exe(feed).buffer.handle for _ in range(4)}) == 1
    assert exe.device.cached_bytes >= feed.nbytes
    exe.device.empty_cache()
    assert exe.device.cached_bytes == 0


def test_results_that_grow_leave_no_trail_in_the_pool(device):
    (chosen := mg.Device(device)).empty_cache()
    for kilobytes in [8, 16, 32, *range(40, 400, 9), 390, 300]:
        mg.Buffer(kilobytes << 10, chosen)
    assert chosen.cached_bytes == 416 << 10


def test_check_nan_names_the_op_and_its_line(device, g):
    x = g.placeholder((8,))
    y = mg.exp(mg.log(x - 1, name="culprit"))
    assert np.isnan(g.run({x: A}, y, device=device)).any()
    g.options.check_nan = True
    with pytest.raises(FloatingPointError, match=r"log.*culprit.*test_executables\.py:\d+"):
        g.run({x: A}, y, device=device)
    assert np.isfinite(g.run({x: A + 2}, y, device=device)).all()
    assert np.isnan(g.compile([x], y, device=device, options=mg.Options())(A)).any()
    with pytest.raises(ValueError, match="optimization_level"):
        mg.Options(optimization_level=5)


def test_profile(device, g):
    x, count = g.placeholder((8,)), g.variable(0)
    exe = g.compile([x], x * 2, operations=count.assign(count + 1), device=device)
    profile = exe.profile(mg.TensorData(A, device=device))
    assert profile.compile_seconds > 0
    assert profile.bytes_copied == 0
    assert profile.steps[0].label in str(profile)
    assert exe.profile(A[::-1]).bytes_copied == A.nbytes
    assert exe.profile(A.tolist()).bytes_copied >= A.nbytes
    assert count.value == 0


@pytest.mark.parametrize("turns", [0, 1, 2, 5])
def test_a_loop_swaps_keeps_and_nests(turns, device, g):
    limit, x = g.placeholder((), mg.int32), g.placeholder((8,))

    def body(state):
        turn, a, b, kept = state
        inner = mg.cond(turn % 2 == 0, lambda: a + b, lambda: mg.fori_loop(0, turn, step, a))
        return turn + 1, b, inner, kept

    def step(_, value):
        return value + x

    start = (g.constant(0, mg.int32), x, x * 2, x * 3)
    state = mg.while_loop(lambda state: state[0] < limit, body, start)
    a, b = A, A * 2
    for turn in range(turns):
        a, b = b, a + b if turn % 2 == 0 else a + turn * A
    future = g.run_async({limit: turns, x: A}, [value + 1 for value in state[1:]], device=device)
    assert_array_equal(future.result(), [a + 1, b + 1, A * 3 + 1])
