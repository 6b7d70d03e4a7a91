"""Weights of 4 and 8 bits give ONNX Runtime's results, and stay packed."""

import pickle

import ml_dtypes
import numpy as np
import onnx.parser
import onnx.reference
import onnxruntime
import pytest

import mpsgraph.onnx
from mpsgraph._check.cases import sample, whole_range
from onnx import helper, numpy_helper


def model_of(nodes, x, **constants):
    given = helper.make_tensor_value_info("x", helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
    weights = [numpy_helper.from_array(v, name) for name, v in constants.items() if v is not None]
    graph = helper.make_graph(
        nodes, "g", [given], [helper.make_empty_tensor_value_info("y")], weights
    )
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10).SerializeToString()


def names(**values):
    return [name if value is not None else "" for name, value in values.items()]


def check(model, x, device, is_packed=True):
    options = onnxruntime.SessionOptions()
    # Its optimiser would round x to 8 bits.
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    (expected,) = onnxruntime.InferenceSession(model, options).run(None, {"x": x})
    session = mpsgraph.onnx.load(model, device)
    (found,) = session.run(None, {"x": x})
    assert found.dtype == expected.dtype
    tolerance = (2e-3 if x.itemsize == 2 else 2e-6) * np.abs(expected).max()
    np.testing.assert_allclose(found, expected, 0, tolerance)
    if session.device.kind == "cpu":
        assert ("quantized_matmul" in str(session.compile().profile(x))) == is_packed
        assert np.array_equal(pickle.loads(pickle.dumps(session)).run(None, {"x": x})[0], found)


