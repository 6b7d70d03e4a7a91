"""Every way to run, on Graph and on Executable, with each kind of `out` and queue."""

import asyncio
import concurrent.futures

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import mpsgraph as mg

MODES = ["wait", "async", "await", "encode"]
X = np.arange(6, dtype=np.float32).reshape(2, 3)


def perform(mode, on, g, feeds, targets, device, queue=None, **arguments):
    if on == "graph":
        wait, start, encode, positional = g.run, g.run_async, g.encode, (feeds, targets)
        arguments["device"] = device
    else:
        exe = g.compile(list(feeds), targets, device=device)
        wait, start, encode, positional = exe, exe.run_async, exe.encode, feeds.values()
    if mode == "wait":
        return wait(*positional, queue=queue, **arguments)
    if mode == "encode":
        buffer = (queue or mg.Queue.default(device)).command_buffer()
        results = encode(buffer, *positional, **arguments)
        buffer.commit()
        buffer.wait()
        return results
    future = start(*positional, queue=queue, **arguments)
    assert isinstance(future, concurrent.futures.Future)

    async def awaited():
        return await future

    return future.result() if mode == "async" else asyncio.run(awaited())


def unaligned(shape):
    raw = np.zeros(int(np.prod(shape)) * 4 + 1, np.uint8)
    return raw[1:].view(np.float32).reshape(shape)


OUTS = {
    "none": lambda shape, device: None,
    "ndarray": lambda shape, device: np.zeros(shape, np.float32),
    "strided": lambda shape, device: np.zeros((*shape, 2), np.float32)[::-1, ..., 1],
    "unaligned": lambda shape, device: unaligned(shape),
    "data": lambda shape, device: mg.TensorData.empty(shape, mg.float32, device=device).fill(0),
    "host data": lambda shape, device: mg.TensorData(np.zeros(shape, np.float32)),
}


@pytest.mark.parametrize("own_queue", [False, True])
@pytest.mark.parametrize("out_kind", OUTS)
@pytest.mark.parametrize("on", ["graph", "executable"])
@pytest.mark.parametrize("mode", MODES)
def test_table(mode, on, out_kind, own_queue, device, g):
    x = g.placeholder((2, 3))
    outs = [OUTS[out_kind](shape, device) for shape in [(2, 3), (3,)]]
    out = None if out_kind == "none" else outs
    queue = mg.Queue(device) if own_queue else None
    results = perform(mode, on, g, {x: X}, [x * 2, x.sum(axis=0)], device, queue, out=out)
    for result, own, expected in zip(results, outs, [X * 2, X.sum(axis=0)], strict=True):
        assert_array_equal(result if own is None else own, expected)
        assert result.device == device if own is None else result is own


@pytest.mark.parametrize("on", ["graph", "executable"])
@pytest.mark.parametrize("mode", MODES)
def test_results_mirror_the_targets(mode, on, device, g):
    x = g.placeholder((2, 3))
    assert isinstance(perform(mode, on, g, {x: X}, x + 1, device), mg.TensorData)
    assert perform(mode, on, g, {x: X}, [], device) == []
    assert perform(mode, on, g, {x: X}, None, device) is None
    own = np.zeros_like(X)
    named = perform(mode, on, g, {x: X}, {"a": x + 1, "b": -x}, device, out={"b": own})
    assert list(named) == ["a", "b"]
    assert_array_equal(named["a"], X + 1)
    assert_array_equal(own, -X)


def test_targets_that_are_feeds_constants_repeats_or_empty(device, g):
    x, empty = g.placeholder((2, 3)), g.placeholder((0, 3))
    y = x + 1
    targets = [x, g.constant(X), y, y, empty, empty.sum(axis=0), mg.ones(2)]
    expected = [X, X, X + 1, X + 1, X[:0], np.zeros(3), np.ones(2)]
    feed = X.copy()
    results = g.run({x: feed, empty: X[:0]}, targets, device=device)
    feed[:] = -1
    for result, value in zip(results, expected, strict=True):
        assert_array_equal(result, value)
    results[2].fill(0)
    assert_array_equal(results[3], X + 1)


@pytest.mark.parametrize("resident", [False, True])
@pytest.mark.parametrize("side", [4, 256])
def test_out_may_be_a_feed(side, resident, device, g):  # B74
    x = g.placeholder((side, side))
    start = np.arange(side * side, dtype=np.float32).reshape(side, side)
    both = mg.TensorData(start, device=device, copy=True) if resident else start.copy()
    g.run({x: both}, x.T + x[::-1], out=both, device=device)
    assert_array_equal(both, start.T + start[::-1])


def test_out_may_overlap_part_of_a_feed(device, g):
    x = g.placeholder((100,))
    memory = np.arange(101, dtype=np.float32)
    g.run({x: memory[:-1]}, x * 2, out=memory[1:], device=device)
    assert_array_equal(memory[1:], np.arange(100) * 2)


def test_outs_may_interleave_but_not_coincide(device, g):
    x = g.placeholder((3,))
    memory = np.zeros(6, np.float32)
    g.run({x: X[1]}, [x + 1, -x], out=[memory[::2], memory[1::2]], device=device)
    assert_array_equal(memory, [4, -3, 5, -4, 6, -5])
    with pytest.raises(ValueError, match="share memory"):
        g.run({x: X[1]}, [x + 1, -x], out=[memory[:3], memory[2:5]], device=device)


@pytest.mark.parametrize(
    ("bad", "error", "message"),
    [
        (np.zeros((3, 2), np.float32), ValueError, r"\(3, 2\).*\(2, 3\)"),
        (np.zeros((2, 3), np.int32), TypeError, "int32.*float32"),
        (np.zeros((2, 3)), TypeError, "float64"),
        (np.zeros((2, 3), ">f4"), TypeError, "byte order"),
        (np.broadcast_to(np.float32(0), (2, 3)), ValueError, "read-only"),
        (np.ma.zeros((2, 3), np.float32), TypeError, "masked"),
        ([[0.0] * 3] * 2, TypeError, "writable array"),
    ],
)
def test_a_wrong_out_raises_before_anything_is_written(bad, error, message, device, g):
    x = g.placeholder((2, 3))
    good = np.zeros_like(X)
    with pytest.raises(error, match=message):
        g.run({x: X}, [x + 1, x + 2], out=[good, bad], device=device)
    assert not good.any()


def test_out_must_mirror_the_targets(g):
    x = g.placeholder((2, 3))
    with pytest.raises(ValueError, match="1 arrays for 2 targets"):
        g.run({x: X}, [x, -x], out=[X.copy()])
    with pytest.raises(TypeError, match="list"):
        g.run({x: X}, [x, -x], out=X.copy())
    with pytest.raises(ValueError, match="'c'"):
        g.run({x: X}, {"a": x}, out={"c": X.copy()})
