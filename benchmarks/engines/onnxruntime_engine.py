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

    def _session(self, path: Path, arguments: list[Any]) -> Call:
        options = onnxruntime.SessionOptions()
        # Its default counts the machine's cores, whatever this process may use.
        if hasattr(os, "sched_getaffinity") and len(os.sched_getaffinity(0)) != os.cpu_count():
            options.intra_op_num_threads = len(os.sched_getaffinity(0))
        session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
        names = [value.name for value in session.get_inputs()]
        return partial(session.run, None, dict(zip(names, arguments, strict=True)))

    def prepare(self, workload: Workload, arguments: list[Any]) -> Call:
        return self._session(self.folder / f"{workload.name}.onnx", arguments)
