"""A pytest plugin: a test fails if a Mac would have aborted, and the session if objects leak."""

import gc
import os
import sys
import tempfile
from collections.abc import Generator
from pathlib import Path
from typing import Any

import pytest

from . import control

# What the backend's device keeps for as long as the process lives.
DEVICE_OWNED = {"MTLCommandQueue", "MPSGraphDevice", "MTLComputePipelineState"}

_LOG = pytest.StashKey[Path]()
_WORKER_LEAKS = pytest.StashKey[dict[str, int]]()


def pytest_configure(config: pytest.Config) -> None:
    descriptor, name = tempfile.mkstemp(prefix="standin-aborts-")
    os.close(descriptor)
    config.stash[_LOG] = Path(name)
    config.add_cleanup(Path(name).unlink)
    os.environ["STANDIN_ABORT_LOG"] = name


def _take_all_aborts(log: Path) -> list[str]:
    """This process's, and those of the processes that it started."""
    lines = [line.split(" ", 1) for line in log.read_text(errors="replace").splitlines()]
    log.write_text("")
    others = [f"in process {pid}, {text}" for pid, text in lines if int(pid) != os.getpid()]
    return control.take_aborts() + others


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(
    item: pytest.Item,
) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    report = yield
    if report.when == "call":
        control.drain(timeout=5)
    if aborts := _take_all_aborts(item.config.stash[_LOG]):
        text = "A Mac would have aborted:\n" + "\n".join(aborts)
        if report.failed:
            report.sections.append(("stand-in", text))
        else:
            report.outcome, report.longrepr = "failed", text
            vars(report).pop("wasxfail", None)
    return report


def leaked_objects() -> dict[str, int]:
    """The objects that are alive with no work pending, other than the device's own."""
    for _ in range(2):  # finished work lets go of Python objects, and they of more work
        gc.collect()
        control.drain(timeout=5)
    if "mpsgraph" in sys.modules and control.live_objects()["MTLBuffer"]:
        sys.modules["mpsgraph"].Device("metal").empty_cache()
    return {name: n for name, n in control.live_objects().items() if name not in DEVICE_OWNED}


@pytest.hookimpl(optionalhook=True)
def pytest_testnodedown(node: Any) -> None:
    """pytest-xdist ignores a worker's exit status, so each hands its leaks over."""
    leaked = getattr(node, "workeroutput", {}).get("leaked", {})
    node.config.stash.setdefault(_WORKER_LEAKS, {}).update(leaked)


@pytest.hookimpl(trylast=True)
def pytest_sessionfinish(session: pytest.Session) -> None:
    if session.exitstatus != pytest.ExitCode.OK:
        return  # a failed test's traceback keeps its objects alive
    leaked = session.config.stash.get(_WORKER_LEAKS, {}) | leaked_objects()
    if hasattr(session.config, "workeroutput"):
        session.config.workeroutput["leaked"] = leaked
    elif leaked:
        print(f"\nstand-in: Objective-C objects outlived the session: {leaked}")
        session.exitstatus = pytest.ExitCode.TESTS_FAILED
