"""Types, shapes, constants and what a graph does with mistakes, before anything is compiled."""

import copy
import dataclasses
import pickle
import sys

import numpy as np
import pytest

import mpsgraph as mg
from mpsgraph._check.cases import ALL_DTYPES


def value_of(g, target, feeds=None):
    return np.asarray(g.run(feeds, target, device="cpu")).tolist()


@pytest.mark.parametrize("name", ALL_DTYPES)
def test_a_dtype_is_numpys_too(g, name):
    dtype = getattr(mg, name)
    assert np.dtype(dtype) == np.dtype(name) and dtype.itemsize == np.dtype(name).itemsize
    for spelling in (name, np.dtype(name), np.dtype(name).type, pickle.loads(pickle.dumps(dtype))):
        assert g.placeholder((), spelling).dtype == dtype == spelling


def test_a_dtype_made_again_promotes_like_the_original(g):
    for same in (mg.DType("bfloat16"), copy.deepcopy(mg.bfloat16)):
        x = g.placeholder((2,), same)
        assert mg.result_type(same, 1.0) == (x.astype(same) * 2.0).dtype == mg.bfloat16


@pytest.mark.parametrize("wrong", ["datetime64[s]", "U3", object, "no such type", None])
def test_types_that_we_lack_are_refused(g, wrong):
    with pytest.raises(TypeError):
        g.placeholder((), wrong)


def test_descriptions_are_frozen_values():
    for value in (mg.float32, mg.Shape((2, -1)), mg.TensorSpec((2, -1), "int8")):
        assert {value: 1}[pickle.loads(pickle.dumps(value))] == 1
        with pytest.raises(dataclasses.FrozenInstanceError):
            setattr(value, dataclasses.fields(value)[0].name, None)
    spec = mg.TensorSpec([2, 3], np.int16)
    assert (spec.shape, spec.dtype, spec.nbytes) == ((2, 3), mg.int16, 12)
    assert dataclasses.replace(spec, shape=(-1,)) == mg.TensorSpec((None,), "int16")


def test_a_shape_is_like_a_tuple():
    shape = mg.Shape((2, None, 4))
    assert (list(shape), len(shape), shape[-1], shape[:2]) == ([2, -1, 4], 3, 4, (2, -1))
    assert shape == (2, -1, 4) and shape != (2, 3, 4) and shape < (3,) and 4 in shape
    assert hash(shape) == hash((2, -1, 4)) and (shape.index(4), shape.count(2)) == (2, 1)
    assert shape.is_dynamic and mg.Shape(None).is_dynamic and not mg.Shape(()).is_dynamic
    for wrong, error in [((-2,), ValueError), ((1.5,), TypeError), ("ab", TypeError)]:
        with pytest.raises(error):
            mg.Shape(wrong)


def test_constants_from_scalars_and_bytes(g):
    assert value_of(g, g.constant(1.5, shape=(2,))) == [1.5, 1.5]
    assert value_of(g, g.constant(1 + 2j, shape=(1, 2))) == [[1 + 2j] * 2]
    assert value_of(g, g.constant(2**64 - 1, mg.uint64)) == 2**64 - 1
    data = np.int16([1, -2, 3, 4]).tobytes()
    assert value_of(g, g.constant(data, "int16", (2, 2))) == [[1, -2], [3, 4]]
    assert value_of(g, g.constant(b"\0\7", mg.bool).astype("int8")) == [0, 1]
    for arguments, error in [
        ((data, "int16", (3,)), ValueError),
        ((data[:3], "int16"), ValueError),
        ((data,), TypeError),
        ((300, "uint8"), OverflowError),
        ((1j, "float32"), TypeError),
        (([1, 2], None, (3,)), ValueError),
        (([[1], [2, 3]],), ValueError),
        ((0, None, (-1,)), ValueError),
        ((0, None, (2**31,)), ValueError),
        (("text",), TypeError),
    ]:
        for make in (g.constant, g.variable):
            with pytest.raises(error):
                make(*arguments)


def test_values_are_copied_when_they_are_recorded(g):
    array = np.ones(2, np.float32)
    tensors = [g.constant(array), g.variable(array), mg.asarray(array), g.constant(0) + array]
    array[:] = 5
    assert [value_of(g, tensor) for tensor in tensors] == [[1, 1]] * 4


