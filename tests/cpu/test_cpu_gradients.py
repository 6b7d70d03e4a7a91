"""The kernels for gradients of convolutions, products and takes. Whole numbers keep them exact."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import mpsgraph as mg
from compare import run


def whole(rng, shape, dtype="float32"):
    return rng.integers(-3, 4, shape).astype(dtype)


def reference(rng, x, w, stride=1, dilation=1, padding=0, groups=1):
    """A gradient of the result, and from it those of x and w, a tap at a time."""
    stride, dilation, padding = (np.broadcast_to(v, 2) for v in (stride, dilation, padding))
    padded = np.pad(x, [(0, 0), (0, 0), *zip(padding, padding, strict=True)])
    size = (padded.shape[2:] - (np.array(w.shape[2:]) - 1) * dilation - 1) // stride + 1
    shape = (len(x), groups, len(w) // groups, *size)
    dy = whole(rng, shape, x.dtype) if rng else np.ones(shape, x.dtype)
    padded = padded.reshape(len(x), groups, -1, *padded.shape[2:])
    filters = w.reshape(groups, -1, *w.shape[1:])
    dx, dw = np.zeros_like(padded), np.zeros_like(filters)
    for tap in np.ndindex(w.shape[2:]):
        met = (..., *map(slice, tap * dilation, tap * dilation + size * stride, stride))
        dx[met] += np.einsum("ngfyx,gfc->ngcyx", dy, filters[(..., *tap)])
        dw[(..., *tap)] = np.einsum("ngfyx,ngcyx->gfc", dy, padded[met])
    dx = dx[(..., *map(slice, padding, padding + x.shape[2:]))]
    return dy.reshape(len(x), -1, *size), dx.reshape(x.shape), dw.reshape(w.shape)


def check_conv(rng, x, w, options):
    dy, *wanted = reference(rng, x, w, **options)

    def gradients(x, w, dy):
        return mg.gradients((mg.conv2d(x, w, **options) * dy).sum(), [x, w])

    for found, expected in zip(run(gradients, x, w, dy, device="cpu"), wanted, strict=True):
        assert_array_equal(found, expected, f"{x.shape}, {w.shape}, {options}")


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    ("image", "filters", "options"),
    [
        ((9, 27, 9, 11), (25, 27, 3, 3), {"padding": 1}),
        ((2, 80, 10, 9), (70, 80, 3, 3), {"padding": (0, 2)}),
        ((3, 40, 17, 13), (83, 40, 3, 3), {"padding": 1, "stride": 2}),
        ((2, 300, 5, 5), (270, 300, 1, 1), {"stride": 2}),
        ((5, 3, 33, 30), (34, 3, 7, 7), {"padding": 3, "stride": 2}),
        ((2, 24, 9, 8), (30, 8, 3, 2), {"stride": (3, 2), "dilation": 2, "groups": 3}),
        ((2, 36, 9, 8), (24, 3, 3, 3), {"padding": 1, "groups": 12}),
        ((3, 37, 21, 70), (37, 1, 3, 3), {"padding": 1, "groups": 37}),
        ((70, 18, 9, 9), (18, 1, 5, 5), {"padding": 2, "stride": 2, "groups": 18}),
        ((1, 5, 1, 1500), (5, 1, 1, 4), {"padding": (0, 5), "stride": (1, 3), "groups": 5}),
    ],
    ids=str,
)
def test_each_method_of_convolutions(image, filters, options, dtype):
    rng = np.random.default_rng(0)
    check_conv(rng, whole(rng, image, dtype), whole(rng, filters, dtype), options)


def test_random_convolutions(pytestconfig):
    rng = np.random.default_rng(0)
    for _ in range(25 * pytestconfig.fuzz_scale):
        groups = int(rng.choice([1, 1, 2, 19]))
        channels, filters = rng.choice([1, 1, 4, 9, 20][: 3 if groups > 2 else 5], 2) * groups
        kernel, stride, dilation, padding = rng.integers(
            [[1], [1], [1], [0]], [[6], [4], [3], [5]], (4, 2)
        )
        size = np.maximum((kernel - 1) * dilation + 1 - 2 * padding, 1) + rng.integers(0, 12, 2)
        options = {"stride": stride, "dilation": dilation, "padding": padding}
        options = {name: value.tolist() for name, value in options.items()} | {"groups": groups}
        x = whole(rng, (rng.integers(1, 4), channels, *size))
        check_conv(rng, x, whole(rng, (filters, channels // groups, *kernel)), options)


def test_an_infinite_pixel_reaches_only_the_taps_that_meet_it():
    x = np.ones((4, 32, 8, 8), np.float32)
    x[1, 2, 0, 1] = np.inf
    check_conv(None, x, np.ones((32, 32, 3, 3), np.float32), {})


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    "sizes",
    [(1, 20_000, 5, 7), (3, 131, 44, 49), (1, 300, 600, 20), (1, 64, 310, 290), (2, 9, 196, 400)],
    ids=str,
)
def test_products_by_a_transposed_left_operand(sizes, dtype):
    rng, (batch, depth, rows, columns) = np.random.default_rng(0), sizes
    shapes = (batch, depth, rows), (batch, depth, columns), (columns,)
    arrays = [whole(rng, shape, dtype) for shape in shapes]

    def function(a, b, bias):
        return [a.mT @ b + bias, a[0, :, 1:].T @ b[..., 2:]]

    for found, wanted in zip(run(function, *arrays, device="cpu"), function(*arrays), strict=True):
        assert_array_equal(found, wanted, strict=True)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("sizes", [(2, 65, 193), (21, 520, 200), (64, 70, 401)], ids=str)
def test_products_of_a_few_rows_by_a_matrix_that_changes(sizes, dtype):
    rng, (rows, depth, columns) = np.random.default_rng(0), sizes
    shapes = (rows, depth + 1), (depth, rows), (depth, columns), (columns, depth), (rows, columns)
    arrays = [whole(rng, shape, dtype) for shape in shapes]

    def function(x, turned, w, v, rest):
        return [x[:, 1:] @ w + rest, x[:, 1:] @ v.T + rest[0], turned.T @ v[1:].T + rest[:, 1:]]

    for found, wanted in zip(run(function, *arrays, device="cpu"), function(*arrays), strict=True):
        assert_array_equal(found, wanted, strict=True)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("sizes", [(1, 50, 130, 700), (3, 90, 8, 5), (2, 1, 70, 1)], ids=str)
def test_the_gradient_of_a_take_adds_rows(sizes, dtype):
    rng, (outer, length, inner, count) = np.random.default_rng(0), sizes
    x, dy = whole(rng, (outer, length, inner), dtype), whole(rng, (outer, count, inner), dtype)
    indices = rng.integers(-length, length, count)

    def gradients(x, indices, dy):
        return [mg.gradients(y.sum(), [x])[0] for y in (x[:, indices] * dy, x[:, indices])]

    for found, updates in zip(run(gradients, x, indices, dy, device="cpu"), (dy, 1), strict=True):
        wanted = np.zeros_like(x)
        np.add.at(wanted, (slice(None), indices), updates)
        assert_array_equal(found, wanted, strict=True)
