"""Turns results, as they are saved in JSON, into Markdown tables."""

from __future__ import annotations

import statistics
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from . import zoo
from .serving import MEMORY_TARGET
from .workloads import FIRST_CALL_TARGET, FLOAT64_KERNELS, KERNEL_TARGETS, OURS

Run = dict[str, Any]  # one device's results
Row = dict[str, Any]  # one workload's

MIB = 1 << 20


@dataclass(frozen=True)
class Score:
    """A peer's figure over ours, so that more is better."""

    title: str
    ours: str
    peer: str
    ratio: float
    target: float | None

    @property
    def is_missed(self) -> bool:
        return self.target is not None and round(self.ratio, 2) < self.target


def duration(seconds: float) -> str:
    """Three figures and a unit."""
    for unit, size in ("ns", 1e-9), ("us", 1e-6), ("ms", 1e-3):
        if seconds < 999.5 * size:
            return f"{seconds / size:.3g} {unit}"
    return f"{seconds:.3g} s"


def _memory(count: float) -> str:
    return f"{count / MIB:.0f} MiB"


def _timed(row: Row) -> dict[str, Any]:
    return {name: figures for name, figures in row["engines"].items() if "median" in figures}


def _score(
    row: Row,
    title: str,
    target: float | None,
    figure: str = "median",
    peer: str | None = None,
    show: Callable[[float], str] = duration,
) -> Score | None:
    """Against one peer, or else the best."""
    values = {name: figures[figure] for name, figures in _timed(row).items()}
    ours = values.pop(OURS, None)
    peer = peer or min(values, key=values.get, default=None)
    if ours is None or peer not in values:
        return None
    return Score(title, show(ours), f"{peer}, {show(values[peer])}", values[peer] / ours, target)


def _own_score(row: Row, rows: list[Row]) -> Score | None:
    """Of a workload that has no peer: against another of ours, or as a rate of reading."""
    ours = {other["name"]: _timed(other).get(OURS, {}).get("median") for other in rows}
    seconds, baseline = ours[row["name"]], ours.get(row.get("baseline"))
    if seconds and baseline:
        peer = f"{row['baseline']}, {duration(baseline)}"
        return Score(row["title"], duration(seconds), peer, baseline / seconds, row["target"])
    if seconds and row.get("bytes_read"):
        rate = row["bytes_read"] / seconds / 1e12
        return Score(row["title"], duration(seconds), "", rate, row["target"])
    return None


def _kernels(rows: list[Row], double: bool) -> list[Row]:
    kernels = [row for row in rows if row["kind"] == "kernel"]
    return [row for row in kernels if row["name"].startswith(FLOAT64_KERNELS) == double]


def _kernel_score(rows: list[Row], peer: str, subject: str = "`jit` kernels") -> Score | None:
    found = [score for row in rows if (score := _score(row, "", None, peer=peer))]
    if not found:
        return None
    mean = statistics.geometric_mean(score.ratio for score in found)
    title = f"{subject} over {peer}, geometric mean of {len(found)}"
    return Score(title, "", peer, mean, KERNEL_TARGETS.get(peer))


def _zoo_score(run: Run) -> Score | None:
    rows = [row for row in run["rows"] if row["kind"] == "zoo"]
    ratios = [score.ratio for row in rows if (score := _score(row, "", None))]
    if not ratios:
        return None
    setting, title = zoo.SETTINGS[run["device"]], f"The zoo, geometric mean of {len(ratios)}"
    return Score(title, "", setting.peer, statistics.geometric_mean(ratios), setting.mean_ratio)


def scores(run: Run) -> list[Score]:
    """The lines of the table of targets."""
    kernels = _kernels(run["rows"], double=False)
    rows = [row for row in run["rows"] if row["kind"] != "kernel"]
    found = [_score(row, row["title"], row["target"]) or _own_score(row, rows) for row in rows]
    found.append(_zoo_score(run))
    found += [_kernel_score(kernels, peer) for peer in ("numpy", "jax", "numba")]
    doubles = _kernels(run["rows"], double=True)
    found += [_kernel_score(doubles, peer, "`jit` kernels in float64") for peer in KERNEL_TARGETS]
    for row in rows:
        if row["name"] == "resnet18-float16" and not run.get("together"):
            title = "First call of ResNet-18"
            found.append(_score(row, title, FIRST_CALL_TARGET, "first_call", "torch-graphs"))
        if row["kind"] in ("resnet18", "onnx", "serving"):
            title = f"Peak memory of {row['title']}"
            target = MEMORY_TARGET if row["kind"] == "serving" else 1.0
            found.append(_score(row, title, target, "peak_bytes", "onnxruntime", _memory))
        if row["kind"] == "training" and "torch-compile" not in row["engines"]:
            title = f"Peak memory of {row['title'][0].lower()}{row['title'][1:]}"
            found.append(_score(row, title, 1.0, "peak_bytes", "torch", _memory))
    return [score for score in found if score]


