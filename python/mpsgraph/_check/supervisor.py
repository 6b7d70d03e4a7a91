"""Runs checks in another process, which it replaces when one aborts or hangs."""

from __future__ import annotations

import contextlib
import json
import os
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator, Sequence
from queue import Empty, SimpleQueue
from typing import NamedTuple

# -P keeps files in the current folder from standing in for modules.
WORKER = [sys.executable, "-P", "-m", f"{__package__}.worker"]
MAX_HANGS_IN_A_ROW = 5
_START_SECONDS, _GRACE_SECONDS, _LOG_BYTES = 60, 2, 6000


class Outcome(NamedTuple):
    """`status` is passed, ran (with nothing to compare), skipped, wrong, error, aborted or hung."""

    name: str
    status: str
    detail: str = ""

    @property
    def is_finding(self) -> bool:
        """Whether it shows a fault."""
        return self.status in ("wrong", "error", "aborted", "hung")


class Worker(contextlib.ExitStack):
    """One process. Leaving the `with` block ends it."""

    def __init__(self, timeout: float) -> None:
        super().__init__()
        self._timeout = min(timeout, threading.TIMEOUT_MAX)
        self._log = self.enter_context(tempfile.TemporaryFile("ab+"))  # noqa: SIM115
        self._log_start = 0
        self._process = subprocess.Popen(
            WORKER, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=self._log, bufsize=0
        )
        self._answers: SimpleQueue[bytes] = SimpleQueue()
        threading.Thread(target=self._listen, daemon=True).start()
        self.callback(self._stop)

    def _listen(self) -> None:
        assert self._process.stdout is not None
        with self._process.stdout as lines:
            for line in lines:
                if line.startswith(b'["'):  # anything else was printed as Python started
                    self._answers.put(line)
        self._answers.put(b"")

    def _stop(self) -> None:
        assert self._process.stdin is not None
        self._process.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(_GRACE_SECONDS)
        self._process.kill()
        self._process.stdin.close()

    def _with_log(self, name: str, status: str, detail: str) -> Outcome:
        log = os.pread(self._log.fileno(), _LOG_BYTES, self._log_start).decode(errors="replace")
        log = log.partition("\nExtension modules:")[0]
        return Outcome(name, status, f"{detail.strip()}\n{log}".strip())

    def _hung(self, name: str, seconds: float) -> Outcome:
        self._stop()
        return self._with_log(name, "hung", f"no answer in {seconds:g} s")

    def _ended(self, name: str) -> Outcome:
        seconds = max(self._timeout, _START_SECONDS)
        try:
            code = self._process.wait(seconds)
        except subprocess.TimeoutExpired:
            return self._hung(name, seconds)
        how = f"signal {-code} ({signal.strsignal(-code)})" if code < 0 else f"status {code}"
        return self._with_log(name, "aborted", f"the process ended with {how}")

    def ask(self, name: str, device: str | None = None, is_first: bool = False) -> Outcome:
        """Runs one check. The first has time to start Python and open the device."""
        assert self._process.stdin is not None
        seconds = max(self._timeout, _START_SECONDS * is_first)
        self._log_start = os.fstat(self._log.fileno()).st_size
        with contextlib.suppress(BrokenPipeError):
            self._process.stdin.write(f"{json.dumps([name, device])}\n".encode())
        try:
            line = self._answers.get(timeout=seconds)
        except Empty:
            return self._hung(name, seconds)
        if not line:
            return self._ended(name)
        outcome = Outcome(name, *json.loads(line))
        return self._with_log(*outcome) if outcome.is_finding else outcome

    def finish(self) -> Outcome:
        """Lets it exit, which is a check too."""
        assert self._process.stdin is not None
        self._log_start = os.fstat(self._log.fileno()).st_size
        self._process.stdin.close()
        outcome = self._ended("exit")
        return Outcome("exit", "passed") if self._process.returncode == 0 else outcome


def run_checks(names: Sequence[str], device: str, timeout: float) -> Iterator[Outcome]:
    """The outcome of opening the device, of each check in order, and of exiting."""
    done = hangs = 0
    while done < len(names) and hangs < MAX_HANGS_IN_A_ROW:
        with Worker(timeout) as worker:
            opened = worker.ask("open", device, is_first=True)
            if opened.is_finding or not done:
                yield opened
            if opened.is_finding:
                return
            for name in names[done:]:
                outcome = worker.ask(name, device)
                done, hangs = done + 1, hangs + 1 if outcome.status == "hung" else 0
                yield outcome
                if outcome.status in ("error", "aborted", "hung"):
                    break  # after an error too, since a GPU's may spoil all that follows
            else:
                yield worker.finish()
