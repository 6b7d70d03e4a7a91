"""An op with inputs and a reference, and the checks that follow from it."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

import mpsgraph as mg

from .._base.types import DTYPES
from .compare import Array, Check, compare, require, sample, widened

Function: TypeAlias = Callable[..., Any]
# A shape, for values of the type being checked, or a function from that type to the array.
Input: TypeAlias = "tuple[int, ...] | Callable[[str], Array]"

ALL = tuple(DTYPES)
FLOAT32 = ("float32",)
FLOATS = ("float32", "float16", "bfloat16")
INEXACT = (*FLOATS, "complex64")
INTEGERS = tuple(name for name in ALL if "int" in name)
REALS = (*FLOATS, *INTEGERS)
NUMBERS = (*REALS, "complex64")

_STEP = 1e-6  # of the central differences, which are taken in float64


def between(low: float, high: float, *shape: int, dtype: str | None = None) -> Input:
    """An input with values in a range, and perhaps with a type of its own."""
    return lambda checked: sample(shape, dtype or checked, low, high, seed=len(shape) + 7)


def exactly(values: Any, dtype: str | None = None) -> Input:
    """An input with these values."""
    return lambda checked: np.array(values).astype(DTYPES[dtype or checked].dtype)


def _listed(results: Any) -> list[Any]:
    return list(results) if isinstance(results, list | tuple) else [results]


def _loss(xp: Any, results: Sequence[Any]) -> Any:
    """A weighted sum, so that each element's gradient is different."""
    total = 0
    for index, result in enumerate(results):
        if np.dtype(result.dtype).kind in "fc":
            flat = xp.ravel(result)
            weights = xp.cos(xp.arange(flat.shape[0]) * 0.75 + index)
            total = total + xp.sum(weights * (xp.real(flat) + 0.5 * xp.imag(flat)))
    return total


@dataclass(frozen=True)
class Case:
    """`ours` on tensors should equal `reference`, if there is one, on NumPy's arrays."""

    name: str
    ours: Function
    reference: Function | None
    inputs: Sequence[Input]
    dtypes: Sequence[str] = FLOATS
    gradient: bool = True
    dynamic: bool = False  # whether the placeholders' extents are unknown
    slack: float = 1

    def arrays(self, dtype: str) -> list[Array]:
        """Its inputs, for a type."""
        return [
            given(dtype) if callable(given) else sample(given, dtype, seed=index)
            for index, given in enumerate(self.inputs)
        ]

    def record(self, arrays: Sequence[Array], gradient: bool) -> tuple[mg.Graph, Any, Any]:
        """A new graph, its feeds, and its results or else their gradients."""
        g = mg.Graph(seed=0)
        xs = [g.placeholder([-1] * a.ndim if self.dynamic else a.shape, a.dtype) for a in arrays]
        targets = _listed(self.ours(*(x.copy() for x in xs)))
        if gradient:
            targets = mg.gradients(_loss(mg, targets), [x for x in xs if x.dtype == mg.float32])
        return g, dict(zip(xs, arrays, strict=True)), targets

    def _run(self, arrays: Sequence[Array], gradient: bool, device: mg.Device) -> list[Array]:
        g, feeds, targets = self.record(arrays, gradient)
        return [np.asarray(result) for result in g.run(feeds, targets, device=device)]

    def _expected(self, arrays: Sequence[Array]) -> list[Array]:
        assert self.reference is not None
        with np.errstate(all="ignore"):
            return list(map(np.asarray, _listed(self.reference(*(a.copy() for a in arrays)))))

    def _compare_slopes(self, arrays: Sequence[Array], gradients: Sequence[Array]) -> None:
        """Each gradient, along one direction, against the change in the reference's loss."""
        varied = [index for index, array in enumerate(arrays) if array.dtype == np.float32]
        for index, gradient in zip(varied, gradients, strict=True):
            direction, losses = widened(sample(gradient.shape, low=0.5, high=1.5, seed=99)), []
            for step in (_STEP, -_STEP):
                moved = list(map(widened, arrays))
                moved[index] = moved[index] + step * direction
                losses.append(_loss(np, self._expected(moved)))
            terms, slope = gradient * direction, (losses[0] - losses[1]) / (2 * _STEP)
            require(
                abs(terms.sum() - slope) <= 1e-4 * self.slack * (1 + np.linalg.norm(terms)),
                f"the slope by input {index} is {terms.sum()}, but by NumPy's differences {slope}",
            )

    def _check(self, dtype: str, gradient: bool, device: mg.Device) -> bool:
        arrays = self.arrays(dtype)
        results, references = self._run(arrays, gradient, device), {}
        if self.reference is not None and gradient:
            self._compare_slopes(arrays, results)
        elif self.reference is not None:
            references["NumPy"] = self._expected(list(map(widened, arrays)))
        if device.kind != "cpu":
            references["the CPU"] = self._run(arrays, gradient, mg.Device("cpu"))
        for source, expected in references.items():
            for result, reference in zip(results, expected, strict=True):
                compare(result, reference, source, self.slack * (5 if gradient else 1))
        return self.reference is not None or device.kind != "cpu"

    def checks(self, group: str) -> Iterator[tuple[str, Check]]:
        """One check for each type, and one of the gradient."""
        for dtype in self.dtypes:
            yield f"{group}/{self.name}/{dtype}", functools.partial(self._check, dtype, False)
        if self.gradient and "float32" in self.dtypes:
            yield f"gradient/{self.name}", functools.partial(self._check, "float32", True)


def case(name: str, ours: Function, reference: Function | None, *inputs: Input, **how: Any) -> Case:
    """A `Case`, with its inputs spread out."""
    return Case(name, ours, reference, inputs, **how)


def same(name: str, function: Function, *inputs: Input, **how: Any) -> Case:
    """`function(xp, ...)`, with `xp` as mpsgraph and as NumPy."""
    ours, reference = (functools.partial(function, xp) for xp in (mg, np))
    return Case(name, ours, reference, inputs, **how)


def named(names: str, *inputs: Input, args: Sequence[Any] = (), **how: Any) -> Iterator[Case]:
    """The functions that have these names in mpsgraph and in NumPy, with further `args`."""
    for name in names.split():

        def call(xp: Any, *xs: Any, name: str = name) -> Any:
            return functools.reduce(getattr, name.split("."), xp)(*xs, *args)

        yield same(name, call, *inputs, **how)
