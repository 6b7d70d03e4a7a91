"""The factorisations that are timed, written once over a library's `linalg`."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
ORDER = 500


def general(dtype: str, shape: tuple[int, ...] = (ORDER, ORDER)) -> Array:
    """Far enough from singular for float32 to solve with it."""
    values = np.random.default_rng(0).standard_normal(shape) / shape[-1] ** 0.5
    return (values + 2.5 * np.eye(shape[-1])).astype(dtype)


def definite(dtype: str, shape: tuple[int, ...] = (ORDER, ORDER)) -> Array:
    a = general("float64", shape)
    return (a @ a.mT).astype(dtype)


@dataclass(frozen=True)
class Factorisation:
    """`invariants` of its results are the same in every library, whatever the vectors' signs."""

    function: Callable[[Any, Any], Any]
    matrix: Callable[..., Array] = general
    invariants: Callable[..., list[Array]] = lambda *results: list(results)


def _eig_invariants(values: Array, vectors: Array) -> list[Array]:
    return [np.sort(np.abs(values)), vectors * values @ np.linalg.inv(vectors)]


FACTORISATIONS = {
    "solve": Factorisation(lambda ops, a: ops.linalg.solve(a, a[..., :1, :].mT)),
    "inv": Factorisation(lambda ops, a: ops.linalg.inv(a)),
    "slogdet": Factorisation(lambda ops, a: tuple(ops.linalg.slogdet(a))),
    "cholesky": Factorisation(lambda ops, a: ops.linalg.cholesky(a), definite),
    "qr": Factorisation(
        lambda ops, a: tuple(ops.linalg.qr(a)), invariants=lambda q, r: [q @ r, np.abs(r)]
    ),
    "svd": Factorisation(
        lambda ops, a: tuple(ops.linalg.svd(a)), invariants=lambda u, s, vh: [s, u * s @ vh]
    ),
    "eigh": Factorisation(
        lambda ops, a: tuple(ops.linalg.eigh(a)), definite, lambda w, v: [w, v * w @ v.T]
    ),
    "eig": Factorisation(lambda ops, a: tuple(ops.linalg.eig(a)), invariants=_eig_invariants),
}
