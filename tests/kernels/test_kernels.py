"""Custom kernels, and the example that uses one."""

import pickle
import runpy

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage

import mpsgraph as mg
from examples import image_filter

X = np.arange(12, dtype=np.float32).reshape(3, 4)
DTYPES = [
    "bool",
    "int8",
    "uint16",
    "int32",
    "uint64",
    "float16",
    "bfloat16",
    "float32",
    "complex64",
]


def kernel(inputs, outputs, body, cpu, **options):
    return mg.Kernel("mine", inputs.split(), outputs.split(), body, body, cpu, **options)


def axpy():
    return kernel("x y", "z", "z[gid] = z_type(a * x[gid] + y[gid]);", lambda x, y, a: a * x + y)


def test_compiles_once_per_type_and_prepares_once_per_shape(device):
    k = axpy()
    for x in (X, X, X[:2], X.reshape(2, 3, 2), X.astype(np.float16)):
        for a in (2.0, -0.5):
            assert_array_equal(k(x, x, a=a, device=device), a * x + x, strict=True)
    assert k.cache_info() == (0 if device == "cpu" else 2, 4)
    assert "const device half* x [[buffer(0)]]" in k.sources["metal"]
    assert ("__global__" if device == "cuda" else "kernel void") in k.source


def test_the_metal_compiler_runs_once(device):
    control = pytest.importorskip("standin.control")
    if device != "metal" or not control.is_present():
        return pytest.skip("only the stand-in counts compiles")
    k = kernel("x", "y", "y[gid] = x[gid] + 41;", None)
    with control.counting() as used:
        for size in range(1, 5):
            g = mg.Graph()
            x = g.placeholder((size,))
            assert_array_equal(g.run({x: np.ones(size)}, k(x), device=device), [42] * size)
    assert used["newLibraryWithSource:options:error:"] == 1


def test_is_a_node_with_unknown_extents(g, device):
    body = """
    float sum = 0;
    for (int i = 0; i < x_shape[1]; ++i) sum += x[gid * x_shape[1] + i];
    sums[gid] = sum * scale;
    counts[gid] = x_size + x_ndim;
    """
    k = kernel(
        "x", "sums counts", body, lambda x, scale: (x.sum(1) * scale, np.full(len(x), x.size + 2))
    )
    x, scale = g.placeholder((-1, -1)), g.placeholder(())
    specs = [mg.TensorSpec(x.shape[:1]), mg.TensorSpec(x.shape[:1], mg.int32)]
    sums, counts = k(x + 1, scale=scale, out_specs=specs, grid=x.shape[0])
    exe = g.compile([x, scale], [sums - 1, counts], device=device)
    assert "kernel mine" in str(exe.profile(X, 3))
    for value in (X, X.T, X[:0], X[:, :0]):
        results = exe(value, 3)
        assert_array_equal(results[0], (value + 1).sum(1) * 3 - 1)
        assert_array_equal(results[1], [value.size + 2] * len(value))


def test_unknown_rank_constants_and_loops(g, device):
    k, x = axpy(), g.placeholder(None)
    assert_array_equal(g.run({x: X}, k(x, X, a=2.0), device=device), 3 * X)
    looped = mg.fori_loop(0, 3, lambda _, y: k(y, y, a=1.0), g.constant(X))
    assert_array_equal(g.run({}, looped, device=device), 8 * X)


def test_a_grid_of_two_axes_with_a_threadgroup_and_a_header(device):
    body = "y[gid.x * x_shape[0] + gid.y] = twice(x[gid.y * x_shape[1] + gid.x]) + offset;"
    header = "inline float twice(float v) { return 2 * v; }"
    headers = {"metal_header": header, "cuda_header": header}
    k = kernel("offset x", "y", body, lambda offset, x: 2 * x.T + offset, **headers)
    options = {"out_specs": mg.TensorSpec((4, 3)), "grid": (4, 3), "threadgroup": (3, 2)}
    assert_array_equal(k(5, X, device=device, **options), 2 * X.T + 5)


