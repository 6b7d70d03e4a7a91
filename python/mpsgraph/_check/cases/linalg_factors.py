"""Factorisations and least squares, against NumPy, SciPy and PyTorch.

Libraries differ in the signs and phases of vectors, so the cases compare what does not.
"""

from functools import partial

import numpy as np
from numpy.linalg import LinAlgError

import mpsgraph as mg

from . import case, refusal, same, sample, scipy, torch, torch_case

CLOSE = {"rtol": 2e-5, "atol": 2e-5}


def adjoint(a):
    return a.mT.conj()


def with_singular_values(shape, values, dtype="float32"):
    """Matrices that are random but for their singular values."""
    u, _, vh = np.linalg.svd(sample(shape, dtype).astype(np.result_type(dtype, float)), False)
    return (u * values @ vh).astype(dtype)


def spread(shape, dtype="float32"):
    """Its singular values are apart, so that each vector is well defined."""
    return with_singular_values(shape, np.linspace(2, 0.5, min(shape[-2:])), dtype)


def hermitian(shape, dtype="float32"):
    u = with_singular_values(shape, 1, dtype)
    return (u * np.linspace(-1, 2.2, shape[-1]) @ adjoint(u)).astype(dtype)


def gradient_case(name, function, *inputs, order=1):
    ours, theirs = partial(function, mg), partial(function, torch)
    torch_case(name, ours, theirs, *inputs, order=order, rtol=3e-4, atol=3e-4, dynamic=False)


def reduced_factors(xp, a):
    (q, r), (u, s, vh) = xp.linalg.qr(a), xp.linalg.svd(a, full_matrices=False)
    return [abs(q), abs(r), q @ r, abs(u), s, abs(vh), u @ vh, xp.linalg.pinv(a)]


def all_factors(xp, a):
    la = xp.linalg
    (q, r), (u, s, vh), (packed, tau) = la.qr(a, "complete"), la.svd(a), la.qr(a, "raw")
    return [
        *reduced_factors(xp, a),
        *(q @ r, adjoint(q) @ q, abs(r), abs(la.qr(a, "r")), abs(packed), abs(tau)),
        *(abs(adjoint(u) @ a @ adjoint(vh)), adjoint(u) @ u, vh @ adjoint(vh), s, la.svdvals(a)),
        *(la.svd(a, compute_uv=False), la.norm(a, "nuc", (-2, -1))),
    ]


for dtype, shapes in [
    ("float32", [(2, 5, 3), (3, 5), (1, 1), (12, 12), (0, 3), (3, 0), (0, 2, 2)]),
    ("complex64", [(4, 3), (2, 3, 4)]),
]:
    for shape in shapes:
        same(f"linalg-factors-{dtype}-{shape}", all_factors, spread(shape, dtype), **CLOSE)
for dtype, shape, order in [
    ("float32", (2, 4, 3), 1),
    ("float32", (2, 3), 2),
    ("complex64", (3, 2), 1),
    ("complex64", (2, 3), 1),
]:
    label = f"linalg-factors-gradients-{dtype}-{shape}"
    gradient_case(label, reduced_factors, spread(shape, dtype), order=order)
gradient_case(
    "linalg-gradients-of-some-factors",
    lambda xp, a: [abs(xp.linalg.svd(a).U[:, :2]), abs(xp.linalg.svd(a.T).Vh[:1])],
    spread((4, 2)),
)
gradient_case(
    "linalg-gradients-of-singular-values",
    lambda xp, a: [xp.linalg.norm(a, "nuc"), xp.linalg.norm(a, -2), xp.linalg.cond(a)],
    spread((3, 2)),
)
gradient_case(
    "linalg-gradients-at-repeated-values",
    lambda xp, a: [
        xp.linalg.svd(a).S.sum() + xp.linalg.eigh(a).eigenvalues.sum() + xp.linalg.pinv(a)
    ],
    np.eye(3, dtype=np.float32),
)


