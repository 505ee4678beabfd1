"""Doing a study's runs, in this process or on a worker."""

import contextlib
import dataclasses
import functools
import json
import logging
import pickle
import sys
import threading
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import cloudpickle
import numpy as np

from bidsim.compiler.digest import Fingerprint, file_digest, own_annotations
from bidsim.market.market import Market
from bidsim.market.metrics.optimum import Optimum
from bidsim.market.run import Run
from bidsim.market.tables import bidder_columns
from bidsim.protocol.errors import InputError, PluginError
from bidsim.protocol.plugin import Plugin
from bidsim.studies.sweeps import sources
from bidsim.studies.sweeps.sharing import OptimumKeys, is_seedless
from bidsim.studies.sweeps.study import Study, simulator_digest
from bidsim.studies.sweeps.warmup import Checkpoint, warmup_time

BATCH_SECONDS = 0.25  # the most work, beyond one run, that a worker holds back from the folder
_CACHE_SIZE = 2**25  # numbers in the markets that a process keeps from seed to seed
_OPTIMA_SIZE = 2**18  # multipliers in the optima that travel with a task

Optima = dict[str, Optimum]
Changes = dict[int, dict[str, Any]]  # by cell, for a study that chooses them as it goes


class Task(NamedTuple):
    """Runs under one seed. They go one after the other, each knowing the optima solved so far."""

    seed_index: int
    cells: list[int]
    optima: Optima
    changes: Changes | None = None


class Result(NamedTuple):
    """A run as the journal keeps it, in JSON. A failed run has an `error` and nothing else."""

    number: int
    layout: str | None = None  # the names of the metrics, and of the bidders' columns
    metrics: str | None = None
    bidders: str | None = None
    error: str | None = None


class Batch(NamedTuple):
    results: list[Result]
    rest: list[Task]  # what there was no time for
    optima: Optima  # those that hold under every seed
    notes: Sequence[str] = ()  # on the user's files, which a worker leaves to her own process


class Worker:
    def __init__(self, study: Study) -> None:
        self.study, self._key = study, OptimumKeys()
        self._makers: dict[int, sources.Maker] = {}
        self._free = float(_CACHE_SIZE)

    def work(self, tasks: list[Task], optima: Optima, results: list[Result]) -> Batch:
        """Work through the tasks for a moment. What is finished is in `results` at any time."""
        deadline = time.monotonic() + BATCH_SECONDS
        for at, task in enumerate(tasks):
            for done, cell in enumerate(task.cells):
                if results and time.monotonic() > deadline:
                    rest = [task._replace(cells=task.cells[done:]), *tasks[at + 1 :]]
                    return Batch(results, rest, optima)
                results.append(self._result(cell, task, optima))
        return Batch(results, [], optima)

    def _result(self, cell: int, task: Task, optima: Optima) -> Result:
        seeds = self.study.seeds
        number, seed = cell * len(seeds) + task.seed_index, seeds[task.seed_index]
        try:
            redraw = self.study.cells[cell].redraw
            market, seed = (
                redraw(seed) if redraw else (self._market(cell, seed, task.changes), seed)
            )
            columns: dict[str, Any] = {}
            if simulate := self.study.cells[cell].simulate:
                metrics = simulate(market, seed)
            else:
                shared = optima if is_seedless(market) and not redraw else task.optima
                metrics, columns = self._run(market, seed, shared)
            lists = [x.tolist() if isinstance(x, np.ndarray) else x for x in columns.values()]
            parts = [list(metrics), list(columns)], list(metrics.values()), lists
            return Result(number, *map(json.dumps, parts))
        except (InputError, PluginError) as error:
            return Result(number, error=str(error))
        except Exception as error:
            return Result(number, error=f"{type(error).__name__}: {error}")

    def _market(self, index: int, seed: int, changes: Changes | None) -> Market:
        if index in self._makers:
            return self._makers[index](seed)
        cell = self.study.cells[index]
        if changes and not self._makers.keys() <= changes.keys():  # those cells are finished
            self._makers, self._free = {}, _CACHE_SIZE
        maker = (cell._replace(changes=changes[index]) if changes else cell).maker()
        market = maker(seed)
        size = 200 * len(market.bidders) + (market.recorded.values.size if market.recorded else 0)
        # The cells come round in a cycle, so evicting the oldest would keep none of any use.
        if len(self.study.seeds) > 1 and (size <= self._free or not self._makers):
            self._makers[index], self._free = maker, self._free - size
        return market

    def _run(self, market: Market, seed: int, optima: Optima) -> tuple[dict[str, float], Any]:
        """Its metrics, and its bidders' columns."""
        study, trace = self.study, 200 if self.study.measure else 1
        if study.warmup:
            simulation = market.start(seed, trace)
            checkpoint = Checkpoint(simulation, warmup_time(study.warmup, simulation.timeline))
            run = simulation.finish()
            counted = checkpoint.after(run)
            metrics = counted.summary(optimum=False) | {"fill_rate": checkpoint.fill_rate(counted)}
        else:
            run = counted = market.run(seed, trace)
            metrics = run.summary(optimum=False)
        if study.poa:
            if len(study.cells) > 1 or is_seedless(market):
                self._share(run, optima)
            metrics = run.summary() | {"poa_whole_lower": run.poa_range[0]}
        if study.measure:
            metrics |= _columns(study.measure(run))
        return metrics, bidder_columns(counted)

    def _share(self, run: Run, optima: Optima) -> None:
        key = self._key(run)
        if key in optima:
            run.optimum = optima[key]
        elif len(optima) * (run.optimum.multipliers.size + 100) < _OPTIMA_SIZE:
            optima[key] = run.optimum


