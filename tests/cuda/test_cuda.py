"""What only the CUDA backend has: replays, staging, TF32, the disk cache and PyTorch's memory."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import mpsgraph as mg
from mpsgraph._check.cases import sample

pytestmark = pytest.mark.skipif(
    not any(device.kind == "cuda" for device in mg.devices()), reason="needs an NVIDIA GPU"
)


@pytest.fixture
def torch():
    import torch

    if not torch.cuda.is_available():
        pytest.skip("needs PyTorch built for CUDA")
    return torch


def layers(xp, x, w, reads_x_throughout):
    y = x + 1
    for _ in range(6):
        y = xp.tanh(y @ w) + (x if reads_x_throughout else 0)
    return y


def compile_layers(w, reads_x_throughout):
    g = mg.Graph()
    x = g.placeholder((8, 16))
    return g.compile([x], layers(mg, x, w, reads_x_throughout), device="cuda")


@pytest.mark.parametrize("reads_x_throughout", [False, True])
def test_replays_follow_their_bindings(reads_x_throughout):
    w = sample((16, 16), low=-0.3, high=0.3)
    exe = compile_layers(w, reads_x_throughout)
    inputs = [sample((8, 16), seed=i) for i in range(20)]
    resident = [mg.TensorData(x, device="cuda") for x in inputs]
    for i in [0, 0, 0, 1, 0, 1, 1, 2, *range(20), *range(20), 0, 0, 0]:
        expected = layers(np, inputs[i], w, reads_x_throughout)
        np.testing.assert_allclose(exe(resident[i]), expected, atol=1e-4)


def test_queues_on_several_threads_share_a_plan():
    w = sample((16, 16), low=-0.3, high=0.3)
    exe = compile_layers(w, reads_x_throughout=True)

    def work(seed):
        queue, x = mg.Queue("cuda"), sample((8, 16), seed=seed)
        for _ in range(20):
            np.testing.assert_allclose(exe(x, queue=queue), layers(np, x, w, True), atol=1e-4)

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(work, range(4)))


def test_unaligned_memory_of_pytorch_is_read_and_written(torch, g):
    x = g.placeholder((64, 64))
    exe = g.compile([x], [x * 2, x @ x], device="cuda")
    memory = torch.randint(-3, 4, (3, 4099), device="cuda").float()
    feed, *outs = [row[1:4097].view(64, 64) for row in memory]
    edges = memory[:, [0, 4097]].clone()
    exe(feed, out=outs)
    assert torch.equal(outs[0], feed * 2)
    assert torch.equal(outs[1], feed @ feed)
    assert torch.equal(memory[:, [0, 4097]], edges)


def test_results_cross_to_pytorch_without_a_copy(torch, g):
    x = g.placeholder((1 << 20,))
    exe = g.compile([x], x + 1, device="cuda")
    stream = torch.cuda.Stream()
    with torch.cuda.stream(stream):
        source = torch.arange(1 << 20, device="cuda", dtype=torch.float32)
        result = exe(source, queue=mg.Queue.from_handle(stream.cuda_stream, "cuda"))
        shared = torch.from_dlpack(result)
        assert shared.data_ptr() == result.buffer.handle
        assert torch.equal(shared, source + 1)


@pytest.mark.parametrize("fast_math", [False, True])
def test_tf32_is_used_only_with_fast_math(fast_math, g):
    # TF32 keeps ten bits, so it takes each of these for 1.
    image = np.full((8, 64, 16, 16), 1 + 2**-13, np.float32)
    x = g.placeholder(image.shape)
    targets = [
        x.reshape(-1, 64) @ np.ones((64, 64), np.float32),
        mg.conv2d(x, np.ones((64, 64, 2, 2), np.float32)) / 4,
    ]
    exe = g.compile([x], targets, device="cuda", options=mg.Options(fast_math=fast_math))
    for result in exe(image):
        np.testing.assert_array_equal(result, 64 if fast_math else 64 + 2**-7)


def test_float_scatters_round_once(g):
    table, rows, weights = g.placeholder((5, 8)), sample((5000,), "int32", 0, 5), sample((5000, 8))
    (gradient,) = mg.gradients((mg.take(table, rows, axis=0) * weights).sum(), [table])
    expected = np.zeros((5, 8))
    np.add.at(expected, rows, weights)
    result = g.run({table: np.zeros((5, 8))}, gradient, device="cuda")
    np.testing.assert_array_equal(result, expected.astype(np.float32))


def test_profile_times_each_launch():
    profile = compile_layers(sample((16, 16)), False).profile(sample((8, 16)))
    assert sum("matmul" in step.label for step in profile.steps) == 6
    assert all(step.seconds > 0 for step in profile.steps)


def test_disk_cache_is_reused_and_survives_damage(tmp_path):
    program = """
