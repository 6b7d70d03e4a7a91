"""That the GPU is given no needless work, by what is sent to the stand-in."""

import os
import subprocess
import sys
from collections import Counter

import numpy as np
import pytest

import mpsgraph as mg
from compare import assert_matches
from mpsgraph._check.cases import sample
from standin import control, package

pytestmark = pytest.mark.skipif(not control.is_present(), reason="needs tests/apple/run")
MACOS = float(os.environ.get("STANDIN_MACOS") or 27)


def sent_by(function, *inputs, tolerance=None, **options):
    """How often each op is built, by its selector's first word. The results are the CPU's."""
    g = mg.Graph()
    feeds = [g.placeholder(x.shape, x.dtype) for x in inputs]
    targets = function(*feeds)
    with control.counting() as counts:
        results = g.compile(feeds, targets, device="metal", options=mg.Options(**options))(*inputs)
    expected = g.compile(feeds, targets, device="cpu")(*inputs)
    for result, wanted in zip(results, expected, strict=True):
        assert_matches(result, wanted, tolerance, tolerance)
    sent = Counter()
    for selector, count in counts.items():
        sent[selector.split("With")[0].split(":")[0]] += count
    return sent


@pytest.mark.skipif(MACOS < 15, reason="attention is fused from macOS 15")
@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("mask_shape", [None, (32, 32), (4, 1, 1, 32)], ids=str)
def test_attention_stays_in_16_bits_with_its_mask_at_its_own_size_b139(dtype, mask_shape):
    def attend(x, *mask):
        return [mg.scaled_dot_product_attention(x, x, x, *mask, is_causal=not mask)]

    masks = [sample(mask_shape, dtype)] if mask_shape else []
    x = sample((4, 8, 32, 4), dtype)
    scores = 8 * x.nbytes
    sent = sent_by(attend, x, *masks, tolerance=2e-2)
    assert (sent["scaledDotProductAttention"], sent["matrixMultiplication"]) == (1, 0)
    assert sent["bytes_of_scaledDotProductAttention"] == x.nbytes
    assert max(count for name, count in sent.items() if name.startswith("bytes_of_")) < scores / 2


@pytest.mark.parametrize("shape", [(6, 3), (4, 3, 5, 2), (2, 3, 2, 3, 2)], ids=str)
def test_batch_norm_in_training_uses_apples_gradients_b135(shape):
    def gradients(x, weight, bias, seed):
        y = mg.batch_norm(x, None, None, weight, bias, training=True)
        return mg.gradients((y * seed).sum(), [x, weight, bias])

    inputs = sample(shape), sample(3), sample(3, seed=1), sample(shape, seed=1)
    sent = sent_by(gradients, *inputs, tolerance=1e-4)
    kinds = [f"normalization{part}Gradient" for part in ["", "Gamma", "Beta"]]
    assert [sent[kind] for kind in kinds] == [1, 1, 1]
    assert sent["reductionSum"] == 0
    assert sent["bytes_of_division"] <= sent["division"] * inputs[1].nbytes  # One for each channel.


MENDED = {
    "argmax": lambda x: x.argmax(-1),
    "cummax": lambda x: mg.cummax(x, axis=-1),
    "leaky_relu": mg.leaky_relu,
    "max_pool": lambda x: mg.max_pool2d(x, 2),
    "max_pool_gradient": lambda x: mg.gradients(mg.max_pool2d(x, 2).sum(), [x])[0],
    "scatter": lambda x: mg.scatter(x, np.int32([[[[1, 1, 0, 2]]]]), x, axis=3, combine="maximum"),
    "sign": mg.sign,
}


@pytest.mark.parametrize("name", MENDED)
def test_fast_math_does_not_mend_nan(name):
    x = sample((1, 2, 4, 4))
    careful, fast = (sent_by(lambda x: [MENDED[name](x)], x, fast_math=on) for on in (False, True))
    assert careful["isNaN"] > 0
    assert fast["isNaN"] == fast["select"] == 0
    assert fast["operations"] < careful["operations"]


