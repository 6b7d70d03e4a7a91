"""The array means what NumPy's does, wherever a call runs."""
# ruff: noqa: E501

import copy
import pickle
import warnings

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import mpsgraph as mg
import mpsgraph.numpy as xp
from mpsgraph._base.trees import flatten

pytestmark = pytest.mark.filterwarnings("ignore::mpsgraph.HostWarning")

# Statements on a, b (4 x 6), v (6), i (6, int32), u (6, uint8) and z (6, complex). The last one is
# the result. tests/jit/ has more, which go the same way.
PROGRAMS = """
a + b * 0.5, 2 - a, a > 0.1, i * 3, i > 2, u + 200, u < 300, i / 2, a * np.float32(2), a ** 2, (a > 0) ** 2
a.sum(), a.max(0), a @ b.T, np.where(a > 0, a, 0), a[1, 2], a[::-1, 1], a[None, ..., ::2] + 1
a[1:] += a[:-1]; b[:, ::-1] = b; v[0], v[1] = v[1], v[0]; a[2] = v; a[:, 0] = 3; i[1:3] = 7.9; u[0] = 5
c = a.T + 1; c.ravel()[0] = 9; e = a.T + b.T; e.T.reshape(-1)[1] = 8; c, e, c.flags.f_contiguous, e.strides
c = a[:, [0, 2]]; c.reshape(-1)[0] = 9; e = np.concatenate([a.T, b.T]); e.ravel()[0] = 7; c, e
c = a.reshape(2, 2, 3, 2)[:, 1, ::2]; c += 1; a.reshape(3, 8)[::2, 1::3] = 0; c
a[a > 0], a[:, v > 0], a[a[:, 0] > 0, 1:], v[v > 0][::-1], v[v > 9], a[a > 0].shape, np.nonzero(a > 0)
c = a[a[:, 0] > 0]; e = c[:, 1]; len(c); e += 1; c[0] = 5; c, e
m = a > 0; c = a[m]; m[:] = False; a[:] = 0; c
a[a > 0] = b.ravel()[: int((a > 0).sum())]; v[v > v.min()] = v[v < v.max()]
np.unique(i), np.unique(i, return_counts=True), np.bincount(i), np.argwhere(a > 0), np.repeat(v, i), np.arange(i[0])
np.unique(np.where(a > 0, np.nan, a.round())), np.unique(a > 0), np.unique(a[:0]), np.unique(v[0])
np.unique(a.round(), True, True, True), np.unique(a > 0, axis=1), np.bincount(i, v, 3), np.bincount(i, minlength=9), np.extract(a > 0, b), a.compress(v > 0, 1)
v[i[0] : i[0] + 2] = 0; a[i[1] % 4][1:] *= 2; v[: i.max()], np.zeros(i[0]), a.reshape(i[0] * 0 + 2, -1), [1, 2, 3, 4, 5][i[0]]
np.setdiff1d(i, [1]), np.gcd(i, 4), np.add.reduceat(v, [0, 3]), np.trim_zeros(i * (i > 1)), np.packbits(u > 3)
np.nextafter(a, b, out=a); np.place(v, v > 0, [1, 2]); np.negative.at(i, [0, 0, 1]); np.subtract.accumulate(b, out=b)
m = v > -9; np.add.at(m, [0, 1], i[:2] * 0 - 1); m
c = np.zeros(6, np.float32); np.add(v, 1, out=c); c += v; np.dot(a, v, b[:, 0].copy()); c
a.view(np.uint8)[0, :4] = 0; w = z.view(np.float32); w[1] = 5; z += 1; w + 0, v.view("i2")
z.real[1:] = v[1:]; z.imag *= 2; v.byteswap(inplace=True); v.byteswap(inplace=True); v.imag
sliding_window_view(v, 2, writeable=True)[::2][1] = 7; np.einsum("ii->i", a[:, :4])[:] = 0; np.shares_memory(a[0], a[:, 0]), np.shares_memory(a[0], a[1])
v.astype(str), v.astype(object) * 2, v.astype(np.longdouble) + 1, i.astype("m8[s]"), v.astype(">f4"), a.tobytes()
np.ma.masked_less(v, 0).sum(), v + np.ma.array(np.ones(6), mask=[1, 0, 0, 0, 0, 0]), v == None, v + [1, 2, 3, 4, 5, 6], i * 2**20, i == 2**70
a.shape = (6, 4); c = v.copy(); c.resize(8); c, a.tolist(), i.item(2), v[0].item(), 3 in i, str(a), f"{v[0]:.2f}", {i[0]: 1} == {int(i[0]): 1}
s = v[0]; t = s; s += 1; v[0] = 7; s, t, sorted(i), round(v[1], 1), v[0].is_integer(), list(a)[1]
w = sliding_window_view(np.tile(a, (20, 20)), (7, 9)); w.sum((2, 3)), w[::2, ::-3].max((-1, -2), keepdims=True), (w > 0).mean((3, 2))
w = sliding_window_view(np.tile(u, 50), 101); w.sum(1), w.min(-1), w[:, ::-1].all(1), w.sum(), w[3]
[0] * i[0], i[0] * (1, 2), "-" * (v > 0).sum(), [1, 2] * i[:2], f"{v[0]}", next(f := a.T.flat), list(f)
a[:0] + 1, a[:0].sum(0), a[2:2].reshape(0, 3), np.concatenate([v[:0], v]), v[0][...], v[0][None], a[True].shape
"""
# NumPy refuses these, and they change nothing.
WRONG = """
a + v[:4]
a[4]
a[0, 0, 0]
a[0.5]
a[v > 0]
a[::0]
a[0] = b
a[:] = "text"
i += 0.5
u + 300
u[0] = 300
a.reshape(5)
a.sum(2)
a[:0].max()
bool(a)
float(v)
np.broadcast_to(v, (2, 6))[0] = 1
a.flags.writeable = False; a[0] += 1
np.add(a, b, out=v)
np.linalg.inv(a)
len(v[0])
z < None
[1, 2] * v[0]
np.vecdot(v, v), np.vecdot(v, v), np.vecdot(v, v[:1])
"""


