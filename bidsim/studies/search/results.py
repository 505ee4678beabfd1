"""`Search`: the best changes that were found, and all that were tried."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from bidsim.market.tables import notebook_html
from bidsim.studies.comparison import Comparison
from bidsim.studies.formatting import amount, change, counted, heading, percentage
from bidsim.studies.search.goal import Goal
from bidsim.studies.search.space import Space

_SOME_LUCK = 0.05  # a smaller share of the gain is not worth a sentence


@dataclass(frozen=True, repr=False)
class Search:
    """- `changes`: the best that were found, as `with_changes` takes them.
    - `comparison`: of those against the scenario as it stands, on seeds that the search never saw.
    - `luck`: on recorded data, about how much of the gain in the goal's metric new data would lack.
    - `evaluations`: a row for each point that was tried, with its keys, its mean metrics over the
      search's `seeds`, and whether it is `within_bounds`. `best` is the row of `changes`.
    - `base`: the same metrics of the scenario as it stands.
    """

    changes: dict[str, Any]
    comparison: Comparison
    luck: float
    evaluations: pd.DataFrame
    best: int
    base: dict[str, float]
    seeds: list[int]
    goal: Goal
    space: Space

    @property
    def frontier(self) -> pd.DataFrame:
        """The evaluations that no other beats in both revenue and welfare, by falling welfare."""
        rows = self.evaluations.sort_values(["welfare", "revenue"], ascending=False)
        return rows[~(rows["revenue"] <= rows["revenue"].cummax().shift())]

    @property
    def finding(self) -> str:
        settings = self.space.columns(self.changes)
        named = ", ".join(f"{key} = {value}" for key, value in settings.items())
        what = named if len(settings) <= 3 else f"the best found for {len(settings):,} keys"
        text = f"With {what}, {self.comparison.effect_on(self.goal.metric)}"
        other = next((x for x in [*self.goal.metrics, "welfare"] if x != self.goal.metric), None)
        text += f" and {self.comparison.effect_on(other)}." if other else "."
        found: Any = self.comparison.metrics.loc[self.goal.metric]
        gain, margin = self.goal.sign * found["difference"], found["high"] - found["difference"]
        if self.luck > _SOME_LUCK * gain > 0:
            left, base = self.goal.sign * (gain - self.luck), abs(found["base"])
            spread = self.comparison.relative_margins[self.goal.metric]
            size = percentage(left / base, spread, "+") if base else amount(left, sign="+")
            name = heading(self.goal.metric)
            text += f" The search was fitted to this data; on new data, expect {size} in {name}."
        text = " ".join([text, *self.comparison.limits])
        if gain <= 0:
            return f"Nothing that was tried beats the scenario as it stands. {text}"
        if gain - self.luck <= np.nan_to_num(margin):
            return f"Nothing that was tried clearly beats the scenario as it stands. {text}"
        return text

    @property
    def notes(self) -> list[str]:
        """What the result rests on."""
        measured = "under other seeds, so the luck of the best one is not in it"
        if self.comparison.markets[0].recorded:
            measured = "on the same data, so its tables include the luck of the best one"
        notes = [
            f"The search tried {counted(len(self.evaluations), 'setting')}, each under the same "
            f"{counted(len(self.seeds), 'seed')}. The result is measured {measured}."
        ]
        for bound in self.goal.bounds:
            found = self.comparison.metrics["relative"][bound.metric]
            kept = "keeps" if bound.sign * (found - bound.limit) >= 0 else "misses"
            notes.append(f"Bound: {bound}. Under the other seeds it {kept} it, at {change(found)}.")
        settings = self.space.columns(self.changes)
        ends = [
            each.label
            for each in self.space.ranges
            if settings[each.label] == each.high or settings[each.label] == each.low != 0
        ]
        if ends:
            notes.append(
                f"At an end of its range: {', '.join(ends)}. A wider one may give better "
                f"{heading(self.goal.metric)}."
            )
        return [*notes, *self.comparison.notes]

    def __repr__(self) -> str:
        return "\n".join([self.finding, self.comparison.metrics_in_order.to_string(), *self.notes])

    def _repr_html_(self) -> str:
        return notebook_html(
            self.finding, [self.comparison.metrics_in_order.reset_index()], self.notes
        )
