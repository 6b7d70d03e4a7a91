"""What loops cost on Metal, by the stand-in's counts, and what packages make of them."""

import numpy as np
import pytest

import mpsgraph as mg
from compare import assert_matches
from mpsgraph._check.cases import sample
from standin import control, package

pytestmark = pytest.mark.skipif(not control.is_present(), reason="needs tests/apple/run")


def counted(function, x):
    """The counts of a first run on Metal, whose results are the CPU's."""
    g = mg.Graph()
    feed = g.placeholder(x.shape, x.dtype)
    targets = function(feed)
    mg.Device("metal").empty_cache()
    with control.counting() as counts:
        results = g.compile([feed], targets, device="metal")(x)
    for result, wanted in zip(results, g.compile([feed], targets, device="cpu")(x), strict=True):
        assert_matches(result, wanted, 1e-4, 1e-4)
    # The stand-in, like MPSGraph, may also commit while it encodes (B77).
    counts["commits"] -= counts["commitAndContinue"]
    return counts


def filled(x, turns):
    return mg.fori_loop(0, turns, lambda i, v: v.at[i % 64].set(mg.sin(v[i % 64 - 1])), x)


def test_a_counted_loop_and_its_gradient_commit_once():
    def program(x):
        y = mg.fori_loop(0, 200, lambda i, v: mg.sin(v) + 0.5, x)
        return [y, *mg.gradients(y.sum(), [x])]

    counts = counted(program, sample(3))
    assert counts["commits"] == 1
    assert counts["encodes"] < 30


def test_a_long_loop_commits_in_batches_and_gains_no_buffers_b78():
    short, long = (counted(lambda x, n=n: [filled(x, n)], sample((64, 64))) for n in (20, 200))
    assert short["commits"] == 1 < long["commits"] < 6
    assert long["new_buffers"] <= short["new_buffers"] + 2  # for copies of the status word


@pytest.mark.parametrize("kind", ["gradient", "while"])
def test_a_row_is_written_without_a_copy_of_its_array(kind):
    def program(x, turns):
        if kind == "gradient":
            return mg.gradients(filled(x, turns).sum(), [x])
        step = lambda state: (state[0] + 1, state[1].at[state[0]].add(state[1][0]))  # noqa: E731
        return [mg.while_loop(lambda state: state[0] < turns, step, (0, x))[1]]

    x = sample((256, 64))
    few, more = (counted(lambda x, n=n: program(x, n), x) for n in (2, 10))
    assert more["bytes_blitted"] - few["bytes_blitted"] < x.nbytes
    assert more["dispatches"] - few["dispatches"] >= 8
    assert not any(n >= x.nbytes for name, n in more.items() if name.startswith("bytes_of_scatter"))


def test_a_package_holds_counted_loops_and_their_gradients(g, tmp_path):
    x = g.placeholder((70, 3), name="x")
    last, rows = mg.scan(lambda c, row: (mg.sin(c + row), c * row), x[0], x, reverse=True)
    exe = g.compile([x], [last, rows, *mg.gradients(rows.sum(), [x])], device="metal")
    with control.counting() as counts:
        path = exe.export(tmp_path / "scan")
    assert counts["whileWithInitialInputs:before:after:name:"] == 2
    values = sample((70, 3))
    expected = g.compile([x], [last, rows, *mg.gradients(rows.sum(), [x])], device="cpu")(values)
    for result, wanted in zip(package.run(path, {"input0": values}), expected, strict=True):
        assert_matches(result, np.asarray(wanted), 1e-5, 1e-5)


def test_a_fed_predicate_is_read_after_the_earlier_work_on_its_queue():
    """Only a command buffer that is committed and waited for can tell that such work has ended."""
    counts = counted(lambda p: [mg.while_loop(lambda _: p, mg.sin, 1.0)], np.array(False))
    assert counts["commits"] == 2


@pytest.mark.parametrize("kind", ["counted", "while"])
def test_packed_weights_are_not_unpacked_ahead_of_a_loop(kind, capfd):
    g = mg.Graph()
    x, weights = g.placeholder((1, 64)), mg.QuantizedMatrix(sample((64, 64)))
    upper = 4 if kind == "counted" else g.constant(4)
    y = mg.fori_loop(0, upper, lambda i, v: mg.tanh(v @ weights), x)
    g.compile({x: mg.TensorSpec(x.shape)}, y, device="metal", options=mg.Options(verbose=True))
    lowered = capfd.readouterr().err.split("lowered:")[1]
    assert "multiply" in lowered
    assert "multiply" not in lowered.split("body:")[0]