def _columns(measured: Any) -> dict[str, float]:
    try:
        return {str(name): float(x) for name, x in measured.items()}
    except (AttributeError, TypeError, ValueError):
        raise InputError(
            'measure must return a number for each name, as in {"top_spend": run.spend.max()}, '
            f"not {measured!r:.60}"
        ) from None


def pack(study: Study) -> bytes:
    """A study for workers, with the user's code by value: they need none of the user's modules."""
    reached = Fingerprint([study.classes, *study.python_objects()])
    # A worker has no module to look postponed annotations up in.
    annotations = {cls: own_annotations(cls) for cls in reached.classes}
    names = reached.modules - {"__main__", *cloudpickle.list_registry_pickle_by_value()}
    with contextlib.ExitStack() as stack:
        for module in filter(None, map(sys.modules.get, names)):
            cloudpickle.register_pickle_by_value(module)
            stack.callback(cloudpickle.unregister_pickle_by_value, module)
        # A copy leaves behind what the study has cached, and what its scenarios have read.
        parts = dataclasses.replace(study), study.classes, annotations, study.files
        try:
            return bytes(cloudpickle.dumps((simulator_digest(), *parts)))
        except (TypeError, pickle.PicklingError) as error:
            raise InputError(
                f"the study cannot be sent to other processes ({error}); run it with jobs=1"
            ) from None


@functools.lru_cache(maxsize=1)
def _unpack(payload: bytes) -> tuple[Worker, list[type[Plugin]]]:
    source, study, classes, annotations, files = pickle.loads(payload)  # never from a file
    if source != simulator_digest():
        raise InputError(
            "a worker has other bidsim code than this process has loaded; install the same "
            "version everywhere, and restart Python after changing it"
        )
    for path, digest in files.items():
        if not Path(path).is_file() or file_digest(Path(path)) != digest:
            raise InputError(f"{path} is missing or different on a worker; all need the same file")
    for copy, resolved in annotations.items():
        copy.__annotations__ = resolved
    return Worker(study), classes


_ONE_AT_A_TIME = threading.Lock()  # kinds are looked up process-wide


def work_remotely(payload: bytes, tasks: list[Task], optima: Optima) -> Batch:
    notes, logger = list[str](), logging.getLogger("bidsim")

    def hold_back(record: logging.LogRecord) -> bool:
        notes.append(record.getMessage())
        return False

    with _ONE_AT_A_TIME, contextlib.ExitStack() as stack:
        logger.addFilter(hold_back)
        stack.callback(logger.removeFilter, hold_back)
        worker, classes = _unpack(payload)
        for cls in classes:
            cls.register()  # a long-lived worker may have namesakes from earlier studies
        return worker.work(tasks, optima, [])._replace(notes=notes)
