"""The bidders who reach an ROI or CPA target."""

import numpy as np
import pytest

from bidsim import Market, Noisy, Poisson
from bidsim.agents import (
    PID,
    BGPacing,
    CompetitiveLearner,
    GeneralisedPacing,
    Knapsack,
    TwoMultiplier,
)
from bidsim.market.values import Constant, LogNormal, Uniform
from bidsim.mechanisms import GSP, FirstPrice, SecondPrice

KINDS = [TwoMultiplier, Knapsack]


@pytest.mark.parametrize("cls", KINDS)
@pytest.mark.parametrize(("target", "value"), [(2, 1 / 3), (4, 1 / 6)])
def test_she_bids_above_value_over_target(cls, target, value):
    # Bidding αv wins α/3 for α²/6, so the target τ binds at α = 2 / τ.
    bidders = [cls(roi_target=target)]
    run = Market(bidders, SecondPrice(), Uniform(), rounds=40_000, competing_bids=Uniform()).run(1)
    assert run.value[0] / run.rounds == pytest.approx(value, rel=0.04)
    assert run.value[0] >= 0.98 * run.audit().best_fixed_value[0]
    assert run.value[0] / run.spend[0] == pytest.approx(target, rel=0.005)


@pytest.mark.parametrize("cls", KINDS)
def test_a_cpa_target_is_the_same_as_its_roas(cls):
    rates = 0.05 * np.random.default_rng(0).lognormal(0, 0.5, (20_000, 8))
    cpa = Market([cls(cpa_target=16)] * 8, SecondPrice(), rates).run()
    roas = Market([cls(roi_target=4)] * 8, SecondPrice(), 64 * rates).run()
    assert cpa.spend == pytest.approx(roas.spend)
    assert cpa.spend / cpa.value == pytest.approx(16, rel=0.01)


def test_the_knapsack_by_hand():
    # Each tick sells at 0.1, 0.25, 0.5 and 1. She can afford the first two of those.
    prices = np.tile([0.1, 0.25, 0.5, 1], 100)
    market = Market([Knapsack(36)], SecondPrice(), Constant(1), competing_bids=prices, tick=4)
    run = market.replace(rounds=400).run(trace="full")
    assert 0.25 <= np.median(run.trace.multipliers) < 0.5
    assert run.wins[0] >= 196


@pytest.mark.parametrize("target", [0.25, 4])
@pytest.mark.parametrize(
    "bidder",
    [
        *(cls() for cls in (BGPacing, GeneralisedPacing, PID, CompetitiveLearner, *KINDS)),
        TwoMultiplier(theory=True),
    ],
    ids=repr,
)
def test_the_traced_multiplier_is_bid_over_value(bidder, target):
    bidders = [bidder.replace(budget=200 / target, roi_target=target)]
    rivals = Uniform(0, 1 / target)
    market = Market(bidders, SecondPrice(), Uniform(), rounds=5000, competing_bids=rivals)
    run = market.run(1, trace="full")
    sales = run.auctions().dropna().query("1000 < round < 4000")
    traced = run.trace.multipliers[sales["round"], 0]
    assert traced.mean() == pytest.approx((sales.bid / sales.value).mean(), rel=0.02)


def drawn_week(bidders, mechanism, **options):
    """About 200 clicks, and 120 conversions at a CPA target, for each of ten bidders."""
    options = {"billing_delay": "15 min", "forecast_error": 0.2, "period": "daily"} | options
    return Market(
        bidders,
        mechanism,
        LogNormal(0, 0.5),
        arrivals=Poisson(duration="1 week", rate=600),
        ctr=0.02,
        cvr=Uniform(0.05, 0.65),
        clicks="drawn",
        conversion_delay="6 hours",
        **options,
    )


@pytest.mark.parametrize("cls", [BGPacing, *KINDS])
def test_drawn_clicks_deliver_daily_and_total_budgets(cls):
    bidders = [cls(20), cls(140, budget_type="total")] * 5
    run = drawn_week(bidders, SecondPrice()).run(1)
    assert run.spend.min() >= 0.95 * 140


