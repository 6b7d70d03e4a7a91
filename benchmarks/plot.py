"""Draws each device's ratios."""

from __future__ import annotations

from pathlib import Path

from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from .report import Run, Score, scores

_AHEAD, _BEHIND = "#2a7f62", "#d1603d"
_TICKS = (0.125, 0.25, 0.5, 1, 2, 4, 8, 16, 32)


def _draw(axes: Axes, run: Run, found: list[Score]) -> None:
    for line, score in enumerate(found):
        colour = _AHEAD if score.ratio >= 1 else _BEHIND
        axes.barh(line, score.ratio - 1, left=1, height=0.6, color=colour)
        place = (max(score.ratio, 1), line)
        label = f"{score.ratio:.2f} ({score.peer.split(',')[0]})"
        axes.annotate(label, place, (6, 0), textcoords="offset points", va="center", fontsize=8)
    ratios = [score.ratio for score in found]
    axes.set_xscale("log")
    axes.minorticks_off()
    axes.set_xticks(_TICKS, [f"{tick:g}" for tick in _TICKS])
    axes.set_xlim(min(0.45, *ratios) * 0.9, max(3, *ratios) * 3)
    axes.set_yticks(range(len(found)), [score.title.replace("`", "") for score in found])
    axes.set_ylim(len(found) - 0.5, -0.5)
    axes.axvline(1, color="grey", linewidth=0.6)
    axes.set_title(run["hardware"], loc="right", fontsize=9)
    axes.spines[["top", "right"]].set_visible(False)


def plot(runs: list[Run], path: Path) -> None:
    """Write one panel for each run that has a ratio."""
    panels = [(run, found) for run in runs if (found := scores(run))]
    if not panels:
        return
    heights = [len(found) + 2 for _, found in panels]
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "", "font.size": 9}):
        figure = Figure((9, 0.3 * sum(heights) + 0.4), layout="constrained")
        grid = figure.subplots(len(panels), squeeze=False, height_ratios=heights)
        for axes, (run, found) in zip(grid[:, 0], panels, strict=True):
            _draw(axes, run, found)
        grid[-1, 0].set_xlabel("The peer's figure over ours: more is better.")
        figure.savefig(path, metadata={"Date": None})
