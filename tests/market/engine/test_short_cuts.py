"""A dense market in which everyone bids takes short cuts, and must equal the general way."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bidsim import Change, Market
from bidsim.agents import PID, AppNexus, BGPacing, CompetitiveLearner
from bidsim.mechanisms import FirstPrice, SecondPrice

ROUNDS, BIDDERS = 120, 6


def both_ways(bidders, values, mechanism, **features):
    """A bidder who is never eligible changes no result, but rules out the short cuts for terms.

    Her quality rules out those for scores and quotes.
    """
    short = Market(bidders, mechanism, values, **features).run()
    padded = {name: np.pad(x, [(0, 0), (0, 1)]) for name, x in features.items() if np.ndim(x) == 2}
    absent = bidders[-1].replace(quality=0.5)
    values = np.pad(values, [(0, 0), (0, 1)])
    general = Market([*bidders, absent], mechanism, values, **features | padded).run()
    for name, amounts in short.by_period.items():
        np.testing.assert_array_equal(amounts, general.by_period[name][:, :-1], name)


@settings(max_examples=60)
@given(
    st.integers(0, 10**6),
    st.sampled_from([0.0, 0.3]),
    st.sampled_from(["expected", "drawn"]),
    st.sampled_from(["click", "impression"]),
    st.sampled_from([0, 5]),
    st.sampled_from([0.0, 0.02]),
)
def test_terms_by_click_rates(seed, reserve, clicks, billing, billing_delay, share_of_zeros):
    rng = np.random.default_rng(seed)
    values, ctr, pctr = rng.uniform(0.1, 1, (3, ROUNDS, BIDDERS))
    pctr *= rng.random(pctr.shape) >= share_of_zeros
    bidders = [
        BGPacing(
            budget=rng.choice([0, 0.2, 1, 4, np.inf]),
            step=rng.choice([0, 0.1]),
            quality=rng.uniform(0.5, 1),
            max_bid=rng.choice([None, 0.25, 0.6]),
            when_short=str(rng.choice(["cap", "skip"])),
        )
        for _ in range(BIDDERS)
    ]
    features = {"clicks": clicks, "billing": billing, "billing_delay": billing_delay, "period": 50}
    both_ways(bidders, values, SecondPrice(reserve), ctr=ctr, pctr=pctr, **features)


@settings(max_examples=20)
@given(st.integers(0, 10**6))
def test_scores_and_quotes_without_weights(seed):
    rng = np.random.default_rng(seed)
    values = rng.integers(1, 5, (ROUNDS, BIDDERS)) / 4
    bidders = [CompetitiveLearner(rng.choice([0, 1, 10, np.inf])) for _ in range(BIDDERS)]
    outside = rng.integers(0, 6, ROUNDS) / 5
    both_ways(bidders, values, FirstPrice(), competing_bids=outside)


@pytest.mark.parametrize("bidder", [BGPacing(4, step=0.3), PID(4, kp=0.1), AppNexus(4)], ids=repr)
@given(seed=st.integers(0, 10**6), reserve=st.sampled_from([0.0, 0.3]))
def test_bidding_as_she_learns(bidder, seed, reserve):
    """Bids that are made ahead must not outlive a gap, a change or a new period."""
    rng = np.random.default_rng(seed)
    values = rng.uniform(0.1, 1, (ROUNDS, BIDDERS))
    values *= rng.random(values.shape) >= 0.002
    events = [Change(70, mechanism=FirstPrice(0.2), budgets={0: 1.0})]
    market = Market([bidder] * BIDDERS, SecondPrice(reserve), values, period=50, events=events)
    watched = market.start(trace=30)
    watched.watch(lambda bids: None)  # which rules out the short cut
    short, general = market.run(trace=30), watched.finish()
    for name, amounts in short.by_period.items():
        np.testing.assert_array_equal(amounts, general.by_period[name], name)
    np.testing.assert_array_equal(short.trace.multipliers, general.trace.multipliers)
    np.testing.assert_equal(short.trace.sales, general.trace.sales)


@pytest.mark.parametrize(
    ("kind", "count", "features"),
    [
        (BGPacing, 330, {}),
        (BGPacing, 70, {"forecast_error": 0.3, "delay": 2, "period": 25}),
        (CompetitiveLearner, 70, {}),
    ],
)
def test_learning_in_two_steps_and_in_pieces_equals_learning_one_by_one(kind, count, features):
    heard = []

    class OneByOne(kind):
        compiled = False

        def learn(self, outcome):
            heard.append(outcome.round)
            kind.learn(self, outcome)

    values = np.random.default_rng(0).random((40, count))
    short, general = (
        Market([cls(10 / count)] * count, FirstPrice(), values, **features).run(trace="full")
        for cls in (kind, OneByOne)
    )
    assert heard.count(0) == count
    np.testing.assert_allclose(short.trace.multipliers, general.trace.multipliers, rtol=1e-9)
    np.testing.assert_allclose(short.spend, general.spend, rtol=1e-9)
