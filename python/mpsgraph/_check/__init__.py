"""`mpsgraph check`: every op and way of running, on each device, against outside references.

This process never touches a device, so nothing that a driver does can cost it the report.
"""

from __future__ import annotations

import json
import sys
from collections.abc import Sequence
from typing import TextIO

from . import report
from .catalogue import all_checks
from .supervisor import Outcome, Worker, run_checks


def select(patterns: Sequence[str], bench: bool = False) -> list[str]:
    """The names of the checks that match any pattern, or of all. `bench` adds the timings."""
    names = list(all_checks())
    timings = report.matching(names, ["time/*"])
    names = [name for name in names if bench or name not in timings]
    if unmatched := [pattern for pattern in patterns if not report.matching(names, [pattern])]:
        raise ValueError(f"no check matches {unmatched[0]!r}; --list gives their names")
    chosen = [name for name in report.matching(names, patterns or ["*"]) if name not in timings]
    return chosen + timings if bench else chosen


class Survey:
    """The checks of one report."""

    def __init__(self, names: Sequence[str], devices: Sequence[str], timeout: float) -> None:
        self._names, self._timeout = names, timeout
        self.findings: list[tuple[str, Outcome]] = []
        with Worker(timeout) as worker:
            listing = worker.ask("devices", is_first=True)
        if listing.is_finding:
            self.findings.append(("any device", listing))
            self._description, present = "The devices could not be listed.", devices or ["cpu"]
        else:
            self._description, present = json.loads(listing.detail)
        chosen = [device.removesuffix(":0") for device in devices]
        if not listing.is_finding and (absent := [d for d in chosen if d not in present]):
            raise ValueError(f"there is no device {absent[0]!r}; present are: {', '.join(present)}")
        self._outcomes: dict[str, list[Outcome]] = {device: [] for device in chosen or present}

    def run(self, file: TextIO) -> None:
        """Runs them and writes the report, even if interrupted. Progress goes to standard error."""
        try:
            for device in self._outcomes:
                self._run_on(device)
        finally:
            text = report.render(self._description, self._names, self._outcomes, self.findings)
            print(text, file=file)

    def _run_on(self, device: str) -> None:
        outcomes = self._outcomes[device]
        print(f"{device}: running {len(self._names)} checks", file=sys.stderr)
        for outcome in run_checks(self._names, device, self._timeout):
            outcomes.append(outcome)
            if outcome.is_finding:
                self.findings.append((device, outcome))
                print(f"{device}: {outcome.name}: {outcome.status}", file=sys.stderr)
        print(f"{device}: {report.tally(outcomes, self._names)}", file=sys.stderr)
