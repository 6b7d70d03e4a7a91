"""Rules of docs/apple-behaviour.md that are about running, and that each rule has its test."""

import os
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import mpsgraph as mg
import workarounds
from standin import control

ROOT = Path(__file__).parents[2]
VALUES = np.arange(6, dtype=np.float32).reshape(2, 3)

UNTESTED = {
    103: "It is advice on hosted runners, which only a run of the workflow can try.",
    138: "A scalar is always one element to MPSGraph, and the stand-in would abort otherwise.",
    142: "It is about hosted runners too.",
    143: "We never ask MPSGraph for normal numbers.",
}

on_the_stand_in = pytest.mark.skipif(not control.is_present(), reason="needs tests/apple/run")
on_metal = pytest.mark.skipif(all(d.kind != "metal" for d in mg.devices()), reason="needs Metal")


def cited_rules():
    """By tests of the product. Those of the stand-in itself do not count."""
    own = re.compile(r"test_(ops_\w+|observed|standin)\.py")
    files = [*ROOT.glob("tests/**/test_*.py"), *ROOT.glob("python/mpsgraph/_check/cases/*.py")]
    text = "\n".join(file.read_text() for file in files if not own.fullmatch(file.name))
    return {int(number) for number in re.findall(r"(?:\bB|[-_\"]b)(\d+)(?![\da-z])", text)}


def test_every_rule_has_a_test_or_a_reason():
    rules_page = (ROOT / "docs" / "apple-behaviour.md").read_text()
    rules_page = re.sub(r"## 6\. Published timings.*?\n## ", "", rules_page, flags=re.DOTALL)
    rules = {int(number) for number in re.findall(r"^\| B(\d+) \|", rules_page, re.MULTILINE)}
    assert len(rules) >= 110
    assert rules - cited_rules() == set(UNTESTED)


def test_every_workaround_can_still_be_taken_out():
    for file, text in workarounds.patched_sources(ROOT).items():
        assert "is_taken_out" in text, file


@pytest.fixture
def double(g, device):
    x = g.placeholder((2, 3))
    return g.compile([x], x * 2, device=device)


def test_a_feed_of_another_shape_or_none_raises_b13_b26(g, double, device):
    with pytest.raises(ValueError, match="extent"):
        double(VALUES.T)
    x = g.placeholder((2, 3), name="needed")
    with pytest.raises((ValueError, KeyError), match="needed"):
        g.run({}, x + 1, device=device)


def test_a_result_buffer_of_another_shape_raises_b32(double, device):
    with pytest.raises(ValueError, match="shape"):
        double(VALUES, out=mg.TensorData.empty((6,), device=device))


def test_sizes_that_are_fed_or_unknown_are_resolved_first_b25_b84(g, device):
    x, rows = g.placeholder((-1, 3)), g.placeholder((), "int32")
    exe = g.compile([x, rows], x.reshape(rows, -1) + 1, device=device)
    assert_array_equal(exe(VALUES, 3), VALUES.reshape(3, 2) + 1)
    assert_array_equal(exe(VALUES[:1], 1), VALUES[:1] + 1)


def test_feeds_keep_their_order_and_may_be_unused_b70_b71_b72(g, device):
    a, unused, b = (g.placeholder((2, 3)) for _ in range(3))
    difference = a - b
    exe = g.compile([a, unused, b], [difference, a, difference], device=device)
    assert_array_equal(exe(VALUES, VALUES, 3 * VALUES), [-2 * VALUES, VALUES, -2 * VALUES])


def test_threads_get_their_own_results_b73_b81_b87(double):
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda i: double(VALUES + i), range(16)))
    assert_array_equal(results, [(VALUES + i) * 2 for i in range(16)])


def test_queues_share_one_nonzero_and_bind_views_b81_b118(g, device):
    x = g.placeholder((6,), mg.bool)
    exe = g.compile([x], mg.flatnonzero(x, size=3, fill_value=-1), device=device)
    masks, rows = (
        np.asarray(mg.TensorData.empty((4, n), kind, device))
        for n, kind in [(6, bool), (3, "int64")]
    )
    masks[:] = np.tri(4, 6, -1)[:, ::-1]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda i: exe(masks[i], out=rows[i], queue=mg.Queue(device)), range(4)))
    assert rows.tolist() == [[-1, -1, -1], [5, -1, -1], [4, 5, -1], [3, 4, 5]]


