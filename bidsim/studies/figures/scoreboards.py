"""The figure of a scoreboard."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from bidsim.studies.figures import style
from bidsim.studies.formatting import heading
from bidsim.studies.scoreboard import groups


def scores(table: pd.DataFrame, ax: Axes | None = None) -> Axes:
    """A dot for each bidder's share in each market of a table from `score`, and her mean.

    Markets with few wins are left out, and a negative share is drawn at zero.
    """
    ax, table = style.axes(ax), table[table["share"].notna() & (groups(table) != "few wins")]
    places, bidders = pd.factorize(table["bidder"])
    labels, shares = groups(table), table["share"].clip(lower=0)
    kinds = labels.cat.categories
    for k, group in enumerate(kinds):
        own = (labels == group).to_numpy()
        heights = places[own] + 0.7 * ((k + 0.5) / len(kinds) - 0.5)
        marker = style.MARKERS[k]
        ax.plot(
            shares[own],
            heights,
            marker,
            color=style.colour(k),
            ms=4,
            alpha=0.7,
            label=heading(group),
        )
    means, rows = table["share"].groupby(places).mean().clip(lower=0), np.arange(len(bidders))
    ax.vlines(means, rows - 0.4, rows + 0.4, "black", lw=1.5, label="mean", zorder=3)
    ax.axvline(1, color=style.GREY, lw=0.8, ls="--")
    ax.set_yticks(rows, list(map(style.literal, bidders)))
    ax.set_yticks(rows[1:] - 0.5, minor=True)
    ax.tick_params(axis="y", which="both", length=0)
    ax.grid(False, axis="y")
    ax.grid(axis="y", which="minor", color="#CCCCCC", linewidth=0.7)
    ax.set_ylim(max(len(bidders), 1) - 0.5, -0.5)
    style.legend(ax)
    return style.label(ax, "How well each bids", "share of her best fixed multiplier's objective")
