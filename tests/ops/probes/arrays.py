"""NumPy's functions of whole arrays, against NumPy in its widest float."""

import numpy as np
import scipy.special
import torch

from . import MATRIX, VECTOR, like_numpy, like_torch
from .operands import Operand, positive, tame, with_nan

SQUARE, CUBE, IMAGE = (3, 3), (2, 2, 2), (1, 1, 2, 4)
HOLED, SORTED = Operand(MATRIX, with_nan), Operand(VECTOR, np.sort)
# Their products would leave the type's range on the way, in one order or another.
FACTORS = Operand(MATRIX, styles=("plain", "near one", "zeros", "ties"))
PLACES = np.array([[3, 0], [1, 1]])


def increasing(x):
    """Strictly, and in any type."""
    if x.dtype.kind == "i":
        return np.sort(x) + np.arange(x.size)
    return (abs(x).max(initial=0) or 1) / 4 * (np.arange(x.size) - 2.25 + 0.5 * (x > 0))


def rows(f, x):
    return f(x, 1)


def two(f, x, y):
    return f(x, y)


def listing(f, x, y):
    return f([x, y])


def after(assign):
    """For a function that changes its first operand."""

    def call(f, x, *others):
        x = x.copy()
        assign(f, x, *others)
        return x

    return call


like_numpy("sum mean cumsum diff", rows, kinds="fci")
like_numpy("var std", rows, kinds="fci")
like_numpy("prod cumprod nanprod nancumprod", rows, FACTORS, kinds="fc")
like_numpy("nansum nanmean nanvar nanstd nancumsum", rows, HOLED, kinds="fi")
like_numpy("nanmedian", rows, HOLED, kinds="fi", picks=True)
like_numpy("median ptp", rows, kinds="fi", picks=True)
like_numpy("mean", lambda f, x: f(x, 1, where=np.array([True, False, True, True])), kinds="fc")
like_numpy("cumulative_sum", lambda f, x: f(x, axis=1, include_initial=True), kinds="fi")
like_numpy("cumulative_prod", lambda f, x: f(x, axis=1), FACTORS)
like_numpy(
    "average", lambda f, x, w: f(x, 1, w), MATRIX, Operand(MATRIX, positive), normwise_gradient=True
)
like_numpy("cov", kinds="fci")
like_numpy("corrcoef", kinds="fci", normwise_gradient=True)
like_numpy("cov", lambda f, x: f(x, aweights=np.array([0.1, 1, 2, 0.7])), kinds="fi")
like_numpy("logsumexp", rows, theirs=scipy.special.logsumexp)
like_numpy("quantile", lambda f, x: f(x, [0.1, 0.5, 1], 1), kinds="fi", picks=True)
like_numpy("percentile", lambda f, x: f(x, 30, method="hazen"), picks=True)
like_numpy("nanquantile", lambda f, x: f(x, 0.7, 1), HOLED, picks=True)
like_numpy(
    "nanpercentile", lambda f, x: f(x, 50, 1, method="higher"), HOLED, kinds="fi", picks=True
)
like_numpy("ediff1d trapezoid gradient", kinds="fci")
like_numpy("trapezoid", two, tame(*VECTOR), SORTED, kinds="fi")
like_numpy("gradient", two, VECTOR, Operand(VECTOR, increasing), kinds="fi")
like_numpy("unwrap", lambda f, x: f(x * 0.9, period=4.0), tame(*MATRIX))
like_numpy("unwrap", lambda f, x: f(x, period=10), kinds="i")
like_numpy("polyval", two, tame(3), VECTOR, kinds="fc")
like_numpy("vander", lambda f, x: f(x, 3), VECTOR)
like_numpy("linspace", lambda f, a, b: f(a, b, 5), (2,), (2,), kinds="fci")
like_numpy(
    "geomspace", lambda f, a, b: f(a, b, 4), *[Operand((2,), positive, ("offset", "near one"))] * 2
)
like_numpy("logspace", lambda f, a, b: f(a, b, 4), tame(2), tame(2))


def interp(x, xp, fp):
    """NumPy's computes in float64."""
    at = np.clip(np.searchsorted(xp, x, "right"), 1, len(xp) - 1)
    x = np.clip(x, xp[0], xp[-1])
    return (fp[at - 1] * (xp[at] - x) + fp[at] * (x - xp[at - 1])) / (xp[at] - xp[at - 1])


like_numpy(
    "interp",
    lambda f, *xs: f(*xs),
    (3,),
    Operand((4,), increasing),
    (4,),
    theirs=interp,
    kinds="fi",
)

