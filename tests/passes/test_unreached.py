"""A branch or a loop body that does not suit a run's shapes fails only if the run reaches it."""

import numpy as np
import pytest

import mpsgraph as mg

EMPTY, SOME = np.float32([]), np.float32([3, 4])


def test_a_branch_that_the_shape_rules_out(device, g):
    x = g.placeholder((-1,))
    exe = g.compile([x], mg.cond(x.shape[0] > 0, lambda: x[0] + x.max(), x.sum), device=device)
    assert [exe(data).item() for data in (EMPTY, SOME)] == [0, 7]


def test_a_branch_that_a_feed_chooses(device, g):
    x, y, reads = g.placeholder((-1,)), g.placeholder(()), g.placeholder((), mg.bool_)
    result = mg.cond(reads, lambda: x[0] * y, lambda: y * 2)
    for target, untaken, taken in (result, 10, 15), (mg.gradients(result, [y])[0], 2, 3):
        exe = g.compile([x, y, reads], target, device=device)
        assert exe(EMPTY, 5, False).item() == untaken
        assert exe(SOME, 5, True).item() == taken
        with pytest.raises(IndexError, match="out of range"):
            exe(EMPTY, 5, True)


def total(x, turns):
    return mg.fori_loop(0, turns, lambda i, so_far: so_far + x[i], np.float32(1))


def test_a_loop_of_no_turns(device, g):
    x, turns = g.placeholder((-1,)), g.placeholder((), mg.int64)
    assert g.run({x: EMPTY}, total(x, x.shape[0]), device=device).item() == 1
    assert g.run({x: EMPTY}, total(g.constant(EMPTY), 0) + x.sum(), device=device).item() == 1
    exe = g.compile([x, turns], total(x, turns), device=device)
    assert [exe(EMPTY, 0).item(), exe(SOME, 2).item()] == [1, 8]
    with pytest.raises(IndexError, match="out of range"):
        exe(EMPTY, 1)
