"""The look that all figures share. It changes none of matplotlib's global settings."""

import io
from collections.abc import Sequence
from typing import Any

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from bidsim.studies.formatting import shortened

# Okabe and Ito's palette, which stays distinct under colour blindness; its pale yellow comes last.
COLOURS = ("#0072B2", "#E69F00", "#009E73", "#D55E00", "#56B4E9", "#CC79A7", "#000000", "#F0E442")
BLUE, ORANGE, _, RED = COLOURS[:4]
GREY = "#777777"
MARKERS = "osD^vPX*"
DASHES = ("-", "--", ":", "-.")
COLOUR_MAP = "cividis"
PANEL = (5.6, 3.5)  # inches


class _Figure(Figure):
    def _repr_png_(self) -> bytes:
        """Jupyter shows a figure only if pyplot has been used, or if it has this method."""
        image = io.BytesIO()
        self.savefig(image, format="png", dpi=90)
        return image.getvalue()


def figure(
    rows: int = 1, columns: int = 1, size: tuple[float, float] | None = None, **options: Any
) -> tuple[Figure, Any]:
    """A figure and its styled axes, as from `plt.subplots`, but unknown to pyplot."""
    made = _Figure(figsize=size or (PANEL[0] * columns, PANEL[1] * rows), layout="constrained")
    grid = made.subplots(rows, columns, **options)
    for each in made.axes:
        axes(each)
    return made, grid


def axes(ax: Axes | None = None) -> Axes:
    """`ax` in the shared style or, without one, the axes of a new pyplot figure."""
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.subplots(figsize=PANEL, layout="constrained")[1]
    if not ax.has_data():
        ax.set_prop_cycle(color=COLOURS)
    ax.spines[["top", "right"]].set_visible(False)
    ax.grid(color="#E8E8E8", linewidth=0.7)
    ax.set_axisbelow(True)
    ax.tick_params(labelsize=9)
    return ax


def colour(index: int) -> str:
    return COLOURS[index % len(COLOURS)]


def literal(text: object, longest: int = 28) -> str:
    """A user's text as a label: shortened, and never read as mathematics or as "hide me"."""
    shown = shortened(text, longest)
    return ("\N{ZERO WIDTH SPACE}" if shown.startswith("_") else "") + shown.replace("$", r"\$")


def label(ax: Axes, title: str = "", x: str = "", y: str = "") -> Axes:
    ax.set_title(title, loc="left", fontsize=11)
    ax.set_xlabel(x, fontsize=9.5)
    ax.set_ylabel(y, fontsize=9.5)
    return ax


def legend(ax: Axes, handles: Sequence[Artist] | None = None, title: str | None = None) -> None:
    """A legend beside the axes or, if the figure's layout makes no room there, inside them."""
    handles = ax.get_legend_handles_labels()[0] if handles is None else handles
    if not handles:
        return
    figure: Any = ax.figure
    place: dict[str, Any] = {"loc": "upper left", "bbox_to_anchor": (1, 1), "frameon": False}
    grid = ax.get_gridspec()
    inches = figure.bbox.width / figure.dpi / (grid.ncols if grid else 1)
    if figure.figure.get_layout_engine() is None or inches < 0.8 * PANEL[0]:
        place = {"loc": "best", "edgecolor": "none"}
    ax.legend(handles=handles, title=title, fontsize=9, title_fontsize=9, **place)


def note(ax: Axes, text: str) -> None:
    """Say why the axes are empty."""
    ax.text(0.5, 0.5, text, transform=ax.transAxes, ha="center", va="center", color=GREY)
    ax.set_yticks([])
    ax.grid(False)


def count_ticks(axis: Any) -> None:
    """Write 20k for 20000, so that long numbers do not collide."""
    axis.set_major_formatter(EngFormatter(sep=""))
