"""Budgets, welfare and the price of anarchy, on cases worked by hand."""

import math

import numpy as np
import pytest

from bidsim import Change, Market
from bidsim.agents import BGPacing, FixedMultiplier, Truthful
from bidsim.market.values import Constant, Uniform
from bidsim.mechanisms import GSP, FirstPrice, SecondPrice


@pytest.mark.parametrize("when_short", ["cap", "skip"])
@pytest.mark.parametrize(("budget", "items"), [(0.3, 3), (0.7, 7), (10_000.1, 100_001)])
@pytest.mark.parametrize("value", [0.1, 0.5])
def test_rounding_decides_nothing(when_short, budget, items, value):
    bidder = Truthful(budget, when_short=when_short)
    run = Market([bidder], SecondPrice(reserve=0.1), Constant(value), rounds=items + 5).run(
        trace="full"
    )
    if when_short == "cap" or value == 0.1:
        assert (run.wins[0], run.exhausted[0]) == (items, items - 1)
    else:  # she needs 0.5 in hand to bid
        assert run.wins[0] == max(0, items - 4)
    assert run.auctions()["price"].sum() <= budget * (1 + 1e-9)


def test_a_capped_bid_still_ties():
    # After two wins 0.09999999999999998 is left, against a rival's 0.1.
    bidders = [Truthful(0.3), Truthful()]
    run = Market(bidders, SecondPrice(ties="first"), Constant([0.5, 0.1]), rounds=5).run()
    assert run.wins.tolist() == [3, 2]


def test_a_bid_is_capped_at_what_the_top_slot_would_cost():
    bidder = FixedMultiplier(1.0, multiplier=100, quality=2)
    run = Market([bidder], FirstPrice(click_rates=[0.25, 0.1]), [[1.0]]).run()
    assert run.auctions()["bid"][0] == 2
    assert run.spend[0] == 1


def test_zero_budgets_buy_nothing_even_for_free():
    run = Market([Truthful(0), BGPacing(0)], SecondPrice(), np.ones((5, 2))).run()
    assert run.wins.tolist() == [0, 0]
    assert run.optimum.upper == 0
    assert math.isnan(run.poa)


def test_all_zero_values():
    run = Market([BGPacing(1), Truthful()], GSP([1, 0.5]), np.zeros((5, 2))).run()
    assert (run.revenue, run.liquid_welfare, run.fill_rate) == (0, 0, 0)
    assert math.isnan(run.poa)


def test_no_welfare_is_an_infinite_poa():
    assert Market([Truthful(1)], SecondPrice(reserve=5), [[1.0]]).run().poa == math.inf


def test_there_is_no_poa_against_outside_bids():
    run = Market([Truthful(1)], SecondPrice(), [[1.0]], competing_bids=[0.5]).run()
    assert run.liquid_welfare == 1
    assert math.isnan(run.poa)


def test_the_poa_against_whole_auctions_is_bracketed():
    run = Market([Truthful(1)] * 10, FirstPrice(), [[10.0] * 10]).run()
    assert run.poa == pytest.approx(10)
    assert run.poa_range == (1, run.poa)


def test_roi_targets_discount_welfare_and_violations_are_reported():
    bidders = [Truthful(100, roi_target=2), BGPacing(100, roi_target=2)]
    run = Market(bidders, FirstPrice(), [[4, 0], [0, 6]]).run()
    assert run.liquid_welfare == 5
    assert run.optimum.upper == pytest.approx(5)
    assert run.bidders()["roi_violation"].tolist() == [2, 0]


def test_budget_per_round_grows_with_the_run():
    market = Market([Truthful(budget_per_round=0.25)], FirstPrice(), Constant(1), rounds=8)
    assert market.run().revenue == 2
    assert market.replace(rounds=80).run().revenue == 20


def test_a_budget_under_the_reserve_has_run_out():
    market = Market([Truthful(1)], SecondPrice(reserve=0.3), Constant(1), rounds=9)
    assert market.run().exhausted.tolist() == [2]
    lowered = market.replace(events=[Change(5, reserve=0.01)]).run()
    assert (lowered.wins[0], math.isnan(lowered.exhausted[0])) == (7, True)


def test_without_budgets_whole_auctions_cost_nothing():
    run = Market([FixedMultiplier(multiplier=0.1), Truthful()], SecondPrice(), [[4, 1]]).run()
    assert run.poa_range == pytest.approx((4, 4))


def test_a_budget_binds_a_pacer_who_never_runs_out():
    bidders = [BGPacing(50), BGPacing(5000), BGPacing(50, flight_start=1000)]
    values = Uniform()
    run = Market(bidders, SecondPrice(), values, rounds=2000, period=1000).run()
    assert run.by_period["budget_bound"].tolist() == [[True, False, False], [True, False, True]]
