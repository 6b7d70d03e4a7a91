"""Programs on arrays with no `jit`, written once over `xp`, a module like NumPy."""

from __future__ import annotations

from typing import Any


def one_op(xp: Any, a: Any, b: Any) -> Any:
    return a + b


def many_ops(xp: Any, a: Any, b: Any) -> Any:
    """A thousand ops whose result is read once."""
    for _ in range(500):
        a = a * 0.5 + b
    return a


def relax(xp: Any, start: Any) -> Any:
    """Smooths a grid in place, and asks after each step whether it has settled."""
    u = xp.array(start)
    while True:
        around = u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:]
        change = 0.2 * (around - 4 * u[1:-1, 1:-1])
        u[1:-1, 1:-1] += change
        if float(xp.abs(change).max()) < 0.01:
            return u