def hermitian_factors(xp, a):
    values, vectors = xp.linalg.eigh(a)
    return [values, abs(vectors), vectors * values[..., None, :] ** 2 @ adjoint(vectors)]


def from_triangles(xp, a):
    la, lower = xp.linalg, xp.tril(a)
    u, s, vh = la.svd(lower, hermitian=True)
    return [
        *hermitian_factors(xp, lower),
        *(la.eigvalsh(xp.triu(a), "U"), abs(la.eigh(xp.triu(a), UPLO="U").eigenvectors)),
        *(s, u * s[..., None, :] @ vh, la.svd(lower, compute_uv=False, hermitian=True)),
        *(la.pinv(lower, hermitian=True), la.matrix_rank(lower, hermitian=True)),
    ]


def eigenpairs(xp, a):
    """In an order of their own, and complex even where NumPy finds that all are real."""
    values, vectors = xp.linalg.eig(a)
    order = xp.argsort(values.real + values.imag / 7, -1)
    alone = xp.linalg.eigvals(a) + 0j
    return [
        *(values[order] + 0j, abs(vectors[:, order]), (alone * alone).sum()),
        vectors * values**2 @ xp.linalg.inv(vectors + 0j),
    ]


for dtype, shape in [("float32", (2, 4, 4)), ("float32", (0, 0)), ("complex64", (3, 3))]:
    same(f"eigh-{dtype}-{shape}", from_triangles, hermitian(shape, dtype), **CLOSE)
for label, matrix in {
    "real": spread((5, 5)),
    "symmetric": hermitian((3, 3)),
    "complex": spread((3, 3), "complex64"),
    "empty": spread((0, 0)),
}.items():
    same(f"eig-{label}", eigenpairs, matrix, **CLOSE)
for dtype, order in [("float32", 2), ("complex64", 1)]:
    gradient_case(
        f"eigh-gradients-{dtype}", hermitian_factors, hermitian((3, 3), dtype), order=order
    )
    gradient_case(f"eig-gradients-{dtype}", eigenpairs, spread((3, 3), dtype))


def triangular_solutions(solve, a, b):
    options = [(0, False, False), (0, True, False), ("T", True, True), ("C", False, False)]
    return [solve(a, side, *chosen) for chosen in options for side in (b, b[:, 0])]


for dtype, n in [("float32", 3), ("float32", 11), ("complex64", 9)]:
    case(
        f"solve-triangular-{dtype}-{n}",
        partial(triangular_solutions, mg.linalg.solve_triangular),
        partial(triangular_solutions, scipy.linalg.solve_triangular),
        sample((n, n), dtype) / n + 2 * np.eye(n, dtype=dtype),
        sample((n, 2), dtype),
        **CLOSE,
    )
for dtype, batches in [("float32", [(2, 1), (3,)]), ("complex64", [(), (2,)])]:
    torch_case(
        f"linalg-broadcast-systems-{dtype}",
        lambda a, b: [
            mg.linalg.solve(a, b),
            mg.linalg.solve_triangular(a, b),
            mg.linalg.solve_triangular(a, b, lower=True, unit_diagonal=True),
        ],
        lambda a, b: [
            torch.linalg.solve(a, b),
            torch.linalg.solve_triangular(a, b, upper=True),
            torch.linalg.solve_triangular(a, b, upper=False, unitriangular=True),
        ],
        sample((*batches[0], 4, 4), dtype) / 4 + 2 * np.eye(4, dtype=dtype),
        sample((*batches[1], 4, 2), dtype),
        **CLOSE,
    )
same(
    "tensorsolve-and-tensorinv",
    lambda xp, a, b: [
        *(xp.linalg.tensorsolve(a, b), xp.linalg.tensorinv(a), xp.linalg.tensorinv(a.T, 1)),
        xp.linalg.tensorsolve(xp.moveaxis(a, 2, 0), b, axes=[0]),
    ],
    spread((6, 6)).reshape(2, 3, 6),
    sample((2, 3)),
    **CLOSE,
)

