"""How a call or a function is refused."""

from .._base.errors import TraceError as TraceError


class FloatsNeeded(TraceError):
    """The function must be traced again, with all that it does to its floats in the graph."""


class Unsupported(TypeError):
    """No op of ours makes this call. Given arrays, NumPy makes it on the host."""

    def __init__(self, what: str, advice: str | None = None) -> None:
        self.what = what
        self.advice = advice or "dir(mg), dir(mg.fft) and dir(mg.linalg) list what can be used"
        super().__init__(f"{what} does not take tensors; {self.advice}")


class Float64Arises(Exception):
    """The call must be made again on the CPU, since its device has no float64."""


class Overwritten(Exception):
    """The call must be made again, since another thread wrote what it read and was to write."""
