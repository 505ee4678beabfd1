"""The competitive learner's default rule."""

from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bidsim import Market
from bidsim.agents import CompetitiveLearner, Truthful, leader
from bidsim.market.values import LogNormal, Uniform
from bidsim.mechanisms import FirstPrice, Hybrid, SecondPrice
from bidsim.protocol.bidder import in_slot


def slots(thresholds, share):
    """Quotes for slots from the best down, each with half the clicks of the one above."""
    thresholds = sorted(thresholds, reverse=True)
    return [
        SimpleNamespace(
            threshold=low, ceiling=high, clicks=0.5**k, share=share, base=(1 - share) * low
        )
        for k, (low, high) in enumerate(zip(thresholds, [np.inf, *thresholds], strict=False))
    ]


amounts = st.integers(0, 64).map(lambda k: k / 32)


@given(
    auctions=st.lists(
        st.tuples(amounts.filter(bool), st.lists(amounts, min_size=1, max_size=3)), max_size=5
    ),
    share=st.sampled_from([0, 0.5, 1]),
    max_bid=st.sampled_from([0.25, 0.7, np.inf]),
    reserve=st.sampled_from([0, 0.125, 0.5]),
)
def test_the_leader_is_the_best_of_all_multipliers_priced_one_by_one(
    auctions, share, max_bid, reserve
):
    table, utilities = leader.empty_table(), np.zeros(len(leader.MULTIPLIERS))
    for value, thresholds in auctions:
        for quote in slots(np.maximum(thresholds, reserve), share):
            leader.enter(table, quote, value, max_bid, reserve)
            bids = np.minimum(reserve + leader.MULTIPLIERS * (value - reserve), value)
            clicks, payments = np.transpose([in_slot(quote, min(bid, max_bid)) for bid in bids])
            utilities += clicks * value - payments
    best = leader.near_best(table, margin=0) == leader.MULTIPLIERS
    assert utilities[best] == pytest.approx(utilities.max(), abs=1e-12)


def test_the_leader_is_never_in_the_valley_between_two_peaks():
    # 0.2 earns 0.8, and 0.6 earns 2 × 0.4. In between, 0.4 earns only 0.6.
    table = leader.empty_table()
    for rival in (0.2, 0.6):
        leader.enter(table, *slots([rival], share=1), 1.0, np.inf, 0.0)
    chosen = leader.near_best(table, margin=0.1)
    assert (1 - chosen) * ((chosen >= 0.2 - 1e-9) + (chosen >= 0.6 - 1e-9)) > 0.72


@pytest.mark.parametrize("mechanism", [SecondPrice(), Hybrid(0)], ids=["told", "learned"])
def test_without_a_budget_she_bids_her_value_at_second_price(mechanism):
    learning, truthful = (
        Market([bidder] * 20, mechanism, Uniform(), rounds=1000).run(1)
        for bidder in (CompetitiveLearner(), Truthful())
    )
    assert learning.spend.tolist() == truthful.spend.tolist()


@pytest.mark.parametrize("values", [Uniform(), LogNormal()], ids=repr)
def test_slack_budgets_cost_under_a_hundredth_of_revenue(values):
    market = Market([Truthful()] * 20, SecondPrice(), values, rounds=1000)
    truthful = market.run(1)
    learners = [CompetitiveLearner(2 * truthful.spend.mean())] * 20
    assert market.replace(bidders=learners).run(1).revenue > 0.99 * truthful.revenue


def test_two_learners_at_first_price_find_the_equilibrium():
    # With two uniform values, each bids half of hers, and revenue is E[max] / 2 = 1/3.
    run = Market([CompetitiveLearner()] * 2, FirstPrice(), Uniform(), rounds=100_000).run(1)
    assert run.revenue / run.rounds == pytest.approx(1 / 3, rel=0.05)


@pytest.mark.parametrize("change", ["rise", "fall", "season"])
def test_she_spends_her_budget_well_when_prices_move(change):
    values, rivals = np.random.default_rng(0).random((2, 50_000))
    elapsed = np.linspace(0, 1, len(values))
    rivals *= {
        "rise": np.where(elapsed < 0.5, 0.25, 1),
        "fall": np.where(elapsed < 0.5, 1, 0.25),
        "season": 1 + 0.6 * np.sin(10 * np.pi * elapsed),
    }[change]
    learner = CompetitiveLearner(budget_per_round=0.02)
    run = Market([learner], FirstPrice(), values[:, None], competing_bids=rivals).run(1)
    assert run.spend[0] > 0.97 * run.budgets[0]
    assert run.audit().gamma[0] < 1 / 0.9


def test_she_shades_further_when_her_rivals_leave():
    # Against a constant rival the best bid is his. A value of 1 then earns 0.8.
    rivals = np.where(np.arange(20_000) < 5000, 0.6, 0.2)
    market = Market(
        [CompetitiveLearner()], FirstPrice(), np.ones((20_000, 1)), competing_bids=rivals
    )
    multipliers = market.run().trace.multipliers[:, 0]
    assert multipliers[[40, -1]] == pytest.approx([0.6, 0.2], abs=0.02)


def test_learners_who_tie_outbid_each_other():
    # Equal values at first price leave no surplus. Their budgets make them start low, and level.
    learners = [CompetitiveLearner(budget_per_round=0.6)] * 2
    run = Market(learners, FirstPrice(), np.ones((50_000, 2))).run(1)
    assert run.trace.multipliers[-1].min() > 0.9