def arguments():
    rng = np.random.default_rng(1)
    a, b = rng.standard_normal((2, 4, 6), np.float32)
    v, i, u = a[0] + b[1], np.int32([3, 1, 4, 1, 0, 2]), np.uint8([3, 90, 200, 1, 0, 7])
    return {"a": a, "b": b, "v": v, "i": i, "u": u, "z": (v + 1j * a[1]).astype(np.complex64)}


def run(text, given):
    names = {"np": np, "sliding_window_view": sliding_window_view} | given
    *statements, last = text.split("; ")
    exec("\n".join(statements), names)
    try:
        code = compile(last, "program.py", "eval")
    except SyntaxError:
        code = compile(last, "program.py", "exec")
    return flatten((eval(code, names), given))[0]


def on(device):
    return {name: xp.asarray(value, device=device) for name, value in arguments().items()}


@pytest.mark.parametrize("text", PROGRAMS.strip().splitlines())
def test_equals_numpy(text, device):
    expected = run(text, arguments())
    for _ in range(3):  # the third time, C++ records what it can
        for place, (x, y) in enumerate(zip(run(text, on(device)), expected, strict=True)):
            if np.asarray(y).dtype.kind in "fc":
                np.testing.assert_allclose(x, y, 1e-5, 1e-5, strict=True, err_msg=f"at {place}")
            else:
                np.testing.assert_array_equal(x, y, f"at {place}", strict=True)


@pytest.mark.parametrize("text", WRONG.strip().splitlines())
def test_raises_as_numpy_does(text, device):
    with pytest.raises((TypeError, ValueError, LookupError, ArithmeticError)) as expected:
        run(text, arguments())
    for _ in range(3):
        given = on(device)
        with pytest.raises(expected.type):
            run(text, given)
        np.testing.assert_equal({k: np.asarray(v) for k, v in given.items()}, arguments())


