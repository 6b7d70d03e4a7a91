"""A checkpoint holds one step, loads whole or not at all, and needs little memory."""

import contextlib
import gc
import json
import os
import pickle
import signal
import subprocess
import sys
import textwrap
import threading
import weakref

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
    interrupted, reads = threading.Event(), []
    fill = files._fill

    def slow_fill(*args):
        reads.append(threading.current_thread())
        if len(reads) == {"checking": 2, "storing": 6}[moment]:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
            interrupted.wait(60)
        fill(*args)

    monkeypatch.setattr(checkpoints, "_KEPT_BYTES", 0)
    monkeypatch.setattr(files, "_fill", slow_fill)
    with pytest.raises(KeyboardInterrupt):
        g.load_variables(tmp_path / "file")
    interrupted.set()
    assert {v.value[0] for v in variables} == {moment == "storing"}
    reads[0].join()
    assert {v.value[0] for v in variables} == {moment == "storing"}


@contextlib.contextmanager
def handling_a_signal_soon(handler):
    before = signal.signal(signal.SIGUSR1, lambda *_: handler())
    timer = threading.Timer(0.1, signal.pthread_kill, [threading.get_ident(), signal.SIGUSR1])
    timer.start()
    try:
        yield
    finally:
        timer.join()
        signal.signal(signal.SIGUSR1, before)


@pytest.mark.parametrize("waiting", ["save", "pickle", "read", "write", "export"])
def test_a_signal_handler_can_train_and_save(g, device, tmp_path, waiting):
    if waiting == "export" and device != "metal":
        pytest.skip("only Metal exports")
    w, gate = g.variable(0.0, name="w"), mg.Event(device)
    step, exe = g.compile([], operations=w.assign(w + 1), device=device), g.compile([], w + 0)
    step.run_async(wait_for=(gate, 1))

    def handler():
        gate.signal(1)
        step(timeout=30)
        g.save_variables(tmp_path / "last")

    with handling_a_signal_soon(handler):
        {
            "save": lambda: g.save_variables(tmp_path / "file"),
            "pickle": lambda: pickle.dumps(exe),
            "read": lambda: w.value,
            "write": lambda: setattr(w, "value", 1),
            "export": lambda: exe.export(tmp_path / "model"),
        }[waiting]()
    assert safetensors.numpy.load_file(tmp_path / "last")["w"] == 2


def test_ctrl_c_ends_a_save_to_a_pipe_that_nobody_reads(g, tmp_path):
    g.variable(np.zeros(1 << 20, np.float32))
    os.mkfifo(pipe := tmp_path / "pipe")
    reader = os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)
    with pytest.raises(KeyboardInterrupt), handling_a_signal_soon(raise_interrupt):
        g.save_variables(pipe)
    os.close(reader)


def raise_interrupt():
    raise KeyboardInterrupt


FORKING = """
    import os, sys, threading
    import numpy as np
    import mpsgraph as mg

    g = mg.Graph()
    variables = [g.variable(np.zeros(200_000, np.float32)) for _ in range(16)]
    step = g.compile([], operations=[v.assign(v + 1) for v in variables], device="cpu")
    g.save_variables(sys.argv[1])

    def train():
        while True:
            step()
            g.load_variables(sys.argv[1])

    step()
    threading.Thread(target=train, daemon=True).start()
    for _ in range(30):
        if not (child := os.fork()):
            os._exit(len({x for v in variables for x in v.value[[0, -1]]}))
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), end="", flush=True)
"""


def test_a_forked_process_has_one_step(tmp_path):
    command = [sys.executable, "-c", textwrap.dedent(FORKING), tmp_path / "file"]
    assert subprocess.run(command, capture_output=True, text=True).stdout == "1" * 30


SAVING_AT_EXIT = """
    import atexit, sys

    atexit.register(lambda: g.save_variables(sys.argv[1]))  # so it runs after the package's own
    import mpsgraph as mg

    g, device = mg.Graph(), sys.argv[2]
    w = g.variable(7.0, name="w")
    g.run_async({}, g.constant(1.0), device=device, wait_for=(mg.Event(device), 1))
    g.run_async(operations=w.assign(w + 1), device=device)
"""


def test_the_runs_that_an_exit_drops_leave_the_variables_to_be_saved(device, tmp_path):
    script = textwrap.dedent(SAVING_AT_EXIT)
    subprocess.run([sys.executable, "-c", script, tmp_path / "file", device], check=True)
    assert safetensors.numpy.load_file(tmp_path / "file")["w"] == 7


@pytest.mark.parametrize("failing", ["load", "save", "future"])
def test_a_failure_does_not_keep_the_model(device, tmp_path, failing):
    def fail():
        g = mg.Graph()
        w, i = g.variable([1.0], name="__metadata__"), g.placeholder((), mg.int64)
        with contextlib.suppress(OSError, ValueError, IndexError):
            {
                "load": lambda: g.load_variables(tmp_path / "missing"),
                "save": lambda: g.save_variables(tmp_path / "file"),
                "future": lambda: g.run_async({i: 5}, w[i], device=device).result(),
            }[failing]()
            pytest.fail("it did not raise")
        mg.Graph().run_async({}, mg.zeros(()), device=device).result()  # the first is settled now
        return weakref.ref(g)

    gc.disable()
    try:
        assert fail()() is None
    finally:
        gc.enable()


def test_a_shape_of_a_million_axes_is_refused_at_once(g, tmp_path):
    header = json.dumps({"w": {"dtype": "F32", "shape": [0] + [9] * 10**6, "data_offsets": [0, 0]}})
    (tmp_path / "file").write_bytes(len(header).to_bytes(8, "little") + header.encode())
    with pytest.raises(ValueError, match="damaged"):
        g.load_variables(tmp_path / "file", strict=False)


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
