"""What a user writes of a kernel: its names, checked, and its bodies, traced to their lines."""

from __future__ import annotations

import linecache
import re
from collections.abc import Iterable
from typing import NamedTuple

from .._graph.record import call_site

# After an argument's name and an underscore, these name what is generated for it.
SUFFIXES = ("shape", "ndim", "size", "type", "texel", "read", "write")

_RESERVED = r"""
    mg_\w*|_[A-Z]\w*|\w*__\w*|gid|u?int(8|16|32|64)_t|size_t|metal|access|threadIdx|blockIdx
    |blockDim|gridDim|(bool|u?char|u?short|u?int|u?long|half|bfloat|float|double)[234]?|bfloat16
    |kernel|vertex|fragment|device|constant|thread|threadgroup|align(as|of)|and|asm|auto|break|case
    |catch|class|const|constexpr|continue|decltype|default|delete|do|else|enum|explicit|export
    |extern|false|for|friend|goto|if|inline|mutable|namespace|new|noexcept|not|nullptr|operator|or
    |private|protected|public|register|return|signed|sizeof|static|static_(assert|cast)|struct
    |switch|template|this|throw|true|try|typedef|typeid|typename|union|unsigned|using|virtual|void
    |volatile|while|xor"""


def check_identifier(name: str, what: str) -> None:
    """Raises unless the name is safe to put in source."""
    if not isinstance(name, str):
        raise TypeError(f"{what} is a string, not {name!r}")
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
        raise ValueError(f"{what} is an identifier of ASCII letters, digits and _, not {name!r}")


def check_argument_names(kernel: str, names: Iterable[str]) -> None:
    """Raises for a name that is repeated, or that the languages or the signature already use."""
    taken: set[str] = set()
    for name in names:
        check_identifier(name, f"the name of an argument of kernel {kernel!r}")
        if re.fullmatch(_RESERVED, name, re.VERBOSE):
            raise ValueError(f"kernel {kernel!r}: {name!r} is reserved in Metal or CUDA source")
        own = {name, *(f"{name}_{suffix}" for suffix in SUFFIXES)}
        if clash := own & taken:
            raise ValueError(f"kernel {kernel!r}: the name {min(clash)!r} is used twice")
        taken |= own


def _quoted(path: str) -> str:
    printable = "".join(char if char.isprintable() else "?" for char in path)
    return '"' + re.sub(r'[\\"?]', r"\\\g<0>", printable) + '"'


def _first_line(text: str, file: str, call_line: int) -> int:
    """Where the text starts in the file: at its best match, of those the nearest to the call."""
    lines = linecache.getlines(file)
    wanted = [(i, line.strip()) for i, line in enumerate(text.split("\n")) if line.strip()]
    scores: dict[int, int] = {}
    for offset, line in wanted:
        for number, candidate in enumerate(lines, 1):
            if line in candidate and number > offset:
                scores[number - offset] = scores.get(number - offset, 0) + len(line)
    likely = [at for at in scores if 3 * scores[at] >= sum(len(line) for _, line in wanted)]
    return max(likely, key=lambda at: (scores[at], -abs(at - call_line)), default=call_line)


class UserText(NamedTuple):
    """Source as the user gave it, and where it stands in their file."""

    text: str
    file: str
    line: int

    @classmethod
    def locate(cls, text: str, what: str) -> UserText:
        """Finds the text in the file that called us, or takes the call's own line."""
        if not isinstance(text, str):
            raise TypeError(f"{what} is source text, not {type(text).__name__}")
        if "\0" in text:
            raise ValueError(f"{what} has a null character")
        file, _, line = call_site("Kernel")[1].rpartition(":")
        return cls(text, file, _first_line(text, file, int(line)))

    def mentions(self, pattern: str) -> bool:
        """Whether the code, without its comments, has a match that starts a word."""
        code = re.sub(r"//[^\n]*|/\*.*?\*/", " ", self.text, flags=re.DOTALL)
        return re.search(rf"(?<![\w.])(?:{pattern})", code) is not None

    def __str__(self) -> str:
        return f"#line {self.line} {_quoted(self.file)}\n{self.text}" if self.text else ""
