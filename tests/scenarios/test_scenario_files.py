"""Scenario files that name data files, the packaged scenarios and the example scripts."""

import pickle
import runpy
from pathlib import Path
from typing import Any

import pytest

import bidsim
from bidsim.mechanisms import SecondPrice
from bidsim.scenarios.changes import parse_change, parse_value, replaced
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
    with pytest.raises(bidsim.InputError, match="unknown bidder 'ACME'; did you mean 'acme'"):
        bidsim.load(study).with_changes({"bidders.0.name": ["CEDAR", "BOLT", "ACME"]}).market()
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
    (study.parent / "samples.csv").write_text("CEDAR,Acme,Bolt\n3,1,2\n")
    mechanism = {"kind": "from_file", "samples": {"path": "samples.csv"}}
    events = [{"kind": "change", "at": 1, "mechanism": mechanism}]
    scenario = bidsim.load(study).with_changes({"mechanism": mechanism, "events": events})
    market = scenario.market()
    assert market.mechanism.samples.tolist() == [[1, 2, 3]]
    assert market.events[0].mechanism.samples.tolist() == [[1, 2, 3]]
    assert study.parent / "samples.csv" in scenario.files()
    assert scenario.to_toml(study.parent / "data").count('"../samples.csv"') == 2


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("idle,1\ncedar,30\nacme,10\nBolts,20\n", "the bidder 'bolt', but one for 'Bolts'"),
        ("idle,1\ncedar,30\nacme,10\n", "the bidder 'bolt', so her budget would be unlimited"),
        ("7,1\n8,1\n9,1\n", "names none of the bidders: it has '7'"),
    ],
)
def test_a_missing_campaign_never_leaves_a_budget_unlimited(study, rows, message):
    with pytest.raises(bidsim.InputError, match=rf"\[campaigns\].*{message}"):
        with_campaigns(study, rows).market()


def test_a_bidder_without_a_campaign_may_have_her_budget_from_a_table(study):
    tables = [{"kind": "truthful", "name": "bolt", "budget": 7}, {"kind": "truthful"}]
    scenario = with_campaigns(study, "idle,1\ncedar,30\nacme,10\n")
    assert scenario.with_changes({"bidders": tables}).run().budgets.tolist() == [10, 7, 30]


@pytest.fixture
def replay(study):
    """Two days in California, with an auction between values of 3 and 1 late on each."""
    rows = [
        f"{day},{bidder},2024-03-0{day} 22:00-08:00,2,2\n"
        for day in (1, 2)
        for bidder in ("a,3", "b,1")
    ]
    header = "auction,bidder,value,time,Daily budget,Lifetime budget\n"
    (study.parent / "data/values.csv").write_text(header + "".join(rows))
    return bidsim.load(study).with_changes({"values.kind": "log", "values.columns.budget": False})


def test_a_budgets_header_must_agree_with_the_period(study, replay):
    (study.parent / "c.csv").write_text("bidder,Daily budget,Lifetime budget\na,2,2\nb,2,2\n")
    with_table = replay.with_changes({"campaigns.path": "c.csv"})
    for scenario, key in [(replay, "values"), (with_table, "campaigns")]:
        daily = scenario.with_changes({f"{key}.columns.budget": "Daily budget"})
        assert daily.with_changes({"period": "daily"}).run().budgets.tolist() == [4, 4]
        with pytest.raises(bidsim.InputError, match=r"'Daily budget' .* no `period`"):
            daily.market()
        whole = scenario.with_changes({f"{key}.columns.budget": "Lifetime budget"})
        assert whole.run().budgets.tolist() == [2, 2]
        with pytest.raises(bidsim.InputError, match="'Lifetime budget' would be renewed"):
            whole.with_changes({"period": "daily"}).market()


@pytest.mark.parametrize("at", ["2024-03-02", '"2024-03-02 22:00"', "2024-03-03T06:00:00Z"])
def test_an_event_may_have_a_date_on_the_logs_clock(replay, at):
    event = {"kind": "change", "at": parse_value(at), "reserve": 2}
    scenario = replay.with_changes({"events": [event]})
    assert scenario.run().revenue == 1 + 2
    assert scenario.with_changes({"events.0.at": "2024-03-02 22:01"}).run().revenue == 1 + 1
    with pytest.raises(bidsim.InputError, match="before the auctions, which begin on 2024-03-01"):
        scenario.with_changes({"events.0.at": "2023-03-02"}).market()


