"""When ops on arrays run, what that costs, and what faults, threads and interrupts leave behind."""

import gc
import inspect
import os
import pickle
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import mpsgraph as mg
import mpsgraph.numpy as xp
from mpsgraph._base import cache
from mpsgraph._staging import programs
from mpsgraph.numpy import _recording, _tape


def ones(shape, device):
    return xp.asarray(np.ones(shape, np.float32), device=device)


def test_a_fault_names_its_line_and_spoils_nothing_else(device):
    x = ones(4, device)
    for index in 9, 11:
        before = x + 1
        bad, line = x[xp.asarray([index], device=device)], inspect.currentframe().f_lineno
        derived, after = bad * 2, x * 3
        assert (before.tolist(), after.tolist()) == ([2] * 4, [3] * 4)
        for spoilt in bad, derived, bad:
            with pytest.raises(IndexError, match=f"test_pending_work.py:{line}"):
                spoilt.tolist()


def test_a_view_at_a_bad_position_names_its_line(device):
    x = ones((2, 2), device)
    bad, line = x[x.sum().astype(int)], inspect.currentframe().f_lineno
    with pytest.raises(IndexError, match=f"test_pending_work.py:{line}"):
        bad.tolist()


def test_pending_ops_are_bounded_and_a_loop_repeats_its_program(device, monkeypatch):
    monkeypatch.setattr(_recording.current(), "max_nodes", 50)
    monkeypatch.setattr(_recording.current(), "patience", 2)
    x, compiles, runs = ones(3, device), programs.COUNTS.compiles, programs.COUNTS.runs
    for step in range(300):
        x = np.abs(x * -1) + step
    assert programs.COUNTS.runs - runs > 10
    assert x.tolist() == [1 + sum(range(300))] * 3
    assert programs.COUNTS.compiles - compiles <= 6


def test_a_loop_keeps_its_program_however_large(device, monkeypatch):
    monkeypatch.setattr(cache, "SHARED_BYTES", 1)
    monkeypatch.setattr(cache, "OWN_BYTES", 1)
    x, compiles = ones(5, device), programs.COUNTS.compiles
    for step in range(1, 7):
        assert float((x * step).sum()) == 5 * step
    assert programs.COUNTS.compiles - compiles <= 2


def test_pending_bytes_are_bounded(device, monkeypatch):
    monkeypatch.setattr(_recording.current(), "max_bytes", 100_000)
    total, block = ones(10_000, device), np.arange(10_000, dtype=np.float32)
    for step in range(20):
        total += xp.asarray(block, device=device) if step < 10 else block
        assert len(total._storage.tape.feeds) <= 5
    assert float(total[1]) == 21


def test_data_from_another_thread_counts_as_pending(device, monkeypatch):
    monkeypatch.setattr(_recording.current(), "max_bytes", 100_000)
    total = ones(10_000, device)
    with ThreadPoolExecutor(1) as loader:
        for _ in range(12):
            total += loader.submit(ones, 10_000, device).result()
            assert len(total._storage.tape.feeds) <= 5
    assert float(total[1]) == 13


def test_data_that_is_still_in_use_causes_no_cut(device, monkeypatch):
    monkeypatch.setattr(_recording.current(), "max_bytes", 100_000)
    w = ones(1, device)
    scaled, blocks = w * 2, [ones(10_000, device) for _ in range(4)]
    loss = sum((block * scaled).sum() for block in blocks)
    assert mg.gradients(loss, [w])[0].tolist() == [80_000]


def test_a_stencil_compiles_a_few_times_and_commits_once_a_step(device):
    def relax(u, steps):
        for step in range(steps):
            change = (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2]) / 4 - u[1:-1, 1:-1]
            u[1:-1, 1:-1] += change * (1 - step / 100)
            if np.abs(change).max() < 1e-9:
                break
        return u

    start = np.random.default_rng(0).random((30, 31), np.float32)
    u, compiles, runs = (
        xp.asarray(start, device=device),
        programs.COUNTS.compiles,
        programs.COUNTS.runs,
    )
    np.testing.assert_allclose(relax(u, 20), relax(start, 20), 1e-5)
    assert programs.COUNTS.compiles - compiles <= 4
    assert programs.COUNTS.runs - runs == 20
    if device == "metal" and "STANDIN_LIBRARY" in os.environ:
        from standin import control

        with control.counting() as counted:
            relax(u, 20)
        commits = counted["commits"] - counted["commitAndContinue"]  # B77
        assert (counted["compiles"], commits) == (0, 20)


