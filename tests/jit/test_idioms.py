"""Small NumPy programs, which under jit must give NumPy's results and change what NumPy changes."""
# ruff: noqa: E501, F401

from collections.abc import Iterable

import numpy as np
import pytest
import scipy.ndimage
import scipy.special
from numpy import linalg, mean, r_

import mpsgraph as mg
from compare import as_computed, precision_for
from mpsgraph._base.trees import flatten

# Statements on a, b (4 x 6), v (6), d (6, float64), i (6, int32), u (6, uint8), z (6, complex) and
# the float s. The last one is the result.
TRACED = """
a + b * s, a @ b.T, -a, abs(a), a ** 2, 2 ** a, divmod(a, 2), a > b, (a > 0) & ~(b > 0)
i / 2, i * s, u + 200, u < 300, u * 0.5, i // 0, i + u, (a > 0) ** 2, z ** 2, a * d, a * np.float64(2), i ** 2
a.sum(), a.mean(0), u.mean(), u.sum(), i.std(), a.max(axis=1, keepdims=True), a.argmin(), d.var()
s * 2 + 1, 1 / s, a * (1 - s * 1e-9 - 1), np.sqrt(s) * a, a * np.float32(s), a * float(s)
a.astype(np.float16) * s, np.clip(a.astype(np.float16), -s, s), np.clip(i, 0, s), a.astype(int)
np.where(a > 0, a, 0), np.where(a > 0, 1.0, 0.0), np.where(v > 0, u, s), np.select([v > 0], [v])
np.add(a, b, out=a); np.multiply(a, 2, b); np.sin(a, out=b, where=a > 0)
np.add(u, u, dtype=np.int32), np.divide(a, b, out=np.zeros_like(a), where=b > 0), np.modf(a)
np.add.reduce(a), np.maximum.accumulate(v), np.subtract.outer(v, i), np.bitwise_xor.reduce(i)
np.logical_or.accumulate(v > 0), np.add.accumulate(u), np.maximum.reduce([a, b, a * b])
np.add.at(v, i, 1); np.maximum.at(a, (i % 4, i), v); np.subtract.at(d, [0, 0], s)
np.maximum.at(u, [0, 2], i[:2] - 9); np.minimum.at(u, i, i + 256); np.minimum.at(i, [1], 2**32 - 1)
np.quantile(i, 1), np.quantile(u, [0, 1]), np.nanquantile(v > 0, 0), np.percentile(i, 100), np.quantile(v, 1)
np.sum(a, axis=0, out=v); np.dot(a, b.T, out=np.empty((4, 4), np.float32))
a[1:] += a[:-1]; b[:, ::-1] = b; v[::2], v[1::2] = v[1::2], v[::2]
a[[0, 1]] = a[[1, 0]]; v[0], v[1] = v[1], v[0]; b[0], b[1] = b[1], b[0]
r = a[1]; r[2:] = 7; a[1, 0] = 9; r + 0
t = a.T; t[1:][::2][0] *= 3; a.reshape(2, 12)[1, ::5] = 0; a.ravel()[3] = s; t
c = a.T.ravel(); c[0] = 5; e = a[:, :3].reshape(-1); e[0] = 6; a[:, ::2].reshape(-1)[1] = 7; c, e
np.flip(a)[0] = 1; np.moveaxis(b, 0, 1)[0] = 2; np.split(v, 2)[1][:] = 3; np.rot90(a)[1] = v[:4]
np.expand_dims(v, 0)[0, 1] = 1; np.atleast_2d(d)[0, 0] = 2; a.reshape(6, 4, order="F") + 0
np.einsum("ii->i", a[:, :4])[:] = 0; np.fill_diagonal(b, s); g = b.diagonal(); b += 1; g + 0
z.real += 1; z.imag[:2] = v[:2]; z.conj(), np.abs(z), z * d, z[0].real, np.angle(z)
a.flat[::5] = [1, 2]; b.fill(s); v.sort(); np.copyto(d, v, where=v > 0); a.flat[3]
v.view(np.int32)[0] = 0; np.putmask(a, a > 0, b); np.put(d, [1], 5); np.nan_to_num(b, copy=False)
r = a[v[:4].argmax()]; r += 1; v[v.argmin()] = 0; t = v[0]; t += 1; t, r + 0
[row.__imul__(2) for row in a]; v += d; u += 200; i //= 2; d[2] = 1; a @= np.eye(6, dtype=a.dtype)
i[:] = v * 3; u[0] = 2.7; v[i % 2] = 1; a[:, i % 3] += 1; b[..., None][0] = 0
a[a > 0] = 0; b[b < 0] *= -2; v[v > 0] = np.log(d[v > 0]); i[i > 2] += 1
m = v > 0; a[:, m] = 1; b[b[:, 0] > 0] = v; b[b[:, 1] > 0, 2] *= -1; d[np.where(m)] = i[m]
m = a > 0; a[m].sum(), a[m].mean(), b[m].max(), b[m].min(), b[m].std(), a[m].size, (a[m] * b[m]).any()
m = a[:, 0] > 0; a[m].mean(axis=0), b[m].sum(axis=1).max(), v[i[v > 0]].sum(), np.nonzero(v > 0)[0].max()
c = np.zeros((4, 6)); r = c[1:]; c[:2] = a[:2]; r += 1; c
c = np.empty_like(a); c[:] = 1; c[0] = v; e = np.ones(6, np.float32); e *= v; c, e, np.full(3, s)
k = np.arange(6); n = int(k.sum()); (a[:, k[k % 2 == 0]], np.zeros(n) + s, a if k[1] else b)
np.array([v, v * 2]), np.array([[s, 1], [v[0], 2]]), np.asarray(a) is a, np.array(a) is a
np.asarray(a)[0] = 1; np.array(b)[0] = 1; np.ascontiguousarray(b.T)[0] = 2; b.astype("f", copy=False)[1] = 3
np.sum([a, b], axis=0), np.mean([v[0], v[1]]), np.take(TABLE, i), np.asarray(TABLE)[i], TABLE * v
np.r_[0, v, v[0]], np.c_[v, i], np.mgrid[:4, :6][0] * a, np.linspace(0, s, 5), np.arange(0, s, 0.1)
isinstance(a, np.ndarray), isinstance(s, float), np.isscalar(v[0]), a.dtype == np.float32, len(a), d.dtype
np.linalg.norm(a), np.linalg.norm(i), np.linalg.solve(a @ a.T + np.eye(4), b), np.einsum("ij,j", a, d)
np.fft.fft(v), np.fft.irfft(np.fft.rfft(d)), np.fft.fft2(a), np.fft.fftshift(v), np.fft.fftfreq(6, s)
np.roll(a, 1, 0), np.pad(a, 1), np.pad(v, (1, 2), "wrap"), np.tile(v, 2), np.repeat(v, 2), np.diff(a)
np.concatenate([v, d]), np.stack([v, i], 1), np.append(v, 1.0), np.vstack((a, v)), np.meshgrid(v, i)
np.interp(v, TABLE, d), np.cov(a), np.median(a, 0), np.percentile(v, 30.0), np.gradient(a, s), np.cumsum(u)
np.histogram(v, 3, (-2, 2)), np.bincount(i, v, 6), np.searchsorted(TABLE, v), np.argsort(v), np.outer(v, i)
np.bincount(u, minlength=256), np.concatenate((a, b), 1, casting="same_kind"), np.dot(a, d.astype("f"), b[:, 0].copy()), np.unravel_index(i, shape=(2, 3))
np.allclose(a, b), np.round(a, 1), np.triu(a), np.diag(v), np.trace(a), np.average(a, 1, v * v)
np.apply_along_axis(np.cumsum, 0, a), np.broadcast_arrays(a, v), np.take_along_axis(v, i, 0), sum(v)
np.lib.stride_tricks.as_strided(v, (4, 3), (4, 4)).sum(1), np.lib.stride_tricks.sliding_window_view(v, 2)
w = np.lib.stride_tricks.sliding_window_view(a, (2, 3)); w[::2, ::-2] + 0, w[1, 2, 0, 1], w[..., 0] * 1
TABLE[i], TABLE[v.argmax()], looked_up(i), TABLE[v > 0].sum()
c = TABLE.copy(); c[1:] = v[1:]; c[0] = v[3]; e = TABLE * 2; e += v; c, e
mean([v[0], v[1]]), r_[v, 1], linalg.norm([v[0], s]), np.zeros(6, like=v) + v, np.append([], v), np.diff(v, prepend=0)
max(s, 1) * v, min(s, 1.0), max(v[0], v[1], -9), min([v[0], v[2]]), max(v), min(i), max(v[v < 0]), max(2, 3), min(u[0], 9)
c = np.log(v - v[0]); e = np.log(v - v.max() + 0.9); max(e), min(e), max(c[1], e[1]), np.median(e[v < 1]), e[v > -1].argmax(), np.nanmean(e[v > 0])
hasattr(s, "shape"), hasattr(v[0], "__len__"), hasattr(v, "shape"), getattr(s, "ndim", 7), isinstance(s, Iterable), isinstance(v, Iterable)
np.ones(int(np.ceil(3 * s))), np.exp(-s), np.round(s, 1) * v, np.float32(2) * s, np.sqrt(s) > 1, type(np.allclose(a, b)) is bool
c = v[v > 0]; c.sum() / len(c), c[0], c[-2], c.argmax(), c.argmin(), c @ d[v > 0], np.ptp(c), np.where(v > 0)[0][-1], np.average(c, weights=d[v > 0])
np.median(a[a > 0]), np.median(i[v > 0]), np.percentile(b[a[:, 0] > 0], [10, 50]), np.nanmax(v[v < 0]), np.nansum(a[a > 0]), a[a[:, 0] > 0].argmin()
c = a[a > 0]; c[c > 1] = 1; c[c < 0.5] *= 2; c[c > 0.7].sum(), c.ravel().mean(), a[a[:, 0] > 0].flatten().max()
a if s > 1 else b, TABLES[0][i]
a.shape = 24; c = b.T + 1; c.reshape(-1)[0] = 0; c + 0
scipy.special.erf(a), scipy.special.expit(d), scipy.special.softmax(a, axis=1), scipy.special.logsumexp(a)
"""
# NumPy raises for these, and so must jit.
WRONG = """
i += 0.5
u + 300
v += a
a[9]
v[i + 6]
a.reshape(5, 5)
a.diagonal()[0] = 1
np.broadcast_to(v, (2, 6))[0] = 1
v[v > 100].max()
v[v > 0] = d[v > -100]
a[v > 0] = 1
v[v > 0][5]
v[v > 100].argmax()
max(v[v > 100])
1 / (s - s)
"""
# What is not one program, and words that the error must have.
REFUSED = {
    "a if a.sum() > 0 else b": "mg.cond",
    "a + np.random.rand(4, 6)": "np.random.rand",
    "a + np.random.default_rng(0).normal()": "np.random.default_rng",
    "scipy.ndimage.median_filter(a, 3)": "scipy.ndimage.median_filter",
    "scipy.special.j0(a)": "j0",
    "np.roots(v)": "np.roots",
    "np.unique(i)": "size=",
    "a[a > 0]": "np.where",
    "np.sort(a[a > 0])": "x[mask]",
    "v[: i[0]]": "mg.dynamic_slice",
    "float(a.sum())": "float",
    "a.tolist()": "tolist",
    "TABLE[0] = v[0]": "as an argument",
    "{s: 1}": "static=",
    "np.add(TABLE, v, out=TABLE)": "as an argument",
    "mg.cond(v[0] > 0, lambda: a.fill(0), lambda: None)": "operand",
}
TABLE = np.linspace(-2, 2, 6, dtype=np.float32)
TABLES = [TABLE]


