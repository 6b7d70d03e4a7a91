"""Layers of float16 models, as PyTorch exports them, reach a backend whole."""

import numpy as np
import onnx.parser
import scipy.special

import mpsgraph.onnx
from compare import assert_matches

MODEL = """
    <ir_version: 8, opset_import: ["": 17]>
    layer (float16[2, 3, 24, 16] x) => (float16[2, 3, 24, 16] y)
    <float[6] wide = {3, 0.044715, 0.7978846, 1, 0.5, 0.25}> {
        narrow = Cast<to=10>(wide)
        three, cubic, linear, one, half, scale = Split(narrow)
        keys = Transpose<perm=[0, 1, 3, 2]>(x)
        queries = Mul(x, scale)
        scores = MatMul(queries, keys)
        weights = Softmax(scores)
        z = MatMul(weights, x)
        a = Pow(z, three) b = Mul(a, cubic) c = Add(z, b) d = Mul(c, linear) e = Tanh(d)
        f = Add(e, one) g = Mul(z, half) y = Mul(g, f)
    }
"""


def test_attention_and_gelu(device):
    x = np.random.default_rng(0).standard_normal((2, 3, 24, 16)).astype(np.float16)
    (y,) = mpsgraph.onnx.load(onnx.parser.parse_model(MODEL), device).run(None, {"x": x})
    wide = x.astype(np.float64)
    z = scipy.special.softmax(wide @ wide.swapaxes(2, 3) / 4, -1) @ wide
    exact = z * scipy.special.expit((8 / np.pi) ** 0.5 * (z + 0.044715 * z**3))
    assert_matches(y, exact.astype(np.float16), 5e-3, 5e-3)


def test_they_are_recognised():
    executable = mpsgraph.onnx.load(onnx.parser.parse_model(MODEL), "cpu").compile()
    text = executable._program.graph.specialised().dump()
    assert "= attention(" in text
    assert "= gelu_tanh(" in text
