"""Whole models and the session's interface, against ONNX Runtime."""

import pickle
import random
import subprocess
import sys

import numpy as np
import onnxruntime
import pytest

import mpsgraph as mg
import mpsgraph.onnx
import onnx
from compare import assert_matches
from examples import sentence_search
from mpsgraph._check.cases import sample
from onnx import helper, numpy_helper

onnxruntime.set_default_logger_severity(3)


def parsed(text, opset=17, functions=""):
    header = f'<ir_version: 8, opset_import: ["": {opset}, "local": 1]>'
    return onnx.parser.parse_model(f"{header} model {text} {functions}")


def assert_equals_onnxruntime(model, *feeds, device="cpu"):
    ours = mpsgraph.onnx.load(model, device)
    theirs = onnxruntime.InferenceSession(model.SerializeToString())
    for arrays in feeds:
        named = {value.name: x for value, x in zip(ours.get_inputs(), arrays, strict=True)}
        for result, expected in zip(ours.run(None, named), theirs.run(None, named), strict=True):
            assert_matches(result, expected, 1e-5, 1e-5)


@pytest.mark.parametrize(
    ("opset", "nodes"),
    [
        (9, "y = Softmax(x)"),
        (11, "y = LogSoftmax<axis=2>(x)"),
        (11, "y = Hardmax(x)"),
        (13, "s = Constant<value=float[5]{1,2,3,4,5}>() y = LayerNormalization(x, s, s)"),
        (9, "y = Clip<min=-1.0>(x)"),
        (9, "y = Pad<pads=[0,0,1,-1,0,0,2,1], value=7.0>(x)"),
        (9, 'y = Pad<pads=[0,0,1,2,0,0,2,1], mode="reflect">(x)'),
        (9, "y = Slice<starts=[1,-3], ends=[99,-1], axes=[1,3]>(x)"),
        (9, "y, i = TopK<k=2>(x)"),
        (9, "y, m = Dropout(x)"),
        (9, "a, y = Split<axis=3, split=[1,4]>(x)"),
        (11, "a = Unsqueeze<axes=[0,-1]>(x) y = Squeeze<axes=[0]>(a)"),
        (11, "a = ReduceSum<axes=[1], keepdims=0>(x) y = ReduceL2<axes=[-1]>(a)"),
        (9, "s = Constant<value=float[4]{1,1,2,1.5}>() y = Upsample(x, s)"),
        (9, 's = Constant<value=float[4]{1,1,2,3}>() y = Upsample<mode="linear">(x, s)'),
        (10, "s = Constant<value=float[4]{1,1,0.6,2}>() y = Resize(x, s)"),
        (13, 's = Constant<value=int64[4]{2,3,7,3}>() y = Resize<mode="cubic">(x, , , s)'),
        (9, 'y = AveragePool<kernel_shape=[2,3], strides=[2,2], auto_pad="SAME_LOWER">(x)'),
        (10, "y = MaxPool<kernel_shape=[3,2], strides=[2,2], ceil_mode=1, pads=[1,0,0,1]>(x)"),
        (9, "y = ConvTranspose<strides=[2,1], pads=[1,0,0,2], output_padding=[1,0]>(a, x)"),
        (
            13,
            "s = Constant<value=int64[1]{-99}>() "
            "t = Constant<value=int64[1]{-1}>() y = Slice(x, s, s, t, t)",
        ),
        (14, "a = Cast<to=6>(x) b = Constant<value=int32{2}>() c = Div(a, b) y = Cast<to=1>(c)"),
        (12, 'y = Einsum<equation="bchw,bdhw->bcd">(x, x)'),
    ],
)
def test_ops_keep_their_meaning_in_older_opsets(opset, nodes):
    prelude = "a = Transpose<perm=[1,0,2,3]>(x)" if "ConvTranspose" in nodes else ""
    model = parsed(f"(float[2,3,4,5] x) => (float y) {{ {prelude} {nodes} }}", opset)
    model.graph.output[0].type.tensor_type.ClearField("shape")
    assert_equals_onnxruntime(model, [sample((2, 3, 4, 5))])


