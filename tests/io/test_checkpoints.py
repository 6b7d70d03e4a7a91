"""A checkpoint holds one step, loads whole or not at all, and needs little memory."""

import contextlib
import pickle
import subprocess
import sys
import textwrap
import threading

import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy

import mpsgraph as mg
from mpsgraph._io import checkpoints, files


@contextlib.contextmanager
def training(g, device):
    """Another thread adds 1 to every variable, again and again."""
    variables = [g.variable(np.zeros(1000, np.float32)) for _ in range(8)]
    step = g.compile([], operations=[v.assign(v + 1) for v in variables], device=device)
    stop = threading.Event()

    def train():
        while not stop.is_set():
            step()

    step()
    thread = threading.Thread(target=train)
    thread.start()
    try:
        yield step
    finally:
        stop.set()
        thread.join()


def steps_in(arrays):
    return np.unique(np.concatenate(list(arrays))).size


def test_every_way_of_saving_sees_one_step(g, device, tmp_path):
    path = tmp_path / "file"
    with training(g, device) as step:
        for _ in range(10):
            g.save_variables(path)
            assert steps_in(safetensors.numpy.load_file(path).values()) == 1
            step.save(path)
            for copy in (mg.load(path, "cpu"), pickle.loads(pickle.dumps(step))):
                assert steps_in(v.value for v in copy.variables.values()) == 1


def test_no_step_lands_in_the_middle_of_a_load(g, device, tmp_path):
    with training(g, device):
        g.save_variables(tmp_path / "file")
        for _ in range(10):
            g.load_variables(tmp_path / "file")
    assert steps_in(v.value for v in g.variables.values()) == 1


@pytest.mark.parametrize("moment", ["checking", "storing"])
def test_ctrl_c_in_a_load_leaves_all_or_nothing(g, tmp_path, monkeypatch, moment):
    variables = [g.variable(np.ones(4, np.float32)) for _ in range(4)]
    g.save_variables(tmp_path / "file")
    for variable in variables:
        variable.value = 0
    reached, interrupted, reads = threading.Event(), threading.Event(), []
    fill = files._fill

    def slow_fill(*args):
        reads.append(threading.current_thread())
        if len(reads) == {"checking": 2, "storing": 6}[moment]:
            reached.set()
            interrupted.wait(60)
        fill(*args)

    def interrupted_wait(future):
        reached.wait(60)
        raise KeyboardInterrupt

    monkeypatch.setattr(checkpoints, "_KEPT_BYTES", 0)
    monkeypatch.setattr(files, "_fill", slow_fill)
    monkeypatch.setattr("concurrent.futures.Future.result", interrupted_wait)
    with pytest.raises(KeyboardInterrupt):
        g.load_variables(tmp_path / "file")
    interrupted.set()
    assert {v.value[0] for v in variables} == {moment == "storing"}
    reads[0].join()
    assert {v.value[0] for v in variables} == {moment == "storing"}


@pytest.mark.parametrize(
    ("dtype", "value"),
    [
        ("float16", np.float32(1e5)),
        ("bfloat16", np.float64(1e300)),
        ("float32", np.float64(-1e39)),
        ("complex64", np.complex128(complex(np.inf, 1e39))),
        ("float16", np.int64(70_000)),
        ("float16", ml_dtypes.bfloat16(1e10)),
        ("int8", np.int32(128)),
    ],
)
def test_a_value_that_overflows_its_variable_is_refused(g, tmp_path, dtype, value):
    source = mg.Graph()
    source.variable(7, name="first")
    source.variable(value, value.dtype, name="second")
    source.save_variables(tmp_path / "file")
    first, _ = g.variable(0, name="first"), g.variable(0, dtype, name="second")
    with pytest.raises(ValueError, match=r"'second'.*does not fit"):
        g.load_variables(tmp_path / "file")
    assert first.value == 0


def test_infinities_and_nan_load_into_a_narrower_type(g, tmp_path):
    values = np.array([np.inf, -np.inf, np.nan, 1e-30])
    safetensors.numpy.save_file({"w": values}, tmp_path / "file")
    w = g.variable(np.zeros(4), mg.float16, name="w")
    g.load_variables(tmp_path / "file")
    np.testing.assert_array_equal(w.value, [np.inf, -np.inf, np.nan, 0])


def test_tensors_of_many_parts_keep_their_values(g, device, tmp_path, monkeypatch):
    monkeypatch.setattr(files, "_PART_BYTES", 40)
    monkeypatch.setattr(checkpoints, "_KEPT_BYTES", 0)
    values = np.arange(33, dtype=np.float32).reshape(3, 11)
    w = g.variable(values, name="")
    exe = g.compile([], w + values, device=device)
    exe()
    exe.save(tmp_path / "model")
    np.testing.assert_array_equal(mg.load(tmp_path / "model", device)(), 2 * values)
    g.save_variables(tmp_path / "file")
    w.value = 0
    g.load_variables(tmp_path / "file")
    np.testing.assert_array_equal(w.value, values)


SHORT_OF_MEMORY = """
    import resource, sys
    import mpsgraph as mg

    def allow(megabytes):
        used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + (megabytes << 20), resource.RLIM_INFINITY))

    g = mg.Graph()
    exe = g.compile([], g.variable(1.0, shape=(50_000_000,)).sum(), device="cpu")
    allow(100)
    exe.save(sys.argv[1])
    try:
        mg.load(sys.argv[1], "cpu")
    except MemoryError:
        allow(300)
        print(len(mg.load(sys.argv[1], "cpu").variables))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the limit")
def test_a_save_needs_no_copy_and_a_shortage_is_a_memory_error(tmp_path):
    command = [sys.executable, "-c", textwrap.dedent(SHORT_OF_MEMORY), tmp_path / "model"]
    assert subprocess.run(command, capture_output=True, text=True).stdout == "1\n"
