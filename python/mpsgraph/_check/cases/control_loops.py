"""Counted loops, their gradients and their writes in place, against plain Python and PyTorch."""

import numpy as np

import mpsgraph as mg

from . import case, refusal, sample, torch, torch_case
from .control import Plain, same


def running(lax, xs, weights, reverse):
    def step(carry, x):
        total = carry["total"] * weights + x["value"]
        count = carry["count"] + x["flag"]
        return {"count": count, "total": total}, (total.sum(), None, [count > 3, x["value"]])

    start = {"total": weights * 0, "count": 0}
    last, (sums, _, rows) = lax.scan(
        step, start, {"value": xs, "flag": xs[:, 0] > 0}, None, reverse
    )
    return [last["total"], last["count"], sums, *rows]


# A GPU runs one turn, a few, whole blocks of turns, and blocks with some left over.
for steps in [1, 5, 64, 67]:
    for reverse in [False, True]:
        same(
            f"scan-{steps}-steps-{'backward' if reverse else 'forward'}",
            lambda lax, *inputs, reverse=reverse: running(lax, *inputs, reverse),
            sample((steps, 3)),
            sample(3, low=-0.5, high=0.5),
            atol=1e-5,
        )

table = sample((6, 4))
same(
    "scan-without-xs",
    lambda lax, a: list(lax.scan(lambda c, _: (c[::-1] * 0.5 + 1, c), a, length=a.shape[0])),
    table,
)
same("scan-without-a-carry", lambda lax, a: lax.scan(lambda c, x: (c, x * x), None, a)[1], table)
same(
    "scan-swaps-and-keeps-carries",
    lambda lax, a: list(
        lax.scan(lambda c, x: ((c[1], c[0] + x * c[2], c[2]), None), (a[0], a[1], a[2]), a)[0]
    ),
    sample((41, 2)),
    atol=1e-5,
)
same(
    "scan-of-odd-bytes",
    lambda lax, a: list(lax.scan(lambda c, x: (c ^ x, c), a[0], a)),
    sample((35, 3), bool),
)
same(
    "scan-of-empty-rows",
    lambda lax, a: list(lax.scan(lambda c, x: (c + x.sum() + 1, x * 2), a.sum(), a)),
    sample((3, 0)),
)
case(
    "scan-of-no-steps",
    lambda a, b: list(mg.scan(lambda c, x: (c + b[c.argmax() + 9], x * c), b[0], a)),
    lambda a, b: [b[0], a],
    sample((0, 4)),
    table,
)
same(
    "while-that-never-runs-hoists-no-fault",
    lambda lax, i, a: lax.while_loop(lambda v: v.sum() > 99, lambda v: v - a.T[i], a[:, 0]),
    np.array(7),
    table,
)
same(
    "while-reads-what-is-hoisted",
    lambda lax, a: lax.while_loop(
        lambda s: s[0] < 4, lambda s: (s[0] + 1, s[1] + (s[2] * 2).T[s[0]], s[2]), (0, a[:, 0], a)
    )[1],
    table,
    atol=1e-5,
)


def written(x, key, value, combine="set"):
    """`x.at[key].set(value)` or `.add(value)`, in any of the three libraries."""
    if isinstance(x, mg.Tensor):
        return getattr(x.at[key], combine)(value)
    if isinstance(x, np.ndarray):
        x = x.copy()
        np.add.at(x, key, value) if combine == "add" else x.__setitem__(key, value)
        return x
    x = x.clone()
    x[key] = x[key] + value if combine == "add" else value
    return x


def window(x, update, row, column):
    if isinstance(x, mg.Tensor):
        return mg.dynamic_update_slice(x, update, (row, column))
    rows, columns = update.shape
    return written(x, (slice(row, row + rows), slice(column, column + columns)), update)


def read_window(x, row, column, rows, columns):
    if isinstance(x, mg.Tensor):
        return mg.dynamic_slice(x, (row, column), (rows, columns))
    return x[row : row + rows, column : column + columns]


def swap_rows(i, x):
    return written(written(x, i, x[i + 7]), i + 7, x[i])