def test_an_executable_outlives_its_graph_and_orders_its_reads_b75_b76(device):
    g = mg.Graph()
    count = g.variable(np.float32(0))
    exe = g.compile([], count.read(after=count.assign(count + 1)), device=device)
    del g, count
    assert [float(exe()) for _ in range(3)] == [1, 2, 3]


def test_subnormals_are_kept_or_flushed_b42(double):
    tiny = np.full((2, 3), 1e-40, np.float32)
    assert_allclose(double(tiny), tiny, rtol=0, atol=np.finfo(np.float32).smallest_normal)


def kernel(body, cpu=None):
    return mg.Kernel("mine", ["x"], ["y"], body, body, cpu)


def compile_double(g, **options):
    x = g.placeholder((2, 3))
    return g.compile([x], x * 2, device="metal", options=mg.Options(**options))


@on_the_stand_in
@pytest.mark.parametrize(
    ("fault", "complaint"),
    [(control.raised_exception, "no such kernel"), (control.wrong_shape, "disagrees")],
    ids=["exception", "shape"],
)
def test_a_builder_that_fails_raises_b1_b2(g, fault, complaint):
    with fault(), pytest.raises(mg.DeviceError, match=complaint):
        compile_double(g)(VALUES)
    assert_array_equal(compile_double(g)(VALUES), VALUES * 2)


@on_the_stand_in
@pytest.mark.parametrize("fast_math", [False, True])
def test_compilation_is_awaited_and_precise_b46_b80(g, fast_math):
    with control.counting() as counts:
        compile_double(g, fast_math=fast_math)(VALUES)
    has_the_option = float(os.environ.get("STANDIN_MACOS") or 26) >= 26
    assert counts["setWaitForCompilationCompletion:"] == 1
    assert counts["setReducedPrecisionFastMath:"] == (fast_math and has_the_option)


@on_the_stand_in
def test_calls_leave_no_objects_behind_b78_b83(g):
    exe = compile_double(g)

    def alive_after(calls):
        for _ in range(calls):
            exe(VALUES)
        control.drain()
        return control.live_objects().total()

    # The queue's thread may still hold the last call's few objects.
    assert alive_after(70) > alive_after(70) - 20


@on_metal
def test_a_committed_command_buffer_is_refused_b78(g):
    exe, queue = compile_double(g), mg.Queue("metal")
    commands = queue.command_buffer()
    first, second = (mg.CommandBuffer.from_handle(commands.handle, queue) for _ in range(2))
    exe.encode(first, VALUES)
    first.commit().wait()
    with pytest.raises(RuntimeError, match="committed"):
        exe.encode(second, VALUES)
        second.commit().wait()


@pytest.fixture
def private_bytes():
    mg.Device("metal").empty_cache()
    with control.private_storage():
        data = mg.TensorData.empty((7,), "uint8", device="metal")
    yield data
    del data
    mg.Device("metal").empty_cache()


@on_the_stand_in
def test_private_memory_is_reached_by_the_gpu_b93_b105(private_bytes):
    with pytest.raises(BufferError):
        memoryview(private_bytes)
    private_bytes.copy_from(np.arange(7, dtype=np.uint8))
    assert np.asarray(private_bytes).tolist() == list(range(7))


@on_the_stand_in
def test_an_old_gpu_gets_whole_threadgroups_b97_b102(private_bytes):
    with control.old_gpu():
        private_bytes.copy_from(np.arange(7, dtype=np.uint8))
        assert np.asarray(private_bytes).tolist() == list(range(7))


@on_the_stand_in
def test_a_fault_in_a_copy_raises_b79(private_bytes):
    with control.gpu_fault(), pytest.raises(mg.DeviceError):
        np.asarray(private_bytes)


@on_the_stand_in
@pytest.mark.parametrize("earlier_calls", range(3))  # only some encodes swap their buffer
def test_a_fault_in_a_buffer_that_was_swapped_out_raises_b77(g, earlier_calls):
    x = g.placeholder((2, 3))
    exe = g.compile([x], kernel("y[gid] = x[gid];")(x) * 2, device="metal")
    for _ in range(1 + earlier_calls):
        exe(VALUES)
    with control.gpu_fault(), pytest.raises(mg.DeviceError):
        exe(VALUES)


