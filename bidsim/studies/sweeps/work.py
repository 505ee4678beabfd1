"""Doing a study's runs, in this process or on a worker."""

import contextlib
import dataclasses
import functools
import json
import math
import pickle
import sys
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import cloudpickle
import numpy as np

from bidsim.market.market import Market
from bidsim.market.metrics.optimum import Optimum
from bidsim.market.run import Run
from bidsim.market.tables import bidder_columns
from bidsim.protocol.errors import InputError, PluginError
from bidsim.protocol.plugin import Plugin, is_built_in
from bidsim.scenarios.sections import FAMILIES
from bidsim.studies.sweeps import sources
from bidsim.studies.sweeps.fingerprint import (
    Fingerprint,
    file_digest,
    own_annotations,
    simulator_digest,
)
from bidsim.studies.sweeps.sharing import OptimumKeys, is_seedless
from bidsim.studies.sweeps.study import Study

BATCH_SECONDS = 0.25  # the most work, beyond one run, that a worker holds back from the folder
_ROOM = 2**25  # numbers in the markets that a process keeps from seed to seed
_OPTIMUM_ROOM = 2**18  # multipliers in the optima that travel with a lane
_UNSOLVED = Optimum(math.nan, math.nan, np.empty(0), 0.0)

Optima = dict[str, Optimum]


class Lane(NamedTuple):
    """Runs under one seed. They go one after the other, each knowing the optima solved so far."""

    seed_index: int
    cells: list[int]
    optima: Optima


class Result(NamedTuple):
    """A run as the journal keeps it, in JSON. A failed run has an `error` and nothing else."""

    number: int
    layout: str | None = None  # the names of the metrics, and of the bidders' columns
    metrics: str | None = None
    bidders: str | None = None
    error: str | None = None


class Batch(NamedTuple):
    results: list[Result]
    rest: list[Lane]  # what there was no time for
    optima: Optima  # those that hold under every seed


class Worker:
    def __init__(self, study: Study) -> None:
        self.study, self._key = study, OptimumKeys()
        self._makers: dict[int, sources.Maker] = {}
        self._room = float(_ROOM)

    def work(self, lanes: list[Lane], optima: Optima, results: list[Result]) -> Batch:
        """Work through the lanes for a moment. What is finished is in `results` at any time."""
        deadline = time.monotonic() + BATCH_SECONDS
        for at, lane in enumerate(lanes):
            for done, cell in enumerate(lane.cells):
                if results and time.monotonic() > deadline:
                    rest = [lane._replace(cells=lane.cells[done:]), *lanes[at + 1 :]]
                    return Batch(results, rest, optima)
                results.append(self._result(cell, lane, optima))
        return Batch(results, [], optima)

    def _result(self, cell: int, lane: Lane, optima: Optima) -> Result:
        seeds = self.study.seeds
        number, seed = cell * len(seeds) + lane.seed_index, seeds[lane.seed_index]
        try:
            market = self._market(cell, seed)
            run = market.run(seed) if self.study.measure else market.run(seed, trace=1)
            metrics = self._metrics(run, optima if is_seedless(market) else lane.optima)
            columns = bidder_columns(run)
            lists = [x.tolist() if isinstance(x, np.ndarray) else x for x in columns.values()]
            parts = [list(metrics), list(columns)], list(metrics.values()), lists
            return Result(number, *map(json.dumps, parts))
        except Exception as error:
            expected = isinstance(error, InputError | PluginError)
            return Result(number, error=f"{'' if expected else f'{type(error).__name__}: '}{error}")

    def _market(self, index: int, seed: int) -> Market:
        if index in self._makers:
            return self._makers[index](seed)
        cell = self.study.cells[index]
        maker = sources.maker(cell.source, cell.changes)
        market = maker(seed)
        size = 200 * len(market.bidders) + (market.recorded.values.size if market.recorded else 0)
        # The cells come round in a cycle, so evicting the oldest would keep none of any use.
        if len(self.study.seeds) > 1 and (size <= self._room or not self._makers):
            self._makers[index], self._room = maker, self._room - size
        return market

    def _metrics(self, run: Run, optima: Optima) -> dict[str, float]:
        if not self.study.poa:
            run.optimum = _UNSOLVED
            metrics = {name: x for name, x in run.summary().items() if not math.isnan(x)}
            del run.optimum
        else:
            if len(self.study.cells) > 1 or is_seedless(run.market):
                self._share(run, optima)
            metrics = run.summary() | {"poa_whole_lower": run.poa_range[0]}
        if self.study.measure:
            metrics |= _columns(self.study.measure(run))
        return metrics

    def _share(self, run: Run, optima: Optima) -> None:
        key = self._key(run)
        if key in optima:
            run.optimum = optima[key]
        elif len(optima) * (run.optimum.multipliers.size + 100) < _OPTIMUM_ROOM:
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
    reached = Fingerprint(study.code())
    for cls in reached.classes:
        cls.__annotations__ = own_annotations(cls)  # a worker has no module to look them up in
    names = reached.modules - {"__main__", *cloudpickle.list_registry_pickle_by_value()}
    with contextlib.ExitStack() as stack:
        for module in filter(None, map(sys.modules.get, names)):
            cloudpickle.register_pickle_by_value(module)
            stack.callback(cloudpickle.unregister_pickle_by_value, module)
        # A copy leaves behind what the study has cached, and what its scenarios have read.
        parcel = dataclasses.replace(study), study.classes, study.files, simulator_digest()
        try:
            return bytes(cloudpickle.dumps(parcel))
        except (TypeError, pickle.PicklingError) as error:
            raise InputError(
                f"the study cannot be sent to other processes ({error}); run it with jobs=1"
            ) from None


@functools.lru_cache(maxsize=1)
def _unpack(parcel: bytes) -> tuple[Worker, list[type[Plugin]]]:
    study, classes, files, source = pickle.loads(parcel)  # from `pack`, never from a file
    if source != simulator_digest():
        raise InputError(
            "a worker has other bidsim code than this process has loaded; install the same "
            "version everywhere, and restart Python after changing it"
        )
    for path, digest in files.items():
        if not Path(path).is_file() or file_digest(Path(path)) != digest:
            raise InputError(f"{path} is missing or different on a worker; all need the same file")
    return Worker(study), classes


_ONE_AT_A_TIME = threading.Lock()  # kinds are looked up process-wide


def work_remotely(parcel: bytes, lanes: list[Lane], optima: Optima) -> Batch:
    with _ONE_AT_A_TIME:
        worker, classes = _unpack(parcel)
        with _only(classes):
            return worker.work(lanes, optima, [])


@contextlib.contextmanager
def _only(classes: list[type[Plugin]]) -> Iterator[None]:
    """Hide other classes of the same kinds, which a long-lived worker has from earlier studies."""
    hidden: list[tuple[Any, str]] = []
    families: set[Any] = {Plugin, *(each for group in FAMILIES.values() for each in group)}
    try:
        for cls in classes:
            for family in families:
                while issubclass(cls, family):
                    rival = family.kinds().get(cls.kind, cls)
                    if rival in classes or is_built_in(rival):
                        break
                    hidden.append((rival, rival.kind))
                    rival.kind = ""
        yield
    finally:
        for rival, kind in hidden:
            rival.kind = kind