@pytest.mark.parametrize(("op", "gates"), [("RNN", 1), ("GRU", 3), ("LSTM", 4)])
def test_recurrent_layers_with_lengths_in_both_directions(device, op, gates):
    model = parsed(
        "(float[T,B,3] x, float[2,G,3] w, float[2,G,2] r, float[2,H] b, int32[B] n, float[2,B,2] h)"
        f"=> (float[T,2,B,2] y, float[2,B,2] z) {{ "
        f'y, z = {op}<hidden_size=2, clip=1.5, direction="bidirectional">(x, w, r, b, n, h) }}'
    )
    weights = [
        sample(shape, high=1, low=-1)
        for shape in [(2, 2 * gates, 3), (2, 2 * gates, 2), (2, 4 * gates)]
    ]
    feeds = [sample((4, 3, 3)), *weights, np.int32([4, 1, 3]), sample((2, 3, 2))]
    assert_equals_onnxruntime(model, feeds, device=device)


@pytest.mark.parametrize(
    ("layer", "gates"),
    [
        ("RNN<", 1),
        ('RNN<activations=["Relu", "Relu"], ', 1),
        ("GRU<linear_before_reset=1, ", 3),
        ("LSTM<", 4),
    ],
)
def test_pytorchs_recurrent_layers_compile_for_any_length(layer, gates):
    rows = 2 * gates
    model = parsed(
        f"(float[T,B,3] x, float[2,{rows},3] w, float[2,{rows},2] r, float[2,{2 * rows}] b, "
        "float[2,B,2] h) => (float[T,2,B,2] y, float[2,B,2] z) { "
        f'y, z = {layer}hidden_size=2, direction="bidirectional">(x, w, r, b, , h) }}'
    )
    exe = mpsgraph.onnx.load(model, "cpu").compile()
    theirs = onnxruntime.InferenceSession(model.SerializeToString())
    for steps, batch in [(4, 3), (7, 1)]:
        shapes = [(steps, batch, 3), (2, rows, 3), (2, rows, 2), (2, 2 * rows), (2, batch, 2)]
        feeds = [sample(shape, low=-1, high=1) for shape in shapes]
        expected = theirs.run(None, dict(zip("xwrbh", feeds, strict=True)))
        for result, wanted in zip(exe(*feeds), expected, strict=True):
            assert_matches(np.asarray(result), wanted, 1e-5, 1e-5)


CONTROL_FLOW = """(float[N] x, int64 n)
    => (float[?] y, float[N] z, float[?,N] all, int64[1,?] where) {
    zero = Constant<value=float{0}>() total = ReduceSum<keepdims=0>(x)
    positive = Greater(total, zero)
    y = If(positive) <
        then_branch = t () => (float[?] a) { a = Concat<axis=0>(x, x) },
        else_branch = e () => (float[?] b) { b = local.Scaled<by=3.0>(x) }>
    z, all = Loop(n, positive, x) <body = b (int64 i, bool c, float[N] v)
        => (bool d, float[N] w, float[N] s) {
        w = local.Scaled<by=0.5>(v) s = Add(v, x) size = ReduceL1<keepdims=0>(w)
        one = Constant<value=float{1}>() d = Greater(size, one) }>
    kept = Relu(x) where = NonZero(kept)
}"""
SCALED = """<domain: "local", opset_import: ["": 17]>
Scaled <by> (v) => (w) { k = Constant<value_float: float = @by>() w = Mul(v, k) }"""


def test_subgraphs_functions_and_sizes_that_depend_on_data(device):
    feeds = [([9, -1, 4], 9), ([9, 1, 4], 2), ([1, 1, 0], 9), ([9, -1, 4], 9), ([5, 2], 1)]
    model = parsed(CONTROL_FLOW, functions=SCALED)
    assert_equals_onnxruntime(
        model, *([np.float32(x), np.array(n)] for x, n in feeds), device=device
    )


def dense():
    model = parsed(
        """(float[batch,2,3] x) => (float[batch,4] y, float[batch,6] flat) {
        s = Shape<end=1>(x) rest = Constant<value=int64[1]{-1}>() to = Concat<axis=0>(s, rest)
        flat = Reshape(x, to) y = MatMul(flat, w) }"""
    )
    model.graph.initializer.append(numpy_helper.from_array(sample((6, 4)), "w"))
    return model