for dtype, shape, sides in [
    *(("float32", (7, 3), sides) for sides in [(7,), (7, 2), (7, 0)]),
    *(("float32", shape, shape[:1]) for shape in [(3, 3), (2, 5), (0, 2), (2, 0)]),
    ("complex64", (5, 2), (5, 2)),
]:
    same(
        f"lstsq-{dtype}-{shape}-{sides}",
        lambda xp, a, b: xp.linalg.lstsq(a, b),
        *(spread(shape, dtype), sample(sides, dtype)),
        **CLOSE,
    )
for dtype, shape in [("float32", (2, 5, 2)), ("complex64", (2, 3))]:
    gradient_case(
        f"lstsq-gradients-{dtype}",
        lambda xp, a, b: xp.linalg.lstsq(a, b)[0],
        *(spread(shape, dtype), sample((*shape[:-1], 3), dtype)),
    )
# The last column is the sum of the others, exactly.
dependent = np.float32([[1, 2, 3], [4, 5, 9], [7, 8, 15], [2, -1, 1], [3, 3, 6]])
same(
    "linalg-dependent-columns",
    lambda xp, a, b: [
        *(xp.linalg.lstsq(a, b)[::2]),
        *(xp.linalg.pinv(a), xp.linalg.matrix_rank(a), xp.linalg.matrix_rank(a * 0)),
    ],
    *(dependent, sample(5)),
    **CLOSE,
)
same(
    "linalg-cutoffs",
    lambda xp, a, b: [
        *(xp.linalg.matrix_rank(a, [0.05, 0.5]), xp.linalg.matrix_rank(a, rtol=0.02)),
        *(
            xp.linalg.pinv(a, [0.02, 0.2]),
            xp.linalg.pinv(a, rtol=0.2),
            *xp.linalg.lstsq(a[0], b, 0.02)[::2],
        ),
        *(xp.linalg.matrix_rank(b), xp.linalg.lstsq(a[0], b, -1)[2]),
    ],
    *(with_singular_values((2, 4, 3), [2, 0.2, 0.01]), sample(4)),
    rtol=1e-4,
    atol=1e-4,
)
same(
    "cond",
    lambda xp, a, singular: [
        *(xp.linalg.cond(a, p) for p in (None, 2, -2, 1, -1, np.inf, "fro", "nuc")),
        *(xp.linalg.cond(singular, p) for p in (None, 1)),
    ],
    *(spread((2, 3, 3)), np.float32([[[1, 0], [0, 0]], [[0, 0], [0, 0]]])),
    **CLOSE,
)


def fits(xp, x, y, w):
    return [
        *(xp.polyfit(x, y[:, 0], 2), xp.polyfit(x, y, 0), *xp.polyfit(x, y, 1, full=True)),
        *(*xp.polyfit(x, y[:, 0], 2, w=w, cov=True), *xp.polyfit(x, y, 1, w=w, cov="unscaled")),
    ]


same("polyfit", fits, sample(9), sample((9, 2)), sample(9, low=0.5, high=2), **CLOSE)

# Multiplying by the inverse would leave a residual of the condition number times these errors.
ill_conditioned = with_singular_values((40, 40), np.logspace(0, -6, 40))
case(
    "solve-leaves-a-small-residual",
    lambda a, b: a @ mg.linalg.solve(a, b),
    lambda a, b: b,
    *(ill_conditioned, ill_conditioned @ sample(40)),
    rtol=0,
    atol=1e-6,
)
same(
    "det-without-cancellation",
    lambda xp, a: xp.linalg.det(a),
    np.eye(3, dtype=np.float32) + 10000,
    rtol=1e-3,
)
same(
    "det-without-overflow-on-the-way",
    lambda xp, a: [xp.linalg.det(a), xp.linalg.slogdet(a[:2, :2] * 1e5).logabsdet],
    np.diag(np.float32([1e30, 1e30, 1e-30, -1e-30])),
    rtol=2e-5,
)