def test_threads_of_a_group_share_memory(device):
    k = mg.Kernel(
        "reverse_fours",
        ["x"],
        ["y"],
        metal="""
        threadgroup float tile[4];
        tile[thread_index_in_threadgroup] = x[gid];
        threadgroup_barrier(mem_flags::mem_threadgroup);
        y[gid] = tile[3 - thread_position_in_threadgroup];""",
        cuda="""
        __shared__ float tile[4];
        tile[threadIdx.x] = x[gid];
        __syncthreads();
        y[gid] = tile[3 - threadIdx.x];""",
        cpu=lambda x: x[:, ::-1],
    )
    assert_array_equal(k(X, threadgroup=4, device=device), X[:, ::-1])


def test_without_inputs(device):
    k = kernel("", "y", "y[gid] = gid;", lambda y: np.copyto(y, np.arange(y.size)))
    assert_array_equal(k(out_specs=mg.TensorSpec(5, mg.int64), device=device), np.arange(5))


def test_every_way_to_run(device):
    k, queue, gate = axpy(), mg.Queue(device), mg.Event(device)
    data, out = mg.TensorData(X, device=device, copy=True), np.zeros_like(X)
    assert k(data, data, a=1.0).device == device
    future = k.run_async(data, X, a=2.0, out=data, queue=queue, wait_for=(gate, 1))
    commands = queue.command_buffer()
    k.encode(commands, k.encode(commands, data, X, a=2.0), X, a=2.0, out=out)
    commands.commit()
    assert not future.done()
    gate.signal(1)
    commands.wait()
    assert future.result() is data
    assert_array_equal(out, 15 * X)


def test_a_compile_error_names_the_users_line(device, tmp_path):
    if device == "cpu":
        return pytest.skip("nothing is compiled")
    script = tmp_path / 'it"s \\ mine.py'
    script.write_text(
        'import mpsgraph as mg\nBODY = """\nfloat fine = x[gid];\ny[gid] = mistake;\n"""\n\n'
        'k = mg.Kernel("bad", ["x"], ["y"], metal=BODY, cuda=BODY)\n'
    )
    with pytest.raises(ValueError, match=r"mine\.py[:(]4\b.*mistake"):
        runpy.run_path(str(script))["k"](X, device=device)


def test_the_cpu_functions_own_exception_reaches_the_caller():
    class Refusal(Exception):
        pass

    def refuse(x):
        raise Refusal(x.sum())

    k = mg.Kernel("refuse", ["x"], ["y"], cpu=refuse)
    with pytest.raises(Refusal, match="66") as caught:
        k(X, device="cpu")
    assert caught.traceback[-1].name == "refuse"
    assert isinstance(k.run_async(X, device="cpu").exception(), Refusal)
    leave = mg.Kernel("leave", ["x"], ["y"], cpu=lambda x: exit(1))
    assert isinstance(leave.run_async(X, device="cpu").exception(), RuntimeError)
    assert_array_equal(mg.Kernel("negate", ["x"], ["y"], cpu=np.negative)(X, device="cpu"), -X)


@pytest.mark.parametrize(
    ("function", "error", "message"),
    [
        (lambda x: x[0], ValueError, r"shape \(4,\)"),
        (lambda x: x * 1j, TypeError, "complex"),
        (lambda x: None, TypeError, "NoneType"),
    ],
)
def test_the_cpu_functions_result_is_checked(function, error, message):
    with pytest.raises(error, match=message):
        mg.Kernel("wrong", ["x"], ["y"], cpu=function)(X, device="cpu")


def test_a_missing_body_raises(device):
    bodies = {"metal": "", "cuda": "", "cpu": np.copy}
    del bodies[device]
    with pytest.raises(NotImplementedError, match=f"'partial'.*no {device}= body"):
        mg.Kernel("partial", ["x"], ["y"], **bodies)(X, device=device)


@pytest.mark.parametrize(
    "names", ["x x", "x) {", "é", "1x", "gid", "float", "device", "x x_shape", "mg_table", "y"]
)
def test_bad_names_are_refused(names):
    with pytest.raises(ValueError, match="kernel 'mine'"):
        kernel(names, "y", "", None)


