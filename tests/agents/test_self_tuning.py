"""Default bidders spend their budgets well, evenly and to the end, and only shade if they must."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import bidsim
from bidsim import Change, Market, Poisson
from bidsim.agents import (
    PID,
    AdamPacing,
    AdaptivePacing,
    BGPacing,
    GeneralisedPacing,
    Knapsack,
    OptimisticPacing,
    Throttling,
    Truthful,
    TwoMultiplier,
)
from bidsim.market.values import LogNormal, Uniform
from bidsim.mechanisms import FirstPrice, SecondPrice
from bidsim.studies.scoreboard import MARKETS

FAMILIES = [BGPacing, PID, Throttling, TwoMultiplier, Knapsack]


def alone(bidder, rounds=40_000, **options):
    """Bidding αv spends α²/6 a round and wins a value of α/3."""
    options = {"competing_bids": Uniform(), "rounds": rounds} | options
    return Market([bidder], SecondPrice(), Uniform(), **options)


def spend_at(run, share):
    return np.array([np.interp(share * run.rounds, run.trace.rounds, x) for x in run.trace.spend.T])


SMALL = [
    each
    for each in MARKETS
    if each.bidders * each.auctions <= 300_000
    and (each.mechanism, each.roi_target) == ("second_price", None)
    and each.values != "sparse"
    and each.bidders < 100
]


@pytest.mark.parametrize(
    ("cls", "mean", "least"),
    [
        (BGPacing, 0.98, 0.93),
        (AdaptivePacing, 0.98, 0.93),
        (PID, 0.93, 0.8),
        (AdamPacing, 0.93, 0.8),
        (OptimisticPacing, 0.93, 0.8),
        (GeneralisedPacing, 0.93, 0.8),
        (Knapsack, 0.93, 0.8),
    ],
)
def test_shares_of_the_best_fixed_multiplier(cls, mean, least):
    table = bidsim.score([cls()], SMALL)
    shares = table.query("group == 'stationary'").share
    assert shares.mean() >= mean
    assert shares.min() >= least
    assert table.share.min() >= min(least, 0.9)


@pytest.mark.parametrize("cls", FAMILIES)
@pytest.mark.parametrize("mechanism", [FirstPrice(), SecondPrice()], ids=repr)
def test_tight_budgets_last_and_are_spent(cls, mechanism):
    run = Market([cls(20)] * 10, mechanism, Uniform(), rounds=10_000).run(1)
    if cls is Throttling:  # she bids her whole value, so against herself she buys only 30 wins
        run = alone(cls(100)).run(1)
    assert (run.spend >= 0.97 * run.budgets).all()
    assert (spend_at(run, 0.95) < 0.99 * run.budgets).all()


@pytest.mark.parametrize("cls", FAMILIES)
@pytest.mark.parametrize("values", [Uniform(), LogNormal()], ids=repr)
def test_slack_budgets_cost_no_revenue(cls, values):
    market = Market([Truthful()] * 10, SecondPrice(), values, rounds=5000)
    truthful = market.run(1).revenue
    assert market.replace(bidders=[cls(truthful / 5)] * 10).run(1).revenue >= 0.99 * truthful


@pytest.mark.parametrize("cls", [*FAMILIES, AdamPacing, OptimisticPacing, GeneralisedPacing])
@pytest.mark.parametrize("budget", [1e5, 1e7, 1e15])
def test_a_budget_far_beyond_all_prices_is_as_good_as_none(cls, budget):
    market = alone(cls(budget), 6000, period=2000, delay=3, forecast_error=0.4)
    unlimited = market.replace(bidders=[cls(np.inf)])
    assert market.run(1).revenue == pytest.approx(unlimited.run(1).revenue, rel=1e-12)


@pytest.mark.parametrize("cls", [BGPacing, PID])
@pytest.mark.parametrize("scale", [0.02, 1])
def test_pacers_find_the_first_price_equilibrium(cls, scale):
    budgets = scale * np.geomspace(2000, 60_000, 5)
    values = np.random.default_rng(0).lognormal(-1, 0.7, (100_000, 5))
    run = Market(list(map(cls, budgets)), FirstPrice(), values).run()
    known = run.equilibrium()
    bids = values * known.multipliers
    assert run.revenue == pytest.approx(bids.max(axis=1).sum(), rel=0.01)
    welfare = np.take_along_axis(values, bids.argmax(axis=1)[:, None], 1).sum()
    assert run.welfare == pytest.approx(welfare, rel=0.01)


@pytest.mark.parametrize("cls", FAMILIES)
def test_a_morning_campaign_plans_on_her_own_traffic(cls):
    rng = np.random.default_rng(0)
    times, values = np.sort(rng.uniform(0, 72, 30_000)), rng.random((30_000, 1))
    values[(times % 24 < 6) | (times % 24 > 14)] = 0
    market = Market([cls(100)], SecondPrice(), values, competing_bids=Uniform())
    assert market.replace(arrivals=times, period="daily").run().by_period["spend"].min() >= 97


@pytest.mark.parametrize("bidder", [PID(2000), PID(2000, kp=0.12), BGPacing(2000)], ids=repr)
def test_a_slack_budget_is_not_paced_after_midnight(bidder):
    arrivals = Poisson(duration="3 days", rate=100)
    trace = alone(bidder, None, arrivals=arrivals, period="daily").run(1, trace="full").trace
    assert (trace.multipliers[trace.times > 12] == 1).all()


@pytest.mark.parametrize("cls", [BGPacing, PID, TwoMultiplier, Knapsack])
@pytest.mark.parametrize(
    ("budgets", "multiplier"),
    [((400, 200 + 20_000 / 24), 0.5), ((40_000 / 24, 20_000 / 24 + 300), 0.3), ((0, 300), 0.3)],
)
def test_she_follows_a_change_of_budget(cls, budgets, multiplier):
    events = [Change(20_000, budgets={"her": budgets[1]})]
    run = alone(cls(budgets[0], name="her"), events=events).run(1)
    assert run.trace.multipliers[110:180].mean() == pytest.approx(multiplier, rel=0.06)
    assert run.spend[0] == pytest.approx(budgets[1], rel=0.01)


@pytest.mark.parametrize("cls", [BGPacing, PID, TwoMultiplier, Knapsack])
def test_she_paces_a_budget_that_was_unlimited(cls):
    events = [Change(20_000, budgets={"her": 300})]
    run = alone(cls(name="her"), period=20_000, events=events).run(1)
    assert run.by_period["value"][:, 0] == pytest.approx([20_000 / 3, 2000], rel=0.06)


@pytest.mark.parametrize("cls", [BGPacing, PID, TwoMultiplier, Knapsack])
@pytest.mark.parametrize("budget", [7300, 12_000, 1e9])
def test_a_slack_budget_that_is_cut_lasts_to_the_end(cls, budget):
    """The first half costs 20,000 / 6, and the 300 that are left buy α = 0.3."""
    events = [Change(20_000, budgets={"her": 20_000 / 6 + 300})]
    run = alone(cls(budget, name="her"), events=events).run(1)
    assert run.value[0] == pytest.approx(20_000 / 3 + 20_000 * 0.3 / 3, rel=0.02)


def test_savings_from_a_slack_spell_do_not_stop_her_from_shading_later():
    # Everything is free at first. Then the budget buys α = ½ in each period.
    rivals = np.random.default_rng(0).random(60_000) * np.repeat([0.01, 0.01, 1], 20_000)
    run = alone(BGPacing(20_000 / 24), 60_000, period=20_000, competing_bids=rivals).run(1)
    assert run.by_period["value"][2, 0] >= 0.95 * 20_000 / 6


@pytest.mark.parametrize("cls", [BGPacing, PID, Knapsack])
@pytest.mark.parametrize("seed", range(4))
def test_a_wrong_forecast_is_corrected(cls, seed):
    run = alone(cls(40_000 / 24), forecast_error=0.3).run(seed)
    assert run.spend[0] >= 0.97 * run.budgets[0]
    assert run.value[0] >= 0.97 * 40_000 / 6


@given(st.integers(0, 1000), st.integers(-60, 60), st.sampled_from(FAMILIES))
def test_the_unit_of_money_changes_nothing(seed, power, cls):
    values = np.random.default_rng(seed).lognormal(size=(300, 3))
    runs = [
        Market([cls(b * unit) for b in (5, 50, 500)], SecondPrice(), values * unit).run(seed)
        for unit in (1, 2.0**power)
    ]
    assert (runs[0].spend * 2.0**power).tolist() == runs[1].spend.tolist()


@pytest.mark.parametrize("cls", [BGPacing, PID, TwoMultiplier, Knapsack])
@pytest.mark.parametrize(("mechanism", "cost"), [(FirstPrice(), 1 / 3), (SecondPrice(), 1 / 6)])
@pytest.mark.parametrize("late", ["delay", "billing_delay"])
@pytest.mark.parametrize("delay", [1600, 2400])
def test_a_long_delay_costs_less_than_sitting_it_out(cls, mechanism, cost, late, delay):
    """Bidding αv spends `cost` × α² a round, and wins a value of α/3."""
    run = alone(cls(500), 20_000, **{late: delay}).replace(mechanism=mechanism).run(1)
    best = 20_000 * np.sqrt(500 / 20_000 / cost) / 3
    assert run.value[0] >= (1 - delay / 20_000) * best


def test_daily_budgets_survive_feedback_that_is_hours_late():
    """Each day's 5,000 auctions and 125 buy α = √0.15."""
    run = alone(BGPacing(125), 15_000, period=5000, delay=600).run(1)
    assert run.by_period["value"].min() >= (1 - 600 / 5000) * 5000 * np.sqrt(0.15) / 3


