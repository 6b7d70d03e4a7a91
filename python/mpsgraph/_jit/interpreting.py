"""Runs a function on the host, with its loops in our interpreter if that is sound and quicker."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from .. import _core
from .arguments import Call
from .capture.reach import Reach, is_users
from .capture.syntax import routine

# A call with fewer steps that the interpreter takes itself has nothing to gain.
FEWEST_STEPS = 100


def _routine_of(function: Any) -> _core.Routine | None:
    has_plain_names = type(function.__globals__) is type(function.__builtins__) is dict
    if not (is_users(function) and has_plain_names):
        return None
    return routine(function.__code__, function.__code__.co_filename)


def _pause() -> None:
    """Python handles signals, and lets other threads run, as it enters a function."""


class Interpreter:
    """For one signature. It gives way to Python for good once it has not paid."""

    def __init__(self) -> None:
        self.has_paid: bool | None = None
        self._reach: Reach | None = None

    def suits(self, function: Any, call: Call, reach: Callable[[], Reach]) -> bool:
        """Whether nothing that the function reaches could tell, as by looking at its frames."""
        count = len(call.args) + len(call.kwargs)
        if self.has_paid is False or count > _core.MOST_INTERPRETED_ARGUMENTS:
            return False
        if self._reach is not None and self._reach.holds():
            return True
        found = reach() if is_users(function) and _routine_of(function) else None
        if (
            found is None
            or not found.is_complete
            or found.doubts.keys() - {id(print)}
            or "resize" in found.names  # which would move memory that a view has
        ):
            self.has_paid, found = False, None
        self._reach = found
        return found is not None

    def run(self, function: Any, call: Call) -> Any:
        arguments, keywords = (*call.args, *call.kwargs.values()), tuple(call.kwargs)
        result, ours, pythons = _core.interpret(function, arguments, keywords, _routine_of, _pause)
        # Each of Python's steps costs a little more than it does without the interpreter.
        self.has_paid = self.has_paid or ours >= max(FEWEST_STEPS, 2 * pythons)
        return result