def test_a_tables_flight_may_have_dates(replay):
    assert replay.with_changes({"bidders.flight_end": parse_value("2024-03-01")}).run().welfare == 3


def test_a_change_to_a_mechanisms_bare_name_keeps_the_reserve(study):
    event = {"kind": "change", "at": 0, "mechanism": "first_price"}
    scenario = bidsim.load(study).with_changes({"mechanism.reserve": 4, "events": [event]})
    assert scenario.run().revenue == 0 + 5
    other = {"kind": "change", "at": 1, "reserve": 1}
    with pytest.raises(bidsim.InputError, match=r"events\.0: .* say which parameters hold"):
        scenario.with_changes({"events": [event, other]}).market()


def test_a_resampled_log_keeps_its_length_and_times(replay):
    run = replay.with_changes({"values.resample": True, "period": "daily"}).run()
    assert run.timeline.times[:-1].tolist() == [22, 46]
    assert run.periods()["auctions"].tolist() == [1, 1]


def test_samples_may_be_a_log(study):
    (study.parent / "old.csv").write_text("auction,bidder,value\n1,cedar,3\n1,acme,1\n2,bolt,2\n")
    mechanism = {"kind": "from_file", "samples": {"kind": "log", "path": "old.csv"}}
    market = bidsim.load(study).with_changes({"mechanism": mechanism}).market()
    assert market.mechanism.samples.toarray().tolist() == [[1, 0, 3], [0, 2, 0]]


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


def test_a_change_reaches_one_bidder_of_a_file_by_her_name(study):
    (study.parent / "data/values.csv").write_text("Acme Inc.,bolt,7\n3,2,1\n1,5,4\n")
    scenario = with_campaigns(study, "Acme Inc.,10\nbolt,20\n7,30\n")
    scenario = scenario.with_changes({"values.header": True})
    changes = {
        'bidders."Acme Inc.".budget': 1,
        "bidders.bolt.budget": None,
        "bidders.7.kind": "pid",
    }
    changed = scenario.with_changes(changes | {"bidders.7.budget_per_round": 2})
    (study.parent / "again.toml").write_text(changed.to_toml())
    for each in (changed, bidsim.load(study.parent / "again.toml")):
        assert each.run().budgets.tolist() == [1, float("inf"), 4]
        assert [bidder.kind for bidder in each.market().bidders] == ["truthful", "truthful", "pid"]
    market = replaced(
        scenario.market(), {'bidders."Acme Inc.".budget': 1, "bidders.bolt.budget": 2}
    )
    assert market.run().budgets.tolist() == [1, 2, 30]


def test_a_paused_campaign_stays_in_the_tables_and_out_of_the_optimum(study):
    (study.parent / "campaigns.csv").write_text("bidder,Status\nacme,on\nbolt,Paused\ncedar,\n")
    scenario = bidsim.load(study).with_changes({"campaigns.path": "campaigns.csv"})
    run = scenario.with_changes({"bidders.flight_end": 2}).run()
    assert (run.names, run.value.tolist()) == (["acme", "bolt", "cedar"], [3, 0, 4])
    assert run.optimum.upper == pytest.approx(7)
    assert scenario.with_changes({"bidders.bolt.status": "enabled"}).run().value[1] == 5


def test_strategies_choose_kinds_and_keep_the_parameters_that_they_take(study):
    rows = "bidder,Bid strategy type\nacme,Smooth\nbolt,Target ROAS\ncedar,truthful\n"
    (study.parent / "campaigns.csv").write_text(rows)
    campaigns = {"path": "campaigns.csv", "strategies": {"smooth": "pid"}}
    tables = [{"kind": "bg_pacing", "step": 0.1, "budget": 5}]
    scenario = bidsim.load(study).with_changes({"campaigns": campaigns, "bidders": tables})
    found = [(each.kind, each.budget) for each in scenario.market().bidders]
    assert found == [("pid", 5), ("bg_pacing", 5), ("truthful", 5)]
    with pytest.raises(bidsim.InputError, match=r"row 2, .* add 'Smooth' to `strategies`"):
        scenario.with_changes({"campaigns.strategies": {"smoth": "pid"}}).market()