def test_values_alone_are_sorted_in_one_pass_b131():
    sent = sent_by(lambda x: [mg.sort(x)], sample((3, 1000)))
    assert (sent["sort"], sent["argSort"], sent["gatherAlongAxis"]) == (1, 0, 0)


def test_a_long_scatter_of_rows_sorts_each_index_once_b127():
    def add_rows(table, indices, rows):
        return [mg.scatter(table, indices, rows, axis=0, combine="add")]

    inputs = sample((2000, 4)), sample((20_000, 1), "int32", 0, 2000), sample((20_000, 4))
    assert sent_by(add_rows, *inputs, tolerance=1e-5)["bytes_of_argSort"] == inputs[1].nbytes


def test_what_nobody_has_checked_is_not_sent_b136():
    def common(x):
        grid = x[:, :, :, :2] / 2
        return [
            mg.convolve(x.ravel(), x[0, 0, 0]),
            mg.stencil(x[0, 0], x[0, 1]),
            mg.grid_sample(x, grid, padding_mode="border"),
            mg.gradients(mg.avg_pool3d(x[None], 2).sum(), [x])[0],
            mg.signbit(x),
            x.astype("int8") % 2,
            mg.conj(x * 1j),
        ]

    sent = sent_by(common, sample((1, 2, 7, 7)), tolerance=1e-4)
    unchecked = ["stencil", "sampleGrid", "avgPooling4DGradient", "signbit", "floorModulo"]
    unchecked += ["conjugate"]
    assert not [op for op in unchecked if sent[op]]


LEAKS = """
import numpy as np, mpsgraph as mg
from standin import control
g = mg.Graph()
x = g.placeholder((1, 2, 32, 8))
for y in [mg.scaled_dot_product_attention(x, x, x), mg.softmax(x[0] @ x[0].mT) @ x[0]]:
    np.testing.assert_allclose(g.run({x: np.ones(x.shape)}, y, device="metal"), 1, 1e-6)
print(control.counters()["bytes_leaked"])
"""


def test_float32_attention_does_not_leak_on_macos_15_b124():
    env = os.environ | {"STANDIN_MACOS": "15"}
    assert subprocess.check_output([sys.executable, "-c", LEAKS], env=env, text=True) == "0\n"


def test_a_package_has_its_masks_made_on_the_host_b122(g, tmp_path):
    x = g.placeholder((1, 1, 40, 8), name="x")
    exe = g.compile([x], mg.scaled_dot_product_attention(x, x, x, is_causal=True), device="metal")
    values = sample(x.shape)
    (result,) = package.run(exe.export(tmp_path / "causal"), {"input0": values})
    assert_matches(result, exe(values), 1e-5, 1e-5)


def test_only_a_package_holds_an_inverse_and_only_a_small_one_b123(g, tmp_path):
    x = g.placeholder((-1, -1), name="x")
    exe = g.compile([x], mg.linalg.inv(x), device="metal")
    matrix = sample((4, 4)) + 9 * np.eye(4, dtype=np.float32)
    assert sent_by(lambda x: [mg.linalg.inv(x)], matrix)["inverseOfTensor"] == 0
    result = package.run(exe.export(tmp_path / "small", [(4, 4)]), {"input0": matrix})[0]
    assert_matches(result, np.linalg.inv(matrix))
    with pytest.raises(ValueError, match="1,024"):
        exe.export(tmp_path / "large", [(1025, 1025)])


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-5), ("float16", 2e-3)])
def test_a_few_rows_read_a_large_quantised_matrix_as_it_is_packed_b136(dtype, tolerance):
    weights = mg.QuantizedMatrix(sample((2048, 128)) / 64)
    sent = sent_by(lambda x: [x @ weights], sample((2, 2048), dtype), tolerance=tolerance)
    assert (sent["dispatches"], sent["bitwiseRightShift"], sent["matrixMultiplication"]) == (
        1,
        0,
        0,
    )