def test_small_updates_stay_in_a_large_array(device):
    expected = np.ones((1000, 200), np.float32)
    a = xp.asarray(expected, device=device)
    kept, places = a.copy(), set()
    for x in a, expected:
        for i in range(1, 9):
            x[i] = x[i - 1] * 2
            x[xp.asarray([i], device=device)[0] if x is a else i, 1:3] += 1
            assert float(x[i - 1, 0]) == 2 ** (i - 1)
            if x is a:
                places.add(a._storage.data._handle)
    np.testing.assert_array_equal(a, expected)
    assert float(kept.max()) == 1
    assert len(places) == 1 or device == "cuda"


def test_windows_that_overlap_are_not_written_out(device):
    windows = sliding_window_view(ones(1_000_000, device), 3000)  # more than a tensor can hold
    runs = programs.COUNTS.runs
    assert float(windows.mean(-1).min()) == 1
    assert programs.COUNTS.runs == runs + 1
    assert float((windows[:20_000] @ np.ones(3000, np.float32))[-1]) == 3000


def test_jit_does_not_write_them_out_either(device):
    mean = mg.jit(lambda x: sliding_window_view(x, 3000).mean(-1), device=device, whole=True)
    for _ in range(2):
        assert mean(np.ones(1_000_000, np.float32)).min() == 1


def test_memory_goes_with_the_last_reference(device):
    gc.disable()
    try:
        x = ones((4, 4), device)
        results = [x.T[1:] + 1, x[x > 0], x[x[0] > 0][:, 1], np.unique(x), (x * 1j).real, x + 2]
        gone = [weakref.ref(part) for part in (x._storage.data, results[-1]._storage.tape)]
        gone += map(weakref.ref, results)
        del x, results
        assert [reference() for reference in gone] == [None] * len(gone)
    finally:
        gc.enable()


def test_threads_share_pending_arrays(device):
    shared, rows = ones(8, device) * 2, ones((4, 8), device)

    def work(k):
        x = shared
        for _ in range(10):
            x = x + shared
            assert float((x * k).min()) > 0
        rows[k - 1] = x * k
        return x * k

    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(work, range(1, 5)))
    assert xp.stack(results).tolist() == rows.tolist() == [[22 * k] * 8 for k in range(1, 5)]


@pytest.mark.parametrize("width", [2, 100_000])
def test_threads_write_their_own_parts_of_one_array(width):
    counts, interval = ones((4, width), "cpu"), sys.getswitchinterval()

    def work(k):
        for step in range(30):
            counts[k, :2] += 1
            counts[[k], 0] += 1
            np.negative.at(counts[k], [1, 1])  # on the host
            if step % 2:
                assert float(counts[k, 1]) == step + 2

    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(work, range(4)))
    finally:
        sys.setswitchinterval(interval)
    assert counts[:, :2].tolist() == [[61, 31]] * 4


def test_an_interrupt_leaves_the_work_pending(device, monkeypatch):
    def interrupted(*_):
        raise KeyboardInterrupt

    x = ones(100_000, device)
    x[0] += 1
    y = x * 2
    with monkeypatch.context() as patched, pytest.raises(KeyboardInterrupt):
        patched.setattr(_tape.programs, "run", interrupted)
        float(y[0])
    assert (x + y)[:2].tolist() == [6, 3]


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_computes_what_was_pending_or_pickled(device):
    x, sent = ones(4, "cpu") + 1, pickle.dumps(ones(4, device) * 2)
    if (child := os.fork()) == 0:
        try:
            os._exit(int((x * pickle.loads(sent)).sum()))
        finally:
            os._exit(1)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 16
    assert x.tolist() == [2] * 4
