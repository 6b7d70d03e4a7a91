"""`QuantizedMatrix`: its rounding, its size wherever it goes, and bad input."""

import pickle

import numpy as np
import pytest

import mpsgraph as mg
from mpsgraph._check.cases import sample

LIMITS = np.finfo(np.float32)
EACH_WIDTH = pytest.mark.parametrize("bits", [4, 8])


@EACH_WIDTH
@pytest.mark.parametrize("size", [1, 1e-42, LIMITS.max])
def test_a_weight_moves_by_half_a_step_of_its_own_group(bits, size):
    groups = sample((3, 16, 21), low=-1, high=1) * np.float32([1, 1e-3, 0])[:, None, None] * size
    groups[0, 0], groups[0, 1], groups[0, :, 2] = size, -size / 3, size / 2
    groups[:, 5] = 0
    q = mg.QuantizedMatrix(groups.reshape(48, 21)[:41], bits, 16)
    assert (q.shape, q.bits, q.group_size) == ((41, 21), bits, 16)
    wide = groups.astype(np.float64)
    step = np.repeat(np.ptp(wide, axis=1), 16, 0)[:41] / (2**bits - 1) + LIMITS.smallest_subnormal
    error = np.abs(q.dequantize() - wide.reshape(48, 21)[:41])
    # The nearest level to the largest float may not be finite.
    assert (error <= step * (1 if size == LIMITS.max else 0.5001)).all()
    assert not error[5::16].any()


def test_a_group_is_no_longer_than_the_columns():
    q = mg.QuantizedMatrix(sample((20, 16)), group_size=2**40)
    assert (q.group_size, q.nbytes) == (24, 16 * (12 + 4 + 4))


@EACH_WIDTH
def test_it_stays_packed_in_files_and_pickles(g, bits, tmp_path):
    q = mg.QuantizedMatrix(sample((256, 256)), bits)
    assert q.nbytes == 256 * 256 * (bits + (32 + bits) / 32) / 8
    x = g.placeholder((-1, 256))
    exe = g.compile([x], [x @ q, 2 * x @ q], device="cpu")
    value = sample((2, 256))
    expected = np.asarray(exe(value)[0])
    exe.save(tmp_path / "model.safetensors")
    assert (tmp_path / "model.safetensors").stat().st_size < 1.2 * q.nbytes
    assert np.array_equal(mg.load(tmp_path / "model.safetensors", "cpu")(value)[0], expected)
    assert len(pickled := pickle.dumps(q)) < 1.1 * q.nbytes
    assert np.array_equal(value @ pickle.loads(pickled), expected)


def test_an_array_or_a_jitted_function_may_be_on_the_left(device):
    q, x = mg.QuantizedMatrix(sample((40, 7))), sample((2, 40))
    assert type(x @ q) is np.ndarray and (x.astype(float) @ q).dtype == np.float64
    for found in x @ q, mg.jit(lambda x: x @ q, device=device, whole=True)(x):
        np.testing.assert_allclose(found, x @ q.dequantize(), atol=2e-5)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        (([[np.nan]],), ValueError, "finite"),
        (([[1.0], [-np.inf]],), ValueError, "finite"),
        (([[1e300]],), ValueError, "finite in float32"),
        (([[1j]],), TypeError, "complex"),
        (([1.0],), ValueError, r"a matrix, not shape \(1,\)"),
        (([[1.0]], 3), ValueError, "4 or 8"),
        (([[1.0]], 4.0), TypeError, "integer"),
        (([[1.0]], 4, 0), ValueError, "multiple of 8"),
        (([[1.0]], 4, 12), ValueError, "multiple of 8"),
    ],
)
def test_bad_input_is_refused(arguments, error, message):
    with pytest.raises(error, match=message):
        mg.QuantizedMatrix(*arguments)


def test_it_is_only_ever_the_right_operand(g):
    q, x = mg.QuantizedMatrix(np.ones((8, 8))), g.placeholder((8, 8))
    for misuse in (lambda: q @ x, lambda: x + q, lambda: mg.matmul(q, x)):
        with pytest.raises(TypeError, match="QuantizedMatrix"):
            misuse()
