"""The text of the report."""

from __future__ import annotations

import fnmatch
import os
import re
import textwrap
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from .._io.drawing import printable
from .._runtime import system
from .questions import PREFACE, QUESTIONS
from .supervisor import Outcome

# By device, in the order in which they were run.
Outcomes = Mapping[str, Sequence[Outcome]]

_SETTINGS = ("MPSGRAPH_", "MTL_")
_WORDS = {"ran": "ran with nothing to compare", "error": "raised"}
_MEASURED = {
    "memory/": "Growth of the process's memory:",
    "time/": "Median time of a call, from NumPy's arrays to NumPy's arrays:",
}


def matching(names: Iterable[str], patterns: Sequence[str]) -> list[str]:
    """The names that match any of these shell patterns."""
    return [name for name in names if any(fnmatch.fnmatchcase(name, p) for p in patterns)]


def tally(outcomes: Sequence[Outcome], names: Sequence[str]) -> str:
    """Such as "12 passed, 1 wrong"."""
    statuses = {outcome.name: outcome.status for outcome in outcomes}
    counts = Counter(statuses.get(name, "not run") for name in names)
    return ", ".join(f"{n} {_WORDS.get(status, status)}" for status, n in counts.most_common())


def _results(outcomes: Outcomes, names: Sequence[str]) -> Iterable[str]:
    yield "Results:"
    for device, results in outcomes.items():
        remarks = [o.detail for o in results if o.name == "open" and o.detail and not o.is_finding]
        yield f"  {device}{''.join(f' ({remark})' for remark in remarks)}"
        for group in dict.fromkeys(name.partition("/")[0] for name in names):
            yield f"    {group:9} {tally(results, matching(names, [f'{group}/*']))}"


def _measurements(outcomes: Outcomes) -> Iterable[str]:
    for group, title in _MEASURED.items():
        lines = [
            f"  {device:7} {name.removeprefix(group):18} {detail}"
            for device, results in outcomes.items()
            for name, status, detail in results
            if name.startswith(group) and status in ("passed", "skipped")
        ]
        if lines:
            yield "\n".join([title, *lines])


def _questions(outcomes: Outcomes, names: Sequence[str]) -> Iterable[str]:
    yield "Open questions about MPSGraph, which only a Mac's metal device can answer:"
    yield textwrap.indent(PREFACE, "  ")
    for topic, patterns, unreached in QUESTIONS:
        yield f"  {topic}"
        asked = matching(names, patterns)
        for device, results in outcomes.items() if patterns else ():
            yield f"    {device}: {tally(results, asked) or 'not selected'}"
        if unreached:
            yield f"    {'left open' if patterns else 'cannot be tried'}: {unreached}"


def _findings(findings: Sequence[tuple[str, Outcome]], unrun: int) -> Iterable[str]:
    caveat = f", and {unrun} checks were not run" if unrun else ""
    yield f"Findings: {len(findings) or 'none'}{caveat}"
    for device, (name, status, detail) in findings:
        yield f"\n  {status.upper()} on {device}: {name}"
        yield textwrap.indent(detail, "    ")


def render(
    devices: str, names: Sequence[str], outcomes: Outcomes, findings: Sequence[tuple[str, Outcome]]
) -> str:
    """The whole report, with "~" for the user's home folder."""
    settings = [f"\n{k}={v}" for k, v in sorted(os.environ.items()) if k.startswith(_SETTINGS)]
    unrun = sum(len(set(names) - {o.name for o in results}) for results in outcomes.values())
    sections = [
        f"Report of `mpsgraph check`\n{system.describe_software()}{''.join(settings)}",
        devices,
        "\n".join(_results(outcomes, names)),
        *_measurements(outcomes),
        "\n".join(_questions(outcomes, names)),
        "\n".join(_findings(findings, unrun)),
    ]
    text = "\n".join(map(printable, "\n\n".join(sections).split("\n")))
    home = os.path.expanduser("~").rstrip("/")
    return re.sub(rf"(?<![\w/]){re.escape(home)}(?=/)", "~", text) if home else text
