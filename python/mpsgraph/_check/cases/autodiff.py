"""Gradients of the core ops, against PyTorch."""

import numpy as np

import mpsgraph as mg

from . import EDGE_SHAPES, refusal, sample, torch, torch_case
from .elementwise import FUNCTIONS


def same(label, function, *inputs, order=2, **options):
    """`function(xp, ...)` with `xp` as mpsgraph and as torch."""
    torch_case(
        f"gradient-{label}",
        lambda *xs: function(mg, *xs),
        lambda *xs: function(torch, *xs),
        *inputs,
        order=order,
        **options,
    )


def named(name, label, *inputs, **options):
    same(f"{name}-{label}", lambda xp, *xs: getattr(xp, name)(*xs), *inputs, **options)


def pair(label, ours, reference, *inputs, order=2, **options):
    torch_case(f"gradient-{label}", ours, reference, *inputs, order=order, **options)


x, row, positive = sample((3, 4)), sample(4, seed=1), sample((3, 1), low=0.5)
z, w = sample((2, 3), "complex64", 0.2, 0.8), sample(3, "complex64", 0.5, 2)

for name, (low, high) in {**FUNCTIONS, "rsqrt": (0.1, 9), "erf": (-2, 2), "erfc": (-2, 2)}.items():
    named(name, "real", sample(7, "float32", low, high))
for name in [*FUNCTIONS, "abs", "square", "negative", "real", "imag", "conj", "angle"]:
    named(name, "complex", z, order=1)
pair("sign-complex", mg.sign, torch.sgn, z, order=1)
for name in ["abs", "sign", "square", "negative", "floor", "ceil", "trunc"]:
    named(name, "real", np.append(row, np.float32(0)))
for name in ["add", "subtract", "multiply", "divide", "remainder", "fmod", "arctan2", "copysign"]:
    named(name, "broadcast", row, positive, order=1 if name == "remainder" else 2)
for name in ["add", "subtract", "multiply", "divide", "pow"]:
    named(name, "complex", z, w, order=1)
named("pow", "broadcast", positive, row)
named("pow", "zeros", np.float32([0, 0, 2, 0]), np.float32([0, 2, 0, 1]), order=1)
named("complex", "parts", row, positive)
for name in ["maximum", "minimum"]:
    named(name, "ties", np.float32([1, 2, 3]), np.float32([[2], [3]]))
named("clip", "bounds", x, np.float32([-1, 0, 1, 2]), positive)
named("where", "broadcast", sample((3, 4), "bool"), row, positive)
same("third-order", lambda xp, a: xp.tanh(a * a).sum(0) / (1 + a**2), x, order=3)
same("shared-input", lambda xp, a: a * a + xp.sin(a) * a, x, any_rank=True)
pair("stop", lambda a: a * mg.stop_gradient(a * a), lambda a: a * (a * a).detach(), x)
same("unused-input", lambda xp, a, b: a * 2, x, row)
for dtype in ["float16", "bfloat16"]:
    same(
        dtype,
        lambda xp, a, b: xp.tanh(a @ b).mean(0),
        sample((3, 4), dtype, -1, 1),
        sample((4, 2), dtype, -1, 1),
        order=1,
    )
for shape in EDGE_SHAPES:
    same(f"edge-{shape}", lambda xp, a: (xp.exp(a) * a).sum(), sample(shape, high=1))

for axis in [None, 0, (0, 1)]:
    same(f"sum-mean-{axis}", lambda xp, a, i=axis: [(a * a).sum(i), (a * a).mean(i)], x)
    pair(
        f"var-std-{axis}",
        lambda a, i=axis: [a.var(i, ddof=1), a.std(i, ddof=1)],
        lambda a, i=axis: [a.var(i), a.std(i)],
        x,
    )
zeros = np.float32([[1, 2, 3], [0, 2, 3], [0, 0, 3], [0, 0, 0]])
same("prod-with-zeros", lambda xp, a: a.prod(1), zeros)
same("amax-ties", lambda xp, a: [xp.amax(a, 1), xp.amin(a, 0)], zeros)
same("complex-reductions", lambda xp, a: [a.sum(0), a.prod(1), a.mean()], z, order=1)

same("movements", lambda xp, a: a.reshape(2, 6).T[1::2, None] ** 2, x, any_rank=True)
same("joins", lambda xp, a, b: xp.stack([xp.concatenate([a, b[None]])] * 2, 1) ** 2, x, row)
same("broadcast", lambda xp, a: xp.broadcast_to(a, (2, 3, 4)) ** 2, positive)
pair("reversed", lambda a: a[::-1, ::-2] ** 2, lambda a: a.flip(0, 1)[:, ::2] ** 2, x)
pair(
    "take",
    lambda a, i: mg.take(a, i, 1) ** 2,
    lambda a, i: a[:, i] ** 2,
    x,
    np.array([[0, 3], [0, -1]]),
)
pair(
    "take_along_axis",
    lambda a, i: mg.take_along_axis(a, i, 1) ** 2,
    lambda a, i: a.gather(1, i) ** 2,
    x,
    sample((3, 6), int, 0, 4),
)
for a, b in [((4,), (4,)), ((3, 4), (4,)), ((2, 3, 4), (4, 2)), ((2, 1, 3, 4), (3, 4, 2))]:
    named("matmul", f"{a}-{b}", sample(a, high=1), sample(b, low=-1, seed=1))
named("matmul", "complex", z, w, order=1)

refusal(
    "gradient-of-argmax",
    lambda a: mg.gradients(a.argmax().astype("float32"), [a]),
    x,
    error=ValueError,
    match="argmax.*no gradient",
)
refusal(
    "gradient-of-an-integer",
    lambda a, i: mg.gradients((a * i).sum(), [i]),
    x,
    sample(4, int),
    error=TypeError,
    match="only float",
)

pair(
    "pad-symmetric",
    lambda a: mg.pad(a, (1, 2), "symmetric") ** 2,
    lambda a: a[[0, 0, 1, 2, 3, 3, 2]] ** 2,
    row,
)
pair(
    "rank8",
    lambda a: mg.sum(a.T * a, (1, 6)),
    lambda a: (a.permute(*range(7, -1, -1)) * a).sum((1, 6)),
    sample((2,) * 8, low=0, high=1),
)
