"""Cases for the ops on arrays, nearly all of which NumPy has."""

from __future__ import annotations

import math
import statistics
from collections.abc import Iterator
from typing import Any

import numpy as np

import mpsgraph as mg

from .cases import (
    ALL,
    FLOAT32,
    INEXACT,
    INTEGERS,
    NUMBERS,
    REALS,
    Case,
    between,
    case,
    exactly,
    named,
    same,
)

MATRIX, ROW, CUBE = (5, 7), (7,), (3, 4, 5)
POSITIVE, UNIT = between(0.2, 4, *MATRIX), between(-0.9, 0.9, *MATRIX)
SPECIAL = exactly([0.0, -0.0, 1.5, -2.5, np.inf, -np.inf, np.nan])
ORDERED = (*REALS, "bool")
erf, _log_gamma = np.vectorize(math.erf), np.vectorize(math.lgamma)
_quantile = np.vectorize(statistics.NormalDist().inv_cdf)


def _elementwise() -> Iterator[Case]:
    yield from named("add multiply", MATRIX, ROW, dtypes=ALL)
    yield from named("subtract", MATRIX, ROW, dtypes=NUMBERS)
    yield from named("divide", MATRIX, between(1, 4, *ROW), dtypes=INEXACT)
    yield from named("floor_divide remainder fmod", MATRIX, between(1, 4, *ROW), dtypes=REALS)
    yield from named("power", POSITIVE, between(0, 4, *ROW), dtypes=NUMBERS)
    yield from named("maximum minimum", MATRIX, ROW, dtypes=ORDERED)
    yield from named("copysign arctan2", MATRIX, ROW)
    yield from named("negative abs sign square", MATRIX, dtypes=NUMBERS)
    yield from named("floor ceil trunc rint arctan arcsinh expm1 exp2", MATRIX)
    yield from named("exp sin cos sinh cosh tanh conjugate real", MATRIX, dtypes=INEXACT)
    yield from named("imag", MATRIX, dtypes=["complex64"])
    yield from named("sqrt log reciprocal", POSITIVE, dtypes=INEXACT)
    yield from named("log2 log10 log1p", POSITIVE)
    yield from named("tan arcsin arccos arctanh", UNIT)
    yield from named("arccosh", between(1.2, 5, *MATRIX))
    yield from named("clip", MATRIX, args=(1, 2), dtypes=REALS)
    yield case("rsqrt", mg.rsqrt, lambda x: x**-0.5, POSITIVE)
    yield case("complex", mg.complex, lambda a, b: a + 1j * b, MATRIX, ROW, dtypes=FLOAT32)
    yield case("erf", mg.erf, erf, MATRIX)
    yield case("erfc", mg.erfc, lambda x: 1 - erf(x), MATRIX)
    yield case("erfinv", mg.erfinv, lambda y: _quantile((y + 1) / 2) / 2**0.5, UNIT)
    yield case("erfcinv", mg.erfcinv, lambda y: -_quantile(y / 2) / 2**0.5, between(0.1, 1.9, 9))
    yield case("gammaln", mg.gammaln, _log_gamma, POSITIVE)
    yield case("polygamma", lambda x: mg.polygamma(1, x), None, POSITIVE)


def _logic() -> Iterator[Case]:
    exact: dict[str, Any] = {"gradient": False}
    yield from named("equal not_equal", MATRIX, ROW, dtypes=ALL, **exact)
    yield from named("less less_equal", MATRIX, ROW, dtypes=ORDERED, **exact)
    yield from named("isnan isinf isfinite signbit", SPECIAL, **exact)
    yield from named("bitwise_and bitwise_or bitwise_xor", MATRIX, ROW, dtypes=(*INTEGERS, "bool"))
    yield from named("invert", MATRIX, dtypes=(*INTEGERS, "bool"))
    yield from named("bitwise_count", MATRIX, dtypes=INTEGERS)
    yield from named("left_shift right_shift", MATRIX, between(0, 7, *ROW), dtypes=INTEGERS)
    yield from named("where", between(0, 1, *MATRIX, dtype="bool"), MATRIX, ROW, dtypes=ALL)
    kinds = ("bool", "uint8", "int32", "int64", "float32", "complex64")
    yield same(
        "astype", lambda _, x: [x.astype(k) for k in kinds], POSITIVE, dtypes=ORDERED, **exact
    )
    yield same("view", lambda _, x: x.view("float32"), between(1e9, 1.1e9, 9), dtypes=["int32"])


