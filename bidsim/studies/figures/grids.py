"""Figures of a sweep's table of runs."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.ticker import FuncFormatter, NullLocator

from bidsim.protocol.errors import InputError
from bidsim.studies.figures import style
from bidsim.studies.intervals import require, summarise, varied_keys
from bidsim.studies.wording import heading

_MOST_TICKS, _MOST_ANNOTATED = 12, 80


def curve(
    runs: pd.DataFrame,
    x: str,
    y: str = "poa",
    by: str | Sequence[str] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """The mean of `y` against the varied key `x`, with 95% intervals over seeds.

    There is a line for each value of `by`: by default, of all the other varied keys.
    """
    others = [key for key in varied_keys(runs) if key != x] if by is None else by
    keys = [others] if isinstance(others, str) else list(others)
    cells, ax = summarise(runs, [y], [x, *keys]), style.axes(ax)
    style.label(ax, "", style.literal(x, 60), style.literal(heading(y)))
    if not np.isfinite(cells[y].to_numpy(float)).any():
        style.note(ax, f"{style.literal(heading(y))} is undefined")
        return ax
    steps, numeric = list(cells[x].unique()), is_numeric(cells[x])
    lines: Any = list(cells.groupby(keys, sort=False, dropna=False)) if keys else [((), cells)]
    many = len(lines) > len(style.COLOURS)
    shades = ScalarMappable(Normalize(0, len(lines) - 1), style.COLOUR_MAP)
    for k, (name, line) in enumerate(lines):
        line = line.sort_values(x) if numeric else line
        shift = 0.5 * ((k + 0.5) / len(lines) - 0.5)
        at = line[x] if numeric else [steps.index(each) + shift for each in line[x]]
        mean, high = (line[key].where(np.isfinite(line[key])) for key in (y, f"{y}_high"))
        colour: Any = shades.to_rgba(np.array(k)) if many else style.colour(k)
        look: dict[str, Any] = {"color": colour, "lw": 1.4, "markersize": 4.5}
        look["label"] = _short(name) if keys and not many else None
        if x == "seed":
            ax.plot(at, mean, style.MARKERS[0 if many else k], **look)
        elif numeric and len(steps) > 30:
            ax.plot(at, mean, **look)
            ax.fill_between(at, 2 * mean - high, high, color=colour, alpha=0.2, lw=0)
        else:
            marker = style.MARKERS[0 if many else k]
            ax.errorbar(at, mean, high - mean, fmt=marker + "-" * numeric, capsize=2.5, **look)
    if not numeric:
        _ticks(ax.xaxis, steps)
        ax.set_xlim(-0.5, len(steps) - 0.5)
    elif min(steps) > 0 and max(steps) >= 10 * min(steps) and np.median(steps) <= np.mean(steps):
        _log_axis(ax, steps)
    ax.ticklabel_format(axis="y", useOffset=False)
    title = "\n".join(map(style.literal, keys))
    if many:
        bar = ax.figure.colorbar(shades, ax=ax, label=title)
        _ticks(bar.ax.yaxis, [name for name, _ in lines])
    else:
        style.legend(ax, title=title)
    return ax


def heat_map(
    runs: pd.DataFrame, x: str, y: str, value: str = "poa", ax: Axes | None = None
) -> Axes:
    """The mean of `value` for each pair of two varied keys, over the seeds and any other keys."""
    require(runs, [x, y, value])
    if x == y:
        raise InputError(f"a heat map needs two different keys, not {x!r} twice")
    ax, cells = style.axes(ax), summarise(runs, [value], [x, y])
    (column, columns), (row, rows) = (cells[k].factorize(sort=is_numeric(cells[k])) for k in (x, y))
    means = np.full((len(rows), len(columns)), np.nan)
    means[row, column] = cells[value]
    image = ax.imshow(means, cmap=style.COLOUR_MAP, origin="lower", aspect="auto")
    bar = ax.figure.colorbar(image, ax=ax, label=style.literal(heading(value)))
    bar.ax.ticklabel_format(useOffset=False)
    bar.ax.tick_params(labelsize=9)
    if means.size <= _MOST_ANNOTATED and len(columns) <= 8:
        for (i, j), mean in np.ndenumerate(means):
            ink = "white" if np.isfinite(mean) and np.asarray(image.norm(mean)) < 0.55 else "black"
            text = "-" if np.isnan(mean) else style.amount(mean)
            ax.text(j, i, text, ha="center", va="center", color=ink, fontsize=8)
    _ticks(ax.xaxis, list(columns))
    _ticks(ax.yaxis, list(rows))
    ax.grid(False)
    return style.label(ax, "", style.literal(x, 60), style.literal(y, 40))


def is_numeric(column: "pd.Series[Any]") -> bool:
    return column.dtype.kind in "iuf"


def _short(value: Any, digits: int = 6) -> str:
    if isinstance(value, tuple):
        return ", ".join(_short(part, digits) for part in value)
    if isinstance(value, float):
        return f"{float(f'{value:.{digits}g}'):.10g}"
    return style.literal(value)


def _ticks(axis: Any, steps: Sequence[Any]) -> None:
    """Name the positions 0, 1, 2 and so on, or as many of them as fit."""
    shown = range(0, len(steps), -(-len(steps) // _MOST_TICKS))
    for digits in (3, 6, 10):  # as few as tell them apart
        labels = [_short(steps[each], digits) for each in shown]
        if len(set(labels)) == len(labels):
            break
    crowded = axis.axis_name == "x" and len(labels) * max(map(len, labels)) > 42
    turn = {"rotation": 40, "ha": "right", "rotation_mode": "anchor"} if crowded else {}
    axis.set_ticks(shown, labels, fontsize=9, **turn)


def _log_axis(ax: Axes, steps: Sequence[float]) -> None:
    """Unless the steps are even, and so meant for a linear one."""
    gaps = np.diff(np.sort(steps))
    if gaps.max() > 2 * gaps.min():
        ax.set_xscale("log")
        if len(steps) <= 7:
            ax.set_xticks(steps)
            ax.xaxis.set_minor_locator(NullLocator())
        ax.xaxis.set_major_formatter(FuncFormatter(lambda at, _: style.amount(at)))
