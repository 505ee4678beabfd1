"""Scenarios with generated values: bidders' tables, changes, draws and errors."""

import math
import pickle
import tomllib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import bidsim
from bidsim.agents import BGPacing, Truthful
from bidsim.market.values import Uniform
from bidsim.mechanisms import GSP
from bidsim.scenarios import changes
from bidsim.scenarios.changes import parse_change, parse_value

DRAWN = {"kind": "uniform", "low": 10, "high": 20}
TABLE = {
    "rounds": 200,
    "seed": 3,
    "mechanism": {"kind": "gsp", "click_rates": [1, 0.5], "reserve": 0.1},
    "values": {"kind": "uniform", "high": 2},
    "bidders": [
        {"kind": "bg_pacing", "name": "pacer", "budget": [10, 30], "step": 0.1},
        {"kind": "truthful", "name": "acme", "budget_per_round": 0.2},
    ],
}
BASE = bidsim.Scenario(TABLE, name="study.toml")


def column(scenario, parameter, seed=None):
    return [getattr(bidder, parameter) for bidder in scenario.market(seed).bidders]


def test_a_scenario_is_the_market_written_in_python():
    bidders = [BGPacing(10, step=0.1), BGPacing(30, step=0.1), Truthful(budget_per_round=0.2)]
    expected = bidsim.Market(bidders, GSP([1, 0.5], 0.1), Uniform(high=2), rounds=200).run(seed=3)
    run = BASE.run()
    assert run.names == ["pacer_0", "pacer_1", "acme"]
    assert run.spend.tolist() == expected.spend.tolist()
    assert BASE.run(seed=4).revenue != run.revenue


def test_time_targeting_and_outside_bids_reach_the_market():
    changes = {
        "rounds": None,
        "period": "daily",
        "tick": "1 hour",
        "delay": "10 min",
        "arrivals": {"kind": "poisson", "duration": "2 days", "rate": 5, "curve": [1, 2]},
        "targeting": {"kind": "segments", "bidders": {"news": ["acme"], "sport": ["pacer_0", 1]}},
        "competing_bids": {"kind": "uniform", "high": 0.5},
        "events": [{"kind": "change", "at": "1 day", "budgets": {"acme": 0}}],
    }
    run = BASE.with_changes(changes).run()
    assert run.market.has_outside_bids
    assert run.market.segment_names == ("news", "sport")
    assert (run.by_period["spend"][:, 2] > 0).tolist() == [True, False]


def test_an_omitted_count_takes_the_bidders_that_the_values_have_left():
    tables = [{"kind": "truthful"}, {"kind": "bg_pacing", "count": 2}]
    scenario = BASE.with_changes({"bidders": tables, "values.scales": [1] * 5})
    assert column(scenario, "kind") == ["truthful"] * 3 + ["bg_pacing"] * 2
    assert len(BASE.with_changes({"bidders": tables}).market().bidders) == 3


def test_any_single_number_may_be_listed_by_bidder():
    scenario = BASE.with_changes({"bidders.0.quality": [0.5, 0.25], "bidders.0.name": ["a", "b"]})
    assert column(scenario, "quality") == [0.5, 0.25, 1]
    assert column(scenario, "name") == ["a", "b", "acme"]


def test_draws_follow_the_seed_and_leave_each_other_alone():
    drawn = BASE.with_changes({"bidders.budget": DRAWN})
    budgets = column(drawn, "budget")
    assert len(set(budgets)) == 3
    assert all(10 < budget < 20 for budget in budgets)
    assert set(column(drawn, "budget", seed=4)).isdisjoint(budgets)
    other = {"bidders.0.count": 3, "bidders.quality": DRAWN, "values.scales": DRAWN}
    grown = drawn.with_changes(other)
    assert np.delete(column(grown, "budget"), 2).tolist() == budgets
    assert len({*column(grown, "budget"), *column(grown, "quality")}) == 8
    assert len(set(grown.market().values.scales)) == 4


def test_drawn_budgets_have_their_distribution():
    law = {"kind": "scipy", "distribution": "expon", "args": {"scale": 5}}
    scenario = BASE.with_changes({"bidders": [{"kind": "truthful", "count": 2500, "budget": law}]})
    assert np.mean(column(scenario, "budget")) == pytest.approx(5, abs=0.4)  # 4 standard errors


