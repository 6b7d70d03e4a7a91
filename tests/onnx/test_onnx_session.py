"""`InferenceSession`, bindings, training, names and sequences, against ONNX Runtime."""

import pickle
import wave

import numpy as np
import onnxruntime
import pytest
import torch

import mpsgraph as mg
import mpsgraph.onnx
import onnx
from compare import assert_matches
from examples import fine_tune, speak
from mpsgraph._check.cases import sample
from mpsgraph._io.exporting import output_names
from mpsgraph.onnx import InferenceSession, OrtValue

PROVIDERS = {"cpu": "CPU", "cuda": "CUDA", "metal": "CoreML"}


def encoded(text, **weights):
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> model {text}')
    model.graph.initializer.extend(onnx.numpy_helper.from_array(w, n) for n, w in weights.items())
    return model.SerializeToString()


PAIR = encoded("(float[N,2] x) => (float[N,2] y, float[N,2] z) { y = Add(x, x) z = Neg(x) }")


def test_a_session_is_made_and_described_as_onnx_runtimes_is(device):
    model = onnx.load_from_string(PAIR)
    model.producer_name, model.doc_string = "maker", "about"
    onnx.helper.set_model_props(model, {"labels": "a,b"})
    data, providers = model.SerializeToString(), [f"{PROVIDERS[device]}ExecutionProvider"]
    ours = InferenceSession(data, onnxruntime.SessionOptions(), providers)
    theirs = onnxruntime.InferenceSession(data).get_modelmeta()
    for name, value in vars(ours.get_modelmeta()).items():
        assert value == getattr(theirs, name), name
    assert ours.device.kind == device and ours.get_providers()[0].lower().startswith(device)
    assert set(ours.get_providers()) <= set(mpsgraph.onnx.get_available_providers())
    for rows in (1, 2, 1, 1):
        assert ours.run(["z"], {"x": np.ones((rows, 2), np.float32)})[0].sum() == -2 * rows
    assert ours.cache_info()[:3] == (2, 2, 2)
    with pytest.warns(UserWarning, match="'QNNExecutionProvider' is not among"):
        absent = InferenceSession(data, providers=[("QNNExecutionProvider", {})])
    assert absent.get_providers() == ["CPUExecutionProvider"]


def test_bindings_behave_as_onnx_runtimes_do(device):
    def use(session, value_type, place):
        x, z, binding = sample((3, 2)), np.zeros((3, 2), np.float32), session.io_binding()
        binding.bind_cpu_input("x", x)
        binding.bind_output("z", "cpu", 0, np.float32, z.shape, z.ctypes.data)
        binding.bind_output("y", place)
        session.run_with_iobinding(binding)
        seen, y = [*binding.copy_outputs_to_cpu(), z.copy()], binding.get_outputs()[1]
        assert (y.device_name(), y.shape(), y.data_type()) == (place, [3, 2], "tensor(float)")
        binding.bind_input("x", place, 0, np.float32, y.shape(), y.data_ptr())
        kept = value_type.ortvalue_from_shape_and_type([3, 2], np.float32, place)
        binding.clear_binding_outputs()
        binding.bind_ortvalue_output("y", kept)
        session.run_with_iobinding(binding)
        binding.synchronize_outputs()
        return [*seen, kept.numpy().copy(), *session.run(None, {"x": kept})]

    expected = use(onnxruntime.InferenceSession(PAIR), onnxruntime.OrtValue, "cpu")
    for value_type, place in [(OrtValue, device), (onnxruntime.OrtValue, "cpu")]:
        np.testing.assert_array_equal(
            use(mpsgraph.onnx.load(PAIR, device), value_type, place), expected
        )


