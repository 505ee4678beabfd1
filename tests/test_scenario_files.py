"""Scenario files that name data files, the packaged scenarios and the example scripts."""

import pickle
import runpy
from pathlib import Path
from typing import Any

import pytest

import bidsim
from bidsim.mechanisms import SecondPrice
from bidsim.scenarios.scenario import PACKAGED, packaged

MATRIX = """
[mechanism]
kind = "second_price"
[values]
kind = "matrix"
path = "data/values.csv"
[[bidders]]
kind = "truthful"
"""


@pytest.fixture
def study(tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "data/values.csv").write_text("acme,bolt,cedar\n3,2,1\n1,5,4\n")
    (tmp_path / "study.toml").write_text(MATRIX)
    return tmp_path / "study.toml"


def test_names_and_rounds_come_from_the_data_beside_the_file(study):
    scenario = bidsim.load(study)
    run = scenario.run()
    assert (run.names, run.spend.tolist()) == (["acme", "bolt", "cedar"], [2, 4, 0])
    assert scenario.files() == [study.parent / "data/values.csv"]


def test_a_packaged_scenario_looks_for_files_in_the_working_folder(study, monkeypatch):
    monkeypatch.chdir(study.parent)
    changes = bidsim.load(study).table | {"rounds": None}
    assert bidsim.load("first_market").with_changes(changes).run().revenue == 6


def test_a_file_saved_on_windows_reads_the_same(study):
    table = bidsim.load(study).table
    study.write_text(MATRIX, encoding="utf-8-sig", newline="\r\n")
    assert bidsim.load(study).table == table


def test_data_is_read_once_and_again_by_a_new_load(study):
    scenario = bidsim.load(study)
    values = scenario.market().values
    in_worker = pickle.loads(pickle.dumps(scenario)).market().values
    (study.parent / "data/values.csv").write_text("acme,bolt,cedar\n3,2,1\n1,9,8\n")
    changed = scenario.with_changes({"mechanism.kind": "first_price"})
    assert changed.market().values is values
    assert pickle.loads(pickle.dumps(changed)).market().values is in_worker
    assert len(pickle.dumps(changed)) < 1000
    assert bidsim.load(study).run().revenue == 2 + 8


def test_a_table_that_names_a_bidder_of_the_data_gets_her_column(study):
    tables = [{"kind": "fixed_multiplier", "name": "cedar", "multiplier": 2}, {"kind": "truthful"}]
    scenario = bidsim.load(study).with_changes({"bidders": tables})
    run = scenario.run()
    assert (run.names, run.value.tolist()) == (["acme", "bolt", "cedar"], [3, 0, 4])
    with pytest.raises(bidsim.InputError, match="unknown bidder 'ceder'; did you mean 'cedar'"):
        scenario.with_changes({"bidders.0.name": "ceder"}).market()
    assert scenario.with_changes({"bidders.0.name": "x"}).market().names == ["x", "bolt", "cedar"]


def test_tables_without_counts_are_refused_where_the_split_is_unclear(study):
    scenario = bidsim.load(study)
    assert len(scenario.with_changes({"bidders": [{"kind": "truthful"}] * 3}).market().names) == 3
    with pytest.raises(bidsim.InputError, match=r"hold 2 bidders, but .* for 3; set count"):
        scenario.with_changes({"bidders": [{"kind": "truthful"}] * 2}).market()


def with_campaigns(study, rows):
    (study.parent / "campaigns.csv").write_text(f"bidder,budget\n{rows}")
    return bidsim.load(study).with_changes({"campaigns.path": "campaigns.csv"})


def test_campaigns_give_budgets_by_name_unless_the_table_does(study):
    scenario = with_campaigns(study, "cedar,30\nacme,10\nbolt,20\nidle,1\n")
    assert scenario.run().budgets.tolist() == [10, 20, 30]
    assert scenario.with_changes({"budget_scale": 2}).run().budgets.tolist() == [20, 40, 60]
    assert scenario.with_changes({"bidders.budget_per_round": 1}).run().budgets.tolist() == [2] * 3


