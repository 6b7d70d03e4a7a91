"""The CPU's loops at the edges of vectors, blocks and tiles, and split between threads.

Inputs are small whole numbers, so results are exact whatever the order of a sum.
"""

import numpy as np
import pytest

import mpsgraph as mg
from compare import assert_matches, listed, run
from mpsgraph._check.cases import sample

LENGTHS = [1, 3, 8, 9, 31, 33, 63, 64, 65, 73, 127, 129, 2047, 2049, 16385, 100_003]
# Short rows, long rows, few rows and many, on either side of a tile.
PLANES = [(5000, 2), (3001, 3), (700, 8), (4, 3001), (67, 45), (300, 130), (3, 40_000), (70_000, 5)]
BY_SIZE = ["int8", "float16", "float32", "int64", "complex128"]


def whole(shape, dtype="float32", seed=0):
    x = sample(shape, "int32", -4, 5, seed)
    return (x + 1j * (x * x % 5) if "complex" in dtype else x).astype(dtype)


def check(function, *arrays, rtol=0, atol=0):
    """`function` takes the module, numpy or mpsgraph, and then the arrays."""
    found = run(lambda *tensors: listed(function(mg, *tensors)), *arrays, device="cpu")
    for ours, wanted in zip(found, listed(function(np, *arrays)), strict=True):
        assert_matches(ours, wanted, rtol, atol, wide=arrays[0].dtype.char in "dD")


@pytest.mark.parametrize(
    "dtype", ["uint8", "int16", "bfloat16", "float32", "uint32", "int64", "float64"]
)
def test_lengths(dtype):
    def function(xp, a, b):
        product = a * b
        return xp.where(a < b, product + a, b - product), a == b, xp.maximum(product, a)

    for length in LENGTHS:
        check(function, whole((length,), dtype), whole((length,), dtype, seed=1))


@pytest.mark.parametrize("dtype", BY_SIZE)
@pytest.mark.parametrize("shape", PLANES, ids=str)
def test_views_and_broadcasts(shape, dtype):
    def function(xp, x, row, column, turned):
        views = [x.T, x[::-1, ::-1], x[1:, 1:] - x[:-1, :-1], x[::2, ::2], x[:, 1] * x[:, 0]]
        return [*views, x * row + column, row * column, (x + turned.T) * row, (x * x).T]

    shapes = [shape, shape[1:], (shape[0], 1), shape[::-1]]
    check(function, *[whole(s, dtype, seed) for seed, s in enumerate(shapes)])


@pytest.mark.parametrize("dtype", ["float32", "int16", "uint32", "int64", "float64"])
@pytest.mark.parametrize("shape", PLANES, ids=str)
def test_reductions(shape, dtype):
    def function(xp, x):
        names = ["sum", "max", "min", "argmax", "argmin"]
        return [getattr(xp, name)(x, axis=axis) for name in names for axis in (0, 1, None)]

    check(function, sample(shape, "int32", -90, 90).astype(dtype))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("shape", PLANES, ids=str)
