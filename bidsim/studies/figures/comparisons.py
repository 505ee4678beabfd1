"""Figures of a comparison."""

from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, PercentFormatter

from bidsim.studies.figures import style
from bidsim.studies.formatting import change, heading

if TYPE_CHECKING:
    from bidsim.studies.comparison import Comparison

_MOST_NAMED = 20
_VERDICTS = {
    "gains": (style.BLUE, ">"),
    "loses": (style.RED, "<"),
    "mixed": (style.ORANGE, "D"),
    "unclear": (style.GREY, "o"),
    "unchanged": ("#BBBBBB", "s"),
}


def differences(comparison: "Comparison", ax: Axes | None = None) -> Axes:
    """Each metric's paired difference and its 95% interval, as a share of the base's mean."""
    rows = comparison.metrics_in_order
    rows = rows[np.isfinite(rows["relative"])]
    ax, shares = _forest(ax), rows["relative"].to_numpy()
    margin = comparison.relative_margins[rows.index].to_numpy()
    ax.errorbar(
        shares, range(len(rows)), xerr=margin, fmt="o", color="#33506B", capsize=3, zorder=4
    )
    for at, each in enumerate(shares):
        above: dict[str, Any] = {"textcoords": "offset points", "ha": "center", "fontsize": 8}
        behind = {"facecolor": "white", "linewidth": 0, "pad": 0.5}
        ax.annotate(change(each), (each, at), (0, 6), bbox=behind, **above)
    ax.set_yticks(range(len(rows)), [style.literal(heading(name)) for name in rows.index])
    ax.set_ylim(len(rows) - 0.5, -0.7)
    ax.xaxis.set_major_formatter(PercentFormatter(1))
    return style.label(ax, "What changes", "change from the base (%), with its 95% interval")


def gains(comparison: "Comparison", ax: Axes | None = None) -> Axes:
    """Each bidder's difference in her own objective and, where that is value, in her utility.

    Those for whom nothing changes are left out. Many bidders are shown by rank, unnamed.
    """
    rows = comparison.changed
    if not len(rows):
        ax = style.label(style.axes(ax), "Who gains and who loses")
        style.note(ax, "nothing changes for any bidder")
        return ax
    ax, named = _forest(ax), len(rows) <= _MOST_NAMED
    for verdict, (colour, marker) in _VERDICTS.items():
        own = rows[rows["verdict"] == verdict]
        if len(own):
            faint = 1 if named else max(0.1, min(0.6, 100 / len(rows)))
            ax.hlines(own.index + 1, own["low"], own["high"], colour, lw=1.2, alpha=faint)
            label = f"{verdict} ({len(own):,})"
            sure = verdict in ("gains", "loses")
            size = 3 if sure else 2
            look: dict[str, Any] = {"ms": 6 if named else size, "zorder": 4 if sure else 3}
            ax.plot(own["difference"], own.index + 1, marker, color=colour, label=label, **look)
    valuing = rows[rows["objective"].str.startswith("value")]
    if len(valuing):
        cross: dict[str, Any] = {"color": "black", "ms": 5 if named else 2, "label": "her utility"}
        ax.plot(valuing["utility_difference"], valuing.index + 1, "x", **cross)
    if named:
        ax.set_yticks(rows.index + 1, list(map(style.literal, rows["name"])))
    ax.set_ylim(1.02 * len(rows) + 0.5, 0.5 - 0.02 * len(rows))
    style.legend(ax)
    aims = " or ".join(sorted({aim.partition(",")[0] for aim in rows["objective"]}))
    x = f"difference in her {aims} (money), with its 95% interval"
    return style.label(ax, "Who gains and who loses", x, "" if named else "bidders, by rank")


def _forest(ax: Axes | None) -> Axes:
    ax = style.axes(ax)
    ax.axvline(0, color="black", lw=0.8)
    ax.margins(x=0.12)
    ax.xaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
    return ax
