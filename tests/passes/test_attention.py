"""Each way to write attention reaches a backend as one op, and so does its gradient."""

import numpy as np
import pytest
import torch

import mpsgraph as mg
from compare import assert_matches, run
from mpsgraph._check.cases import sample

LOWEST = float(np.finfo(np.float32).min)
BATCH, HEADS, GROUPS, QUERIES, KEYS, WIDTH = 2, 4, 2, 7, 40, 8
TEMPERATURES = np.float32([0.5, 1, -1, 2]).reshape(HEADS, 1, 1)
POSITIONS = np.int32([-3, 20]).reshape(BATCH, 1, 1, 1)  # the first queries see nothing


def repeated(xp, x):
    spread = xp.broadcast_to(x[:, :, None], (BATCH, GROUPS, HEADS // GROUPS, *x.shape[2:]))
    return spread.reshape(BATCH, HEADS, *x.shape[2:])


def sees(xp, position):
    return xp.arange(KEYS) <= position + xp.arange(QUERIES)[:, None]


def attend(xp, scores, v):
    return xp.softmax(scores, -1) @ repeated(xp, v)


def scores_of(xp, q, k):
    return q @ repeated(xp, k).mT / 3


def lowest(xp, condition):
    return xp.where(condition, 0.0, LOWEST)


def exported_sdpa(xp, q, k, v, bias, position):
    keys = repeated(xp, k).reshape(-1, KEYS, WIDTH).mT.reshape(BATCH, HEADS, WIDTH, KEYS)
    weights = xp.softmax((q * 0.6) @ (keys * 0.6) + lowest(xp, bias > 0), -1)
    return xp.where(xp.isnan(weights), 0.0, weights) @ repeated(xp, v)


def merged_heads(xp, q, k, v, bias, position):
    q, k, v = (x.reshape(BATCH * HEADS, -1, WIDTH) for x in (q, repeated(xp, k), repeated(xp, v)))
    scores = (q @ k.mT).reshape(BATCH, HEADS, QUERIES, KEYS) + bias
    return xp.softmax(scores.reshape(-1, QUERIES, KEYS), -1) @ v


def tempered(xp, q, k, v, bias, position):
    return attend(xp, q @ repeated(xp, k).mT * xp.asarray(TEMPERATURES) + bias, v)


def cached(xp, q, k, v, bias, position):
    attention = (torch.nn.functional if xp is torch else mg).scaled_dot_product_attention
    return attention(q, k, v, sees(xp, position), enable_gqa=True)


def filled(condition, fill):
    def program(xp, q, k, v, bias, position):
        return attend(xp, xp.where(condition(xp, position), scores_of(xp, q, k), fill), v)

    return program


def added(*masks):
    def program(xp, q, k, v, bias, position):
        return attend(xp, sum((m(xp, bias, position) for m in masks), scores_of(xp, q, k)), v)

    return program


def triangle(xp, position):
    return xp.tril(xp.ones((QUERIES, KEYS))) != 0


def constant_triangle(xp, position):
    return xp.asarray(np.tri(QUERIES, KEYS, dtype=bool))


# Each program, and what its `attention` must say.
PROGRAMS = {
    "exported": (exported_sdpa, "guarded=1"),
    "merged-heads": (merged_heads, "scale=1"),
    "tempered": (tempered, "scale=1"),
    "cached": (cached, "counted=1"),
    "triangle": (filled(triangle, -np.inf), "causal=1"),
    "constant-triangle": (filled(constant_triangle, LOWEST), "causal=1"),
    "small-fill": (filled(sees, -2.0), "floor=-2"),
    "lowest-fill": (filled(sees, LOWEST), "counted=1"),
    "lowest-added": (added(lambda xp, bias, at: lowest(xp, sees(xp, at))), "counted=1"),
    "two-masks": (added(lambda xp, bias, at: bias, lambda xp, bias, at: bias[0]), "counted=0"),
}
SHAPES = [(BATCH, HEADS, QUERIES, WIDTH), *[(BATCH, GROUPS, KEYS, WIDTH)] * 2, (HEADS, 1, KEYS)]
OPERANDS = [sample(shape, low=-1, high=1, seed=seed) for seed, shape in enumerate(SHAPES)]


def with_gradients(program):
    def function(*inputs):
        y = program(mg, *inputs)
        return [y, *mg.gradients((y * y).sum(), list(inputs[: 3 + (program is merged_heads)]))]

    return function


def torch_gradients(y, operands):
    return [y.detach(), *torch.autograd.grad((y * y).sum(), operands)]


@pytest.mark.parametrize("name", PROGRAMS)
def test_values_and_gradients(name, device):
    program = PROGRAMS[name][0]
    found = run(with_gradients(program), *OPERANDS, POSITIONS, device=device)
    operands = [torch.tensor(x, requires_grad=True) for x in OPERANDS]
    y = program(torch, *operands, torch.tensor(POSITIONS))
    for ours, theirs in zip(found, torch_gradients(y, operands[: len(found) - 1]), strict=True):
        assert_matches(ours, theirs.numpy(), 1e-5, 1e-5)


@pytest.mark.parametrize("name", PROGRAMS)
def test_recognition(name, g):
    program, attribute = PROGRAMS[name]
    feeds = [g.placeholder(x.shape, x.dtype) for x in [*OPERANDS, POSITIONS]]
    for targets in program(mg, *feeds), with_gradients(program)(*feeds):
        text = g.compile(feeds, targets, device="cpu")._program.graph.specialised().dump()
        assert attribute in text
        assert "matmul" not in text
        assert f"({BATCH}, {HEADS}, {KEYS}, {WIDTH})" not in text  # no head is repeated


def test_a_long_gradient_in_blocks_and_its_own_gradient(device, pytestconfig):
    """A learned mask takes it to the decomposition on every device."""
    if device == "metal" and pytestconfig.fuzz_scale == 1:
        pytest.skip("it takes seconds, so it needs MPSGRAPH_FUZZ")
    x, bias = sample((1, 64, 260, 2), low=-1, high=1), sample((260, 1024))
    memory = sample((1, 1, 1024, 2), low=-1, high=1, seed=1)

    def both(attention, gradients, x, memory, bias):
        y = attention(x, memory, memory, bias, enable_gqa=True)
        first = gradients((y * y).sum(), [x, memory, bias])
        if pytestconfig.fuzz_scale == 1:
            return first
        return [*first, *gradients((first[0] * first[0]).sum(), [memory])]

    found = run(
        lambda *xs: both(mg.scaled_dot_product_attention, mg.gradients, *xs),
        *(x, memory, bias),
        device=device,
    )
    wanted = both(
        lambda q, k, v, mask, enable_gqa: torch.softmax(q @ k.mT / 2**0.5 + mask, -1) @ v,
        lambda loss, xs: torch.autograd.grad(loss, xs, create_graph=True),
        *(torch.tensor(y, requires_grad=True) for y in (x, memory, bias)),
    )
    for ours, theirs in zip(found, wanted, strict=True):
        assert_matches(ours, theirs.detach().numpy(), 1e-4, 1e-4 * theirs.abs().max().item())
