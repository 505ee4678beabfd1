"""`optimise`: a search whose evaluations are the cells of one study."""

import functools
import itertools
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import scipy

from bidsim.protocol.errors import InputError
from bidsim.protocol.plugin import Floats
from bidsim.studies.comparison import compare
from bidsim.studies.formatting import change, heading
from bidsim.studies.search import optimiser
from bidsim.studies.search.goal import Goal, Metrics, goal_of
from bidsim.studies.search.results import Search
from bidsim.studies.search.space import Space
from bidsim.studies.sweeps import sources
from bidsim.studies.sweeps.grid import Cell, Seeds, seed_list
from bidsim.studies.sweeps.running import Progress, Runner, opened_study
from bidsim.studies.sweeps.study import Measure, Study
from bidsim.studies.sweeps.warmup import Warmup
from bidsim.studies.tables import Location, write_csv

EVALUATIONS_PER_RANGE = 30
MAX_EVALUATIONS = 100_000


def optimise(
    scenario: sources.Source,
    vary: Mapping[str, Any],
    maximise: str | None = None,
    *,
    minimise: str | None = None,
    at_least: Metrics | None = None,
    at_most: Metrics | None = None,
    seeds: Seeds | None = None,
    evaluations: int | None = None,
    warmup: Warmup = None,
    jobs: int | None = None,
    scheduler: Any = None,
    out: Location | None = None,
    measure: Measure | None = None,
    progress: Progress | None = None,
) -> Search:
    """Search some keys of a scenario for the best mean of a metric.

    - `vary`: for each key, a range `(low, high)` or a list of choices. A dictionary of ranges
      searches a table's entries, and `"mechanism.reserve.*"` a reserve for each segment.
    - `maximise` or `minimise`: a column of a sweep, or of `measure`. By default, most revenue.
    - `at_least`, `at_most`: bounds on metrics' relative changes, as in `{"welfare": -0.02}`.
    - `seeds`: those under which every point is tried. As many others then measure the best.
    - `evaluations`: the most points to try; by default 30 for each range and set of choices.
    - The other parameters are those of `sweep`.
    """
    source, goal = sources.opened(scenario), goal_of(maximise, minimise, at_least, at_most)
    chosen = seed_list(seeds, source)
    space, poa = Space(vary, source, chosen[0]), "poa" in goal.metrics
    size, most = len(space.ranges), _evaluations_per_choice(space, evaluations)
    # Their changes are chosen later. These tell the study which files and plug-ins it needs.
    examples = [space.changes(choice, np.zeros(size)) for choice in space.choices] * most
    cells = [Cell((at,), source, changes) for at, changes in enumerate([{}, *examples])]
    settings = {"ranges": space.ranges, "goal": goal, "scipy": scipy.__version__}
    study = Study(["evaluation"], cells, chosen, poa, measure, warmup, settings)
    folder = None if out is None else Path(out)
    with opened_study(study, jobs, scheduler, folder and folder / "search", progress) as runner:
        tried = _Evaluations(runner, space, goal)
        for choice in space.choices:
            if size:
                optimiser.maximise(functools.partial(tried.at_points, choice), size, most)
        if not size:
            tried.of_changes(space.choices)
    table, best = tried.table(), optimiser.best_row(np.array(tried.scores))
    # One that is there has the same rows, but for any edits of the user's.
    if folder and not (path := folder / "search/evaluations.csv").exists():
        write_csv(table, path)
    if not table["within_bounds"][best]:
        raise InputError(_unmet(goal, tried.metrics[best], tried.base))

    fresh = range(max(chosen) + 1, max(chosen) + 1 + len(chosen))
    options: dict[str, Any] = {"jobs": jobs, "scheduler": scheduler, "progress": progress}
    options |= {"out": folder and folder / "comparison", "measure": measure, "warmup": warmup}
    comparison = compare(source, tried.changes[best], fresh, poa=poa, **options)
    return Search(tried.changes[best], comparison, table, best, tried.base, chosen, goal, space)


def _evaluations_per_choice(space: Space, evaluations: int | None) -> int:
    size, choices = len(space.ranges), len(space.choices)
    if evaluations is None:
        return EVALUATIONS_PER_RANGE * size or 1
    least = choices * (size * (optimiser.SCAN - 1) + 2 if size else 1)
    if not isinstance(evaluations, int | np.integer) or not least <= evaluations <= MAX_EVALUATIONS:
        raise InputError(
            f"this search takes {least:,} to {MAX_EVALUATIONS:,} evaluations, not {evaluations!r}"
        )
    return int(evaluations) // choices if size else 1


def _unmet(goal: Goal, closest: Metrics, base: Metrics) -> str:
    found = (
        f"{heading(name)} {change((closest[name] - base[name]) / abs(base[name]))}"
        for name in dict.fromkeys(bound.metric for bound in goal.bounds)
    )
    return (
        f"nothing that was tried meets the bounds ({'; '.join(map(str, goal.bounds))}); the "
        f"closest has {', '.join(found)}. Loosen the bounds, or widen the ranges"
    )


class _Evaluations:
    """Evaluation n is the study's cell n, and the scenario as it stands is cell 0.

    The optimiser asks for the same points whenever it gets the same answers. So a search that is
    started again finds its earlier runs in the journal.
    """

    def __init__(self, runner: Runner, space: Space, goal: Goal) -> None:
        self._runner, self._space, self._goal = runner, space, goal
        self.changes: list[dict[str, Any]] = []
        self.metrics: list[dict[str, float]] = []
        self.scores: list[list[float]] = []
        self._rows: dict[str, int] = {}
        try:
            (self.base,) = self._run({0: {}})
            goal.check(self.base)
        except InputError:
            if runner.journal.finished()[1:].sum() == 0:
                runner.journal.discard()  # the fix will make it a different study
            raise

    def at_points(self, choice: Mapping[str, Any], points: Floats) -> Floats:
        return self.of_changes([self._space.changes(choice, point) for point in points])

    def of_changes(self, batch: list[dict[str, Any]]) -> Floats:
        """The scores of each. Only those that are new are run."""
        new = {repr(changes): changes for changes in batch if repr(changes) not in self._rows}
        self._rows |= dict(zip(new, itertools.count(len(self.changes)), strict=False))
        found = self._run(dict(enumerate(new.values(), 1 + len(self.changes)))) if new else []
        self.changes += new.values()
        self.metrics += found
        self.scores += [self._goal.scores(each, self.base) for each in found]
        return np.array([self.scores[self._rows[repr(changes)]] for changes in batch])

    def _run(self, cells: dict[int, dict[str, Any]]) -> list[dict[str, float]]:
        journal = self._runner.journal
        seeds = len(journal.record["seeds"])
        left = len(journal.record["cells"]) - 1 - max(cells)
        self._runner.run(cells, later=left * seeds // 2)
        means = []
        for cell, changes in cells.items():
            runs = list(journal.metrics(cell).values())
            if len(runs) < seeds:
                error = next(row[-1] for row in journal.rows("failures")[1] if row[0] == cell)
                raise InputError(f"a run failed with {changes or 'no change'}: {error}")
            means.append({name: sum(run[name] for run in runs) / seeds for name in runs[0]})
        return means

    def table(self) -> pd.DataFrame:
        rows = [
            {"evaluation": number, **self._space.columns(changes), **metrics}
            | {"within_bounds": min(scores[1:], default=0) >= 0}
            for number, changes, metrics, scores in zip(
                itertools.count(1), self.changes, self.metrics, self.scores, strict=False
            )
        ]
        return pd.DataFrame(rows)
