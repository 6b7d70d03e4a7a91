"""Lets a test look into the stand-in of its own process, and make it fail."""

import contextlib
import ctypes
import functools
import os
from collections import Counter
from collections.abc import Iterator

# The order of `Fault` in frameworks/support/monitor.h.
_GPU, _ALLOCATION, _NO_DEFAULT_DEVICE, _NO_DEVICE_LIST = range(4)
_EXCEPTION, _NIL_SHAPE, _OLD_GPU, _PRIVATE_STORAGE, _WRONG_SHAPE = range(4, 9)
_ALWAYS = 2**62


def is_present() -> bool:
    """Whether this process runs under tests/apple/run."""
    return "STANDIN_LIBRARY" in os.environ


@functools.cache
def _library() -> ctypes.CDLL:
    return ctypes.CDLL(os.environ["STANDIN_LIBRARY"])


def _tally(function_name: str) -> Counter[str]:
    function = getattr(_library(), function_name)
    function.restype = ctypes.c_char_p
    lines = (line.split(" ", 1) for line in function().decode(errors="replace").splitlines())
    return Counter({name: int(number) for number, name in lines})


def take_aborts() -> list[str]:
    """Where a Mac would have ended the process since the last call, each as "rule: message".

    An abort that nobody takes makes the process exit with status 134.
    """
    return list(_tally("standin_take_aborts"))


def drain(timeout: float = 30) -> bool:
    """Waits until all committed work and its handlers have finished. False on a timeout."""
    return bool(_library().standin_drain(ctypes.c_double(timeout)) & 1)


def live_objects() -> Counter[str]:
    """How many Objective-C objects are alive, by class or by Metal's protocol ("MTLBuffer")."""
    return _tally("standin_live_objects")


def counters() -> Counter[str]:
    """Totals so far: operations, compiles, encodes, commits, dispatches, library_compiles,
    pipelines, new_buffers, wrapped_buffers, new_textures, bytes_blitted, bytes_copied and
    bytes_leaked. "bytes_of_" and a selector is the size of the first results that it built."""
    return _tally("standin_counters")


def selectors() -> Counter[str]:
    """How often each selector of Metal, MPS and MPSGraph was sent, by the stand-in too."""
    return _tally("standin_selectors")


@contextlib.contextmanager
def counting() -> Iterator[Counter[str]]:
    """Gives a counter that, after the block, holds its share of `counters` and `selectors`."""
    before, during = counters() + selectors(), Counter[str]()
    yield during
    during.update(counters() + selectors() - before)


@contextlib.contextmanager
def _injected(fault: int, after: int, times: int) -> Iterator[None]:
    inject = _library().standin_inject
    inject(fault, ctypes.c_long(after), ctypes.c_long(times))
    try:
        yield
    finally:
        inject(fault, ctypes.c_long(0), ctypes.c_long(0))


def gpu_fault(after: int = 0, times: int = 1) -> contextlib.AbstractContextManager[None]:
    """Faults the next graph, kernel or blit that runs inside the block, past `after` (B79)."""
    return _injected(_GPU, after, times)


def failed_allocation(
    after: int = 0, times: int = _ALWAYS
) -> contextlib.AbstractContextManager[None]:
    """Makes the device give nil for buffers and textures, past the first `after` (B94)."""
    return _injected(_ALLOCATION, after, times)


def no_default_device() -> contextlib.AbstractContextManager[None]:
    """Makes MTLCreateSystemDefaultDevice return nil (B101)."""
    return _injected(_NO_DEFAULT_DEVICE, 0, _ALWAYS)


def no_device_list() -> contextlib.AbstractContextManager[None]:
    """Makes MTLCopyAllDevices return an empty list (B101)."""
    return _injected(_NO_DEVICE_LIST, 0, _ALWAYS)


def raised_exception() -> contextlib.AbstractContextManager[None]:
    """Makes the next operation that is built throw an NSException, which is no abort (B1)."""
    return _injected(_EXCEPTION, 0, 1)


def nil_shape() -> contextlib.AbstractContextManager[None]:
    """Makes the next graph tensor that is asked for its shape give nil (B132)."""
    return _injected(_NIL_SHAPE, 0, 1)


def wrong_shape() -> contextlib.AbstractContextManager[None]:
    """Makes the next graph tensor that is asked for its shape give one with an axis more (B2)."""
    return _injected(_WRONG_SHAPE, 0, 1)


def old_gpu() -> contextlib.AbstractContextManager[None]:
    """Leaves the GPU in no family but the first, without `dispatchThreads:` (B97, B102)."""
    return _injected(_OLD_GPU, 0, _ALWAYS)


def private_storage() -> contextlib.AbstractContextManager[None]:
    """Makes the next buffer private, as another library's may be (B93, B105)."""
    return _injected(_PRIVATE_STORAGE, 0, 1)


@contextlib.contextmanager
def paused_gpu() -> Iterator[None]:
    """No command buffer starts to run inside the block."""
    _library().standin_pause(ctypes.c_long(1))
    try:
        yield
    finally:
        _library().standin_pause(ctypes.c_long(-1))
