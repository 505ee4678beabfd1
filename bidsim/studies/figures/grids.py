"""Figures of a sweep's table of runs."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, NullLocator

from bidsim.protocol.errors import InputError
from bidsim.protocol.plugin import Floats
from bidsim.studies.figures import style
from bidsim.studies.formatting import amount, heading, with_unit
from bidsim.studies.intervals import as_table, cell_keys, listed, require, summarise, varied_keys

_MOST_TICKS, _MOST_ANNOTATED, _MOST_TOLD_APART = 12, 80, 32


def curve(
    runs: pd.DataFrame | Mapping[Any, pd.DataFrame],
    x: str,
    y: str = "poa",
    by: str | Sequence[str] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """The mean of `y` against the varied key `x`, with 95% intervals over seeds.

    There is a line for each value of `by`: by default, of all the other keys that vary. Colour
    tells the first of those, and dashes the rest. A line that others would hide is drawn wider.
    """
    runs = as_table(runs)
    if by is None:
        by = [key for key in cell_keys(runs, [y], [x]) if key != x and len(runs[key].unique()) > 1]
    keys = listed(by)
    cells, ax = summarise(runs, [y], [x, *keys]), style.axes(ax)
    style.label(ax, "", style.literal(x, 60), style.literal(with_unit(y), 48))
    if not np.isfinite(cells[y].to_numpy(float)).any():
        style.note(ax, f"{style.literal(heading(y))} is undefined")
        return ax
    steps, numeric = list(cells[x].unique()), is_numeric(cells[x])
    lines: Any = list(cells.groupby(keys, sort=False, dropna=False)) if keys else [((), cells)]
    hues = list(dict.fromkeys(name[:1] for name, _ in lines))
    dashes = list(dict.fromkeys(name[1:] for name, _ in lines))
    many = len(hues) > len(style.COLOURS)
    shades = ScalarMappable(Normalize(0, len(hues) - 1), style.COLOUR_MAP)
    widths, joined = np.ones(len(lines)), numeric and x != "seed"
    if numeric and len(lines) <= _MOST_TOLD_APART:
        widths += _covered(np.array([line.set_index(x)[y].reindex(steps) for _, line in lines]))
    for k, (name, line) in enumerate(lines):
        line = line.sort_values(x) if numeric else line
        shift = 0.5 * ((k + 0.5) / len(lines) - 0.5)
        at = line[x] if numeric else [steps.index(each) + shift for each in line[x]]
        mean, high = (line[key].where(np.isfinite(line[key])) for key in (y, f"{y}_high"))
        hue, dash = hues.index(name[:1]), dashes.index(name[1:])
        colour: Any = shades.to_rgba(np.array(hue)) if many else style.colour(hue)
        look = _look(colour, dash if keys[1:] or many else hue, dash, joined)
        look |= {"lw": 1.4 * widths[k], "markersize": 1 + 4 * widths[k]}
        if x == "seed":
            ax.plot(at, mean, **look)
        elif numeric and len(steps) > 30:
            look["marker"] = ""
            ax.plot(at, mean, **look)
            ax.fill_between(at, 2 * mean - high, high, color=colour, alpha=0.2, lw=0)
        else:
            ax.errorbar(at, mean, high - mean, capsize=2.5, elinewidth=1.2, **look)
    if not numeric:
        _ticks(ax.xaxis, steps)
        ax.set_xlim(-0.5, len(steps) - 0.5)
    elif min(steps) > 0 and max(steps) >= 10 * min(steps) and np.median(steps) <= np.mean(steps):
        _log_axis(ax, steps)
    ax.ticklabel_format(axis="y", useOffset=False)
    entries: list[tuple[Any, dict[str, Any]]] = []
    if many:
        _ticks(ax.figure.colorbar(shades, ax=ax, label=style.literal(keys[0])).ax.yaxis, hues)
    elif keys[1:]:
        entries += [(name, {"color": style.colour(k), "lw": 5}) for k, name in enumerate(hues)]
    elif keys:
        entries += [(name, _look(style.colour(k), k, 0, joined)) for k, name in enumerate(hues)]
    if keys[1:] and len(dashes) <= len(style.MARKERS):
        entries += [(name, _look(style.GREY, k, k, joined)) for k, name in enumerate(dashes)]
    handles = [Line2D([], [], label=_short(name), **look) for name, look in entries]
    style.legend(ax, handles, "\n".join(map(style.literal, keys[1:] if many else keys)))
    return ax


def _look(colour: Any, marker: int, dash: int, joined: bool) -> dict[str, Any]:
    return {
        "color": colour,
        "marker": style.MARKERS[marker % len(style.MARKERS)],
        "markersize": 5,
        "linestyle": style.DASHES[dash % len(style.DASHES)] if joined else "",
    }


def _covered(means: Floats) -> Floats:
    """For each row, how many later ones lie on top of it, scaled so as to be at most 3."""
    known = np.where(np.isfinite(means), means, np.nan)
    near = 0.005 * (np.nanmax(known) - np.nanmin(known)) + 1e-6 * np.nanmax(np.abs(known))
    same = np.isclose(known[:, None], known, 0, near, equal_nan=True).all(axis=2)
    counts = np.triu(same, 1).sum(axis=1)
    return np.asarray(counts * min(1, 3 / max(1, counts.max())), float)


def heat_map(
    runs: pd.DataFrame | Mapping[Any, pd.DataFrame],
    x: str,
    y: str,
    value: str = "poa",
    ax: Axes | None = None,
) -> Axes:
    """The mean of `value` for each pair of two varied keys, over the seeds and any other keys."""
    runs = as_table(runs)
    require(runs, [x, y, value])
    if x == y:
        raise InputError(f"a heat map needs two different keys, not {x!r} twice")
    ax, cells = style.axes(ax), summarise(runs, [value], [x, y])
    (column, columns), (row, rows) = (cells[k].factorize(sort=is_numeric(cells[k])) for k in (x, y))
    means = np.full((len(rows), len(columns)), np.nan)
    means[row, column] = cells[value]
    image = ax.imshow(means, cmap=style.COLOUR_MAP, origin="lower", aspect="auto")
    bar = ax.figure.colorbar(image, ax=ax, label=style.literal(with_unit(value), 48))
    bar.ax.ticklabel_format(useOffset=False)
    bar.ax.tick_params(labelsize=9)
    if means.size <= _MOST_ANNOTATED and len(columns) <= 8:
        for (i, j), mean in np.ndenumerate(means):
            ink = "white" if np.isfinite(mean) and np.asarray(image.norm(mean)) < 0.55 else "black"
            ax.text(j, i, amount(mean, digits=4), ha="center", va="center", color=ink, fontsize=8)
    _ticks(ax.xaxis, list(columns))
    _ticks(ax.yaxis, list(rows))
    ax.grid(False)
    others = {key: runs[key].unique() for key in varied_keys(runs) if key not in (x, y)}
    title = ", ".join(
        f"{style.literal(key)} = {_short(values[0])}"
        if len(values) == 1
        else f"mean over {style.literal(key)}"
        for key, values in others.items()
    )
    return style.label(ax, title, style.literal(x, 60), style.literal(y, 40))


def is_numeric(column: "pd.Series[Any]") -> bool:
    return column.dtype.kind in "iuf"


def _short(value: Any, digits: int = 6) -> str:
    if isinstance(value, tuple):
        return ", ".join(_short(part, digits) for part in value)
    if pd.isna(value):
        return "(none)"
    if isinstance(value, float):
        return f"{float(f'{value:.{digits}g}'):.10g}"
    return style.literal(value)


def _ticks(axis: Any, steps: Sequence[Any]) -> None:
    """Name the positions 0, 1, 2 and so on, or as many of them as fit."""
    shown = range(0, len(steps), math.ceil(len(steps) / _MOST_TICKS))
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
        ax.xaxis.set_major_formatter(FuncFormatter(lambda at, _: amount(at)))
