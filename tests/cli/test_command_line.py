"""`mpsgraph info`, `run`, `bench`, `show` and `export`."""

import json
import os
import re
import subprocess
import sys
from xml.etree import ElementTree

import numpy as np
import pytest

import mpsgraph as mg
import onnx
from mpsgraph._base import limits
from mpsgraph._cli import arrays, main, models

X = np.arange(12, dtype=np.float32).reshape(4, 3)
Y = np.array([1, 10, 100], np.float32)
MODEL = """
<ir_version: 9, opset_import: ["": 18]>
g (float[N, 3] x, float[3] y) => (float[N, 3] difference, float total) {
    difference = Sub(x, y)
    total = ReduceSum<keepdims = 0>(x)
}
"""
both_formats = pytest.mark.parametrize("model", ["model.onnx", "model.mpsgraph"])


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(onnx.parser.parse_model(MODEL), "model.onnx")
    g = mg.Graph()
    x, y = g.placeholder((-1, 3), name="x"), g.placeholder((3,), name="y")
    g.compile([x, y], {"difference": x - y, "total": x.sum()}, device="cpu").save("model.mpsgraph")
    np.save("x.npy", X)
    np.save("y.npy", Y.astype(">f8"))
    np.savez("named.npz", y=Y, x=X)
    np.savez_compressed("ordered.npz", X, Y)


@pytest.fixture
def cli(capsys):
    def call(line):
        try:
            status = main(line.split())
        except SystemExit as stop:
            status = stop.code
        return status, *capsys.readouterr()

    return call


def test_python_dash_m_lists_the_devices():
    done = subprocess.run(
        [sys.executable, "-m", "mpsgraph", "info"], capture_output=True, text=True
    )
    assert (done.returncode, done.stderr) == (0, "")
    assert all(device.name in done.stdout for device in mg.devices())
    assert done.stdout.count("(default)") == 1 and "2,147,483,647" in done.stdout


def test_info_explains_a_missing_default(cli, monkeypatch):
    monkeypatch.setenv("MPSGRAPH_DEVICE", "cuda:99")
    status, out, _ = cli("info")
    assert status == 0 and "no device 'cuda:99'" in out


