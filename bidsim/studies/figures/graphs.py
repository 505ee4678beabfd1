"""Who set whose price, and who targets what: as drawings when small, and as matrices when large."""

import math
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import PowerNorm
from matplotlib.patches import FancyArrowPatch
from scipy import sparse
from scipy.sparse.csgraph import reverse_cuthill_mckee

from bidsim.market.market import Market
from bidsim.market.run import Run
from bidsim.protocol.errors import InputError
from bidsim.studies.figures import style
from bidsim.studies.formatting import amount

_MOST_IN_A_RING = 8
_MOST_IN_A_COLUMN = 20
_MOST_CELLS = 50  # along a side of the price matrix


def price_graph(run: Run, ax: Axes | None = None) -> Axes:
    """`run.price_graph()`: arrows from whoever set a price to who paid it, as wide as the money.

    With more than eight bidders it is a matrix, in order of spend, whose cells pool neighbours.
    """
    ax, graph = style.label(style.axes(ax), "Who set whose price"), run.price_graph()
    if not graph.size("weight"):
        style.note(ax, "nobody paid anything")
    elif len(run.names) <= _MOST_IN_A_RING:
        _ring(ax, graph)
    else:
        _price_matrix(ax, graph, run)
    return ax


def _ring(ax: Axes, graph: Any) -> None:
    import networkx as nx

    places, total = nx.circular_layout(graph), graph.size("weight")
    most = max(spend for _, spend in graph.nodes(data="spend"))
    colours, radii = {}, {}
    for k, (name, node) in enumerate(graph.nodes(data=True)):
        is_bidder, (x, y) = node["kind"] == "bidder", places[name]
        colours[name] = style.colour(k) if is_bidder else style.GREY
        radii[name] = 4 + 9 * (node["spend"] / most) ** 0.5
        ax.plot(x, y, "o" if is_bidder else "s", color=colours[name], markersize=2 * radii[name])
        paid = f"\npaid {amount(node['spend'])}" if is_bidder else ""
        ax.annotate(
            style.literal(name, 20) + paid,
            (x, y),
            (x * (radii[name] + 4), y * (radii[name] + 4)),
            textcoords="offset points",
            ha="left" if x > 0.2 else "right" if x < -0.2 else "center",
            va="bottom" if y > 0.6 else "top" if y < -0.6 else "center",
            fontsize=9,
        )
    edges = sorted(graph.edges(data="weight"), key=lambda edge: edge[2])
    widest = edges[-1][2]
    for setter, payer, money in edges:
        if money >= 0.002 * total:
            width = 0.4 + 5 * money / widest
            head = f"simple,tail_width={width},head_width={4 + 1.6 * width},head_length={5 + width}"
            arrow = FancyArrowPatch(
                places[setter],
                places[payer],
                arrowstyle=head,
                connectionstyle="arc3,rad=0.13",
                shrinkA=radii[setter] + 2,
                shrinkB=radii[payer] + 2,
            )
            arrow.set(facecolor=colours[setter], linewidth=0, alpha=0.8)
            ax.add_patch(arrow)
    ax.set(xlim=(-1.8, 1.8), ylim=(-1.45, 1.45), xticks=[], yticks=[])
    ax.spines[:].set_visible(False)
    caption = f"Arrows run from runner-up to winner. The widest carries {amount(widest)}."
    ax.set_xlabel(caption, fontsize=9, color=style.GREY)


def _price_matrix(ax: Axes, graph: Any, run: Run) -> None:
    import networkx as nx

    names = [run.names[i] for i in np.argsort(-run.spend, kind="stable")]
    others, count = list(graph)[len(names) :], len(names)
    money = nx.to_scipy_sparse_array(graph, [*names, *others])[:, :count]
    pool = _pooling(count, _MOST_CELLS)
    cells = 100 * (pool @ money[:count] @ pool.T).toarray() / run.revenue
    _heat(ax, cells, names, names, "% of revenue")
    shares = [f"{name} set {graph.out_degree(name, 'weight') / run.revenue:.1%}" for name in others]
    payer = "payer, by rank of spend" + (f"\nNot shown: {', '.join(shares)}" if shares else "")
    style.label(ax, "Who set whose price", payer, "runner-up, by rank of spend")