@pytest.mark.parametrize("dtype", ["float32", "int32", "int64", "uint8", "float16", "bool"])
def test_a_repeated_op_takes_each_new_number_and_shape(dtype, device):
    for ufunc in np.add, np.multiply, np.maximum, np.less, np.equal:
        found, expected = [], []
        for n, number in enumerate([1, 2, 3, 100, 0.5, 0.1, 2.0, 1e40, 7, True]):
            x = np.arange(n % 3 + 1).astype(dtype)
            with np.errstate(all="ignore"):
                expected.append(ufunc(number, x))
                found.append(ufunc(number, xp.asarray(x, device=device)))
        for x, y in zip(found, expected, strict=True):
            np.testing.assert_array_equal(x, y, strict=True)


def test_results_stay_on_the_device(device):
    u = xp.asarray(np.float32([3, 1, 2]), device=device)
    for result in np.sin(u), u[u > 1], np.unique(u), np.nextafter(u, u), mg.relu(u), u.sum():
        assert type(result) is xp.ndarray
        assert result.device == mg.Device(device)
    assert not isinstance(u, np.ndarray)
    assert repr(u) == f"array([3., 1., 2.], dtype=float32, device={device!r})"


def test_no_later_write_changes_a_result(device):
    source, operand = np.zeros(100_000, np.float32), np.arange(100_000, dtype=np.float32)
    u = xp.asarray(source, device=device)
    pending, copied, host = u + operand, u.copy(), np.array(u)
    shared = np.asarray(u, copy=device == "cuda")
    exported = np.from_dlpack(u, device="cpu")
    source[:] = operand[:] = 5
    u[0] = 7
    assert float(u[0]) == 7
    host[1] = 9
    assert (pending[:2].tolist(), float(u[1])) == ([0, 1], 0)
    assert not any(np.any(x) for x in (copied, shared, exported, host[0]))


def test_no_result_is_a_view_of_numpys_array(device):
    source, u = np.zeros(4, np.float32), xp.ones(4, np.float32, device=device)
    results = [np.broadcast_arrays(source, u)[0], xp.reshape(source, (u.sum().astype(int),))]
    source[:] = 5
    assert [x.tolist() for x in results] == [[0] * 4] * 2


def test_a_view_keeps_the_position_that_it_was_taken_at(device):
    u = xp.asarray(np.float32([[1, 2], [3, 4]]), device=device)
    k = u[:, 0].argmax()
    row = u[k]
    k[...] = 0
    assert row.tolist() == (row + 0).tolist() == [3, 4]


def test_a_write_through_numpy_is_refused_rather_than_lost(device):
    u = xp.ones(4, np.float32, device=device)
    with pytest.raises(ValueError, match="read-only"):
        np.asarray(u)[0] = 2
    with pytest.raises(ValueError, match="read-only"):
        np.nditer(u, op_flags=["readwrite"])
    for own in np.array(u), np.asarray(u, np.int32), np.asarray(u[0]):
        own[...] = 2
    assert u.tolist() == [1] * 4


def test_a_body_makes_arrays_and_reads_an_outer_selection(device):
    u = xp.asarray(np.float32([1, -2, 3, 4]), device=device)
    positive, made = u[u > 0], []

    def body(i, total):
        made.append(xp.asarray([1, 2], np.float32, device=device))
        steps = xp.arange(2, dtype=np.float32, device=device)
        steps[0] = positive[i]
        return total + steps * made[0]

    assert mg.fori_loop(0, 3, body, u[:2]).tolist() == [9, 4]
    assert (made[0].tolist(), positive.tolist()) == ([1, 2], [1, 3, 4])


