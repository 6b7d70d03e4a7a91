"""Types, rounding, extreme values, empty inputs and seeds."""

import itertools
import pickle
import warnings

import numpy as np
import onnxruntime
import pytest
import scipy.special

import mpsgraph as mg
import mpsgraph.onnx
import onnx
from mpsgraph._check.cases import sample
from onnx import helper, numpy_helper

onnxruntime.set_default_logger_severity(4)
f16, f32, i32, i64 = np.float16, np.float32, np.int32, np.int64


def model_of(nodes, x, opset=23, shape=None, **constants):
    """A model from `x` to `y`."""
    header = f'<ir_version: 10, opset_import: ["": {opset}]>'
    model = onnx.parser.parse_model(f"{header} g (float x) => (float y) {{ {nodes} }}")
    code = helper.np_dtype_to_tensor_dtype(x.dtype)
    model.graph.input[0].CopyFrom(helper.make_tensor_value_info("x", code, shape or x.shape))
    model.graph.output[0].ClearField("type")
    for name, value in constants.items():
        model.graph.initializer.append(numpy_helper.from_array(np.asarray(value), name))
    return model


def run(nodes, x, device="cpu", **settings):
    return mpsgraph.onnx.load(model_of(nodes, x, **settings), device).run(None, {"x": x})[0]


def theirs(model, x):
    return onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"x": x})[0]


def standard(x, axes, eps):
    centred = x - x.mean(axes, keepdims=True)
    return centred / np.sqrt((centred**2).mean(axes, keepdims=True) + eps)


def attention(x):
    return scipy.special.softmax(x @ x.swapaxes(2, 3) / np.sqrt(x.shape[3]), -1) @ x


def norms(x, *kernel):
    windows = np.lib.stride_tricks.sliding_window_view(x, kernel, (2, 3))
    return np.sqrt((windows**2).sum((4, 5)))


EPS = float(f32(1e-5))
# Each maps a (2, 2, 3, 5) input, with two ones and two zeros, as its reference does.
FORMULAS = {
    "InstanceNormalization(x, one, zero)": lambda x: standard(x, (2, 3), EPS),
    "GroupNormalization<num_groups=1>(x, one, zero)": lambda x: standard(x, (1, 2, 3), EPS),
    "MeanVarianceNormalization(x)": lambda x: (
        (x - x.mean((0, 2, 3), keepdims=True)) / (x.std((0, 2, 3), keepdims=True) + 1e-9)
    ),
    "LayerNormalization(x, unit)": lambda x: standard(x, 3, EPS),
    "RMSNormalization(x, unit)": lambda x: x / np.sqrt((x**2).mean(3, keepdims=True) + EPS),
    "LpNormalization(x)": lambda x: x / np.linalg.norm(x, axis=3, keepdims=True),
    "ReduceL2<keepdims=0>(x)": lambda x: np.linalg.norm(x.ravel()),
    "ReduceLogSum<keepdims=0>(x)": lambda x: np.log(x.sum()),
    "GlobalLpPool(x)": lambda x: norms(x, 3, 5),
    "LpPool<kernel_shape=[2, 3]>(x)": lambda x: norms(x, 2, 3),
    "Mean(x, x, x)": lambda x: x,
    "LRN<size=1, alpha=1.0, beta=0.5>(x)": lambda x: x / np.sqrt(1 + x**2),
}
IN_FLOAT64 = FORMULAS | {
    "Attention(x, x, x)": attention,
    "Pow(x, x)": lambda x: x**x,
    "AveragePool<kernel_shape=[2, 1], dilations=[2, 1]>(x)": lambda x: x[:, :, ::2].mean(
        2, keepdims=True
    ),
    'Resize<mode="linear", axes=[2]>(x, , , two)': lambda x: (
        0.75 * x[:, :, ::2] + 0.25 * x[:, :, 1:2]
    ),
    "HannWindow<output_datatype=11>(seven)": lambda x: np.hanning(8)[:7],
    "Range(third, unit, third)": lambda x: np.arange(1, 3) / 3,
}


def run_formula(node, x, device):
    one, zero, unit = np.ones(2, x.dtype), np.zeros(2, x.dtype), np.ones((), x.dtype)
    others = {"two": [2], "seven": 7, "third": 1 / 3}
    return run(f"y = {node}", x, device, one=one, zero=zero, unit=unit, **others)


@pytest.mark.parametrize("node", IN_FLOAT64)
def test_float64_keeps_its_digits(node):
    x = np.random.default_rng(0).uniform(0.5, 2, (2, 2, 3, 5))
    result = run_formula(node, x, "cpu")
    expected = IN_FLOAT64[node](x)
    assert result.dtype == np.float64
    np.testing.assert_allclose(
        result[: len(expected)] if "Range" in node else result, expected, 1e-13, 1e-14
    )