def test_python_numbers_are_weak_and_numpys_are_not(g):
    half, small = g.placeholder((-1,), mg.float16), g.placeholder((-1,), mg.int8)
    assert (half * 2.0).dtype == (half / half.shape[0]).dtype == mg.float16
    assert (half * np.float32(2)).dtype == (small * 0.5).dtype == mg.float32
    assert ((small + 1).dtype, (small + np.int32(1)).dtype) == (mg.int8, mg.int32)
    with pytest.raises(OverflowError):
        small + 300
    assert value_of(g, small < 300, {small: [127]}) == [True]


def test_a_tensor_of_no_graph_suits_every_graph(g):
    loose = mg.arange(3) * 2
    assert loose.graph is None
    for graph in (g, mg.Graph()):
        assert value_of(graph, loose) == [0, 2, 4]
        assert value_of(graph, graph.variable(loose) + loose) == [0, 4, 8]
    with pytest.raises(ValueError, match=r"add: .*different graphs"):
        g.constant(1) + mg.Graph().constant(1)
    with pytest.raises(ValueError, match="another graph"):
        value_of(g, mg.Graph().constant(1))


def test_an_unknown_rank_is_checked_by_the_run(g):
    x = g.placeholder(None)
    y = mg.softmax(x @ np.ones((2, 2), np.float32), axis=-1).sum() + x.size
    assert value_of(g, y, {x: np.ones((3, 2))}) == 9
    with pytest.raises(ValueError, match=r"matmul.*test_recording.py.*\(3, 5\)"):
        value_of(g, y, {x: np.ones((3, 5))})
    assert value_of(g, y, {x: np.ones((2, 1, 2))}) == 6


def test_a_mistake_names_the_op_and_shapes_and_spoils_nothing(g):
    x, y = g.placeholder((2, 3), name="x"), g.placeholder((4,))
    for mistake, error, words in [
        (lambda: x + y, ValueError, r"add.*\(2, 3\).*\(4,\).*broadcast"),
        (lambda: x @ y, ValueError, r"matmul.*\(2, 3\).*\(4,\)"),
        (lambda: x.reshape(4), ValueError, r"reshape.*\(2, 3\)"),
        (lambda: x.sum(2), np.exceptions.AxisError, "sum.*axis 2.*rank 2"),
        (lambda: x & x, TypeError, "bitwise_and.*float32"),
        (lambda: mg.matmul(x, "text"), TypeError, "matmul.*not str"),
        (lambda: x.astype("int8") - 300, OverflowError, "subtract.*300.*int8"),
        (lambda: x[2], IndexError, "2"),
        (lambda: bool(x > 0), TypeError, "mg.cond"),
        (lambda: g.placeholder((), name="x"), ValueError, "already.*'x'"),
        (lambda: value_of(g, x), ValueError, "'x'.*not fed"),
        (lambda: mg.split(x[:0], 2**31), ValueError, "split.*limit"),
        (lambda: mg.diff(x, 2**31), ValueError, "diff.*limit"),
        (lambda: mg.unstack(mg.zeros(10**6)), ValueError, "unstack.*limit"),
        (lambda: mg.array(x, ndmin=2**31), ValueError, "array.*limit"),
    ]:
        with pytest.raises(error, match=words):
            mistake()
    assert value_of(g, x.sum(), {"x": np.ones((2, 3))}) == 6


def test_dump_has_names_ops_shapes_and_types(g):
    x = g.placeholder((-1, 3), mg.float16, name="pixels")
    mg.relu(x @ g.variable(0, "float16", (3, 5), "weights"), name="hidden")
    lines = g.dump().splitlines()
    for words in [("pixels", "(-1, 3)", "float16"), ("weights", "(3, 5)"), ("hidden", "(-1, 5)")]:
        assert any(all(word in line for word in words) for line in lines)
    assert "matmul" in g.dump()