def test_the_market_is_reused_unless_it_depends_on_the_seed():
    assert BASE.market(1) is BASE.market(2)
    drawn = BASE.with_changes({"bidders.0.budget": DRAWN})
    assert drawn.market(1) is drawn.market(1)
    assert drawn.market(1) is not drawn.market(2)


def test_budget_scale_multiplies_every_budget():
    event = {"kind": "change", "at": 100, "budgets": {"pacer_0": 20}}
    scenario = BASE.with_changes({"budget_scale": 0.5, "events": [event]})
    assert scenario.run().budgets.tolist() == [10, 15, 20]
    unlimited = scenario.with_changes({"bidders.acme.budget_per_round": None})
    assert unlimited.run().budgets[2] == math.inf


def test_a_new_kind_keeps_shared_parameters_and_drops_the_old_kinds_own():
    mechanism = BASE.with_changes({"mechanism.kind": "first_price"}).market().mechanism
    assert (mechanism.kind, mechanism.click_rates) == ("first_price", (1, 0.5))
    scenario = BASE.with_changes({"bidders.kind": "truthful", "values.kind": "lognormal"})
    assert column(scenario, "kind") == ["truthful"] * 3
    assert scenario.table["values"] == {"kind": "lognormal"}
    assert BASE.table == TABLE


def test_changes_do_not_depend_on_their_order():
    changes = {
        "bidders.1.step": 0.3,
        "bidders.step": 0.2,
        "bidders.1.kind": "adaptive_pacing",
        "mechanism.reserve": 0.5,
        "mechanism": {"kind": "vcg"},
    }
    for order in (changes, dict(reversed(changes.items()))):
        scenario = BASE.with_changes(order)
        assert column(scenario, "step") == [0.2, 0.2, 0.3]
        assert scenario.table["mechanism"] == {"kind": "vcg", "reserve": 0.5}


def test_a_change_to_all_tables_reaches_those_that_take_it_and_keeps_their_counts():
    scenario = BASE.with_changes({"bidders.step": np.float64(0.5), "bidders.budget": 7})
    assert scenario.run().budgets.tolist() == [7, 7, 7]
    assert [table.get("step") for table in scenario.table["bidders"]] == [0.5, None]


def test_it_survives_toml_and_pickle():
    BASE.market()
    assert tomllib.loads(BASE.to_toml()) == TABLE
    sent = pickle.dumps(BASE)
    assert len(sent) < 1500
    assert pickle.loads(sent).run().revenue == BASE.run().revenue


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("0.5", 0.5),
        ("1_000", 1000),
        ("inf", math.inf),
        ("True", True),
        ("first_price", "first_price"),
        ("3 days", "3 days"),
        ('"007"', "007"),
        ("[1, 0.5]", [1, 0.5]),
        ('{kind="uniform"}', {"kind": "uniform"}),
        ("null", None),
    ],
)
def test_changes_are_spelt_as_in_toml(text, value):
    assert parse_change(f"a.b={text}") == ("a.b", value)