like_numpy("matmul dot linalg.matmul", two, MATRIX, tame(4, 2), kinds="fci")
like_numpy("inner vdot vecdot kron outer", two, MATRIX, tame(*MATRIX), kinds="fc")
like_numpy("tensordot", two, MATRIX, tame(*MATRIX), kinds="fc")
like_numpy("matvec", two, MATRIX, tame(4), theirs=np.matmul)
like_numpy("vecmat", two, (2,), tame(*MATRIX), theirs=np.matmul)
like_numpy("cross linalg.cross", two, (2, 3), tame(2, 3), kinds="fc")
like_numpy("trace linalg.trace", kinds="fci")
like_numpy("einsum", lambda f, x, y: f("ij,ik->k", x, y), MATRIX, tame(2, 2), kinds="fci")
like_numpy("einsum", lambda f, x, y: f("ij,ij,j->i", x, y, y[0]), MATRIX, tame(*MATRIX))
like_numpy("convolve correlate", lambda f, x, y: f(x, y, "full"), VECTOR, tame(3), kinds="fci")
like_numpy("linalg.multi_dot", lambda f, x, y: f([x, y, y]), (2, 2), tame(2, 2))
like_numpy("linalg.matrix_power", lambda f, x: f(x, 3), tame(2, 2))
like_numpy(
    "stencil",
    two,
    VECTOR,
    tame(3),
    theirs=lambda x, w: np.convolve(x, w[::-1], "same"),
    kinds="fci",
)
like_numpy(
    "sparse_matmul",
    lambda f, v, x: f(v, [0, 0, 1], [1, 0, 0], x, 2),
    tame(3),
    MATRIX,
    theirs=lambda v, rows, columns, x, count: np.stack([v[0] * x[1] + v[1] * x[0], v[2] * x[0]]),
)

SPECTRUM = {"normwise": True, "kinds": "fc"}
like_numpy("fft.fft fft.ifft fft.irfft fft.hfft", lambda f, x: f(x), VECTOR, **SPECTRUM)
like_numpy("fft.rfft fft.ihfft", lambda f, x: f(x, 7, norm="ortho"), VECTOR, normwise=True)
like_numpy("fft.fft2 fft.ifft2 fft.fftn fft.ifftn fft.irfft2 fft.irfftn", **SPECTRUM)
like_numpy("fft.rfft2 fft.rfftn", normwise=True)
like_numpy("fft.fftfreq fft.rfftfreq", lambda f, d: f(7, d), Operand((1,), positive))

EXACT = {"exact": True, "kinds": "fi"}
MOVES = {"exact": True, "kinds": "fci"}
like_numpy("max min argmax argmin any all count_nonzero", rows, **EXACT)
like_numpy("sort", rows, picks=True, **EXACT)
like_numpy("nanmax nanmin nanargmax nanargmin", rows, HOLED, **EXACT)
like_numpy("cummax", rows, theirs=np.maximum.accumulate, **EXACT)
like_numpy("cummin", rows, theirs=np.minimum.accumulate, **EXACT)
like_numpy("argsort", lambda f, x: f(x, stable=True), **EXACT)
like_numpy("partition", lambda f, x: f(x, 2)[:, 2], picks=True, **EXACT)
like_numpy("argpartition", lambda f, x: x[f(x, 2)[2]], VECTOR, picks=True, **EXACT)
like_numpy("lexsort", listing, VECTOR, VECTOR, **EXACT)
like_numpy(
    "top_k",
    lambda f, x: f(x, 2)[0],
    theirs=lambda x, k: [-np.sort(-x)[:, range(k)]],
    picks=True,
    **EXACT,
)
like_numpy("searchsorted", two, SORTED, VECTOR, **EXACT)
like_numpy("digitize", lambda f, x, bins: f(x, bins), VECTOR, SORTED, wide=float, **EXACT)
like_numpy("isin", two, VECTOR, (12,), **EXACT)


def cut(function):
    """NumPy's function, with our `size=`."""

    def call(*operands, size):
        found = np.asarray(function(*operands))
        return np.pad(found.ravel(), (0, size))[:size]

    return call


for name in ["unique", "flatnonzero", "nonzero"]:
    like_numpy(name, lambda f, x: f(x, size=6), VECTOR, theirs=cut(getattr(np, name)), **EXACT)
like_numpy("argwhere", lambda f, x: f(x, size=6).ravel(), VECTOR, theirs=cut(np.argwhere), **EXACT)
for name in ["compress", "extract"]:
    like_numpy(name, lambda f, x: f(x > 0, x, size=6), VECTOR, theirs=cut(np.extract), **EXACT)

