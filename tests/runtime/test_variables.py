"""Constants and variables."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import mpsgraph as mg

A = np.arange(4, dtype=np.float32)


@pytest.mark.parametrize("maker", ["constant", "variable"])
def test_values_from_arrays_bytes_and_scalars(maker, device, g):
    make, source = getattr(g, maker), A.copy()
    cases = [
        (make(source), A),
        (make(A.tobytes(), mg.float32, (2, 2)), A.reshape(2, 2)),
        (make(2.5, shape=(3,)), np.full(3, 2.5, np.float32)),
        (make(1 - 2j, shape=(2,)), np.full(2, 1 - 2j, np.complex64)),
        (make(2**53 + 1, mg.int64), np.int64(2**53 + 1)),
        (make(A[:0]), A[:0]),
    ]
    source[:] = -1
    for tensor, expected in cases:
        assert_array_equal(np.asarray(g.run({}, tensor, device=device)), expected, strict=True)
    with pytest.raises(ValueError, match="bytes"):
        make(b"12345", mg.float32, (1,))


def test_a_variable_from_a_tensor_of_constants(g):
    assert_array_equal(g.variable(g.constant(A) * 2).value, A * 2)
    with pytest.raises(ValueError, match="'x'"):
        g.variable(g.placeholder((4,), name="x") * 2)


def test_a_variable_past_the_limits_is_refused(g):
    with pytest.raises(ValueError, match="too large"):
        g.variable(0.0, shape=(2**20, 2**20))
    assert not g.variables


def test_variables_have_names(g):
    w, unnamed = g.variable(A, name="w"), g.variable(A)
    assert list(g.variables) == ["w", unnamed.name]
    assert g.compile([], w + 1).variables.keys() == {"w"}
    with pytest.raises(ValueError, match="already has"):
        g.variable(A, name="w")


def test_reads_see_the_start_of_the_run_or_their_assignment(device, g):
    a, b = g.variable(A), g.variable(A + 10)
    swap = [a.assign(b), b.assign(a)]
    before, after = g.run({}, [a.read(), a.read(after=swap)], device=device)
    assert_array_equal(before, A)
    assert_array_equal(after, A + 10)
    assert_array_equal([a.value, b.value], [A + 10, A])
    g.run({}, a + 1, device=device)
    assert_array_equal(before, A)
    assert_array_equal(a.value, A + 10)


def test_value_and_assign_take_arrays_and_scalars(device, g):
    v = g.variable(A)
    read = g.compile([], v * 1, device=device)
    v.value[:] = 7
    assert_array_equal(read(), A)
    v.value = [4, 3, 2, 1]
    assert_array_equal(read(), [4, 3, 2, 1])
    v.value = mg.TensorData(A, device=device)
    assert_array_equal(read(), A)
    g.run(operations=v.assign(0), device=device)
    assert_array_equal(read(), A * 0)


def test_wrong_values_raise_and_change_nothing(device, g):
    v, x = g.variable(A, name="v"), g.placeholder((-1,))
    with pytest.raises(ValueError, match=r"'v'.*\(4,\).*\(3,\)"):
        v.value = A[:3]
    with pytest.raises(TypeError, match="'v'"):
        v.value = A * 1j
    with pytest.raises(ValueError, match="shape"):
        g.run({x: A[:3]}, operations=v.assign(x), device=device)
    with pytest.raises(TypeError, match="assign"):
        v[0] = 1
    with pytest.raises(TypeError, match="operations="):
        g.run({}, v.assign(A))
    assert_array_equal(v.value, A)


def test_a_thousand_queued_steps_need_no_waiting(device, g):
    count, queue, gate = g.variable(0), mg.Queue(device), mg.Event(device)
    step = g.compile([], count, operations=count.assign(count + 1), device=device)
    futures = [step.run_async(queue=queue, wait_for=(gate, 1)) for _ in range(1000)]
    gate.signal(1)
    assert count.value == 1000
    assert [int(future.result()) for future in futures] == list(range(1000))


def test_runs_see_assignments_in_the_order_of_commits(device, g):
    v = g.variable(1)
    first, second = (mg.Queue(device).command_buffer() for _ in range(2))
    g.encode(second, operations=v.assign(v * 10))
    g.encode(first, operations=v.assign(v + 1))
    assert v.value == 1
    first.commit()
    second.commit()
    assert v.value == 20


def test_no_update_is_lost_between_threads_queues_and_devices(device, g):
    count = g.variable(np.zeros(64, np.int32))
    increment = count.assign(count + 1)

    def work(where):
        queue = mg.Queue(where)
        for turn in range(25):
            (g.run_async if turn % 2 else g.run)(operations=increment, queue=queue)
            assert len(set(count.value)) == 1

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, [device, device, device, "cpu"]))
    assert_array_equal(count.value, np.full(64, 100))


def test_a_failed_run_assigns_nothing(device, g):
    v, count, index = g.variable(A), g.variable(0), g.placeholder((4,), mg.int32)
    updates = [v.assign(mg.take(v, index)), count.assign(count + 1)]
    step = g.compile([index], operations=updates, device=device)
    with pytest.raises(IndexError):
        step([3, 2, 1, 4])
    step([3, 2, 1, 0])
    assert_array_equal(v.value, A[::-1])
    assert count.value == 1


def test_a_run_fed_by_a_failed_run_assigns_nothing(device, g):
    v, x, index = g.variable(A), g.placeholder((4,)), g.placeholder((4,), mg.int32)
    buffer = mg.Queue(device).command_buffer()
    found = g.encode(buffer, {index: [0, 0, 0, 4]}, mg.take(g.constant(A + 5), index))
    g.encode(buffer, {x: g.encode(buffer, {x: found}, x + 1)}, operations=v.assign(x))
    with pytest.raises(IndexError):
        buffer.commit().wait()
    assert_array_equal(v.value, A)