@pytest.mark.parametrize("delay", [500, 1000, 3000])
def test_she_risks_at_most_half_her_budget_before_she_hears_anything(delay):
    run = Market([BGPacing(100)], FirstPrice(), np.ones((10_000, 1)), delay=delay).run(trace="full")
    assert run.trace.spend[delay - 1, 0] <= 50


@pytest.mark.parametrize("cls", [BGPacing, PID, TwoMultiplier, Knapsack])
@pytest.mark.parametrize("ctr", [0.02, 0.2])
def test_rare_clicks_do_not_make_her_climb_for_longer(cls, ctr):
    """Her budget is twice what her values would cost her, and her bills come 2% of the run late."""
    terms = {"ctr": ctr, "clicks": "drawn", "billing_delay": 1000, "rounds": 50_000}
    market = Market([cls(2 * 50_000 * ctr / 6), Truthful()], SecondPrice(), Uniform(), **terms)
    assert market.run(1).value[0] >= 0.97 * 50_000 * ctr / 3


def test_with_drawn_clicks_too_she_risks_about_half_her_budget_at_most():
    """She expects 300 clicks before she hears of one, give or take three times √300."""
    terms = {"ctr": 0.1, "clicks": "drawn", "delay": 3000}
    market = Market([BGPacing(100)], FirstPrice(), np.ones((10_000, 1)), **terms)
    assert market.run(trace="full").trace.spend[2999, 0] <= 50 * (1 + 3 / np.sqrt(300))


@pytest.mark.parametrize("cls", [BGPacing, PID, TwoMultiplier])
@pytest.mark.parametrize("mechanism", [FirstPrice(), SecondPrice()])
@pytest.mark.parametrize("terms", [{"period": 40}, {"period": 400, "ctr": 0.1, "clicks": "drawn"}])
def test_budgets_of_a_few_wins_a_day_do_not_drive_bids_up(cls, mechanism, terms):
    values = LogNormal(-0.125, 0.5)
    market = Market([cls(0.6)] * 20, mechanism, values, rounds=40 * terms["period"], **terms)
    run = market.run(1)
    audit = run.audit()
    assert run.fill_rate > 0.98
    assert audit["value"].sum() > 0.88 * audit["best_fixed_value"].sum()


def test_late_news_of_an_unlimited_budget_does_not_upset_the_next_one():
    events = [Change(20_000, budgets={"her": 300})]
    run = alone(BGPacing(name="her"), period=20_000, events=events, delay=400).run(1)
    assert run.by_period["value"][1, 0] == pytest.approx(2000, rel=0.06)
