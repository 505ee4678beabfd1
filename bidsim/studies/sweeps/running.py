"""`sweep`: run a grid of markets under many seeds."""

import contextlib
import logging
import time
import warnings
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from bidsim.protocol.errors import InputError
from bidsim.studies.sweeps.grid import Seeds, grid, seed_list
from bidsim.studies.sweeps.journal import Journal, claim
from bidsim.studies.sweeps.results import Sweep
from bidsim.studies.sweeps.schedule import Backlog, Executor, check_jobs
from bidsim.studies.sweeps.sources import Source, opened, takes_seed
from bidsim.studies.sweeps.study import Measure, Study
from bidsim.studies.sweeps.warmup import Warmup
from bidsim.studies.sweeps.work import Changes, Result
from bidsim.studies.tables import Location

if TYPE_CHECKING:
    import pandas as pd

Progress = Callable[[int, int], object]


class FailedRunsWarning(UserWarning):
    """Some runs of a study failed, and are missing from its tables."""


def sweep(
    scenario: Source,
    vary: Mapping[str, Any] | None = None,
    seeds: Seeds | None = None,
    *,
    jobs: int | None = None,
    scheduler: Any = None,
    out: Location | None = None,
    poa: bool = True,
    measure: Measure | None = None,
    warmup: Warmup = None,
    progress: Progress | None = None,
) -> "pd.DataFrame":
    """Run every combination of the values in `vary` under each seed, and return a row for each run.

    - `scenario`: a `Scenario`, its file or its packaged name; a `Market`; or a function that
      returns a `Market` from the varied keys, and from `seed` if it has that parameter.
    - `vary`: for each key, a list of values, or a dictionary from labels to values.
    - `seeds`: how many (20), counted from the scenario's own; or a list.
    - `jobs`: how many processes; all cores by default.
    - `scheduler`: a Dask client or address, in place of `jobs`.
    - `out`: a folder for the results. The same call resumes it, and one with more seeds extends it.
    - `poa`: False skips the optimum.
    - `measure`: a function from a `Run` to a dictionary of more columns.
    - `warmup`: a time to leave out of the totals while the bidders adapt, such as `"1 day"`. There
      is then no PoA. `measure` still gets the whole run.
    - `progress`: called now and then with the runs done and the runs in all.

    >>> runs = sweep("first_market", {"rounds": [100, 200]}, seeds=3)
    >>> runs[["rounds", "seed"]].to_numpy().tolist()
    [[100, 1], [100, 2], [100, 3], [200, 1], [200, 2], [200, 3]]
    """
    options: dict[str, Any] = {"out": out, "poa": poa, "measure": measure, "progress": progress}
    return run_sweep(
        scenario, vary, seeds, jobs=jobs, scheduler=scheduler, warmup=warmup, **options
    ).runs


def run_sweep(
    scenario: Source,
    vary: Mapping[str, Any] | None = None,
    seeds: Seeds | None = None,
    *,
    jobs: int | None = None,
    scheduler: Any = None,
    out: Location | None = None,
    poa: bool = True,
    measure: Measure | None = None,
    warmup: Warmup = None,
    progress: Progress | None = None,
) -> Sweep:
    """`sweep`, with the same parameters, giving also each bidder's results and the failures."""
    if not isinstance(vary, Mapping | None):
        raise InputError(f'vary maps keys to values, as in {{"rounds": [10, 100]}}, not {vary!r}')
    source, axes = opened(scenario), dict(vary or {})
    if "seed" in axes and seeds is not None:
        raise InputError("give seeds or vary seed, not both")
    chosen = seed_list(axes.pop("seed", seeds), source)
    cells = grid(source, axes, len(chosen))
    study = Study(list(axes), cells, chosen, poa, measure, warmup, is_grid=True)
    results = run_study(study, jobs, scheduler, out, progress)
    for limit in results.limits:  # `sweep` has only a table to give
        logging.getLogger("bidsim").warning("%s: %s", results.record["name"], limit)
    return results


def run_study(
    study: Study, jobs: int | None, scheduler: Any, out: Location | None, progress: Progress | None
) -> Sweep:
    with opened_study(study, jobs, scheduler, out, progress) as runner:
        runner.run()
    return runner.results


class Runner:
    """Does the runs of a study that its journal lacks, and saves them."""

    def __init__(self, journal: Journal, executor: Executor, progress: Progress | None) -> None:
        self.journal, self.results = journal, Sweep(journal)
        self._executor, self._progress = executor, progress
        self._finished = journal.finished()
        self._done, self._export_due = int(self._finished.sum()), 0.0

    def run(self, changes: Changes | None = None, later: int = 0) -> None:
        """All cells, or only those that get `changes` now. About `later` more runs will follow."""
        wanted = ~self._finished
        if changes is not None:
            wanted[~np.isin(np.arange(len(wanted)), list(changes))] = False
        self._executor.run(Backlog(wanted, changes), self._save, later)

    def _save(self, batch: list[Result]) -> None:
        self.journal.add(batch)
        self._done += len(batch)
        under_way = self._done < self.results.planned
        now = time.monotonic()
        if self.journal.folder and batch and under_way and now > self._export_due:
            self.journal.export()
            self._export_due = now + 100 * (time.monotonic() - now)  # so it takes 1% of the time
        if self._progress:
            self._progress(self._done, self.results.planned)


@contextlib.contextmanager
def opened_study(
    study: Study, jobs: int | None, scheduler: Any, out: Location | None, progress: Progress | None
) -> Iterator[Runner]:
    """Check the study and claim its folder. On leaving, write its tables and report failures."""
    check_jobs(jobs, scheduler)
    folder, record = None if out is None else Path(out).absolute(), study.record()
    if folder:
        record |= study.digests()  # before any of the user's code has run, and changed its state
    bids, record["traffic"] = study.check()
    # A function of the seed counts as drawn traffic, though it may give recorded data.
    if study.is_grid and (record["traffic"] != ["drawn"] or takes_seed(study.sources[0])):
        record["limits"] = study.limits()
    journal = claim(folder, record) if folder else Journal(record, None)
    try:
        with Executor(study, jobs, scheduler, bids) as executor:
            yield Runner(journal, executor, progress)
    except BaseException:
        if folder:
            with contextlib.suppress(OSError, InputError):  # the first error is the one to show
                journal.export()
        raise
    if folder:
        journal.export()
    _report_failures(journal)


def _report_failures(journal: Journal) -> None:
    header, rows = journal.rows("failures")
    if first := next(rows, None):
        count, (*place, error) = 1 + sum(1 for _ in rows), first
        planned = count + int(journal.finished().sum())
        where = ", ".join(f"{key}={value}" for key, value in zip(header, place, strict=False))
        if count == planned:
            journal.discard()  # the fix will make it a different study
            raise InputError(f"every run failed; the first, with {where}: {error}")
        message = f"{count:,} of {planned:,} runs failed; the first, with {where}: {error}"
        warnings.warn(message, FailedRunsWarning, stacklevel=6)