def test_what_comes_before_a_size_is_recorded_and_run_once(device, monkeypatch):
    model = parsed("""(float[6] x, float[6] z) => (float[N] y, float[6] s, float[M] t)
        <float zero = {0}, float one = {1}> {
            s = Sin(x)
            positive = Greater(s, zero)
            kept = Compress(z, positive)
            top = ReduceMax<keepdims = 0>(x)
            t = Range(zero, top, one)
            total = ReduceSum(t)
            y = Add(kept, total)
        }""")
    converters, sines = mpsgraph.onnx.ops.CONVERTERS, []
    sine = converters["Sin"]
    monkeypatch.setitem(converters, "Sin", lambda *args: sines.append(1) or sine(*args))
    z = np.arange(6, dtype=np.float32)
    feeds = [(z * scale, z) for scale in np.float32([1, 2, 0, 3, 1, 0.5])]
    assert_equals_onnxruntime(model, *feeds, device=device)
    assert len(sines) == 1


def test_the_session_has_onnx_runtimes_interface(device):
    model, x = dense(), sample((5, 2, 3))
    ours = mpsgraph.onnx.load(model, device)
    theirs = onnxruntime.InferenceSession(model.SerializeToString())
    for a, b in zip(
        ours.get_inputs() + ours.get_outputs(),
        theirs.get_inputs() + theirs.get_outputs(),
        strict=True,
    ):
        assert (a.name, a.type, a.shape) == (b.name, b.type, b.shape)
    expected = theirs.run(["flat", "y"], {"x": x})
    copy = pickle.loads(pickle.dumps(ours))
    assert pickle.loads(pickle.dumps(ours)) is copy
    for results in [
        ours.run(["flat", "y"], {"x": x}),
        copy.run(["flat", "y"], {"x": x.tolist()}),
        ours.compile()(x)[::-1],
        ours.compile(mg.TensorSpec((-1, 2, 3)))(x)[::-1],
        ours.compile(x)(x)[::-1],
    ]:
        for result, wanted in zip(results, expected, strict=True):
            assert_matches(result, wanted, 1e-5, 1e-5)
    for names, feeds, complaint in [
        (None, {}, r"takes the inputs \['x'\]"),
        (None, {"x": x, "other": x}, "takes the inputs"),
        (None, {"x": x[0]}, r"'x' must have shape \['batch', 2, 3\]"),
        (["z"], {"x": x}, "has the outputs"),
    ]:
        with pytest.raises(ValueError, match=complaint):
            ours.run(names, feeds)


def test_an_initializer_that_is_an_input_may_be_fed():
    model = dense()
    model.graph.input.append(helper.make_tensor_value_info("w", onnx.TensorProto.FLOAT, (6, 4)))
    session, x = mpsgraph.onnx.load(model, "cpu"), np.ones((1, 2, 3), np.float32)
    assert [value.name for value in session.get_inputs()] == ["x"]
    assert session.run(["y"], {"x": x, "w": np.ones((6, 4))})[0].tolist() == [[6] * 4]
    assert_matches(session.run(["y"], {"x": x})[0], sample((6, 4)).sum(0, keepdims=True))


def test_everything_unsupported_is_named_at_once():
    model = parsed(
        """(float[2] x, double[2] d, bool c) => (float[2] y) {
        a = local.Mystery(x) b = Cast<to=8>(x)
        y = If(c) <then_branch = t () => (float[2] p) { p = Multinomial(x) },
                   else_branch = e () => (float[2] q) { q = Identity(x) }> }"""
    )
    with pytest.raises(NotImplementedError, match=r"Multinomial, local.Mystery, tensor\(string\)"):
        mpsgraph.onnx.load(model)
    with pytest.raises(NotImplementedError, match="opset 6"):
        mpsgraph.onnx.load(parsed("(float[2] x) => (float[2] y) { y = Add(x, x) }", 6))