@pytest.mark.parametrize("node", FORMULAS)
def test_a_large_mean_or_size_does_not_spoil_a_finite_result(device, node):
    noise = np.random.default_rng(0).uniform(1, 2, (2, 2, 3, 5))
    scale = 1e38 if node.startswith(("Mean(", "ReduceLogSum")) else 1e25
    session = None
    for x in (f32(noise + 1e4), f32(noise * scale)):
        constants = {"one": f32([1, 1]), "zero": f32([0, 0]), "unit": f32(1)}
        session = session or mpsgraph.onnx.load(model_of(f"y = {node}", x, **constants), device)
        expected = FORMULAS[node](x.astype(float))
        np.testing.assert_allclose(session.run(None, {"x": x})[0], expected, 1e-5, 1e-5)


MANY = 70_000
EXACT = {
    "whole power": ("y = Pow(x, p)", i64([4097, -3]), {"p": f32([2, 3])}, [4097**2, -27]),
    "odd power": ("y = Pow(x, p)", f32([-1, 0]), {"p": 2**24 + 1}, [-1, 0]),
    "mean of integers": ("y = ReduceMean(x)", i64([2**62 + 1, 2**62 + 4]), {}, [2**62 + 2]),
    "negative mean": ("y = ReduceMean(x)", i32([-7, 2]), {}, [-2]),
    "scaled product": ("y = Gemm<alpha=3.0>(x, x)", i32([[4097]]), {}, [[3 * 4097**2]]),
    "zero point": (
        "y = DequantizeLinear(x, s, z)",
        i32([2**24 + 1]),
        {"s": f32(1), "z": i32(2**24)},
        [1],
    ),
    "quantised zeros": ("q, y, z = DynamicQuantizeLinear(x)", f32([0, 0]), {}, 1),
    "16-bit mean": ("y = Mean(x, x)", f16([60000]), {}, [60000]),
    "16-bit sum": ("n = Neg(x) y = Sum(x, x, n)", f16([60000]), {}, [60000]),
    "16-bit product": ("y = Gemm<alpha=0.25>(x, x)", f16([[256]]), {}, [[16384]]),
    "16-bit softmax": ("y = Softmax(x)", np.zeros(2**16, f16), {}, np.full(2**16, 2.0**-16)),
    "16-bit loss": (
        "y = NegativeLogLikelihoodLoss<ignore_index=1>(x, t)",
        np.full((MANY, 1), -2, f16),
        {"t": np.zeros(MANY, i64)},
        2,
    ),
}


@pytest.mark.parametrize("name", EXACT)
def test_integers_and_counts_are_exact(device, name):
    nodes, x, constants, expected = EXACT[name]
    np.testing.assert_array_equal(run(nodes, x, device, **constants), expected)


def test_fractions_of_wide_integers_are_found_in_float64():
    n = 2**24 + 1
    assert run("y = Pow(x, p)", i64([n * n, n * n - 1]), p=f32(0.5)).tolist() == [n, n - 1]
    assert run("y = ReduceL2(x)", i32([3 * n, 4 * n])).tolist() == [5 * n]
    resized = run('y = Resize<mode="linear">(x, , , s)', i32([n, n + 4]), s=[4])
    assert resized.tolist() == [n, n + 1, n + 3, n + 4]


@pytest.mark.parametrize(
    "coordinates",
    ["asymmetric", "half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners"],
)
def test_the_nearest_sample_is_onnx_runtimes(coordinates):
    x = np.arange(40 * 46 * 21, dtype=f32).reshape(40, 46, 21)
    for rounding, (operands, s) in itertools.product(
        ["floor", "ceil", "round_prefer_floor", "round_prefer_ceil"],
        [(", s", f32([0.2, 0.7, 1.1])), (", s", f32([0.6, 1.3, 1 / 3])), (", , s", [12, 14, 49])],
    ):
        settings = f'coordinate_transformation_mode="{coordinates}", nearest_mode="{rounding}"'
        nodes = f"y = Resize<{settings}>(x, {operands})"
        np.testing.assert_array_equal(run(nodes, x, s=s), theirs(model_of(nodes, x, s=s), x))


