"""Products, einsum, convolutions of vectors and stencils, against NumPy, SciPy and PyTorch."""

import numpy as np

import mpsgraph as mg

from . import F, case, refusal, same, sample, scipy, torch, torch_case


def products(xp, a, b, v):
    return [
        *(xp.dot(a, b), a.dot(v), xp.dot(v, v), xp.dot(v[0], a), xp.dot(a[0], b[0])),
        *(xp.inner(a, a[0]), xp.outer(v, a[0]), xp.vdot(a, a), xp.vecdot(a, v), xp.kron(a[0], b)),
        *(xp.tensordot(a, b, ([2, 0], [1, 0])), xp.tensordot(v, v, 0), xp.tensordot(a, b[0], 1)),
        xp.einsum("bij,bjk,j->ik", a, b, v),
    ]


for dtype in ["float32", "float16", "int32", "uint8", "bool", "complex64"]:
    inputs = (sample(shape, dtype, -1, 2) for shape in [(2, 3, 4), (2, 4, 5), (4,)])
    room = {"atol": 2e-2} if dtype == "float16" else {}
    same(f"products-{dtype}", products, *inputs, dynamic=dtype == "float32", **room)
same("products-empty", products, sample((2, 3, 4))[:, :0], sample((2, 4, 0)), sample(4))
same(
    "cross",
    lambda xp, a, b: [xp.cross(a, b), xp.cross(a.T, b, 0, -1, 0), xp.linalg.cross(a, a[::-1])],
    sample((4, 3)),
    sample(3),
)
case(
    "matvec-vecmat",
    lambda a, v: [mg.matvec(a, v), mg.vecmat(v, a.mT)],
    lambda a, v: [a @ v, v.conj() @ a.mT],
    sample((2, 3, 4), "complex64"),
    sample(4, "complex64"),
)

for subscripts, *shapes in [
    ("ij,jk", (2, 3), (3, 4)),
    ("ba", (2, 3)),
    ("ii", (3, 3)),
    ("iji->ij", (3, 2, 3)),
    ("iii,i->", (3, 3, 3), (3,)),
    ("i,j->ji", (2,), (3,)),
    ("ij,ij->i", (2, 3), (2, 3)),
    (",i", (), (3,)),
    ("...ij,...jk", (2, 1, 3, 4), (5, 4, 2)),
    ("i...,i...->...", (3, 2, 2), (3, 2)),
    ("ij,jk->ik", (2, 1), (3, 4)),
    ("ij,jk->ik", (2, 0), (0, 4)),
    ("bhqd,bhkd->bhqk", (2, 2, 3, 4), (2, 2, 5, 4)),
    ("abcde,ecA->Abd", (2, 1, 3, 2, 4), (4, 3, 2)),
    ("ab, cd, bc, de -> ea", (2, 3), (4, 2), (3, 4), (2, 3)),
]:
    inputs = [sample(shape, low=-1, high=1, seed=i) for i, shape in enumerate(shapes)]
    same(f"einsum-{subscripts}-{shapes}", lambda xp, *ts, s=subscripts: xp.einsum(s, *ts), *inputs)
same("einsum-lists", lambda xp, t: xp.einsum(t, [..., 30], t, [1, 30], [1, ...]), sample((2, 3)))
# Taken from the left, the first product alone would pass the limit on a tensor's size.
case(
    "einsum-chooses-an-order",
    lambda v: mg.einsum("i,j,i,j", v, v, v, v),
    lambda v: (v.astype(float) @ v) ** 2,
    sample(50_000),
)


def differentiated(xp, a, b):
    return [
        *(xp.einsum("ij,kj,ii->k", a, b, a), xp.tensordot(a, b, ([0], [1])), xp.kron(a, b)),
        *(xp.linalg.cross(a[:2], b), xp.outer(a[0], b[1]), xp.vdot(a[0], b[0])),
    ]


def differentiated_in_torch(a, b):
    return differentiated(torch, a, b)


torch_case(
    "products-gradients",
    lambda a, b: differentiated(mg, a, b),
    differentiated_in_torch,
    sample((3, 3)),
    sample((2, 3)),
    order=2,
    dynamic=False,
)