@pytest.mark.parametrize("location", ["weights", "../weights", "link", "absolute", "missing"])
def test_external_data_stays_inside_the_models_folder(tmp_path, location):
    folder, model = tmp_path / "model", dense()
    folder.mkdir()
    for place in (tmp_path, folder):
        (place / "weights").write_bytes(b"skip" + sample((6, 4)).tobytes())
    (folder / "link").symlink_to(tmp_path / "weights")
    name = str(tmp_path / "weights") if location == "absolute" else location
    onnx.external_data_helper.set_external_data(model.graph.initializer[0], name, offset=4)
    model.graph.initializer[0].ClearField("raw_data")
    (folder / "m.onnx").write_bytes(model.SerializeToString())
    if location != "weights":
        with pytest.raises(ValueError, match="missing" if location == "missing" else "outside"):
            mpsgraph.onnx.load(folder / "m.onnx")
        return
    (y,) = mpsgraph.onnx.load(folder / "m.onnx", "cpu").run(
        ["y"], {"x": np.eye(6).reshape(6, 2, 3)}
    )
    assert_matches(y, sample((6, 4)))
    with pytest.raises(ValueError, match="by its path"):
        mpsgraph.onnx.load(model)


def test_damaged_models_raise(request):
    whole, rng = dense().SerializeToString(), random.Random(0)
    for data in [b"", b"not a model", whole[:1], whole[:100], whole[:-30]]:
        with pytest.raises(ValueError, match="cannot be read as ONNX"):
            mpsgraph.onnx.load(data)
    with pytest.raises(ValueError, match=r"damaged.*'nowhere'"):
        mpsgraph.onnx.load(parsed("(float[2] x) => (float[2] y) { y = Add(x, nowhere) }"))
    refused = 0
    for _ in range(400 * request.config.fuzz_scale):
        data = bytearray(whole)
        data[rng.randrange(len(data))] = rng.randrange(256)
        try:
            mpsgraph.onnx.load(bytes(data), "cpu").run(None, {"x": sample((1, 2, 3))})
        except (ValueError, NotImplementedError):
            refused += 1
        except TypeError as error:
            assert "placeholder 'x'" in str(error)  # the damage changed the input's type
    assert refused > 100


@pytest.fixture(scope="module")
def minilm():
    try:
        return sentence_search.hf_hub_download(sentence_search.MODEL, "onnx/model.onnx")
    except OSError as error:
        pytest.skip(f"the published model cannot be fetched: {error}")