def test_files_must_agree_in_currency_and_with_the_period(study, replay):
    (study.parent / "c.csv").write_text("bidder,budget,budget_type\na,€2,Daily\nb,€2,Daily\n")
    scenario = replay.with_changes({"campaigns.path": "c.csv"})
    assert scenario.with_changes({"period": "daily"}).run().budgets.tolist() == [4, 4]
    for period in (None, "weekly"):
        with pytest.raises(bidsim.InputError, match="would not be renewed daily"):
            scenario.with_changes({"period": period}).market()
    (study.parent / "dollars.csv").write_text("a,b\n$1,$2\n")
    with pytest.raises(bidsim.InputError, match=r"\[values\] is in '\$', but \[campaigns\] is in"):
        scenario.with_changes({"values": {"kind": "matrix", "path": "dollars.csv"}}).market()


@pytest.mark.parametrize(
    "text", ["a = " + "[" * 5000 + "]" * 5000, "a" + ".a" * 1000 + " = 1"], ids=["lists", "keys"]
)
def test_deep_nesting_is_refused(study, text):
    study.write_text(text)
    with pytest.raises(bidsim.InputError, match="nested beyond the limit of 32"):
        bidsim.load(study)
    with pytest.raises(bidsim.InputError, match="nested beyond the limit of 32"):
        bidsim.load("first_market").with_changes(dict([parse_change(text)]))


def test_rates_come_from_a_log_unless_the_scenario_gives_them(study):
    log = "auction,bidder,value,pctr\n1,a,4,0.1\n1,b,2,0.4\n"
    (study.parent / "data/values.csv").write_text(log)
    (study.parent / "ctr.csv").write_text("b,a\n0.2,0.9\n")
    scenario = bidsim.load(study).with_changes({"values.kind": "log"})
    # b wins, and pays 4 × 0.1 / 0.4 a click. Without a true rate, the prediction is right.
    assert scenario.run().spend == pytest.approx([0, 0.4])
    for ctr in (0.2, {"kind": "matrix", "path": "ctr.csv"}):
        assert scenario.with_changes({"ctr": ctr}).run().spend == pytest.approx([0, 0.2])
    exact = scenario.with_changes({"ctr": 0.5, "pctr": {"kind": "noisy", "sigma": 0}})
    assert exact.run().spend == pytest.approx([1, 0])
    assert exact.with_changes({"pctr.kind": "learned"}).table["pctr"] == {"kind": "learned"}


def test_a_replay_shows_a_bidder_the_value_that_she_bid_on(study):
    log = "auction,bidder,value,multiplier,cvr,pcvr\n1,a,3,0.5,0.1,0.2\n"
    (study.parent / "data/values.csv").write_text(log)
    changes = {"values.kind": "log", "mechanism.kind": "first_price"}
    run = bidsim.load(study).with_changes(changes).run()
    assert (run.revenue, run.welfare) == pytest.approx((6, 3))


def test_a_total_budget_is_cut_to_the_logged_share_of_its_flight(tmp_path):
    rows = [f"{day},{name},1,2024-03-{day} 09:00" for day in (14, 15) for name in "abcd"]
    (tmp_path / "log.csv").write_text("\n".join(["auction,bidder,value,time", *rows]))
    (tmp_path / "c.csv").write_text(
        "bidder,budget,budget_type,flight_start,flight_end\n"
        "a,100,total,2024-03-11,2024-03-20\n"  # two days of ten
        "b,100,total,2024-03-15,2024-03-18\n"  # one of four
        "c,100,total,2024-03-14,2024-03-15\n"
        "d,100,daily,2024-03-11,2024-03-20\n"
    )
    table = {
        "period": "daily",
        "mechanism": {"kind": "second_price"},
        "values": {"kind": "log", "path": "log.csv"},
        "campaigns": {"path": "c.csv"},
        "bidders": [{"kind": "truthful"}],
    }
    bidders = bidsim.Scenario(table, tmp_path).market().bidders
    assert [each.budget for each in bidders] == pytest.approx([20, 25, 100, 100])
    assert [each.flight_start for each in bidders] == [0, 24, 0, 0]


def test_a_new_name_is_told_whose_place_she_takes(study, caplog):
    def names(*tables):
        caplog.clear()
        bidders = [{"kind": "truthful"} | table for table in tables]
        return bidsim.load(study).with_changes({"bidders": bidders}).market().names

    assert names({}, {"name": "BigCo", "budget": 500}) == ["acme", "bolt", "BigCo"]
    assert "'BigCo' takes the place and the values of 'cedar'" in caplog.text
    assert names({}, {"name": "acme"}) == ["acme", "bolt", "cedar"]
    assert not caplog.text
    assert names({"name": ["x", "y", "z"]}) == ["x", "y", "z"]
    assert not caplog.text
