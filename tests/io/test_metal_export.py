"""`check` everywhere, and `export` with the stand-in reading the package back."""

import json
import os

import numpy as np
import pytest

import mpsgraph as mg
from mpsgraph._check.cases import sample

needs_standin = pytest.mark.skipif(
    "STANDIN_LIBRARY" not in os.environ, reason="runs under tests/apple/run"
)


def description(package):
    return json.loads(package.with_suffix(".json").read_text())


def run_package(package, **feeds):
    from standin.package import run

    facts = description(package)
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

    assert sorted(path.name for path in tmp_path.iterdir()) == ["model.json", package.name]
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
    x, v = g.placeholder((-1,), name="x"), g.variable(np.float32(0))
    size = g.placeholder((), mg.int32, name="size")
    exe = g.compile({x: mg.TensorSpec((2,), mg.float32)}, x + 1, device="metal")
    package = exe.export(tmp_path / "model.mpsgraphpackage")
    assigning = g.compile([x], x, operations=[v.assign(x.sum())], device="metal")
    for export, reason in [
        (lambda: g.compile([x], x + 2, device="metal").export(package), "unknown extents"),
        (lambda: assigning.export(package, [(2,)]), "assigns"),
        (lambda: g.compile([size], mg.arange(size), device="metal").export(package), "no size"),
        (lambda: exe.export(package, [(0,)]), "empty"),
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
    assert len(list(tmp_path.iterdir())) == 2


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