def test_minilm_equals_onnxruntime(device, minilm):
    ours, theirs = mpsgraph.onnx.load(minilm, device), onnxruntime.InferenceSession(minilm)
    for shape in [(1, 1), (3, 19), (1, 128), (4, 40)][: 4 if device == "cpu" else 2]:
        ids, mask = sample(shape, "int64", 0, 30000), np.ones(shape, np.int64)
        mask[1:, shape[1] // 2 :] = 0
        feeds = {"input_ids": ids, "attention_mask": mask, "token_type_ids": ids % 2}
        assert_matches(ours.run(None, feeds)[0], theirs.run(None, feeds)[0], 0, 1e-4)
    dump = ours.compile(*feeds.values())._program.graph.specialised().dump()
    assert [dump.count(f"= {op}(") for op in ("attention", "gelu", "layer_norm")] == [6, 6, 13]


@pytest.mark.parametrize("operands", ["x, , scales", "x, , , sizes"])
@pytest.mark.parametrize(
    "settings",
    [
        'coordinate_transformation_mode="asymmetric", nearest_mode="floor"',
        'mode="linear"',
        'mode="linear", coordinate_transformation_mode="align_corners"',
        'mode="cubic"',
    ],
)
def test_resizing_as_pytorch_exports_it_compiles_for_unknown_extents(settings, operands):
    model = parsed(f"""(float[N, 2, H, W] x) => (float[N, 2, A, B] y)
        <float[4] scales = {{1, 1, 2, 1.5}}, int64[4] more = {{0, 0, 3, -1}}>
        {{ shape = Shape(x) sizes = Add(shape, more) y = Resize<{settings}>({operands}) }}""")
    exe = mpsgraph.onnx.load(model, "cpu").compile()
    theirs = onnxruntime.InferenceSession(model.SerializeToString())
    for x in (sample((1, 2, 4, 6)), sample((3, 2, 5, 7))):
        assert_matches(np.asarray(exe(x)[0]), theirs.run(None, {"x": x})[0], 1e-5, 1e-5)


def test_a_short_time_transform_as_pytorch_exports_it():
    model = parsed("""(float[N, T] x, float[8] window) => (float[N, F, 5, 2] y)
        <int64 step = {3}> { y = STFT(x, step, window) }""")
    assert_equals_onnxruntime(model, [sample((2, 20)), sample((8,))])


GROWTH = """
import resource, sys, numpy as np, mpsgraph.onnx
session = mpsgraph.onnx.load(sys.argv[1], "cpu")
for shape in [(1, 16), (2, 16), (1, 33), (3, 9), (1, 5), (2, 40), (1, 64)]:
    session.run(None, {value.name: np.ones(shape, int) for value in session.get_inputs()})
    print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
"""


def test_minilm_keeps_one_copy_of_its_weights_across_shapes(minilm):
    # Through a shell's child, since a process inherits its parent's peak.
    command = ["sh", "-c", '"$@"; exit $?', "sh", sys.executable, "-c", GROWTH, minilm]
    peaks = [
        int(line) * (1 if sys.platform == "darwin" else 1024)
        for line in subprocess.check_output(command).split()
    ]
    assert peaks[-1] - peaks[0] < 25e6  # the matrices alone are 42 MB


def test_sentence_search(minilm):
    found = sentence_search.search(
        sentence_search.Encoder("cpu"), "How do I bake bread?", sentence_search.SENTENCES
    )
    assert "dough" in found[0][1] and found[0][0] > 2 * found[1][0]


@pytest.mark.parametrize("draw", ["RandomUniformLike(x)", "RandomUniform<shape=[400]>()"])
def test_a_size_that_depends_on_a_draw_agrees_with_that_draw(draw, device):
    model = parsed(f"""(float[N] x) => (float[N] u, int64[1, K] found)
        {{ u = {draw} is_high = Greater(u, x) found = NonZero(is_high) }}""")
    session, seen = mpsgraph.onnx.load(model, device), set()
    for _ in range(4):
        drawn, found = session.run(None, {"x": np.full(400, 0.5, np.float32)})
        np.testing.assert_array_equal(found, np.nonzero(drawn > 0.5))
        seen.add(drawn.tobytes())
    assert len(seen) == 4


def test_random_ops_draw_afresh_in_loops_and_in_an_executable():
    model = parsed("""(int64 n) => (float[2] total) <float[2] zero = {0, 0}> {
        total = Loop(n, , zero) <body = step (int64 i, bool go, float[2] a) => (bool on, float[2] b)
            { u = RandomUniform<shape=[2]>() b = Add(a, u) on = Identity(go) }> }""")
    session = mpsgraph.onnx.load(model, "cpu")
    exe = session.compile()
    for run in (lambda: session.run(None, {"n": 2000}), lambda: exe(2000)):
        totals = np.array([run()[0], run()[0]])
        assert len(np.unique(totals)) > 2 and abs(totals - 1000).max() < 100


def test_a_mask_on_an_input_is_not_dropped():
    session = mpsgraph.onnx.load(parsed("(float[1, 2] x) => (float[1, 2] y) { y = Neg(x) }"))
    with pytest.raises(TypeError, match="masked array"):
        session.run(None, {"x": [np.ma.masked_less([0.0, 1.0], 1)]})


def test_nodes_may_come_in_any_order_but_not_in_a_cycle():
    model = parsed("""(float[2] x, bool c) => (float[2] y) {
        y = If(c) <then_branch = t () => (float[2] p) { p = Add(q, b) q = Neg(a) },
                   else_branch = e () => (float[2] r) { r = Identity(b) }>
        b = Mul(a, a) a = Exp(x) }""")
    session, x = mpsgraph.onnx.load(model, "cpu"), sample((2,))
    for c in (True, False):
        (y,) = session.run(None, {"x": x, "c": c})
        assert_matches(y, np.exp(2 * x) - c * np.exp(x), 1e-5, 1e-5)
    with pytest.raises(ValueError, match="Add reads 'a' before anything makes it"):
        mpsgraph.onnx.load(parsed("(float[2] x) => (float[2] y) { y = Add(x, a) a = Neg(y) }"))


@pytest.mark.parametrize(
    ("target", "loads"),
    [
        ("repo/blobs/data", True),
        ("blobs/ab/data", True),
        ("repo/data", False),
        ("other/ab/data", False),
    ],
)
def test_external_data_in_the_hugging_face_cache(tmp_path, target, loads):
    model, snapshot = dense(), tmp_path / "repo/snapshots/main"
    for folder in (snapshot, "repo/blobs", "blobs/ab", "other/ab"):
        (tmp_path / folder).mkdir(parents=True)
    (tmp_path / "blobs/.huggingface-shared-blobs").touch()
    (tmp_path / target).write_bytes(sample((6, 4)).tobytes())
    onnx.external_data_helper.set_external_data(model.graph.initializer[0], "weights")
    model.graph.initializer[0].ClearField("raw_data")
    (tmp_path / "repo/blobs/model").write_bytes(model.SerializeToString())
    (tmp_path / "repo/blobs/link").symlink_to(tmp_path / target)
    (snapshot / "m.onnx").symlink_to("../../blobs/model")
    (snapshot / "weights").symlink_to("../../blobs/link")
    if not loads:
        with pytest.raises(ValueError, match="outside"):
            mpsgraph.onnx.load(snapshot / "m.onnx")
        return
    session = mpsgraph.onnx.load(snapshot / "m.onnx", "cpu")
    assert_matches(session.run(["y"], {"x": np.eye(6).reshape(6, 2, 3)})[0], sample((6, 4)))


def loop_text(op, result, nodes, last):
    """A loop of `n` turns, or over `x`, that collects `last`."""
    if op == "Scan":
        body = f"b (float e{last}) => (float {last}) {{ {nodes} }}"
        return f"{result} = Scan(x) <num_scan_inputs=1, body = {body}>"
    body = f"b (int64 i{last}, bool go{last}) => (bool on{last}, float {last})"
    return f"{result} = Loop(n, yes) <body = {body} {{ on{last} = Identity(go{last}) {nodes} }}>"


@pytest.mark.parametrize(
    ("op", "nodes"), [("Scan", "a = Neg(ea)"), ("Loop", "e = Gather(x, ia) a = Neg(e)")]
)
def test_a_counted_loop_is_compiled_once_for_any_length(op, nodes):
    counting = "s = Shape(x) n = Squeeze(s)"
    model = parsed(
        f"(float[N] x) => (float[N] y) <bool yes = {{1}}> "
        f"{{ {counting} {loop_text(op, 'y', nodes, 'a')} }}"
    )
    session = mpsgraph.onnx.load(model, "cpu")
    exe = session.compile()
    for x in map(sample, [0, 3, 50_000]):
        assert_matches(session.run(None, {"x": x})[0], -x)
        assert_matches(exe(x)[0], -x)


def test_nested_unrolling_is_refused_before_the_work(monkeypatch):
    growing = "both = Add(irow, ia) shape = Unsqueeze(both, axes) z = ConstantOfShape(shape)"
    inner = loop_text("Loop", "row", f"e = Exp(x) {growing} t = ReduceSum(z) a = Add(e, t)", "a")
    model = parsed(
        "(float[N] x) => (float y) <int64 n = {10000}, bool yes = {1}, int64[1] axes = {0}> "
        f"{{ {loop_text('Loop', 'y', inner, 'row')} }}"
    )
    recorded = []
    monkeypatch.setitem(mpsgraph.onnx.ops.CONVERTERS, "Exp", lambda _, x: recorded.append(x) or x)
    with pytest.raises(NotImplementedError, match="limit of 1000000 nodes"):
        mpsgraph.onnx.load(model, "cpu").run(None, {"x": np.ones(1, np.float32)})
    assert len(recorded) < 10


def test_functions_that_multiply_are_refused_at_load():
    header = '<domain: "local", opset_import: ["": 17, "local": 1]>'
    functions = [f"{header} F0 (v) => (w) {{ w = Neg(v) }}"] + [
        f"{header} F{i + 1} (v) => (w) {{ u = local.F{i}(v) w = local.F{i}(u) }}" for i in range(30)
    ]
    model = parsed("(float x) => (float y) { y = local.F30(x) }", functions=" ".join(functions))
    with pytest.raises(NotImplementedError, match="limit of 1000000 nodes"):
        mpsgraph.onnx.load(model)
