"""ONNX Runtime's own ops, and PyTorch's `atan2`."""

import numpy as np
import onnxruntime
import pytest

import mpsgraph.onnx
import onnx
from onnx import helper

rng = np.random.default_rng(0)
f32, i32, u8, i8 = np.float32, np.int32, np.uint8, np.int8


def x(*shape):
    return rng.uniform(-1, 1, shape).astype(f32)


def q(*shape, dtype=u8):
    return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max + 1, shape).astype(dtype)


def w(*shape):
    """Of 7 bits, since ONNX Runtime's products of 8 saturate on processors without VNNI."""
    return q(*shape, dtype=i8) // 2


def scaled(*shape, dtype=u8):
    return q(*shape, dtype=dtype), f32(rng.uniform(0.01, 0.02)), dtype(rng.integers(40, 120))


def case(op, *inputs, outputs="y", **attrs):
    return pytest.param(op, inputs, outputs.split(","), attrs, id=op)


def model_of(op, inputs, outputs, attrs):
    feeds = {f"x{i}": np.asarray(value) for i, value in enumerate(inputs) if value is not None}
    names = [name if (name := f"x{i}") in feeds else "" for i in range(len(inputs))]
    domain = "" if op == "SimplifiedLayerNormalization" else "com.microsoft"
    declared = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(v.dtype), v.shape)
        for name, v in feeds.items()
    ]
    node = helper.make_node(op, names, outputs, domain=domain, **attrs)
    results = [helper.make_empty_tensor_value_info(name) for name in outputs if name]
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("com.microsoft", 1)]
    graph = helper.make_graph([node], "g", declared, results)
    return helper.make_model(graph, opset_imports=opsets, ir_version=8).SerializeToString(), feeds


def grouped(count, past, lengths, *more, is_packed=False, **attrs):
    new = [x(2, count, 128), None, None] if is_packed else [x(2, count, n) for n in (64, 32, 32)]
    caches = [None if past is None else x(2, 2, past, 16) for _ in "kv"]
    sizes = i32(lengths) - 1, i32(max(lengths))
    attrs |= {"num_heads": 4, "kv_num_heads": 2, "outputs": "y,k,v"}
    return case("GroupQueryAttention", *new, *caches, *sizes, *more, **attrs)


