"""Order, events, command buffers, callbacks and failures."""

import concurrent.futures
import gc
import threading
import time
import weakref

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import mpsgraph as mg

ONES = np.ones(4, np.float32)
PATIENCE = 60


@pytest.fixture
def double(device, g):
    x = g.placeholder((-1,))
    return g.compile([x], x * 2, device=device)


@pytest.fixture
def lookup(device, g):
    """Fails on the device for an index past 3."""
    index = g.placeholder((4,), mg.int32)
    return g.compile([index], mg.take(g.constant(ONES * 5), index), device=device)


@pytest.fixture
def gate(device):
    event = mg.Event(device)
    yield event
    event.signal(2**62)


def on(device, array):
    return mg.TensorData(array, device=device, copy=True)


def test_an_event_only_rises_and_times_out(gate):
    gate.signal(3)
    gate.signal(2)
    assert gate.value == 3
    assert gate.wait(3, timeout=0)
    with pytest.raises(TimeoutError):
        gate.wait(4, timeout=0.01)
    with pytest.raises(ValueError, match="-1"):
        gate.signal(-1)


def test_a_run_waits_for_its_event_and_signals(double, gate, device):
    queue, ended, out = mg.Queue(device), mg.Event(device), np.zeros(4, np.float32)
    first = double.run_async(ONES, out=out, queue=queue, wait_for=(gate, 2), signal=(ended, 7))
    second = double.run_async(ONES, queue=queue)
    gate.signal(1)
    for wait in (first.result, second.result, queue.wait, lambda t: ended.wait(7, t)):
        with pytest.raises(TimeoutError):
            wait(0.01)
    assert not out.any()
    assert not first.done()
    assert not first.cancel()
    gate.signal(2)
    ended.wait(7, PATIENCE)
    assert_array_equal(out, ONES * 2)
    queue.wait()
    assert first.done()
    assert second.done()


def test_a_run_that_times_out_does_not_happen(double, gate, device):
    queue, out = mg.Queue(device), np.zeros(4, np.float32)
    double.run_async(ONES, queue=queue, wait_for=(gate, 1))
    with pytest.raises(TimeoutError):
        double(ONES, out=out, queue=queue, timeout=0.01)
    gate.signal(1)
    assert_array_equal(double(ONES, queue=queue), ONES * 2)
    assert not out.any()


