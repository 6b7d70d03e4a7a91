"""Settings for compiling."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(slots=True)
class Options:
    """How a graph is compiled. `Graph.options` holds a graph's defaults.

    Attributes:
        optimization_level: MPSGraph's level, 0 or 1. At 1 it may use the Neural Engine.
        fast_math: Allows TF32 on CUDA. On Metal it allows reduced precision, and assumes that
            there is no NaN or infinity.
        verbose: Describes each plan on standard error.
        check_nan: Raises `FloatingPointError`, naming the first op that makes a NaN.
    """

    optimization_level: int = 0
    fast_math: bool = False
    verbose: bool = False
    check_nan: bool = False

    def __post_init__(self) -> None:
        settings_of(self)


def settings_of(options: Options) -> tuple[int, bool, bool, bool]:
    """The fields as they are now, checked."""
    if not isinstance(options, Options):
        raise TypeError(f"options must be an Options, not {options!r}")
    if options.optimization_level not in (0, 1):
        raise ValueError(f"optimization_level is 0 or 1, not {options.optimization_level!r}")
    level = int(options.optimization_level)
    return level, bool(options.fast_math), bool(options.verbose), bool(options.check_nan)


class RecompileWarning(UserWarning):
    """An executable is spending its time compiling, as most calls bring new shapes."""


class HostWarning(UserWarning):
    """Work that was meant for a GPU runs on the CPU, as float64 does on a Mac."""
