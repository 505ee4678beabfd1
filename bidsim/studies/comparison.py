"""`compare`: two markets on the same traffic, seed by seed."""

import json
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from bidsim.market.market import Market
from bidsim.protocol.errors import InputError
from bidsim.protocol.plugin import Floats
from bidsim.studies.intervals import discoveries, estimate, metric_names
from bidsim.studies.notes import data_notes, shading_notes
from bidsim.studies.sweeps import Sweep, sources
from bidsim.studies.sweeps.grid import Cell, Seeds, seed_list
from bidsim.studies.sweeps.running import Progress, run_study
from bidsim.studies.sweeps.sources import Source
from bidsim.studies.sweeps.study import Measure, Study
from bidsim.studies.tables import Location, notebook_html

if TYPE_CHECKING:
    import pandas as pd

SIDES = ("base", "against")
_AMOUNTS = ("value", "spend", "utility", "wins")
_ROUNDING = 1e-9  # a difference under this share of the amounts that it comes from is none


def compare(
    scenario: Source,
    against: Source | Mapping[str, Any],
    seeds: Seeds | None = None,
    *,
    jobs: int | None = None,
    scheduler: Any = None,
    out: Location | None = None,
    poa: bool = True,
    measure: Measure | None = None,
    progress: Progress | None = None,
) -> "Comparison":
    """What changes if `against` takes the place of `scenario`, with both under the same seeds.

    `against` is a dictionary of changes, or a second scenario or `Market`. The other parameters
    are those of `run_sweep`.

    >>> float(compare("first_market", {}, seeds=2).metrics.loc["revenue", "difference"])
    0.0
    """
    base = sources.opened(scenario)
    if isinstance(against, Mapping):
        other = Cell(SIDES[1:], base, dict(against))
        title = ", ".join(f"{key}={_shown(value)}" for key, value in against.items()) or "itself"
    else:
        other = Cell(SIDES[1:], sources.opened(against), {})
        title = sources.name_of(other.source)
    cells = [Cell(SIDES[:1], base, {}), other]
    if "seed" in other.changes:
        raise InputError("a comparison runs both sides under the same seeds; leave out seed")
    study = Study(["side"], cells, seed_list(seeds, base), poa, measure)
    sweep = run_study(study, jobs, scheduler, out, progress)
    markets = [sources.maker(cell.source, cell.changes)(study.seeds[0]) for cell in cells]
    return Comparison(sweep, f"{sources.name_of(base)} against {title}", markets)


def _shown(value: Any) -> str:
    return json.dumps(value, default=repr) if isinstance(value, dict | None) else str(value)


