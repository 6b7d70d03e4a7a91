"""`check` everywhere, and `export` with the stand-in reading the package back."""

import json
import os
import re
from pathlib import Path

import numpy as np
import pytest

import mpsgraph as mg
from mpsgraph._base.types import DTYPES
from mpsgraph._check.cases import sample

needs_standin = pytest.mark.skipif(
    "STANDIN_LIBRARY" not in os.environ, reason="runs under tests/apple/run"
)


def description(package):
    return json.loads(package.with_suffix(".json").read_text())


def run_package(package, facts=None, /, **feeds):
    from standin.package import run

    facts = facts or description(package)
    package = package.with_name(facts["package"])
    inputs = {
        port["placeholder"]: np.asarray(feeds[port["name"]], port["dtype"]).reshape(port["shape"])
        for port in facts["inputs"]
    }
    results = dict(
        zip([port["name"] for port in facts["outputs"]], run(package, inputs), strict=True)
    )
    for port in facts["outputs"]:
        result = results[port["name"]]
        assert (list(result.shape), result.dtype) == (port["shape"], port["dtype"])
    return results


def test_an_ordinary_graph_has_no_obstacle(g):
    x = g.placeholder((-1, 3, 8, 8), name="x")
    y = mg.softmax(mg.conv2d(x, sample((4, 3, 3, 3))).reshape(x.shape[0], -1), axis=-1)
    exe = g.compile([x], y, device="cpu")
    assert exe.check("metal") == exe.check("metal", shapes={x: (2, 3, 8, 8)}) == []


def test_check_reports_a_tensor_past_the_limits_b10(g):
    x = g.placeholder((-1, 1), name="x")
    (obstacle,) = g.compile([x], x * x.T, device="cpu").check("metal", shapes=[(2**16, 1)])
    assert "multiply" in obstacle and "65536" in obstacle


def test_check_refuses_what_it_cannot_answer(g):
    x = g.placeholder((-1, 2), name="x")
    exe = g.compile([x], x + 1, device="cpu")
    with pytest.raises(ValueError, match="'metal' only"):
        exe.check("cuda")
    with pytest.raises(ValueError, match="does not fit"):
        exe.check("metal", shapes={"x": (2, 3)})
    with pytest.raises(ValueError, match="not one of the feeds"):
        exe.check("metal", shapes={"y": (2, 2)})


def test_export_names_the_missing_device(g, tmp_path):
    if any(device.kind == "metal" for device in mg.devices()):
        pytest.skip("Metal is present")
    x = g.placeholder((2,))
    with pytest.raises(mg.DeviceError, match="metal"):
        g.compile([x], x + 1, device="cpu").export(tmp_path / "model")
    assert not list(tmp_path.iterdir())


@needs_standin
def test_a_package_has_frozen_variables_and_its_own_order_b70_b72_b86(g, tmp_path):
    from standin.package import manifest

    x, scale, unused, shift = (
        g.placeholder(shape, name=name)
        for shape, name in [((-1, 40), "x"), ((), "scale"), (None, "unused"), ((50,), "shift")]
    )
    weights = sample((40, 50))
    w = g.variable(weights)
    y = x @ w * scale + shift
    targets = {"y": y, "again": y, "scale": scale, "w": w}
    exe = g.compile([x, scale, unused, shift], targets, device="metal")
    package = exe.export(tmp_path / "model", {"x": (3, 40)}, platform="ios", minimum_os="18")
    w.value = 0 * weights

    assert sorted(os.listdir(tmp_path)) == ["model.json", package.name, "model.swift"]
    assert manifest(package) == {"platform": "IOS", "minimum_os": "18.0.0"}
    feeds = {"x": sample((3, 40)), "scale": 2, "shift": sample((50,))}
    results = run_package(package, **feeds)
    np.testing.assert_allclose(results["y"], feeds["x"] @ weights * 2 + feeds["shift"], atol=1e-4)
    np.testing.assert_array_equal(results["again"], results["y"])
    np.testing.assert_array_equal(results["scale"], [2])
    np.testing.assert_array_equal(results["w"], weights)


