"""The chart of docs/explanation/performance.md."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from matplotlib.figure import Figure

from benchmarks.markdown import HEADRACE, PURE, label, per_cpu_s, per_wall_s, thousands
from benchmarks.results import Run

_OURS = {HEADRACE: "#1f6fb2", PURE: "#8fb7d9"}
_THEIRS, _INK = "#b9bfc6", "#30363d"
_RATES = {"Thousands of records a CPU second": per_cpu_s, "Thousands of records a wall second": per_wall_s}


def draw(routes: Mapping[str, Mapping[str, Sequence[Run]]], path: Path) -> None:
    """Draw a bar for each contender's median and a line for its spread, a route at a time."""
    heights = [len(field) + 0.4 for field in routes.values()]
    figure = Figure(figsize=(9, 0.6 + 0.26 * sum(heights) + 0.4 * len(routes)), layout="constrained")
    grid = figure.subplots(len(routes), 2, sharex=True, sharey="row", height_ratios=heights, squeeze=False)
    for row, (title, field) in zip(grid, routes.items(), strict=True):
        for axes, rate in zip(row, _RATES.values(), strict=True):
            for place, (name, runs) in enumerate(field.items()):
                median, lowest, highest = rate(runs)
                axes.barh(place, median, height=0.72, color=_OURS.get(name, _THEIRS))
                axes.hlines(place, lowest, highest, color=_INK, linewidth=1)
                beside = {"xytext": (4, 0), "textcoords": "offset points", "va": "center"}
                axes.annotate(thousands(median), (highest, place), color=_INK, fontsize=9, **beside)
            axes.set_yticks(range(len(field)), [label(runs) for runs in field.values()])
            axes.set(ylim=(len(field) - 0.3, -0.7), xticks=[], xmargin=0.1)
            axes.tick_params(length=0)
            axes.spines[["top", "right", "bottom"]].set_visible(False)
        row[0].set_title(title, loc="left", fontsize=10, fontweight="bold")
    for axes, unit in zip(grid[-1], _RATES, strict=True):
        axes.set_xlabel(unit, loc="left")
    figure.savefig(path, dpi=130)
