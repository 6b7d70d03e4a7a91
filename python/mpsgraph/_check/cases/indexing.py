"""Indexing, item assignment, gathers and scatters, against NumPy and PyTorch."""

import numpy as np

import mpsgraph as mg

from . import ALL_DTYPES, case, refusal, same, sample, torch_case

x = sample((3, 4, 5))
pair, column = np.array([2, -3]), np.array([[0], [1], [-1]])
mask = sample((3, 4), "bool")

KEYS = {
    "basic": np.s_[1, -1, (), ..., None, (0, 1, -2), (..., 1, slice(None, None, -2)), 5:, ::-1],
    "new-axes": [np.s_[None, 0, ..., None, 2:], np.s_[:, None, -1, None], np.s_[np.int8(1), 1:3]],
    "one-array": [
        [0, 2, 2],
        [],
        np.s_[:, pair],
        np.s_[..., column],
        np.s_[1, :, pair],
        np.s_[::2, 1, pair],
        np.s_[pair, None, 1:],
        np.s_[:, np.array(1), 1:],
    ],
    "several-arrays": [
        np.s_[pair, pair],
        np.s_[column, pair, pair],
        np.s_[:, column, pair],
        np.s_[column, :, pair],
        np.s_[..., pair, column],
        np.s_[1:, pair, ..., pair],
        np.s_[None, pair, None, pair],
        np.s_[np.array(1), ::2, np.array(-1)],
        np.ix_([0, 1], [3, 3, 0], [1]),
    ],
    "masks": [
        mask,
        x > 0,
        np.s_[:, mask[0]],
        np.s_[mask, 1:3],
        np.s_[1, :, x[0, 0] > 0],
        np.s_[..., x[0] > 0],
        np.s_[[True, False, True], pair],
        True,
        np.s_[:, False],
    ],
}


def assigned(t, key, value):
    t = t.copy()
    t[key] = value
    return t


def distinct_values(key):
    return np.arange(x[key].size, dtype=np.float32).reshape(x[key].shape)


for label, keys in KEYS.items():
    any_rank = label != "masks"
    same(f"get-{label}", lambda xp, t, keys=keys: [t[k] for k in keys], x, any_rank=any_rank)
    same(
        f"set-{label}",
        lambda xp, t, keys=keys: [assigned(t, k, v) for k in keys for v in (7, distinct_values(k))],
        x,
        any_rank=any_rank,
    )


def with_tensors(xp, t, i, j, k):
    keys = [i, (slice(None), j), (i, j), (k, slice(1, None), k), (j, ..., i), (slice(1, 3), k, i)]
    return [t[key] for key in keys] + [assigned(t, key, t[::-1][key]) for key in keys]


for dtype in ALL_DTYPES:
    indices = pair.astype("int8"), column.astype("int32"), np.array(1, "uint64")
    inputs = sample((3, 4, 5), dtype, 0, 99), *indices
    same(f"index-by-tensors-{dtype}", with_tensors, *inputs, dynamic=dtype == "float32")