EDGES = [-1e20, -0.7, 0.1, 0.7, 1_700_000_010, 1e30]
like_numpy("histogram", lambda f, x: f(x, EDGES)[0], **EXACT)
like_numpy("histogram", lambda f, x: f(x, 4)[0], Operand(MATRIX, styles=("past 2**24",)), kinds="i")
like_numpy("histogram_bin_edges", lambda f, x: f(x, 3), Operand(VECTOR, increasing), kinds="fi")
like_numpy("histogram2d", lambda f, x, y: f(x, y, [EDGES] * 2)[0], VECTOR, VECTOR, gradient=False)
like_numpy("histogramdd", lambda f, x: f(x, [EDGES] * 2)[0], (4, 2), gradient=False)
like_numpy(
    "bincount",
    lambda f, w: f([0, 2, 0, 0, 1, 2], w, size=3),
    VECTOR,
    theirs=cut(np.bincount),
    wide=float,
    kinds="fi",
)

for mode in ["mean", "median", "linear_ramp"]:
    like_numpy("pad", lambda f, x, mode=mode: f(x, 3, mode), VECTOR, picks=mode == "median")
like_numpy("pad", lambda f, x: f(x, 2, "reflect", reflect_type="odd"), VECTOR, kinds="fi")
like_numpy("pad", lambda f, x: f(x, 1, constant_values=7), **MOVES)

like_numpy(
    "asarray array copy zeros_like ones_like ravel transpose matrix_transpose squeeze flip flipud "
    "fliplr rot90 atleast_1d atleast_2d atleast_3d diagonal diag diagflat tril triu unstack "
    "fft.fftshift fft.ifftshift linalg.diagonal",
    **MOVES,
)
like_numpy("expand_dims roll delete", rows, **MOVES)
like_numpy("repeat tile split array_split hsplit vsplit", lambda f, x: f(x, 2), **MOVES)
like_numpy("dsplit", lambda f, x: f(x, 2), CUBE, **MOVES)
like_numpy("reshape resize", lambda f, x: f(x, (4, 2)), **MOVES)
like_numpy("broadcast_to", lambda f, x: f(x, (2, *x.shape)), **MOVES)
like_numpy("moveaxis swapaxes", lambda f, x: f(x, 0, 1), **MOVES)
like_numpy("full", lambda f, x: f((2, 6), x), VECTOR, **MOVES)
like_numpy("full_like", lambda f, x: f(x, x[1]), VECTOR, **MOVES)
like_numpy("append broadcast_arrays meshgrid", two, (3,), (3,), **MOVES)
like_numpy(
    "concatenate stack hstack vstack dstack column_stack block", listing, (3,), (3,), **MOVES
)
like_numpy("insert", lambda f, x, y: f(x, 1, y), (3,), (3,), **MOVES)
like_numpy("choose", lambda f, x, y: f([0, 1, 1], [x, y]), (3,), (3,), **MOVES)
like_numpy("take take_along_axis", lambda f, x: f(x, PLACES, 1), **MOVES)
like_numpy("put", after(lambda f, x, y: f(x, [1, 5], y)), VECTOR, (2,), **MOVES)
like_numpy("put_along_axis", after(lambda f, x, y: f(x, PLACES, y, 1)), MATRIX, (2, 1), **MOVES)
like_numpy("place putmask", after(lambda f, x, y: f(x, x > 0, y)), VECTOR, (2,), **EXACT)
like_numpy("fill_diagonal", after(lambda f, x, y: f(x, y)), MATRIX, (2,), **MOVES)


def added_at(x, key, values):
    np.add.at(x, key, values)
    return x


def written(x, y, start):
    x[start[0] : start[0] + len(y)] = y
    return x


def blocks(x, shape, order, result):
    return x.reshape(shape).transpose(order).reshape(result)


