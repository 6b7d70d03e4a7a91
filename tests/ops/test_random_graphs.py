"""Seeded graphs of random ops, shapes, types and strides, against NumPy.

Values are small whole numbers, so every type computes them exactly and no error can hide in a
tolerance. MPSGRAPH_FUZZ in the environment multiplies the number of graphs.
"""

import contextlib
import inspect
import math
import random
import re

import numpy as np
import pytest

import mpsgraph as mg
from compare import assert_matches

DTYPES = ["float32"] * 6 + ["float16", "int8", "int32", "int64", "uint8", "uint32", "complex64"]
EXTENTS = [1, 1, 2, 2, 3, 3, 4, 5, 8, 17, 33, 130]
MAX_SIZE = 40_000
MAX_MAGNITUDE = 2000


def random_shape(rng):
    shape = [rng.choice(EXTENTS) for _ in range(rng.choice([0, 1, 2, 2, 3, 3, 4, 5]))]
    while math.prod(shape) > MAX_SIZE:
        shape[rng.randrange(len(shape))] = 2
    if shape and rng.random() < 0.02:
        shape[rng.randrange(len(shape))] = 0
    return shape


def random_array(rng, shape, dtype):
    values = np.random.default_rng(rng.getrandbits(32)).integers(-3, 4, shape)
    array = np.asarray(abs(values) if dtype[0] == "u" else values).astype(dtype)
    return rng.choice(
        [
            lambda: array,
            lambda: array,
            lambda: array.copy("F"),
            lambda: np.flip(np.flip(array).copy()),
            lambda: np.stack([array, array], -1)[..., 1],
            lambda: array.astype(array.dtype.newbyteorder()),
            lambda: np.concatenate([np.zeros(1, dtype), array.ravel()])[1:].reshape(shape),
        ]
    )()


def random_slices(rng, shape):
    def bound(extent):
        return rng.choice([None, None, rng.randint(-extent, extent)])

    return tuple(
        slice(bound(n), bound(n), rng.choice([1, 1, 2, -1, -3]))
        if rng.random() < 0.5
        else slice(None)
        for n in shape
    )


