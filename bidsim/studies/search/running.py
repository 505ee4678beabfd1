"""`optimise`: search a scenario's keys, and measure the best afresh."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from bidsim.protocol.errors import InputError
from bidsim.studies.comparison import compare
from bidsim.studies.formatting import change, heading
from bidsim.studies.search import optimiser
from bidsim.studies.search.evaluations import Problem
from bidsim.studies.search.goal import Goal, Metrics, goal_of
from bidsim.studies.search.luck import luck_of
from bidsim.studies.search.results import Search
from bidsim.studies.search.space import Space
from bidsim.studies.sweeps import sources
from bidsim.studies.sweeps.grid import Seeds, seed_list
from bidsim.studies.sweeps.running import Progress
from bidsim.studies.sweeps.study import Measure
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
    most = _evaluations_per_choice(space, evaluations)
    problem = Problem(source, space, goal, most, measure, warmup, jobs, scheduler, progress)
    folder = None if out is None else Path(out)
    tried = problem.search(chosen, out=folder and folder / "search")
    table, best = tried.table(), tried.best
    # One that is there has the same rows, but for any edits of the user's.
    if folder and not (path := folder / "search/evaluations.csv").exists():
        write_csv(table, path)
    if not table["within_bounds"][best]:
        raise InputError(_unmet(goal, tried.metrics[best], tried.base))

    fresh = list(range(max(chosen) + 1, max(chosen) + 1 + len(chosen)))
    options: dict[str, Any] = {"jobs": jobs, "scheduler": scheduler, "progress": progress}
    options |= {"out": folder and folder / "comparison", "measure": measure, "warmup": warmup}
    changes = tried.changes[best]
    comparison = compare(source, changes, fresh, poa=poa, **options)
    luck = luck_of(
        problem, comparison.markets[0], changes, chosen, fresh, folder and folder / "luck"
    )
    return Search(changes, comparison, luck, table, best, tried.base, chosen, goal, space)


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
