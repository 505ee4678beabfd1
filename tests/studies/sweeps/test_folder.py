"""A study's folder: resuming it, refusing it, and what survives a kill or a full disk."""

import contextlib
import functools
import hashlib
import json
import os
import signal
import subprocess
import sys
import time

import pytest
from pandas.testing import assert_frame_equal
from typer.testing import CliRunner

import bidsim
from bidsim.cli import app
from bidsim.studies.sweeps import work
from bidsim.studies.tables import read_csv

posix_only = pytest.mark.skipif(os.name != "posix", reason="it needs POSIX signals and limits")

# It notes each run that begins, and stalls in the later ones for as long as a file says so.
GATED = """
import os
import time
from pathlib import Path

from bidsim.agents import Truthful


class Gated(Truthful):
    def start(self, setting):
        with open("begun.txt", "a") as file:
            print(setting.seed, os.getpid(), file=file)
        time.sleep(0.26 * Path("stall").exists())
        while setting.seed >= 4 and Path("stall").exists():
            time.sleep(0.05)
"""


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def is_running(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True).stdout
    return state.strip()[:1] not in (b"", b"Z")


@posix_only
@pytest.mark.parametrize("how", ["SIGKILL", "SIGINT"])
def test_a_stopped_sweep_resumes_without_redoing_finished_runs(small, tmp_path, monkeypatch, how):
    monkeypatch.chdir(tmp_path)
    table = small.table
    table["bidders"].append({"kind": "gated"})
    for name, text in {"s.toml": bidsim.Scenario(table).to_toml(), "gated.py": GATED}.items():
        (tmp_path / name).write_text(text)
    (tmp_path / "stall").touch()
    begun = tmp_path / "begun.txt"
    begun.touch()
    command = ["sweep", "s.toml", "--seeds", "8", "--plugin", "gated.py", "--out"]

    def noted(column):
        return [int(line.split()[column]) for line in begun.read_text().splitlines()]

    arguments = [sys.executable, "-m", "bidsim", *command, "out", "--jobs", "2"]
    heed = functools.partial(
        signal.signal, signal.SIGINT, signal.SIG_DFL
    )  # a background job ignores it
    with subprocess.Popen(arguments, start_new_session=True, preexec_fn=heed) as process:
        try:
            wait_until(lambda: process.poll() or sum(seed >= 4 for seed in noted(0)) == 2)
            wait_until(lambda: process.poll() or len(bidsim.load_sweep("out").runs) >= 3)
            # Ctrl-C reaches the workers too, and a kill does not.
            (os.killpg if how == "SIGINT" else os.kill)(process.pid, getattr(signal, how))
            assert process.wait(60) == (130 if how == "SIGINT" else -9)
            wait_until(lambda: not any(map(is_running, set(noted(1)))), 20)
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)

    kept = bidsim.load_sweep("out").runs["seed"].tolist()
    assert 3 <= len(kept) <= 4
    if how == "SIGINT":
        assert read_csv("out/runs.csv")["seed"].tolist() == kept
    (tmp_path / "stall").unlink()
    begun.write_text("")
    assert CliRunner().invoke(app, [*command, "out", "--jobs", "1"]).exit_code == 0
    assert sorted(kept + noted(0)) == list(range(8))
    assert CliRunner().invoke(app, [*command, "unbroken", "--jobs", "1"]).exit_code == 0
    for name in ("runs.csv", "bidders.csv"):
        assert contents(tmp_path / "out")[name] == contents(tmp_path / "unbroken")[name]


def test_ctrl_c_in_one_process_keeps_every_finished_run(small, tmp_path):
    def impatient(run):
        if run.seed == 3:
            raise KeyboardInterrupt
        return {}

    with pytest.raises(KeyboardInterrupt):
        bidsim.sweep(small, seeds=6, jobs=1, out=tmp_path, measure=impatient)
    assert read_csv(tmp_path / "runs.csv")["seed"].tolist() == [0, 1, 2]