same(
    "index-by-extents",
    lambda xp, t: [
        t[t.shape[0] - 1, t.shape[0] - 4],
        t[:: t.shape[0] - 4, : t.shape[1] // 2],
        assigned(t, (t.shape[0] - 4, t.shape[0]), 1),
        t[xp.arange(t.shape[0]), :, [0, 1, 4]],
        t[:, xp.arange(4) % 2 == 0],
    ],
    x,
)
same(
    "index-edges",
    lambda xp, a, b, c: [
        *(a[()], a[None], a[...], assigned(a, (), 2), assigned(a, a > -9, 2)),
        *(b[[1, 0], :, 2], b[:, []], assigned(b, ([1], slice(None), [2]), 3)),
        *(c[[1, 0], 0, :, [0, 1], 1:], assigned(c, (..., [2, 0], 1, [0, 3]), [5, 6])),
    ],
    *(sample(shape) for shape in [(), (2, 0, 3), (2, 1, 3, 2, 4)]),
)
same(
    "set-broadcasts-and-casts",
    lambda xp, t, n: [
        assigned(t, 0, t[1:2, 0:1]),
        assigned(t, np.s_[:, pair], t[0, 0]),
        assigned(n, np.s_[1:], t[0, 0, :3] * 9),
        assigned(n, [0, 1], 2.7),
    ],
    x,
    np.arange(4, dtype=np.int16),
)
same(
    "set-by-mask-tensors",
    lambda xp, t, m: [
        assigned(t, t > 0, 0),
        assigned(t, m, t[0, 0]),
        assigned(t, (m, 2), -1),
        assigned(t, (slice(None), m[0]), t[:, :1] * 2),
        assigned(t, (1, slice(None), t[0, 0] > 0), t[0, :, 0]),
        assigned(t, m, distinct_values(mask)),
    ],
    x,
    mask,
)
same("set-by-mask-of-any-rank", lambda xp, t, m: assigned(t, m, 9), x, mask, any_rank=True)
same(
    "last-of-many-assignments-wins",
    lambda xp, t, i: [assigned(t[0, 0], i, xp.arange(3000)), assigned(t, (i % 3, i % 4, i), i)],
    x,
    sample(3000, "int64", 0, 5) * 7 % 5,
)

UFUNCS = {"add": np.add, "multiply": np.multiply, "min": np.minimum, "max": np.maximum}
AT_KEYS = [[0, 2, 0], np.s_[:, [1, 1], [2, 2]], np.s_[1, ::2], mask]


def ufunc_at(ufunc, t, key):
    t = t.copy()
    ufunc.at(t, key, t[::-1][key].copy())
    return t


for dtype in ["float32", "int32", "uint8", "bool"]:
    case(
        f"at-{dtype}",
        lambda t: [getattr(t.at[k], op)(t[::-1][k]) for op in UFUNCS for k in AT_KEYS],
        lambda t: [ufunc_at(ufunc, t, k) for ufunc in UFUNCS.values() for k in AT_KEYS],
        sample((3, 4, 5), dtype),
        dynamic=False,
    )
case(
    "at-with-modes",
    lambda t, i: [
        t.at[i].get(mode="clip"),
        t.at[i, i].set(0, mode="wrap"),
        t.at[[5]].get(mode="wrap"),
    ],
    lambda t, i: [t[i.clip(0, 2)], assigned(t, (i % 3, i % 4), 0), t[[2]]],
    x,
    np.array([-7, 1, 9]),
)


def after(function, t, *arguments):
    t = t.copy()
    function(t, *arguments)
    return t


same(
    "put",
    lambda xp, t, i: [
        after(xp.put_along_axis, t, i, t[:, :2] + 9, 1),
        after(xp.put_along_axis, t, i[:1, :, :1], 5, 1),
        after(xp.put_along_axis, t, i.ravel(), 5, None),
        after(xp.put, t, [0, -1, 7, 0], [1, 2, 3]),
        after(xp.putmask, t, t > 0, [1, 2, 3]),
        after(xp.place, t, t > 0, [1, 2, 3]),
        after(xp.fill_diagonal, t[0], [1, 2, 3]),
        xp.choose(i, [t[:, :2], 1.5, t[0, 0], t[:, 2:]]),
        *xp.unravel_index(i * 7, t.shape),
        xp.ravel_multi_index((i, i - 1), (4, 3), "wrap"),
    ],
    x,
    sample((3, 2, 5), "int64", 0, 4),
)
case(
    "gather_nd-scatter_nd",
    lambda t, i: [mg.gather_nd(t, i[:, [0, 1]]), mg.scatter_nd(t, i[:, [0, 1]], t[0, :3])],
    lambda t, i: [t[tuple(i.T)], assigned(t, tuple(i.T), t[0, :3])],
    x,
    np.array([[0, -1], [2, 1], [0, 3]]),
)


def window(t, starts, sizes):
    wrapped = [int(s) + n if s < 0 else int(s) for s, n in zip(starts, t.shape, strict=True)]
    firsts = np.clip(wrapped, 0, np.subtract(t.shape, sizes))
    return tuple(slice(first, first + size) for first, size in zip(firsts, sizes, strict=True))


SIZES = [(2, 4, 5), (3, 2, 5), (3, 4, 1), (2, 4, 3), (1, 2, 2), (3, 4, 5), (0, 2, 2)]


def moving_windows(t, starts):
    starts = [starts[i] for i in range(3)]
    parts = [mg.dynamic_slice(t, starts, sizes) for sizes in SIZES]
    return parts + [mg.dynamic_update_slice(t, part * part, starts) for part in parts]


def sliced_windows(t, starts):
    keys = [window(t, starts, sizes) for sizes in SIZES]
    copy = t.clone if hasattr(t, "clone") else t.copy
    updated = [copy() for _ in keys]
    for target, key in zip(updated, keys, strict=True):
        target[key] = t[key] * t[key]
    return [t[key] for key in keys] + updated


for starts in [(1, 1, 2), (2**40, -3, -99)]:
    torch_case(f"dynamic_slice-{starts}", moving_windows, sliced_windows, x, np.array(starts))
case(
    "dynamic_slice-at-constants",
    lambda t: moving_windows(t, (1, -2, 9)),
    lambda t: sliced_windows(t, (1, -2, 9)),
    x,
)


def differentiated(t, v):
    keys = [([0, 2], slice(None), [1, 1]), (slice(None), [3, 0]), (1, slice(0, 2)), t[..., 0] > 0]
    results = [t[key] ** 2 for key in keys[:3]]
    for key in keys:
        results.append(t * 1)
        results[-1][key] = v * v
    return results


torch_case("indexing-gradients", differentiated, differentiated, x, sample((), seed=1), order=2)
case(
    "overwritten-values-have-no-gradient",
    lambda t, v: mg.gradients(t.at[[1, 0, 1]].set(v).sum(), [t, v]),
    lambda t, v: [np.array([0, 0, 1], t.dtype), np.array([0, 1, 1], t.dtype)],
    sample(3),
    sample(3, seed=1),
)

for label, function, error, match in [
    ("too-many", lambda t: t[0, 0, 0, 0], IndexError, "too many"),
    ("two-ellipses", lambda t: t[..., 0, ...], IndexError, "one ellipsis"),
    ("float", lambda t: t[1.0], IndexError, "integers"),
    ("list-past-the-end", lambda t: t[:, [0, 4]], IndexError, "index 4 .* axis 1"),
    ("arrays-differ", lambda t: t[[0, 1], [0, 1, 2]], IndexError, "broadcast"),
    ("mask-differs", lambda t: t[mask.T], IndexError, "mask"),
    ("mask-tensor", lambda t: t[t > 0], TypeError, "size="),
    ("set-past-the-end", lambda t: assigned(t, 3, 0), IndexError, "index 3"),
    ("set-wrong-shape", lambda t: assigned(t, 0, t), ValueError, "cannot assign"),
    ("window-too-large", lambda t: mg.dynamic_slice(t, (0, 0, 0), (4, 1, 1)), ValueError, "fit"),
    ("window-starts", lambda t: mg.dynamic_update_slice(t, t, (0,)), ValueError, "per axis"),
]:
    refusal(f"indexing-{label}", function, x, error=error, match=match)
for label, function, error, match in [
    ("get", lambda t, i: t[0, i, i], IndexError, "out of range"),
    ("set", lambda t, i: assigned(t, (i, i), 0), IndexError, "out of range"),
    ("set-scalar", lambda t, i: assigned(t, i[1], 0), IndexError, "out of range"),
    ("mask-count", lambda t, i: assigned(t, t > 0, i), ValueError, "number of values"),
]:
    inputs = x, np.array([0, 4])
    refusal(f"indexing-run-{label}", function, *inputs, error=error, match=match, at_run=True)