# These are large enough to be written in place.
GRID = (64, 66)
WRITES = {
    "row": lambda i, x: written(x, i + 1, x[i] * 0.5 + x[i + 1]),
    "added-row": lambda i, x: written(x, i // 2, x[-1] * x[i], "add"),
    "column": lambda i, x: written(x, (slice(None), i + 1), x[:, i] * x[:, -1]),
    "element": lambda i, x: written(x, (i, i + 1), x[i, i] * x[0, 1], "add"),
    "fixed-row": lambda i, x: written(x, 2, x[i] * x[2]),
    "window": lambda i, x: window(x, read_window(x, i + 1, i, 2, 3) * x[0, 0], i, 2 * i),
    "two-rows": swap_rows,
    "rows-read-often": lambda i, x: written(x, i, x[i + 1] * x[i + 2] + x[i + 3] * x[i + 1] - x[i]),
}
grid = sample(GRID, low=-1, high=1)
for label, write in WRITES.items():
    torch_case(
        f"loop-writes-{label}",
        lambda x, write=write: mg.fori_loop(0, 3, write, x) + x,
        lambda x, write=write: Plain.fori_loop(0, 3, write, x) + x,
        grid,
    )
torch_case(
    "loop-writes-row-of-16-bits",
    lambda x: mg.fori_loop(0, 3, WRITES["row"], x),
    lambda x: Plain.fori_loop(0, 3, WRITES["row"], x),
    sample((96, 96), np.float16, low=-1, high=1),
)
for dtype in [bool, np.int8, np.float16, np.int64, np.complex64]:
    same(
        f"loop-writes-{np.dtype(dtype)}",
        lambda lax, x: lax.fori_loop(0, 3, swap_rows, x),
        sample((129, 129), dtype),
    )
for dtype in [np.float16, np.complex64]:
    same(
        f"loop-adds-to-{np.dtype(dtype)}",
        lambda lax, x: lax.fori_loop(0, 3, lambda i, v: written(v, i // 2, x[i], "add"), x),
        sample((129, 129), dtype),
    )
same(
    "loop-adds-to-repeated-rows",
    lambda lax, x, at: lax.scan(lambda v, k: (written(v, k, x[:3], "add"), None), x, at)[0],
    grid,
    np.array([[5, 5, 1], [1, 2, -1], [63, 63, 63]]),
    atol=1e-5,
)
same(
    "loop-keeps-what-it-overwrites",
    lambda lax, x: list(lax.fori_loop(0, 3, lambda i, s: (swap_rows(i, s[0]), s[0]), (x, x))),
    grid,
)
same(
    "loop-reads-before-and-after-a-write",
    lambda lax, x: lax.fori_loop(
        0,
        3,
        lambda i, v: written(new := written(v, i, v[9]), 9, new[i] + v[new[i].argmax() % 3]),
        x,
    ),
    grid,
)
same(
    "while-writes-rows",
    lambda lax, x: lax.while_loop(lambda s: s[0] < 4, lambda s: (s[0] + 1, swap_rows(*s)), (0, x))[
        1
    ],
    grid,
)


def sweep(lax, xp, x):
    def row(i, outer):
        return lax.fori_loop(
            1, 3, lambda j, v: written(v, (i, j), xp.sin(v[i - 1, j] + v[i, j - 1])), outer
        )

    return lax.fori_loop(1, 4, row, x * 1)


def layer(lax, xp, xs, weights, bias, reverse=False):
    def step(h, x):
        h = xp.tanh(h @ weights + x + bias)
        return h, h * x

    last, rows = lax.scan(step, xs[0], xs, None, reverse)
    return rows + last


def nested_scans(lax, xp, xs, scale):
    def row(carry, x):
        return lax.scan(lambda c, y: (xp.sin(c * scale + y), c * y), carry, x)

    last, rows = lax.scan(row, scale, xs)
    return rows * last


def branching(lax, xp, xs, scale):
    def step(carry, x):
        carry = lax.cond(x > 0, lambda: xp.sqrt(x) * carry, lambda: xp.cos(carry * scale))
        return carry, carry

    return lax.scan(step, scale, xs)[1]


def unused_carry(lax, xp, x):
    """The second carry has no finite derivative, but the result does not depend on it."""
    return lax.fori_loop(0, 3, lambda i, s: (s[0] * x, s[1] + xp.sqrt(s[0] * 0)), (x, x))[0]


def carried_weights(lax, xp, x, weights):
    return lax.fori_loop(0, 4, lambda i, s: (xp.sin(s[0] @ s[1]), s[1]), (x, weights))[0]


def columns(lax, xp, x):
    return lax.fori_loop(0, 4, lambda i, c: c * x.T[i] + x[i, :64], x[:, 0])


def nested_reads(lax, xp, x):
    def row(i, total):
        return lax.fori_loop(0, 2, lambda j, inner: xp.sin(inner * x[i, j]), total)

    return lax.fori_loop(0, 3, row, x[0, 0])


def differentiated(label, function, *inputs, order=2):
    torch_case(
        f"gradient-{label}",
        lambda *xs: function(mg, mg, *xs),
        lambda *xs: function(Plain, torch, *xs),
        *inputs,
        order=order,
    )


weights, bias = sample((5, 5), low=-0.4, high=0.4), sample((4, 5))
differentiated("scan", layer, sample((3, 4, 5)), weights, bias)
differentiated(
    "scan-long-and-backward", lambda *a: layer(*a, True), sample((37, 4, 5)), weights, bias, order=1
)
differentiated("scan-nested", nested_scans, sample((3, 4)), np.array(0.7, np.float32))
differentiated("scan-of-branches", branching, sample(5), np.array(0.7, np.float32))
differentiated("loop-with-an-unused-carry", unused_carry, sample(3))
differentiated("loop-that-carries-weights", carried_weights, bias, weights)
differentiated("loop-over-columns", columns, grid)
differentiated("loops-that-read-elements", nested_reads, grid)
differentiated("nested-writes", sweep, grid)

for label, function, error, match in [
    ("no-length", lambda a: mg.scan(lambda c, _: (c, c), a), ValueError, "xs or a length"),
    ("lengths", lambda a: mg.scan(lambda c, _: (c, c), a, (a, a.T))[1], ValueError, "number of"),
    ("scalar", lambda a: mg.scan(lambda c, _: (c, c), a, a.sum()), ValueError, "needs an axis"),
    ("negative", lambda a: mg.scan(lambda c, _: (c, c), a, length=-1), ValueError, "negative"),
    ("no-pair", lambda a: mg.scan(lambda c, x: c + x, a, a), TypeError, "pair"),
    ("carry", lambda a: mg.scan(lambda c, x: (x, x), a, a), ValueError, "scan.*keep"),
]:
    refusal(f"scan-{label}", function, table, error=error, match=match)
refusal(
    "scan-fault",
    lambda a, at: mg.scan(lambda c, i: (c + a[i], c), a[0], at)[1],
    table,
    np.array([0, 1, 6] + [2] * 40),
    error=IndexError,
    match="out of range",
    at_run=True,
)
