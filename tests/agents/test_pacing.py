"""The pacers and the competitive learner against their worked examples and limits."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bidsim import Market
from bidsim.agents import AdaptivePacing, BGPacing, CompetitiveLearner, GeneralisedPacing
from bidsim.market.values import Constant, Uniform
from bidsim.mechanisms import FirstPrice, SecondPrice


def test_worked_example():
    outside = [0.5, 0.9, 0.2, 0.4]
    market = Market([BGPacing(1, step=1)], SecondPrice(), np.ones((4, 1)), competing_bids=outside)
    run, bids = market.run(), []
    run.replay(lambda seen: bids.extend(seen.bids))
    assert bids == pytest.approx([1, 0.5, 0.5, 0.3])
    assert run.trace.pacing_multipliers[:, 0] == pytest.approx([0.25, 0, 0, 0])
    assert (run.value[0], run.spend[0]) == pytest.approx((2, 0.7))


@given(st.integers(0, 1000), st.sampled_from([None, 0.5]), st.booleans())
def test_pacers_follow_the_update_round_by_round(seed, cap, first_price):
    """Against the rule as the paper states it, where a missed round is a round that is lost."""
    rng, rounds = np.random.default_rng(seed), 200
    values, budgets = rng.random((rounds, 3)) * (rng.random((rounds, 3)) < 0.6), [3.0, 10.0, 80.0]
    bidders = [BGPacing(budget, 0.3, cap) for budget in budgets]
    mechanism = (FirstPrice if first_price else SecondPrice)(ties="first")
    run = Market(bidders, mechanism, values).run()
    mu, left, plan = np.zeros(3), np.array(budgets), np.array(budgets) / rounds
    for row in values:
        bids, paid = np.minimum(row / (1 + mu), left), np.zeros(3)
        paid[bids.argmax()] = np.sort(bids)[-1 if first_price else -2]
        left, mu = left - paid, np.clip(mu + 0.3 * (paid - plan), 0, cap)
    assert run.spend == pytest.approx(budgets - left, abs=1e-8)


@pytest.mark.parametrize(("mechanism", "rate"), [(SecondPrice(), 1 / 24), (FirstPrice(), 1 / 12)])
@pytest.mark.parametrize("options", [{}, {"pace_remaining": True}])
def test_steady_state_against_uniform_bids(mechanism, rate, options):
    # Bidding αv earns α/3 a round and spends α²/6 or α²/3, so these budgets need α = ½.
    bidder = BGPacing(budget_per_round=rate, **options)
    run = Market([bidder], mechanism, Uniform(), rounds=100_000, competing_bids=Uniform()).run(1)
    assert run.trace.pacing_multipliers[50:150].mean() == pytest.approx(1, abs=0.03)
    assert run.value[0] / run.rounds == pytest.approx(1 / 6, abs=0.004)


def test_adaptive_pacing_nears_the_hindsight_utility():
    bidder = AdaptivePacing(budget_per_round=1 / 24)
    run = Market([bidder], SecondPrice(), Uniform(), rounds=100_000, competing_bids=Uniform()).run(
        1
    )
    assert run.utility[0] / run.rounds == pytest.approx(1 / 8, abs=0.003)


@pytest.mark.parametrize(
    ("bidder", "cap"),
    [(AdaptivePacing(25, step=100), 4), (BGPacing(25, step=100, theory=True), 3)],
)
def test_default_caps(bidder, cap):
    run = Market([bidder], FirstPrice(), Constant(1), rounds=100).run()
    assert run.trace.pacing_multipliers.max() == cap


@pytest.mark.parametrize(("rate", "utility"), [(1 / 48, 1 / 16), (1 / 4, 1 / 12)])
def test_the_learner_nears_the_best_multiplier(rate, utility):
    bidder = CompetitiveLearner(budget_per_round=rate)
    run = Market([bidder], FirstPrice(), Uniform(), rounds=100_000, competing_bids=Uniform()).run(1)
    assert run.utility[0] / run.rounds == pytest.approx(utility, rel=0.04)


@pytest.mark.parametrize("pacer", [BGPacing, AdaptivePacing])
def test_one_pacer_can_take_everything_cheaply(pacer):
    values = Constant([1, 1 / 8])
    run = Market([pacer(128)] * 2, SecondPrice(ties="first"), values, rounds=1024).run()
    assert run.wins.tolist() == [1024, 0]
    assert run.liquid_welfare == 128
    assert run.poa == pytest.approx(1.875)


def test_an_unlimited_budget_means_no_shading():
    run = Market([BGPacing(initial_multiplier=2)], FirstPrice(), Constant(1), rounds=10).run()
    assert run.revenue == 10


@pytest.mark.parametrize(("restraint", "price"), [(0.5, 1.0), (0.8, 0.6), (1.0, 0.6)])
def test_restraint_under_the_reserve_makes_her_pay_her_whole_value(restraint, price):
    # She has no bid between restraint × value and her value.
    bidder = GeneralisedPacing(budget=1000, restraint=restraint)
    run = Market([bidder], FirstPrice(reserve=0.6), Constant(), rounds=20_000).run(1)
    assert run.value[0] == pytest.approx(1000 / price, rel=0.03)
