"""Declares cases for ops that `torch.nn.functional` has under the same name and arguments."""

from collections import Counter
from typing import Any

import mpsgraph as mg

from ..compare import Array
from . import refusal, torch, torch_case

_counts: Counter[str] = Counter()


def numbered(name: str) -> str:
    """The name, with how many times it has been asked for."""
    _counts[name] += 1
    return f"{name}-{_counts[name]}"


def like_torch(
    op: str, *inputs: Array, check: dict[str, Any] | None = None, **arguments: Any
) -> None:
    """The op must equal PyTorch's. `check` holds options for `torch_case`."""
    theirs = {"dim" if key == "axis" else key: value for key, value in arguments.items()}
    torch_case(
        numbered(f"{op}-{inputs[0].dtype}"),
        lambda *xs: getattr(mg, op)(*xs, **arguments),
        lambda *xs: getattr(torch.nn.functional, op)(*xs, **theirs),
        *inputs,
        **(check or {}),
    )


def refuses(
    op: str,
    match: str,
    *inputs: Array,
    error: type[Exception] = ValueError,
    at_run: bool = False,
    **arguments: Any,
) -> None:
    """The op must raise an error that names it."""
    refusal(
        numbered(f"{op}-refuses"),
        lambda *xs: getattr(mg, op)(*xs, **arguments),
        *inputs,
        error=error,
        match=f"{op}.*{match}",
        at_run=at_run,
    )


VALUES = {"order": 0}
SECOND = {"order": 2}
ANY_RANK = {"order": 2, "any_rank": True}
# For long sums of products, whose terms are far larger than some results.
SUMS = {"rtol": 2e-5, "atol": 1e-4}
