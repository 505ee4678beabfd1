"""A change to some segments' reserves, or some bidders' boosts, leaves the others alone."""

import pytest

import bidsim
from bidsim import Change, Market
from bidsim.agents import Truthful
from bidsim.market.values import Recorded
from bidsim.mechanisms import SecondPrice
from bidsim.scenarios.changes import replaced

# A lone bidder pays each segment's reserve once, so revenue is their sum.
VALUES = Recorded([[500]] * 3, segments=[0, 1, 2], segment_names=("feed", "search", "video"))
CASES = [
    (1, {"search": 10}, 1 + 10 + 1),
    (0, {"search": 10}, 10),
    ({"feed": 100, "default": 1}, {"search": 10}, 100 + 10 + 1),
    ({"feed": 100, "default": 1}, {"search": 10, "default": 0}, 10),
    ({"feed": 100}, 2, 6),
]


def market(reserve, **options):
    return Market([Truthful()], SecondPrice(reserve=reserve), VALUES, **options)


@pytest.mark.parametrize(("old", "new", "revenue"), CASES)
def test_a_study_and_an_event_keep_the_other_reserves(old, new, revenue):
    assert replaced(market(old), {"mechanism.reserve": new}).run().revenue == revenue
    assert market(old, events=[Change(0, reserve=new)]).run().revenue == revenue


@pytest.mark.parametrize(("old", "new", "revenue"), CASES[:3])
def test_one_segment_can_be_named_in_the_key(old, new, revenue):
    base = market(old)
    assert replaced(base, {"mechanism.reserve.search": new["search"]}).run().revenue == revenue
    assert base.mechanism.reserve == old


@pytest.mark.parametrize("change", [{"mechanism.boosts.a": 3}, {"mechanism.boosts": {"a": 3}}])
def test_a_scenario_keeps_the_other_boosts(change):
    table = {"rounds": 1, "values": {"kind": "constant"}}
    table |= {"bidders": [{"kind": "truthful", "name": name} for name in "ab"]}
    scenario = bidsim.Scenario(table | {"mechanism": {"kind": "gsp", "boosts": 4}})
    assert scenario.with_changes(change).run().wins.tolist() == [0, 1]


def test_a_signal_replaces_a_table():
    signal = {"kind": "signal", "accuracy": 1, "scale": 0.5}
    assert replaced(market({"feed": 1}), {"mechanism.reserve": signal}).run().revenue == 750


@pytest.mark.parametrize("old", [[1], bidsim.Signal(0.5)])
def test_a_table_needs_a_default_to_replace_reserves_of_another_form(old):
    with pytest.raises(bidsim.InputError, match='give the table a "default"'):
        replaced(market(old), {"mechanism.reserve": {"search": 10}})
    new = {"search": 10, "default": 1}
    assert replaced(market(old), {"mechanism.reserve": new}).run().revenue == 12
