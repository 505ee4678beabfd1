"""One search, whose evaluations are the cells of one study."""

import functools
import itertools
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import scipy

from bidsim.market.market import Market
from bidsim.protocol.errors import InputError
from bidsim.protocol.plugin import Floats
from bidsim.studies.search import optimiser
from bidsim.studies.search.goal import Goal
from bidsim.studies.search.space import Space
from bidsim.studies.sweeps.grid import Cell
from bidsim.studies.sweeps.running import Progress, Runner, opened_study, run_study
from bidsim.studies.sweeps.sources import Opened
from bidsim.studies.sweeps.study import Measure, Study
from bidsim.studies.sweeps.warmup import Warmup

Prepare = Callable[[Market], Market] | None  # as in a `Cell`


@dataclass(frozen=True)
class Problem:
    """What to search, with `most` evaluations for each set of choices, and how to run it."""

    source: Opened
    space: Space
    goal: Goal
    most: int
    measure: Measure | None
    warmup: Warmup
    jobs: int | None
    scheduler: Any
    progress: Progress | None

    def search(
        self, seeds: list[int], prepare: Prepare = None, out: Path | None = None
    ) -> "Evaluations":
        space, size = self.space, len(self.space.ranges)
        # Their changes are chosen later. These tell the study which files and plug-ins it needs.
        examples = [space.changes(choice, np.zeros(size)) for choice in space.choices] * self.most
        study = self._study([{}, *examples], seeds, prepare)
        with opened_study(study, self.jobs, self.scheduler, out, self.progress) as runner:
            tried = Evaluations(runner, space, self.goal)
            for choice in space.choices:
                if size:
                    optimiser.maximise(functools.partial(tried.at_points, choice), size, self.most)
            if not size:
                tried.of_changes(space.choices)
        return tried

    def means(
        self, changes: list[dict[str, Any]], seeds: list[int], prepare: Prepare, out: Path | None
    ) -> Floats:
        """Of the goal's metric, under each of these changes."""
        study = self._study(changes, seeds, prepare)
        runs = run_study(study, self.jobs, self.scheduler, out, self.progress).runs
        means = runs.groupby("evaluation")[self.goal.metric].mean()
        return means.reindex(range(len(changes))).to_numpy(float)

    def _study(self, changes: list[dict[str, Any]], seeds: list[int], prepare: Prepare) -> Study:
        cells = [Cell((at,), self.source, each, prepare) for at, each in enumerate(changes)]
        settings = {"ranges": self.space.ranges, "goal": self.goal, "scipy": scipy.__version__}
        poa = "poa" in self.goal.metrics
        return Study(["evaluation"], cells, seeds, poa, self.measure, self.warmup, settings)


class Evaluations:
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

    @property
    def best(self) -> int:
        return optimiser.best_row(np.array(self.scores))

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
