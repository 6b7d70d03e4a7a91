"""Arrays as people hold them."""

import array
import tracemalloc

import ml_dtypes
import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_array_equal

import mpsgraph as mg

A = np.arange(12, dtype=np.float32).reshape(3, 4)


class ArrayLike:
    def __array__(self, dtype=None, copy=None):
        return A


def mapped(folder):
    A.tofile(folder / "a")
    return np.memmap(folder / "a", np.float32, "r", shape=A.shape)


def field_of_records(_):
    records = np.zeros(A.shape, [("flag", "u1"), ("value", "f4")])
    records["value"] = A
    return records["value"]


FEEDS = {
    "fortran": lambda _: np.asfortranarray(A),
    "negative strides": lambda _: A[::-1, ::-1].copy()[::-1, ::-1],
    "every other": lambda _: np.repeat(A, 2, axis=1)[:, ::2],
    "byte-swapped": lambda _: A.astype(">f4"),
    "unaligned": lambda _: np.frombuffer(b"." + A.tobytes(), np.float32, offset=1).reshape(3, 4),
    "field of records": field_of_records,
    "read-only": lambda _: np.frombuffer(A.tobytes(), np.float32).reshape(3, 4),
    "memory-mapped": mapped,
    "float64": lambda _: A.astype(np.float64),
    "bfloat16": lambda _: A.astype(ml_dtypes.bfloat16),
    "int64": lambda _: A.astype(np.longlong),
    "list": lambda _: A.tolist(),
    "list of arrays": lambda _: list(A),
    "memoryview": lambda _: memoryview(A),
    "__array__": lambda _: ArrayLike(),
    "pandas": lambda _: pd.DataFrame(A),
    "pandas nullable": lambda _: pd.DataFrame(A).astype("Float64"),
    "pandas of mixed types": lambda _: pd.DataFrame(A).astype({0: "Int64", 1: "float64"}),
    "pytorch": lambda _: torch.tensor(A),
    "pytorch transposed": lambda _: torch.tensor(A.T.copy()).T,
    "pytorch float64": lambda _: torch.tensor(A).double(),
    "pytorch bfloat16": lambda _: torch.tensor(A).bfloat16(),
    "pytorch with gradients": lambda _: torch.tensor(A, requires_grad=True),
    "pytorch lazily negated": lambda _: torch.tensor(-1j * A).conj().imag,
    "TensorData": lambda _: mg.TensorData(A),
    "TensorData of integers": lambda _: mg.TensorData(A.astype(np.int8)),
}


@pytest.mark.parametrize("kind", FEEDS)
def test_any_array_gives_the_clean_result(kind, device, g, tmp_path):
    x = g.placeholder((3, 4))
    exe = g.compile([x], x * 2 + x[0], device=device)
    exe(A * 0)  # so that the warm path sees the feed too
    assert_array_equal(np.asarray(exe(FEEDS[kind](tmp_path))), A * 2 + A[0], strict=True)


@pytest.mark.parametrize("kind", FEEDS)
def test_any_array_is_a_constant_or_a_variable(kind, g, tmp_path):
    value = FEEDS[kind](tmp_path)
    assert_array_equal(g.variable(value, mg.float32).value, A, strict=True)
    assert_array_equal(g.run({}, g.variable(A) + value), A * 2)


MASKED = np.ma.masked_less(A, 1)


@pytest.mark.parametrize("value", [MASKED, list(MASKED), [tuple(MASKED)], [list(MASKED[0])]])
def test_a_mask_is_never_dropped(value, g):
    x = g.placeholder(None)
    for use in (lambda v: g.run({x: v}, x), g.constant, g.variable, x.__add__, mg.TensorData):
        with pytest.raises(TypeError, match="masked array"):
            use(value)


@pytest.mark.parametrize("dtype", [np.uint8, np.float16, np.float32, np.complex64])
def test_random_strides(dtype, device, g):
    rng, x = np.random.default_rng(0), g.placeholder(None, dtype)
    whole = rng.integers(0, 200, (5, 70, 3, 41)).astype(dtype)
    for _ in range(6):
        steps = tuple(slice(None, None, int(step)) for step in rng.choice([1, -1, 2], 4))
        view = whole[steps].transpose(rng.permutation(4))
        view = np.broadcast_to(view[:, :, None], (*view.shape[:2], 2, *view.shape[2:]))
        out = np.empty(view.shape[::-1], dtype).T
        assert_array_equal(g.run({x: view}, x, out=out, device=device), view)