class Comparison:
    """Each difference is `against` less `base`: its mean over `seeds`, with a 95% interval.

    On resampled data the interval is a bootstrap's, and covers the data's own sampling error.

    - `metrics`: a row for revenue, liquid welfare, the PoA, the fill rate and the rest.
    - `bidders`: a row for each name, the greatest gain first. Her `difference` is in her own
      `objective`, value or utility; those in value, spend, utility and wins follow. If her
      objective changes, it is in the base's, and her `verdict` heeds both.
    - `sweep`: the runs of both sides.
    """

    def __init__(self, sweep: Sweep, title: str, markets: list[Market]) -> None:
        self.sweep, self.title = sweep, title
        sides = [set(sweep.runs["seed"][sweep.runs["side"] == side]) for side in SIDES]
        self.seeds = [seed for seed in sweep.record["seeds"] if all(seed in s for s in sides)]
        if not self.seeds:
            raise InputError(f"no seed ran on both sides: {sweep.failures['error'].iloc[0]}")
        self._shared = max(_resampled_share(market, self.seeds[0]) for market in markets)
        self.notes = self._notes(markets)
        self.metrics = self._metrics()
        self.bidders = self._bidders(markets)

    @property
    def gainers(self) -> "pd.DataFrame":
        return self.bidders[self.bidders["verdict"] == "gains"]

    @property
    def losers(self) -> "pd.DataFrame":
        """The greatest loss first."""
        return self.bidders[self.bidders["verdict"] == "loses"].iloc[::-1]

    @property
    def changed(self) -> "pd.DataFrame":
        """The bidders for whom anything changes, if only outside their objective."""
        moved = (self.bidders.filter(like="_difference") != 0).any(axis=1)
        return self.bidders[moved | (self.bidders["verdict"] != "unchanged")].reset_index(drop=True)

    def _notes(self, markets: list[Market]) -> list[str]:
        notes = []
        if dropped := len(self.sweep.record["seeds"]) - len(self.seeds):
            notes.append(f"Seeds left out on both sides because a run failed: {dropped:,}.")
        if len(self.seeds) == 1:
            notes.append("One seed gives no intervals; use more.")
        elif self._shared:
            notes.append(
                "Each seed resamples the data. The intervals and verdicts cover the data's own "
                "sampling error, which more seeds do not remove."
            )
        return [*notes, *data_notes(self.sweep.record), *shading_notes(*markets)]

    def _metrics(self) -> "pd.DataFrame":
        runs, names = self.sweep.runs.set_index("seed"), metric_names(self.sweep.runs)
        base, against = (runs[runs["side"] == side].loc[self.seeds, names] for side in SIDES)
        sides = np.array([base, against], float)
        table = _paired(sides, np.abs(sides).min(axis=0), self._shared, names)
        return table.drop(columns="p_value").rename_axis("metric")

    def _bidders(self, markets: list[Market]) -> "pd.DataFrame":
        import pandas as pd

        first, second = (
            {name: bidder.objective for name, bidder in zip(m.names, m.bidders, strict=True)}
            for m in markets
        )
        rows = self.sweep.bidders[self.sweep.bidders["seed"].isin(self.seeds)]
        names = pd.Index(list(dict.fromkeys([*first, *second, *rows["name"].unique()])))
        place = tuple(
            pd.Index(labels).get_indexer(pd.Index(rows[key]))
            for key, labels in (("side", SIDES), ("seed", self.seeds), ("name", names))
        )
        amounts = np.zeros((len(_AMOUNTS), 2, len(self.seeds), len(names)))  # absent is nothing
        for amount, key in zip(amounts, _AMOUNTS, strict=True):
            amount[place] = rows[key]
        size = amounts[:2].max(axis=(0, 1))  # utility is value less spend, and has their rounding
        amounts[2] = _denoised(amounts[2], size)
        old, new = (
            np.array([objectives.get(name, "utility") for name in names])
            for objectives in (second | first, first | second)
        )
        table, by_new = (
            _paired(np.where(aim == "value", amounts[0], amounts[2]), size, self._shared)
            for aim in (old, new)
        )
        verdict = _verdicts(_signs(table), _signs(by_new))
        objective = [a if a == b else f"{a}, then {b}" for a, b in zip(old, new, strict=True)]
        labels = pd.DataFrame({"name": names, "objective": objective, "verdict": verdict})
        table = labels.join(table.drop(columns="p_value"))
        for (base, against), key in zip(amounts, _AMOUNTS, strict=True):
            change = _denoised(against - base, 0.0 if key == "wins" else size)
            table[f"{key}_difference"] = change.mean(axis=0)
        return table.sort_values("difference", ascending=False, kind="stable", ignore_index=True)

    def _headline(self) -> str:
        verdicts = f"{len(self.gainers):,} of {len(self.bidders):,} bidders gain"
        return f"{self.title}, {len(self.seeds):,} seeds: {verdicts}, {len(self.losers):,} lose"

    def __repr__(self) -> str:
        return "\n".join([self._headline(), self.metrics.to_string(), *self.notes])

    def _repr_html_(self) -> str:
        tables = [self.metrics.reset_index(), self.changed]
        return notebook_html(self._headline(), tables, self.notes)


def _resampled_share(market: Market, seed: int) -> float:
    """The variance of the data's sampling error, as a multiple of that between its resamples."""
    data = market.recorded
    return market.timeline(seed).rounds / data.values.shape[0] if data and data.resample else 0.0


def _denoised(difference: Floats, size: Floats | float) -> Floats:
    return np.where(np.abs(difference) < _ROUNDING * size, 0.0, difference)


def _signs(table: "pd.DataFrame") -> Floats:
    """The sign of each difference, or NaN where that is unclear."""
    same = (table["difference"] == 0) & ~(table["high"] > 0)
    sure = discoveries(table["p_value"].to_numpy()) | same
    return np.where(sure, np.sign(table["difference"]), np.nan)


def _verdicts(old: Floats, new: Floats) -> Any:
    """From the signs of her change by her objectives on the two sides."""
    cases = [old + new > 0, old + new < 0, old * new < 0, old == new]
    return np.select(cases, ["gains", "loses", "mixed", "unchanged"], "unclear")


def _paired(sides: Floats, size: Floats, shared: float, index: Any = None) -> "pd.DataFrame":
    """From an array of sides × seeds × things, a row for each thing."""
    import pandas as pd

    base, against = sides
    with np.errstate(invalid="ignore", divide="ignore"):
        change = np.where(against == base, 0.0, against - base)  # a PoA can be infinite
        found = estimate(_denoised(change, size), shared)
        start = base.mean(axis=0)
        relative = np.where(found.mean == 0, 0.0, found.mean / np.abs(start))
    columns = {"base": start, "against": against.mean(axis=0), "difference": found.mean}
    columns |= {"low": found.low, "high": found.high, "relative": relative}
    return pd.DataFrame(columns | {"p_value": found.p_value}, index=index)