def test_a_copy_or_a_pickle_is_an_array_of_its_own(device):
    u = xp.asarray(np.float32([[1, 2], [3, 4]]), device=device) * 2
    copies = [copy.copy(u.T), copy.deepcopy(u.T), pickle.loads(pickle.dumps(u.T))]
    u[:] = 0
    for other in copies:
        assert (other.device, other.tolist()) == (u.device, [[2, 6], [4, 8]])
        other += 1
    assert u.tolist() == [[0, 0], [0, 0]]


def test_arrays_move_between_devices(device):
    u = xp.asarray(np.float32([1, 2]), device="cpu") + 1
    moved = u.to_device(device)
    assert (moved is u) == (device == "cpu")
    assert (moved + u).device == (u * moved).device == device
    u[:] = moved * 2
    assert (u.device, u.tolist()) == ("cpu", [4, 6])


def test_float64_leaves_metal_with_one_warning(device):
    if device != "metal":
        assert (xp.asarray([1, 2], device=device) / 3).device == device
        return
    with warnings.catch_warnings(record=True) as seen:
        warnings.simplefilter("always")
        assert xp.asarray([0.5], device="metal").dtype == np.float32
        assert xp.zeros(xp.asarray(2, device="metal"), device="metal").dtype == np.float32
        assert xp.asarray(np.ones(2)).device == "cpu"
        other = xp.asarray([0.5], device="metal") + 1
        thirds = xp.asarray([1, 2], device="metal") / 3
        result = np.sqrt(thirds * 3) + 1
    assert [(w.category, w.filename) for w in seen] == [(mg.HostWarning, __file__)]
    assert (result.device, thirds.tolist(), other.device) == ("cpu", [1 / 3, 2 / 3], "metal")
    for make in lambda: xp.asarray(np.ones(2), device="metal"), lambda: thirds.to_device("metal"):
        with pytest.raises(TypeError, match="Metal has no float64"):
            make()


def test_ops_branches_and_loops_take_arrays(device):
    x = xp.asarray(np.float32([1, 2, 3]), device=device)
    assert mg.cond(x.sum() > 0, lambda: x * 2, lambda: x).tolist() == [2, 4, 6]
    assert mg.fori_loop(0, 3, lambda i, total: total + x[i], x[0] * 0).item() == 6
    assert mg.fori_loop(0, 3, lambda i, total: total + x[i], 0.0).item() == 6
    assert mg.while_loop(lambda y: y.max() < 20, lambda y: y * x, x).tolist() == [1, 8, 27]
    with pytest.raises(mg.TraceError, match=r"inside mg\.cond"):
        mg.cond(x[0] > 0, lambda y: y * float(y.sum()), lambda y: y, x)
    g = mg.Graph()
    p = g.placeholder((3,))
    assert g.run({p: np.ones(3, np.float32)}, [p + x, x + p])[1].tolist() == [2, 3, 4]


def test_gradients_ignore_what_a_mask_leaves_out(device):
    x, w = xp.asarray(np.float32([0, 4]), device=device), xp.asarray(np.float32(3), device=device)
    by_x, by_w = mg.gradients((w * np.log(x[x > 0])).sum(), [x, w])
    assert by_x.tolist() == [0, 0.75]
    assert by_w.item() == pytest.approx(np.log(4))


def test_a_gradient_through_a_cut_is_right_or_refused(device):
    w = xp.asarray(np.float32([[1, 2], [3, 4]]).T, device=device)
    for _ in range(3):
        loss = (w[0] ** 2).sum() + w[1, 0] * w[1, 1]
        (slope,) = mg.gradients(loss, [w])
        (a, b), (c, d) = w.tolist()
        assert slope.tolist() == [[2 * a, 2 * b], [d, c]]
        w -= slope
    for through in lambda y: (float(y.sum()), y)[1], lambda y: np.nextafter(y, y), np.asarray:
        y = through(w * 2)
        with pytest.raises(mg.TraceError, match="before the call"):
            mg.gradients(xp.asarray(y, device=device).sum(), [w])
