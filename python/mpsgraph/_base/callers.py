"""Finds the user's line that called us."""

from __future__ import annotations

import functools
import os
import sys
from contextvars import ContextVar

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
_COMMAND_LINE = (f"{_PACKAGE}_cli{os.sep}", f"{_PACKAGE}__main__.py")
# Stands for the function's name while one node of an imported model is recorded.
IMPORTED_NODE = ContextVar("imported_node", default="")


@functools.lru_cache(maxsize=1024)
def is_public(file: str) -> bool | None:
    """Whether a file of ours defines public functions; None for anyone else's."""
    # `mpsgraph check` calls the package as a user does.
    if not file.startswith(_PACKAGE) or file.startswith(f"{_PACKAGE}_check{os.sep}"):
        return None
    return not any(part.startswith("_") for part in file.removeprefix(_PACKAGE).split(os.sep))


def call_site(op: str) -> tuple[str, str]:
    """The outermost public function of ours that the user called, and the user's `file:line`."""
    frame = sys._getframe(1)
    code = called = frame.f_code
    while (is_ours := is_public(code.co_filename)) is not None and (outer := frame.f_back):
        if is_ours and code.co_name[0].isalpha():
            op = code.co_name
        frame, code, called = outer, outer.f_code, code
    if called.co_filename.startswith(_COMMAND_LINE):  # no line is the user's
        return IMPORTED_NODE.get() or op, ""
    source = f"{code.co_filename}:{frame.f_lineno}"
    return IMPORTED_NODE.get() or op, source if source.isascii() else source.encode(
        errors="replace"
    ).decode()