def test_check_nan_names_the_line_of_a_nan_born_in_a_gradient(g, device):
    x = g.placeholder((2,))
    root, line = mg.sqrt(x), sys._getframe().f_lineno
    (slope,) = mg.gradients((root * x).sum(), [x])
    assert np.isnan(np.asarray(g.run({x: [0, 4]}, slope, device=device))[0])
    g.options.check_nan = True
    with pytest.raises(FloatingPointError, match=f"gradient of sqrt.*test_recording.py:{line}"):
        g.run({x: [0, 4]}, slope, device=device)
    assert np.asarray(g.run({x: [1, 4]}, slope, device=device)).tolist() == [1.5, 3]


def test_check_nan_names_the_first_op_and_not_a_fed_nan(g):
    g.options = mg.Options(check_nan=True)
    x = g.placeholder((1,))
    y = mg.sqrt(mg.log(x, name="culprit") - 9)
    with pytest.raises(FloatingPointError, match=r"log.*culprit"):
        value_of(g, y, {x: [-1]})
    assert np.isnan(value_of(g, y, {x: [np.nan]}))


def test_gradients_tell_equal_values_apart(g):
    x, a, b = g.placeholder(()), g.constant(3.0), g.constant(3.0)
    first, second = x * 2, x * 2
    slopes = mg.gradients(a * b * b + first * 5 + second * 7, [a, b, first, second, x])
    assert [value_of(g, slope, {x: 1}) for slope in slopes] == [9, 18, 5, 7, 24]


def test_a_gradient_in_a_branch_or_loop_follows_ops_outside_it(g):
    x, p = g.placeholder(()), g.placeholder((), mg.bool)
    square = x * x
    chosen = mg.cond(p, lambda: mg.gradients(square * x, [x])[0], lambda: x)
    summed = mg.fori_loop(0, 2, lambda i, v: v + mg.gradients(square, [x])[0], 0.0)
    assert value_of(g, mg.stack([chosen, summed]), {x: 3, p: True}) == [27, 12]


def test_control_flow_nests_up_to_the_limit(g):
    x = g.placeholder(())

    def nested(depth):
        return mg.cond(x > depth, lambda: nested(depth - 1) + 1, lambda: x) if depth else x

    with pytest.raises(ValueError, match="limit of 64"):
        nested(65)
    assert value_of(g, nested(64), {x: 100}) == 164


def test_where_with_one_argument_is_nonzero(g):
    x = g.placeholder((2, 2))
    rows, columns = mg.where(x > 0, size=2)
    assert value_of(g, mg.stack([rows, columns]), {x: [[0, 1], [1, 0]]}) == [[0, 1], [1, 0]]
    assert value_of(g, mg.where([0, 1, 1])[0]) == [1, 2]
    with pytest.raises(ValueError, match="both"):
        mg.where(x > 0, x)


def test_equal_numbers_stay_distinct_constants(g):
    x = g.placeholder(())
    results = g.run({x: 1}, [x / 0.0, x / -0.0, x / 0, x * True, x * 1], device="cpu")
    assert [float(result) for result in results] == [np.inf, -np.inf, np.inf, 1, 1]


def test_nested_loops_from_python_numbers_are_not_recorded_exponentially(g):
    x, calls = g.placeholder(()), []

    def total(depth, term):
        calls.append(depth)
        return mg.fori_loop(0, 1, lambda _, s: s + total(depth - 1, term), 0) if depth else term

    assert float(g.run({x: 1.5}, total(12, x), device="cpu")) == 1.5
    assert len(calls) < 13**2

    def both(_, carry):
        return carry[0] + total(1, x), carry[1] + total(1, x.astype(int))

    assert [t.dtype for t in mg.fori_loop(0, 2, both, (0, 0))] == [mg.float32, mg.int64]


def test_check_nan_sees_an_op_on_constants_alone(g, device):
    g.options.check_nan = True
    x = g.placeholder((2,))
    given = g.run({x: [1, 2]}, x + g.constant([np.nan, 1.0]) * 2, device=device)
    assert np.asarray(given)[1] == 4
    with pytest.raises(FloatingPointError, match=r"sqrt \(.*test_recording.py"):
        g.run({x: [1, 2]}, x + mg.sqrt(g.constant([-1.0, 1.0])) * 2, device=device)