def _table(head: list[str], lines: Iterable[list[str]]) -> str:
    body = [f"| {' | '.join(cells)} |" for cells in lines]
    return "\n".join([f"| {' | '.join(head)} |", "|---" * len(head) + "|", *body]) if body else ""


def _ratios(run: Run, with_targets: bool) -> str:
    def cells(score: Score) -> list[str]:
        verdict = "**missed**" if score.is_missed else "met"
        target = "" if score.target is None else f"{score.target:g}, {verdict}"
        return [score.title, score.ours, score.peer, f"{score.ratio:.2f}", *[target] * with_targets]

    head = ["Workload", "Ours", "Peer", "Ratio", *["Target"] * with_targets]
    return _table(head, map(cells, scores(run)))


def median_and_spread(figures: dict[str, Any]) -> str:
    """The median, and half the distance between the quartiles."""
    low, high = figures["quartiles"]
    return f"{duration(figures['median'])} ±{(high - low) / 2 / figures['median']:.0%}"


def _first_call_and_memory(figures: dict[str, Any]) -> str:
    return f"{duration(figures['first_call'])}, {_memory(figures['peak_bytes'])}"


def _by_engine(head: str, rows: list[Row], show: Callable[[dict[str, Any]], str]) -> str:
    names = list(dict.fromkeys(name for row in rows for name in row["engines"]))

    def cell(figures: dict[str, Any] | None) -> str:
        return "" if figures is None else "failed" if "failure" in figures else show(figures)

    lines = ([row["title"], *(cell(row["engines"].get(name)) for name in names)] for row in rows)
    return _table([head, *names], lines)


def _scaling(run: Run) -> str:
    ours = {row["name"]: _timed(row).get(OURS) for row in run["rows"]}

    def cells(row: Row) -> list[str]:
        pair = ours[row["tenfold_of"]], ours[row["name"]]
        growth = [
            ([x["median"] for x in pair], duration),
            ([x["first_call"] for x in pair], duration),
            ([max(x["peak_bytes"] - x["idle_bytes"], 1) for x in pair], _memory),
        ]
        return [row["title"], *(f"{show(a)} to {show(b)}, x{b / a:.1f}" for (a, b), show in growth)]

    rows = [row for row in run["rows"] if ours.get(row["tenfold_of"]) and ours[row["name"]]]
    head = ["At ten times the size", "Warm call", "First call", "Memory added"]
    return _table(head, map(cells, rows))


def failures(run: Run) -> list[tuple[str, str, str]]:
    """The engine, the workload and the reason of each."""
    return [
        (name, row["name"], figures["failure"])
        for row in run["rows"]
        for name, figures in row["engines"].items()
        if "failure" in figures
    ]


def markdown(run: Run, with_targets: bool = True) -> str:
    """All the tables of one device. The targets are for the project, so the manual has none."""
    versions = ", ".join(f"{name} {v}" for name, v in run["versions"].items() if "-" not in name)
    raced = [row for row in run["rows"] if not row["name"].startswith("scaling")]
    kernels, doubles = _kernels(raced, double=False), _kernels(raced, double=True)
    others = [row for row in raced if row["kind"] != "kernel"]
    first_calls = [] if run.get("together") else others  # which then slow each other
    imports = run.get("import_seconds")
    parts = [
        f"{run['hardware']}. {run['date']}: {versions}.",
        *(f"{note}." for note in run["notes"]),
        _ratios(run, with_targets),
        _by_engine("Warm call", others, median_and_spread),
        _by_engine("First call, peak memory", first_calls, _first_call_and_memory),
        _by_engine("`jit` kernel, warm call", kernels, median_and_spread),
        _by_engine("`jit` kernel in float64, warm call", doubles, median_and_spread),
        _scaling(run),
        f"`import mpsgraph` adds {duration(imports)} to NumPy's import." if imports else "",
    ]
    return "\n\n".join(part for part in parts if part)
