"""Variables are swapped or written in place, and their assignments stay all or nothing."""

import os
import threading
import warnings

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import mpsgraph as mg

START = np.arange(4 * 256 * 8, dtype=np.float32).reshape(4, 256, 8)


@pytest.fixture
def control(device):
    found = pytest.importorskip("standin.control")
    if device != "metal" or not found.is_present():
        pytest.skip("needs tests/apple/run")
    return found


def set_rows(x, at, rows):
    x = x.copy()
    x[:, at] = rows
    return x


def twice_named(at):
    return mg.stack([at, at + 1, at])


def written_if_odd(x, at):
    return mg.cond(at % 2 == 1, lambda: x.at[2, at].add(1).at[1, 3].set(-1), lambda: x)


def numpy_if_odd(x, at):
    x = x.copy()
    if at % 2:
        x[2, at] += 1
        x[1, 3] = -1
    return x


def window(rows):
    return lambda x, at: mg.dynamic_update_slice(x, -x[:, :rows], (0, at, 0))


WRITES = {
    "row": (window(1), lambda x, at: set_rows(x, at, -x[:, 0])),
    "rows": (window(3), lambda x, at: set_rows(x, slice(at, at + 3), -x[:, :3])),
    "at": (lambda x, at: x.at[:, at].set(-1), lambda x, at: set_rows(x, at, -1)),
    "at_rows": (
        lambda x, at: x.at[:, at + mg.arange(2)].set(-x[:, :2]),
        lambda x, at: set_rows(x, [at, at + 1], -x[:, :2]),
    ),
    "fixed": (lambda x, at: x.at[:, 7].set(at), lambda x, at: set_rows(x, 7, at)),
    "twice_named": (
        lambda x, at: x.at[:, twice_named(at)].add(1),
        lambda x, at: set_rows(x, [at, at + 1], x[:, at : at + 2] + [[2], [1]]),
    ),
    "two_writes": (
        lambda x, at: window(1)(window(3)(x, at), at + 1),
        lambda x, at: set_rows(x, slice(at, at + 3), -x[:, [0, 0, 2]]),
    ),
    "cond": (written_if_odd, numpy_if_odd),
    "whole": (lambda x, at: x + at, lambda x, at: x + at),
}


def cache_step(g, write, device, is_checked_early=False):
    """`step(at, index)` writes, and reads the new value. It fails if `index` is out of range."""
    cache, count = g.variable(START), g.variable(0)
    at, index = g.placeholder((), mg.int32), g.placeholder((), mg.int32)
    early = g.constant([0, 0], mg.int32)[index] if is_checked_early else 0
    updates = [cache.assign(write(cache, at + early)), count.assign(count + 1)]
    sums = cache.read(after=updates[0]).sum(axis=(1, 2))
    target = sums[0] if is_checked_early else sums[index]
    return cache, count, g.compile([at, index], target, operations=updates, device=device)


@pytest.mark.parametrize(
    ("name", "is_checked_early"), [*((name, False) for name in WRITES), ("two_writes", True)]
)
def test_a_write_takes_effect_unless_its_run_fails(name, is_checked_early, device, g):
    write, numpy_write = WRITES[name]
    cache, count, step = cache_step(g, write, device, is_checked_early)
    runs = [step.run_async(at, index) for at, index in [(5, 0), (9, 4), (6, 0), (5, 0)]]
    assert [type(run.exception()) for run in runs].count(IndexError) == 1
    expected = numpy_write(numpy_write(numpy_write(START, 5), 6), 5)
    assert float(runs[-1].result()) == expected[0].sum()
    step.profile(11, 0)
    assert_array_equal(cache.value, expected)
    assert count.value == 3


@pytest.mark.parametrize("name", [name for name in WRITES if name != "whole"])
def test_a_small_write_passes_over_no_variable(name, control, g):
    _, _, step = cache_step(g, WRITES[name][0], "metal")
    with control.counting() as counts:
        step(5, 0)
    made = {op: nbytes for op, nbytes in counts.items() if op.startswith("bytes_of_")}
    large = {op for op, nbytes in made.items() if nbytes >= START.nbytes}
    assert all("reshape" in op or "placeholder" in op for op in large), large
    assert counts["bytes_blitted"] == 0


def test_a_training_step_copies_no_variable(control, g):
    x, labels = g.placeholder((4, 64)), g.placeholder((4,), mg.int32)
    weights = [g.variable(np.eye(64, 128)), g.variable(np.zeros(128))]
    loss = mg.cross_entropy(mg.dropout(x, 0.1) @ weights[0] + weights[1], labels)
    updates = mg.optim.Adam(0.1).minimize(loss, weights)
    step = g.compile([x, labels], loss, operations=updates, device="metal")
    feeds = [mg.TensorData(a, device="metal") for a in (np.eye(4, 64, 1, "f"), np.int32([0] * 4))]
    first = float(step(*feeds))
    step(*feeds)
    with control.counting() as counts:
        assert float(step(*feeds)) < first
    assert counts["bytes_blitted"] == counts["dispatches"] == counts["new_buffers"] == 0