@needs_standin
def test_a_package_holds_control_flow_and_reports_faults(g, tmp_path):
    x, index = g.placeholder((3,), name="x"), g.placeholder((), mg.int32, name="index")
    grown = mg.while_loop(lambda v: v.sum() < 100, lambda v: v * 2 + x, x)
    picked = mg.cond(index > 0, lambda v: -v, lambda v: v, mg.take(grown, index))
    package = g.compile([x, index], picked, device="metal").export(tmp_path / "model")
    good = run_package(package, x=[1, 2, 3], index=2)
    assert (good["output0"][0], good["status"][0]) == (-93, 0)
    status = run_package(package, x=[1, 2, 3], index=3)["status"][0]
    assert "index" in description(package)["faults"][status - 1]


@needs_standin
def test_a_package_has_only_ops_of_macos_14_b17(g, tmp_path):
    from standin import control

    q = g.placeholder((1, 2, 4, 8))
    y = mg.scaled_dot_product_attention(q, q, q)
    y[:, :, ::2] = mg.rsqrt(abs(q[:, :, 1::2]))
    with control.counting() as sent:
        g.compile([q], y, device="metal").export(tmp_path / "model")
    assert sent["serializeToMPSGraphPackageAtURL:descriptor:"] == 1
    newer = ("scaledDotProduct", "sliceUpdate", "reciprocalSquareRoot")
    assert not [selector for selector in sent if selector.startswith(newer)]


@needs_standin
def test_a_refused_export_keeps_the_older_package(g, tmp_path):
    x = g.placeholder((-1,), name="x")
    size = g.placeholder((), mg.int32, name="size")
    exe = g.compile({x: mg.TensorSpec((2,), mg.float32)}, x + 1, device="metal")
    package = exe.export(tmp_path / "model.mpsgraphpackage")
    for export, reason in [
        (lambda: g.compile([x], x + 2, device="metal").export(package), "unknown extents"),
        (lambda: g.compile([size], mg.arange(size), device="metal").export(package), "no size"),
        (lambda: exe.export(package, [(0,)]), "empty"),
        (lambda: exe.export(package, [[(3,)], [(0,)]]), "empty"),
        (lambda: exe.export(package, platform="android"), "platform"),
        (lambda: exe.export(package, minimum_os="13.5"), "from 14.0"),
        (lambda: exe.export(package, minimum_os="new"), "a version"),
    ]:
        with pytest.raises(ValueError, match=reason):
            export()
    with pytest.raises(FileNotFoundError):
        exe.export(tmp_path / "missing" / "model")
    assert run_package(package, x=[1, 2])["output0"].tolist() == [2, 3]
    exe.export(package, [(1,)])
    assert run_package(package, x=[5])["output0"].tolist() == [6]
    assert len(list(tmp_path.iterdir())) == 3


@needs_standin
def test_a_package_decomposes_nonzero_b118(g, tmp_path):
    x = g.placeholder((5,), name="x")
    package = tmp_path / "model.mpsgraphpackage"
    g.compile([x], mg.flatnonzero(x, size=3, fill_value=-1), device="metal").export(package)
    (places,) = run_package(package, x=[0, 2, 0, 0, 1]).values()
    assert places.tolist() == [1, 4, -1]


@needs_standin
def test_a_package_holds_an_inverse_but_no_step_on_the_host(g, tmp_path):
    a, path = g.placeholder((2, 2), name="a"), tmp_path / "p.mpsgraphpackage"
    with pytest.raises(ValueError, match=r"solve.*on the host.*linalg\.inv"):
        g.compile([a], mg.linalg.solve(a, [1, 2]), device="metal").export(path)
    assert not list(tmp_path.iterdir())
    targets = {"x": mg.linalg.inv(a) @ [1, 2], "z": mg.linalg.inv(a * 1j).imag}
    results = run_package(g.compile([a], targets, device="metal").export(path), a=[[2, 1], [0, 4]])
    assert results["x"].tolist() == [0.25, 0.5]
    assert results["z"].tolist() == [[-0.5, 0.125], [0, -0.25]]