def targeting_graph(market: Market | Run, ax: Axes | None = None) -> Axes:
    """Who targets what, from the market's targeting or else from its data's segments.

    With more than twenty bidders or segments it is a matrix. Either way they are ordered so that
    those who share a segment or a bidder lie close together.
    """
    market = market.market if isinstance(market, Run) else market
    links, shares = _links(market)
    both = sparse.block_array([[None, links], [links.T, None]], format="csr")
    order = reverse_cuthill_mckee(both, symmetric_mode=True)[::-1]
    rows, columns = order[order < len(shares)], order[order >= len(shares)] - len(shares)
    links, ax = links[rows][:, columns], style.label(style.axes(ax), "Who targets what")
    segments, names = [market.segment_names[k] for k in rows], [market.names[i] for i in columns]
    if max(links.shape) > _MOST_IN_A_COLUMN:
        down, across = (_pooling(side, 100) for side in links.shape)
        sizes = np.outer(down.sum(axis=1), across.sum(axis=1))
        _heat(ax, 100 * (down @ links @ across.T).toarray() / sizes, segments, names, "% targeted")
        return style.label(ax, "Who targets what", "bidders", "segments")

    left, right = (-(np.arange(len(side)) + 0.5) / len(side) for side in (names, segments))
    lines = [[(0, left[i]), (1, right[k])] for k, i in zip(*links.nonzero(), strict=True)]
    ax.add_collection(LineCollection(lines, colors=style.GREY, linewidths=0.8, alpha=0.7))
    ax.scatter(0 * left, left, 40, style.BLUE, zorder=3)
    ax.scatter(0 * right + 1, right, 15 + 100 * shares[rows] / shares.max(), style.ORANGE, zorder=3)
    for name, y in zip(names, left, strict=True):
        ax.text(-0.04, y, style.literal(name, 20), ha="right", va="center", fontsize=9)
    for segment, share, y in zip(segments, shares[rows], right, strict=True):
        ax.text(1.05, y, f"{style.literal(segment, 20)} ({share:.0%})", va="center", fontsize=9)
    ax.set(xlim=(-0.5, 1.65), ylim=(-1, 0), xticks=[], yticks=[])
    ax.spines[:].set_visible(False)
    ax.set_xlabel("Bidders, and segments with their share of traffic", fontsize=9, color=style.GREY)
    return ax


def _links(market: Market) -> tuple[Any, Any]:
    """Ones in a sparse matrix of segments × bidders, and each segment's share of the traffic."""
    data = market.recorded
    if data is not None and data.segments is not None:
        rounds, count = len(data.segments), len(data.segment_names)
        held = sparse.csr_array(
            (np.ones(rounds), (data.segments, np.arange(rounds))), (count, rounds)
        )
        values = getattr(market.source, "values", data.values)
        return sparse.csr_array(held @ values).sign(), held.sum(axis=1) / rounds
    if market.eligibility is None:
        raise InputError("this market has no targeting, and its values have no segments")
    return market.eligibility.weights.sign(), market.eligibility.shares


def _pooling(count: int, most: int) -> Any:
    """The matrix that adds up `count` rows in at most `most` runs of neighbours."""
    each = np.arange(count)
    return sparse.csr_array((np.ones(count), (each // math.ceil(count / most), each)))


def _heat(ax: Axes, cells: Any, rows: list[Any], columns: list[Any], unit: str) -> None:
    extent = (0.5, len(columns) + 0.5, len(rows) + 0.5, 0.5)
    image = ax.imshow(cells, "Blues", PowerNorm(0.6, 0), aspect="auto", extent=extent)
    image.set_interpolation("nearest")
    ax.figure.colorbar(image, ax=ax, label=unit)
    ax.grid(False)
    if len(rows) <= _MOST_IN_A_COLUMN:
        ax.set_yticks(range(1, len(rows) + 1), [style.literal(name, 16) for name in rows])
    if len(columns) <= _MOST_IN_A_COLUMN:
        labels = [style.literal(name, 16) for name in columns]
        ax.set_xticks(range(1, len(columns) + 1), labels, rotation=90)