def cofactors(a):
    n = a.shape[-1]
    minors = [np.delete(np.delete(a, i, -2), j, -1) for i, j in np.ndindex(n, n)]
    signs = (-1) ** np.add.outer(range(n), range(n))
    return (np.stack(list(map(np.linalg.det, minors)), -1).reshape(a.shape) * signs).astype(a.dtype)


# Of rank 2 with and without a zero pivot, of rank 1, nilpotent, and regular.
singular = np.float32(
    [
        *([[1, 2, 3], [2, 4, 6], [0, 1, 5]], [[0.1, 0.2, 0.3], [0.4, 0.5, 0.6], [0.7, 0.8, 0.9]]),
        *(np.ones((3, 3)), np.eye(3, k=1), np.eye(3) + 1),
    ]
)
for label, matrices in {
    "singular": singular,
    "complex": singular * np.complex64([1j, 1, 1 - 1j]),
    "nearly-singular": singular[1],
    "zero": np.zeros((1, 1), np.float32),
}.items():
    case(
        f"det-gradient-{label}",
        lambda a: mg.gradients(mg.linalg.det(a).real.sum(), [a]),
        lambda a: [cofactors(a).conj()],
        matrices,
        **CLOSE,
    )

spoilt = np.float32([[[1, 0], [np.nan, 1]], [[2, 0], [0, 4]]])
same(
    "linalg-nan-stays-in-its-matrix",
    lambda xp, a: [
        xp.isnan(xp.linalg.inv(a)).any((1, 2)),
        xp.isnan(xp.linalg.cholesky(a)).any((1, 2)),
        *(xp.isnan(xp.linalg.solve(a, a)).any((1, 2)), xp.linalg.det(a)),
    ],
    spoilt,
)
same("det-of-nan", lambda xp, a: xp.linalg.det(a), np.diag(np.float32([1, np.nan, 1])))

x = sample((3, 4))
for label, function, matrix, match in [
    ("solve-singular", lambda a: mg.linalg.solve(a, a), singular[0], "singular"),
    (
        "solve-triangular-singular",
        lambda a: mg.linalg.solve_triangular(a, a),
        singular[3],
        "singular",
    ),
    ("svd-of-nan", mg.linalg.svd, spoilt, "NaN"),
    ("eigh-of-nan", mg.linalg.eigh, spoilt, "NaN"),
    ("eig-of-infinity", mg.linalg.eig, np.full((3, 3), np.inf, np.float32), "infs"),
    ("pinv-of-nan", mg.linalg.pinv, spoilt, "NaN"),
    ("lstsq-of-nan", lambda a: mg.linalg.lstsq(a, a)[0], spoilt[0], "NaN"),
    ("lstsq-residuals-of-low-rank", lambda a: mg.linalg.lstsq(a, a)[1], dependent, "depend"),
    (
        "gradient-by-a-completed-basis",
        lambda a: mg.gradients(mg.linalg.svd(a).Vh.sum(), [a]),
        *(x, "not unique"),
    ),
    (
        "gradient-by-a-phase",
        lambda a: mg.gradients(mg.linalg.eigh(a).eigenvectors.imag.sum(), [a]),
        *(hermitian((3, 3), "complex64"), "phase"),
    ),
]:
    refusal(label, function, matrix, error=LinAlgError, match=match, at_run=True)
for label, function, match in [
    ("eigh-not-square", mg.linalg.eigh, "square"),
    ("solve-not-square", lambda a: mg.linalg.solve(a, a), "square"),
    ("svd-of-a-vector", lambda a: mg.linalg.svd(a[0]), "2 axes"),
    ("lstsq-of-unequal-sides", lambda a: mg.linalg.lstsq(a, a.T), "rows"),
    ("cond-of-nothing", lambda a: mg.linalg.cond(a[:0]), "empty"),
]:
    refusal(label, function, x, error=LinAlgError, match=match)
refusal("qr-mode", lambda a: mg.linalg.qr(a, "full"), x, error=ValueError, match="mode")
refusal("polyfit-lengths", lambda a: mg.polyfit(a[0], a, 1), x, error=TypeError, match="equally")