def test_the_old_value_can_be_read_beside_the_new(device, g):
    cache, other = g.variable(START), g.variable(START * 0)
    update = cache.assign(cache.at[0, 0].set(-1))
    new = cache.read(after=update)
    old, both = g.run({}, [cache, new + cache], operations=other.assign(cache), device=device)
    assert_array_equal([old, other.value], [START, START])
    assert_array_equal(both, START + cache.value)
    assert cache.value.sum() == START.sum() - 36


def test_a_write_in_a_branch_in_a_loop_is_made_in_place(device, g, capfd):
    x = g.placeholder(START.shape)
    y = mg.fori_loop(0, 4, lambda at, x: written_if_odd(x, at), x)
    exe = g.compile([x], y, device=device, options=mg.Options(verbose=True))
    assert_array_equal(exe(START), numpy_if_odd(numpy_if_odd(START, 1), 3))
    lowered = capfd.readouterr().err.split("lowered:")[1]
    assert "put(" in lowered and "scatter" not in lowered


def stalled_after_its_write(g, device):
    cache, turns = g.variable(START), g.placeholder((), mg.int32)
    update = cache.assign(window(3)(cache, turns * 0 + 5))
    first = cache.read(after=update)[0, 5, 0].astype(mg.int32)
    end = mg.while_loop(lambda n: n != turns, lambda n: (n + 1) % 9, first)
    return cache, g.compile([turns], end, device=device)


def test_a_stopped_run_takes_its_write_back(device, g):
    cache, step = stalled_after_its_write(g, device)
    step(1)
    cache.value = START
    with pytest.raises(TimeoutError):
        step(-1, timeout=0.1)
    assert_array_equal(cache.value, START)


def test_a_forked_process_has_no_write_of_an_unfinished_run(g):
    cache, step = stalled_after_its_write(g, "cpu")
    step(1)
    cache.value = START
    future = step.run_async(-1)
    threading.Event().wait(0.05)
    with warnings.catch_warnings(action="ignore"):
        if (child := os.fork()) == 0:
            os._exit(int(not np.array_equal(cache.value, START)))
    future.cancel()
    assert os.waitpid(child, 0)[1] == 0


@pytest.mark.parametrize("name", ["rows", "whole"])
@pytest.mark.parametrize("position", range(5))
def test_a_fault_of_the_gpu_undoes_its_run_and_those_that_built_on_it(name, position, control, g):
    write, numpy_write = WRITES[name]
    cache, count, step = cache_step(g, write, "metal")
    step(3, 0)
    with control.gpu_fault(after=position):
        with control.paused_gpu():
            runs = [step.run_async(at, 0) for at in range(4, 10)]
        passed = [run.exception() for run in runs].count(None)
    assert passed < 6 and all(isinstance(run.exception(), mg.DeviceError) for run in runs[passed:])
    step(20, 0)
    expected = START
    for at in [*range(3, 4 + passed), 20]:
        expected = numpy_write(expected, at)
    assert_array_equal(cache.value, expected)
    assert count.value == 2 + passed


def test_a_recorded_run_assigns_only_at_its_commit(device, g):
    cache, count, step = cache_step(g, window(1), device)
    dropped, buffer = (mg.Queue(device).command_buffer() for _ in range(2))
    _ = dropped.handle, buffer.handle  # Metal now records their runs at once
    step.encode(dropped, 6, 0)
    del dropped
    g.encode(buffer, operations=count.assign(7))
    step(5, 0)
    buffer.commit().wait()
    assert_array_equal(cache.value, WRITES["row"][1](START, 5))
    assert count.value == 7


def test_a_dropped_command_buffer_keeps_the_memory_that_its_start_may_write(control, g):
    x = g.placeholder((999,))
    fill, ones = g.compile([x], x + 1, device="metal"), np.ones(999, np.float32)
    queue = mg.Queue("metal")
    fill(ones)
    for _ in range(3):  # encoding commits in some turns only (B77)
        with control.paused_gpu():
            dropped = queue.command_buffer()
            assert dropped.handle
            fill.encode(dropped, ones)
            del dropped
            others = [mg.TensorData(ones, device="metal", copy=True) for _ in range(4)]
        control.drain()
        assert_array_equal(others, [ones] * 4)
