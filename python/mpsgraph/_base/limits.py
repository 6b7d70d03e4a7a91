"""What no tensor can be made of: arrays past the limits, and masked ones."""

from __future__ import annotations

import itertools
import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import _core
from .types import DType

# As in csrc/graph/types.h, which enforces them.
MAX_RANK, MAX_ELEMENTS, MAX_BYTES = 16, 2**31 - 1, 2**32 - 1


def check_limits(array: NDArray[Any], dtype: DType, subject: str) -> None:
    """Raises if the array, in that type, would be past a tensor's limits. Call it before a copy."""
    is_large = array.size > min(MAX_ELEMENTS, MAX_BYTES // dtype.itemsize)
    if is_large or array.ndim > MAX_RANK or array.size == 0:  # an empty one may have a huge extent
        declaration = {"dtype": dtype.name, "shape": list(array.shape)}
        _core.infer("placeholder", [], declaration, (subject, "", ""))


def refuse_masked(value: Any, subject: str) -> None:
    """Raises for a masked array, even within lists, where NumPy would drop its mask."""
    # Another thread may be halfway through importing the module.
    masked = getattr(sys.modules.get("numpy.ma"), "MaskedArray", None)
    if masked is None or type(value) is np.ndarray:
        return
    items = [value]
    for _ in range(MAX_RANK + 1):  # anything deeper is refused for its rank
        kinds = set(map(type, items))
        if any(issubclass(kind, masked) for kind in kinds):
            raise TypeError(
                f"{subject} cannot take a masked array; choose its values with .filled()"
            )
        if not any(issubclass(kind, list | tuple) for kind in kinds):
            return
        rows = {id(row): row for row in items if isinstance(row, list | tuple)}
        items = list(itertools.chain.from_iterable(rows.values()))
