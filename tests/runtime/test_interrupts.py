"""Ctrl-C, timeouts and cancel() end whatever is under way. Without them these would never end."""

import asyncio
import concurrent.futures
import os
import signal
import threading
import time

import numpy as np
import pytest

import mpsgraph as mg

PATIENCE = 60


def endless(x):
    return mg.while_loop(lambda c: c > 0, lambda c: c * 1, x)


@pytest.fixture(params=["timeout", "ctrl-c"])
def interrupted(request):
    """Calls run(timeout), which must end by a timeout or by Ctrl-C."""

    def call(run):
        if request.param == "timeout":
            with pytest.raises(TimeoutError):
                run(0.1)
            return
        with pytest.raises(KeyboardInterrupt):
            threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()
            run(None)

    return call


def test_computing_a_size(g, device, interrupted):
    x = g.placeholder((-1,))
    exe = g.compile([x], x[: endless(mg.asarray(x.shape[0]))], device=device)
    interrupted(lambda timeout: exe([1, 2], timeout=timeout))
    assert exe([], timeout=PATIENCE).shape == (0,)


def test_waiting_for_a_feed_that_is_a_size(g, device, interrupted):
    n, gate = g.placeholder((), mg.int64), mg.Event(device)
    buffer = mg.Queue(device).command_buffer()
    buffer.wait_for(gate, 1)
    size = g.encode(buffer, {n: 1}, n + 1)
    buffer.commit()
    interrupted(lambda timeout: g.run({n: size}, mg.arange(n), device=device, timeout=timeout))
    gate.signal(1)
    assert g.run({n: size}, mg.arange(n), device=device).tolist() == [0, 1]


def test_a_first_run_with_little_data_and_much_work(g):
    """Such a run must leave the caller's thread free for signal handlers."""
    x, w = g.placeholder((1, 1, 240, 240)), g.placeholder((1, 1, 120, 120))
    specs = {feed: mg.TensorSpec(feed.shape) for feed in (x, w)}
    exe, queue = g.compile(specs, mg.conv2d(x, w), device="cpu"), mg.Queue("cpu")
    feeds = [np.ones(tuple(feed.shape), np.float32) for feed in (x, w)]
    own, everyone = time.thread_time(), time.process_time()
    exe(*feeds, queue=queue)
    assert time.thread_time() - own < (time.process_time() - everyone) / 20


def test_compiling(g, interrupted):
    x = g.placeholder((-1,))
    slope = mg.tanh(x * mg.sin(x))
    for _ in range(40):  # each order has several times the ops of the last, unless x is empty
        (slope,) = mg.gradients(slope.sum(), [x])
    exe = g.compile([x], slope, device="cpu")
    interrupted(lambda timeout: exe(np.ones(3, np.float32), timeout=timeout))
    assert exe([], timeout=PATIENCE).shape == (0,)


def test_a_counted_loop(g, device, interrupted):
    x = g.placeholder((-1,))
    exe = g.compile(
        [x], mg.fori_loop(0, x.shape[0] * 10**12, lambda i, c: c + x.sum(), 1.0), device=device
    )
    interrupted(lambda timeout: exe([1.0], timeout=timeout))
    assert exe([], timeout=PATIENCE) == 1


def test_cancel_stops_a_loop_and_frees_its_queue(g, device):
    x, count = g.placeholder(()), g.variable(0.0)
    exe = g.compile([x], operations=count.assign(endless(x) + 1), device=device)
    running, queued = exe.run_async(1), exe.run_async(0)
    with pytest.raises(TimeoutError):
        running.result(0.05)
    assert running.running() and queued.cancel() and queued.cancelled()
    running.cancel()
    assert not concurrent.futures.wait([running, queued], PATIENCE).not_done
    with pytest.raises(concurrent.futures.CancelledError):
        running.result()
    assert running.done() and count.value == 0
    finished = exe.run_async(-3)
    finished.result(PATIENCE)
    assert not finished.cancel() and count.value == -2


def test_cancelling_a_task_that_wraps_a_future_stops_its_loop(g, device):
    async def wait_briefly():
        x = g.placeholder(())
        future = g.run_async({x: 1}, endless(x), device=device)
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(asyncio.wrap_future(future), 0.05)

    asyncio.run(wait_briefly())
    mg.Queue.default(device).wait(PATIENCE)


def test_cancel_stops_a_command_buffer(g, device):
    x, buffer = g.placeholder(()), mg.Queue(device).command_buffer()
    g.encode(buffer, {x: 1}, endless(x))
    buffer.commit().cancel()
    with pytest.raises(RuntimeError, match="interrupted"):
        buffer.wait(PATIENCE)
