"""`einsum`, as sums and matrix products."""

from __future__ import annotations

import itertools
import math
import string
from collections import Counter
from dataclasses import dataclass
from typing import Any

from .._base.shapes import described
from .._base.types import DTypeLike
from .._graph.promotion import as_tensor, promote
from .._graph.record import record
from .._graph.tensor import Tensor
from ._compose import checked, finished, is_known, operand
from .diagonals import diagonal
from .shapes import broadcast_to, expand_dims, reshape, transpose

__all__ = ["einsum"]

_LETTERS = string.ascii_uppercase + string.ascii_lowercase
# What an unknown extent counts as when the order of products is chosen.
_GUESSED_EXTENT = 64
_MOST_OPERANDS = 64


@dataclass
class _Term:
    tensor: Tensor
    labels: list[str]

    def arranged(self, *groups: list[str]) -> Tensor:
        return transpose(self.tensor, [self.labels.index(x) for group in groups for x in group])

    def extents(self, labels: list[str]) -> list[int]:
        return [self.tensor.shape[self.labels.index(label)] for label in labels]

    def summed_to(self, needed: set[str]) -> _Term:
        axes = [axis for axis, label in enumerate(self.labels) if label not in needed]
        tensor = self.tensor.sum(axes, self.tensor.dtype) if axes else self.tensor
        return _Term(tensor, [label for label in self.labels if label in needed])


def _as_subscripts(arguments: tuple[Any, ...]) -> tuple[str, tuple[Any, ...]]:
    """Reads the form in which each operand is followed by a list of integers."""

    def spelled(labels: Any) -> str:
        if any(label is not ... and not 0 <= label < len(_LETTERS) for label in labels):
            raise ValueError(f"einsum: labels are from 0 to {len(_LETTERS) - 1}, unlike {labels}")
        return "".join("..." if label is ... else _LETTERS[label] for label in labels)

    inputs = ",".join(spelled(labels) for labels in arguments[1::2])
    if len(arguments) % 2:
        return f"{inputs}->{spelled(arguments[-1])}", arguments[:-1:2]
    return inputs, arguments[::2]


def _labels(text: str, dotted: int) -> list[str]:
    """An ellipsis stands for `dotted` axes, which are numbered from the last."""
    before, dots, after = text.partition("...")
    if not set(before + after) <= set(_LETTERS):
        raise ValueError(f"einsum: subscripts are letters and at most one '...', unlike {text!r}")
    return [*before, *(str(i) for i in range(dotted if dots else 0, 0, -1)), *after]


def _parse(subscripts: str, tensors: list[Tensor]) -> tuple[list[_Term], list[str]]:
    inputs, arrow, output = subscripts.replace(" ", "").partition("->")
    if len(texts := inputs.split(",")) != len(tensors):
        raise ValueError(f"einsum: {subscripts!r} has {len(texts)} operands, not {len(tensors)}")
    terms = []
    for text, tensor in zip(texts, tensors, strict=True):
        terms.append(_Term(tensor, _labels(text, tensor.ndim - len(text) + 3)))
        if len(terms[-1].labels) != tensor.ndim:
            raise ValueError(f"einsum: subscripts {text!r} do not suit shape {tensor.shape}")
    counts = Counter(label for term in terms for label in term.labels)
    dotted = [label for label in counts if label.isdigit()]
    if not arrow:
        output = "..." + "".join(sorted(x for x, n in counts.items() if n == 1 and x.isalpha()))
    result = _labels(output, len(dotted))
    if len(set(result)) < len(result) or not set(dotted) <= set(result) <= set(counts):
        raise ValueError(
            f"einsum: the result of {subscripts!r} must have the operands' '...', "
            "and only their letters, once each"
        )
    return terms, result


def _without_repeats(term: _Term) -> _Term:
    while repeated := [label for label, n in Counter(term.labels).items() if n > 1]:
        first, second = [i for i, label in enumerate(term.labels) if label == repeated[0]][:2]
        shape = term.tensor.shape
        message = f"einsum: axes {first} and {second} of shape {shape} must be equally long"
        x = checked(
            term.tensor, operand(shape[first]) != operand(shape[second]), ValueError, message
        )
        others = [label for i, label in enumerate(term.labels) if i not in (first, second)]
        term = _Term(diagonal(x, 0, first, second), [*others, repeated[0]])
    return term


def _broadcast_extent(label: str, a: int, b: int) -> int:
    if is_known(a, b) and a != b and 1 not in (a, b):
        raise ValueError(f"einsum: {label if label.isalpha() else '...'!r} is both {a} and {b}")
    if 1 in (described(a), described(b)):
        return b if described(a) == 1 else a
    if is_known(a) or is_known(b):
        return a if is_known(a) else b
    lines = [record("broadcast_to", [as_tensor(False)], shape=[n]) for n in (a, b)]
    return record("broadcast_like", lines).shape[0]