def regrouped(rng, shape):
    factors = [f for n in shape for f in ([2, n // 2] if n and n % 2 == 0 else [n])]
    if rng.random() < 0.3:
        rng.shuffle(factors)
    result = []
    for factor in factors:
        if result and rng.random() < 0.5:
            result[-1] *= factor
        else:
            result.append(factor)
    return result


def updated(x, key, value):
    x = x.copy()
    x[key] = value
    return x


def random_step(rng, a):
    """A function of (xp, x, y); NumPy may well refuse it."""
    axis = rng.randrange(-a.ndim, a.ndim) if a.ndim else None
    axes = tuple(i for i in range(a.ndim) if rng.random() < 0.5)
    order = rng.sample(range(a.ndim), a.ndim)
    key, shape, keep = random_slices(rng, a.shape), regrouped(rng, a.shape), rng.random() < 0.5
    binary = rng.choice(["add", "add", "subtract", "multiply", "maximum", "minimum"])
    reduction = rng.choice(["sum", "sum", "max", "min"])
    dtype, number = rng.choice(DTYPES), rng.randint(1, 3)
    indices = [rng.randrange(-n, n) for n in [a.shape[axis] or 1 if a.ndim else 1] * number]
    if a.ndim and a.shape[axis] == 0:
        indices = []  # any is out of range, which NumPy overlooks if an earlier axis is empty too
    return rng.choice(
        [
            *[lambda xp, x, y: getattr(xp, binary)(x, y)] * 6,
            lambda xp, x, y: getattr(xp, binary)(x, number),
            lambda xp, x, y: abs(x) // number + x % number,
            lambda xp, x, y: xp.where(x > y, x, y - 1),
            lambda xp, x, y: x != y,
            lambda xp, x, y: abs(x).astype(dtype) if np.all(abs(a) < 100) else x,
            *[lambda xp, x, y: getattr(xp, reduction)(x, axes, keepdims=keep)] * 2,
            lambda xp, x, y: x - getattr(xp, reduction)(x, axes, keepdims=True),
            lambda xp, x, y: x - getattr(xp, reduction)(x, -1, keepdims=True),
            lambda xp, x, y: xp.argmax(x, axis, keepdims=keep),
            *[lambda xp, x, y: xp.transpose(x, order)] * 2,
            *[lambda xp, x, y: x.reshape(shape)] * 2,
            *[lambda xp, x, y: x[key]] * 2,
            lambda xp, x, y: xp.broadcast_to(x, (number, *a.shape)),
            lambda xp, x, y: xp.concatenate([x, y, x][: number + 1], axis),
            lambda xp, x, y: xp.stack([x, y * 2, y][: number + 1], axis or 0),
            lambda xp, x, y: xp.take(x, indices, axis),
            lambda xp, x, y: updated(x, key, x[key] * 2),
            lambda xp, x, y: updated(x, key, xp.flip(x[key])),
            lambda xp, x, y: updated(x, key, number),
            lambda xp, x, y: x @ y,
            lambda xp, x, y: x @ x.mT + number,
            lambda xp, x, y: xp.cumsum(x, axis),
            lambda xp, x, y: xp.sort(x, axis),
            lambda xp, x, y: xp.roll(x, number, axis),
            lambda xp, x, y: xp.pad(x, number) if a.ndim else x,
        ]
    )


def grow(rng, pool):
    """Adds one value to the pool of (array, tensor) pairs, unless the step is not exact."""
    a, x = pool[-1] if rng.random() < 0.6 else rng.choice(pool)
    alike = [pair for pair in pool if pair[0].shape[-1:] == a.shape[-1:]]
    b, y = rng.choice(alike if rng.random() < 0.7 else pool)
    step = random_step(rng, a)
    try:
        if math.prod(np.broadcast_shapes(a.shape[:-1], b.shape[:-1])) > MAX_SIZE:
            return
        expected = np.asarray(step(np, a, b))
    except (ValueError, TypeError, IndexError, AttributeError):
        return
    if expected.size > MAX_SIZE or expected.ndim > 6 or not np.all(abs(expected) < MAX_MAGNITUDE):
        return
    try:
        tensor = step(mg, x, y)
    except TypeError:
        assert "c" in (a.dtype.kind, b.dtype.kind)  # NumPy orders complex numbers, and we do not
        return
    pool.append((expected.astype(tensor.dtype.dtype), tensor))
    assert tensor.dtype == mg.result_type(expected)


def check_random_graph(seed, device):
    rng, g = random.Random(seed), mg.Graph()
    shape, dtype, pool, feeds = random_shape(rng), rng.choice(DTYPES), [], {}
    for _ in range(rng.randint(1, 3)):
        array = random_array(rng, shape, dtype)
        if pool and rng.random() < 0.2:
            tensor = g.constant(array)
        else:
            tensor = g.placeholder([rng.choice([n, n, -1]) for n in shape], dtype)
            feeds[tensor] = array
        pool.append((array.astype(dtype), tensor))
        shape = [rng.choice([n, n, 1]) for n in shape[rng.random() < 0.3 :]]
    for _ in range(rng.randint(3, 25)):
        grow(rng, pool)
    targets = [pool[-1], *(pair for pair in pool if rng.random() < 0.15)]
    results = g.run(feeds, [tensor for _, tensor in targets], device=device)
    for result, (expected, _) in zip(results, targets, strict=True):
        assert_matches(result, expected, 0, 0)


@pytest.mark.parametrize("batch", range(8))
def test_random_graphs_equal_numpy(device, batch, request):
    for seed in range(batch, 8 * 25 * request.config.fuzz_scale, 8):
        try:
            with np.errstate(all="ignore"):
                check_random_graph(seed, device)
        except BaseException as error:
            error.add_note(f"check_random_graph({seed}, {device!r})")
            raise


ALLOWED = (TypeError, ValueError, IndexError, OverflowError, MemoryError, NotImplementedError)


def public_functions():
    modules = [mg.ops, mg.fft, mg.linalg, mg.random]
    found = {getattr(module, name) for module in modules for name in module.__all__}
    found = {function for function in found if not isinstance(function, type)}
    return sorted(found, key=lambda function: (function.__module__, function.__name__))


@pytest.mark.filterwarnings("ignore")
def test_wrong_arguments_only_raise(device, request):
    """Whatever is recorded from arbitrary arguments must also run, or raise."""
    shapes = [(), (0,), (3,), (3, 3), (2, 0), (2, 3, 3), (1, 3, 3, 3), (3, 3, 1, 1), (1,) * 16]
    others = [
        None,
        True,
        -1,
        0,
        1,
        2,
        3,
        -7,
        2**31,
        2**63,
        -(2**63),
        0.5,
        math.nan,
        1j,
        "same",
        "x",
    ]
    others += [(), (1,), (0, 1), (2, 2), (-1, -1), [[1], [2, 3]], (2**40, 2**40), "int8", object()]
    outcomes = set()
    for function in public_functions():
        rng = random.Random(function.__name__)
        parameters = [
            p for p in inspect.signature(function).parameters.values() if p.name != "graph"
        ]
        for _ in range((6 if device == "cpu" else 2) * request.config.fuzz_scale):
            g, feeds = mg.Graph(), {}

            def argument(parameter, g=g, feeds=feeds, rng=rng):
                if re.search(r"\bint\b", str(parameter.annotation)) and rng.random() < 0.6:
                    return rng.choice([0, 1, 1, 2, 3, -1, 2**31, 2**40, -(2**40), 2**63 - 1])
                if rng.random() > (0.9 if "TensorLike" in str(parameter.annotation) else 0.1):
                    return rng.choice(others)
                array = random_array(rng, rng.choice(shapes), rng.choice(DTYPES))
                tensor = g.placeholder(
                    rng.choice([array.shape] * 4 + [[-1] * array.ndim, None]), array.dtype
                )
                feeds[tensor] = array
                return tensor

            given = [p for p in parameters if p.default is p.empty or rng.random() < 0.25]
            positional = [
                argument(p) for p in given if p.kind in (p.POSITIONAL_ONLY, p.VAR_POSITIONAL)
            ]
            named = {
                p.name: argument(p)
                for p in given
                if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)
            }
            try:
                with contextlib.suppress(*ALLOWED):
                    results = mg._base.trees.flatten(function(*positional, **named))[0]
                    if all(isinstance(r, mg.Tensor) and r.shape.size < 2**24 for r in results):
                        g.run(feeds, results, device=device)
                        outcomes.add("ran")
            except BaseException as error:  # a timeout or Ctrl-C names the call too
                error.add_note(f"{function.__name__}(*{positional}, **{named})")
                raise
    assert "ran" in outcomes
