"""Random programs with views, writes, branches and changing globals, under NumPy, arrays and jit.

All values are small integers, so that the results are equal exactly.
"""

import random

import numpy as np
import pytest

import mpsgraph as mg
import mpsgraph.numpy as xp

pytestmark = pytest.mark.filterwarnings("ignore::mpsgraph.HostWarning")

SHAPES = {"a": (4, 6), "b": (2, 3, 4), "c": (6,)}
VIEWS = """
{x}[{key}]
{x}[{key}]
{x}[{key}]
{x}.T
{x}.reshape({reshaped})
{x}.reshape({reshaped}, order="F")
{x}.ravel()
{x}.ravel("K")
{x}.swapaxes(0, {axis})
np.flip({x}, {axis})
np.squeeze({x})
np.broadcast_to({x}, (2, *{x}.shape))
np.diagonal({x})
np.lib.stride_tricks.sliding_window_view({x}, 2, {axis})
{x}[np.argmax({y}) % len({x})]
{x}[: int({y}.sum()) % 3 + 1]
"""
VALUES = """
({x} + {y}) % 7
({x} * {n} - K) % 5
np.maximum({x}, {y}[{other_key}])
{x} - G[{n}]
np.where({x} > {n}, {x}, {y})
{x}.sum({axis}) % 9
{x}.max({axis}, keepdims=True)
np.cumsum({x}, {axis}) % 7
{x}.copy()
np.array({x}, order="F")
np.zeros_like({x}) + {n}
np.sort({x}, {axis})
np.concatenate([{x}, {x}], {axis})
np.take({x}, [0, -1, 0], {axis})
{x}[..., [0, -1]]
{x}[{x} > {n}]
{x}[{x} > {n}].sum() + {y}
np.unique({x})
np.trim_zeros({x}.ravel())
({x} @ {x}.T) % 7
"""
WRITES = """
{x}[{key}] = {n}
{x}[{key}] = K
{x}[{key}] = {y}[{other_key}]
{x}[{key}] = {x}[{key}][::-1]
{x}[{key}] += {n}
{x}[{key}] -= {y}.max()
{x} += {y}
{x} %= 3
{x}[{x} > {n}] = 1
{x}[{x} > {n}] -= 2
{x}[[0, -1]] = {n}
{x}.sort({axis})
{x}.flat[::2] = {n}
np.minimum({x}, {y}, out={x})
{x} *= 1; np.add.at({x}, [0, 0], 1)
np.place({x}, {x} > {n}, [1, 2])
"""


def arguments(seed):
    rng = np.random.default_rng(seed)
    a, b, c = (rng.integers(0, 6, shape).astype(np.float32) for shape in SHAPES.values())
    return [np.asfortranarray(a) if seed % 2 else a, b, c]


def basic_key(shape, rng):
    items = []
    for n in shape[: rng.randint(1, 3)]:
        start, step = rng.randrange(max(n, 1)), rng.choice([1, 1, 2, -1])
        items.append(rng.choice([f"{start}", f"{start}::{step}", f":{start + 1}", ":", "None, :"]))
    return ", ".join(items) or "..."


def reshaped(size, rng):
    first = rng.choice([n for n in (1, 2, 3, 4) if size % n == 0])
    return rng.choice([(first, -1), (-1, first), (-1,)])


def statement(names, rng):
    """One line, which NumPy may refuse."""
    arrays = [
        name for name, value in names.items() if isinstance(value, np.ndarray) and name != "G"
    ]
    x, y = rng.choice(arrays), rng.choice(arrays)
    kind = rng.choice([VIEWS, VIEWS, VALUES, WRITES, WRITES])
    text = rng.choice(kind.strip().splitlines()).format(
        x=x,
        y=y,
        n=rng.randrange(4),
        axis=rng.randrange(max(names[x].ndim, 1)),
        key=basic_key(names[x].shape, rng),
        other_key=basic_key(names[y].shape, rng),
        reshaped=reshaped(names[x].size, rng),
    )
    if kind is not WRITES:
        return f"v{len(names)} = {text}"
    return rng.choice(["", "", f"if {y}.sum() % 2 > K % 2: ", "for _ in range(3): "]) + text


def random_function(seed, length=14):
    rng, lines = random.Random(seed), []
    names = {"np": np, "K": 1, "G": np.ones(4, np.float32), "__builtins__": __builtins__, "_": 0}
    names |= zip(SHAPES, arguments(seed), strict=True)
    while len(lines) < length:
        line = statement(names, rng)
        try:
            exec(line, names)
        except (ValueError, IndexError, TypeError):
            continue
        lines.append(line)
    results = ", ".join(name for name in names if name[0] == "v" or name in SHAPES)
    source = "\n    ".join(["def function(a, b, c):", *lines, f"return {results}"])
    module = {"np": np, "G": np.zeros(4, np.float32), "__name__": "program"}
    exec(compile(source, "program.py", "exec"), module)
    return module, source


def outcome(function, given):
    try:
        return [np.array(value) for value in (*function(*given), *given)]
    except (ValueError, IndexError) as error:  # other data gives other sizes
        return type(error)


@pytest.mark.parametrize("batch", range(2))
def test_numpy_arrays_and_jit_agree(batch, device, pytestconfig):
    count = 3 * pytestconfig.fuzz_scale
    for seed in range(batch * count, (batch + 1) * count):
        module, source = random_function(seed)
        function = module["function"]
        jitted = mg.jit(function, device=device)
        for call in range(3):
            module["K"], module["G"][call] = call // 2 + 1, call + 2
            data = seed + 2 * (call // 2)
            expected = outcome(function, arguments(data))
            on_arrays = outcome(function, [xp.asarray(a, device=device) for a in arguments(data)])
            for found in on_arrays, outcome(jitted, arguments(data)):
                context = f"seed {seed}, call {call}, {'arrays' if found is on_arrays else 'jit'}"
                if isinstance(expected, type) or isinstance(found, type):
                    assert found is expected, f"{context}\n{source}"
                    continue
                for place, (x, y) in enumerate(zip(found, expected, strict=True)):
                    message = f"{context}, result {place}\n{source}"
                    np.testing.assert_array_equal(x, y, message, strict=True)