@pytest.mark.parametrize(
    ("feed", "dtype", "expected"),
    [
        (3, mg.float32, 3),
        (True, mg.int8, 1),
        (2**70, mg.float32, 2.0**70),
        (1e300, mg.float32, np.inf),
        (2**64 - 1, mg.uint64, 2**64 - 1),
        (np.array([0, 255]), mg.uint8, [0, 255]),
        (np.float64(0.5), mg.bfloat16, 0.5),
        (array.array("d", [1, 2]), mg.complex64, [1, 2]),
        (b"ab", mg.uint8, [97, 98]),
        ([], mg.int32, []),
    ],
)
def test_casts_that_are_made(feed, dtype, expected, g):
    x = g.placeholder(None, dtype)
    result = np.asarray(g.run({x: feed}, x))
    assert_array_equal(result, np.array(expected, np.dtype(dtype)), strict=True)


@pytest.mark.parametrize(
    ("feed", "dtype", "error"),
    [
        ([1.5, 2], mg.int32, TypeError),
        ([1, 0], mg.bool, TypeError),
        ([1j, 0], mg.float32, TypeError),
        ([-1, 0], mg.uint8, OverflowError),
        ([2**70, 0], mg.int64, OverflowError),
        (np.array([2**31, 0]), mg.int32, OverflowError),
        (np.ma.masked_array([1, 2], [0, 1], np.float32), mg.float32, TypeError),
        ([[1], [2, 3]], mg.float32, ValueError),
        (["1", "2"], mg.float32, TypeError),
        ([None, 1], mg.float32, TypeError),
        (pd.Series([1, None], dtype="Int64").astype(object), mg.int64, TypeError),
        (np.zeros(2, "M8[s]"), mg.int64, TypeError),
        (None, mg.float32, TypeError),
        (mg.ones(2), mg.float32, TypeError),
        ([1, 2, 3], mg.float32, ValueError),
        ([[1, 2]], mg.float32, ValueError),
    ],
)
def test_feeds_that_are_refused(feed, dtype, error, g):
    x = g.placeholder((2,), dtype, name="pair")
    with pytest.raises(error, match="placeholder 'pair'"):
        g.run({x: feed}, x)
    assert_array_equal(g.run({"pair": [True, False]}, x), [1, 0])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_feed_past_the_limits_is_refused_before_it_is_copied(dtype, g):
    x = g.placeholder((-1,))
    with pytest.raises(ValueError, match=r"2(\*\*|\^)31"):
        g.run({x: np.broadcast_to(dtype(0), 2**40)}, x.sum())


@pytest.mark.parametrize(
    "use",
    [
        lambda g, a: g.run({(x := g.placeholder((-1,))): a}, x.sum()),
        lambda g, a: g.constant(a),
        lambda g, a: mg.TensorData(a),
        lambda g, a: mg.jit(lambda x: x + np.broadcast_to(1.0, a.shape), whole=True)(
            np.float32([1])
        ),
    ],
)
def test_an_array_that_would_have_too_many_bytes_is_not_converted(use, g):
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match=r"2\^32 bytes"):
            use(g, np.broadcast_to(1.0, 2**30))
        assert tracemalloc.get_traced_memory()[1] < 2**27
    finally:
        tracemalloc.stop()


def test_feeds_are_keyed_by_placeholder_or_name(device, g):
    x, y, unused = (g.placeholder((), name=name) for name in ("x", "y", "unused"))
    assert float(g.run({"x": 5, y: 3, unused: 0}, x - y, device=device)) == 2
    assert float(g.compile(["y", x], x - y, device=device)(3, 5)) == 2


def test_wrong_keys_raise(g):
    x, y = g.placeholder((), name="x"), g.placeholder((), name="y")
    for feeds, message in [
        ({x: 1}, "'y'"),
        ({x: 1, "z": 1}, "no placeholder named 'z'"),
        ({x: 1, y: 1, x + 1: 1}, "placeholder"),
        ({x: 1, y: 1, "x": 2}, "twice"),
        ({x: 1, y: 1, mg.Graph().placeholder(()): 1}, "another graph"),
    ]:
        with pytest.raises(ValueError, match=message):
            g.run(feeds, x + y)
    with pytest.raises(TypeError, match="takes 2 feeds, not 1"):
        g.compile([x, y], x + y)(1)
