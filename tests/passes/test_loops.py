"""What a loop does in each turn, by the steps that the CPU's profile lists inside it."""

import math
import re

import numpy as np
import pytest

import mpsgraph as mg
from compare import assert_matches
from mpsgraph._check.cases import sample

SHAPE = (300, 40)


def while_of(lower, upper, body, start):
    return mg.while_loop(lambda s: s[0] < upper, lambda s: (s[0] + 1, body(*s)), (lower, start))[1]


def window(i, x):
    return mg.dynamic_update_slice(x, mg.sin(mg.dynamic_slice(x, (i - 1, 0), (2, 9))), (i, 3))


PROGRAMS = {
    "transposed": lambda loop, x: loop(0, 9, lambda i, c: c * (x * 2).T[:, i], x[0]),
    "set": lambda loop, x: loop(1, 9, lambda i, v: v.at[i].set(mg.sin(v[i - 1]) * x[i]), x),
    "add": lambda loop, x: loop(1, 9, lambda i, v: v.at[i // 2].add(v[i] * v[i - 1]), x),
    "window": lambda loop, x: loop(1, 9, window, x),
    "nested writes": lambda loop, x: loop(
        1, 4, lambda i, o: loop(1, 4, lambda j, v: v.at[i, j].set(mg.sin(v[i - 1, j])), o), x
    ),
    "nested reads": lambda loop, x: loop(
        1, 4, lambda i, o: loop(1, 4, lambda j, v: mg.sin(v + x[i, j]), o), x[0, 0]
    ),
}


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("name", PROGRAMS)
def test_no_turn_passes_over_a_whole_array(g, name, dtype):
    x = g.placeholder(SHAPE, dtype)
    counted = PROGRAMS[name](mg.fori_loop, x)
    targets = [counted, PROGRAMS[name](while_of, x), *mg.gradients((counted**2).sum(), [x])]
    profile = g.compile([x], targets, device="cpu").profile(sample(SHAPE, dtype))
    shapes = re.findall(r"in a loop: [^(\n]*\(([\d, ]*)\)", str(profile))
    sizes = [math.prod(map(int, re.findall(r"\d+", shape))) for shape in shapes]
    assert sizes and max(sizes) <= SHAPE[1]


def test_a_long_scan_and_its_gradient(g):
    x = g.placeholder((-1,))
    last, totals = mg.scan(lambda total, value: (total + value, total), 0.0, x)
    exe = g.compile([x], [last, totals, *mg.gradients(totals.sum(), [x])], device="cpu")
    steps = np.arange(200_000, dtype=np.float32)
    last, totals, slopes = exe(np.ones_like(steps))
    assert last.item() == len(steps)
    assert_matches(totals, steps)
    assert_matches(slopes, steps[::-1])


def test_outputs_that_nothing_needs_are_not_stacked(g):
    x = g.placeholder((1 << 14,))
    steps = g.placeholder((-1,))
    last, _ = mg.scan(lambda c, step: (c + step, x * c), 0.0, steps)
    exe = g.compile([x, steps], last, device="cpu")
    labels = str(exe.profile(np.ones(1 << 14, np.float32), np.ones(9, np.float32)))
    assert "add" in labels and "multiply" not in labels


def test_a_recurrent_layer_takes_any_number_of_steps(g):
    x = g.placeholder((-1, 1))
    weights = [np.ones((1, 1), np.float32)] * 2
    sums, _ = mg.rnn(x, [weights], nonlinearity="relu")
    result = g.run({x: np.ones((70_000, 1), np.float32)}, sums, device="cpu")
    assert_matches(result, np.arange(1, 70_001, dtype=np.float32)[:, None])


def test_the_gradient_of_a_scan_sees_the_same_draws(g, device):
    x = g.placeholder((40, 8))
    _, kept = mg.scan(lambda c, row: (c, mg.dropout(row, 0.5)), None, x)
    ones = np.ones((40, 8), np.float32)
    rows, slopes = g.run({x: ones}, [kept, *mg.gradients(kept.sum(), [x])], device=device)
    assert_matches(slopes, np.asarray(rows))
    assert len(np.unique(np.asarray(rows), axis=0)) > 20


def test_a_fault_ends_a_long_loop_and_its_gradient(g):
    x, at = g.placeholder((5,)), g.placeholder((-1,), mg.int32)
    total, _ = mg.scan(lambda c, i: (c * x[i], None), 1.0, at)
    exe = g.compile([x, at], mg.gradients(total, [x]), device="cpu")
    with pytest.raises(IndexError, match="out of range"):
        exe(np.ones(5, np.float32), np.arange(50_000, dtype=np.int32))


def test_a_recurrent_layer_that_is_differentiated_runs_forward_once(g, capfd):
    x = g.placeholder((9, 2))
    y, _ = mg.rnn(x, [[sample((3, 2)), sample((3, 3))]])
    targets = [y, *mg.gradients((y * y).sum(), [x])]
    g.compile([x], targets, device="cpu", options=mg.Options(verbose=True))(sample((9, 2)))
    assert capfd.readouterr().err.split("lowered:")[1].count(" = loop(") == 2
