"""How `jit` refuses a function."""


class TraceError(TypeError, NotImplementedError):
    """A jitted function does something that cannot be traced."""


class FloatsNeeded(TraceError):
    """The function must be traced again, with all that it does to its floats in the graph."""