@pytest.mark.parametrize("cls", KINDS)
def test_a_cautious_start_does_not_keep_her_under_the_reserve(cls):
    """A click is worth 1 and costs 0.9, and there are far more of them than she can afford."""
    bidders, auction = [cls(budget=20, roi_target=1)], SecondPrice(reserve=0.9)
    run = Market(bidders, auction, np.ones((5000, 1)), ctr=0.1, clicks="drawn").run()
    assert run.spend[0] > 18


def near_the_reserve(bidder, mechanism, cvr=0.1, **options):
    """She can buy 2,000 clicks at 0.47. Her predictions make one worth 0.5 at her target."""
    options |= {"rounds": 40_000, "ctr": 0.05, "cvr": cvr, "clicks": "drawn", "tick": 500}
    return Market([bidder], mechanism(0.47), Constant(10 * cvr), **options)


@pytest.mark.parametrize("cls", KINDS)
@pytest.mark.parametrize("mechanism", [SecondPrice, FirstPrice])
@pytest.mark.parametrize("budget", [None, 5000])
def test_bad_luck_does_not_keep_her_under_the_reserve(cls, mechanism, budget):
    market = near_the_reserve(cls(budget, roi_target=2), mechanism)
    assert min(market.run(seed).clicks[0] for seed in range(8)) > 1800


@pytest.mark.parametrize("cls", KINDS)
def test_she_gives_up_a_reserve_that_her_conversions_do_not_repay(cls):
    market = near_the_reserve(cls(roi_target=2), SecondPrice, cvr=0.05, pcvr=0.1)
    # Half of her conversions are missing, which passes 3σ once she has expected about 60.
    assert all(100 < market.run(seed).clicks[0] < 1200 for seed in range(8))


@pytest.mark.parametrize("cls", KINDS)
def test_bidding_the_reserve_does_not_burn_a_tight_budget(cls):
    market = near_the_reserve(cls(300, roi_target=2), FirstPrice)
    for seed in range(10):
        simulation, wins = market.start(seed), []
        simulation.watch(lambda bids, wins=wins: wins.append(bids.payments.copy()))
        simulation.finish()
        assert np.concatenate(wins)[:20_000].sum() == pytest.approx(150, rel=0.15)


@pytest.mark.parametrize("cls", KINDS)
@pytest.mark.parametrize("mechanism", [SecondPrice(), GSP([1, 0.5])], ids=repr)
def test_copies_with_equal_values_keep_their_cpa_target(cls, mechanism):
    options = {"rounds": 20_000, "ctr": 0.3, "cvr": 0.1, "clicks": "drawn"}
    market = Market([cls(cpa_target=5)] * 10, mechanism, Uniform(), **options)
    assert max(run.revenue / run.conversions.sum() for run in map(market.run, range(5))) < 5.6


@pytest.mark.parametrize(("cls", "share"), [(TwoMultiplier, 0.9), (Knapsack, 0.85)])
@pytest.mark.parametrize(
    ("mechanism", "bias"), [(SecondPrice(), 1), (FirstPrice(), 1), (SecondPrice(), 0.75)]
)
def test_most_end_near_their_cpa_target(cls, share, mechanism, bias):
    market = drawn_week([cls(cpa_target=2)] * 10, mechanism, pcvr=Noisy(0, bias))
    cpas = np.array([run.spend / run.conversions for run in map(market.run, range(5))])
    assert (abs(cpas / 2 - 1) <= 0.15).mean() >= share


@pytest.mark.parametrize("mechanism", [SecondPrice(), FirstPrice()])
def test_the_knapsack_counts_only_what_her_max_bid_can_win(mechanism):
    """Bidding 0.5 wins half the auctions and spends 2,500 or 5,000, so her budget binds."""
    bidders = [Knapsack(2000, max_bid=0.5)]
    market = Market(bidders, mechanism, LogNormal(), rounds=20_000, competing_bids=Uniform())
    assert market.run().spend[0] > 0.97 * 2000