def n_bits(x, columns, size, bits, zeros=None, has_bias=False, **changes):
    groups = -(-x.shape[-1] // size)
    parts = {
        "b": whole_range((columns, groups, size * bits // 8), "uint8"),
        "s": sample(columns * groups, x.dtype, -0.1, 0.1),
        "z": {
            "bytes": whole_range(columns * -(-groups * bits // 8), "uint8"),
            "floats": sample(columns * groups, x.dtype, 0, 15),
        }.get(zeros),
        "g_idx": None,
        "c": sample(columns, x.dtype) if has_bias else None,
    }
    attrs = {"K": x.shape[-1], "N": columns, "bits": bits, "block_size": size} | changes
    node = helper.make_node(
        "MatMulNBits", names(x=x, **parts), ["y"], domain="com.microsoft", **attrs
    )
    return model_of([node], x, **parts)


@pytest.mark.parametrize(
    ("x", "settings"),
    [
        (sample((1, 64)), (32, 32, 4)),
        (sample((2, 6, 70)), (19, 16, 4, "bytes", True)),
        (sample((3, 70)), (5, 32, 4, "floats")),
        (sample((3, 96), "float16"), (17, 32, 4, "bytes", True)),
        (sample((1, 64)), (16, 32, 8)),
        (sample((11, 90)), (33, 32, 8, "bytes", True)),
    ],
)
def test_matmul_n_bits(x, settings, device):
    check(n_bits(x, *settings), x, device)


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"bits": 2}, NotImplementedError, "bits=2"),
        ({"N": 17}, ValueError, "MatMulNBits"),
        ({"K": 63}, ValueError, "columns of the first operand"),
        ({"block_size": 0}, ValueError, "positive"),
    ],
)
def test_attributes_that_do_not_fit_are_refused(changes, error, message):
    x = sample((1, 64))
    model = n_bits(x, 16, 32, **{"bits": 4} | changes)
    with pytest.raises(error, match=message):
        mpsgraph.onnx.load(model, "cpu").run(None, {"x": x})


def levels(shape, dtype):
    return whole_range(shape, "int8").astype(getattr(ml_dtypes, dtype, dtype))


@pytest.mark.parametrize(
    ("dtype", "scales", "has_zeros", "attrs", "transposes", "is_packed"),
    [
        ("int8", (), False, {}, False, True),
        ("uint8", (), False, {}, True, True),
        ("int8", (19,), True, {"axis": -1}, False, True),
        ("uint8", (19,), True, {"axis": 0}, True, True),
        ("int4", (3, 19), False, {"axis": 0, "block_size": 16}, False, True),
        ("int4", (19, 3), True, {"axis": 1, "block_size": 16}, True, True),
        ("uint4", (3, 19), True, {"axis": 0, "block_size": 16}, False, True),
        ("uint4", (19,), False, {}, False, True),
        ("int8", (43,), True, {"axis": 0}, False, False),
        ("int4", (43, 3), True, {"axis": 1, "block_size": 8}, False, False),
    ],
)
def test_dequantized_weights(dtype, scales, has_zeros, attrs, transposes, is_packed, device):
    x = sample((2, 43))
    parts = {
        "w": levels((19, 43) if transposes else (43, 19), dtype),
        "s": sample(scales, low=0.01, high=0.1),
        "z": levels(scales, dtype) if has_zeros else None,
    }
    nodes = [
        helper.make_node("DequantizeLinear", names(**parts), ["b"], **attrs),
        helper.make_node("Gemm", ["x", "b"], ["y"], transB=1, alpha=0.5)
        if transposes
        else helper.make_node("MatMul", ["x", "b"], ["y"]),
    ]
    check(model_of(nodes, x, **parts), x, device, is_packed)


@pytest.mark.parametrize(
    ("dtype", "width", "scales", "attrs"),
    [
        ("uint8", 19, (), {}),
        ("int8", 19, (43,), {"axis": 0}),
        ("uint4", 19, (19,), {}),
        ("int4", 20, (43, 3), {"block_size": 8}),
        ("uint4", 20, (3, 20), {"axis": 0, "block_size": 16}),
    ],
)
def test_an_embedding_widens_only_its_chosen_rows(dtype, width, scales, attrs, device):
    x = np.int64([[0, 42, -1], [17, -43, 16]])
    parts = {"w": levels((43, width), dtype), "s": sample(scales), "z": levels(scales, dtype)}
    nodes = [
        helper.make_node("DequantizeLinear", names(**parts), ["table"], **attrs),
        helper.make_node("Gather", ["table", "x"], ["y"]),
    ]
    model = model_of(nodes, x, **parts)
    (wanted,) = onnxruntime.InferenceSession(model).run(None, {"x": x})
    session = mpsgraph.onnx.load(model, device)
    np.testing.assert_allclose(session.run(None, {"x": x})[0], wanted, rtol=1e-6, strict=True)
    program = session.compile()._program.graph.dump()
    assert f"float32 (6, {width})" in program
    assert f"float32 (43, {width})" not in program


@pytest.mark.parametrize("op", ["QuantizeLinear", "Sum"])
def test_no_other_op_takes_four_bits_for_a_byte(op):
    node = helper.make_node(op, ["x", "s", "z"], ["y"])
    model = model_of([node], sample(2), s=sample(()), z=levels((), "int4"))
    with pytest.raises(NotImplementedError, match="int4"):
        mpsgraph.onnx.load(model)


@pytest.mark.parametrize(
    ("shape", "left", "right"),
    [((1, 64), "uint8", "int8"), ((2, 7, 35), "int8", "uint8"), ((9,), "uint8", "uint8")],
)
def test_matmul_integer_is_exact(shape, left, right, device):
    # NumPy is the reference, since ONNX Runtime saturates on processors without VNNI.
    x, b = whole_range(shape, left), whole_range((shape[-1], 70), right)
    zeros = {"x0": whole_range((), left), "b0": whole_range(70, right)}
    model = model_of(
        [helper.make_node("MatMulInteger", ["x", "b", *zeros], ["y"])], x, b=b, **zeros
    )
    (found,) = mpsgraph.onnx.load(model, device).run(None, {"x": x})
    expected = (x.astype(np.int32) - zeros["x0"]) @ (b.astype(np.int32) - zeros["b0"])
    np.testing.assert_array_equal(found, expected, strict=True)


@pytest.mark.parametrize(
    ("dtype", "zeros"), [("int8", [0, 0]), ("uint8", [128, 128]), ("int8", [3, 3])]
)
def test_dynamic_quantisation_at_many_lengths(device, dtype, zeros):
    model = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["": 17]>
        layer (float[2, N, 5] x) => (int32[2, N, 2] y, float scale) {
            e = Exp(x)  # which would make ones of any padding
            a = Sub(e, shift)
            q, scale, zero = DynamicQuantizeLinear(a)
            y = MatMulInteger(q, w, zero, zeros)
        }
    """)
    constants = {
        "shift": np.float32(0.1),
        "w": np.arange(-30, 30, 6).reshape(5, 2).astype(dtype),
        "zeros": np.array(zeros, dtype),
    }
    model.graph.initializer.extend(onnx.numpy_helper.from_array(x, n) for n, x in constants.items())
    ours, theirs = mpsgraph.onnx.load(model, device), onnx.reference.ReferenceEvaluator(model)
    for length in range(9, 16):
        feeds = {"x": -np.linspace(1, 4, 10 * length, dtype=np.float32).reshape(2, length, 5)}
        (y, scale), (wanted, wanted_scale) = ours.run(None, feeds), theirs.run(None, feeds)
        assert np.array_equal(y, wanted)
        assert np.isclose(scale, wanted_scale, 1e-6, 0)
    assert ours.cache_info().hits > 0
    feeds["x"][1, -1, -1] = np.nan
    assert np.isnan(ours.run(None, feeds)[1])


@pytest.mark.parametrize(("kind", "depth", "columns"), [(0, 32, 3), (1, 21, 5)])
def test_the_formats_of_bitsandbytes(device, kind, depth, columns):
    x, count = sample((2, depth)), depth * columns
    parts = {"b": whole_range((count + 1) // 2, "uint8"), "peaks": sample(-(-count // 16))}
    attrs = {"K": depth, "N": columns, "block_size": 16, "quant_type": kind}
    node = helper.make_node("MatMulBnb4", ["x", *parts], ["y"], domain="com.microsoft", **attrs)
    check(model_of([node], x, **parts), x, device, is_packed=False)


@pytest.mark.parametrize(
    ("dtype", "bits", "has_zeros", "axis"),
    [
        ("int4", 4, False, 0),
        ("uint4", 4, True, 0),
        ("int4", 4, True, 1),
        ("uint8", 4, True, 0),
        ("uint8", 2, False, 0),
        ("uint8", 8, False, 0),
    ],
)
def test_rows_of_a_quantised_table(device, dtype, bits, has_zeros, axis):
    def levels(width):
        if dtype == "uint8":
            return whole_range((20, -(-width * bits // 8)), dtype)
        return (whole_range((20, width), "uint8") % 16).view(getattr(ml_dtypes, dtype))

    x = np.array([[0, 19, -1], [17, -20, 3]])
    parts = {"data": levels(48), "scales": sample((20, 3)), "z": levels(3) if has_zeros else None}
    node = helper.make_node(
        "GatherBlockQuantized",
        ["data", "x", *names(**parts)[1:]],
        ["y"],
        domain="com.microsoft",
        bits=bits,
        block_size=16,
        gather_axis=axis,
    )
    check(model_of([node], x, **parts), x, device, is_packed=False)


@pytest.mark.parametrize(
    ("sides", "kernel", "attrs"),
    [
        ((30,), (5,), {"dilations": [3], "pads": [6, 1]}),
        ((9, 8), (3, 2), {"strides": [2, 3], "pads": [1, 0, 2, 1], "dilations": [1, 2]}),
        ((7, 6), (2, 3), {"strides": [2, 2], "auto_pad": "SAME_LOWER"}),
        ((5, 4), (1, 1), {"strides": [2, 1]}),
    ],
)
def test_a_convolution_of_bytes_is_exact(device, sides, kernel, attrs):
    x = whole_range((2, 3, *sides), "uint8")
    parts = {"w": whole_range((4, 3, *kernel), "uint8"), "xz": np.uint8(77), "wz": np.uint8(140)}
    model = model_of([helper.make_node("ConvInteger", ["x", *parts], ["y"], **attrs)], x, **parts)
    (expected,) = onnxruntime.InferenceSession(model).run(None, {"x": x})
    session = mpsgraph.onnx.load(model, device)
    np.testing.assert_array_equal(session.run(None, {"x": x})[0], expected, strict=True)
    if session.device.kind == "cpu":
        assert "byte_matmul" in str(session.compile().profile(x))
