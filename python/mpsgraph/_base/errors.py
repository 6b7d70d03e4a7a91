"""Our exceptions that the native module does not define."""


class TraceError(TypeError, NotImplementedError):
    """A function does something that cannot be part of one program."""
