"""The summary of a search."""

import itertools
import math
from collections.abc import Iterator
from functools import partial

from bidsim.reporting import comparisons
from bidsim.reporting.summary import Chart, Summary, Table
from bidsim.studies.formatting import change, counted, heading
from bidsim.studies.search import Search

_MOST_KEYS, _MOST_ROWS = 4, 12  # in the table of the frontier


def summarise(search: Search) -> Summary:
    compared, goal = comparisons.summarise(search.comparison), search.goal
    settings = search.space.columns(search.changes)
    ranges = {each.label: f"{each.low:g} to {each.high:g}" for each in search.space.ranges}
    best = [
        {"key": key, "best": str(value), "range": ranges.get(key, "")}
        for key, value in settings.items()
    ]
    aim = f"the {'most' if goal.sign > 0 else 'least'} {heading(goal.metric)}"
    return compared._replace(
        title=f"{search.comparison.sweep.record['name']}: a search for {aim}",
        subtitle=f"{counted(len(search.evaluations), 'evaluation')}, {compared.subtitle} each",
        finding=search.finding,
        tables=[Table("The best settings", best), *compared.tables, _frontier(search, [*settings])],
        notes=list(dict.fromkeys([*search.notes, *compared.notes])),
        charts=itertools.chain(_charts(search), compared.charts),
        data={
            "changes": search.changes,
            "finding": search.finding,
            "comparison": compared.data,
            "luck": search.luck,
            "evaluations": search.evaluations,
            "frontier": search.frontier,
            "notes": search.notes,
        },
    )


def _frontier(search: Search, keys: list[str]) -> Table:
    rows = []
    for _, row in search.frontier.iterrows():
        settings = {key: str(row[key]) for key in keys} if len(keys) <= _MOST_KEYS else {}
        moved = {
            name: change(row[name] / search.base[name] - 1) if search.base[name] else row[name]
            for name in ("welfare", "revenue")
        }
        rows.append({"evaluation": int(row["evaluation"])} | settings | moved)
    step = math.ceil(len(rows) / _MOST_ROWS)
    return Table("Along the frontier, under the search's own seeds", rows[::-step][::-1])


def _charts(search: Search) -> Iterator[Chart]:
    from bidsim.studies import figures

    yield Chart("Revenue against welfare", partial(figures.frontier, search))