def test_a_binding_that_does_not_fit_is_refused_and_writes_nothing():
    session, y = InferenceSession(PAIR), np.zeros((3, 2), np.float32)
    binding = session.io_binding()
    with pytest.raises(ValueError, match=r"has the inputs \['x'\]"):
        binding.bind_cpu_input("w", y)
    binding.bind_cpu_input("x", y + 1)
    with pytest.raises(ValueError, match="no output is bound"):
        session.run_with_iobinding(binding)
    binding.bind_ortvalue_output("y", OrtValue.ortvalue_from_numpy(y))
    binding.bind_ortvalue_output("z", OrtValue.ortvalue_from_numpy(y[:1]))
    with pytest.raises(ValueError, match=r"'z' is tensor\(float\) of shape \[3, 2\]"):
        session.run_with_iobinding(binding)
    assert not y.any()


def test_training_follows_pytorch_and_every_way_to_run_sees_it(device):
    w, b, stats = sample((3, 2)), sample((2,)), np.float32([1, 2])
    model = encoded(
        """(float[N,3] x) => (float[N,2] y, int64[2,K] hot) <float half = {0.5}> {
        p = MatMul(x, w) q = BatchNormalization(p, gain, b, stats, stats) y = Mul(q, half)
        r = Relu(x) hot = NonZero(r) }""",
        w=w, b=b, gain=stats, stats=stats,
    )  # fmt: skip
    session, x = mpsgraph.onnx.load(model, device, trainable=True), sample((4, 3))
    g = session.graph
    assert list(g.variables) == ["w", "b", "gain"]
    before = session.run(None, {"x": x})[0]
    outputs = session.apply({"x": g.placeholder((-1, 3), name="x")})
    assert outputs["y"] is outputs[0]
    step = mg.optim.SGD(0.01).minimize((outputs["y"] ** 2).sum(), g.variables)
    g.run({"x": x}, operations=step)

    theirs = [torch.tensor(array, requires_grad=True) for array in (w, stats, b)]

    def forward():
        given, product = torch.tensor(stats), torch.tensor(x) @ theirs[0]
        return torch.nn.functional.batch_norm(product, given, given, *theirs[1:]) / 2

    assert_matches(before, forward().detach().numpy(), 1e-5, 1e-5)
    gradients = torch.autograd.grad((forward() ** 2).sum(), theirs)
    theirs = [value - 0.01 * gradient for value, gradient in zip(theirs, gradients, strict=True)]
    copy = pickle.loads(pickle.dumps(session))
    for trained in (session, copy):
        assert_matches(trained.run(None, {"x": x})[0], forward().detach().numpy(), 1e-5, 1e-5)
    assert list(copy.graph.variables) == ["w", "b", "gain"]
    for feed, complaint in [(mg.Graph().placeholder((1, 3)), "session.graph"), (x.T, "shape")]:
        with pytest.raises(ValueError, match=complaint):
            session.apply({"x": feed})


def test_the_fine_tuning_example_learns(capsys):
    try:
        labels = fine_tune.fine_tune(["What a lovely hotel.", "Awful coffee."], 4, "cpu")
    except OSError as error:
        pytest.skip(f"the published model cannot be fetched: {error}")
    losses = [float(line.split()[-1]) for line in capsys.readouterr().out.splitlines()]
    assert labels == ["praise", "complaint"] and losses[-1] < losses[0] / 2


def test_the_speech_example_writes_what_onnxruntime_says(tmp_path):
    try:
        voice = speak.Voice("cpu")
    except OSError as error:
        pytest.skip(f"the published model cannot be fetched: {error}")
    voice.config["inference"] |= {"noise_scale": 0, "noise_w": 0}
    voice.write(["həloʊ."], tmp_path / "hello.wav")
    with wave.open(str(tmp_path / "hello.wav")) as file:
        written = np.frombuffer(file.readframes(file.getnframes()), np.int16) / 32767
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    path = speak.hf_hub_download(speak.VOICES, speak.VOICE)
    voice.session = onnxruntime.InferenceSession(path, options)
    expected = voice.samples("həloʊ.")
    assert abs(expected).max() > 0.1
    np.testing.assert_allclose(written, np.pad(expected, (0, 4410)), atol=1e-3)


