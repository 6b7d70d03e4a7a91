"""CuPy, for the programs on arrays."""

from __future__ import annotations

from typing import Any

import cupy
from numpy.typing import NDArray

from ..workloads import Workload
from . import Call, Engine


class CuPy(Engine):
    version = cupy.__version__

    def place(self, array: NDArray[Any]) -> Any:
        return cupy.asarray(array)

    def fetch(self, result: Any) -> NDArray[Any]:
        return cupy.asnumpy(result)

    def arrays(self, workload: Workload, arguments: list[Any]) -> Call:
        stream = cupy.cuda.get_current_stream()

        def call() -> Any:
            result = workload.function(cupy, *arguments)
            stream.synchronize()
            return result

        return call