def test_a_kernel_keeps_nan_b100(device):
    found = kernel("y[gid] = x[gid] != x[gid];", lambda x: np.isnan(x).astype(x.dtype))
    assert_array_equal(found(np.float32([1, np.nan]), device=device), [0, 1])


def test_a_kernel_with_many_buffers_and_a_long_table_b98_b99(device):
    names = [f"x{i}" for i in range(29)]
    body = f"y[gid] = {' + '.join(f'{name}[gid]' for name in names)} + x28_shape[15];"
    total = mg.Kernel("total", names, ["y"], body, body, lambda *xs: sum(xs) + 2)
    x = np.ones((1,) * 15 + (2,), np.float32)  # 30 shapes of 16 extents pass 4096 bytes
    assert_array_equal(total(*[x] * 29, device=device), 31 * x)


@on_metal
def test_a_kernel_past_the_limits_is_refused_b98():
    names = [f"x{i}" for i in range(30)]
    with pytest.raises(ValueError, match="buffer"):
        mg.Kernel("many", names, ["y"], "y[gid] = 0;")(*[VALUES] * 30, device="metal")
    with pytest.raises(ValueError, match="threadgroup"):
        kernel("y[gid] = 0;")(VALUES, threadgroup=2048, device="metal")


@on_the_stand_in
def test_a_shape_that_is_not_known_yet_is_no_failure_b132(g):
    with control.nil_shape():
        assert_array_equal(compile_double(g)(VALUES), VALUES * 2)


@on_the_stand_in
def test_a_failure_inside_a_branch_raises_b2(g):
    x, choice = g.placeholder((2, 3)), g.placeholder((), "bool")
    y = mg.cond(choice, lambda v: v * 2, lambda v: v + 1, x)
    with control.wrong_shape(), pytest.raises(mg.DeviceError, match="disagrees"):
        g.compile([x, choice], y, device="metal")(VALUES, True)


@on_metal
def test_float64_is_declined_b14(g):
    x = g.placeholder((2,), "float64")
    with pytest.raises(TypeError, match="Metal has no float64"):
        g.compile([x], x + 1, device="metal")


@on_metal
def test_a_package_is_written_b86(g, tmp_path):
    assert list(compile_double(g).export(tmp_path / "double").iterdir())


@on_metal
def test_attention_scores_past_the_limit_are_refused_b10_b11(g):
    x = g.placeholder((1, 12, 29640, 8))  # as in pytorch/pytorch#149261
    with pytest.raises(ValueError, match="too large"):
        g.compile(
            {x: mg.TensorSpec(x.shape)}, mg.scaled_dot_product_attention(x, x, x), device="metal"
        )


@on_the_stand_in
@pytest.mark.parametrize("keys", [20, 32767])
def test_attention_is_not_fused_where_it_has_been_wrong_b68(g, keys):
    query, key = g.placeholder((1, 1, 16, 2)), g.placeholder((1, 1, keys, 2))
    feeds = {query: np.zeros(query.shape), key: np.ones(key.shape)}
    with control.counting() as counts:
        result = g.run(feeds, mg.scaled_dot_product_attention(query, key, key), device="metal")
    assert_allclose(result, 1, rtol=1e-3)
    assert not [selector for selector in counts if selector.startswith("scaledDotProduct")]


@on_metal
def test_recurrent_gates_past_the_limit_are_refused_b10_b11(g):
    x = g.placeholder((512, 2**14, 1))
    weights = [(np.zeros((192, 1), np.float32), np.zeros((192, 64), np.float32))]
    with pytest.raises(ValueError, match="too large"):
        g.compile({x: mg.TensorSpec(x.shape)}, mg.gru(x, weights), device="metal")


def test_a_native_command_buffer_may_wait_for_its_own_signal(double, device):
    event, commands = mg.Event(device), mg.Queue(device).command_buffer()
    assert bool(commands.handle) == (device != "cpu")
    commands.signal(event, 2)
    commands.wait_for(event, 1)
    result = double.encode(commands, VALUES)
    commands.commit().wait(30)
    assert_array_equal(result, VALUES * 2)
