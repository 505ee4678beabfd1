"""Figures of one run.

Up to eight bidders get a line each. More are grouped by kind, each as its median and the band that
holds 80% of its bidders. A red line marks each scheduled change.
"""

import math
import warnings
from collections import defaultdict

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from bidsim.market import delivery
from bidsim.market.events import Change
from bidsim.market.run import Run
from bidsim.protocol.plugin import Floats, Ints
from bidsim.studies.figures import style
from bidsim.studies.formatting import amount

_MOST_LINES = 31  # at periods' starts, or at changes; more would hide the curves
_BAR_COLOURS = {
    "revenue": "#BBBBBB",
    "liquid\nwelfare": "#33506B",
    "hindsight\noptimum": style.GREY,
    "welfare": "#A9C4DB",
}


def overview(run: Run) -> Figure:
    """Multipliers, spend against plan, and welfare against the optimum, side by side."""
    figure, (left, middle, right) = style.figure(1, 3, (12, 3.7), width_ratios=[4, 4, 3])
    entries: dict[str, Artist] = {}
    for ax in (multipliers(run, left), spend(run, middle)):
        handles, labels = ax.get_legend_handles_labels()
        entries |= dict(zip(labels, handles, strict=True))
        if beside := ax.get_legend():
            beside.remove()
    welfare(run, right)
    if entries:
        columns = len(entries) if sum(len(each) + 7 for each in entries) < 150 else 4
        handles = list(entries.values())
        figure.legend(
            handles=handles, loc="outside lower center", ncols=columns, frameon=False, fontsize=9
        )
    return figure


def multipliers(run: Run, ax: Axes | None = None) -> Axes:
    """The share of her value that each bidder bids, while she is in flight."""
    ax, shown = _time_axes(run, ax, "Multipliers", "bid / value"), _shown(run)
    rounds, (first, end) = run.trace.rounds[shown, None], run.campaigns.flights
    paths = np.where((first <= rounds) & (rounds < end), run.trace.multipliers[shown], np.nan)
    if not np.isfinite(paths).any():
        style.note(ax, "no bidder keeps a multiplier")
        return ax
    _draw(ax, run, run.trace.times[shown], paths, width=1.0)
    low, high = ax.get_ylim()
    ax.set_ylim(max(0, min(low, 0.8)), max(1.02, high))
    style.legend(ax)
    return ax


def spend(run: Run, ax: Axes | None = None) -> Axes:
    """The share of her whole budget that each bidder has spent, and her plan, dashed.

    Unlimited bidders are left out, unless all are unlimited: then it shows money.
    """
    limited, shown = np.isfinite(run.budgets) & (run.budgets > 0), _shown(run)
    times, spent = np.append(0, run.trace.times[shown]), _from_zero(run.trace.spend[shown])
    if not limited.any():
        ax = _time_axes(run, ax, "Spend (no budget to plan for)", "money spent so far")
        _draw(ax, run, times, spent)
    else:
        title = "Spend against plan"
        if unlimited := np.isinf(run.budgets).sum():
            title += f" ({unlimited:,} unlimited not shown)"
        ax = _time_axes(run, ax, title, "share of budget spent")
        budgets = np.where(limited, run.budgets, np.nan)
        _draw(ax, run, times, spent / budgets)
        plans = _from_zero(delivery.planned(run, run.trace.rounds[shown])) / budgets
        if np.ptp(plans[:, limited], axis=1).max() < 0.01:
            ax.plot(times, plans[:, limited.argmax()], "--", color="#333333", lw=1, label="plan")
        else:
            for colour, _, members in _groups(run):
                ax.plot(times, _quantiles(plans[:, members])[1], "--", color=colour, lw=0.9)
            ax.plot([], [], "--", color=style.GREY, lw=1, label="plan")
        ax.yaxis.set_major_formatter(PercentFormatter(1))
    ax.set_ylim(bottom=0)
    style.legend(ax)
    return ax