import numpy as np, mpsgraph as mg
g = mg.Graph()
x = g.placeholder((2,))
assert np.asarray(g.run({x: [1, 2]}, x * 3, device="cuda")).tolist() == [3, 6]
"""

    def run_program():
        environment = {**os.environ, "MPSGRAPH_CACHE_DIR": str(tmp_path)}
        subprocess.run([sys.executable, "-c", program], env=environment, check=True)

    run_program()
    (file,) = (tmp_path / "cuda").iterdir()
    whole, inode = file.read_bytes(), file.stat().st_ino
    run_program()
    assert file.stat().st_ino == inode
    file.write_bytes(whole[:-5])
    run_program()
    assert len(file.read_bytes()) == len(whole)


def test_a_fault_on_the_gpu_raises_device_error():
    # A fault spoils the context for good, so it gets a process of its own.
    program = """
import numpy as np, mpsgraph as mg, pytest
kernel = mg.Kernel("halt", ["x"], ["y"], cuda="__trap();")
with pytest.raises(mg.DeviceError, match="CUDA"):
    np.asarray(kernel(mg.TensorData(np.ones(4, np.float32), device="cuda")))
"""
    subprocess.run([sys.executable, "-c", program], check=True, timeout=60)


def test_wrong_handles_are_refused():
    with pytest.raises(ValueError, match="per-thread"):
        mg.Queue.from_handle(2, "cuda")
    with pytest.raises(ValueError, match="not an address"):
        mg.Buffer.from_handle(np.zeros(4).ctypes.data, 32, "cuda")
    legacy = mg.Queue.from_handle(1, "cuda")
    exe = compile_layers(np.zeros((16, 16), np.float32), False)
    assert not np.asarray(exe(sample((8, 16)), queue=legacy)).any()


def test_a_custom_kernel_takes_memory_off_its_item_size(g):
    whole = mg.TensorData(b"\0" + np.float32([1, 2]).tobytes(), device="cuda").buffer
    odd = mg.Buffer.from_handle(whole.handle + 1, 8, "cuda", owner=whole)
    kernel = mg.Kernel("add", ["x"], ["y"], cuda="y[0] = x[0] + x[1]; y[1] = 0;")
    assert kernel(mg.TensorData(odd, dtype=mg.float32)).tolist() == [3, 0]


def test_a_custom_kernel_takes_doubles():
    kernel = mg.Kernel("parts", ["x", "z"], ["y"], cuda="y[gid] = x[gid] + z[gid].x - z[gid].y;")
    x = mg.TensorData(np.array([1.0]), dtype=mg.float64, device="cuda")
    z = mg.TensorData(np.array([2**-40 + 2**-41 * 1j]), dtype=mg.complex128, device="cuda")
    assert kernel(x, z).tolist() == [1 + 2**-41]


def test_a_feed_waits_for_the_stream_of_its_producer(torch, g):
    x = g.placeholder((4,))
    exe, source = g.compile([x], x + 1, device="cuda"), torch.zeros(4, device="cuda")
    exe(source)
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(50_000_000)
        assert exe(source.fill_(1)).tolist() == [2] * 4


def test_allocations_do_not_spoil_a_capture_of_pytorch(torch):
    graph, count = torch.cuda.CUDAGraph(), torch.zeros(1, device="cuda")
    with torch.cuda.graph(graph):
        count += 1
        mg.Device("cuda").empty_cache()
        mg.TensorData.empty(1 << 20, device="cuda")
        mg.Device("cuda").empty_cache()
    graph.replay()
    assert count.item() == 1


def test_a_forked_child_may_drop_what_the_parent_made():
    program = """