def test_campaigns_name_and_count_the_bidders_where_nothing_else_does(study):
    scenario = with_campaigns(study, "b,2\na,1\n")
    run = scenario.with_changes({"values": {"kind": "uniform"}, "rounds": 5}).run()
    assert (run.names, run.budgets.tolist()) == (["b", "a"], [2, 1])


def test_numbered_campaigns_follow_the_columns_of_a_file_without_a_header(study):
    (study.parent / "data/values.csv").write_text("3,2,1\n1,5,4\n")
    run = with_campaigns(study, "10,30\n1,10\n2,20\n").run()
    assert (run.names, run.budgets.tolist()) == (["1", "2", "10"], [10, 20, 30])


def test_a_campaigns_dates_count_from_the_logs_first_day(study):
    log = "auction,bidder,value,time\n1,a,5,2024-03-01 09:00\n2,a,7,2024-03-02 09:00\n"
    (study.parent / "data/values.csv").write_text(log)
    (study.parent / "campaigns.csv").write_text("bidder,flight_start\na,2024-03-02\n")
    changes = {"values.kind": "log", "campaigns.path": "campaigns.csv"}
    assert bidsim.load(study).with_changes(changes).run().welfare == 7


class FromFile(SecondPrice):
    samples: Any


def test_a_mechanisms_parameter_may_be_a_file_whose_columns_go_by_name(study):
    (study.parent / "samples.csv").write_text("cedar,acme,bolt\n3,1,2\n")
    mechanism = {"kind": "from_file", "samples": {"path": "samples.csv"}}
    events = [{"kind": "change", "at": 1, "mechanism": mechanism}]
    scenario = bidsim.load(study).with_changes({"mechanism": mechanism, "events": events})
    market = scenario.market()
    assert market.mechanism.samples.tolist() == [[1, 2, 3]]
    assert market.events[0].mechanism.samples.tolist() == [[1, 2, 3]]
    assert study.parent / "samples.csv" in scenario.files()
    assert scenario.to_toml(study.parent / "data").count('"../samples.csv"') == 2


def test_a_misspelt_campaign_never_leaves_a_budget_unlimited(study):
    with pytest.raises(bidsim.InputError, match=r"\[campaigns\].*'bolts'; did you mean 'bolt'"):
        with_campaigns(study, "cedar,30\nacme,10\nbolts,20\n").market()


def test_a_traffic_curve_and_outside_bids_may_come_from_files(study):
    hours = "".join(f"{hour},{hour % 2}\n" for hour in range(24))
    (study.parent / "curve.csv").write_text("hour,traffic\n" + hours)
    (study.parent / "outside.csv").write_text("price\n2.5\n9\n")
    changes = {
        "arrivals": {"kind": "poisson", "duration": 2, "curve": {"path": "curve.csv"}},
        "competing_bids": {"kind": "matrix", "path": "outside.csv"},
    }
    run = bidsim.load(study).with_changes(changes).run()
    assert run.timeline.times.min() >= 1
    assert run.revenue == 2.5


def test_a_scenario_written_to_another_folder_finds_its_data(study):
    moved = study.parent / "results" / "copy.toml"
    moved.parent.mkdir()
    moved.write_text(bidsim.load(study).to_toml(moved.parent))
    assert bidsim.load(moved).table["values"]["path"] == "../data/values.csv"
    assert bidsim.load(moved).run().revenue == 6


@pytest.mark.parametrize("name", packaged())
def test_packaged_scenarios_describe_themselves_and_are_valid(name):
    scenario = bidsim.load(name)
    assert len(scenario.description.splitlines()) == 1
    assert scenario.market().bidders


@pytest.mark.parametrize(
    "script", sorted(PACKAGED.parent.glob("examples/*.py")), ids=lambda p: p.stem
)
def test_example_scripts_run(script: Path, capsys, recwarn):
    runpy.run_path(str(script), run_name="__main__")
    assert capsys.readouterr().out
    assert not recwarn.list  # such as that a plug-in did not compile
