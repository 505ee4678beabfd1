"""Hand out the runs that are still to do, in short batches, and save what comes back."""

import contextlib
import itertools
import logging
import math
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, CancelledError, Future, wait
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bidsim.protocol.errors import InputError, PluginError
from bidsim.studies.sweeps import pools
from bidsim.studies.sweeps.study import Study
from bidsim.studies.sweeps.work import Batch, Changes, Optima, Result, Task, Worker, pack

_START_UP_SECONDS = 1.5  # about what starting worker processes costs
_SMALL_RUN = 2e7  # bids
_MOST_DEATHS = 20  # each costs a restart of the workers
_DIED = "its process died, as when memory runs out or a library crashes"

Save = Callable[[list[Result]], None]


class Backlog:
    """The runs to do, in a task for each seed.

    A task is with one worker at a time, so its optima are solved once. It is split only when a
    worker would otherwise stand idle.
    """

    def __init__(self, wanted: NDArray[np.bool_], changes: Changes | None = None) -> None:
        self._changes = changes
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
                self._tasks.append(
                    task._replace(cells=task.cells[share:], optima=dict(task.optima))
                )
                task = task._replace(cells=task.cells[:share])
            tasks.append(task)
            size, spare = size + len(task.cells), spare - 1
            self.waiting -= len(task.cells)
        return tasks

    def _next_task(self) -> Task:
        if self._tasks:
            return self._tasks.popleft()
        index = self._unopened.popleft()
        return Task(index, np.flatnonzero(self._wanted[:, index]).tolist(), {}, self._changes)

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


class Executor(contextlib.ExitStack):
    """Does a study's runs, here or on workers, which stay from one backlog to the next.

    `bids` is the size of the largest run.
    """

    def __init__(self, study: Study, jobs: int | None, scheduler: Any, bids: float) -> None:
        super().__init__()
        self._study, self._scheduler, self._worker = study, scheduler, Worker(study)
        self._pool: pools.Pool | None = None
        self._slow = 0  # how many batches in a row were too slow for this process alone
        self._seconds = 0.0  # what may be left for it to do
        if scheduler is None and (jobs is None or jobs < 0):
            import joblib

            jobs = int(joblib.cpu_count())
            if bids < _SMALL_RUN:  # it may all be over before workers could start
                self._seconds = 2 * _START_UP_SECONDS
        if scheduler is None and (jobs == 1 or len(study) == 1):
            self._seconds = math.inf
        self._jobs = int(jobs or 1)

    def run(self, backlog: Backlog, save: Save, later: int = 0) -> None:
        """`later` is about how many runs will follow this backlog."""
        # One or two slow batches may only have been compiling.
        while backlog.waiting and self._seconds and self._slow < 3:
            results: list[Result] = []
            start = time.monotonic()
            try:
                backlog.put_back(self._worker.work(backlog.take(), backlog.optima, results))
            finally:
                save(results)
            left = (time.monotonic() - start) / len(results) * (backlog.waiting + later)
            self._slow = self._slow + 1 if left > self._seconds else 0
        deaths = 0
        while backlog.waiting:
            if deaths == _MOST_DEATHS:
                raise PluginError(f"{deaths} times a worker failed: {_DIED}; try fewer jobs")
            self._pool = self._pool or self.enter_context(self._start(backlog.waiting + later))
            if not _on_pool(self._pool, backlog, save):
                self.close()
                self._pool, deaths = None, deaths + 1

    def _start(self, runs: int) -> contextlib.AbstractContextManager[pools.Pool]:
        if self._scheduler is not None:
            return pools.cluster(pack(self._study), self._scheduler)
        return pools.processes(pack(self._study), min(self._jobs, runs))


def _on_pool(pool: pools.Pool, backlog: Backlog, save: Save) -> bool:
    """Until all is done, or a process dies: then False."""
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
                for note in future.result().notes:
                    logging.getLogger("bidsim").warning(note)
                del running[future]
    except pool.crash:
        results += backlog.lose([*itertools.chain(*running.values()), *tasks])
        return False
    except CancelledError:  # the cluster was restarted, which is no run's fault
        backlog.put_back(Batch([], [*itertools.chain(*running.values()), *tasks], {}))
        return False
    finally:
        save(results)
    return True