import gc, os, numpy as np, mpsgraph as mg
g = mg.Graph()
x = g.placeholder((4, 4))
exe, queue = g.compile([x], x @ np.eye(4) + 1, device="cuda"), mg.Queue("cuda")
result = exe(np.zeros((4, 4)), queue=queue).wait()
if os.fork() == 0:
    del g, x, exe, queue, result
    gc.collect()
    os._exit(0)
assert os.wait()[1] == 0 and np.asarray(exe(result)).min() == 2
"""
    subprocess.run([sys.executable, "-c", program], check=True, timeout=60)


def test_compiling_leaves_signal_handlers_alone():
    program = """
import ctypes, threading, mpsgraph as mg

def handler_and_flags():
    action = ctypes.create_string_buffer(152)  # a struct sigaction
    ctypes.CDLL(None).sigaction(2, None, action)
    return action[:8], action[136:140]

g, seen = mg.Graph(), {handler_and_flags()}
x = g.placeholder((2,))
thread = threading.Thread(target=lambda: print(g.run({x: [1, 2]}, x * 3, device="cuda").tolist()))
thread.start()
while thread.is_alive():
    seen.add(handler_and_flags())
print(len(seen | {handler_and_flags()}))
"""
    environment = {**os.environ, "MPSGRAPH_CACHE_DIR": ""}
    printed = subprocess.check_output([sys.executable, "-c", program], env=environment, timeout=60)
    assert printed == b"[3.0, 6.0]\n1\n"


def test_ctrl_c_ends_a_long_compilation():
    program = """
import os, signal, threading, time, numpy as np, mpsgraph as mg, pytest
data = mg.TensorData(np.ones(2, np.float32), device="cuda")
endless = "float v = x[0];" + "v = tanf(v) + powf(v, x[1]);" * 50_000 + "y[0] = v;"
threading.Timer(1, os.kill, (os.getpid(), signal.SIGINT)).start()
with pytest.raises(KeyboardInterrupt):
    mg.Kernel("slow", ["x"], ["y"], cuda=endless)(data)
time.sleep(1)
with pytest.raises(ChildProcessError):
    os.waitpid(-1, os.WNOHANG)
assert mg.Kernel("quick", ["x"], ["y"], cuda="y[0] = y[1] = x[0] * 2;")(data).tolist() == [2, 2]
"""
    subprocess.run([sys.executable, "-c", program], check=True, timeout=60)


def test_writes_to_variables_replay_as_one_graph_and_a_fault_undoes_them():
    g = mg.Graph()
    row, at, pick = g.placeholder((1, 64)), g.placeholder((), mg.int64), g.placeholder((), mg.int64)
    caches, x, updates = [g.variable(0.0, mg.float32, shape=(256, 64)) for _ in range(3)], row, []
    for cache in caches:
        updates.append(cache.assign(mg.dynamic_update_slice(cache, x, (at, 0))))
        x = cache.read(after=updates[-1]).max(0, keepdims=True) + 1
    step = g.compile([row, at, pick], x[0][pick], operations=updates, device="cuda")
    for turn in range(40):
        assert float(step(np.full((1, 64), turn, np.float32), turn, 5)) == turn + 3
        with pytest.raises(IndexError):
            float(step(np.full((1, 64), 1000, np.float32), turn, 64))
    for depth, cache in enumerate(caches):
        np.testing.assert_array_equal(cache.value[:41, 7], [*range(depth, 40 + depth), 0])
