"""Hand out the runs that are still to do, in short batches, and save what comes back."""

import functools
import itertools
import math
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bidsim.protocol.errors import InputError, PluginError
from bidsim.studies.sweeps import pools
from bidsim.studies.sweeps.study import Study
from bidsim.studies.sweeps.work import Batch, Optima, Result, Task, Worker, pack

_START_UP_SECONDS = 1.5  # about what starting worker processes costs
_SMALL_RUN = 2e7  # bids
_MOST_DEATHS = 20  # each costs a restart of the workers
_DIED = "its process died, as when memory runs out or compiled code reads outside an array"

Save = Callable[[list[Result]], None]


class Backlog:
    """The runs to do, in a task for each seed.

    A task is with one worker at a time, so its optima are solved once. It is split only when a
    worker would otherwise stand idle.
    """

    def __init__(self, wanted: NDArray[np.bool_]) -> None:
        self.waiting = int(wanted.sum())  # runs that are neither done nor handed out
        self.optima: Optima = {}
        self._wanted, self._tasks = wanted, deque[Task]()  # cells × seeds
        self._unopened = deque(np.flatnonzero(wanted.any(axis=0)).tolist())
        self._batch_size = 1  # runs to offer in a batch
        self.to_isolate = 0  # how many of the next runs were under way when a process died

    def take(self, idle: int = 1) -> list[Task]:
        """The next batch, which leaves enough for the other `idle` workers."""
        if self.to_isolate:
            task = self._next_task()
            if len(task.cells) > 1:
                self._tasks.appendleft(task._replace(cells=task.cells[1:]))
            self.to_isolate, self.waiting = self.to_isolate - 1, self.waiting - 1
            return [task._replace(cells=task.cells[:1])]
        tasks: list[Task] = []
        share = math.ceil(self.waiting / idle)
        size, spare = 0, len(self._tasks) + len(self._unopened) - idle
        while self.waiting and (not tasks or (size < min(self._batch_size, share) and spare >= 0)):
            task = self._next_task()
            if spare < 0 and len(task.cells) > share:
                self._tasks.append(Task(task.seed_index, task.cells[share:], dict(task.optima)))
                task = task._replace(cells=task.cells[:share])
            tasks.append(task)
            size, spare = size + len(task.cells), spare - 1
            self.waiting -= len(task.cells)
        return tasks

    def _next_task(self) -> Task:
        if self._tasks:
            return self._tasks.popleft()
        index = self._unopened.popleft()
        return Task(index, np.flatnonzero(self._wanted[:, index]).tolist(), {})

    def put_back(self, batch: Batch) -> None:
        self._tasks.extendleft(reversed(batch.rest))
        self.waiting += sum(len(task.cells) for task in batch.rest)
        self.optima |= batch.optima
        self._batch_size = (2 if batch.rest else 4) * len(batch.results)

    def lose(self, tasks: list[Task]) -> list[Result]:
        """A process died. Fail the run under way or, of several, try each alone to find it."""
        count = sum(len(task.cells) for task in tasks)
        if count == 1:
            self.to_isolate = 0
            number = tasks[0].cells[0] * self._wanted.shape[1] + tasks[0].seed_index
            return [Result(number, error=_DIED)]
        self._tasks.extendleft(reversed(tasks))
        self.to_isolate, self.waiting = count, self.waiting + count
        return []


def check_jobs(jobs: int | None, scheduler: Any) -> None:
    if jobs is not None and (not isinstance(jobs, int | np.integer) or jobs == 0 or jobs < -1):
        raise InputError(f"jobs must be 1 or more, or left out for all cores; not {jobs!r}")
    if jobs is not None and scheduler is not None:
        raise InputError("give jobs or a scheduler, not both: a cluster uses all of its workers")


def execute(
    study: Study, backlog: Backlog, save: Save, jobs: int | None, scheduler: Any, bids: float
) -> None:
    """`bids` is the size of the largest run."""
    if scheduler is not None:
        _on_pools(functools.partial(pools.cluster, pack(study), scheduler), backlog, save)
        return
    if jobs is None or jobs < 0:
        import joblib

        jobs = int(joblib.cpu_count())
        if bids < _SMALL_RUN and jobs > 1:  # it may all be over before workers could start
            _here(study, backlog, save, _START_UP_SECONDS)
    if jobs > 1 and backlog.waiting and len(study) > 1:
        width = min(int(jobs), backlog.waiting)
        _on_pools(functools.partial(pools.processes, pack(study), width), backlog, save)
    else:
        _here(study, backlog, save, math.inf)


def _here(study: Study, backlog: Backlog, save: Save, seconds: float) -> None:
    """Work in this process, until what is left looks like taking longer than `seconds`."""
    worker, slow = Worker(study), 0
    while backlog.waiting and slow < 3:  # one or two slow batches may only have been compiling
        results: list[Result] = []
        start = time.monotonic()
        try:
            backlog.put_back(worker.work(backlog.take(), backlog.optima, results))
        finally:
            save(results)
        left = (time.monotonic() - start) / len(results) * backlog.waiting
        slow = slow + 1 if left > 2 * seconds else 0


def _on_pools(
    start: Callable[[], AbstractContextManager[pools.Pool]], backlog: Backlog, save: Save
) -> None:
    deaths = 0
    while backlog.waiting:
        if deaths == _MOST_DEATHS:
            raise PluginError(f"{deaths} times a worker failed: {_DIED}; try fewer jobs")
        with start() as pool:
            _on_pool(pool, backlog, save)
        deaths += 1


def _on_pool(pool: pools.Pool, backlog: Backlog, save: Save) -> None:
    """Until all is done, or a process dies."""
    running: dict[Future[Batch], list[Task]] = {}
    results: list[Result] = []
    tasks: list[Task] = []  # taken, and not yet accepted by the pool
    try:
        while backlog.waiting or running:
            width = 1 if backlog.to_isolate else pool.width()
            while backlog.waiting and len(running) < width:
                tasks = backlog.take(width - len(running))
                running[pool.submit(tasks, dict(backlog.optima))], tasks = tasks, []
            save(results)  # only now, so that no worker waits for the disk
            results = []
            done = wait(running, return_when=FIRST_COMPLETED).done
            for future in sorted(done, key=lambda each: each.exception() is not None):
                backlog.put_back(future.result())
                results += future.result().results
                del running[future]
    except pool.crash:
        results += backlog.lose([*itertools.chain(*running.values()), *tasks])
    finally:
        save(results)
