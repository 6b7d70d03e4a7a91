"""Norms, inverses, determinants and factors, against NumPy and PyTorch."""

import numpy as np
from numpy.linalg import LinAlgError

import mpsgraph as mg

from . import EDGE_SHAPES, refusal, same, sample, torch, torch_case

x = sample((3, 4, 5))
for dtype in ["float32", "complex64", "int32"]:
    same(
        f"norm-{dtype}",
        lambda xp, t: [
            *(xp.linalg.norm(t, p, 1) for p in (None, 0, 1, 2, 3, -1, np.inf, -np.inf)),
            *(xp.linalg.norm(t, p, (2, 0)) for p in (None, "fro", 1, -1, np.inf, -np.inf)),
            *(xp.linalg.norm(t, p, (2, 0), True) for p in (2, -2, "nuc")),
            *(xp.linalg.norm(t), xp.linalg.norm(t, keepdims=True), xp.linalg.norm(t[0], 1)),
            *(
                xp.linalg.vector_norm(t, axis=(0, 1), ord=1),
                xp.linalg.matrix_norm(t, keepdims=True),
            ),
        ],
        sample((3, 4, 5), dtype),
        dynamic=dtype == "float32",
    )
for shape in EDGE_SHAPES:
    same(f"norm-{shape}", lambda xp, t: xp.linalg.norm(t), sample(shape), any_rank=True)
same("norm-float16", lambda xp, t: xp.linalg.norm(t, axis=0), sample((9, 2), "float16"))


def well_conditioned(shape, dtype):
    """The large elements are off the diagonal, so that elimination has to swap rows."""
    n = shape[-1]
    return (sample(shape, dtype, -1, 1) / max(n, 1) ** 0.5 + 1.5 * np.roll(np.eye(n), 1, 0)).astype(
        dtype
    )


def factored(xp, a, b):
    la = xp.linalg
    positive = a @ a.mT.conj()
    return [
        *(la.inv(a), la.solve(a, b), la.det(a), *la.slogdet(a)),
        *(la.cholesky(positive), la.cholesky(positive, upper=True), la.matrix_power(a, -2)),
    ]


def factored_in_torch(a, b):
    return factored(torch, a, b)


for dtype, shapes in [
    ("float32", [(1, 1), (2, 2, 2), (3, 3), (2, 1, 2, 5, 5), (2, 20, 20), (0, 3, 3), (0, 0)]),
    ("complex64", [(3, 3), (9, 9)]),
]:
    for shape in shapes:
        inputs = well_conditioned(shape, dtype), sample((*shape[:-1], 2), dtype)
        same(f"linalg-{dtype}-{shape}", factored, *inputs, rtol=2e-5, atol=1e-5)
for dtype, n, order in [
    ("float32", 2, 2),
    ("float32", 4, 2),
    ("float32", 8, 1),
    ("complex64", 4, 1),
]:
    torch_case(
        f"linalg-gradients-{dtype}-{n}",
        lambda a, b: factored(mg, a, b),
        factored_in_torch,
        *(well_conditioned((n, n), dtype), sample(n, dtype)),
        order=order,
        rtol=1e-4,
        atol=1e-4,
        dynamic=False,
    )
same(
    "determinants-of-singular-matrices",
    lambda xp, t: [xp.linalg.det(t), *xp.linalg.slogdet(t), xp.linalg.det(t[:3, :3])],
    np.float32([[1, 2, 3, 4], [2, 4, 6, 8], [0, 0, 1, 1], [0, 0, 5, 1]]),
)
same(
    "matrix-chains",
    lambda xp, t, n: [
        *(xp.linalg.matrix_power(n, p) for p in (0, 1, 6)),
        xp.linalg.multi_dot([t[0], t[1].T, t[2]]),
        xp.linalg.multi_dot([t[0, :, 0], t[1], t[2, 0]]),
        *(xp.linalg.trace(t), xp.linalg.diagonal(t, offset=1)),
    ],
    x / 3,
    sample((2, 3, 3), "int32"),
)
torch_case(
    "norm-gradients",
    lambda t: [mg.linalg.norm(t, p, 1) for p in (1, 2, 3, np.inf)] + [mg.linalg.norm(t * 0)],
    lambda t: [t.norm(p, 1) for p in (1, 2, 3, np.inf)] + [(t * 0).norm()],
    x,
)

torch_case(
    "norm-gradients-at-zeros",
    lambda t: [mg.linalg.vector_norm(t, ord=p, axis=1) for p in (0.5, 1, 1.5, 2, 3)],
    lambda t: [torch.linalg.vector_norm(t, p, 1) for p in (0.5, 1, 1.5, 2, 3)],
    np.float32([[0, 0, 0], [0, 1, -2]]),
)
for dtype in ["float32", "complex64"]:
    torch_case(
        f"norm-second-gradients-{dtype}",
        lambda t: [mg.linalg.norm(t, p, 1) for p in (2, 3)],
        lambda t: [torch.linalg.norm(t, p, 1) for p in (2, 3)],
        sample((2, 3), dtype),
        order=2 if dtype == "float32" else 1,
    )
    # The squares of these overflow or underflow, and the norms and their gradients do not.
    torch_case(
        f"norm-extremes-{dtype}",
        lambda t: [mg.linalg.norm(t, p, 1) for p in (2, 4, -2)],
        lambda t: [torch.linalg.norm(t, p, 1) for p in (2, 4, -2)],
        sample((4, 3), dtype) * np.float32([[1e37], [1e20], [1e-25], [1e-36]]),
        atol=0,
    )

refusal("inv-not-square", mg.linalg.inv, x, error=LinAlgError, match="square")
refusal("det-of-a-vector", mg.linalg.det, x[0, 0], error=LinAlgError, match="square")
singular = np.float32([[1, 2], [2, 4]])
refusal("inv-singular", mg.linalg.inv, singular, error=LinAlgError, match="singular", at_run=True)
refusal(
    "cholesky-indefinite",
    mg.linalg.cholesky,
    -singular,
    error=LinAlgError,
    match="definite",
    at_run=True,
)
