"""What a case should give, by NumPy, SciPy or PyTorch."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from .cases import Case, sample, torch
from .compare import Array, is_inexact, listed, widened


def loss_weights(shape: Sequence[int], is_complex: bool, index: int) -> Array:
    """Gradients are those of a weighted sum of the results, so that each element's differs."""
    return sample(tuple(shape), "complex64" if is_complex else "float32", 0.5, 1.5, 100 + index)


def _to_torch(array: Array) -> Any:
    return torch.from_numpy(widened(array).copy())


def _torch_gradients(level: list[Any], sources: list[Any]) -> list[Any]:
    terms = [
        (y * _to_torch(loss_weights(y.shape, y.is_complex(), i))).real.sum()
        for i, y in enumerate(level)
        if y.requires_grad
    ]
    found = [None] * len(sources)
    if terms:
        found = torch.autograd.grad(sum(terms), sources, create_graph=True, allow_unused=True)
    return [torch.zeros_like(x) if d is None else d for x, d in zip(sources, found, strict=True)]


def _torch_results(case: Case) -> list[Array]:
    inputs = [_to_torch(array) for array in case.inputs]
    sources = [
        x.requires_grad_()
        for x, array in zip(inputs, case.inputs, strict=True)
        if case.order and is_inexact(array)
    ]
    level = listed(case.reference(*inputs))
    results = list(level)
    for _ in range(case.order if sources else 0):
        level = _torch_gradients(level, sources)
        results += level
    half = next((a.dtype for a in case.inputs if is_inexact(a) and a.itemsize == 2), None)
    arrays = [result.numpy(force=True) for result in results]
    return [a.astype(half) if half and a.dtype.kind == "f" else a for a in arrays]


def expected_results(case: Case) -> list[Array]:
    """The results, then for each order the gradients of a weighted sum of the previous ones."""
    with np.errstate(all="ignore"), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        if case.torch:
            return _torch_results(case)
        return [np.asarray(result) for result in listed(case.reference(*case.inputs))]
