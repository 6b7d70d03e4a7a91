"""Threads, forks, exits, interrupts, failed allocations and sheer size."""

import os
import subprocess
import sys
import textwrap

import pytest

import mpsgraph as mg

PRELUDE = """
import functools, os, signal, sys, threading, warnings
import numpy as np
import mpsgraph as mg

warnings.simplefilter("ignore", DeprecationWarning)  # of fork
device = sys.argv[1]
g = mg.Graph()
x = g.placeholder((-1,))
double = g.compile([x], x * 2, device=device)
ones = np.ones(4, np.float32)

def endless():
    return g.compile([x], mg.while_loop(lambda v: v[0] > 0, lambda v: v + 1, x), device=device)

def exit_code_of(child):
    if (pid := os.fork()) == 0:
        child()
        os._exit(0)
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
"""


def run_script(script, device):
    """Runs it in a new process, which must end well and print no error."""
    command = [sys.executable, "-c", PRELUDE + textwrap.dedent(script), device]
    ended = subprocess.run(command, capture_output=True, text=True, timeout=200)
    assert (ended.returncode, ended.stderr) == (0, "")
    return ended.stdout


def test_after_a_fork_the_cpu_works_and_a_gpu_names_spawn(device):  # B82
    script = """
        count = g.variable(0)
        step = g.compile([x], x + 1, operations=count.assign(count + 1), device="cpu")
        large, gate = np.ones(1 << 20, np.float32), mg.Event("cpu")
        double(ones), step.run_async(large).result()
        pending = g.run_async({x: ones}, x + 1, device="cpu", wait_for=(gate, 1))

        def child():
            assert np.asarray(step(large)).min() == 2
            assert np.asarray(step.run_async(ones).result()).min() == 2
            assert count.value == 3
            assert "forked" in str(pending.exception())
            assert mg.devices() == ["cpu"]
            for use in (lambda: double(ones), lambda: mg.Queue(device)) if device != "cpu" else ():
                try:
                    use()
                except mg.DeviceError as error:
                    assert "spawn" in str(error)
                else:
                    raise AssertionError("it ran")

        print(exit_code_of(child))
        gate.signal(1)
        print(pending.result().tolist(), count.value)
    """
    assert run_script(script, device) == "0\n[2.0, 2.0, 2.0, 2.0] 1\n"


def test_a_fork_during_the_first_compile():
    script = """
        import time

        def child():
            signal.alarm(20)
            assert g.run({x: ones}, mg.tanh(x * 0).sum(), device=device).tolist() == 0

        def forks_after(delay):
            signal.alarm(40)
            threading.Thread(target=lambda: double(ones), daemon=True).start()
            time.sleep(delay)
            assert exit_code_of(child) == 0

        print({exit_code_of(functools.partial(forks_after, n * 2e-5)) for n in range(60)})
    """
    assert run_script(script, "cpu") == "{0}\n"


def test_a_fork_while_other_threads_run():
    script = """
        def work():
            while True:
                g.run_async({x: np.ones(1 << 16, np.float32)}, x + 1, device=device).result()

        def child():
            assert g.run({x: ones}, x * 3, device=device).tolist() == [3] * 4
            assert double.run_async(ones).result().tolist() == [2] * 4

        for _ in range(2):
            threading.Thread(target=work, daemon=True).start()
        print({exit_code_of(child) for _ in range(10)})
    """
    assert run_script(script, "cpu") == "{0}\n"


def test_exit_with_work_pending_is_quiet(device):
    script = """
        large = np.ones(1 << 18, np.float32)
        endless().run_async(ones, queue=mg.Queue(device)).add_done_callback(print)
        double.run_async(ones, queue=mg.Queue(device), wait_for=(mg.Event(device), 1))
        double.encode(mg.Queue(device).command_buffer(), ones)
        threading.Thread(target=mg.Event(device).wait, args=[1], daemon=True).start()
        for _ in range(50):
            double.run_async(large)
        print("end")
    """
    assert run_script(script, device) == "end\n"


def test_exit_while_a_daemon_thread_runs_is_quiet():
    script = """
        def work():
            while True:
                double(large), started.set()

        large, started, loop = np.ones(1 << 20, np.float32), threading.Event(), endless()
        loop(-ones)
        looping = functools.partial(loop, ones, queue=mg.Queue(device))
        threading.Thread(target=looping, daemon=True).start()
        threading.Thread(target=work, daemon=True).start()
        print(started.wait())
    """
    assert run_script(script, "cpu") == "True\n"


