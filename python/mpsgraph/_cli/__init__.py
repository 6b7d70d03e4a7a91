"""The command line: its arguments, errors and exit codes."""

from __future__ import annotations

import argparse
import math
import os
import sys
import warnings
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from .._base.version import VERSION
from .._io.drawing import MAX_NODES, printable
from . import commands

FAILED, MISUSED, INTERRUPTED, PIPE_CLOSED = 1, 2, 130, 141
# What a bad file, input or device raises. Anything else is our fault, and keeps its traceback.
_EXPECTED = (OSError, ValueError, TypeError, IndexError, ArithmeticError)
_EXPECTED_OF_THE_SYSTEM = (MemoryError, RuntimeError, ImportError)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(MISUSED, f"{self.prog}: error: {printable(message)} (see {self.prog} --help)\n")


def _positive(kind: type[int] | type[float]) -> Callable[[str], float]:
    def number(text: str) -> float:
        if not 0 < (value := kind(text)) < math.inf:
            raise argparse.ArgumentTypeError(f"must be above 0 and finite, not {text}")
        return value

    return number


def _named_shape(text: str) -> tuple[str, list[tuple[int, ...]]]:
    name, _, values = text.rpartition("=")
    shapes = [shape.split(",") if shape else [] for shape in values.split("/")]
    if not name or not all(extent.isdecimal() for shape in shapes for extent in shape):
        raise argparse.ArgumentTypeError(f"takes a name and extents, as in x=8,3, not {text!r}")
    return name, [tuple(map(int, shape)) for shape in shapes]


def _add_check_arguments(check: _Parser) -> None:
    repeated: dict[str, Any] = {"action": "append", "default": []}
    check.add_argument("-o", "--output", metavar="FILE", help="default: standard output")
    check.add_argument(
        "-d", "--device", dest="devices", metavar="DEVICE", help="default: all", **repeated
    )
    check.add_argument(
        "--only", metavar="PATTERN", help="checks to run, such as 'op/matmul/*'", **repeated
    )
    check.add_argument(
        "--bench", action="store_true", help="also time a few workloads, beside the CPU"
    )
    check.add_argument("--list", dest="listing", action="store_true", help="name the checks")
    check.add_argument(
        "--timeout",
        metavar="SECONDS",
        type=_positive(float),
        default=60.0,
        help="after which a check has hung (default: 60)",
    )


def _parsers() -> tuple[_Parser, dict[str, _Parser]]:
    top = _Parser(prog="mpsgraph", description="Runs, times, draws and exports models.")
    top.add_argument("--version", action="version", version=f"mpsgraph {VERSION}")
    choices = top.add_subparsers(required=True, metavar="COMMAND")

    def add(command: Callable[..., Any]) -> _Parser:
        parser = choices.add_parser(command.__name__, help=command.__doc__)
        parser.description = command.__doc__
        parser.set_defaults(command=command)
        return parser

    add(commands.info)
    run, bench, show = add(commands.run), add(commands.bench), add(commands.show)
    export = add(commands.export)
    for parser in (run, bench, show, export):
        parser.add_argument("path", metavar="MODEL", help="an ONNX file or a saved executable")
    for parser in (run, bench):
        parser.add_argument(
            "inputs", metavar="INPUT", nargs="*", help="FILE.npy, NAME=FILE.npy or FILE.npz"
        )
        parser.add_argument("-d", "--device", help="such as cpu, metal or cuda:1")
        parser.add_argument("--profile", action="store_true", help="list the slowest steps")
    for parser in (bench, show, export):
        parser.add_argument(
            "--shape",
            dest="shapes",
            metavar="NAME=8,3",
            type=_named_shape,
            action="append",
            default=[],
            help="the shape of an input, or the size of a named extent (may be repeated)",
        )
    run.add_argument("-o", "--output", metavar="FILE", help="a .npz, or a .npy for one output")
    bench.add_argument(
        "--seconds", type=_positive(float), default=2.0, help="how long to time it (default: 2)"
    )
    show.add_argument("-o", "--output", metavar="FILE", help="a .txt, .svg or .dot file")
    show.add_argument(
        "--format", dest="form", choices=["text", "svg", "dot"], help="default: by FILE, else text"
    )
    show.add_argument(
        "--max-nodes",
        metavar="N",
        type=_positive(int),
        help=f"the most nodes to draw (default: {MAX_NODES} in SVG, all in DOT)",
    )
    export.add_argument("-o", "--output", metavar="PACKAGE", help="default: the model's name")
    export.add_argument("--platform", default="macos", help="macos (default), ios, tvos, visionos")
    export.add_argument("--minimum-os", metavar="VERSION", help="default: the oldest possible")
    _add_check_arguments(add(commands.check))
    return top, dict(choices.choices)


def _complain(kind: str, message: object) -> None:
    if isinstance(message, OSError) and message.filename:
        message = f"{message.filename}: {message.strerror}"
    text = " ".join(str(message).split()) or type(message).__name__
    print(f"mpsgraph: {kind}: {printable(text)}", file=sys.stderr)


def main(arguments: Sequence[str] | None = None) -> int:
    """Runs one command, and returns the exit status."""
    arguments = sys.argv[1:] if arguments is None else arguments
    top, parsers = _parsers()
    if arguments and arguments[0] in parsers:  # so that options may stand between the inputs
        options = vars(parsers[arguments[0]].parse_intermixed_args(arguments[1:]))
    else:
        options = vars(top.parse_args(arguments))
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: _complain("warning", message)
            status = options.pop("command")(**options)
        sys.stdout.flush()
    except KeyboardInterrupt:
        return INTERRUPTED
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes at exit
        return PIPE_CLOSED
    except (*_EXPECTED, *_EXPECTED_OF_THE_SYSTEM) as error:
        _complain("error", error)
        return FAILED
    return int(status or 0)