@pytest.mark.parametrize(
    ("nodes", "constants"),
    [
        (
            'y = Resize<coordinate_transformation_mode="asymmetric", nearest_mode="floor">(x, , s)',
            {"s": f32([1, 1, 0.7, 0.6])},
        ),
        ('y = Resize<mode="linear">(x, , s)', {"s": f32([1, 1, 0.7, 0.6])}),
        ('y = AveragePool<kernel_shape=[3, 2], strides=[2, 2], auto_pad="SAME_UPPER">(x)', {}),
        ("y = LpPool<kernel_shape=[3, 2], strides=[2, 2], p=3>(x)", {}),
        (
            "n = Shape<start=3>(x) s = Mul(n, k) y = Slice(x, s, e, a, a)",
            {"k": [-2], "e": [-999], "a": [-1]},
        ),
        ("y = GroupNormalization<num_groups=1>(x, s, s)", {"s": f32([1, 2])}),
        ("y = LRN<size=3>(x)", {}),
    ],
)
def test_unknown_extents_give_what_known_ones_do(nodes, constants):
    x = sample((1, 2, 10, 45))
    model = model_of(nodes, x, shape=["N", 2, "H", "W"], **constants)
    result = mpsgraph.onnx.load(model, "cpu").compile()(x)[0]
    np.testing.assert_allclose(np.asarray(result), theirs(model, x), 1e-4, 1e-4)


