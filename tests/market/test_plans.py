"""Budgets and plans where she has no auctions: outside her flight, and in empty hours."""

import math

import numpy as np
import pytest

from bidsim import Bidder, Change, Market, Poisson
from bidsim.agents import PID, BGPacing, Manual, Truthful
from bidsim.market.values import Constant, Uniform
from bidsim.mechanisms import FirstPrice

CALENDARS = [({}, "daily"), ({"period": 8}, "daily"), ({"period": 4}, "total")]


@pytest.mark.parametrize("new", [0, 50])
@pytest.mark.parametrize("at", [6, 7, 12])
@pytest.mark.parametrize("by_flight", [True, False])
@pytest.mark.parametrize(("calendar", "budget_type"), CALENDARS)
def test_a_budget_changed_after_her_last_auction_counts_for_nothing(
    calendar, budget_type, by_flight, at, new
):
    # She wins six auctions worth 1, for 0.25 each. Her budget of 2 could have bought them all.
    bidder = Manual(2, 0.25, budget_type=budget_type, flight_end=6 if by_flight else None)
    values = Constant(1) if by_flight else np.repeat([[1.0], [0.0]], [6, 10], axis=0)
    events = [Change(at, budgets={0: new})]
    run = Market([bidder], FirstPrice(), values, rounds=16, events=events, **calendar).run()
    assert (run.spend[0], run.by_period["budget"][0, 0]) == (1.5, 2)
    assert (run.liquid_welfare, run.optimum.upper) == pytest.approx((2, 2))
    assert not run.by_period["budget_bound"][0, 0]


def test_a_budget_changed_after_closing_time_is_for_the_next_day():
    options = {"arrivals": [9, 10, 11, 33, 34, 35], "period": "daily"}
    events = [Change("20 hours", budgets={0: 3})]
    run = Market([Truthful(1)], FirstPrice(), np.ones((6, 1)), events=events, **options).run()
    assert run.by_period["budget"].ravel().tolist() == [1, 3]
    assert (run.liquid_welfare, run.revenue) == (4, 4)


@pytest.mark.parametrize("old", [0, 50, None])
@pytest.mark.parametrize(("calendar", "budget_type"), CALENDARS)
def test_a_budget_changed_before_her_flight_is_the_only_one(calendar, budget_type, old):
    bidder = Manual(old, 0.25, budget_type=budget_type, flight_start=10)
    events = [Change(5, budgets={0: 2})]
    run = Market([bidder], FirstPrice(), Constant(1), rounds=16, events=events, **calendar).run()
    assert (run.spend[0], run.budgets[0], run.liquid_welfare) == (1.5, 2, 2)
    assert math.isnan(run.exhausted[0])
    assert not run.by_period["budget_bound"].any()


def test_a_pause_that_ends_within_the_period_is_not_running_out():
    # She pays 1 a round in rounds 0 and 1, and again from round 5 until her 4 are gone.
    events = [Change(2, budgets={0: 0}), Change(5, budgets={0: 4})]
    market = Market([Truthful(4)], FirstPrice(), Constant(1), rounds=10, events=events)
    assert market.run().exhausted.tolist() == [6]
    assert market.replace(period=4).run().exhausted.tolist() == [2]


class Planner(Bidder):
    """Notes what her plan sets aside for each round, and spends nothing."""

    def start(self, setting):
        self.plans = np.zeros(100)

    def bid(self, auction):
        return 0.0

    def learn(self, outcome):
        self.plans[outcome.round] = outcome.planned


@pytest.mark.parametrize(
    ("terms", "options", "plans"),
    [
        ({}, {"period": "daily"}, [2, 6, 4] * 2),  # waits of 1 and 3 hours, and then their mean
        ({}, {"period": "daily", "delay": 13}, [2, 6, 4] * 2),  # one is told after midnight
        ({"flight_end": "20 hours"}, {}, [2, 6, 4, 0, 0, 0]),
        ({"flight_end": "20 hours", "budget_type": "total"}, {"period": 10}, [2, 6, 4, 0, 0, 0]),
        ({}, {"period": "1 round"}, [12] * 6),
        ({}, {"period": "daily", "arrivals": [0, 0, 0, 24, 24, 24]}, [4] * 6),
        ({}, {"period": "daily", "events": [Change(33, budgets={0: 21})]}, [2, 6, 4, 2, 11.4, 7.6]),
    ],
)
def test_an_even_plan_ends_with_the_last_auction_of_its_budget(terms, options, plans):
    options = {"arrivals": [8, 9, 12, 32, 33, 36]} | options
    bidders = [Planner(12, plan="even", **terms)]
    simulation = Market(bidders, FirstPrice(), np.ones((6, 1)), **options).start()
    simulation.finish()
    heard = 3 if "delay" in options else 6  # the run is over before she hears of the second day
    assert simulation.state(0).plans[:heard] == pytest.approx(plans[:heard])


def test_an_even_plan_skips_a_break():
    # Two sessions of 50 auctions, a minute apart. The 10 hours between them get one mean wait.
    times = np.append(np.arange(50), 649 + np.arange(50)) / 60
    market = Market([Planner(100, plan="even")], FirstPrice(), np.ones((100, 1)), arrivals=times)
    simulation = market.start()
    simulation.finish()
    plans = simulation.state(0).plans
    assert (plans[49] / plans[0], plans.sum()) == pytest.approx((698 / 99, 100))


@pytest.mark.parametrize("cls", [BGPacing, PID])
@pytest.mark.parametrize("closed", [range(8), range(16, 24), range(8, 22)])
def test_an_even_plan_is_delivered_around_empty_hours(cls, closed):
    curve = [float(hour not in closed) for hour in range(24)]
    arrivals = Poisson(duration="4 days", rate=200, curve=curve)
    options = {"competing_bids": Uniform(), "period": "daily", "arrivals": arrivals}
    table = Market([cls(100, plan="even")], FirstPrice(), Uniform(), **options).run(1).pacing()
    assert table.delivery.min() > 0.97
    assert table.plan_distance.max() < 0.1