MODES = ["full", "same", "valid"]
for dtype, m, n in [
    *(("float32", *lengths) for lengths in [(9, 4), (4, 9), (3, 8), (4, 4), (1, 1), (90, 40)]),
    *((dtype, 7, 3) for dtype in ["int16", "bool", "complex64"]),
]:
    same(
        f"convolve-{dtype}-{m}-{n}",
        lambda xp, a, v: [f(a, v, mode) for f in (xp.convolve, xp.correlate) for mode in MODES],
        sample(m, dtype, -1, 2),
        sample(n, dtype, -1, 2, seed=1),
        atol=1e-5,
    )
for shape, weights in [((2, 6, 7), (3, 3)), ((2, 9, 8), (6, 5)), ((2, 5, 5, 6), (3, 4, 3))]:
    case(
        f"stencil-{weights}",
        lambda t, w: [mg.stencil(t, w, mode) for mode in MODES],
        lambda t, w: [scipy.signal.correlate(t, w[None], mode, "direct") for mode in MODES],
        sample(shape, low=-1, high=1),
        sample(weights, low=-1, high=1),
        atol=1e-5,
    )


def torch_stencil(t, w):
    return F.conv2d(t[None], w[None, None], padding=1)[0]


torch_case("stencil-gradients", mg.stencil, torch_stencil, sample((4, 5)), sample((3, 3)))


def densely(values, rows, columns, dense):
    matrix = values.new_zeros(4, 3).index_put((rows, columns), values, accumulate=True)
    return [matrix @ dense, matrix @ dense[:, 0], matrix @ dense * 0]


torch_case(
    "sparse_matmul",
    lambda v, i, j, d: [
        *(mg.sparse_matmul(v, i, j, dense, 4) for dense in (d, d[:, 0])),
        mg.sparse_matmul(v[:0], i[:0], j[:0], d, 4),
    ],
    densely,
    *(sample(5), np.array([0, 3, 3, 1, 3]), np.array([2, 0, 1, 1, 0]), sample((3, 2))),
)

for label, function, error, match in [
    ("dot-extents", lambda t: mg.dot(t, t), ValueError, "must be equal"),
    ("tensordot-extents", lambda t: mg.tensordot(t, t.T), ValueError, "must be equal"),
    ("vecdot-does-not-broadcast", lambda t: mg.vecdot(t, t[:, :1]), ValueError, "must be equal"),
    ("cross-extent", lambda t: mg.cross(t, t), ValueError, "2 or 3"),
    ("einsum-extents", lambda t: mg.einsum("ij,jk", t, t), ValueError, "'j' is both 4 and 2"),
    ("einsum-rank", lambda t: mg.einsum("i", t), ValueError, "do not suit"),
    ("einsum-count", lambda t: mg.einsum("ij,jk", t), ValueError, "2 operands"),
    ("einsum-result", lambda t: mg.einsum("ij->k", t), ValueError, "result"),
    ("einsum-character", lambda t: mg.einsum("i1", t), ValueError, "letters"),
    ("convolve-empty", lambda t: mg.convolve(t[0], []), ValueError, "empty"),
    ("sparse-row", lambda t: mg.sparse_matmul([1], [3], [0], t, 3), IndexError, "index 3"),
]:
    refusal(label, function, sample((2, 4)), error=error, match=match)

for label, weights in {
    "nan": [1, np.nan, 1, 2],
    "infinities": [np.inf, 1, np.inf, -np.inf, 2],
    "long": [np.inf, *range(30), np.nan],
}.items():
    same(
        f"convolve-with-{label}",
        lambda xp, t, w: [
            *(xp.convolve(t, w, mode) for mode in ("full", "same", "valid")),
            *(xp.correlate(w, t, "same"), xp.convolve(-t, w), xp.convolve(t[1:] - 2, w)),
        ],
        np.arange(1, 35, dtype=np.float32),
        np.float32(weights),
    )
case(
    "cross-of-2-and-3-with-infinity",
    mg.cross,
    lambda a, b: np.stack([a[1] * b[2], -a[0] * b[2], a[0] * b[1] - a[1] * b[0]]),
    np.float32([np.inf, 2]),
    np.float32([1, 2, 3]),
    dynamic=False,
)


def past_float16(xp, a, b):
    return [xp.cross(a, b + 300), xp.einsum("i,j->j", a * 100, b), xp.polyval(a * 128, b - 1)]


case(
    "products-past-float16-on-the-way",
    lambda a, b: past_float16(mg, a, b),
    lambda a, b: [y.astype(a.dtype) for y in past_float16(np, a.astype(float), b.astype(float))],
    np.float16([300, 300, 300]),
    np.float16([0.25, 0.5, 0]),
    widen=False,
    dynamic=False,
)
