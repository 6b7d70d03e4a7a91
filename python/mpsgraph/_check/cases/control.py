"""Branches and loops, against the same code in plain Python."""

import numpy as np

import mpsgraph as mg

from ..._base.trees import flatten, unflatten
from . import case, refusal, sample, torch, torch_case


class Plain:
    """jax.lax's definitions."""

    @staticmethod
    def cond(pred, true_fun, false_fun, *operands):
        return true_fun(*operands) if pred else false_fun(*operands)

    @staticmethod
    def while_loop(cond_fun, body_fun, value):
        while cond_fun(value):
            value = body_fun(value)
        return value

    @staticmethod
    def fori_loop(lower, upper, body_fun, value):
        for i in range(int(lower), int(upper)):
            value = body_fun(i, value)
        return value

    @staticmethod
    def scan(f, carry, xs=None, length=None, reverse=False):
        leaves, structure = flatten(xs)
        rows = [None] * (len(leaves[0]) if leaves else length)
        for i in range(len(rows))[:: -1 if reverse else 1]:
            carry, y = f(carry, unflatten(structure, [leaf[i] for leaf in leaves]))
            rows[i], outputs = flatten(y)
        return carry, unflatten(outputs, [stacked(column) for column in zip(*rows, strict=True)])


def stacked(rows):
    return np.stack(rows) if isinstance(rows[0], np.ndarray | np.generic) else torch.stack(rows)


def same(label, function, *inputs, **options):
    case(label, lambda *xs: function(mg, *xs), lambda *xs: function(Plain, *xs), *inputs, **options)


def branches(lax, p, a, b):
    out = lax.cond(
        p, lambda v: {"x": v @ b, "n": v.sum()}, lambda v: {"n": v.max(), "x": v[:, :2]}, a
    )
    return [out["x"], out["n"]]


def collatz(lax, n):
    def step(state):
        n, count = state
        return lax.cond(n % 2 == 0, lambda: n // 2, lambda: 3 * n + 1), count + 1

    return lax.while_loop(lambda state: state[0] != 1, step, (n, 0))


def nested(lax, a):
    return lax.fori_loop(0, 3, lambda i, v: lax.fori_loop(0, i + 1, lambda j, u: u + a[j], v), a[0])


a, b = sample((3, 4)), sample((4, 2))
for flag in [True, False]:
    p = np.array(flag)
    same(f"cond-{flag}", branches, p, a, b, atol=1e-5)
    same(
        f"cond-passes-values-{flag}",
        lambda lax, p, a: lax.cond(p, lambda: (a, a), lambda: (-a, a)),
        p,
        a,
    )
    same(
        f"cond-empty-{flag}",
        lambda lax, p, a: lax.cond(p, lambda: a + 1, lambda: a),
        p,
        sample((0, 2)),
    )
    same(
        f"cond-constant-{flag}", lambda lax, a, f=flag: lax.cond(f, lambda: a * 2, lambda: a - 1), a
    )
same(
    "cond-skips-a-fault",
    lambda lax, i, a: lax.cond(i < 3, lambda: a[i], lambda: a[0]),
    np.array(7),
    a,
)
same("while-collatz", collatz, np.array(27))
same("while-never-runs", collatz, np.array(1))
same(
    "while-swaps-carries",
    lambda lax, a: lax.fori_loop(0, 5, lambda i, s: (s[1], s[0] + s[1]), (a, a * 2)),
    a,
)
same("fori-nested", nested, a)
same(
    "fori-over-an-extent",
    lambda lax, a: lax.fori_loop(0, a.shape[0], lambda i, s: s + a[i].sum(), 0),
    a,
)
same(
    "fori-tensor-bounds",
    lambda lax, n, a: lax.fori_loop(1, n, lambda i, v: v * 0.5 + 1, a),
    np.array(4),
    a,
)
same(
    "fori-sizes-inside",
    lambda lax, a: lax.fori_loop(0, 2, lambda i, v: v.reshape(-1)[::-1].reshape(a.shape), a),
    a,
)
same(
    "fori-of-constants",
    lambda lax, a: a + lax.fori_loop(0, 5, lambda i, s: s + i, 0),
    sample(2, int),
)


def differentiated(label, function, *inputs):
    torch_case(
        f"gradient-{label}",
        lambda *xs: function(mg, mg, *xs),
        lambda *xs: function(Plain, torch, *xs),
        *inputs,
        order=2,
    )


def guarded_root(lax, xp, v):
    return lax.cond(v.sum() > 0, lambda: xp.sqrt(v) * v, lambda: v * v * v)


def recurrence(lax, xp, xs, weights):
    def step(i, h):
        return lax.cond(xs[i, 0] > 0, xp.tanh, xp.sin, h @ weights + xs[i])

    return lax.fori_loop(0, xs.shape[0], step, xs[0] * 0)


differentiated("cond-true", guarded_root, sample(3, low=1))
differentiated("cond-hides-nan", guarded_root, sample(3, high=-1))
differentiated("fori", recurrence, a, sample((4, 4), low=-0.5, high=0.5))

yes = np.array(True)
refusal(
    "cond-shapes",
    lambda p, v: mg.cond(p, lambda: v, lambda: v[0]),
    yes,
    a,
    error=ValueError,
    match="cond.*same shapes",
)
refusal(
    "cond-structure",
    lambda p, v: mg.cond(p, lambda: v, lambda: (v, v)),
    yes,
    a,
    error=TypeError,
    match="same structure",
)
refusal(
    "cond-predicate",
    lambda v: mg.cond(v > 0, lambda: v, lambda: v),
    a,
    error=ValueError,
    match="bool scalar",
)
refusal(
    "while-changes-type",
    lambda v: mg.while_loop(lambda u: u.any(), lambda u: u > 0, v),
    a,
    error=TypeError,
    match="while_loop.*keep",
)
refusal(
    "while-gradient",
    lambda v: mg.gradients(mg.while_loop(lambda u: u.sum() < 9, mg.exp, v), [v]),
    a,
    error=ValueError,
    match="while_loop.*no gradient",
)
refusal(
    "loop-fault",
    lambda v: mg.fori_loop(0, 10**9, lambda i, s: s + v[i], v[0]),
    a,
    error=IndexError,
    match="out of range",
    at_run=True,
)
refusal(
    "branch-fault",
    lambda i, v: mg.cond(i > 0, lambda: v[i], lambda: v[0]),
    np.array(7),
    a,
    error=IndexError,
    match="out of range",
    at_run=True,
)
refusal(
    "loop-carried-size",
    lambda v: mg.fori_loop(0, 2, lambda i, s: s + v[:i].sum(), 0.0),
    a,
    error=ValueError,
    match="changes in a loop",
    at_run=True,
)
