"""What running costs on Metal, and how its faults arrive, as the stand-in counts and makes them."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import mpsgraph as mg

control = pytest.importorskip("standin.control")
pytestmark = pytest.mark.skipif(not control.is_present(), reason="needs tests/apple/run")

A = np.arange(64, dtype=np.float32)


@pytest.fixture
def double(g):
    x = g.placeholder((64,))
    exe = g.compile([x], x * 2, device="metal")
    exe(A)
    return exe


@pytest.mark.parametrize("kind", ["data", "its NumPy view", "ndarray"])
def test_a_warm_call_is_one_encode_and_makes_no_buffer(kind, double):
    data = mg.TensorData(A, device="metal", copy=True)
    feed = {"data": data, "its NumPy view": np.asarray(data), "ndarray": A}[kind]
    double(feed)
    with control.counting() as counts:
        assert_array_equal(double(feed), A * 2)
    assert counts["encodes"] == 1
    assert counts["commits"] == 1 + counts["commitAndContinue"]  # B77
    for cost in ("compiles", "new_buffers", "wrapped_buffers", "bytes_blitted"):
        assert counts[cost] == 0
    assert double.profile(feed).bytes_copied == (A.nbytes if kind == "ndarray" else 0)


def test_a_fault_of_the_gpu_raises_and_still_signals(double):  # B79
    ended = mg.Event("metal")
    with control.gpu_fault():
        future = double.run_async(A, signal=(ended, 1))
        assert isinstance(future.exception(), mg.DeviceError)
    assert ended.value == 1
    assert_array_equal(double(A), A * 2)


def test_a_failed_allocation_raises_and_work_goes_on(double):  # B94
    double.device.empty_cache()
    with control.failed_allocation(), pytest.raises(MemoryError):
        double(A)
    assert_array_equal(double(A), A * 2)


def test_the_gpu_waits_for_an_event_only_once_its_signal_is_committed(double):
    event, data = mg.Event("metal"), mg.TensorData(A, device="metal", copy=True)
    with control.counting() as counts:
        consumer = double.run_async(data, queue=mg.Queue("metal"), wait_for=(event, 1))
        with pytest.raises(TimeoutError):
            consumer.result(0.02)
    assert counts["commits"] == 0
    with control.counting() as counts:
        double.run_async(data, signal=(event, 1))
        assert_array_equal(consumer.result(), A * 2)
    assert counts["encodeSignalEvent:value:"] == counts["encodeWaitForEvent:value:"] == 1


def test_a_native_command_buffer_holds_a_counted_loop_whole(g):
    x = g.placeholder((64, 64))
    rows = mg.fori_loop(0, 200, lambda i, v: v.at[i % 64].add(1), x)
    buffer = mg.Queue("metal").command_buffer()
    assert buffer.handle
    feeds = {x: mg.TensorData(np.zeros((64, 64), np.float32), device="metal")}
    with control.counting() as counts:
        result = g.encode(buffer, feeds, rows)
    assert counts["commits"] == counts["commitAndContinue"]
    with pytest.raises(RuntimeError, match="a million"):
        g.encode(buffer, feeds, mg.fori_loop(0, 10**8, lambda i, v: v + 1, x))
    buffer.commit()
    assert_array_equal(np.asarray(result)[:, 0], np.bincount(np.arange(200) % 64))


def test_a_native_command_buffer_moves_variables_and_refuses_loops(g):
    count, x = g.variable(A), g.placeholder(())
    loop = mg.while_loop(lambda v: v < 3, lambda v: v + 1, x)
    buffer = mg.Queue("metal").command_buffer()
    assert buffer.handle
    step = count.assign(count + 1)
    for _ in range(3):
        g.encode(buffer, operations=step)
    with pytest.raises(RuntimeError, match="handle is in use"):
        g.encode(buffer, {x: 0}, loop)
    buffer.commit()
    assert_array_equal(count.value, A + 3)