@posix_only
def test_a_failed_write_leaves_the_finished_runs_readable(small, tmp_path, monkeypatch):
    import resource

    monkeypatch.setattr(work, "BATCH_SECONDS", 0)
    whole = bidsim.sweep(small, seeds=60, jobs=1)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, limits[1]))
    try:
        with pytest.raises(OSError, match="runs saved before are kept"):
            bidsim.sweep(small, seeds=60, jobs=1, out=tmp_path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    kept = bidsim.load_sweep(tmp_path).runs
    assert 0 < len(kept) < 60
    assert_frame_equal(kept, whole.head(len(kept)), check_exact=True)
    assert len(read_csv(tmp_path / "runs.csv")) == len(kept)
    assert_frame_equal(bidsim.sweep(small, seeds=60, jobs=1, out=tmp_path), whole, check_exact=True)


def test_a_folder_loads_back_and_a_finished_one_is_not_run_again(small, tmp_path, solved):
    scenario = small.with_changes({"bidders.name": ["=1+1", "007", "NA"]})
    vary = {"mechanism.click_rates": [[1], [1, 0.5]], "mechanism.kind": ["gsp"]}
    sweep = bidsim.run_sweep(scenario, vary, seeds=2, jobs=1, out=tmp_path)
    loaded = bidsim.load_sweep(tmp_path)
    assert (loaded.record["format_version"], loaded.record["seeds"]) == (1, [0, 1])
    assert loaded.record["bidsim_version"] == bidsim.__version__
    assert loaded.record["scenarios"] == [scenario.to_toml()]
    for table in ("runs", "bidders"):
        assert_frame_equal(getattr(loaded, table), getattr(sweep, table), check_exact=True)
        assert_frame_equal(read_csv(tmp_path / f"{table}.csv"), getattr(sweep, table), rtol=0)
    solved.clear()
    assert_frame_equal(bidsim.sweep(scenario, vary, seeds=2, out=tmp_path), sweep.runs)
    assert not solved


@pytest.mark.parametrize(
    ("changes", "options", "difference"),
    [
        ({"mechanism.reserve": 0.1}, {}, "another scenario"),
        ({}, {"vary": {"rounds": [10, 30]}}, "other varied values"),
        ({}, {"vary": {"period": [10, 20]}}, "other varied keys"),
        ({}, {"seeds": 1}, "other seeds"),
        ({}, {"seeds": [0, 2, 3]}, "other seeds"),
        ({}, {"poa": False}, "PoA"),
        ({}, {"measure": lambda run: {}}, "Python code"),
    ],
)
def test_a_different_study_is_refused(small, tmp_path, changes, options, difference):
    same = {"vary": {"rounds": [10, 20]}, "seeds": 2, "out": tmp_path, "jobs": 1}
    bidsim.sweep(small, **same)
    before = contents(tmp_path)
    with pytest.raises(bidsim.InputError, match=f"different study.*{difference}"):
        bidsim.sweep(small.with_changes(changes), **same | options)
    assert contents(tmp_path) == before


def test_more_seeds_extend_a_finished_folder(small, tmp_path, solved):
    options = {"vary": {"rounds": [10, 20, 30]}, "jobs": 1}
    first = bidsim.run_sweep(small, seeds=2, out=tmp_path / "grown", **options)
    for seeds in (3, 5, 5):
        grown = bidsim.run_sweep(small, seeds=seeds, out=tmp_path / "grown", **options)
    assert len(solved) == 3 * 5
    whole = bidsim.run_sweep(small, seeds=5, out=tmp_path / "whole", **options)
    for sweep in (grown, bidsim.load_sweep(tmp_path / "grown")):
        assert_frame_equal(sweep.bidders, whole.bidders, check_exact=True)
    by_seed = {seed: row["revenue"] for seed, row in grown._journal.metrics(1).items()}
    assert by_seed == whole.runs.query("rounds == 20").set_index("seed")["revenue"].to_dict()
    assert contents(tmp_path / "grown")["runs.csv"] == contents(tmp_path / "whole")["runs.csv"]
    assert_frame_equal(first.runs, whole.runs.query("seed < 2").reset_index(drop=True))


@pytest.mark.parametrize("name", ["runs.csv", "bidders.csv", "failures.csv"])
def test_an_edited_table_is_not_written_over(small, tmp_path, name):
    bidsim.sweep(small, seeds=2, out=tmp_path, jobs=1)
    with (tmp_path / name).open("a") as file:
        file.write("my note\n")
    before = contents(tmp_path)
    for seeds in (2, 3):
        with pytest.raises(bidsim.InputError, match=f"{name} is not as the study left it"):
            bidsim.sweep(small, seeds=seeds, out=tmp_path, jobs=1)
    assert contents(tmp_path) == before
    (tmp_path / name).unlink()
    assert len(bidsim.sweep(small, seeds=2, out=tmp_path, jobs=1)) == 2


def test_a_journal_that_is_cut_short_or_missing_is_damaged(small, tmp_path):
    bidsim.sweep(small, seeds=20, out=tmp_path, jobs=1, poa=False)
    journal, before = tmp_path / "journal.sqlite", contents(tmp_path)
    whole = before[journal.name]
    for size in (None, 0, 50, 4096, len(whole) // 2, len(whole) - 4096, len(whole) - 100):
        journal.unlink(missing_ok=True)
        if size is not None:
            journal.write_bytes(whole[:size])
        with pytest.raises(bidsim.InputError, match="is damaged"):
            bidsim.load_sweep(tmp_path)
        with pytest.raises(bidsim.InputError, match="is damaged"):
            bidsim.sweep(small, seeds=20, out=tmp_path, jobs=1, poa=False)
        assert contents(tmp_path)["runs.csv"] == before["runs.csv"]


def test_changed_data_is_noticed_and_read_again(tmp_path):
    data = tmp_path / "values.csv"
    data.write_text("a,b\n3,2\n")
    table = {"mechanism": {"kind": "first_price"}, "bidders": [{"kind": "truthful"}]}
    scenario = bidsim.Scenario(table | {"values": {"kind": "matrix", "path": data.name}}, tmp_path)
    assert scenario.run().revenue == 3
    record = bidsim.run_sweep(scenario, seeds=1, out=tmp_path / "one").record
    assert record["data_files"] == {str(data): hashlib.sha256(data.read_bytes()).hexdigest()}
    data.write_text("a,b\n4,2\n")
    with pytest.raises(bidsim.InputError, match=r"data files.*values\.csv"):
        bidsim.sweep(scenario, seeds=1, out=tmp_path / "one")
    assert bidsim.sweep(scenario, seeds=1, out=tmp_path / "two")["revenue"].tolist() == [4]


PLUGIN = """
import bidsim
SHARE = 0.5

def shade(value):
    return SHARE * value

class Edited(bidsim.Bidder):
    compiled = False
    extra: float = 0.0

    def bid(self, auction):
        return shade(auction.value) + self.extra
"""


@pytest.mark.parametrize(
    ("old", "new", "same"),
    [
        ("import bidsim", "import bidsim\n# a comment\n", True),
        ("SHARE = 0.5", "SHARE = 0.6", False),
        ("SHARE * value", "SHARE + value", False),
        ("float = 0.0", "float = 0.1", False),
        ("+ self.extra", "- self.extra", False),
    ],
)
def test_changed_plugin_code_is_noticed(small, tmp_path, old, new, same):
    def status(code):
        (tmp_path / "edited.py").write_text(code)
        options = ["--plugin", tmp_path / "edited.py", "--out", tmp_path / "out", "--seeds", "1"]
        command = ["sweep", tmp_path / "s.toml", "--vary", "bidders.kind=edited", *options]
        result = CliRunner().invoke(app, list(map(str, command)))
        return result.exit_code, "other plug-in code" in result.output

    (tmp_path / "s.toml").write_text(small.to_toml())
    assert status(PLUGIN) == (0, False)
    assert status(PLUGIN.replace(old, new)) == ((0, False) if same else (2, True))


def test_markets_and_functions_resume_only_if_they_are_the_same(tmp_path):
    from scipy import stats

    def market(top):
        bidders, mechanism = [bidsim.agents.Truthful()], bidsim.mechanisms.FirstPrice()
        return bidsim.Market(bidders, mechanism, stats.uniform(0, top), rounds=5)

    def closure(top):
        return lambda: market(top)

    for make in (market, closure):
        folder, source = tmp_path / make.__name__, make(1)
        for again in (source, source, make(1)):
            bidsim.sweep(again, seeds=1, out=folder)
        with pytest.raises(bidsim.InputError, match="different study"):
            bidsim.sweep(make(2), seeds=1, out=folder)


def test_files_that_are_not_a_studys_are_left_alone(small, tmp_path):
    (tmp_path / "runs.csv").write_text("mine")
    with pytest.raises(bidsim.InputError, match="would be lost"):
        bidsim.sweep(small, out=tmp_path)
    with pytest.raises(bidsim.InputError, match="holds no study"):
        bidsim.load_sweep(tmp_path)
    assert contents(tmp_path) == {"runs.csv": b"mine"}


def test_a_later_format_and_a_damaged_journal_are_explained(small, tmp_path):
    record = bidsim.run_sweep(small, seeds=1, out=tmp_path).record
    (tmp_path / "journal.sqlite").write_text("not a database" * 100)
    with pytest.raises(bidsim.InputError, match="damaged"):
        bidsim.load_sweep(tmp_path)
    (tmp_path / "study.json").write_text(json.dumps(record | {"format_version": 3}))
    with pytest.raises(bidsim.InputError, match="format version 3"):
        bidsim.load_sweep(tmp_path)


def test_a_study_in_which_every_run_fails_leaves_its_folder_free(small, tmp_path):
    with pytest.raises(bidsim.InputError, match=r"every run failed.*KeyError"):
        bidsim.sweep(small, seeds=2, out=tmp_path, measure=lambda run: {}["mistake"])
    assert len(bidsim.sweep(small, seeds=2, out=tmp_path)) == 2
