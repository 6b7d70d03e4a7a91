"""Refresh the tables and the plot of docs/performance.md from saved results.

    python -m benchmarks.render RESULTS.json [RESULTS.json ...]

A device's tables replace the text between its two marks. Other devices' tables stay, but the plot
shows only the results that are given.
"""

from __future__ import annotations

import argparse
import json
from pathlib import Path

from .plot import plot
from .report import Run, markdown

PAGE = Path(__file__).parent.parent / "docs" / "performance.md"


def with_tables(page: str, run: Run) -> str:
    """The page with this run's tables in their place."""
    start, end = f"<!-- {run['device']} -->", f"<!-- /{run['device']} -->"
    before, found, rest = page.partition(start)
    if not found or end not in rest:
        raise ValueError(f"the page needs the marks {start} and {end}")
    return f"{before}{start}\n{markdown(run, with_targets=False)}\n{rest[rest.index(end) :]}"


def main() -> None:
    parser = argparse.ArgumentParser(description="Refresh docs/performance.md from saved results.")
    parser.add_argument("results", nargs="+", type=Path)
    parser.add_argument("--page", type=Path, default=PAGE)
    arguments = parser.parse_args()
    try:
        runs = [run for path in arguments.results for run in json.loads(path.read_text())]
        page = arguments.page.read_text()
        for run in runs:
            page = with_tables(page, run)
    except (OSError, ValueError) as error:
        parser.error(str(error))
    arguments.page.write_text(page)
    plot(runs, arguments.page.with_suffix(".svg"))


if __name__ == "__main__":
    main()