@pytest.mark.parametrize(
    ("largest", "dtype"),
    [([1] * limits.MAX_RANK, "int8"), ([limits.MAX_ELEMENTS], "int8"),
     ([limits.MAX_BYTES // 4], "int32")],
)  # fmt: skip
def test_the_limits_listed_are_those_enforced(g, largest, dtype):
    g.placeholder(largest, dtype)
    with pytest.raises(ValueError):
        g.placeholder([largest[0] + 1] if len(largest) == 1 else [*largest, 1], dtype)


@both_formats
@pytest.mark.parametrize(
    "inputs", ["x.npy -o o.npz y.npy", "y=y.npy x.npy", "y.npy x=x.npy", "named.npz", "ordered.npz"]
)
def test_run(cli, device, model, inputs):
    status, out, err = cli(f"run {model} {inputs} --device {device} --output o.npz")
    assert (status, err) == (0, "")
    assert out.splitlines() == [
        "difference: float32[4, 3], min -98.0, mean -31.5, max 8.0",
        "total: float32[] = 66.0",
    ]
    with np.load("o.npz") as written:
        np.testing.assert_array_equal(written["difference"], X - Y)
        assert written["total"] == X.sum()


def test_run_writes_bfloat16_as_float32_and_counts_nans(cli, g):
    x = g.placeholder(None)
    g.compile([x], mg.where(x > 1, x, np.nan).astype(mg.bfloat16)).save("half")
    status, out, _ = cli("run half input0=x.npy -o o.npy")
    assert (status, out) == (0, "output0: bfloat16[4, 3], min 2.0, mean 6.5, max 11.0, 2 NaN\n")
    np.testing.assert_array_equal(np.load("o.npy"), np.where(X > 1, X, np.nan), strict=True)
    assert "any rank" in cli("bench half -d cpu")[2]


class MakesAFolder:
    def __reduce__(self):
        return os.mkdir, ("unpickled",)


@pytest.mark.parametrize(
    ("line", "status", "words"),
    [
        ("", 2, "COMMAND"),
        ("run", 2, "MODEL"),
        ("bench model.onnx --seconds nan", 2, "above 0"),
        ("bench model.onnx --shape x=-1", 2, "name and extents"),
        ("run absent.onnx", 1, "absent.onnx: No such file"),
        ("run x.npy", 1, "neither an ONNX model nor a saved executable"),
        ("run cut.onnx", 1, "truncated"),
        ("run cut.mpsgraph", 1, "truncated"),
        ("run model.onnx x.npy", 1, "no input for 'y'; the model takes x (float32[N, 3]), y"),
        ("show model.onnx --shape M=2", 1, "no input or extent is named 'M'"),
        ("show model.onnx --shape N=2,3", 1, "takes one number"),
        ("show model.onnx --shape N=2/3", 1, "only export"),
        ("show model.onnx --shape N=2/3 --shape y=3/3/3", 1, "as many as the others"),
        ("show model.mpsgraph --shape x=2,3", 1, "without --shape"),
        ("run model.onnx x.npy y.npy y.npy", 1, "too many"),
        ("run model.onnx z=x.npy", 1, "no input is named 'z'"),
        ("run model.onnx named.npz x=x.npy", 1, "twice"),
        ("run model.onnx x=named.npz", 1, "has 2 arrays"),
        ("run model.onnx y.npy x.npy", 1, "'x'"),
        ("run model.mpsgraph y.npy x.npy", 1, "'x'"),
        ("run model.onnx model.onnx", 1, "not a .npy or .npz"),
        ("run model.onnx cut.npy", 1, "cannot be read"),
        ("run model.onnx cut.npz", 1, "cannot be read"),
        ("run model.onnx objects.npy", 1, "Python objects"),
        ("run model.onnx objects.npz", 1, "Python objects"),
        ("run model.onnx text.npy y.npy", 1, "'x'"),
        ("run model.onnx named.npz -o o.npy", 1, "write a .npz"),
        ("run model.onnx named.npz -o model.onnx", 1, "must end in"),
        ("run model.onnx named.npz -d tpu", 1, "no device 'tpu'"),
        ("bench model.onnx -d cpu --shape x=9999999999,3", 1, "limits"),
        ("show model.onnx -o model.png", 1, "--format"),
    ],
)
def test_an_error_is_one_line(cli, tmp_path, line, status, words):
    for name in ["model.onnx", "model.mpsgraph", "x.npy", "named.npz"]:
        (tmp_path / name).with_stem("cut").write_bytes((tmp_path / name).read_bytes()[:-20])
    np.save("objects.npy", np.array([MakesAFolder()]))
    np.savez("objects.npz", x=np.array([MakesAFolder()]))
    np.save("text.npy", X.astype(str))
    actual, _, err = cli(line)
    assert actual == status and words in err
    assert re.fullmatch(r"mpsgraph[ a-z]*: error: .*\n", err)
    assert not os.path.exists("unpickled")


@both_formats
def test_bench_times_only_hardware(cli, device, model):
    status, out, err = cli(f"bench {model} y=y.npy --shape x=5,3 --seconds 0.01 -d {device}")
    if "stand-in" in mg.Device(device).name:
        assert (status, out) == (1, "") and "not real hardware" in err
    else:
        assert status == 0 and "input x: float32[5, 3], random" in out
        assert re.search(r"\d+ runs: median [\d.]+ [mu]?s", out)


@both_formats
def test_show(cli, model):
    assert "subtract" in cli(f"show {model}")[1]
    assert "n0 -> n2;\n  n1 -> n2;" in cli(f"show {model} --format dot")[1]
    assert "The first 2 of" in cli(f"show {model} --format svg --max-nodes 2")[1]
    assert cli(f"show {model} -o model.svg") == (0, "", "")
    assert "float32[?, 3]" in "".join(ElementTree.parse("model.svg").getroot().itertext())


def test_show_takes_shapes_for_onnx(cli):
    assert "float32[7, 3]" in cli("show model.onnx --shape x=7,3 --format dot")[1]


def test_names_do_not_control_the_terminal(cli, g):
    name = "a\x1b[2J\x07"
    x = g.placeholder(None, name=name)
    g.compile([x], {name: x + 1}).save("odd")
    for line in ["show odd", "run odd x.npy", "run odd", "bench odd x.npy -d cpu --seconds 0.01"]:
        text = "".join(cli(line)[1:])
        assert "[2J" in text and text.replace("\n", "").isprintable()


SPEECH = """
<ir_version: 9, opset_import: ["": 18]>
g (int64[B, T] ids, int64[B, "T + P + 1"] mask, int64[B] lengths, float[B, P] past)
    => (float[?] sound) <int64 zero = {0}, int64 one = {1}> {
    total = ReduceSum<keepdims = 0>(lengths) steps = Range(zero, total, one)
    noise = RandomUniformLike<dtype = 1>(steps) kept = NonZero(noise) sound = Cast<to = 1>(kept)
}
"""


@pytest.mark.parametrize("shapes", ["B=2 --shape T=7", "ids=2,7"])
def test_a_shape_reaches_the_inputs_that_share_its_symbols(cli, shapes):
    onnx.save(onnx.parser.parse_model(SPEECH), "speech.onnx")
    status, out, err = cli(f"bench speech.onnx -d cpu --seconds 0.01 --profile --shape {shapes}")
    assert (status, err) == (0, "")
    assert re.findall(r"(\[.*\]), random", out) == ["[2, 7]", "[2, 9]", "[2]", "[2, 1]"]
    assert re.search(r"profile: \d+ steps", out)
    made = arrays.random_inputs(models.open_model("speech.onnx", "cpu"), {}, {"ids": (2, 7)})
    assert made["lengths"].tolist() == [7, 7]
    status, out, _ = cli(f"show speech.onnx --format dot --shape {shapes} --shape P=0")
    assert status == 0 and "int64[2, 8]" in out and "random_uniform" in out


DECODER = """
<ir_version: 9, opset_import: ["": 18]>
g (int64[B, new] input_ids, int64[B, total] attention_mask, int64[B, old] past_ids)
    => (int64[B, total] y) {
    present = Concat<axis = 1>(past_ids, input_ids) y = Mul(present, attention_mask)
}
"""


@pytest.mark.parametrize(
    ("shapes", "lengths"),
    [("B=1", "1 2 1"), ("old=9 --shape new=3", "3 12 9"), ("attention_mask=1,8", "1 8 7")],
)
def test_a_decoders_mask_covers_its_cache_and_its_tokens(cli, shapes, lengths):
    onnx.save(onnx.parser.parse_model(DECODER), "decoder.onnx")
    status, out, err = cli(f"bench decoder.onnx -d cpu --seconds 0.01 --shape {shapes}")
    assert (status, err) == (0, "")
    assert re.findall(r"(\d+)\], random", out) == lengths.split()


@both_formats
def test_run_with_a_profile(cli, model):
    status, out, _ = cli(f"run {model} named.npz -d cpu --profile")
    assert status == 0 and re.search(r"s +\d+% +1 x .*subtract", out)


@both_formats
def test_export(cli, device, model):
    if device != "metal":
        pytest.skip("only Metal exports")
    assert "needs a --shape" in cli(f"export {model}")[2]
    shapes = "N=1/4" if model.endswith("onnx") else "x=1,3/4,3"
    status, out, err = cli(f"export {model} --shape {shapes} --platform ios --minimum-os 18")
    assert (status, out, err) == (0, "wrote model.mpsgraphpackage and model.swift\n", "")
    with open("model.json") as file:
        facts = json.load(file)
    assert (facts["platform"], facts["minimum_os"]) == ("ios", "18.0")
    for package, rows in zip([facts, *facts["other_shapes"]], (1, 4), strict=True):
        outputs = {port["name"]: port["shape"] for port in package["outputs"]}
        assert outputs == {"difference": [rows, 3], "total": [1]}


def test_a_model_that_needs_its_extents_is_shown_and_exported(cli, device):
    model = onnx.parser.parse_model("""
        <ir_version: 9, opset_import: ["": 18]>
        g (float[N] x, float[1] y) => (float[M] z) <int64 one = {1}> {
            n = Size(x)
            is_single = Equal(n, one)
            chosen = If(is_single) <
                then_branch = a () => (float[M] same) { same = Identity(x) },
                else_branch = b () => (float[M] more) { more = Concat<axis = 0>(y, x) }
            >
            rows = SplitToSequence(chosen)
            z = ConcatFromSequence<axis = 0>(rows)
        }
    """)
    onnx.save(model, "picky.onnx")
    status, out, err = cli("show picky.onnx")
    assert status == 0 and "float32 (1,)  'x'" in out and "no --shape are 1" in err
    if device != "metal":
        return
    assert cli("export picky.onnx --shape N=1/4/1")[0] == 0
    with open("picky.json") as file:
        facts = json.load(file)
    packages = facts, *facts["other_shapes"]
    assert [each["outputs"][0]["shape"] for each in packages] == [[1], [5]]
    assert [len(each["inputs"]) for each in packages] == [1, 2]
    with open("picky.swift") as file:
        assert "y _x1: Tensor<Float>" in file.read()
    assert (
        "absent/picky.mpsgraphpackage: No such"
        in cli("export picky.onnx --shape N=1 -o absent/picky")[2]
    )
