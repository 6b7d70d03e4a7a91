"""An unknown extent equals -1, but no computation may read it as -1."""

import copy
import math
import pickle

import numpy as np
import pytest

import mpsgraph as mg

USES = {
    "float times": lambda xp, x, n: x * (0.5 * n),
    "reciprocal": lambda xp, x, n: x.sum(0) * (1.0 / n),
    "float minus": lambda xp, x, n: x + (2.5 - n) + 2.0**n + n**-0.5 + n**-1,
    "complex": lambda xp, x, n: x * (1j * n),
    "numpy scalars": lambda xp, x, n: x[: np.int64(9) - n] * (np.float32(2) * n),
    "numpy arrays": lambda xp, x, n: x + np.arange(3) / n + n * np.arange(3),
    "integers": lambda xp, x, n: xp.arange(-n // 4, (n + 1) % 4 + (n & 3) + divmod(20, n)[1]),
    "products": lambda xp, x, n: x / np.prod(x.shape) + math.prod(x.shape) + x.size,
    "shape as data": lambda xp, x, n: xp.asarray(x.shape) + xp.array([n, 1]),
    "reshape": lambda xp, x, n: x.reshape(-1, n // 2).reshape(n, -1),
    "index": lambda xp, x, n: x[n - 1] + x[n // 2 :, 0] + x[::-1][-n],
    "fill": lambda xp, x, n: xp.full((n, 2), n) + xp.eye(n, 2) + xp.linspace(0, n, n)[:, None],
    "arrange": lambda xp, x, n: xp.roll(xp.tile(xp.pad(x, n), (n, 1)), n - 1, 0).repeat(n, 1),
    "compare": lambda xp, x, n: xp.stack([n == x, n != x, n < x, x == n]),
    "conditions": lambda xp, x, n: xp.where(n % 2 == 0, x, -x) * (n == 6) + ((n != 6) | (n > 0)),
    "orders": lambda xp, x, n: x * (n > n // 2) + (n - 7 == -1) + (n - 3 < 0) + (n <= 5.5),
    "copies": lambda xp, x, n: x * copy.deepcopy({"n": n})["n"] + copy.deepcopy(x.shape)[0],
    "long sum": lambda xp, x, n: x / sum(x.shape[0] for _ in range(1500)),
    "range": lambda xp, x, n: xp.histogram(x, 3, (0, n))[0],
    "operand": lambda xp, x, n: xp.where(x > n, xp.clip(x, 0, n + 2), xp.minimum(n, 4)),
}


@pytest.mark.parametrize("use", USES)
def test_an_extent_has_its_value_in_the_run(g, use):
    x, array = g.placeholder((-1, 3)), np.arange(18, dtype=np.float32).reshape(6, 3)
    result = g.run({x: array}, USES[use](mg, x, x.shape[0]), device="cpu")
    np.testing.assert_allclose(np.asarray(result), USES[use](np, array, 6), rtol=1e-5)


FLOATS = {
    **{name: USES[name] for name in ("reciprocal", "float minus", "complex", "numpy arrays")},
    "step": lambda xp, x, n: x * (-((1 / (n + 1)) ** 2) * n / 0.3) + (0.1 - 2 / n) % 0.7,
    "ufuncs": lambda xp, x, n: x / np.sqrt(n) + np.sin(np.pi / n) + np.float64(0.1) * (1 / n),
    "argument": lambda xp, x, n: xp.gradient(xp.clip(x, 1 / n, 50 / n), 1 / n, axis=0),
    "compare": lambda xp, x, n: x / 6 == 1 / n,
}


@pytest.mark.parametrize("use", FLOATS)
def test_a_float_made_of_an_extent_has_all_its_digits_in_float64(g, use):
    x, array = g.placeholder((-1, 3), mg.float64), np.arange(18.0).reshape(6, 3)
    result = g.run({x: array}, FLOATS[use](mg, x, x.shape[0]), device="cpu")
    np.testing.assert_allclose(np.asarray(result), FLOATS[use](np, array, 6), rtol=1e-14)


@pytest.mark.filterwarnings("error")
def test_a_float_made_of_an_extent_leaves_float32_on_its_device(g, device):
    x = g.placeholder((-1,))
    result = g.run({x: [3, 6, 9]}, x * (1 / x.shape[0]) ** 2, device=device)
    assert result.dtype == mg.float32 and result.tolist() == pytest.approx([1 / 3, 2 / 3, 1])


def test_it_is_described_as_minus_one(g):
    x = g.placeholder((-1, 3))
    shape, n = x.shape, x.shape[0]
    assert shape == (-1, 3) and hash(shape) == hash((-1, 3)) and str(shape) == "(-1, 3)"
    assert n == -1 and (n != -1) is False and isinstance(n, int) and f"{n:3}" == " -1"
    assert x.size == -1 and n * 2 == -1 and 6 not in shape and shape.index(3) == 1
    assert shape == g.placeholder((None, 3)).shape == (n, 3) and shape != (6, 3)
    assert pickle.loads(pickle.dumps(shape)) == copy.deepcopy(shape) == shape
    assert mg.Graph().placeholder(shape).shape == mg.TensorSpec(shape).shape == shape
    assert g.compile({x: mg.TensorSpec(shape)}, x, device="cpu")(np.ones((2, 3))).shape == (2, 3)
    np.testing.assert_array_equal(shape, (-1, 3))


@pytest.mark.parametrize(
    "use",
    [
        *(range, int, bool, float, math.sqrt, np.int32, pickle.dumps),
        *(lambda n: [0] * n, lambda n: min(n, 8), lambda n: max(n - 4, 0), lambda n: int(n // 2)),
        *(lambda n: not n % 2, lambda n: bool(n == 8), lambda n: bool(n > 0)),
        *(lambda n: bool(n < 0), lambda n: bool(n == n + 0), lambda n: bool(n - 7 == -1)),
        *(lambda n: n in (1, 2), lambda n: (n, 3) == (6, 3), lambda n: np.array([n], int)),
    ],
)
def test_python_cannot_compute_with_it(g, use):
    with pytest.raises(TypeError, match="unknown until a run"):
        use(g.placeholder((-1,)).shape[0])


def test_the_size_of_an_unranked_shape_has_its_value_in_the_run(g):
    x = g.placeholder(None)
    assert g.run({x: np.ones((2, 3))}, x.sum() / x.shape.size, device="cpu").item() == 1


def test_it_is_no_constant_but_can_be_assigned(g):
    x, count = g.placeholder((-1,)), g.variable(0, mg.int32)
    for value in (x.shape[0], x.shape, [1, x.size]):
        with pytest.raises(TypeError, match="unknown extent"):
            g.constant(value, mg.int32)
    g.run({x: [1, 2, 3]}, operations=count.assign(x.shape[0]), device="cpu")
    assert count.value == 3


def test_it_must_fit_a_narrow_type_that_it_meets(g):
    x = g.placeholder((-1,), mg.int8)
    y = (x + x.shape[0]).max()
    assert int(np.asarray(g.run({x: [0] * 127}, y, device="cpu"))) == 127
    with pytest.raises(OverflowError, match="does not fit int8"):
        g.run({x: [0] * 128}, y, device="cpu")


@pytest.mark.parametrize(
    "use",
    [
        np.sqrt,
        lambda n: np.maximum(2, n) - np.minimum(n, 3),
        lambda n: np.arange(6) < n,
        lambda n: np.int64(9) // n + np.float32(2) / n,
        lambda n: (np.int64(4) == n) * 1,
    ],
)
def test_numpys_ufuncs_get_the_runs_value(g, use):
    x = g.placeholder((-1,))
    result = g.run({x: np.ones(4)}, mg.asarray(use(x.shape[0])), device="cpu")
    np.testing.assert_allclose(result, use(4))