def test_ctrl_c_interrupts_every_wait(device):
    script = """
        signal.signal(signal.SIGINT, signal.default_int_handler)
        queue, gate, loop = mg.Queue(device), mg.Event(device), endless()
        loop(-ones), double(ones)
        future = double.run_async(ones, queue=queue, wait_for=(gate, 1))
        buffer = queue.command_buffer()
        result = double.encode(buffer, ones)
        buffer.commit()
        waits = [future.result, buffer.wait, queue.wait, result.wait, lambda: np.asarray(result)]
        waits += [lambda: gate.wait(1), lambda: double(ones, queue=queue), lambda: loop(ones)]
        for wait in waits:
            try:
                threading.Timer(0.03, os.kill, [os.getpid(), signal.SIGINT]).start()
                wait()
            except KeyboardInterrupt:
                print(end=".")
        gate.signal(1)
        print(double(result).tolist())
    """
    assert run_script(script, device) == "........[4.0, 4.0, 4.0, 4.0]\n"


def test_a_failed_allocation_raises_and_work_goes_on(device, g):
    with pytest.raises(MemoryError):
        mg.Buffer(2**50, device=device)
    assert float(g.run({}, g.variable(1.0) + 1, device=device)) == 2


@pytest.mark.skipif(sys.platform != "linux", reason="RLIMIT_AS is Linux's")
@pytest.mark.skipif("ASAN_OPTIONS" in os.environ, reason="AddressSanitizer reserves all addresses")
def test_running_out_of_memory_in_a_run():
    script = """
        import resource

        table = x[:, None] * x
        programs = [g.compile([x], y, device=device) for y in (table, (table @ table).sum())]
        programs[1].run_async(ones).result()
        pages = int(open("/proc/self/statm").read().split()[0])
        resource.setrlimit(resource.RLIMIT_AS, (pages * resource.getpagesize() + (1 << 29), -1))
        for exe in programs:
            try:
                exe(np.ones(20_000, np.float32))
            except MemoryError:
                print(np.asarray(exe(ones)).sum())
    """
    assert run_script(script, "cpu") == "16.0\n64.0\n"


def test_a_graph_100_000_nodes_deep():
    script = """
        def work():
            graph = mg.Graph()
            y = start = graph.placeholder((4,))
            for _ in range(100_000):
                y = y + start
            print(graph.run({start: ones}, y, device=device).tolist()[0])

        threading.stack_size(512 << 10)  # a Mac's, for threads but the first
        threading.Thread(target=work).start()
    """
    assert run_script(script, "cpu") == "100001.0\n"


@pytest.mark.skipif("ASAN_OPTIONS" in os.environ, reason="AddressSanitizer holds freed memory")
def test_memory_levels_off_over_a_million_calls_and_10_000_shapes():
    script = """
        import resource

        def peak_megabytes():
            peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
            return peak / (1 << 20 if sys.platform == "darwin" else 1 << 10)

        def work(calls, sizes):
            for _ in range(calls):
                np.asarray(double(ones))
            for size in sizes:
                double.run_async(source[:size]).result()

        warnings.simplefilter("ignore", mg.RecompileWarning)
        source = np.ones(10_000, np.float32)
        work(10_000, range(0, 10_000, 10))
        before = peak_megabytes()
        work(1_000_000, range(10_000))
        print(peak_megabytes() - before)
    """
    assert float(run_script(script, "cpu")) < 4


def test_importing_is_light():
    script = """
        mg.Graph().run({}, mg.ones(2) @ mg.ones(2))
        slow = {"asyncio", "ml_dtypes", "onnx", "safetensors"}
        print(sorted(slow & set(sys.modules)))
    """
    assert run_script(script, "cpu") == "[]\n"


def test_the_namespace_lists_exports_and_pickles_its_names():
    script = """
        import pickle

        assert {"lstm", "fft", "Kernel"} <= set(dir(mg))
        assert pickle.loads(pickle.dumps(mg.lstm)) is mg.ops.recurrent.lstm
        names = {}
        exec("from mpsgraph import *", names)
        print(names["einsum"] is mg.einsum, names["linalg"].__name__, hasattr(mg, "no_such_op"))
    """
    assert run_script(script, "cpu") == "True mpsgraph.linalg False\n"
