"""Hand out the runs that are still to do, in short batches, and save what comes back."""

import math
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, Future, wait
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bidsim.protocol.errors import InputError, PluginError
from bidsim.studies.sweeps import pools
from bidsim.studies.sweeps.study import Study
from bidsim.studies.sweeps.work import Batch, Lane, Optima, Result, Worker, pack

_START_UP_SECONDS = 1.5  # about what starting worker processes costs
_SMALL_RUN = 2e7  # bids

Save = Callable[[list[Result]], None]


class Backlog:
    """The runs to do, in a lane for each seed.

    A lane is with one worker at a time, so its optima are solved once. It is split only when a
    worker would otherwise stand idle.
    """

    def __init__(self, wanted: NDArray[np.bool_]) -> None:
        self.waiting = int(wanted.sum())  # runs that are neither done nor handed out
        self.optima: Optima = {}
        self._wanted, self._lanes = wanted, deque[Lane]()  # cells × seeds
        self._unopened = deque(np.flatnonzero(wanted.any(axis=0)).tolist())
        self._appetite = 1  # runs to offer in a batch

    def take(self, idle: int = 1) -> list[Lane]:
        """The next batch, which leaves enough for the other `idle` workers."""
        lanes: list[Lane] = []
        share = math.ceil(self.waiting / idle)
        size, spare = 0, len(self._lanes) + len(self._unopened) - idle
        while self.waiting and (not lanes or (size < min(self._appetite, share) and spare >= 0)):
            lane = self._next_lane()
            if spare < 0 and len(lane.cells) > share:
                self._lanes.append(Lane(lane.seed_index, lane.cells[share:], dict(lane.optima)))
                lane = lane._replace(cells=lane.cells[:share])
            lanes.append(lane)
            size, spare = size + len(lane.cells), spare - 1
            self.waiting -= len(lane.cells)
        return lanes

    def _next_lane(self) -> Lane:
        if self._lanes:
            return self._lanes.popleft()
        index = self._unopened.popleft()
        return Lane(index, np.flatnonzero(self._wanted[:, index]).tolist(), {})

    def put_back(self, batch: Batch) -> None:
        self._lanes.extendleft(reversed(batch.rest))
        self.waiting += sum(len(lane.cells) for lane in batch.rest)
        self.optima |= batch.optima
        self._appetite = (2 if batch.rest else 4) * len(batch.results)


def check_jobs(jobs: int | None, scheduler: Any) -> None:
    if jobs is not None and (not isinstance(jobs, int | np.integer) or jobs == 0 or jobs < -1):
        raise InputError(f"jobs must be 1 or more, or left out for all cores; not {jobs!r}")
    if jobs is not None and scheduler is not None:
        raise InputError("give jobs or a scheduler, not both: a cluster uses all of its workers")


def execute(
    study: Study, backlog: Backlog, save: Save, jobs: int | None, scheduler: Any, bids: float
) -> None:
    """`bids` is the size of the largest run."""
    if scheduler is not None and backlog.waiting:
        with pools.cluster(pack(study), scheduler) as pool:
            _on_pool(pool, backlog, save)
        return
    if jobs is None or jobs < 0:
        import joblib

        jobs = int(joblib.cpu_count())
        if bids < _SMALL_RUN and jobs > 1:  # it may all be over before workers could start
            _here(study, backlog, save, _START_UP_SECONDS)
    if min(jobs, backlog.waiting) > 1:
        with pools.processes(pack(study), min(int(jobs), backlog.waiting)) as pool:
            _on_pool(pool, backlog, save)
    else:
        _here(study, backlog, save, math.inf)


def _here(study: Study, backlog: Backlog, save: Save, patience: float) -> None:
    """Work in this process, until what is left looks like taking longer than `patience`."""
    worker, slow = Worker(study), 0
    while backlog.waiting and slow < 3:  # one or two slow batches may only have been compiling
        results: list[Result] = []
        start = time.monotonic()
        try:
            backlog.put_back(worker.work(backlog.take(), backlog.optima, results))
        finally:
            save(results)
        left = (time.monotonic() - start) / len(results) * backlog.waiting
        slow = slow + 1 if left > 2 * patience else 0


def _on_pool(pool: pools.Pool, backlog: Backlog, save: Save) -> None:
    running: set[Future[Batch]] = set()
    results: list[Result] = []
    try:
        while backlog.waiting or running:
            width = pool.width()
            while backlog.waiting and len(running) < width:
                running.add(pool.submit(backlog.take(width - len(running)), dict(backlog.optima)))
            save(results)  # only now, so that no worker waits for the disk
            results = []
            done, running = wait(running, return_when=FIRST_COMPLETED)
            for future in sorted(done, key=lambda each: each.exception() is not None):
                backlog.put_back(future.result())
                results += future.result().results
    except pool.crash as error:
        raise PluginError(
            "a worker process died, as it does when memory runs out or compiled code reads outside "
            "an array; try fewer jobs"
        ) from error
    finally:
        save(results)