@pytest.mark.parametrize("kind", ["data", "ndarray", "strided"])
def test_memory_orders_runs_across_queues(kind, double, gate, device):
    queues = [mg.Queue(device), mg.Queue(device)]
    a, b = {
        "data": (on(device, ONES), on(device, ONES)),
        "ndarray": (ONES.copy(), ONES.copy()),
        "strided": np.ones((4, 2), np.float32).T,
    }[kind]
    for turn in range(8):
        queue = queues[turn // 2 % 2]
        last = double.run_async(a, out=b, queue=queue, wait_for=None if turn else (gate, 1))
        a, b = b, a
    gate.signal(1)
    last.result(PATIENCE)
    assert_array_equal(a, ONES * 256)


def test_a_consumer_may_be_submitted_before_its_producer(double, gate, device):
    shared = on(device, ONES * 0)
    consumer = double.run_async(shared, queue=mg.Queue(device), wait_for=(gate, 1))
    double.run_async(ONES, out=shared, queue=mg.Queue(device), signal=(gate, 1))
    assert_array_equal(consumer.result(PATIENCE), ONES * 4)


def test_the_host_waits_for_work_on_its_memory_and_only_that(double, gate, device):
    source, target, other = (on(device, ONES) for _ in range(3))
    double.run_async(source, out=target, wait_for=(gate, 1))
    assert_array_equal(other.fill(3).copy(), ONES * 3)
    assert_array_equal(source, ONES)
    for wait in (target.wait, lambda t: source.fill(0, timeout=t)):
        with pytest.raises(TimeoutError):
            wait(0.01)
    with pytest.raises(TimeoutError):
        source.wait(0.01, readers=True)
    threading.Timer(0.02, gate.signal, [1]).start()
    source.fill(9)
    assert_array_equal(target, ONES * 2)


def test_work_on_one_part_of_a_buffer_leaves_the_rest_free(double, gate, device):
    halves = np.asarray(on(device, np.ones((2, 4), np.float32)))
    pending = double.run_async(ONES, out=halves[0], queue=mg.Queue(device), wait_for=(gate, 1))
    assert_array_equal(double(halves[1], timeout=PATIENCE), ONES * 2)
    gate.signal(1)
    pending.result()
    assert_array_equal(halves, [ONES * 2, ONES])


def test_encoded_results_feed_later_encodes(double, device):
    queue = mg.Queue(device)
    first, second = queue.command_buffer(), queue.command_buffer()
    result = double.encode(first, double.encode(first, ONES))
    later = double.encode(second, result)
    early = [lambda: np.asarray(result), result.copy, lambda: double(result), first.wait]
    for too_early in [*early, second.commit]:
        with pytest.raises(RuntimeError, match="commit"):
            too_early()
    assert "commit" in repr(result)
    first.commit()
    second.commit()
    assert_array_equal(later, ONES * 8)
    for too_late in (first.commit, lambda: double.encode(first, ONES), lambda: first.handle):
        with pytest.raises(RuntimeError, match="already been committed"):
            too_late()


def test_nothing_runs_before_the_commit(double, device):
    buffer = mg.Queue(device).command_buffer()
    middle, last = np.zeros((2, 8), np.float32)[:, ::2]
    double.encode(buffer, ONES, out=middle)
    double.encode(buffer, middle, out=last)
    buffer.queue.wait()
    assert not middle.any()
    buffer.commit().wait()
    assert_array_equal(last, ONES * 4)


def test_events_inside_a_command_buffer(double, gate, device):
    buffer, halfway = mg.Queue(device).command_buffer(), mg.Event(device)
    first = double.encode(buffer, ONES)
    buffer.signal(halfway, 1)
    buffer.wait_for(gate, 1)
    second = double.encode(buffer, first)
    buffer.commit()
    halfway.wait(1, PATIENCE)
    assert_array_equal(first, ONES * 2)
    assert not buffer.done()
    gate.signal(1)
    assert_array_equal(second, ONES * 4)


def test_callbacks_may_raise_and_submit(double, device, caplog):
    buffer, seen = mg.Queue(device).command_buffer(), []
    result = double.encode(buffer, ONES)
    buffer.add_done_callback(lambda _: 1 / 0)
    buffer.add_done_callback(
        lambda b: seen.append(double.run_async(result, queue=b.queue).result())
    )
    buffer.add_done_callback(lambda b: seen.append((b.wait(), threading.current_thread().name)))
    buffer.commit().wait(PATIENCE)
    buffer.add_done_callback(seen.append)
    buffer.wait(PATIENCE)
    assert_array_equal(seen[0], ONES * 4)
    assert seen[1:] == [(None, "mpsgraph"), buffer]
    assert "ZeroDivisionError" in caplog.text


def test_a_blocked_callback_holds_up_no_future(double, gate):
    release = threading.Event()
    first = double.run_async(ONES, wait_for=(gate, 1))
    first.add_done_callback(lambda _: release.wait(PATIENCE))
    others = [double.run_async(ONES) for _ in range(3)]
    gate.signal(1)
    assert not concurrent.futures.wait([first, *others], PATIENCE / 2).not_done
    release.set()


def test_a_failure_signals_fails_its_dependents_and_spares_the_queue(double, lookup, gate, device):
    queue, ended, found = mg.Queue(device), mg.Event(device), on(device, ONES)
    bad = np.array([0, 1, 2, 9], np.int32)
    failed = lookup.run_async(bad, out=found, queue=queue, wait_for=(gate, 1), signal=(ended, 1))
    dependents = [double.run_async(found, queue=q) for q in (queue, mg.Queue(device))]
    unrelated = double.run_async(ONES, queue=queue)
    gate.signal(1)
    ended.wait(1, PATIENCE)
    for future in (failed, *dependents):
        assert isinstance(future.exception(PATIENCE), IndexError)
    assert_array_equal(unrelated.result(), ONES * 2)
    for read in (np.asarray, double):
        with pytest.raises(IndexError):
            read(found)
    assert_array_equal(double(found.fill(4)), ONES * 8)


def test_a_command_buffer_raises_the_failure_of_any_run(double, lookup, device):
    buffer = mg.Queue(device).command_buffer()
    dependent = double.encode(buffer, lookup.encode(buffer, [0, 1, 2, 9]))
    unrelated = double.encode(buffer, ONES)
    buffer.commit()
    for wait in (buffer.wait, dependent.wait):
        with pytest.raises(IndexError):
            wait()
    assert_array_equal(unrelated, ONES * 2)


def test_pending_work_keeps_alive_what_it_needs_and_no_longer(gate, device):
    g = mg.Graph()
    x, feed = g.placeholder((4,)), ONES * 3
    future = g.run_async(
        {x: feed}, x + g.variable(ONES), queue=mg.Queue(device), wait_for=(gate, 1)
    )
    watched = weakref.ref(feed)
    del g, x, feed
    gc.collect()
    assert watched() is not None
    gate.signal(1)
    assert_array_equal(future.result(), ONES * 4)
    mg.TensorData.empty(1, device="cpu")  # any call frees what worker threads have let go
    assert watched() is None


def test_submitting_blocks_while_too_much_is_in_flight(g):
    device, gate, x = "cpu", mg.Event("cpu"), g.placeholder((-1,))
    first = g.compile([x], x[0], device=device)
    large = mg.TensorData.empty(2**25, device=device)  # four of these are the limit
    queue, futures = mg.Queue(device), []

    def submit():
        for _ in range(6):
            futures.append(first.run_async(large, queue=queue, wait_for=(gate, 1)))

    thread = threading.Thread(target=submit)
    thread.start()
    while len(futures) < 4 and thread.is_alive():
        time.sleep(0.005)
    thread.join(0.05)
    assert len(futures) == 4
    gate.signal(1)
    thread.join()
    assert [future.exception() for future in futures] == [None] * 6


def test_wrong_queues_and_events_raise(double, device):
    with pytest.raises(TypeError, match="Queue"):
        double(ONES, queue=device)
    with pytest.raises(TypeError, match=r"\(event, value\)"):
        double.run_async(ONES, wait_for=mg.Event(device))
    with pytest.raises(TypeError, match="command buffer"):
        double.encode(ONES)
    if device != "cpu":
        with pytest.raises(ValueError, match="the queue is on cpu"):
            double(ONES, queue=mg.Queue("cpu"))


def test_an_event_orders_two_devices(double, gate, g):
    x, shared = g.placeholder((4,)), ONES * 0
    consumer = g.run_async({x: shared}, x + 1, queue=mg.Queue("cpu"), wait_for=(gate, 1))
    double.run_async(ONES, out=shared, signal=(gate, 1))
    assert_array_equal(consumer.result(PATIENCE), ONES * 3)


def test_handles_of_queues_and_command_buffers(double, device):
    queue = mg.Queue(device)
    if device == "cpu":
        assert queue.handle == queue.command_buffer().handle == 0
        return
    twin = mg.Queue.from_handle(queue.handle, device)
    assert twin.handle == queue.handle != 0
    buffer = twin.command_buffer()
    result = double.encode(buffer, ONES)
    assert buffer.handle != 0
    result = double.encode(buffer, result)
    buffer.commit()
    assert_array_equal(result, ONES * 4)

    lender = queue.command_buffer()
    borrower = mg.CommandBuffer.from_handle(lender.handle, queue)
    result = double.encode(borrower, ONES)
    borrower.commit()
    assert_array_equal(result, ONES * 2)