@pytest.mark.parametrize("size", [2, 3, 4, 8])
def test_local_response_follows_the_specification(size, device):
    """ONNX Runtime takes only odd sizes."""
    x = sample((2, 5, 2, 3))
    squares = np.pad(x**2, [(0, 0), ((size - 1) // 2, size // 2), (0, 0), (0, 0)])
    sums = np.lib.stride_tricks.sliding_window_view(squares, size, 1).sum(-1)
    result = run(f"y = LRN<size={size}, alpha=3.0, bias=2.0>(x)", x, device)
    np.testing.assert_allclose(result, x / (2 + 3 / size * sums) ** 0.75, 1e-5)


def test_a_range_of_floats_has_onnx_runtimes_length():
    for limit, step in [(0.3, 0.1), (1, 0.1), (0.7, 0.1), (-0.9, -0.3), (1.5, 0.5), (-1, 0.3)]:
        x, constants = np.array(limit, f32), {"a": f32(0), "d": f32(step)}
        expected = theirs(model_of("y = Range(a, x, d)", x, **constants), x)
        np.testing.assert_allclose(run("y = Range(a, x, d)", x, **constants), expected, 1e-6)


@pytest.mark.parametrize(
    "node",
    [
        *(node for node in IN_FLOAT64 if not node.startswith(("Reduce", "Hann", "Range"))),
        "Resize(x, , , sizes)",
        "Reshape(x, flat)",
        "Hardmax<axis=0>(x)",
        "Conv(x, w)",
        "ConvTranspose(x, w)",
        "MaxPool<kernel_shape=[2, 2]>(x)",
        "BatchNormalization(x, one, zero, zero, one)",
        "ArgMax<axis=1>(x)",
        "TopK(x, two)",
    ],
)
def test_an_empty_batch_gives_an_empty_result(node):
    constants = {"one": f32([1, 1]), "zero": f32([0, 0]), "unit": f32(1), "two": [2]}
    constants |= {"flat": [0, -1], "w": sample((2, 2, 2, 2))}
    nodes = f"y{', i' * node.startswith('TopK')} = {node}"
    empty, full = (
        run(nodes, np.ones((n, 2, 3, 5), f32), sizes=[n, 2, 4, 4], **constants) for n in (0, 1)
    )
    assert empty.shape == (0, *full.shape[1:])


def test_a_recurrent_layer_takes_no_steps():
    weights = {"w": sample((1, 2, 3)), "r": sample((1, 2, 2))}
    assert run("y = RNN<hidden_size=2>(x, w, r)", np.ones((0, 4, 3), f32), **weights).shape == (
        0,
        1,
        4,
        2,
    )


@pytest.mark.parametrize("bad", ["Gather(x, nine)", "Reshape(x, nine)", "Gather(few, nine)"])
def test_a_body_that_never_runs_raises_nothing(device, bad):
    constants = {"nine": [9], "few": f32([1]), "zero": f32(0)}
    start = "t = ReduceMin<keepdims=0>(x) c = Less(t, zero) n = Cast<to=7>(c)"
    turn = "b (int64 i, bool go, float[1] v) => (bool on, float[1] w"
    for nodes, expected in [
        (
            f"y = If(c) <then_branch = t () => (float[1] a) {{ a = {bad} }}, "
            f"else_branch = e () => (float[1] b) {{ b = Neg(x) }}>",
            [-5],
        ),
        (f"y = Loop(n, , x) <body = {turn}) {{ on = Identity(go) w = {bad} }}>", [5]),
        (
            f"z, y = Loop(n, , x) <body = {turn}, float[1] s) "
            f"{{ on = Identity(go) w = Neg(v) s = {bad} }}>",
            [],
        ),
    ]:
        assert run(f"{start} {nodes}", f32([5]), device, **constants).ravel().tolist() == expected


@pytest.mark.parametrize(
    "draw",
    ["RandomNormalLike<seed=%s.0>(x)", "Bernoulli<seed=%s.0>(x)", "Dropout<seed=%s>(x, , on)"],
)
def test_a_seed_gives_every_session_the_same_runs(draw):
    x = np.full(200, 0.25, f32)

    def runs(seed, compiled=False):
        session = mpsgraph.onnx.load(model_of(f"y = {draw % seed}", x, on=True), "cpu")
        exe = session.compile() if compiled else lambda x: session.run(None, {"x": x})
        return [np.asarray(exe(x)[0]).tolist() for _ in range(2)]

    first = runs(1)
    assert first == runs(1) == runs(1, compiled=True)
    assert first[0] != first[1] and first[0] != runs(2)[0]
    assert abs(np.mean(first) - (0 if "Normal" in draw else 0.25)) < 0.15


def test_seeded_draws_differ_between_the_turns_of_a_loop():
    nodes = """y = Loop(x, "") <body = b (int64 i, bool go) => (bool on, float[2] u)
        { on = Identity(go) u = RandomUniform<shape=[2], seed=3.0>() }>"""
    drawn = run(nodes, np.array(5))
    assert len(np.unique(drawn)) == 10
    np.testing.assert_array_equal(drawn, run(nodes, np.array(5)))


def test_complex128_and_float64_weights_are_kept_or_narrowed_on_request():
    for x in (np.array([1 / 3]), np.array([1j / 3])):
        model = model_of("y = Concat<axis=0>(x, w)", x, w=x / 7)
        for precision in (None, "float32"):
            session = mpsgraph.onnx.load(model, "cpu", precision=precision)
            expected = np.concatenate([x, x / 7])
            expected = (
                expected.astype(expected.dtype.char.replace("d", "f").replace("D", "F"))
                if precision
                else expected
            )
            for loaded in (session, pickle.loads(pickle.dumps(session))):
                np.testing.assert_array_equal(loaded.run(None, {"x": x})[0], expected, strict=True)
    with pytest.raises(ValueError, match="precision"):
        mpsgraph.onnx.load(model, precision="float16")


def test_a_pickle_of_the_first_release_keeps_its_float32_results():
    x = f32([1])
    model = model_of(
        "d = Cast<to=11>(x) e = Add(d, w) f = Sub(e, d) y = Cast<to=1>(f)", x, w=[1e-9]
    )
    receive, arguments = mpsgraph.onnx.load(model, "cpu", precision="float32").__reduce__()
    assert receive(*arguments[:5]).run(None, {"x": x})[0] == 0


needs_metal = pytest.mark.skipif(mg.Device().kind != "metal", reason="Metal is not the default")


@needs_metal
@pytest.mark.parametrize("last", ["y = Cast<to=1>(e)", "f = Cast<to=1>(e) y = NonZero(f)"])
def test_float64_leaves_metal_with_one_warning_that_names_its_node(last):
    x = f32([1, 2])
    model = model_of(f"[widen] d = Cast<to=11>(x) e = Add(d, d) {last}", x, shape=["N"])
    session = mpsgraph.onnx.load(model)
    with pytest.warns(mg.HostWarning, match="the Cast node 'widen'.*precision=") as caught:
        results = [session.run(None, {"x": x[:n]})[0] for n in (1, 2)]
    assert len(caught) == 1 and session.device.kind == "cpu"
    np.testing.assert_array_equal(results[1], theirs(model, x))
    with pytest.raises(TypeError, match="the Cast node 'widen'"):
        mpsgraph.onnx.load(model, "metal").run(None, {"x": x})
    narrow = mpsgraph.onnx.load(model, "metal", precision="float32")
    np.testing.assert_array_equal(narrow.run(None, {"x": x})[0], results[1])


@needs_metal
def test_float64_in_shapes_and_constants_stays_on_metal():
    x, constants = sample((100,)), {"k": 0.29, "zero": [0], "w": np.arange(100) / 7, "p": 2.0}
    nodes = """n = Shape(x) d = Cast<to=11>(n) e = Mul(d, k) stop = Cast<to=7>(e)
        r = Sqrt(d) s = Cast<to=1>(r) v = Cast<to=1>(w) a = Add(x, v) b = Div(a, s) c = Pow(b, p)
        y = Slice(c, zero, stop)"""
    session = mpsgraph.onnx.load(model_of(nodes, x, shape=["N"], **constants))
    with warnings.catch_warnings(action="error"):
        exe = session.compile()
        results = session.run(None, {"x": x})[0], np.asarray(exe(x)[0])
    assert session.device.kind == exe.device.kind == "metal"
    for result in results:  # float32 would make 29 of 100 * 0.29
        np.testing.assert_allclose(result, ((x + constants["w"])[:28] / 10) ** 2, 1e-5, 1e-7)
