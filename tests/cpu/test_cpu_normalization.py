"""The kernels for variances, layer norms and logsumexp, across the edges of their pieces."""

import numpy as np
import pytest
import scipy.special
import torch
from numpy.testing import assert_allclose, assert_array_equal

import mpsgraph as mg
from compare import run

SCALES = pytest.mark.parametrize(("spread", "mean"), [(1, 0), (1, 1e6), (1e-30, 0), (4e37, 0)])


def values(shape, spread=1, mean=0):
    return np.float32(np.random.default_rng(0).standard_normal(shape) * spread + mean)


@SCALES
@pytest.mark.parametrize(
    ("shape", "axis"),
    [((9, 45), 1), ((3, 40_001), 1), ((70, 500), None), ((18, 1031), 0), ((2, 2051, 11), 1)],
)
def test_variances(shape, axis, spread, mean):
    x = values(shape, spread, mean)
    x.flat[0] += 3 * spread
    variance, deviation = run(lambda x: [x.var(axis), x.std(axis, ddof=1)], x, device="cpu")
    with np.errstate(over="ignore"):
        assert_allclose(variance, np.float32(x.var(axis, float)), rtol=2e-7)
    assert_allclose(deviation, x.std(axis, float, ddof=1), rtol=2e-7)


@SCALES
@pytest.mark.parametrize("shape", [(19, 45), (3, 771), (700, 64)])
def test_layer_norms(shape, spread, mean):
    x, (weight, bias) = values(shape, spread, mean), values((2, shape[1]))
    got = run(lambda x: mg.layer_norm(x, shape[1:], weight, bias, eps=0), x, device="cpu")
    centred = x - x.mean(1, float, keepdims=True)
    assert_allclose(got, centred / centred.std(1, keepdims=True) * weight + bias, 3e-7, 5e-7)


@SCALES
@pytest.mark.parametrize("name", ["layer_norm", "rms_norm"])
@pytest.mark.parametrize("shape", [(19, 45), (70, 300)])
def test_norms_and_their_gradients(name, shape, spread, mean):
    x, weight = values(shape, spread, mean), values(shape[1]) + 3
    grad = values(shape[::-1]).T.copy()

    def function(x, weight):
        y = getattr(mg, name)(x, shape[1:], weight, eps=0)
        return [y, *mg.gradients((y * grad).sum(), [x, weight])]

    wide = [torch.tensor(a, dtype=torch.float64, requires_grad=True) for a in (x, weight)]
    y = getattr(torch.nn.functional, name)(wide[0], shape[1:], wide[1], eps=0)
    wanted = [y.detach(), *torch.autograd.grad(y, wide, torch.tensor(grad))]
    for got, want in zip(run(function, x, weight, device="cpu"), wanted, strict=True):
        assert_allclose(got, want.numpy(), 0, 5e-7 * float(want.abs().max()))


def test_what_is_not_finite_spoils_only_its_own_line():
    x = values((20, 20))
    x[0, 0], x[1, 19], x[2, 7] = np.inf, -np.inf, np.nan
    found = run(lambda x: [x.var(1), x.std(0), mg.layer_norm(x, [20])], x, device="cpu")
    is_bad = ~np.isfinite(x)
    assert_array_equal(np.isnan(found[0]), is_bad.any(1))
    assert_array_equal(np.isnan(found[1]), is_bad.any(0))
    assert_array_equal(np.isnan(found[2]).sum(1), 20 * is_bad.any(1))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("length", [17, 200])
def test_logsumexp(length, dtype):
    x = values((21, length), 5).astype(dtype)
    x[0], x[1], x[2], x[3] = -np.inf, -np.inf, -40, 7
    x[1, 5], x[2, 9], x[4, 0], x[5, -1], x[6, 3] = np.nan, 0, np.inf, np.nan, -np.inf
    x[7, :2] = np.inf, np.nan
    want = scipy.special.logsumexp(x.astype(float), 1)
    want[[1, 2, 7]] = np.nan, (length - 1) * np.exp(-40), np.nan
    assert_allclose(
        run(lambda x: mg.logsumexp(x, 1), x, device="cpu"), want, 4 * np.finfo(dtype).eps
    )


@SCALES
@pytest.mark.parametrize("layout", ["first", "last"])
@pytest.mark.parametrize("shape", [(2, 3, 34, 40), (3, 17, 5, 1), (40, 5, 1, 2), (1100, 16, 1, 1)])
def test_batch_norms(shape, layout, spread, mean):
    x = values(shape, spread, mean)
    axes = (0, 1, 2, 3) if layout == "first" else (0, 2, 3, 1)

    def function(stored):
        return mg.batch_norm(stored.transpose(np.argsort(axes)), None, None, training=True)

    got = run(function, x.transpose(axes).copy(), device="cpu")
    centred = x - np.float32(x.mean((0, 2, 3), float, keepdims=True)).astype(float)
    assert_allclose(got, centred / np.sqrt(x.var((0, 2, 3), float, keepdims=True) + 1e-5), 5e-7)


@pytest.mark.parametrize(("dtype", "power"), [("float32", 90), ("float64", 800)])
def test_a_batch_norm_without_eps_is_the_same_at_any_scale(dtype, power):
    x, grad = values((12, 3)).astype(dtype), values((3, 12)).T.astype(dtype)
    sizes = np.ldexp(np.ones(3, dtype), [-power, 0, power])

    def function(x):
        y = mg.batch_norm(x, None, None, training=True, eps=0)
        return [y, *mg.gradients((y * grad).sum(), [x])]

    y, slope = run(function, x * sizes, device="cpu")
    standard = (x - x.mean(0)) / x.std(0)
    wanted = (grad - grad.mean(0) - standard * (grad * standard).mean(0)) / x.std(0)
    assert_allclose(y, standard, atol=1e-5)
    assert_allclose(slope * sizes, wanted, atol=1e-5)


def test_a_batch_norm_refuses_complex_numbers_in_training():
    x = mg.Graph().placeholder((4, 3), mg.complex64)
    with pytest.raises(TypeError, match="batch_norm: is not defined for complex numbers"):
        mg.batch_norm(x, None, None, training=True)
