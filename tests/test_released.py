"""What users stored with version 0.1.0 still opens, whole. That version wrote `released/0.1.0`."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest
from typer.testing import CliRunner

import bidsim
from bidsim.cli import app
from bidsim.studies.report import write_report
from bidsim.studies.tables import read_csv
from bidsim.testing import assert_baseline

NAMES = ["acme", "=1+1", "007"]


@pytest.fixture(autouse=True)
def _in_a_copy(tmp_path, monkeypatch):
    shutil.copytree(Path(__file__).parent / "released/0.1.0", tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("BIDSIM_UPDATE_BASELINES", raising=False)


def contents(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


def test_a_sweep_folder_gives_every_row_and_a_report_and_is_left_as_it_was():
    before, sweep = contents("sweep"), bidsim.load_sweep("sweep")
    assert (len(sweep.runs), len(sweep.failures), sweep.bidders["name"][:3].tolist()) == (
        6,
        0,
        NAMES,
    )
    for table in ("runs", "bidders"):
        stored = read_csv(f"sweep/{table}.csv")
        pd.testing.assert_frame_equal(getattr(sweep, table), stored, check_exact=True)
    write_report(sweep, "report.html")
    assert "846 ± 12" in Path("report.html").read_text("utf-8")  # of 840.5, 849.6 and 848.2
    assert contents("sweep") == before


def test_a_run_folder_is_run_again_to_the_same_results_and_may_be_replaced():
    tables = {name: read_csv(f"run/{name}.csv") for name in ("bidders", "periods", "auctions")}
    old = json.loads(Path("run/summary.json").read_text())
    result = CliRunner().invoke(app, "run run/scenario.toml --audit --out run")
    assert result.exit_code == 0, result.output
    # The default trace has other rounds now, and the changelog says how to get the old ones.
    auctions, scenario = tables.pop("auctions"), bidsim.load("run/scenario.toml")
    traced = scenario.market().run(scenario.seed, trace=400).auctions()
    traced = traced[traced["round"].isin(traced["round"].unique()[1::2])].reset_index(drop=True)
    traced.to_csv("traced.csv", index=False)
    pd.testing.assert_frame_equal(read_csv("traced.csv")[auctions.columns], auctions)
    assert set(auctions.columns) <= set(read_csv("run/auctions.csv").columns)
    for name, stored in tables.items():
        pd.testing.assert_frame_equal(read_csv(f"run/{name}.csv")[stored.columns], stored)
    new = json.loads(Path("run/summary.json").read_text())
    assert old.keys() <= new.keys()
    assert new["poa"] == pytest.approx(old["poa"])
    assert read_csv("run/audit.csv")["name"].tolist() == NAMES


def test_a_baseline_still_holds_and_still_notices_a_change():
    assert_baseline("market.toml", "baseline.json", tolerance=1e-6)
    changed = bidsim.load("market.toml").with_changes({"mechanism.reserve": 0.3})
    with pytest.raises(AssertionError, match=r"(?s)revenue +850\.747 ->.*MOVED.*'007'"):
        assert_baseline(changed, "baseline.json")
