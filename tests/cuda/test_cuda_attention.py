"""CUDA's kernels for attention and its gradient, with each feature and across their tiles."""

import numpy as np
import pytest
from test_cuda import pytestmark  # noqa: F401

import mpsgraph as mg
from compare import run
from mpsgraph._check.cases import sample
from mpsgraph._graph.record import record


def exact(q, k, v, dy, mask, counts, scale, causal=False, floor=None, guarded=False):
    """The result and the three gradients, in float64."""
    groups = k.shape[1]
    k, v = (x.repeat(q.shape[1] // groups, 1) for x in (k, v))
    is_replaced = floor is not None and mask <= floor
    scores = np.where(is_replaced, mask, q @ k.mT * scale + mask)
    if causal:
        counts = np.minimum(counts, np.arange(q.shape[2])[:, None] + 1)
    scores = np.where(np.arange(k.shape[2]) < counts, scores, -np.inf)
    with np.errstate(invalid="ignore"):
        weights = np.exp(scores - scores.max(-1, keepdims=True))
        weights /= weights.sum(-1, keepdims=True)
    weights = np.nan_to_num(weights) if guarded else weights
    slopes = dy @ v.mT
    slopes = weights * (slopes - (slopes * weights).sum(-1, keepdims=True))
    slopes = np.where(is_replaced, 0, slopes) * scale
    shared = [x.reshape(len(x), groups, -1, *x.shape[2:]) for x in (slopes.mT @ q, weights.mT @ dy)]
    return weights @ v, slopes @ k, *(x.sum(2) for x in shared)


def check(shape, dtype="float16", mask=None, counts=None, padded=False, scale=0.3, **options):
    """The operands have their heads inside, as a model's do, and so do half of the results."""
    batch, heads, groups, queries, keys, depth, width = shape
    shapes = [(queries, heads, depth), (keys, groups, depth), (keys, groups, width)]
    shapes.append((queries, heads, width))
    arrays = [sample((batch, *s), dtype, -1.5, 1.5, seed=i) for i, s in enumerate(shapes)]
    extras = [x.astype(t) for x, t in [(mask, dtype), (counts, "int32")] if x is not None]
    wanted = exact(
        *(x.astype(np.float64).swapaxes(1, 2) for x in arrays),
        0 if mask is None else extras[0].astype(np.float64),
        keys if counts is None else counts,
        scale,
        **options,
    )
    for row in range(batch if padded else 0):
        arrays[1][row, counts[row].max() :] = arrays[2][row, counts[row].max() :] = np.nan

    def attend(*inputs):
        q, k, v, dy = (x.swapaxes(1, 2) for x in inputs[:4])
        flags = {"scale": scale, "counted": counts is not None, "padded": padded}
        y = record("attention", [q, k, v, *inputs[4:]], **{"causal": False} | flags | options)
        dq, dk, dv = mg.gradients((y * dy).sum(), [q, k, v])
        return y.swapaxes(1, 2), dq, dk.swapaxes(1, 2), dv

    found = run(attend, *arrays, *extras, device="cuda")
    found[::2] = [x.swapaxes(1, 2) for x in found[::2]]
    epsilon = {"float16": 2**-10, "bfloat16": 2**-7, "float32": 2**-19}[dtype]
    for ours, theirs in zip(found, wanted, strict=True):
        error = 2 * epsilon * np.abs(theirs).max()
        np.testing.assert_allclose(ours.astype(np.float64), theirs, rtol=0, atol=error)


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize(
    ("shape", "dtype"),
    [
        ((1, 2, 2, 128, 128, 64, 64), "bfloat16"),
        ((2, 2, 1, 70, 135, 40, 24), "float16"),
        ((1, 1, 1, 200, 65, 128, 72), "float16"),
        ((1, 6, 2, 30, 33, 8, 128), "bfloat16"),
        ((1, 1, 1, 66, 70, 256, 136), "float16"),
        ((1, 8, 2, 3, 1100, 64, 64), "float16"),
        ((3, 8, 2, 7, 1100, 64, 64), "float16"),
        ((2, 3, 1, 2, 3000, 64, 64), "float32"),
        ((1, 2, 2, 8, 50, 12, 256), "float32"),
        ((12, 12, 6, 321, 321, 64, 64), "bfloat16"),
        ((17, 8, 8, 190, 256, 128, 128), "float16"),
    ],
)
def test_shapes(shape, dtype, causal):
    check(shape, dtype, causal=causal)


@pytest.mark.parametrize("mask", [(2, 2, 70, 66), (1, 2, 70, 67), (2, 1, 1, 66), (1, 1, 1, 600)])
def test_masks(mask):
    bias = sample(mask, low=-3, high=3)
    check((2, 2, 1, 70, mask[3], 16, 16), mask=np.where(bias < -2, -np.inf, bias), scale=-0.3)


@pytest.mark.parametrize("floor", [None, -2.0])
def test_rows_that_are_masked_everywhere_by_a_finite_value(floor):
    mask = np.where(sample((1, 1, 70, 80)) > 0, 0, -3e38 if floor is None else floor)
    mask[:, :, ::9] = mask.min()
    options = {} if floor is None else {"floor": floor}
    check((1, 2, 2, 70, 80, 16, 16), "bfloat16", mask, **options)


@pytest.mark.parametrize("keys", [80, 600])
def test_guarded_rows_that_see_nothing(keys):
    mask = np.where(sample((1, 1, 70, keys)) > 0, 0, -np.inf)
    mask[:, :, ::9] = -np.inf
    check((1, 2, 2, 70, keys, 16, 16), mask=mask, guarded=True)


@pytest.mark.parametrize(
    ("queries", "keys"), [(1, 256), (1, 2500), (5, 700), (20, 700), (130, 200)]
)
@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_padding_past_the_counts_is_never_read(queries, keys, dtype):
    counts = np.reshape([1, 100, keys - 2], (3, 1, 1, 1)) + np.arange(queries)[:, None]
    check((3, 4, 2, queries, keys, 32, 32), dtype, counts=counts, padded=True)
