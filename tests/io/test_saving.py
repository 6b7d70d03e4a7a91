import contextlib
import json
import pickle
import random
import signal
import subprocess
import sys

import numpy as np
import pytest
import safetensors
import safetensors.numpy

import mpsgraph as mg
from compare import assert_matches, listed
from mpsgraph._check import cases
from mpsgraph._check.cases import ALL_DTYPES, sample
from mpsgraph._io import files, saving

cases.load()


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.safetensors"


def counter(device="cpu"):
    """Dynamic shapes, a symbolic size, a loop, a gather, a gradient and an assignment."""
    g = mg.Graph()
    x, calls = g.placeholder((-1, 3), name="x"), g.variable(0, name="calls")
    w = g.variable(sample((2, 3)).T, name="w")
    y = mg.fori_loop(0, 2, lambda i, v: mg.tanh(v) + i, x @ w)
    targets = {
        "y": y.reshape(x.shape[0] * 2),
        "picked": x[0][calls % 3],
        7: mg.gradients(y, [w])[0],
    }
    return g.compile([x], targets, operations=[calls.assign(calls + 1)], device=device)


@pytest.mark.parametrize("way", ["file", "pickle"])
def test_a_copy_goes_on_where_the_original_was(device, path, way):
    original, x = counter(device), sample((4, 3))
    original(x)
    original.save(path)
    copy = mg.load(path, device) if way == "file" else pickle.loads(pickle.dumps(original))
    assert copy.device == original.device
    for batch in [x, x[:2]]:
        ours, theirs = copy(batch), original(batch)
        assert list(ours) == ["y", "picked", 7]
        for key in ours:
            np.testing.assert_array_equal(np.asarray(ours[key]), np.asarray(theirs[key]))
    copy(x)
    assert (copy.variables["calls"].value, original.variables["calls"].value) == (4, 3)