def test_bad_calls_raise(device):
    k = axpy()
    for error, message, inputs, options in [
        (TypeError, "takes the inputs", [X], {}),
        (TypeError, "takes the inputs", [X, X, X], {}),
        (TypeError, "neither an input nor a scalar", [X, X], {"b": X}),
        (ValueError, "identifier", [X, X], {"a;": 1}),
        (ValueError, "grid", [X, X], {"grid": -1}),
        (ValueError, "grid", [X, X], {"grid": (1, 1, 1, 1)}),
        (ValueError, "threadgroup", [X, X], {"threadgroup": 0}),
        (ValueError, "1024 threads", [X, X], {"threadgroup": (64, 64)}),
        (ValueError, "2 out_specs", [X, X], {"out_specs": [mg.TensorSpec(1)] * 2}),
        (ValueError, "read-only", [X, X], {"out": np.broadcast_to(X, X.shape)}),
    ]:
        with pytest.raises(error, match=message):
            k(*inputs, a=1.0, device=device, **options)


def test_too_many_buffers_for_metal(g, device):
    names, x = " ".join(f"x{i}" for i in range(30)), g.placeholder(X.shape)
    y = kernel(names, "y", "y[gid] = x29[gid];", lambda *inputs: inputs[29])(*[x] * 30)
    exe = g.compile([x], y, device=device)
    assert "at most 30 buffers" in exe.check("metal")[0]
    if device == "metal":
        with pytest.raises(ValueError, match="30 buffers at most, not 31"):
            exe(X)
    else:
        assert_array_equal(exe(X), X)


def test_what_cannot_hold_a_kernel_says_so(g, tmp_path):
    x = g.placeholder((3, 4))
    y = mg.Kernel("numpy_only", ["x"], ["y"], cpu=np.copy)(x)
    with pytest.raises(ValueError, match=r"numpy_only.*has no gradient"):
        mg.gradients(y.sum(), [x])
    exe = g.compile([x], y, device="cpu")
    (obstacle,) = exe.check("metal")
    assert "numpy_only" in obstacle and "no metal= body" in obstacle
    assert g.compile([x], axpy()(x, x, a=1), device="cpu").check("metal") == []
    exports = [exe.export] if any(device.kind == "metal" for device in mg.devices()) else []
    for attempt in (exe.save, *exports, lambda _: pickle.dumps(exe)):
        with pytest.raises(ValueError, match="custom kernel"):
            attempt(tmp_path / "model.mpsgraphpackage")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("shape", [(), (3,), (2, 3, 4), (2, 0)])
def test_pack_on_every_axis(shape, device):
    inputs = list(np.random.default_rng(0).random((3, *shape), np.float32))
    for axis in range(-len(shape) - 1, len(shape) + 1):
        packed = mg.kernels.pack(inputs, axis, device=device)
        assert_array_equal(packed, np.stack(inputs, axis), strict=True)


@pytest.mark.parametrize("dtype", DTYPES)
def test_pack_of_every_type(dtype, device):
    inputs = [(X + i).astype(mg.DType(dtype).dtype) for i in range(3)]
    packed = mg.kernels.pack([mg.TensorData(x, device=device) for x in inputs], 1)
    assert (packed.dtype, packed.device) == (dtype, device)
    assert bytes(packed) == np.stack(inputs, 1).tobytes()


@pytest.mark.parametrize("count", [29, 28 * 28 + 1])
def test_pack_of_more_inputs_than_metal_binds(count, device):
    inputs = [X + i for i in range(count)]
    assert_array_equal(mg.kernels.pack(inputs, 1, device=device), np.stack(inputs, 1))


def test_pack_in_a_graph_checks_unknown_extents(g, device):
    a, b = g.placeholder((-1, 4)), g.placeholder((3, -1), mg.int8)
    exe = g.compile([a, b], mg.kernels.pack([a, b] * 15, -1), device=device)
    assert exe.check("metal") == []
    assert_array_equal(exe(X, X.astype(np.int8)), np.stack([X] * 30, -1), strict=True)
    with pytest.raises(ValueError, match="pack"):
        exe(X[:2], X.astype(np.int8))


def test_pack_refuses_what_stack_does():
    for inputs, axis in [([], 0), ([X, X[:1]], 0), ([X], 3), ([X], -4)]:
        with pytest.raises(ValueError, match="pack"):
            mg.kernels.pack(inputs, axis, device="cpu")


def test_the_image_filter_example(device):
    frames = np.random.default_rng(0).random((5, 9, 11, 3), np.float32)
    blurred = list(image_filter.blur_frames(frames, radius=2, device=device))
    expected = ndimage.uniform_filter(frames, (1, 5, 5, 1), mode="nearest")
    assert_allclose(blurred, expected, rtol=1e-5)
