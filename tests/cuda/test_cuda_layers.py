"""CUDA's own products and convolutions, and what shares their kernels, against PyTorch."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from test_cuda import pytestmark  # noqa: F401

import mpsgraph as mg

torch = pytest.importorskip("torch")
F = torch.nn.functional

EPSILON = {"float16": 2**-10, "bfloat16": 2**-7, "float32": 2**-20, "float64": 2**-48}


def normal(*shape, dtype="float16", scale=1.0):
    return (np.random.default_rng(shape).standard_normal(shape) * scale).astype(dtype)


def run(function, feeds, constants=()):
    """The results of a third call, which is a replay, and the names of the kernels."""
    g = mg.Graph()
    inputs = [g.placeholder(x.shape, x.dtype) for x in feeds]
    results = function(*inputs, *(g.constant(x, x.dtype) for x in constants))
    executable = g.compile(inputs, list(results), device="cuda")
    resident = [mg.TensorData(x, device="cuda") for x in feeds]
    calls = [[np.array(result) for result in executable(*resident)] for _ in range(3)]
    assert [x.tobytes() for x in calls[0]] == [x.tobytes() for x in calls[2]]
    return calls[2], str(executable.profile(*resident))


def check(ours, theirs, feeds, constants=()):
    results, kernels = run(ours, feeds, constants)
    wide = [torch.from_numpy(x.astype(np.float64)) for x in (*feeds, *constants)]
    error = 2 * EPSILON[feeds[0].dtype.name]
    for result, exact in zip(results, theirs(*wide), strict=True):
        exact = exact.detach().numpy()
        assert_allclose(result.astype(np.float64), exact, rtol=error, atol=error * exact.std())
    return kernels


def silu(x):
    return x * mg.sigmoid(x)


@pytest.mark.parametrize("by_rows", [False, True])
@pytest.mark.parametrize(
    ("m", "k", "n", "dtype"),
    [
        (70, 16, 16, "float16"),
        (130, 24, 40, "bfloat16"),
        (65, 58, 21, "float16"),
        (200, 100, 58, "float16"),
        (40, 4000, 64, "float16"),
        (8, 2048, 1000, "bfloat16"),
        (392, 1100, 520, "float16"),
        (1024, 768, 768, "float16"),
        (1024, 768, 3072, "bfloat16"),
        (1576, 384, 1152, "float16"),
        (25_000, 96, 96, "float16"),
        (5, 300, 7, "float16"),
    ],
)
def test_products_with_epilogues(m, k, n, dtype, by_rows):
    x, residual, bias = normal(m, k, dtype=dtype), normal(m, n, dtype=dtype), normal(n, dtype=dtype)
    w = normal(*((k, n) if by_rows else (n, k)), dtype=dtype, scale=k**-0.5)

    def layer(gelu):
        return lambda x, r, w, b: [gelu(x @ (w if by_rows else w.T) + b + r)]

    check(layer(mg.gelu), layer(F.gelu), [x, residual, w, bias])
    check(layer(mg.gelu), layer(F.gelu), [x, residual], [w, bias])


@pytest.mark.parametrize(
    ("image", "filters", "options"),
    [
        ((2, 64, 9, 11), (32, 64, 3, 3), {"padding": 1}),
        ((3, 24, 12, 7), (40, 24, 3, 2), {"padding": (2, 0), "stride": (2, 3)}),
        ((2, 72, 8, 8), (24, 72, 1, 1), {"stride": 2}),
        ((2, 16, 5, 5), (16, 16, 1, 1), {"padding": 1}),
        ((1, 40, 24, 24), (16, 40, 3, 3), {"padding": 18, "dilation": 18}),
        ((8, 512, 7, 7), (512, 512, 3, 3), {"padding": 1}),
        ((2, 12, 9, 9), (10, 12, 3, 3), {}),
        ((2, 32, 1, 301), (48, 32, 1, 3), {"stride": (1, 2)}),
        ((3, 72, 7, 6), (72, 24, 3, 3), {"padding": 1, "groups": 3}),
        ((3, 32, 9, 9), (64, 8, 3, 3), {"padding": 1, "stride": 2, "groups": 4}),
        ((2, 96, 1, 150), (96, 48, 1, 128), {"padding": (0, 64), "groups": 2}),
        ((1, 32, 9, 21), (32, 16, 3, 3), {"padding": (1, 17), "dilation": (1, 17), "groups": 2}),
        ((2, 48, 6, 6), (80, 24, 1, 1), {"groups": 2}),
        ((2, 3, 64, 48), (24, 3, 16, 16), {"stride": 16}),
        ((2, 3, 28, 28), (20, 3, 14, 14), {"stride": 14}),
        ((2, 1, 1, 400), (32, 1, 1, 10), {"stride": (1, 5)}),
        ((2, 3, 20, 20), (24, 3, 3, 3), {"stride": 2, "padding": 1}),
        ((4, 96, 1, 1), (6, 96, 1, 1), {}),
    ],
)
def test_convolutions_with_epilogues(image, filters, options):
    w = normal(*filters, scale=np.prod(filters[1:]) ** -0.5)
    check(
        lambda x, w, b: [silu(mg.conv2d(x, w, b, **options))],
        lambda x, w, b: [F.silu(F.conv2d(x, w, b, **options))],
        [normal(*image)],
        [w, normal(filters[0])],
    )


@pytest.mark.parametrize(
    ("image", "taps", "dtype", "options"),
    [
        ((2, 96, 14, 14), (7, 7), "float16", {"padding": 3}),
        ((3, 40, 9, 13), (3, 3), "bfloat16", {"padding": 1, "stride": 2}),
        ((2, 134, 11, 10), (5, 5), "float16", {"padding": 2, "stride": 2}),
        ((1, 7, 12, 17), (2, 4), "float32", {"stride": (2, 3), "dilation": (3, 2)}),
        ((2, 24, 1, 50), (1, 31), "float16", {"padding": (0, 15)}),
        ((1, 16, 20, 20), (31, 31), "float16", {"padding": 15}),
        ((1, 6, 8, 8), (3, 3), "float64", {"padding": 4, "dilation": 2}),
        ((8, 144, 56, 56), (3, 3), "float16", {"padding": 1}),
    ],
)
def test_depthwise_convolutions_and_their_gradients(image, taps, dtype, options):
    options = options | {"groups": image[1]}
    x, bias = normal(*image, dtype=dtype), normal(image[1], dtype=dtype)
    w = normal(image[1], 1, *taps, dtype=dtype, scale=np.prod(taps) ** -0.5)
    shape = F.conv2d(torch.empty(image), torch.empty(w.shape), **options).shape

    def ours(x, dy, w, b):
        y = mg.conv2d(x, w, b, **options)
        return mg.clip(y, 0, 6), *mg.gradients((y * dy).sum(), [x])

    def theirs(x, dy, w, b):
        y = F.conv2d(x.requires_grad_(), w, b, **options)
        return y.clip(0, 6), *torch.autograd.grad(y, x, dy)

    dy = normal(*shape, dtype=dtype)
    assert check(ours, theirs, [x, dy], [w, bias]).count("[depthwise]") == 2
    check(ours, theirs, [x, dy, w, bias])


def test_an_infinity_stays_in_its_group_and_window():
    x, w = normal(2, 48, 6, 6), abs(normal(48, 24, 3, 3)) + np.float16(1)
    x[1, 24, 0, 0] = np.inf
    (y,), _ = run(lambda x, w: [mg.conv2d(x, w, padding=1, groups=2)], [x], [w])
    reached = np.zeros(y.shape, bool)
    reached[1, 24:, :2, :2] = True
    assert_array_equal(~np.isfinite(y), reached)


def test_followers_that_move_or_keep_the_product():
    def layers(xp):
        def function(x, a, b, c):
            heads = (x @ a * 0.5).reshape(2, 40, 4, 16).swapaxes(1, 2)
            kept = x @ b
            return heads, kept, xp.concatenate([xp.tanh(kept) * (x @ c), x], -1)

        return function

    weights = [normal(48 + i, 64, scale=0.15)[:48] for i in range(3)]
    check(layers(mg), layers(torch), [normal(2, 40, 48)], weights)


def test_sibling_products_are_one_kernel():
    def layers(x, q, k, v, bias):
        return (x @ q + bias) @ (x @ k).mT, x @ v

    weights = [normal(32 + i, n, scale=0.2)[:32] for i, n in enumerate((64, 64, 24))]
    kernels = check(layers, layers, [normal(2, 40, 32)], [*weights, normal(64)])
    assert kernels.count("matmul") == 2


@pytest.mark.parametrize("is_nested", [False, True])
def test_growing_concatenations(is_nested):
    def block(xp, conv):
        def function(x, *weights):
            parts = [conv(x, weights[0])]
            for w in weights[1:]:
                whole = xp.concatenate(parts, 1)
                parts = [whole] if is_nested else parts
                parts.append(conv(xp.tanh(whole), w, padding=1))
            return [xp.concatenate(parts, 1)]

        return function

    weights = [normal(16, 8, 1, 1, scale=0.3)]
    weights += [normal(8, 16 + 8 * i, 3, 3, scale=0.05) for i in range(4)]
    kernels = check(block(mg, mg.conv2d), block(torch, F.conv2d), [normal(2, 8, 6, 6)], weights)
    assert "concatenate" not in kernels


@pytest.mark.parametrize("dtype", ["float16", "float32"])
@pytest.mark.parametrize(("mode", "size"), [("bilinear", (20, 36)), ("bicubic", (7, 13))])
def test_resizing_in_either_layout(mode, size, dtype):
    def layers(xp):
        def function(x, w):
            y = xp.conv2d(x, w)
            return xp.interpolate(x, size, mode=mode), xp.conv2d(
                xp.interpolate(y, size, mode=mode), w
            )

        return function

    shuffle = np.eye(8, dtype=dtype)[::-1].reshape(8, 8, 1, 1)
    kernels = check(layers(mg), layers(F), [normal(3, 8, 5, 9, dtype=dtype)], [shuffle])
    assert kernels.count("[interpolate]") == 4


@pytest.mark.parametrize(
    ("pool", "options"),
    [
        ("avg_pool2d", {"padding": (6, 1)}),
        ("avg_pool2d", {"padding": (6, 20), "count_include_pad": False}),
        ("max_pool2d", {"padding": (5, 19)}),
    ],
)
def test_pooling_windows_longer_than_the_image(pool, options):
    def layer(xp):
        return lambda x: [getattr(xp, pool)(x, (12, 40), (2, 1), **options)]

    check(layer(mg), layer(F), [normal(2, 8, 7, 38, dtype="float32")])


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_activations_of_every_16_bit_value(dtype):
    x = np.arange(1 << 16, dtype=np.uint16).view(dtype)
    results, _ = run(lambda x: [mg.gelu(x), mg.gelu(x, approximate="tanh"), mg.sigmoid(x)], [x])
    with np.errstate(all="ignore"):
        wide = torch.from_numpy(x.astype(np.float64))
        curve = (8 / np.pi) ** 0.5 * (wide + 0.044715 * wide**3)
        expected = wide * torch.erfc(-wide / 2**0.5) / 2, wide * curve.sigmoid(), wide.sigmoid()
        for result, exact in zip(results, expected, strict=True):
            least = 2.0**-25 * 1.01 if dtype == "float16" else 1e-36
            assert_allclose(result.astype(np.float64), exact, 0.52 * EPSILON[dtype], least)