def _broadcast(terms: list[_Term]) -> tuple[list[_Term], dict[str, int]]:
    """The terms with every label at its full extent, and those extents."""
    extents: dict[str, int] = {}
    for term in terms:
        for label, extent in zip(term.labels, term.tensor.shape, strict=True):
            extents[label] = _broadcast_extent(label, extents.get(label, 1), extent)
    spread = []
    for term in terms:
        # An axis of extent 1 just goes, unless no operand has more.
        kept = [x for x, n in zip(term.labels, term.tensor.shape, strict=True) if described(n) != 1]
        kept = [x for x in term.labels if x in kept or described(extents[x]) == 1]
        tensor = reshape(term.tensor, term.extents(kept))
        spread.append(_Term(broadcast_to(tensor, [extents[x] for x in kept]), kept))
    return spread, extents


def _product(a: _Term, b: _Term, needed: set[str]) -> _Term:
    batch = [x for x in a.labels if x in b.labels and x in needed]
    summed = [x for x in a.labels if x in b.labels and x not in needed]
    rows = [x for x in a.labels if x not in b.labels]
    columns = [x for x in b.labels if x not in a.labels]
    labels, is_half = batch + rows + columns, a.tensor.dtype.kind == "f" and a.tensor.itemsize == 2
    if not summed:
        left = expand_dims(a.arranged(batch, rows), range(-len(columns), 0))
        right = expand_dims(b.arranged(batch, columns), range(len(batch), len(batch + rows)))
        return _Term(left * right, labels)
    if not rows and not columns and not is_half:
        return _Term(a.arranged(batch, summed) * b.arranged(batch, summed), batch + summed)
    depth, stacked = math.prod(a.extents(summed)), a.extents(batch)
    left = reshape(a.arranged(batch, rows, summed), [*stacked, math.prod(a.extents(rows)), depth])
    # A matrix product takes either operand transposed for free, so keep the order it has.
    if columns and b.labels.index(columns[0]) < b.labels.index(summed[0]):
        shape = [*stacked, math.prod(b.extents(columns)), depth]
        right = reshape(b.arranged(batch, columns, summed), shape).mT
    else:
        shape = [*stacked, depth, math.prod(b.extents(columns))]
        right = reshape(b.arranged(batch, summed, columns), shape)
    return _Term(reshape(left @ right, stacked + a.extents(rows) + b.extents(columns)), labels)


def _cheapest_pair(
    terms: list[_Term], result: list[str], extents: dict[str, int]
) -> tuple[int, int]:
    """Of the pairs that share a label, the one that shrinks most, and then the quickest."""
    uses = Counter(result + [label for term in terms for label in term.labels])

    def size(labels: Any) -> int:
        return math.prod(extents[x] if is_known(extents[x]) else _GUESSED_EXTENT for x in labels)

    def cost(pair: tuple[int, int]) -> tuple[bool, int, int]:
        a, b = (set(terms[i].labels) for i in pair)
        kept = [x for x in a | b if uses[x] > (x in a) + (x in b)]
        return not a & b, size(kept) - size(a) - size(b), size(a | b)

    return min(itertools.combinations(range(len(terms)), 2), key=cost)


def _labels_of(terms: list[_Term], result: list[str]) -> set[str]:
    return {*result, *(label for term in terms for label in term.labels)}


def einsum(
    *operands: Any, dtype: DTypeLike | None = None, optimize: Any = True, name: str | None = None
) -> Tensor:
    """Einstein summation: subscripts, then the operands.

    Products are always ordered to keep what lies between them small, whatever `optimize` says.
    """
    is_spelled = bool(operands) and isinstance(operands[0], str)
    subscripts, values = (operands[0], operands[1:]) if is_spelled else _as_subscripts(operands)
    if not 0 < len(values) <= _MOST_OPERANDS:
        raise ValueError(f"einsum: takes from 1 to {_MOST_OPERANDS} operands, not {len(values)}")
    tensors = promote(*(as_tensor(value, dtype) for value in values))
    dtype = tensors[0].dtype
    terms, result = _parse(subscripts, tensors)
    terms, extents = _broadcast([_without_repeats(term) for term in terms])
    # One product rounds only its result to 16 bits, but a sum or a product before it would too.
    uses = Counter(result + [label for term in terms for label in term.labels])
    if len(terms) > 2 or 1 in uses.values():
        terms = [_Term(as_tensor(term.tensor, dtype.compute), term.labels) for term in terms]
    for i, term in enumerate(terms):
        terms[i] = term.summed_to(_labels_of(terms[:i] + terms[i + 1 :], result))
    while len(terms) > 1:
        i, j = _cheapest_pair(terms, result, extents)
        b, a = terms.pop(j), terms.pop(i)
        needed = _labels_of(terms, result)
        terms.append(_product(a, b, needed).summed_to(needed))
    return finished(terms[0].arranged(result), name, dtype)