def test_reductions_find_nan(shape, dtype):
    x = whole(shape, dtype)
    x.flat[[x.size // 3, x.size - 1]] = np.nan
    names = ["max", "min", "argmax", "argmin"]
    check(lambda xp, x: [getattr(xp, n)(x, axis=a) for n in names for a in (0, 1, None)], x)


@pytest.mark.parametrize("shape", [*PLANES, (9, 33, 70)], ids=str)
def test_rows_used_again_after_their_reductions(shape):
    def function(xp, x):
        axis = tuple(range(1, len(shape)))
        shifted = x - x.max(axis=axis, keepdims=True)
        total = (shifted * shifted).sum(axis=axis, keepdims=True)
        return shifted + total, total * 2, shifted

    check(function, whole(shape))
    check(lambda xp, x: function(xp, x.T), whole(shape[::-1]))


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16", "uint16"])
def test_narrow_sums_wrap_wherever_they_are_read(dtype):
    a, b = np.random.default_rng(0).integers(0, 1 << 16, (2, 300)).astype(dtype)

    def function(xp, a, b):
        total = a + b
        return [total * a - b + total, total < a, total // 3 + total, total.astype("int32") + 1]

    check(function, a, b)


@pytest.mark.parametrize("count", [2, 3, 4, 5, 6, 7, 8, 11, 18])
@pytest.mark.parametrize("dtype", BY_SIZE)
def test_stacks(count, dtype):
    parts = [whole((37, 131), dtype, seed) for seed in range(count)]
    check(lambda xp, *parts: [xp.stack(parts, axis) for axis in range(3)], *parts)
    check(lambda xp, *parts: xp.stack([part + part for part in parts], -1), *parts)


@pytest.mark.parametrize("shape", [(20_000,), (130, 150), (30, 31, 32)], ids=str)
def test_stencils_that_overwrite_their_input(shape):
    inside, early, late = ((part,) * len(shape) for part in np.s_[1:-2, :-3, 3:])

    def function(xp, x):
        a = x.copy()
        for _ in range(3):
            a[inside] = a[early] - a[late]
            a[1:] += a[:-1] * 2
        b = a * 2
        b[...] = b[::-1] + x
        return a, b

    check(function, whole(shape))


@pytest.mark.parametrize("shape", [(1,), (77,), (700, 3), (40, 131)], ids=str)
def test_values_of_both_widths_meet(shape):
    def function(xp, wide, narrow, column):
        big, small = wide > column, narrow < 1
        chosen = [
            xp.where(big, narrow, -narrow),
            xp.where(small, wide, 2.5),
            xp.where(big, small, ~big),
        ]
        truths = [big & small, big == small, big.any(0), (big | small).argmax(-1), big.sum()]
        casts = [x.astype(t) for x in (wide, narrow, big, small) for t in "?bhilfdFD"]
        return *chosen, *truths, *casts, (wide * narrow).astype("f") + narrow

    check(
        function,
        whole(shape, "float64"),
        whole(shape, seed=1),
        whole((*shape[:-1], 1), "float64", 2),
    )


def random_view(rng, shape):
    """A stored shape, and a function that views it as something that broadcasts to `shape`."""
    order = rng.permutation(len(shape)) if rng.random() < 0.3 else np.arange(len(shape))
    extents = [n if rng.random() < 0.8 else 1 for n in shape]
    steps = [int(rng.choice([1, 1, 1, 1, 2, -1])) for _ in shape]
    stored = tuple(extents[axis] * abs(steps[axis]) for axis in order)
    index = tuple(slice(None, None, step) for step in steps)
    return stored, lambda x: x.transpose(np.argsort(order).tolist())[index]


@pytest.mark.parametrize("seed", range(60))
def test_random_programs(seed):
    rng = np.random.default_rng(seed)
    shape = rng.choice([1, 2, 3, 4, 7, 16, 33, 70, 300], rng.integers(1, 5)).tolist()
    while np.prod(shape) > 200_000:
        shape.pop(0)
    dtype = str(rng.choice(["int32", "int32", "int8", "uint16", "int64", "uint64"]))
    stored, views = zip(*[random_view(rng, shape) for _ in range(3)], strict=True)
    steps = rng.integers(0, 1000, (int(rng.integers(2, 16)), 4)).tolist()

    def function(xp, *arrays):
        values = [view(array) for view, array in zip(views, arrays, strict=True)]
        for kind, *picks in steps:
            a, b, c = (values[-1 - pick % min(len(values), 5)] for pick in picks)
            axes = tuple(i for i in range(len(shape)) if (picks[1] | 1 << picks[2] % 4) >> i & 1)
            choices = [
                lambda a=a, b=b: a + b,
                lambda a=a, b=b: a - b,
                lambda a=a, b=b: a * b,
                lambda a=a, b=b, c=c: xp.where(a < b, c, a ^ b),
                lambda a=a, axes=axes: a.max(axis=axes, keepdims=True),
                lambda a=a, axes=axes: a + a.sum(axis=axes, keepdims=True).astype(dtype),
            ]
            values.append(choices[kind % len(choices)]())
        return values[-1], values[len(values) // 2]

    check(function, *[whole(s, dtype, seed + i) for i, s in enumerate(stored)])


def test_long_expression_with_shared_terms():
    def function(xp, x, y):
        terms = [x * float(i) + y for i in range(70)]
        return sum(a * b for a, b in zip(terms, reversed(terms), strict=True))

    check(function, whole((3, 777)), whole((777,), seed=1))


@pytest.mark.parametrize(
    ("shape", "axis"), [((3_000_000,), 0), ((500_000, 3), 0), ((20_000, 70), 0)]
)
def test_sums_do_not_drift(shape, axis):
    x = np.full(shape, 0.1, np.float32)
    found = run(lambda x: x.sum(axis=axis), x, device="cpu")
    np.testing.assert_allclose(found, x.astype(np.float64).sum(axis=axis), rtol=4e-7)


@pytest.mark.parametrize("length", [1, 2, 6, 31, 37, 64, 210, 1000, 4099, 2**15])
@pytest.mark.parametrize("lines", [1, 19])
@pytest.mark.parametrize(("dtype", "bound"), [("complex64", 5e-7), ("complex128", 2e-15)])
def test_fourier_transforms(lines, length, dtype, bound):
    z = sample((lines, length), "complex64").astype(dtype)
    found = run(lambda z: [mg.fft.fft(z), mg.fft.ifft(z), mg.fft.rfft(z.real)], z, device="cpu")
    functions = [np.fft.fft, np.fft.ifft, lambda z: np.fft.rfft(z.real)]
    for ours, function in zip(found, functions, strict=True):
        wanted = function(z.astype(np.complex128))
        assert np.linalg.norm(ours - wanted) < bound * np.linalg.norm(wanted)


@pytest.mark.parametrize("dtype", ["float32", "float16", "int8", "int64", "float64"])
@pytest.mark.parametrize("shape", [(900, 32), (900, 33), (2, 70_000)], ids=str)
def test_sorts_scans_and_gathers(shape, dtype):
    def function(xp, x):
        results = []
        for axis in (0, 1):
            order = xp.argsort(x, axis=axis, stable=True)
            results += [order, xp.take_along_axis(x, order, axis), xp.take(x, order[0, :2], axis)]
            results.append(xp.cumsum(x.astype("float32"), axis))
        return results

    check(function, sample(shape, "int32", -100, 100).astype(dtype))


@pytest.mark.parametrize("shape", [(3000, 3, 3), (201, 201)], ids=str)
def test_inverses(shape):
    a = sample(shape)
    found = run(mg.linalg.inv, a, device="cpu")
    np.testing.assert_allclose(found, np.linalg.inv(a.astype(np.float64)), rtol=1e-6, atol=1e-9)


@pytest.mark.parametrize("dtype", ["float64", "int64"])
@pytest.mark.parametrize("length", [300, 70_000])
def test_wide_keys_that_differ_only_in_their_low_bits(length, dtype):
    rng = np.random.default_rng(0)
    high = rng.integers(-(2**62), 2**62, 40)[rng.geometric(0.2, length) % 40]
    x = (high + rng.integers(0, 2000, length)).view(dtype)
    check(lambda xp, x: xp.argsort(x, stable=True), x)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("shape", [(37, 3), (37, 9), (19, 300)], ids=str)
def test_scans_of_floats(shape, dtype):
    x = 2 ** (whole(shape, dtype) / 4).round() * np.where(whole(shape, seed=1) < 0, -1, 1).astype(
        dtype
    )
    x[5, 1] = np.nan
    scans = {
        mg.cumsum: np.add,
        mg.cumprod: np.multiply,
        mg.cummax: np.maximum,
        mg.cummin: np.minimum,
    }
    found = run(lambda x: [scan(x, axis) for scan in scans for axis in (0, 1)], x, device="cpu")
    wanted = [ufunc.accumulate(x, axis) for ufunc in scans.values() for axis in (0, 1)]
    np.testing.assert_array_equal(found, wanted, strict=True)


@pytest.mark.parametrize("dtype", ["uint8", "float32", "float64"])
def test_stacks_of_short_rows(dtype):
    def function(xp, x, column):
        inner = x[1:, 1:] * column[1:] + x[:-1, :-1]
        return xp.where(inner < x[1:, :-1], inner * inner, inner - x[:-1, 1:]), inner.astype(
            "int16"
        )

    for shape in [(9, 9), (12, 18), (24, 24), (43, 60), (18, 70), (300, 150)]:
        check(function, whole(shape, dtype), whole((shape[0], 1), dtype, seed=1))


@pytest.mark.parametrize("dtype", ["int8", "float32", "float64"])
@pytest.mark.parametrize("length", [2, 7, 35])
def test_short_reductions_of_broadcasts(length, dtype):
    def function(xp, x, w):
        terms = x[:, :, None] * w
        shifted = x[:, :, None] + w
        centred = shifted - xp.min(shifted, axis=1, keepdims=True)
        return xp.sum(terms, axis=1, dtype=dtype), xp.max(x[:, :, None] - w, axis=1), centred

    check(function, whole((41, length), dtype), whole((length, 19), dtype, seed=1))


@pytest.mark.parametrize("dtype", ["uint8", "int8"])
def test_lanes_of_bytes(dtype):
    def function(xp, a, b, mask):
        chosen = xp.where(mask | (a >= b), a * b - 100, ~a ^ b)
        counts = (a < 120).astype(dtype) + (b != 7).astype(dtype) + xp.abs(-a)
        truths = xp.maximum(a.astype(bool), ~mask) ^ (mask < (a == b))
        return xp.minimum(chosen, b), xp.maximum(counts, a).astype("int8") <= -3, truths

    rng = np.random.default_rng(0)
    for shapes in [(3, 3), (63, 63), (577, 577), ((21, 70), (21, 1)), ((300, 5), 5)]:
        a, b = (rng.integers(0, 256, shape).astype(dtype) for shape in shapes)
        check(function, a, b, rng.random(shapes[0]) < 0.3)


@pytest.mark.parametrize("dtype", ["uint8", "float32", "complex128"])
def test_large_rolls(dtype):
    def function(xp, x, row):
        around = xp.roll(x, 1, 0) + xp.roll(x, -2, 1) * row + xp.roll(x, (-1, 3), (0, 1))
        again = xp.roll(around, -1, 1)[1:] - xp.roll(x, 1, 1)[:-1]
        edged = xp.concatenate([x[:, :1] * 2, x[:, 2:], x[:, :1]], axis=1) - xp.roll(x, 90, 0)
        return around * around - x, again, edged, xp.roll(x, 5) * x, xp.roll(x, 1, 0)

    check(function, whole((190, 181), dtype), whole((181,), dtype, seed=1))
