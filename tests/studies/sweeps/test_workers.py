"""The same rows from one process, from two, and from a Dask cluster."""

import contextlib
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
from pandas.testing import assert_frame_equal

import bidsim
from bidsim.agents import Truthful
from bidsim.mechanisms import SecondPrice
from bidsim.studies.sweeps import pools
from bidsim.studies.sweeps.work import work_remotely

VARY = {
    "bidders.kind": ["bg_pacing", "competitive", "local_shader"],
    "mechanism.kind": ["first_price", "second_price"],
}


def shader(share, compile_it=True):
    """A class that no worker can import, like one from a notebook."""

    class LocalShader(bidsim.Bidder):
        kind = ""
        compiled = compile_it
        floor: "float" = 0.0

        def bid(self, auction):
            return max(self.floor, share * auction.value)

    return LocalShader


@pytest.fixture
def define():
    """Define the kind `local_shader` anew, and forget it afterwards."""
    classes = []

    def latest(cls):
        for each in classes:
            each.kind = ""
        classes.append(cls)
        cls.kind = "local_shader"

    yield latest
    for each in classes:
        each.kind = ""


def assert_same_rows(small, **options):
    def where(run):
        return {"process": os.getpid()}

    alone = bidsim.run_sweep(small, VARY, seeds=5, jobs=1)
    spread = bidsim.run_sweep(small, VARY, seeds=5, measure=where, **options)
    assert os.getpid() not in set(spread.runs["process"])
    assert len(alone.runs) == 30
    assert_frame_equal(spread.runs.drop(columns="process"), alone.runs, check_exact=True)
    assert_frame_equal(spread.bidders, alone.bidders, check_exact=True)


def test_two_jobs(small, define):
    define(shader(0.7))
    assert_same_rows(small, jobs=2)


def test_workers_leave_their_notes_to_this_process(small, tmp_path, caplog, capfd):
    def market(seed):
        path = tmp_path / f"{seed}.csv"
        path.write_text("bidder,budget\na,10\nb,20\nTotal,30\n")
        changes = {"campaigns": {"path": str(path)}, "bidders": [{"kind": "bg_pacing"}]}
        return small.with_changes(changes).market()

    bidsim.sweep(market, seeds=[1, 2, 3], jobs=2, poa=False)
    assert all(f"{seed}.csv: skipped 1" in caplog.text for seed in (1, 2, 3))
    assert "skipped" not in capfd.readouterr().err


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    dask, distributed = map(pytest.importorskip, ("dask", "distributed"))
    # Several workers will be killed, so they start from one process that has done the imports.
    method = "forkserver" if os.name == "posix" else "spawn"
    with dask.config.set({"distributed.worker.multiprocessing-method": method}):
        modules = ["distributed", "pandas", "scipy.linalg", "bidsim.studies.sweeps.work"]
        distributed.utils.get_mp_context().set_forkserver_preload(modules)
        cluster = distributed.LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            processes=True,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={
                "dashboard": False,
                "dashboard_address": "127.0.0.1:0",
                "allowed_failures": 1,
            },
            local_directory=tmp_path_factory.mktemp("dask"),
            memory_limit=0,
        )
        with cluster, distributed.Client(cluster, set_as_default=False) as connected:
            yield connected


def test_a_dask_scheduler_by_its_address(small, define, client):
    define(shader(0.7))
    assert len(set(client.run(os.getpid).values()) - {os.getpid()}) == 2
    assert_same_rows(small, scheduler=client.scheduler.address)


def test_a_cluster_runs_the_present_definition_of_a_kind(small, define, client):
    changes = {"bidders": [{"kind": "local_shader"}], "mechanism.kind": "first_price"}
    scenario = small.with_changes(changes | {"values": {"kind": "constant", "value": 1}})
    half, quarter = shader(0.5, False), shader(0.25, False)
    for cls, revenue in ((half, 100), (quarter, 50), (half, 100)):
        define(cls)
        assert (
            bidsim.sweep(scenario, seeds=4, scheduler=client)["revenue"].tolist() == [revenue] * 4
        )
    assert client.status == "running"


def test_a_sweep_outlives_its_dask_workers(small, client, tmp_path):
    def deadly(run):
        if run.seed == 1:  # wherever it is tried, so that no first worker is left
            os._exit(1)
        if run.seed == 3 and not (tmp_path / "lost once").exists():
            (tmp_path / "lost once").touch()
            os._exit(1)
        return {}

    first = set(client.run(os.getpid).values())
    with pytest.warns(UserWarning, match="1 of 4 runs failed.*seed=1: its process died"):
        runs = bidsim.sweep(small, seeds=4, scheduler=client, poa=False, measure=deadly)
    assert not first & set(client.run(os.getpid).values())
    expected = bidsim.sweep(small, seeds=[0, 2, 3], jobs=1, poa=False)
    assert_frame_equal(runs, expected, check_exact=True)


def test_what_cannot_be_sent_to_workers_is_explained():
    lock = threading.Lock()

    def market():
        with lock:
            return bidsim.Market([Truthful()], SecondPrice(), [[1.0]])

    with pytest.raises(bidsim.InputError, match="jobs=1"):
        bidsim.sweep(market, seeds=2, jobs=2)


def test_a_run_that_kills_its_process_fails_alone(small, monkeypatch):
    """With a stand-in pool, since real ones take seconds to start after each death."""

    class Death(BaseException):
        pass

    def deadly(run):
        if (run.seed, run.rounds) == (1, 10):
            raise Death
        return {}

    @contextlib.contextmanager
    def processes(payload, jobs):
        with ThreadPoolExecutor(jobs) as threads:
            yield pools.Pool(partial(threads.submit, work_remotely, payload), lambda: jobs, Death)

    monkeypatch.setattr(pools, "processes", processes)
    with pytest.warns(UserWarning, match="1 of 4 runs failed.*rounds=10, seed=1: its process died"):
        runs = bidsim.sweep(small, {"rounds": [10, 20]}, 2, jobs=2, poa=False, measure=deadly)
    assert runs[["rounds", "seed"]].to_numpy().tolist() == [[10, 0], [20, 0], [20, 1]]
