"""SciPy's functions that stay on the device. SciPy itself is never imported here.

Each takes SciPy's arguments. It raises for any that it does not handle, and then SciPy is called
on the host, which also words the errors.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

from . import distance, fft, linalg, ndimage, signal, special

MODULES: dict[str, dict[str, Callable[..., Any]]] = {
    "scipy.fft": fft.FUNCTIONS,
    "scipy.linalg": linalg.FUNCTIONS,
    "scipy.ndimage": ndimage.FUNCTIONS,
    "scipy.signal": signal.FUNCTIONS,
    "scipy.spatial.distance": distance.FUNCTIONS,
    "scipy.special": special.FUNCTIONS,
}
_NAMES = {name for functions in MODULES.values() for name in functions}


def implementation(function: Any) -> Callable[..., Any] | None:
    """Ours for one of SciPy's functions, if there is one."""
    if (name := getattr(function, "__name__", "")) in _NAMES:
        for module, functions in MODULES.items():
            if getattr(sys.modules.get(module), name, None) is function:
                return functions.get(name)
    return None