def pacing(run: Run, ax: Axes | None = None) -> Axes:
    """The share of a period's budget that is spent as the period goes by, and the plan, dashed.

    It pools all periods, and shows only the bidders and periods in which a budget bound.
    """
    timed, starts = run.timeline.times is not None, run.campaigns.period_times
    x = f"{'hours' if timed else 'auctions'} into the budget period"
    ax = style.label(
        style.axes(ax), "Pacing, where budgets bound", x, "share of the period's budget spent"
    )
    found = delivery.paths(run)
    bound = run.by_period["budget_bound"] & (found.budgets > 0)
    if not bound.any():
        style.note(ax, "no budget bound")
        return ax
    moments = np.linspace(0, starts[1] if len(starts) > 1 else run.timeline.end, 97)
    budgets = np.where(bound, found.budgets, np.nan)
    spent, plans = (
        _by_moment(run, found, each, moments) / budgets for each in (found.spend, found.plan)
    )
    for colour, label, members in _groups(run):
        if bound[:, members].any():
            low, median, high = _quantiles(spent[:, :, members].reshape(len(moments), -1))
            ax.plot(moments, median, color=colour, lw=1.4, label=label)
            ax.fill_between(moments, low, high, color=colour, alpha=0.12, lw=0)
    plan = _quantiles(plans.reshape(len(moments), -1))[1]
    ax.plot(moments, plan, "--", color="#333333", lw=1, label="median plan")
    ax.set_xlim(0, moments[-1])
    ax.set_ylim(bottom=0)
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    style.legend(ax)
    return ax


def _by_moment(run: Run, found: delivery.Paths, amounts: Floats, moments: Floats) -> Floats:
    """Moments × periods × bidders, by interpolation from zero at the start of each period."""
    periods = []
    for period, start in enumerate(run.campaigns.period_times):
        rows = found.periods == period
        times, path = np.append(0, found.times[rows] - start), _from_zero(amounts[rows])
        places = np.interp(moments, times, np.arange(len(times)))
        before = places.astype(int)
        step = path[np.minimum(before + 1, len(path) - 1)] - path[before]
        periods.append(path[before] + (places - before)[:, None] * step)
    return np.stack(periods, axis=1)


def prices(run: Run, ax: Axes | None = None) -> Axes:
    """The prices in the traced auctions, and the mean over all auctions in between.

    The axis leaves out the dearest twentieth of the prices, whose tail would flatten the mean.
    """
    ax, trace = _time_axes(run, ax, "Prices", "money per click"), run.trace
    if not run.wins.any():
        style.note(ax, "nothing was sold")
        return ax
    sales, sold = trace.sales, np.flatnonzero(trace.sales["winner"] >= 0)
    sold = sold[np.linspace(0, len(sold) - 1, min(len(sold), 2000)).astype(int)]
    slots = np.minimum(sales["slot"][sold], 3)
    for slot in np.unique(slots).tolist():
        shown, later = sold[slots == slot], " and below" if slot == 3 else ""
        ax.plot(
            trace.time_of(sales["round"][shown]),
            sales["price"][shown],
            style.MARKERS[slot],
            color=style.colour(slot),
            markersize=3,
            markeredgewidth=0,
            alpha=0.35,
            label=f"slot {slot + 1}{later}" if slots.any() else "one auction",
        )
    # Even steps of time, so that a quiet night is not one step.
    steps = np.linspace(0, trace.times[-1], 101 if len(trace.times) < 1000 else 201)[1:]
    marks = np.unique(np.append(0, np.searchsorted(trace.times, steps, "right")))
    paid, clicks = (np.diff(np.append(0, x)[marks]) for x in (trace.spend.sum(1), trace.clicks))
    means = paid / np.where(clicks > 0, clicks, np.nan)
    edges = np.append(0, trace.times)[marks]
    ax.stairs(means, edges, baseline=None, color="black", label="mean", zorder=3)
    top = max(np.quantile(sales["price"][sold], 0.95) if len(sold) else 0, np.nanmax(means))
    ax.set_ylim(0, 1.05 * top or None)
    style.legend(ax)
    return ax