def looked_up(indices, table=TABLE):
    return table[indices] * TABLE[indices]


def program(text):
    *steps, last = text.split("; ")
    try:
        compile(last, "", "eval")
        last = f"return {last}"
    except SyntaxError:
        pass
    names = dict(globals())
    source = f"def f(a, b, v, d, i, u, z, s):\n    {'; '.join([*steps, last])}"
    exec(compile(source, "idiom.py", "exec"), names)
    return names["f"]


def arguments(seed):
    rng = np.random.default_rng(seed)
    a, b = rng.normal(size=(2, 4, 6)).astype(np.float32)
    v, d = rng.permutation(TABLE) + np.float32(seed / 7), rng.uniform(0.5, 2, 6)
    a[:2, 0] = 1, -1
    i, u = rng.permutation(6).astype(np.int32), rng.integers(0, 256, 6, np.uint8)
    return [a, b, v, d, i, u, (v + 1j * d).astype(np.complex64), 0.75 + seed]


@pytest.mark.parametrize("text", TRACED.strip().splitlines())
def test_equals_numpy(text, device):
    function = program(text)
    jitted = mg.jit(function, device=device, precision=precision_for(device), whole=True)
    assert_as_numpy(jitted, function, device)


def assert_as_numpy(jitted, function, device):
    for seed in range(2):
        ours, theirs = arguments(seed), arguments(seed)
        found = flatten((jitted(*ours), ours))
        with np.errstate(all="ignore"):
            expected = flatten((function(*theirs), theirs))
        assert found[1] == expected[1]
        for place, (x, y) in enumerate(zip(found[0], expected[0], strict=True)):
            if isinstance(y, np.ndarray | np.inexact | float):
                y = as_computed(y, like=x, device=device)
                assert type(x) is type(y), place
                rtol = 2e-3 if np.asarray(y).dtype == np.float16 else 1e-4
                np.testing.assert_allclose(x, y, rtol, 1e-5, strict=True, err_msg=f"at {place}")
            else:
                assert x == y, place


