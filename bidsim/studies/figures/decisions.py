"""Figures of experiments and searches."""

from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, PercentFormatter

from bidsim.protocol.errors import InputError, unknown
from bidsim.studies.figures import style
from bidsim.studies.formatting import heading

if TYPE_CHECKING:
    from bidsim.studies.experiments import Experiment
    from bidsim.studies.search import Search


def designs(experiment: "Experiment", metric: str | None = None, ax: Axes | None = None) -> Axes:
    """What each design reads under each seed, and in the mean, beside the truth.

    `metric` is by default the first, revenue.
    """
    metric = metric or experiment.metrics[0]
    if metric not in experiment.metrics:
        raise InputError(unknown("metric", metric, experiment.metrics))
    ax, readings = style.axes(ax), experiment.readings[experiment.readings["metric"] == metric]
    rows = experiment.designs[experiment.designs["metric"] == metric]
    ax.axvline(rows["truth"].iloc[0], color=style.RED, lw=1.4, label="truth, at launch")
    places = {design: at for at, design in enumerate(rows["design"])}
    offsets = np.resize(np.linspace(-0.18, 0.18, len(experiment.seeds)), len(readings))
    at = readings["design"].map(places) + offsets
    ax.plot(
        readings["estimate"], at, "o", color=style.BLUE, ms=3, alpha=0.5, label="one experiment"
    )
    means: dict[str, Any] = {"fmt": "D", "color": "black", "ms": 5, "capsize": 3}
    ax.errorbar(
        rows["estimate"], range(len(rows)), xerr=rows["bias_margin"], label="mean, 95%", **means
    )
    ax.set_yticks(range(len(rows)), map(heading, rows["design"]))
    ax.set_ylim(len(rows) - 0.5, -0.5)
    _percentages(ax.xaxis)
    style.legend(ax)
    return style.label(ax, f"What each design reads: {metric}", f"change in {metric} (%)")


def frontier(search: "Search", ax: Axes | None = None) -> Axes:
    """Revenue against welfare for all that a search tried, as changes from the scenario."""
    ax, tried = style.axes(ax), search.evaluations
    relative = search.base["welfare"] > 0 and search.base["revenue"] > 0

    def place(rows: Any) -> list[Any]:
        names = ("welfare", "revenue")
        return [rows[x] / search.base[x] - 1 if relative else rows[x] for x in names]

    ax.plot(*place(tried), "o", color="#BBBBBB", ms=3, label="tried")
    ax.plot(*place(search.frontier), "o-", color=style.BLUE, ms=3.5, lw=1.2, label="frontier")
    ax.plot(*place(search.base), "s", color="black", ms=6, label="as it stands")
    ax.plot(*place(tried.iloc[search.best]), "*", color=style.RED, ms=13, label="best")
    # Settings that are far worse in both would leave the frontier a speck.
    shown = np.column_stack(
        [place(search.frontier), place(search.base), place(tried.iloc[search.best])]
    )
    for key, low, high in zip(("xlim", "ylim"), shown.min(axis=1), shown.max(axis=1), strict=True):
        if high - low > 1e-3 * (1 if relative else high):
            ax.set(**{key: (low - 0.3 * (high - low), high + 0.1 * (high - low))})
    if relative:
        lines: dict[str, Any] = {"welfare": ax.axvline, "revenue": ax.axhline}
        for bound in search.goal.bounds:
            if line := lines.get(bound.metric):
                line(bound.limit, color=style.RED, lw=0.8, linestyle="--", label="bound")
        _percentages(ax.xaxis)
        _percentages(ax.yaxis)
    style.legend(ax)
    label = "change in {} (%)" if relative else "{} (money)"
    return style.label(ax, "Revenue against welfare", *map(label.format, ("welfare", "revenue")))


def _percentages(axis: Any) -> None:
    axis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    axis.set_major_formatter(PercentFormatter(1))
