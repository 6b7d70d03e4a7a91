"""The functions of `mpsgraph.linalg`: products here, and the rest from the files beside it."""

from __future__ import annotations

import itertools
import operator
import string
from collections.abc import Sequence

from numpy.linalg import LinAlgError

from ..._base.types import DTypeLike
from ..._graph.promotion import as_tensor, promote
from ..._graph.tensor import Tensor, TensorLike
from .. import contraction, creation, diagonals, products, shapes
from .._compose import checked, finished, is_known, operand
from ..products import matmul, outer, tensordot, vecdot
from ..shapes import matrix_transpose
from .factors import (
    EighResult,
    EigResult,
    QRResult,
    SlogdetResult,
    SVDResult,
    cholesky,
    det,
    eig,
    eigh,
    eigvals,
    eigvalsh,
    inv,
    qr,
    slogdet,
    solve,
    solve_triangular,
    square,
    svd,
    svdvals,
    tensorinv,
    tensorsolve,
)
from .least_squares import lstsq, matrix_rank, pinv
from .norms import cond, matrix_norm, norm, vector_norm

__all__ = [
    "EigResult",
    "EighResult",
    "LinAlgError",
    "QRResult",
    "SVDResult",
    "SlogdetResult",
    "cholesky",
    "cond",
    "cross",
    "det",
    "diagonal",
    "eig",
    "eigh",
    "eigvals",
    "eigvalsh",
    "inv",
    "lstsq",
    "matmul",
    "matrix_norm",
    "matrix_power",
    "matrix_rank",
    "matrix_transpose",
    "multi_dot",
    "norm",
    "outer",
    "pinv",
    "qr",
    "slogdet",
    "solve",
    "solve_triangular",
    "svd",
    "svdvals",
    "tensordot",
    "tensorinv",
    "tensorsolve",
    "trace",
    "vecdot",
    "vector_norm",
]


def cross(x1: TensorLike, x2: TensorLike, /, *, axis: int = -1, name: str | None = None) -> Tensor:
    """The cross product of the vectors along an axis."""
    return products.cross(x1, x2, axis=axis, name=name)


def diagonal(x: TensorLike, /, *, offset: int = 0, name: str | None = None) -> Tensor:
    """A diagonal of each matrix."""
    return diagonals.diagonal(x, offset, -2, -1, name=name)


def trace(
    x: TensorLike, /, *, offset: int = 0, dtype: DTypeLike | None = None, name: str | None = None
) -> Tensor:
    """The sum of a diagonal of each matrix."""
    return diagonals.trace(x, offset, -2, -1, dtype, name=name)


def matrix_power(a: TensorLike, n: int, *, name: str | None = None) -> Tensor:
    """The matrix multiplied by itself `n` times; its inverse, for a negative `n`."""
    x = square("matrix_power", as_tensor(a))
    if not is_known(n):
        raise TypeError("matrix_power: the exponent must be a known integer")
    if (n := operator.index(n)) == 0:
        return shapes.broadcast_to(creation.eye(x.shape[-1], dtype=x.dtype), x.shape, name=name)
    result = x = inv(x) if n < 0 else x
    for bit in f"{abs(n):b}"[1:]:
        result = result @ result @ x if bit == "1" else result @ result
    return finished(result, name)


def multi_dot(arrays: Sequence[TensorLike], *, name: str | None = None) -> Tensor:
    """The product of a chain of matrices, in a cheap order. The ends may be vectors."""
    chain, letters = promote(*map(as_tensor, arrays)), string.ascii_letters
    if not 2 <= len(chain) < len(letters):
        raise ValueError(f"multi_dot: takes from 2 to {len(letters) - 1} operands")
    for i, (left, right) in enumerate(itertools.pairwise(list(chain))):
        message = f"multi_dot: shapes {left.shape} and {right.shape} do not chain"
        differ = operand(left.shape[-1]) != operand(right.shape[0])
        chain[i] = checked(left, differ, ValueError, message)
    terms = [letters[i : i + 2] for i in range(len(chain))]
    terms[0], terms[-1] = terms[0][2 - chain[0].ndim :], terms[-1][: chain[-1].ndim]
    return contraction.einsum(",".join(terms), *chain, name=name)