@pytest.mark.parametrize("text", WRONG.strip().splitlines())
def test_raises_as_numpy_does(text, device):
    function, given = program(text), arguments(0)
    with pytest.raises((TypeError, ValueError, LookupError, ArithmeticError)) as expected:
        function(*arguments(0))
    kind = next(kind for kind in expected.type.__mro__ if kind.__module__ == "builtins")
    with pytest.raises(kind):
        mg.jit(function, device=device, precision=precision_for(device))(*given)
    np.testing.assert_equal(given, arguments(0))


@pytest.mark.parametrize("text", REFUSED)
def test_refusal_names_the_call_and_the_line(text):
    with pytest.raises(mg.TraceError) as error:
        mg.jit(program(text), whole=True)(*arguments(0))
    assert REFUSED[text] in str(error.value)
    assert "idiom.py:" in str(error.value)


@pytest.mark.filterwarnings("ignore::mpsgraph.HostWarning")
@pytest.mark.parametrize("text", [t for t in REFUSED if "random.rand" not in t and "mg." not in t])
def test_what_is_not_one_program_equals_numpy(text):
    ours, theirs = program(text), program(text)
    ours.__globals__["TABLE"], theirs.__globals__["TABLE"] = TABLE.copy(), TABLE.copy()
    assert_as_numpy(mg.jit(ours, device="cpu"), theirs, "cpu")
    np.testing.assert_array_equal(ours.__globals__["TABLE"], theirs.__globals__["TABLE"])