def welfare(run: Run, ax: Axes | None = None) -> Axes:
    """Revenue, liquid welfare, its hindsight optimum, which it solves, and welfare."""
    ax = style.axes(ax)
    bars = {"revenue": run.revenue, "liquid\nwelfare": run.liquid_welfare}
    if math.isnan(run.optimum.upper):
        title = "Welfare (outside bids: no PoA)"
    else:
        bars["hindsight\noptimum"] = run.optimum.upper
        title = "Welfare" if math.isnan(run.poa) else f"Welfare: this run's PoA is {run.poa:.3f}"
    bars["welfare"] = run.welfare
    heights = list(bars.values())
    drawn = ax.bar(list(bars), heights, 0.62, color=[_BAR_COLOURS[name] for name in bars])
    ax.bar_label(drawn, [amount(each) for each in heights], padding=2, fontsize=9)
    ax.set_ylim(0, 1.1 * max(heights) or 1)
    ax.grid(False, axis="x")
    return style.label(ax, title, y="money, over the whole run")


def _time_axes(run: Run, ax: Axes | None, title: str, y: str) -> Axes:
    timed = run.timeline.times is not None
    ax = style.label(style.axes(ax), title, "hours" if timed else "auction", y)
    ax.set_xlim(0, run.timeline.end)
    if not timed:
        ax.xaxis.set_major_locator(MaxNLocator(5, integer=True, steps=[1, 2, 2.5, 5, 10]))
        style.count_ticks(ax.xaxis)
    if 1 < len(starts := run.campaigns.period_times) <= _MOST_LINES:
        ax.grid(False, axis="x")
        for time in starts[1:]:
            ax.axvline(time, color="#BBBBBB", lw=0.7, linestyle=":", zorder=1)
    changes = {run.timeline.time_of(x.at) for x in run.own_market.events if isinstance(x, Change)}
    if len(changes) <= _MOST_LINES:
        for time in sorted(changes):
            ax.axvline(time, color=style.RED, lw=0.8, zorder=1)
    return ax


def _groups(run: Run) -> list[tuple[str, str, list[int]]]:
    """The colour, label and members of each line, the same in every figure of a run."""
    most = len(style.COLOURS)
    if len(run.names) <= most:
        return [(style.colour(i), style.literal(name), [i]) for i, name in enumerate(run.names)]
    kinds = defaultdict(list)
    for i, bidder in enumerate(run.own_market.bidders):
        kinds[bidder.kind].append(i)
    groups = list(kinds.items())
    if len(groups) > most:
        groups[most - 1 :] = [("others", [i for _, rest in groups[most - 1 :] for i in rest])]
    lines = []
    for k, (kind, own) in enumerate(groups):
        band = "\nmedian, 10–90%" if len(own) > 1 else ""
        lines.append((style.colour(k), f"{len(own):,} {style.literal(kind)}{band}", own))
    return lines


def _shown(run: Run) -> Ints:
    """As many of the trace's rows as a figure can show, in a prime number of steps like its own."""
    return np.unique(np.linspace(0, len(run.trace.rounds) - 1, 998).astype(int))


def _draw(ax: Axes, run: Run, times: Floats, paths: Floats, width: float = 1.4) -> None:
    for colour, label, members in _groups(run):
        low, median, high = _quantiles(paths[:, members])
        if np.isfinite(median).any():
            marker = "o" if len(times) == 1 else None
            ax.plot(times, median, color=colour, lw=width, marker=marker, label=label)
            if len(members) > 1:
                ax.fill_between(times, low, high, color=colour, alpha=0.12, lw=0)
                ax.plot(times, low, times, high, color=colour, alpha=0.5, lw=0.5)


def _quantiles(paths: Floats) -> Floats:
    if paths.shape[1] == 1:
        return np.repeat(paths.T, 3, axis=0)
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # nobody in flight
        return np.asarray(np.nanquantile(paths, [0.1, 0.5, 0.9], axis=1))


def _from_zero(paths: Floats) -> Floats:
    return np.vstack([np.zeros(paths.shape[1]), paths])