def _reductions() -> Iterator[Case]:
    yield from named("sum prod cumsum cumprod", CUBE, args=[1], dtypes=ALL)
    yield from named("max min", CUBE, args=[(0, 2)], dtypes=ORDERED)
    yield from named("mean var", CUBE, args=[(0, 2)], dtypes=INEXACT)
    yield from named("any all argmax argmin", CUBE, args=[1], dtypes=ORDERED, gradient=False)
    yield same("long_sum", lambda xp, x: xp.sum(x), between(0, 0.2, 100_003))
    yield same("empty_sum", lambda xp, x: xp.sum(x, 0), (0, 3), gradient=False)
    yield case("cummax", lambda x: mg.cummax(x, 0), np.maximum.accumulate, MATRIX, dtypes=REALS)
    yield from named("sort", MATRIX, dtypes=ORDERED)
    yield same(
        "argsort", lambda xp, x: xp.argsort(x, stable=True), MATRIX, dtypes=REALS, gradient=False
    )
    yield case(
        "top_k", lambda x: mg.top_k(x, 3)[0], lambda x: np.sort(x)[:, :-4:-1], MATRIX, dtypes=REALS
    )
    edges = exactly([0, 1, 1, 2, 4])
    yield from named("searchsorted", edges, MATRIX, dtypes=REALS, gradient=False)
    sparse = exactly([[0, 1, 0], [2, 0, 3]])
    yield case(
        "nonzero", lambda x: mg.nonzero(x, size=3), np.nonzero, sparse, dtypes=ALL, gradient=False
    )
    yield case(
        "extract",
        lambda x: mg.extract(x, x, size=3),
        lambda x: np.extract(x, x),
        sparse,
        dtypes=ALL,
        gradient=False,
    )


def _shapes() -> Iterator[Case]:
    every: dict[str, Any] = {"dtypes": ALL}
    yield from named("reshape", CUBE, args=[(6, -1)], **every)
    yield from named("transpose", CUBE, args=[(2, 0, 1)], **every)
    yield from named("moveaxis", CUBE, args=[0, 2])
    yield from named("expand_dims squeeze", (3, 1, 4), args=[1])
    yield from named("broadcast_to", (3, 1), args=[(2, 3, 4)], **every)
    yield from named("flip", CUBE, args=[1], **every)
    yield from named("tile", MATRIX, args=[(2, 3)], **every)
    yield from named("tril", MATRIX, args=[1], **every)
    # NumPy 2.0 has no `unstack`.
    yield same("unstack", lambda xp, x: getattr(xp, "unstack", tuple)(x), (2, 3))
    yield same("concatenate", lambda xp, *xs: xp.concatenate(xs, 1), MATRIX, (5, 2), **every)
    yield same("stack", lambda xp, *xs: xp.stack(xs, 1), MATRIX, MATRIX, **every)
    for mode in ("constant", "edge", "reflect", "symmetric", "wrap"):
        dtypes = ALL if mode == "constant" else FLOAT32
        yield same(f"pad_{mode}", lambda xp, x, m=mode: xp.pad(x, (1, 2), m), MATRIX, dtypes=dtypes)
    yield same("rank_8", lambda xp, x: xp.sum(xp.transpose(x) * x, (1, 6)), (2,) * 8)

    def sizes(xp: Any, x: Any) -> Any:
        counted = x + xp.arange(x.shape[1], dtype="int8")
        return counted.reshape(x.shape[1], -1), xp.asarray(xp.shape(x)), xp.ones_like(x)

    yield same("unknown_extents", sizes, MATRIX, dynamic=True)


def _assigned(x: Any, index: Any, values: Any) -> Any:
    x[index] = values
    return x


def _added_at(x: Any, places: Any, values: Any) -> Any:
    np.add.at(x, (np.arange(len(x))[:, None], places), values)
    return x


