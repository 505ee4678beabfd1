"""Figures of a run beside the real market."""

from typing import Literal

from matplotlib.axes import Axes

from bidsim.studies.figures import style
from bidsim.studies.validation import Validation

_NAMED = 3
_MOST_VECTOR_DOTS = 2000  # more are saved as a picture, which keeps a report small


def real_by_hour(validation: Validation, ax: Axes | None = None) -> Axes:
    """Real and simulated revenue in each hour of a `validation`."""
    ax, hours = style.axes(ax), validation.hours
    for side, colour in (("real", style.GREY), ("simulated", style.BLUE)):
        ax.plot(hours["hour"] + 0.5, hours[side], color=colour, label=side, linewidth=1.2)
    ax.set_ylim(bottom=0)
    style.legend(ax)
    return style.label(ax, "Revenue by hour", "hours from the first midnight", "revenue an hour")


def real_by_part(
    validation: Validation, by: Literal["campaign", "segment"] = "campaign", ax: Axes | None = None
) -> Axes:
    """Simulated against real spend, `by` campaign or segment, with the worst misses named."""
    ax, table = style.axes(ax), getattr(validation, f"{by}s")
    ax.axline((0, 0), slope=1, color=style.GREY, linewidth=0.8)
    for differs, label, colour, marker in (
        (False, "agrees", style.BLUE, "o"),
        (True, "differs", style.RED, "D"),
    ):
        if len(rows := table[table["differs"] == differs]):
            dots = ax.scatter(
                rows["real"], rows["simulated"], 14, colour, marker=marker, label=label
            )
            dots.set_rasterized(len(rows) > _MOST_VECTOR_DOTS)
    misses = (table["simulated"] - table["real"]).abs()[table["differs"]]
    for row in table.loc[misses.nlargest(_NAMED).index].to_dict("records"):
        place = row["real"], row["simulated"]
        ax.annotate(style.literal(row[by]), place, (4, 3), textcoords="offset points", fontsize=8)
    style.legend(ax)
    return style.label(ax, f"Spend by {by}", "real spend", "simulated spend")