def test_the_knapsack_spends_where_all_prices_are_alike():
    market = Market([Knapsack(300)], SecondPrice(0.5), Constant(1.0), rounds=7200)
    assert market.run().spend[0] > 0.97 * 300


@pytest.mark.parametrize("cls", [TwoMultiplier, Knapsack])
def test_copies_who_outbid_each_other_keep_their_targets(cls):
    run = Market([cls(roi_target=2)] * 4, SecondPrice(), Constant(1.0), rounds=10_000).run()
    assert run.roi_violation.sum() <= 1e-9 * run.revenue


def keywords(off, order):
    """Each of two bidders values her own keyword at 1, and the other's at `off`."""
    return np.array([[1, off], [off, 1]])[order]


@pytest.mark.parametrize("cls", KINDS)
def test_copies_each_keep_their_own_keyword(cls):
    """In the even equilibrium each wins her 5,000, and pays 2,500 for them."""
    values = keywords(0.4, np.arange(10_000) % 2)
    run = Market([cls(roi_target=2)] * 2, SecondPrice(), values).run()
    assert run.wins == pytest.approx(5000, rel=0.05)
    assert run.revenue >= 0.8 * 5000
    assert run.roi_violation.sum() == 0


@pytest.mark.parametrize("cls", KINDS)
@pytest.mark.parametrize("seed", range(3))
def test_the_order_of_keywords_locks_nobody_out(cls, seed):
    """The even equilibrium is efficient. Locking one out has a price of anarchy of 1 / 0.6."""
    values = keywords(0.2, np.random.default_rng(seed).integers(0, 2, 10_000))
    assert Market([cls(roi_target=1)] * 2, SecondPrice(), values).run().poa < 1.1


@pytest.mark.parametrize("cls", KINDS)
def test_daily_accounts_lock_nobody_out(cls):
    """Locking one out has a price of anarchy of 1 / 0.7."""
    values = keywords(0.4, np.random.default_rng(0).integers(0, 2, 35_000))
    assert Market([cls(roi_target=2)] * 2, SecondPrice(), values, period=5000).run().poa < 1.1


@pytest.mark.parametrize("cls", KINDS)
@pytest.mark.parametrize("seed", range(5))
def test_a_slightly_weaker_copy_keeps_her_share(cls, seed):
    """Both targets bind at multipliers of 1.73 and 1.50 times value / target. She wins a third."""
    values = np.random.default_rng(seed).uniform(0.2, 1, (20_000, 2)) * [1, 0.9]
    run = Market([cls(roi_target=2)] * 2, SecondPrice(), values).run()
    assert run.wins[1] / run.rounds == pytest.approx(1 / 3, abs=0.1)


@pytest.mark.parametrize("cls", KINDS)
def test_she_crosses_a_gap_in_prices_to_use_her_surplus(cls):
    """5,000 wins at 0.4 leave a surplus of 3,000, which pays for 2,000 more at 2.5."""
    prices = np.tile([0.4, 2.5], 5000)
    market = Market([cls(roi_target=1)], SecondPrice(), np.ones((10_000, 1)), competing_bids=prices)
    assert market.run().value[0] >= 0.98 * 7000


@pytest.mark.parametrize("cls", [TwoMultiplier, Knapsack])
def test_short_periods_do_not_make_her_learn_again(cls):
    """Against a uniform bid, a ROAS of 2 allows bidding her value, which wins 1/3 a round."""
    market = Market([cls(roi_target=2)], SecondPrice(), Uniform(), rounds=20_000, period=200)
    run = market.replace(competing_bids=Uniform()).run(1)
    assert run.value[0] > 0.9 * 20_000 / 3
    assert run.roi_violation[0] == 0