PROJECTION = x(2, 3, 8), x(8, 24), x(24)
MASK, OUT = i32([[1, 1, 0], [0, 1, 1]]), (f32(0.0173), u8(101))
TABLES = x(9, 8), x(9, 8)
CASES = [
    case("Gelu", x(2, 5) * 4),
    case("BiasGelu", x(2, 5), x(5)),
    case("FastGelu", x(2, 5) * 3, x(5)),
    case("QuickGelu", x(2, 5)),
    case("QuickGelu", x(2, 5), alpha=1.0),
    case("SimplifiedLayerNormalization", x(2, 3, 4), x(4), epsilon=0.1),
    case("SkipLayerNormalization", x(2, 3, 4), x(3, 4), x(4), x(4), x(4), outputs="y,,,s"),
    case("SkipSimplifiedLayerNormalization", x(2, 3, 4), x(2, 3, 4), x(4), outputs="y,,,s"),
    case("EmbedLayerNormalization", MASK * 3, MASK, x(5, 4), x(6, 4), x(2, 4), x(4), x(4), MASK,
         outputs="y,m,s"),
    case("EmbedLayerNormalization", MASK, None, x(5, 4), x(6, 4), None, x(4), x(4), None, MASK * 5,
         outputs="y,m"),
    case("QEmbedLayerNormalization", MASK * 3, MASK, q(5, 4), q(6, 4), q(2, 4), q(4), q(4), MASK,
         *f32([0.01, 0.02, 0.03, 0.004, 0.005]), *u8([120, 90, 130, 7, 99]), outputs="y,m"),
    case("FusedMatMul", x(2, 4, 3), x(5, 4), alpha=0.5, transA=1, transB=1),
    case("FusedMatMul", x(3, 2, 4), x(5, 2, 4), transBatchA=1, transBatchB=1, transB=1),
    case("FusedGemm", x(3, 4), x(5, 4), x(5), transB=1, alpha=2.0, activation="LeakyRelu",
         activation_alpha=0.3),
    case("FusedConv", x(1, 2, 4, 4), x(3, 2, 3, 3), x(3), x(1, 3, 4, 4), pads=[1] * 4,
         activation="Clip", activation_params=[0.0, 1.5]),
    case("Attention", *PROJECTION, MASK, num_heads=2),
    case("Attention", *PROJECTION, i32([3, 1]), None, x(1, 2, 3, 3), num_heads=2, scale=0.3),
    case("Attention", *PROJECTION, i32([3, 2, 1, 0]), num_heads=2, qkv_hidden_sizes=[6, 6, 12]),
    case("Attention", *PROJECTION, MASK, num_heads=2, unidirectional=1, mask_filter_value=-2.0),
    case("Attention", *PROJECTION, q(2, 3, 5).astype(i32) % 2, x(2, 2, 2, 2, 4), num_heads=2,
         unidirectional=1, mask_filter_value=-9.0, outputs="y,p"),
    case("QAttention", q(2, 3, 8), w(8, 24), x(24), f32(0.01), abs(x(24)) / 50, MASK, u8(120),
         w(24) // 8, num_heads=2),
    case("MultiHeadAttention", x(2, 4, 8), x(2, 3, 8), x(2, 3, 6), x(22), MASK, num_heads=2),
    case("MultiHeadAttention", x(2, 4, 8), x(2, 2, 3, 4), x(2, 2, 3, 4), x(24), num_heads=2),
    case("MultiHeadAttention", x(2, 2, 8), x(2, 3, 8), x(2, 3, 8), num_heads=2, unidirectional=1),
    case("MultiHeadAttention", x(2, 1, 8), x(2, 3, 8), x(2, 3, 8), num_heads=2, unidirectional=1),
    case("MultiHeadAttention", *x(3, 2, 2, 8), None, None, x(2, 2, 2, 5), *x(2, 2, 2, 3, 4),
         num_heads=2, unidirectional=1, outputs="y,k,v"),
    case("RotaryEmbedding", x(2, 3, 32), np.int64([4]), *TABLES),
    case("RotaryEmbedding", x(2, 2, 3, 16), np.int64(MASK * 7), *TABLES, interleaved=1),
    case("RotaryEmbedding", x(2, 3, 48), np.int64(MASK), *TABLES, num_heads=2,
         rotary_embedding_dim=16),
    grouped(3, None, [3, 3], is_packed=True),
    grouped(3, 0, [3, 2], *TABLES, do_rotary=1),
    grouped(1, 4, [5, 3], *TABLES, do_rotary=1, rotary_interleaved=1),
    grouped(1, 8, [5, 4], *TABLES, np.int64([[7], [2]]), x(2, 1, 1, 5), do_rotary=1, scale=0.4),
    grouped(3, 0, [3, 3], *TABLES, np.int64([[2, 5, 6], [1, 1, 4]]), do_rotary=1),
    grouped(5, 0, [5, 5], local_window_size=2),
    grouped(1, 4, [5, 5], None, None, None, x(1, 4, 1, 5), softcap=0.5),
    grouped(3, 0, [3, 3], smooth_softmax=1),
    case("QuantizeLinear", x(2, 3), abs(x(3)) / 9e3, np.int16([1, 2, 3]), axis=1),
    case("DequantizeLinear", *scaled(2, 3, dtype=np.uint16)),
    case("QLinearAdd", *scaled(9, 20), *scaled(20), *OUT),
    case("QLinearMul", *scaled(9, 20, dtype=i8), *scaled(9, 1, dtype=i8), f32(0.03), i8(-5)),
    case("QLinearSigmoid", *scaled(200), f32(1 / 256), u8(0)),
    case("QLinearLeakyRelu", *scaled(200), *OUT, alpha=0.2),
    case("QLinearSoftmax", *scaled(4, 5, 3), f32(1 / 256), u8(0), axis=1, opset=13),
    case("QLinearSoftmax", *scaled(4, 2, 3), f32(1 / 256), u8(0), axis=1, opset=11),
    case("QLinearGlobalAveragePool", *scaled(2, 3, 3, 8), *OUT, channels_last=1),
    case("QLinearAveragePool", *scaled(1, 2, 5, 5), *OUT, kernel_shape=[3, 3], pads=[1] * 4),
    case("QLinearConcat", *OUT, *scaled(2, 30), *scaled(2, 9), axis=1),
    case("QLinearWhere", x(40) > 0, *scaled(40), *scaled(40), *OUT),
    case("QLinearConv", *scaled(1, 4, 4, 2), w(3, 2, 3, 3), f32(0.002), i8(0), *OUT,
         i32([9, 0, -70]), channels_last=1),
    case("NhwcMaxPool", q(1, 4, 5, 2), kernel_shape=[2, 2], strides=[2, 2], ceil_mode=1),
    case("QGemm", *scaled(3, 8), w(5, 8), abs(x(5)) / 99, i8([0] * 5), i32(w(5)), *OUT, transB=1),
    case("QGemm", *scaled(8, 3), w(8, 5), f32(0.01), i8(3), i32(w(5)), transA=1, alpha=0.5),
    case("MatMulIntegerToFloat", q(2, 3, 8), w(8, 5), f32(0.01), x(5), u8(99), w(5), x(5)),
    case("DynamicQuantizeMatMul", x(2, 3, 700), w(700, 5), x(5) / 99, w(5), x(5)),
    case("DynamicQuantizeLSTM", x(4, 1, 3), w(2, 3, 8), w(2, 2, 8), x(2, 16), None, x(2, 1, 2),
         None, None, f32([0.02, 0.01]), i8([0, 0]), abs(x(2, 8)) / 50, np.zeros((2, 8), i8),
         hidden_size=2, direction="bidirectional", outputs="y,h,c"),
]  # fmt: skip


@pytest.mark.parametrize(("op", "inputs", "outputs", "attrs"), CASES)
def test_an_op_equals_onnxruntimes(op, inputs, outputs, attrs, device):
    model, feeds = model_of(op, inputs, outputs, attrs)
    expected = onnxruntime.InferenceSession(model).run(None, feeds)
    results = mpsgraph.onnx.load(model, device).run(None, feeds)
    for result, wanted in zip(results, expected, strict=True):
        np.testing.assert_allclose(result, wanted, 1e-5, 1e-5, strict=True)


@pytest.mark.parametrize(
    ("op", "inputs", "outputs", "attrs", "named"),
    [
        ("Attention", PROJECTION, ["y"], {"num_heads": 2, "do_rotary": 1}, "with do_rotary=1"),
        ("Attention", PROJECTION, ["y"], {"novelty": 0}, "Attention with novelty"),
        ("GroupQueryAttention", [x(1)] * 12, ["y"], {}, "with the input head_sink"),
        ("SkipLayerNormalization", [x(1)] * 3, ["y", "m"], {}, "with the output mean"),
        ("Gelu", [x(1)] * 2, ["y"], {}, "with the input 1"),
        ("MatMulNBits", [x(1)] * 5, ["y"], {}, "MatMulNBits with the input g_idx"),
    ],
)
def test_an_unsupported_option_is_refused_by_name(op, inputs, outputs, attrs, named):
    with pytest.raises(NotImplementedError, match=named):
        mpsgraph.onnx.load(model_of(op, inputs, outputs, attrs)[0])


def test_a_deep_product_of_extreme_integers_is_exact(device):
    model = onnx.parser.parse_model("""<ir_version: 8, opset_import: ["": 17]>
        g (uint8[2,K] a, int8[K,3] b) => (int32[2,3] y) <int8 zero = {127}> {
            y = MatMulInteger(a, b, , zero) }""")
    a, b = q(2, 1001) | 254, q(1001, 3, dtype=i8) & 1 | -128
    (y,) = mpsgraph.onnx.load(model, device).run(None, {"a": a, "b": b})
    np.testing.assert_array_equal(y, a.astype(int) @ (b.astype(int) - 127))


@pytest.mark.parametrize("turn", [np.pi, 3.0])
def test_pytorchs_atan2_is_recognised_but_no_other_formula(turn, device):
    model = onnx.parser.parse_model(f"""<ir_version: 8, opset_import: ["": 17]>
        g (float[N] y, float[N] x) => (float[N] angle) <float turn = {{{turn}}}> {{
            whole = Constant<value = int64 {{0}}>() zero = CastLike(whole, x)
            slope = Div(y, x) a = Atan(slope) up = Add(a, turn) down = Sub(a, turn)
            is_up = Greater(y, zero) left = Where(is_up, up, down)
            is_left = Less(x, zero) angle = Where(is_left, left, a) }}""")
    feeds = dict(zip("yx", f32(np.mgrid[-1:2, -1:2]).reshape(2, 9), strict=True))
    (expected,) = onnxruntime.InferenceSession(model.SerializeToString()).run(None, feeds)
    (result,) = mpsgraph.onnx.load(model, device).run(None, feeds)
    np.testing.assert_allclose(result, np.arctan2(*feeds.values()) if turn > 3 else expected, 1e-6)
