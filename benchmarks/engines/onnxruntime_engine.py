"""ONNX Runtime on the CPU, with all its graph optimisations, which are its default."""

from __future__ import annotations

import os
from functools import partial
from pathlib import Path
from typing import Any

import onnxruntime

from ..workloads import Workload
from . import Call, Engine


class OnnxRuntime(Engine):
    version = onnxruntime.__version__

    def _session(self, path: Path) -> Any:
        options = onnxruntime.SessionOptions()
        # Its default counts the machine's cores, whatever this process may use.
        if hasattr(os, "sched_getaffinity") and len(os.sched_getaffinity(0)) != os.cpu_count():
            options.intra_op_num_threads = len(os.sched_getaffinity(0))
        return onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])

    def prepare(self, workload: Workload, arguments: list[Any]) -> Call:
        path = self.folder / f"{workload.name}.onnx"
        if workload.kind == "serving":
            return lambda: workload.function(self._session(path))
        session = self._session(path)
        names = [value.name for value in session.get_inputs()]
        return partial(session.run, None, dict(zip(names, arguments, strict=True)))