def test_every_type_keeps_its_bits(device, g, path):
    arrays = [sample(shape, dtype).T for dtype in ALL_DTYPES for shape in [(2, 3), (), (0, 2)]]
    g.compile(
        [], [make(a) for a in arrays for make in (g.constant, g.variable)], device="cpu"
    ).save(path)
    for i, result in enumerate(mg.load(path, device)()):
        assert_matches(result, arrays[i // 2], 0, 0)


def recorded(case):
    g = mg.Graph()
    feeds = [g.placeholder(array.shape, array.dtype) for array in case.inputs]
    return g.compile(feeds, listed(case.ours(*feeds)), device="cpu")


def cases_covering_every_op():
    seen = set()
    for case in cases.CASES:
        if case.name.startswith("kernel"):  # custom kernels cannot be saved
            continue
        graph = (exe := recorded(case))._program.graph
        kinds = {(node.op, *node.attrs) for node in map(graph.node, range(len(graph)))}
        if kinds - seen:
            seen |= kinds
            yield case, exe


def test_every_op_survives_a_round_trip():
    for case, exe in cases_covering_every_op():
        copy = pickle.loads(pickle.dumps(exe))
        for ours, theirs in zip(copy(*case.inputs), exe(*case.inputs), strict=True):
            assert_matches(ours, theirs, 0, 0)


def rewritten(path, change=lambda description: None, **metadata):
    """The file with another graph or other metadata, under a checksum that fits."""
    other = path.with_name("other")
    with files.reading(path) as reader, other.open("wb") as file:
        description = json.loads(reader.metadata["graph"])
        change(description)
        text = json.dumps(description)
        checksum = saving._checksum(text, reader.tensors)
        new = {**reader.metadata, "graph": text, "checksum": checksum, **metadata}
        files.write(file, reader.tensors, new)
    return other


def test_bad_files_say_what_is_wrong(path):
    counter().save(path)
    whole = path.read_bytes()
    with pytest.raises(ValueError, match="version 2, newer"):
        mg.load(rewritten(path, format_version="2"))
    with pytest.raises(ValueError, match=r"damaged.*no op named"):
        mg.load(rewritten(path, lambda d: d["nodes"][-1].update(op="os.system")))
    with pytest.raises(ValueError, match=r"damaged.*matmul"):
        mg.load(rewritten(path, lambda d: d["nodes"][0].update(shape=[-1, 5])))
    for contents, verdict in [
        *((whole[:length], "truncated") for length in (0, 5, 100, len(whole) - 1)),
        (whole[:-1] + bytes([whole[-1] ^ 1]), "damaged"),
        (whole + b"more", "damaged"),
        (pickle.dumps(print), "foreign"),
        (b"some text that is not a model", "foreign"),
        (safetensors.numpy.save({"w": np.ones(2)}), "foreign"),
    ]:
        path.write_bytes(contents)
        with pytest.raises(ValueError, match=verdict):
            mg.load(path)


def test_a_file_cannot_turn_off_index_checks(g, path):
    x, i = g.placeholder((3,)), g.placeholder((1,), mg.int64)
    g.compile([x, i], mg.take(x, i), device="cpu").save(path)
    other = rewritten(path, lambda d: d["nodes"][-1]["attrs"].pop("mode"))
    assert float(mg.load(other, "cpu")([1, 2, 3], [2**40])) == 3


def mutate(description, rng):
    slots, pending = [], [description]
    while pending:
        node = pending.pop()
        for key in node if isinstance(node, dict) else range(len(node)):
            if key not in ("origin", "options"):
                slots.append((node, key))
                pending += [node[key]] * isinstance(node[key], dict | list)
    node, key = rng.choice(slots)
    donor, donor_key = rng.choice(slots)
    numbers = [0, 1, -1, 2, 3, 17, -5, 2**31, 2**63 - 1, -(2**63), 2**70]
    others = [None, [], "int8", 0.5, json.loads(json.dumps(donor[donor_key]))]
    if rng.random() < 0.1:
        del node[key]
    else:
        node[key] = rng.choice(numbers if type(node[key]) is int else numbers[:3] + others * 2)


def test_mutated_graphs_load_and_run_or_raise(path, request):
    """MPSGRAPH_FUZZ in the environment multiplies the number of tries."""
    rng, outcomes = random.Random(0), set()
    for case, exe in cases_covering_every_op():
        if "= while(" in exe._program.graph.dump():
            continue  # a changed loop may rightly never end
        exe.save(path)
        for _ in range(4 * request.config.fuzz_scale):
            try:
                loaded = mg.load(rewritten(path, lambda d: mutate(d, rng)), "cpu")
            except ValueError:
                outcomes.add("refused")
                continue
            with contextlib.suppress(
                ValueError, TypeError, IndexError, OverflowError, MemoryError, NotImplementedError
            ):
                loaded(*case.inputs)
                outcomes.add("ran")
    assert outcomes == {"refused", "ran"}


KILLED_WHILE_SAVING = """
import os, signal, sys
import mpsgraph as mg
os.fsync = lambda _: os.kill(os.getpid(), signal.SIGKILL)
g = mg.Graph()
g.compile([], g.constant(1), device="cpu").save(sys.argv[1])
"""


def test_a_kill_during_a_save_leaves_the_old_file(path):
    counter().save(path)
    before = path.read_bytes()
    child = subprocess.run([sys.executable, "-c", KILLED_WHILE_SAVING, path], check=False)
    assert child.returncode == -signal.SIGKILL
    assert path.read_bytes() == before


def test_saving_keeps_links_and_permissions_and_leaves_nothing_behind(path):
    path.touch(0o600)
    link = path.with_name("link")
    link.symlink_to(path)
    counter().save(link)
    assert link.is_symlink() and path.stat().st_mode & 0o777 == 0o600 and path.stat().st_size
    with pytest.raises(FileNotFoundError, match="missing"):
        counter().save(path.parent / "missing" / "model")
    assert sorted(entry.name for entry in path.parent.iterdir()) == ["link", path.name]


def test_variable_files_are_plain_safetensors(g, path):
    values = {"w": sample((2, 3)).T, "half": sample(4, "bfloat16"), "step": np.array(2**60 + 1)}
    variables = {name: g.variable(value, name=name) for name, value in values.items()}
    g.save_variables(path)
    with safetensors.safe_open(path, "torch") as file:
        np.testing.assert_array_equal(file.get_tensor("w"), values["w"])
        np.testing.assert_array_equal(file.get_tensor("half").float(), values["half"])
    for variable in variables.values():
        variable.value = 0
    g.load_variables(path)
    for name, variable in variables.items():
        assert_matches(variable.value, values[name], 0, 0)


def test_a_variable_file_loads_whole_or_not_at_all(g, path):
    a, b = g.variable([1.0, 2.0], name="a"), g.variable([3], name="b")
    for contents, complaint in [
        ({"a": np.zeros(2)}, "lacks"),
        ({"a": np.zeros(2), "b": np.zeros(1, int), "c": np.zeros(1)}, "also has"),
        ({"a": np.zeros(2), "b": np.zeros(2, int)}, "shape"),
        ({"a": np.zeros(2), "b": np.zeros(1)}, "does not suit"),
    ]:
        safetensors.numpy.save_file(contents, path)
        with pytest.raises(ValueError, match=complaint):
            g.load_variables(path)
        assert (a.value.tolist(), b.value.tolist()) == ([1, 2], [3])
    safetensors.numpy.save_file({"a": np.zeros(2), "c": np.zeros(1)}, path)
    g.load_variables(path, strict=False)
    assert (a.value.tolist(), b.value.tolist()) == ([0, 0], [3])


def test_a_loaded_executable_keeps_its_source_lines(g, tmp_path):
    x = g.placeholder((2,), name="x")
    g.compile([x], x * g.variable([1.0, 2.0]), device="cpu").save(tmp_path / "first")
    mg.load(tmp_path / "first", device="cpu").save(tmp_path / "second")
    graphs = [safetensors.safe_open(tmp_path / n, "np").metadata() for n in ("first", "second")]
    assert graphs[0] == graphs[1]
