"""Random programs of views, elementwise ops, reductions, joins and updates, against NumPy.

They use integers, so every result is exact however the loops are grouped.
"""

import numpy as np
import pytest

import mpsgraph as mg
from compare import run

SHAPES = [(4, 6, 10), (12, 20), (2, 3, 2, 4), (40, 36), (7, 5), (16, 9, 8)]


class Program:
    """Draws the same steps for the same seed, in NumPy or in mpsgraph."""

    def __init__(self, xp, seed, inputs):
        self.xp, self.rng, self.values = xp, np.random.default_rng(seed), list(inputs)

    def pick(self, items):
        return items[self.rng.integers(len(items))]

    def recent(self):
        return self.values[-min(self.rng.geometric(0.5), len(self.values))]

    def like(self, x):
        """An earlier value, cut or repeated to the shape of x."""
        size = int(np.prod(x.shape))
        same = [v for v in self.values if np.prod(v.shape) == size]
        if same:
            return self.pick(same).reshape(tuple(x.shape))
        flat = self.pick(self.values).reshape(-1)
        copies = -(-size // flat.shape[0])
        repeated = self.xp.broadcast_to(flat, (copies, flat.shape[0])).reshape(-1)
        return repeated[:size].reshape(tuple(x.shape))

    def window(self, x):
        def part(extent):
            start = int(self.rng.integers(extent // 2 + 1))
            return self.pick([np.s_[:], np.s_[:], np.s_[start:], np.s_[start::2], np.s_[start::-1]])

        return tuple(part(extent) for extent in x.shape)

    def axis(self, x):
        return self.pick([-1, int(self.rng.integers(x.ndim))])

    def combine(self, x):
        return self.pick([self.xp.add, self.xp.subtract, self.xp.maximum])(x, self.like(x))

    def scale(self, x):
        return self.pick([lambda: x * 3, lambda: x + 1, lambda: (x * x) % 101])()

    def transpose(self, x):
        return x.transpose(tuple(int(axis) for axis in self.rng.permutation(x.ndim)))

    def reshape(self, x):
        size = int(np.prod(x.shape))
        first = self.pick([n for n in range(1, 21) if size % n == 0])
        second = self.pick([n for n in range(1, 9) if size // first % n == 0])
        return x.reshape(self.pick([(first, -1), (first, -1, second)]))

    def slice(self, x):
        return x[self.window(x)]

    def reduce(self, x):
        axis = self.axis(x)
        name = self.pick(["sum", "max", "min", "argmax"])
        if name != "argmax" and self.rng.random() < 0.3:
            axis = tuple({0, x.ndim - 1})
        return getattr(self.xp, name)(x, axis=axis, keepdims=True).astype(np.int32)

    def centre(self, x):
        return x - self.reduce(x) % 97

    def join(self, x):
        if np.prod(x.shape) > 3000 or x.ndim > 4:
            return self.slice(x)
        parts = [x] + [self.like(x) + i for i in range(self.rng.integers(1, 4))]
        return self.pick([self.xp.stack, self.xp.concatenate])(parts, axis=self.axis(x))

    def update(self, x):
        window, changed = self.window(x), x.copy()
        changed[window] = self.pick([lambda y: y + 1, self.like, lambda y: y[::-1]])(x[window])
        return changed

    def shuffle(self, x):
        axis = self.axis(x)
        return self.xp.take(x, self.rng.permutation(x.shape[axis]), axis=axis)

    def results(self, length):
        steps = [self.combine, self.scale, self.transpose, self.reshape, self.slice, self.reduce]
        steps += [self.combine, self.centre, self.centre, self.join, self.update, self.update]
        for _ in range(length):
            self.values.append(self.pick([*steps, self.shuffle])(self.recent()))
        return [value for value in self.values[:-1] if self.rng.random() < 0.2] + self.values[-1:]


def check_program(seed, device):
    rng = np.random.default_rng(seed)
    inputs = rng.integers(-50, 50, (2, *SHAPES[seed % len(SHAPES)]), np.int32)
    expected = Program(np, seed, inputs).results(20)
    found = run(lambda *feeds: Program(mg, seed, feeds).results(20), *inputs, device=device)
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_array_equal(ours, theirs, strict=True)


@pytest.mark.parametrize("seed", range(60))
def test_random_program(seed, device):
    check_program(seed, device)


@pytest.mark.parametrize("reused", [None, "as a result", "afterwards", "as the updates"])
def test_a_scatter_overwrites_only_an_operand_that_is_dead(device, reused):
    def compute(x, added):
        y = x * 2
        z = added(y, y[: len(rows)] if reused == "as the updates" else x[-len(rows) :])
        z = added(z, x[: len(rows)])
        return [z, y] if reused == "as a result" else [z - y if reused == "afterwards" else z]

    def with_numpy(y, updates):
        y = y.copy()
        np.add.at(y, rows, updates)
        return y

    rows = np.arange(80) % 7 * 3
    x = np.random.default_rng(0).integers(-9, 9, (400, 5)).astype(np.float32)
    graph = mg.Graph()
    given = graph.placeholder(x.shape)
    targets = compute(given, lambda y, updates: y.at[rows].add(updates))
    found = graph.run({given: x}, targets, device=device)
    for got, wanted in zip(found, compute(x, with_numpy), strict=True):
        np.testing.assert_array_equal(np.asarray(got), wanted)
