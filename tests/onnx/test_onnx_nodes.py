"""ONNX's own node cases: each is right or refused by name, and most are right."""

import fcntl
import os
import pickle
import warnings
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

import mpsgraph.onnx
import onnx

CACHE = Path(__file__).resolve().parents[2] / "build" / f"onnx-{onnx.__version__}-node-cases.pickle"
INTEGERS = [f"{u}INT{n}" for u in ("", "U") for n in (8, 16, 32, 64)]
TYPES = {"FLOAT", "DOUBLE", "FLOAT16", "BOOL", *INTEGERS}
SHARDS = 8
# Releases of onnx disagree on these, with no change of opset, so ONNX Runtime is the reference.
DISPUTED = {
    # Up to 1.23 they divide by a fractional length, where the operator's text has the output's.
    "test_resize_downsample_scales_linear_align_corners",
    "test_resize_downsample_scales_cubic_align_corners",
    # Up to 1.23 the indices count in a smaller shape than the output's, which MaxPool's never do.
    "test_maxunpool_export_with_output_shape",
    # 1.24 counts what ceil_mode adds as padding, which ONNX Runtime and PyTorch do not.
    "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True",
}


def is_in_scope(case):
    graph = case.model.graph
    types = {v.type.tensor_type.elem_type for v in [*graph.input, *graph.output]}
    is_random = "bernoulli" in case.name or (
        "training_dropout" in case.name and "zero" not in case.name
    )
    return not is_random and {onnx.TensorProto.DataType.Name(t) for t in types} <= TYPES


def as_array(value):
    is_proto = isinstance(value, onnx.TensorProto)
    return onnx.numpy_helper.to_array(value) if is_proto else np.asarray(value)


@pytest.fixture(scope="session")
def node_cases():
    """Generating them is slow, so they are kept between runs."""
    CACHE.parent.mkdir(exist_ok=True)
    with CACHE.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not CACHE.exists():
            from onnx.backend.test.case.node import collect_testcases

            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                chosen = filter(is_in_scope, collect_testcases(None))
            fields = [
                (c.name, c.model.SerializeToString(), c.data_sets, c.rtol, c.atol) for c in chosen
            ]
            CACHE.write_bytes(pickle.dumps(fields))
        return pickle.loads(CACHE.read_bytes())


def as_onnxruntime_has_it(encoded, inputs):
    model = onnx.load_from_string(encoded)
    feeds = {value.name: as_array(x) for value, x in zip(model.graph.input, inputs, strict=True)}
    return inputs, onnxruntime.InferenceSession(encoded).run(None, feeds)


def has_float64(encoded):
    graph = onnx.load_from_string(encoded).graph
    types = [value.type.tensor_type.elem_type for value in [*graph.input, *graph.output]]
    types += [
        a.i for node in graph.node for a in node.attribute if a.name in ("to", "softmax_precision")
    ]
    return onnx.TensorProto.DOUBLE in types


def check(model, data_sets, rtol, atol, device):
    prepared = mpsgraph.onnx.backend.prepare(onnx.load_from_string(model), device)
    for inputs, outputs in data_sets:
        results = prepared.run([as_array(value) for value in inputs])
        for result, expected in zip(results, map(as_array, outputs), strict=True):
            assert (result.dtype, result.shape) == (expected.dtype, expected.shape)
            if expected.dtype.kind == "f":
                np.testing.assert_allclose(result, expected, rtol, atol)
            else:
                np.testing.assert_array_equal(result, expected)


def with_symbolic_dimensions(encoded):
    """Lists of sizes and axes keep their lengths, as they do in exported models."""
    model = onnx.load_from_string(encoded)
    for kind in (value.type.tensor_type for value in model.graph.input):
        if kind.elem_type != onnx.TensorProto.INT64 or len(kind.shape.dim) > 1:
            for dim in kind.shape.dim:
                dim.dim_param = "n"
    return model.SerializeToString()


def test_node_cases_with_symbolic_dimensions(node_cases):
    chosen = node_cases if os.environ.get("MPSGRAPH_FUZZ") else node_cases[::9]
    check_all([(name, with_symbolic_dimensions(m), *rest) for name, m, *rest in chosen], "cpu")


@pytest.mark.parametrize("shard", range(SHARDS))
def test_node_cases(device, shard, node_cases):
    check_all(node_cases[shard::SHARDS], device)


def check_all(chosen, device):
    refused, wrong = [], {}
    if device == "metal":
        chosen = [case for case in chosen if not has_float64(case[1])]
    for name, model, data_sets, rtol, atol in chosen:
        # These expect the rounding noise of one float32 transform, 2e-7, where the answer is 0.
        atol = 1e-6 if name.startswith("test_dft_inverse") else atol
        # It expects each step of a float16 softmax to round. ONNX Runtime is as far off as we are.
        rtol = 1.3e-3 if name.startswith("test_attention_4d_causal_fp16") else rtol
        if name in DISPUTED:
            data_sets = [as_onnxruntime_has_it(model, inputs) for inputs, _ in data_sets]
        try:
            check(model, data_sets, rtol, atol, device)
        except NotImplementedError:
            refused.append(name)
        except Exception as error:
            wrong[name] = " ".join(f"{type(error).__name__}: {error}".split())[:330]
    print(f"{len(chosen) - len(refused) - len(wrong)} right, {len(refused)} refused: {refused}")
    if wrong:
        pytest.fail("\n".join(f"{name}: {why}" for name, why in wrong.items()), pytrace=False)
    assert len(refused) < 0.1 * len(chosen)