for name, call, theirs, *operands in [
    ("sliding_window_view", lambda f, x: f(x, 3, 1), np.lib.stride_tricks.sliding_window_view),
    ("band_part", lambda f, x: f(x, 0, 1), lambda x, low, high: np.tril(np.triu(x, -low), high)),
    ("gather_nd", lambda f, x: f(x, PLACES[:, ::-1]), lambda x, at: x[tuple(at.T)]),
    ("dynamic_slice", lambda f, x: f(x, [2], [3]), lambda x, at, size: x[[2, 3, 4]], VECTOR),
    ("dynamic_update_slice", lambda f, x, y: f(x, y, [1]), written, VECTOR, (2,)),
    (
        "space_to_depth",
        lambda f, x: f(x, 2),
        lambda x, n: blocks(x, (2, 2, 2), (0, 2, 1), (1, 4, 1, 2)),
        IMAGE,
    ),
    (
        "depth_to_space",
        lambda f, x: f(x, 2),
        lambda x, n: blocks(x, (2, 2, 2), (0, 2, 1), IMAGE),
        (1, 4, 1, 2),
    ),
    (
        "space_to_batch",
        lambda f, x: f(x, 2),
        lambda x, n: blocks(x, (2, 2, 2), (0, 2, 1), (4, 1, 1, 2)),
        IMAGE,
    ),
    (
        "batch_to_space",
        lambda f, x: f(x, 2),
        lambda x, n: blocks(x, (2, 2, 2), (0, 2, 1), IMAGE),
        (4, 1, 1, 2),
    ),
]:
    like_numpy(name, call, *operands, theirs=theirs, **MOVES)
like_numpy(
    "scatter",
    lambda f, x, y: f(x, PLACES.ravel(), y, combine="add"),
    VECTOR,
    (4,),
    theirs=lambda x, at, y, combine: added_at(x, at, y),
    kinds="fci",
)
like_numpy(
    "scatter_nd",
    lambda f, x, y: f(x, PLACES.reshape(4, 1), y, combine="add"),
    VECTOR,
    (4,),
    theirs=lambda x, at, y, combine: added_at(x, at[:, 0], y),
    kinds="fci",
)

for order in [2, 1, 3, 0.5, np.inf]:
    like_numpy("linalg.vector_norm", lambda f, x, p=order: f(x, axis=1, ord=p), gradient=order >= 1)
like_numpy("linalg.norm linalg.matrix_norm", kinds="fc")


def regular(x):
    """As badly scaled as `x`, with singular values that are apart and not near zero."""
    size = abs(x).max(initial=0) or 1
    return x / 16 + size * np.eye(*x.shape[-2:]) * 0.5 ** np.arange(x.shape[-1])


def definite(x):
    return regular((x + x.conj().swapaxes(-1, -2)) / 2)


def hermitian(x):
    return (x + x.mT.conj()) / 2


REGULAR, TALL = Operand(SQUARE, regular), Operand((3, 2), regular)
DEFINITE = Operand(SQUARE, definite)
FACTORED = {"normwise": True, "kinds": "fc"}
like_torch("linalg.inv linalg.det linalg.slogdet", lambda f, a: f(a), REGULAR, **FACTORED)
like_torch("linalg.cond", lambda f, a: f(a), REGULAR, empty=False, **FACTORED)
like_torch("linalg.tensorinv", lambda f, a: f(a, 1), REGULAR, **FACTORED)
like_torch("linalg.solve linalg.tensorsolve", two, REGULAR, (3,), **FACTORED)
like_torch("linalg.cholesky linalg.eigvalsh", lambda f, a: f(hermitian(a)), DEFINITE, **FACTORED)
like_torch("linalg.svdvals linalg.pinv linalg.qr", lambda f, a: f(a), TALL, **FACTORED)
like_torch("linalg.matrix_rank", lambda f, a: f(a), TALL, **FACTORED)
like_torch("linalg.svd", lambda f, a: [abs(y) for y in f(a, False)], TALL, **FACTORED)
like_torch("linalg.eigh", lambda f, a: [abs(y) for y in f(hermitian(a))], DEFINITE, **FACTORED)
like_torch("linalg.eigvals", lambda f, a: abs(f(a)).max(), REGULAR, **FACTORED)
like_torch("linalg.eig", lambda f, a: [abs(y).sum() for y in f(a)], REGULAR, **FACTORED)
like_torch(
    "linalg.lstsq",
    lambda f, a, b: f(a, b)[0],
    TALL,
    (3, 1),
    theirs=lambda a, b: [torch.linalg.pinv(a) @ b],
    **FACTORED,
)
like_torch(
    "linalg.solve_triangular",
    two,
    REGULAR,
    (3, 1),
    theirs=lambda a, b: torch.linalg.solve_triangular(a, b, upper=True),
    **FACTORED,
)
like_torch(
    "polyfit",
    lambda f, x, y: f(x, y, 1),
    Operand(VECTOR, increasing, ("plain",)),
    VECTOR,
    theirs=lambda x, y, degree: torch.linalg.pinv(torch.stack([x, x * 0 + 1], 1)) @ y,
    normwise=True,
    empty=False,
)
