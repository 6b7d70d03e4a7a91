"""Unrolled loops over the parts of an array, against NumPy. Whole numbers keep results exact."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import mpsgraph as mg


def windows(x):
    out = np.zeros((2, 6, 9, 40), x.dtype)
    for i in range(6):
        for j in range(9):
            out[:, i, j] = np.sum(x[:2, i : i + 2, j : j + 3, None] * x[0, 0], axis=(1, 2))
    return out


def backwards(x):
    out = x.copy()
    for k in range(11, 0, -2):
        out[k] = x[k - 1, ::-1] - x[11 - k]
    return out


def overlapping(x):
    out = np.zeros(60, x.dtype)
    for k in range(8):
        out[3 * k : 3 * k + 5] = x[k, 0, :5] + 1
    for k in range(5):
        out[50:] = x[k, 1, :10] * 2
    return out


def uneven(x):
    out = np.zeros((12, 40), x.dtype)
    for k, source in enumerate([0, 1, 2, 3, 4, 6, 8, 10, 5, 5, 5, 5]):
        out[k] = x[source].max(axis=0) * (2 if k < 11 else 3)
    return out


def recurrence(x):
    out = x.copy()
    for k in range(1, 12):
        out[k] = out[k - 1] + x[k]
    return out


def columns(x):
    sums, before = np.ones_like(x), x.copy()
    for k in range(1, 40):
        sums[..., k] = sums[..., k - 1] + x[..., k] - x[..., k - 1]
    halfway = sums[::2, 1:, 3:9] * 2
    for k in range(38, -1, -1):
        x[..., k] = sums[..., k] - x[..., k + 1]
    return np.concatenate([part.ravel() for part in (halfway, sums, x, before)])


@pytest.mark.parametrize("function", [windows, backwards, overlapping, uneven, recurrence, columns])
def test_same_as_numpy(function, device):
    x = np.random.default_rng(0).integers(-4, 5, (12, 24, 40)).astype(np.float32)
    assert_array_equal(mg.jit(function, device=device, whole=True)(x.copy()), function(x.copy()))


def test_independent_turns_are_one_loop():
    profile = mg.jit(windows, device="cpu").profile(np.ones((12, 24, 40), np.float32))
    assert len(profile.steps) == 2  # the zeros, and the windows


def test_turns_with_their_own_lengths_and_constants(device):
    def triangle(x):
        out = np.zeros((300, 300), x.dtype)
        for k in range(300):
            out[k:, k] = x[k:] * (k + 0.5) - 3
        return out

    if mg.Device(device).kind == "metal":
        pytest.skip("it is slow on the stand-in, and Metal has no kernels of ours to share")
    x = np.arange(300, dtype=np.float32)
    assert_array_equal(mg.jit(triangle, device=device, whole=True)(x), triangle(x))