def decoder(g):
    """It has a cache that is fed back, and variables that are read, assigned, or both."""
    new, past = g.placeholder((1, -1, 4), name="new"), g.placeholder((1, -1, 4), name="past")
    gain = g.variable(np.float32(2), name="gain")
    total = g.variable(np.zeros(4, np.float32), name="total")
    steps, last = g.variable(np.int32(7), name="steps"), g.variable(np.float16([1, 2]), name="last")
    present = mg.concatenate([past, new], 1)
    y = mg.scaled_dot_product_attention(new, present, present) * gain + total + past.sum()
    updates = [last.assign(y[0, 0, :2].astype("float16")), steps.assign(steps + 1)]
    updates.append(total.assign(y.sum((0, 1))))
    return g.compile([new, past], {"y": y, "present": present}, operations=updates, device="metal")


PROMPT_AND_STEP = [{"new": (1, 3, 4), "past": (1, 0, 4)}, {"new": (1, 1, 4), "past": (1, 3, 4)}]


@needs_standin
def test_packages_for_several_shapes_carry_state_from_an_empty_cache(g, tmp_path):
    exe = decoder(g)
    assert exe.check("metal", PROMPT_AND_STEP) == []
    package = exe.export(tmp_path / "chat", PROMPT_AND_STEP)
    facts = description(package)
    saved = package.with_name(facts["state_file"]).read_bytes()
    state = {
        port["name"]: np.zeros(port["shape"], port["dtype"])
        if port["offset"] is None
        else np.frombuffer(saved, port["dtype"], np.prod(port["shape"]), port["offset"])
        for port in facts["state"]
    }
    assert len(saved) == 8 and sorted(state) == ["last", "steps", "total"]
    assert state["last"].tolist() == [1, 2]
    past = np.zeros((1, 0, 4), np.float32)
    for each, count in zip([facts, *facts["other_shapes"]], (3, 1), strict=True):
        new = sample((1, count, 4))
        results, expected = run_package(package, each, new=new, past=past, **state), exe(new, past)
        expected |= {name: g.variables[name].value for name in state}
        for name, value in expected.items():
            np.testing.assert_allclose(results[name], value, 1e-5, 1e-5)
        past, state = results["present"], {name: results[name] for name in state}
        for port in each["inputs"] + each["outputs"]:
            assert (
                port["name"] not in state or facts["state"][port["state"]]["name"] == port["name"]
            )

    source = package.with_suffix(".swift").read_text()
    assert "class ChatModel" in source and "shapes: [[1, 3, 4], [1, 0, 4]]" in source
    assert "func run(new _x0: Tensor<Float>, past _x1: Tensor<Float>)" in source
    slots = ["new", "past", *(port["name"] for port in facts["state"])]
    assert [slots[int(slot)] for slot in re.findall(r"slot: (\d+)", source)] == [
        port["name"] for each in (facts, *facts["other_shapes"]) for port in each["inputs"]
    ]
    g.compile([], g.variables["gain"] * 2, device="metal").export(package)
    assert sorted(os.listdir(tmp_path)) == ["chat.json", package.name, "chat.swift"]


@needs_standin
@pytest.mark.parametrize("name", ["chat.swift", "chat.state", "chat.shapes2.mpsgraphpackage"])
def test_an_export_replaces_no_file_that_it_did_not_write(g, tmp_path, name):
    (tmp_path / name).write_text("mine")
    with pytest.raises(FileExistsError, match=name):
        decoder(g).export(tmp_path / "chat", PROMPT_AND_STEP)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


@needs_standin
def test_names_never_become_swift(g, tmp_path):
    odd = '"); evil() /* \\(evil())\n$name é'
    names = ["class", "Float", "float", "0", "_", odd]
    feeds = [g.placeholder((2,), mg.int32, name=name) for name in names]
    targets = {name: mg.take(x, x, name=odd) for name, x in zip(names, feeds, strict=True)}
    package = g.compile(feeds, targets, device="metal").export(tmp_path / '3 "d')
    source = package.with_suffix(".swift").read_text()
    words = ["class_0", "float", "float_2", "value0", "value", "evil_evil_name"]
    assert re.findall(r"public let (.*): Tensor<Int32>\n", source) == words
    assert re.findall(r"(\w+) _x\d: ", source) == words and "class _3DModel {" in source
    assert source.isascii() and "\\(evil" not in source
    assert "evil(" in source and "evil(" not in re.sub(r'"[^"\n]*"', "", source)


