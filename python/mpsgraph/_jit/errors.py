"""How `jit` refuses a function."""


class TraceError(TypeError, NotImplementedError):
    """A jitted function does something that cannot be traced."""