def test_faults_name_the_node_and_outputs_keep_their_names(device, tmp_path):
    model = encoded("""(float[3] x, int64[1] i) => (float[1] picked) {
        ["lookup"] picked = Gather(x, i) }""")
    session = mpsgraph.onnx.load(model, device)
    session.compile().save(tmp_path / "saved")
    loaded = pickle.loads(pickle.dumps(mg.load(tmp_path / "saved", device)))
    assert output_names(loaded) == ["picked"] and loaded([1, 2, 3], [1])[0].tolist() == [2]
    for run in (lambda x, i: session.run(None, {"x": x, "i": i}), loaded):
        with pytest.raises(IndexError, match="ONNX Gather 'lookup'"):
            run([1, 2, 3], [3])


SEQUENCES = {
    "edits": """(float[N,2] x, int64 n, seq(float[?,2]) s)
        => (seq(float[?,2]) t, float[?,2] y, int64 k) {
        a = SequenceInsert(s, x, n) b = SequenceInsert(a, x) c = SequenceErase(b, n)
        t = SequenceErase(c) y = SequenceAt(a, n) k = SequenceLength(b) }""",
    "splits": """(float[N,2] x, int64 n, seq(float[?,2]) s)
        => (seq(float[2]) t, seq(float[?,2]) u, float[2,N] y, float[?,2] z) <int64 two = {2}> {
        t = SplitToSequence<keepdims=0>(x) u = SplitToSequence(x, two)
        y = ConcatFromSequence<axis=1, new_axis=1>(t) z = ConcatFromSequence<axis=0>(s) }""",
    "control": """(float[N,2] x, int64 n, seq(float[?,2]) s) => (seq(float[?,2]) t, float[?,2] y)
        <bool yes = {1}, int64 zero = {0}> {
        e = SequenceEmpty() k = SequenceLength(s) is_last = Less(n, zero)
        grown = Loop(k, yes, e) <body = b (int64 i, bool c, seq(float[?,2]) p)
            => (bool d, seq(float[?,2]) q) {
            d = Identity(c) v = SequenceAt(s, i) w = Exp(v) q = SequenceInsert(p, w) }>
        chosen = If(is_last) <then_branch = f () => (seq(float[?,2]) a) { a = Identity(grown) },
            else_branch = g () => (seq(float[?,2]) h) { h = SequenceConstruct(x, x, x) }>
        t = SequenceMap(chosen, x) <body = m (float[?,2] l, float[N,2] r) => (float[?,2] o) {
            o = Concat<axis=0>(l, r) }>
        y = ConcatFromSequence<axis=0>(t) }""",
}


@pytest.mark.parametrize("name", SEQUENCES)
def test_sequences(name, device):
    model = encoded(SEQUENCES[name])
    ours, theirs = mpsgraph.onnx.load(model, device), onnxruntime.InferenceSession(model)
    assert [v.type for v in ours.get_outputs()] == [v.type for v in theirs.get_outputs()]
    for n, rows in [(1, [1, 4]), (-1, [2, 1, 3])]:
        feeds = {"x": sample((3, 2)), "n": np.array(n), "s": [sample((k, 2)) for k in rows]}
        for pair in zip(ours.run(None, feeds), theirs.run(None, feeds), strict=True):
            assert type(pair[0]) is type(pair[1])
            for a, b in zip(*pair, strict=True) if isinstance(pair[1], list) else [pair]:
                assert_matches(a, b, 1e-5, 1e-5)


def test_a_position_outside_a_sequence_is_refused():
    session = mpsgraph.onnx.load(encoded(SEQUENCES["edits"]))
    with pytest.raises(ValueError, match="SequenceInsert making 'a': position 1 is out of range"):
        session.run(None, {"x": sample((1, 2)), "n": 1, "s": []})
    with pytest.raises(NotImplementedError, match="'s' is one"):
        session.compile()