def _indexing() -> Iterator[Case]:
    rows, columns = exactly([4, 0, -2], "int32"), exactly([1, 6, 1], "int64")
    along, start = between(0, 7, 5, 3, dtype="int32"), exactly(2, "int32")
    yield same("slice", lambda _, x: x[1:, ::-2], MATRIX, dtypes=ALL)
    yield same(
        "assign_slice", lambda _, x, v: _assigned(x, np.s_[1::2], v), MATRIX, ROW, dtypes=ALL
    )
    yield from named("take", MATRIX, rows, args=[0], dtypes=ALL)
    yield from named("take_along_axis", MATRIX, along, args=[1], dtypes=ALL)
    yield same("gather_nd", lambda _, x, i, j: x[i, j], MATRIX, rows, columns, dtypes=ALL)
    yield same(
        "scatter_nd",
        lambda _, x, i, j, v: _assigned(x, (i, j), v),
        *(MATRIX, rows, columns, (3,)),
        dtypes=ALL,
    )
    yield case(
        "scatter_add",
        lambda x, i, v: mg.scatter(x, i, v, combine="add"),
        _added_at,
        *(MATRIX, along, (5, 3)),
        dtypes=NUMBERS,
    )
    yield case(
        "dynamic_slice",
        lambda x, i: mg.dynamic_slice(x, (i, i), (2, 3)),
        lambda x, i: x[i : i + 2, i : i + 3],
        *(MATRIX, start),
    )
    yield case(
        "dynamic_update_slice",
        lambda x, v, i: mg.dynamic_update_slice(x, v, (i, i)),
        lambda x, v, i: _assigned(x, np.s_[i : i + 2, i : i + 3], v),
        *(MATRIX, (2, 3), start),
    )
    yield case("one_hot", lambda i: mg.one_hot(i, 7), lambda i: np.eye(7, dtype=int)[i], along,
               dtypes=["int32"])  # fmt: skip
    yield same("choose", lambda xp, i, a, b: xp.choose(i, [a, b]), between(0, 2, 7, dtype="int32"),
               ROW, ROW)  # fmt: skip
    yield same("ravel_multi_index", lambda xp, i: xp.ravel_multi_index((i, i), (7, 7)), along,
               dtypes=["int32"])  # fmt: skip


def _algebra() -> Iterator[Case]:
    single: dict[str, Any] = {"dtypes": FLOAT32}
    yield from named("matmul", (2, 5, 7), (7, 3), dtypes=NUMBERS)
    yield same("large_matmul", lambda _, a, b: a @ b.T, (67, 259), (131, 259))
    yield same("einsum", lambda xp, a, b: xp.einsum("ijk,kj->ji", a, b), CUBE, (5, 4))
    yield from named("convolve", (9,), (3,))
    yield case("stencil", mg.stencil, lambda x, w: np.correlate(x, w, "same"), (9,), (3,))
    yield case(
        "sparse_matmul",
        lambda v, i, j, x: mg.sparse_matmul(v, i, j, x, 5),
        lambda v, i, j, x: _assigned(np.zeros(MATRIX), (i, j), v) @ x,
        *((3,), exactly([4, 0, 3], "int32"), exactly([1, 6, 1], "int32"), (7, 2)),
    )
    definite = exactly([[4, 1, -1], [1, 3, 0.5], [-1, 0.5, 5]])
    yield from named("linalg.inv linalg.det linalg.slogdet", definite, **single)
    yield from named("linalg.solve", definite, (3, 2), **single)
    yield same("linalg.cholesky", lambda xp, a: xp.linalg.cholesky(a + a.T), definite, **single)
    yield from named("fft.fft fft.ifft fft.fft2 fft.irfft", (4, 9), dtypes=["complex64", "float32"])
    yield from named("fft.rfft", (3, 16), **single)
    yield same("fft.prime_length", lambda xp, x: xp.fft.rfft(x), (2, 37), **single)


def _control() -> Iterator[Case]:
    def branches(x: Any) -> Any:
        return [mg.cond(holds, mg.sin, mg.cos, x) for holds in (x.max() > 0, x.max() < 0)]

    def doubled(x: Any) -> Any:
        return mg.while_loop(lambda y: y.max() < 100, lambda y: y * 2, x)

    yield case("cond", branches, lambda x: [np.sin(x), np.cos(x)], MATRIX)
    yield case("while_loop", doubled, lambda x: x * 64, exactly([1, 2]), gradient=False)
    yield case(
        "fori_loop", lambda x: mg.fori_loop(0, 3, lambda _, y: y * x, x), lambda x: x**4, ROW
    )
    yield case("stop_gradient", lambda x: x * mg.stop_gradient(x), None, ROW)


def cases() -> Iterator[Case]:
    """All of this file's."""
    for family in (_elementwise, _logic, _reductions, _shapes, _indexing, _algebra, _control):
        yield from family()
