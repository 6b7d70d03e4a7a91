"""What depends on no feed is computed once, if it is costly and takes little room."""

import numpy as np
import pytest

import mpsgraph as mg
from mpsgraph._check.cases import sample

LENGTH = 200
BIASES = sample((2 * LENGTH, 2))


def biased(xp, x, weights, shift=LENGTH):
    distances = xp.arange(LENGTH)[:, None] - xp.arange(LENGTH) + shift
    rows = xp.take(BIASES, distances, axis=0)
    return weights[:LENGTH] @ x + rows[..., 0] @ x + xp.sin(rows[..., 1])[:, :1]


def compiled(device, rows, shift=LENGTH):
    graph, weights = mg.Graph(), sample((rows, LENGTH))
    x = graph.placeholder((LENGTH, 3))
    targets = [biased(mg, x, weights, shift), weights @ x]
    return graph.compile([x], targets, device=device), weights


def test_values(device):
    executable, weights = compiled(device, 4000)
    x = sample((LENGTH, 3))
    np.testing.assert_allclose(np.asarray(executable(x)[0]), biased(np, x, weights), atol=2e-4)


@pytest.mark.parametrize(("rows", "is_computed_once"), [(4000, True), (LENGTH, False)])
def test_a_table_must_be_small_beside_the_weights(rows, is_computed_once):
    steps = compiled("cpu", rows)[0].profile(sample((LENGTH, 3))).steps
    assert any(step.label.startswith("take") for step in steps) != is_computed_once


def test_a_fault_in_a_table_is_raised_by_the_run(device):
    executable = compiled(device, 4000, LENGTH + 5)[0]
    with pytest.raises(IndexError, match="out of range"):
        np.asarray(executable(sample((LENGTH, 3)))[0])