@given(st.integers() | st.floats(allow_nan=False) | st.lists(st.integers()))
def test_numbers_and_lists_read_back(value):
    assert parse_value(repr(value)) == value


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"round": 5}, "unknown key 'round'; did you mean 'rounds'"),
        ({"tik": None}, "unknown key 'tik'; did you mean 'tick'"),
        ({"rounds": None}, "rounds is missing"),
        ({"rounds": -5}, "rounds should be greater than 0"),
        ({"rounds.x": 1}, "rounds is 200, not a table"),
        ({"seed": -1}, "seed must be a whole number"),
        ({"budget_scale": -1}, "budget_scale must be a number above zero"),
        ({"mechanism": None}, r"\[mechanism\] is missing"),
        ({"mechanism": "gsp"}, r"\[mechanism\]: expected a table with a kind"),
        ({"mechanism.kind": "frist_price"}, r"\[mechanism\].*did you mean 'first_price'"),
        ({"mechanism.reserv": 1, "mechanism.kind": "vcg"}, "did you mean 'reserve'"),
        ({"mechanism.click_rates": [0.5, 1]}, r"\[mechanism\].*must not rise"),
        ({"mechanism.kind": "second_price"}, 'one slot; for several, use kind "gsp"'),
        ({"values.kind": "matrx"}, r"\[values\].*did you mean 'matrix'"),
        ({"values.scales": [1, 1]}, r"hold 3 bidders, but \[values\] is for 2"),
        ({"values.scales": {"kind": "unifrom"}}, r"\[values\]: scales.*'uniform'"),
        ({"bidders": {"kind": "truthful"}}, r"head each with \[\[bidders\]\]"),
        ({"bidders": [{"budget": 1}]}, "bidders.0: 'kind' is missing"),
        ({"bidders.0.budget": [1, -1]}, r"bidders.0 \(pacer_1\).*budget should be greater"),
        ({"bidders.0.budget": math.nan}, "bidders.0.*budget.*not nan"),
        ({"bidders.0.count": 3}, "bidders.0: budget lists 2 bidders, but the table has 3"),
        ({"bidders.1.count": 10**9}, "bidders.1: count must be .* to 1,000,000"),
        ({"bidders.1.cuont": 2}, "bidders.1.*did you mean 'count'"),
        ({"bidders.1.name": "pacer_0"}, "two bidders are named 'pacer_0'"),
        ({"bidders.2.budget": 1}, "no bidder is named '2', and the 2 tables"),
        ({"bidders.stpe": 1}, "did you mean 'step'"),
        ({"bidders.acne.budget": 1}, "did you mean 'acme'"),
        ({"events": [{"kind": "change"}]}, "events.0.*'at' is missing"),
        ({"events": [{"kind": "change", "at": 999}]}, "after the run ends"),
        ({"mechanism": GSP()}, "name a plug-in by a table"),
    ],
)
def test_errors_name_the_file_the_place_and_the_cure(changes, message):
    with pytest.raises(bidsim.InputError, match=f"^study.toml: .*{message}"):
        BASE.with_changes(changes).run()


def test_bidders_are_built_again_only_if_something_of_theirs_differs():
    bidders = [{"kind": "truthful", "count": 2, "budget": {"kind": "uniform"}}]
    table = {"rounds": 10, "mechanism": {"kind": "second_price"}, "values": {"kind": "uniform"}}
    scenario = bidsim.Scenario(table | {"bidders": bidders})
    first = scenario.market(1).bidders[0]
    other = scenario.with_changes({"mechanism.reserve": 0.1})
    assert other.market(1).bidders[0] is first
    first.quality = 3.0  # is no change to the scenario
    assert scenario.with_changes({"rounds": 9}).market(1).bidders[0].quality == 1
    assert other.market(2).bidders[0].budget != first.budget
    assert scenario.with_changes({"bidders.quality": 2}).market(2).bidders[0].quality == 2
    named = scenario.with_changes({"bidders.quality": 2, f"bidders.{first.name}.budget": 7})
    assert named.market(2).bidders[0].budget == 7


def test_many_changes_by_name_reach_their_own_bidders_in_a_few_searches(monkeypatch):
    name_of, looks = changes._name_of, []
    monkeypatch.setattr(changes, "_name_of", lambda *at: looks.append(1) or name_of(*at))
    bidders = [BGPacing(1, name=f"c{k}") for k in range(300)]
    market = bidsim.Market(bidders, GSP([1]), np.ones((2, 300)))
    budgets = {f"bidders.c{k}.budget": k + 2 for k in reversed(range(300))}
    renamed = {"bidders.c0.name": "c1", "bidders.1.name": "c0"}
    found = changes.replaced(market, renamed | budgets).bidders
    assert [each.budget for each in found] == [3, 2, *range(4, 302)]
    assert [each.budget for each in market.bidders] == [1] * 300
    table = {"bidders": [{"kind": "bg_pacing", "name": f"c{k}"} for k in range(300)]}
    assert [each["budget"] for each in changes.changed(table, budgets)["bidders"]] == [
        *range(2, 302)
    ]
    assert len(looks) < 20 * 300
