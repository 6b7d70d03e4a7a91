"""The CPU's attention and its gradient: blocks, pieces of keys, and the keys that are skipped."""

import numpy as np
import pytest
import torch

import mpsgraph as mg
from compare import assert_matches, run

LOWEST = np.finfo(np.float32).min


def drawn_mask(rng, kind, shape):
    queries, keys = np.arange(shape[2])[:, None], np.arange(shape[3])
    if kind == "bias":
        return rng.standard_normal(shape[1:])
    if kind == "padding":
        sees = keys >= rng.integers(shape[3] + 1, size=(shape[0], 1, 1, 1))
    elif kind == "window":
        sees = (keys < 3) | (abs(keys - queries - shape[3] // 2) < 20)
    else:
        sees = rng.random(shape) < 0.01
    return np.where(sees, 0, rng.choice([LOWEST, -np.inf]))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_random_shapes_and_masks(dtype, pytestconfig):
    rng = np.random.default_rng(len(dtype) + ord(dtype[-1]))
    for draw in range(15 * pytestconfig.fuzz_scale):
        batch, groups, shared = rng.integers(1, 3, 3)
        queries, keys = rng.choice([1, 3, 17, 70, 300]), rng.choice([1, 15, 97, 260, 3200])
        queries = min(queries, 60_000 // keys)
        depth, width = rng.choice([3, 16, 40, 80], 2)
        shapes = [(queries, groups * shared, depth), (keys, groups, depth), (keys, groups, width)]
        operands = [rng.standard_normal((batch, *shape)).astype(dtype) for shape in shapes]
        kind = [None, "bias", "padding", "window", "sparse"][draw % 5]
        scores = (batch, groups * shared, queries, keys)
        masks = [drawn_mask(rng, kind, scores).astype(dtype)] if kind else []
        is_causal = bool(rng.integers(2))
        order = (0, 2, 1, 3) if draw % 2 else (0, 1, 2, 3)

        def ours(*inputs, is_causal=is_causal, order=order):
            heads = [x.swapaxes(1, 2) for x in inputs[:3]]
            y = mg.scaled_dot_product_attention(
                *heads, *inputs[3:], is_causal=is_causal, enable_gqa=True
            )
            return [y.transpose(order), *mg.gradients((y * y).sum(), list(inputs[:3]))]

        given = [torch.tensor(x, dtype=torch.float64, requires_grad=True) for x in operands]
        q, k, v = (x.swapaxes(1, 2) for x in given)
        k, v = (x.repeat_interleave(int(shared), 1) for x in (k, v))
        mask = np.where(np.tri(queries, keys) + (not is_causal), masks[0] if kind else 0.0, -np.inf)
        is_blind = torch.tensor(mask.max(-1, keepdims=True) == -np.inf)
        logits = q @ k.mT / depth**0.5 + torch.tensor(mask).where(~is_blind, 0)
        y = (logits.softmax(-1) @ v).where(~is_blind, 0)
        wanted = [y.detach().permute(order), *torch.autograd.grad((y * y).sum(), given)]
        for found, exact in zip(run(ours, *operands, *masks, device="cpu"), wanted, strict=True):
            rtol = 100 * np.finfo(dtype).eps
            atol = rtol * (1 + exact.abs().max().item())
            assert_matches(found, exact.numpy().astype(dtype), rtol, atol, wide=True)


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("queries", [1, 20])
@pytest.mark.parametrize("way", ["position", "bool", "lowest"])
def test_the_unused_part_of_a_cache_is_not_read(way, queries, dtype):
    rng = np.random.default_rng(0)
    q, cache = (rng.standard_normal((1, 2, n, 16)).astype(dtype) for n in (queries, 300))
    cache[:, :, 101:] = np.nan
    sees = np.arange(300) <= 100
    given = {
        "position": np.int32(100),
        "bool": sees,
        "lowest": np.where(sees, 0, np.finfo(dtype).min).astype(dtype),
    }[way]

    def attend(q, cache, given):
        mask = mg.arange(300) <= given if way == "position" else given
        return mg.scaled_dot_product_attention(q, cache, cache, mask)

    wide = [torch.tensor(x).float() for x in (q, cache[:, :, :101], cache[:, :, :101])]
    wanted = torch.nn.functional.scaled_dot_product_attention(*wide).numpy().astype(dtype)
    tolerance = max(np.finfo(dtype).eps, 1e-5)
    assert_matches(run(attend, q, cache, given, device="cpu"), wanted, tolerance, tolerance)


@pytest.mark.parametrize("queries", [1, 20])
def test_the_largest_values_do_not_overflow(queries):
    q, k = np.zeros((1, queries, 4), np.float32), np.zeros((1, 4000, 4), np.float32)
    found = run(mg.scaled_dot_product_attention, q, k, k + np.float32(3e38), device="cpu")
    np.testing.assert_allclose(found, 3e38, 1e-5)


def test_no_copy_parts_or_joins_the_heads(g):
    x = g.placeholder((2, 30, 3, 4, 16))
    q, k, v = (mg.take(x, i, axis=2).swapaxes(1, 2) for i in range(3))
    y = mg.scaled_dot_product_attention(q, k, v).swapaxes(1, 2).reshape(2, 30, 64)
    steps = g.compile([x], y, device="cpu").profile(np.ones((2, 30, 3, 4, 16), np.float32)).steps
    assert [step.label.split()[0] for step in steps] == ["attention"]
