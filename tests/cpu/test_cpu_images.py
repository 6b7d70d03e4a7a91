"""The CPU's methods for convolutional networks: each is chosen, and agrees with PyTorch."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import mpsgraph as mg
from mpsgraph._check.cases import sample


def whole(*shape, seed=0):
    return sample(shape, "int8", -4, 5, seed=seed).astype(np.float32)


def steps_and_result(function, *arrays):
    g = mg.Graph()
    feeds = [g.placeholder(x.shape, x.dtype) for x in arrays]
    exe = g.compile(feeds, function(*feeds), device="cpu")
    return [step.label for step in exe.profile(*arrays).steps], np.asarray(exe(*arrays))


def torch_conv(x, w, bias=None, **options):
    """In float64, with the channels last, as `layout="NHWC"` has them."""
    x, w = (torch.from_numpy(a).double() for a in (x, w))
    bias = None if bias is None else torch.from_numpy(bias).double()
    y = F.conv2d(x.permute(0, 3, 1, 2), w.permute(3, 2, 0, 1), bias, **options)
    return y.permute(0, 2, 3, 1).numpy()


ACTIVATIONS = {
    "relu6": lambda x, v, r: mg.relu6(x),
    "clip": lambda x, v, r: mg.clip(x, -1, 2.5),
    "relu then a bound": lambda x, v, r: mg.minimum(mg.relu(x), 6),
    "hardsigmoid": lambda x, v, r: mg.hardsigmoid(x),
    "hardswish": lambda x, v, r: mg.hardswish(x),
    "hardswish scaled last": lambda x, v, r: x * mg.clip(x + 3, 0, 6) / 6,
    "hardswish with a slope": lambda x, v, r: mg.clip(x * 0.25 + 0.5, 0, 1) * x,
    "silu": lambda x, v, r: mg.silu(x),
    "quick gelu": lambda x, v, r: x * mg.sigmoid(1.702 * x),
    "leaky_relu": lambda x, v, r: mg.leaky_relu(x, 0.1),
    "prelu": lambda x, v, r: mg.where(x < 0, x * v, x),
    "scale and residual": lambda x, v, r: r + v * x,
    "residual before": lambda x, v, r: mg.silu(x + r),
    "residual after": lambda x, v, r: mg.relu(x) + r,
}
# The channels, the filters, the groups, and the window.
METHODS = {
    "direct": (5, 21, 1, 1),
    "Winograd": (16, 19, 1, 3),
    "depthwise": (19, 19, 19, 3),
    "dot products": (9, 3, 1, 3),
    "small groups": (10, 20, 10, 3),
    "depthwise of few channels": (3, 3, 3, 3),
}


@pytest.mark.parametrize("method", METHODS)
def test_activations_run_inside_a_convolution(method):
    channels, filters, groups, size = METHODS[method]
    w, bias = whole(size, size, channels // groups, filters) / 8, whole(filters)
    x, v, r = whole(1, 12, 13, channels), whole(filters, seed=1), whole(1, 12, 13, filters)
    x[0, 0, 0] *= 64
    hostile = x.copy()
    hostile[0, [2, 6, 10], 5, 0] = np.nan, np.inf, -np.inf

    def conv(x):
        return mg.conv2d(x, w, bias, padding=size // 2, groups=groups, layout="NHWC")

    for name, activation in ACTIVATIONS.items():
        for image in (x, hostile):
            steps, found = steps_and_result(
                lambda x, v, r, f=activation: f(conv(x), v, r), image, v, r
            )
            assert len(steps) == 1 and method.split()[0] in steps[0], name
            plain = torch_conv(image, w, bias, padding=size // 2, groups=groups).astype(np.float32)
            _, wanted = steps_and_result(activation, plain, v, r)
            np.testing.assert_allclose(found, wanted, rtol=1e-6, atol=1e-37, err_msg=name)


@pytest.mark.parametrize("rows", [1, 50])
def test_a_gate_runs_inside_a_product(rows):
    x, up, gate = whole(rows, 9), whole(9, 70), whole(9, 70, seed=1)
    steps, found = steps_and_result(lambda x: mg.relu(x @ gate) * (x @ up + up[0]), x)
    assert len(steps) == 2
    np.testing.assert_array_equal(found, np.maximum(x @ gate, 0) * (x @ up + up[0]))


PROLOGUES = {
    "join": lambda m, a, b, v, gate: m.concatenate([a, m.concatenate([b, a], -1)], -1),
    "batch norm": lambda m, a, b, v, gate: m.maximum((m.concatenate([a, b, a], -1) - v) * v + v, 0),
    "gate": lambda m, a, b, v, gate: gate * m.concatenate([a, b, a], -1),
    "leaky": lambda m, a, b, v, gate: m.where((x := m.concatenate([a, b, a], -1)) > 0, x, x * 0.5),
}


@pytest.mark.parametrize("name", PROLOGUES)
@pytest.mark.parametrize(("image", "taps"), [((3, 9, 7), 1), ((2, 1, 300), 3)])
def test_what_precedes_a_convolution_runs_inside_it(name, image, taps):
    arrays = whole(*image, 9), whole(*image, 17), whole(35), whole(image[0], 1, 1, 35)
    w, bias, padding = whole(1, taps, 35, 70), whole(70), (0, taps // 2)

    def function(*inputs):
        return mg.conv2d(PROLOGUES[name](mg, *inputs), w, bias, padding=padding, layout="NHWC")

    steps, found = steps_and_result(function, *arrays)
    assert len(steps) == 1
    np.testing.assert_array_equal(
        found, torch_conv(PROLOGUES[name](np, *arrays), w, bias, padding=padding)
    )


def test_a_vocoders_block_is_just_its_convolutions():
    x, w = whole(2, 300, 16), whole(16, 16, 3)

    def block(m, x, w):
        x = m.conv1d(x, w, padding=1)
        for spacing in (3, 5):
            x = x + m.conv1d(m.leaky_relu(x, 0.5), w, padding=spacing, dilation=spacing)
        return x

    steps, found = steps_and_result(lambda x: block(mg, x.swapaxes(1, 2), w).swapaxes(1, 2), x)
    assert len(steps) == 3
    np.testing.assert_array_equal(found, block(F, torch.from_numpy(x).mT, torch.from_numpy(w)).mT)


@pytest.mark.parametrize("groups", [1, 37])
def test_a_window_reads_joined_images_where_they_lie(groups):
    a, b, w = whole(2, 9, 10, 16), whole(2, 9, 10, 21), whole(3, 3, 37 // groups, 37)
    options = {"padding": 1, "groups": groups}

    def function(*parts):
        return mg.conv2d(mg.concatenate(parts, -1), w, layout="NHWC", **options)

    for b[1, 4, 4, 20] in (1, np.inf):
        steps, found = steps_and_result(function, a, b)
        assert len(steps) == 1
        np.testing.assert_array_equal(found, torch_conv(np.concatenate([a, b], -1), w, **options))


@pytest.mark.parametrize("groups", [1, 2, 18])
@pytest.mark.parametrize("width", [13, 27])
def test_activations_run_inside_a_transposed_convolution(groups, width):
    x, w, bias = whole(2, 18, 5, width), whole(18, 18 // groups, 3, 4), whole(18)
    options = {"stride": 2, "padding": 1, "groups": groups}
    wanted = F.conv_transpose2d(*map(torch.from_numpy, (x, w, bias)), **options).permute(0, 2, 3, 1)
    residual = whole(*wanted.shape)

    def function(x, residual):
        y = mg.conv_transpose2d(x.transpose(0, 3, 1, 2), w, bias, **options)
        return mg.leaky_relu(y + residual.transpose(0, 3, 1, 2), 0.5).transpose(0, 2, 3, 1)

    steps, found = steps_and_result(function, x.transpose(0, 2, 3, 1), residual)
    assert len(steps) == 1
    np.testing.assert_array_equal(found, F.leaky_relu(wanted + torch.from_numpy(residual), 0.5))


@pytest.mark.parametrize("groups", [1, 3, 18])
@pytest.mark.parametrize(("scale", "shift"), [(1, 0), (1, 2**20), (2.0**124, 0), (0, 3)])
def test_a_group_norm_of_a_convolution_is_one_step(groups, scale, shift):
    x = whole(2, 35, 33, 18) * np.float32(scale) + shift
    x[1, 3, 3, 17] = np.nan
    weight, bias, w = whole(18, seed=1), whole(18, seed=2), np.ones((18, 1, 1, 1), np.float32)

    def function(x):
        y = mg.conv2d(x.transpose(0, 3, 1, 2), w, groups=18)
        return mg.silu(mg.group_norm(y, groups, weight, bias)).transpose(0, 2, 3, 1)

    steps, found = steps_and_result(function, x)
    assert [step.split()[0] for step in steps] == ["conv", "group_norm"]
    y, weight, bias = (torch.from_numpy(a).double() for a in (x, weight, bias))
    wanted = F.silu(F.group_norm(y.permute(0, 3, 1, 2).contiguous(), groups, weight, bias))
    np.testing.assert_allclose(found, wanted.permute(0, 2, 3, 1), rtol=2e-6, atol=2e-6)


def test_packed_filters_give_their_constant_back(g):
    x, w = whole(1, 4, 4, 128), whole(2, 2, 64, 320)
    feed, weights = g.placeholder(x.shape), g.constant(w)
    exe = g.compile([feed], mg.conv2d(feed, weights, groups=2, layout="NHWC"), device="cpu")
    np.testing.assert_array_equal(exe(x), torch_conv(x, w, groups=2))
    np.testing.assert_array_equal(g.compile([], weights, device="cpu")(), w)


def test_a_value_inside_an_activation_can_be_used_elsewhere():
    x, w = whole(9, 20), whole(20, 24)

    def function(x):
        y = x @ w
        gate = mg.clip(y + 3, 0, 6)
        return mg.stack([y * gate, gate])

    gate = np.clip(x @ w + 3, 0, 6)
    np.testing.assert_array_equal(steps_and_result(function, x)[1], [x @ w * gate, gate])


@pytest.mark.parametrize(
    ("image", "window", "filters", "options"),
    [
        *(
            (
                (2, 9, width, 24),
                (size, size),
                24,
                {"groups": 24, "stride": stride, "padding": size // 2},
            )
            for size in (3, 5, 7)
            for stride in (1, 2)
            for width in (13, 31)
        ),
        ((1, 9, 21, 9), (2, 3), 9, {"groups": 9, "dilation": (3, 4), "padding": (5, 9)}),
        ((2, 11, 12, 48), (3, 3), 40, {"groups": 2, "padding": 1}),
        ((1, 8, 8, 16 * 9), (3, 3), 17 * 9, {"groups": 9, "padding": 1}),
        ((1, 16, 19, 16), (3, 3), 70, {"dilation": (4, 3), "padding": (4, 2)}),
        ((2, 1, 400, 9), (1, 5), 20, {"dilation": (1, 3), "padding": (0, 200)}),
        ((2, 1, 401, 9), (1, 3), 70, {"stride": (1, 2), "padding": (0, 1)}),
        ((2, 24, 25, 5), (3, 3), 20, {"dilation": (18, 2), "padding": (18, 2)}),
        *(((2, 9, 21, 13), (3, 3), filters, {"padding": 1}) for filters in (1, 2, 4)),
        *(
            ((2, 23, 21, 19), window, 19, {"groups": 19, "padding": (9, 7), **options})
            for window in ((2, 4), (17, 15), (21, 1), (1, 1))
            for options in ({}, {"stride": (2, 1), "dilation": (1, 2)})
        ),
        *(
            (
                (2, 7, 11, 9 * channels),
                (3, 2),
                9 * filters,
                {"groups": 9, "padding": 1, "stride": (2, 1)},
            )
            for channels, filters in ((1, 2), (2, 2), (3, 4), (4, 4), (8, 8))
        ),
        ((2, 3, 3, 12), (3, 3), 12, {"groups": 6, "padding": 1}),
        ((1, 8, 7, 200), (7, 7), 200, {"groups": 200, "padding": 3}),
        ((1, 1, 9001, 8), (1, 5), 8, {"groups": 8, "dilation": 2}),
        *(((1, 5, 7, 6), (2, 2), filters, {}) for filters in (1, 16, 17, 40, 48, 80, 100)),
    ],
    ids=str,
)
def test_convolutions_of_whole_numbers_are_exact(image, window, filters, options):
    x, w = whole(*image), whole(*window, image[3] // options.get("groups", 1), filters)
    _, found = steps_and_result(lambda x: mg.conv2d(x, w, layout="NHWC", **options), x)
    np.testing.assert_array_equal(found, torch_conv(x, w, **options))


@pytest.mark.parametrize(
    ("name", "axes", "fill", "folds"),
    [
        ("conv", 1, 0, True),
        ("conv", 2, 0, True),
        ("conv", 2, 1, False),
        ("avg_pool", 2, 0, True),
        ("max_pool", 2, -np.inf, True),
        ("max_pool", 2, 0, False),
    ],
)
def test_padding_becomes_the_windows_own(name, axes, fill, folds):
    x, w = whole(*(1, 1, 9, 8)[: axes + 2]), whole(*(1, 1, 3, 3)[: axes + 2])
    widths, op = [(0, 0), (0, 0), (0, 1), (1, 1)][: axes + 2], f"{name}{axes}d"

    def function(x):
        padded = mg.pad(x, widths, constant_values=fill)
        return getattr(mg, op)(padded, w if name == "conv" else 3, stride=2)

    steps, found = steps_and_result(function, x)
    padded = torch.from_numpy(np.pad(x, widths, constant_values=fill))
    wanted = getattr(F, op)(padded, torch.from_numpy(w) if name == "conv" else 3, stride=2)
    np.testing.assert_allclose(found, wanted, rtol=1e-6)
    assert (len(steps) == 1) == folds


@pytest.mark.parametrize("mode", ["bilinear", "bicubic"])
def test_a_resize_keeps_the_channels_last(mode):
    x, w = whole(2, 5, 6, 3), whole(1, 1, 3, 19)

    def function(x):
        y = mg.conv2d(x, w, layout="NHWC").transpose(0, 3, 1, 2)
        return mg.interpolate(y, (11, 13), mode=mode).transpose(0, 2, 3, 1)

    steps, found = steps_and_result(function, x)
    assert [step.split()[0] for step in steps] == ["conv", "interpolate", "interpolate"]
    y = torch.from_numpy(torch_conv(x, w)).permute(0, 3, 1, 2)
    wanted = F.interpolate(y, (11, 13), mode=mode).permute(0, 2, 3, 1)
    np.testing.assert_allclose(found, wanted, atol=2e-5)
