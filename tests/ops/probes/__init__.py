"""What test_conditioning.py tries: a `Probe` for each use of an op, listed in the modules here."""

import functools
import importlib
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch

import mpsgraph as mg

from .operands import Operand
from .references import InMpmath, InNumpy, InTorch, Reference

VECTOR, MATRIX = (6,), (2, 4)


@dataclass(frozen=True)
class Probe:
    name: str
    op: Callable
    ours: Callable
    reference: Reference
    operands: list[Operand]
    # The kinds of operand to try: "f" for floats, "c" for complex numbers and "i" for integers.
    kinds: str = "f"
    # Whether the results only move or round the operands, so that they must be equal.
    exact: bool = False
    gradient: bool = True
    # Whether an error is measured against the largest element of its tensor, as in linear algebra.
    normwise: bool = False
    # As `normwise`, but for the gradient alone.
    normwise_gradient: bool = False
    # The size of the terms that cancel in the reference itself, in a value or in a slope.
    cancels: float = 0
    # How many times over the gradient's formula magnifies a rounding, in PyTorch too.
    magnifies: float = 1
    # Whether it picks elements by their order, so that any of several equal ones may get the slope.
    picks: bool = False
    # False if the reference, unlike NumPy, gives some result for an empty operand.
    empty: bool = True


PROBES = []


def _add(path, call, reference, operands, **options):
    op = functools.reduce(getattr, path.split("."), mg)
    count = sum(probe.op is op for probe in PROBES)
    operands = [x if isinstance(x, Operand) else Operand(x) for x in operands]
    name = f"{path}-{count + 1}" if count else path
    PROBES.append(Probe(name, op, functools.partial(call, op), reference, operands, **options))


def _plainly(function, *operands):
    return function(*operands)


def like_formula(path, formula, *operands, call=_plainly, **options):
    """An elementwise op must equal `formula` of mpmath's numbers."""
    _add(path, call, InMpmath(formula), operands or [VECTOR], **options)


def like_numpy(paths, call=_plainly, *operands, theirs=None, wide=np.longdouble, **options):
    """`call(op, *operands)` must give the same with NumPy's function of the name, or `theirs`."""
    for path in paths.split():
        function = theirs or functools.reduce(getattr, path.split("."), np)
        reference = InNumpy(functools.partial(call, function), wide)
        _add(path, call, reference, operands or [MATRIX], **options)


def like_torch(paths, call=_plainly, *operands, theirs=None, **options):
    """The same with `torch.nn.functional`, or with `torch.linalg` for a path in `mg.linalg`."""
    for path in paths.split():
        home = torch if "." in path else torch.nn.functional
        function = theirs or functools.reduce(getattr, path.split("."), home)
        reference = InTorch(functools.partial(call, function))
        _add(path, call, reference, operands or [MATRIX], **options)


def load():
    for module in ("elementwise", "arrays", "neural"):
        importlib.import_module(f"{__name__}.{module}")
