"""The process that touches a device. It answers each line of JSON that it reads with one."""

from __future__ import annotations

import faulthandler
import json
import os
import signal
import sys
import traceback
from typing import Any

from .._runtime import system
from .._runtime.device import Device, devices
from .catalogue import all_checks
from .compare import Check, Mismatch, Skipped


def _answer(checks: dict[str, Check], request: str, device: str | None) -> list[Any]:
    try:
        if request == "devices":
            return ["passed", json.dumps([system.describe_devices(), list(map(str, devices()))])]
        chosen = Device(device)
        if request == "open":
            return ["passed", "" if system.is_hardware(chosen) else "not real hardware"]
        answer = checks[request](chosen)
        return ["ran" if answer is False else "passed", answer if isinstance(answer, str) else ""]
    except Skipped as reason:
        return ["skipped", str(reason)]
    except Mismatch as error:
        return ["wrong", str(error)]
    except Exception:
        return ["error", traceback.format_exc(limit=-3)]


def main() -> None:
    """Serves requests until its input ends."""
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # what a driver prints joins the log, and not the answers
    faulthandler.enable()
    faulthandler.register(signal.SIGTERM, chain=True)  # shows where it hung
    checks = all_checks()
    for line in sys.stdin:
        print(json.dumps(_answer(checks, *json.loads(line))), file=answers, flush=True)


if __name__ == "__main__":
    main()