# Each of Apple's members in the wrapper, and its name in Objective-C, as the API table has it.
SWIFT_NAMES = {
    ".makeCommandQueue()": "MTLDevice newCommandQueue",
    ".makeBuffer(length:": "MTLDevice newBufferWithLength:options:",
    ".contents()": "MTLBuffer contents",
    ".optimizationLevel": "MPSGraphCompilationDescriptor optimizationLevel",
    ".waitUntilCompleted": "MPSGraphExecutableExecutionDescriptor waitUntilCompleted",
    ".feedTensors": "MPSGraphExecutable feedTensors",
    ".operation": "MPSGraphTensor operation",
    ".name": "MPSGraphOperation name",
    ".level0": "MPSGraphOptimization MPSGraphOptimizationLevel0",
    ".storageModeShared": "MTLResourceOptions MTLResourceStorageModeShared",
    ".run(": "MPSGraphExecutable "
    "runWithMTLCommandQueue:inputsArray:resultsArray:executionDescriptor:",
    "MPSGraphExecutable(package:": "MPSGraphExecutable "
    "initWithMPSGraphPackageAtURL:compilationDescriptor:",
    "MPSGraphTensorData(buffer, shape:": "MPSGraphTensorData initWithMTLBuffer:shape:dataType:",
}
SWIFTS_OWN = (
    "append appendingPathComponent assumingMemoryBound baseAddress bindMemory bundleURL compactMap "
    "copyBytes copyMemory count default enumerated fileExists first firstIndex isEmpty load lock "
    "main map path reduce resourceURL self stride unlock withUnsafeBytes"
)


def test_the_wrapper_uses_only_what_apples_table_has_for_macos_14():
    from mpsgraph._io import swift

    api = json.loads((Path(__file__).parents[1] / "apple" / "api.json").read_text())
    members = {
        f"{entry['owner']} {entry.get('selector') or entry['name']}": entry
        for kind in ("methods", "properties", "enum_values")
        for entry in api[kind]
    }
    types = [
        f"MPSDataType MPSDataType{case[0].upper()}{case[1:]}" for _, case in swift._TYPES.values()
    ]
    for name in [*SWIFT_NAMES.values(), *types]:
        assert float(members[name].get("introduced") or 0) <= 14, name
        assert not members[name].get("deprecated"), name
    assert set(swift._TYPES) == {name for name, dtype in DTYPES.items() if not dtype.is_double}

    code = re.sub(r"//.*", "", swift._TEMPLATE)
    named = {entry["name"] for kind in ("containers", "enums", "functions") for entry in api[kind]}
    assert set(re.findall(r"\b(?:MPS|MTL)\w+", code)) <= named
    assert all(spelling in code for spelling in SWIFT_NAMES)
    known = {*re.findall(r"(?:let|var) (\w+):", code), *SWIFTS_OWN.split()}
    known |= set(re.findall(r"\.(\w+)", " ".join(SWIFT_NAMES)))
    assert set(re.findall(r"\.([a-zA-Z]\w*)", code)) <= known


@needs_standin
@pytest.mark.parametrize("bits", [4, 8])
def test_a_quantised_matrix_stays_packed(g, bits, tmp_path):
    q, x = mg.QuantizedMatrix(sample((512, 256)), bits), g.placeholder((2, 512), name="x")
    package = tmp_path / "model.mpsgraphpackage"
    g.compile([x], {"y": x @ q}).export(package)
    assert sum(file.stat().st_size for file in package.rglob("*")) < 1.5 * q.nbytes
    value = sample((2, 512))
    np.testing.assert_allclose(
        run_package(package, x=value)["y"], value @ q.dequantize(), atol=1e-3
    )
