"""Bidders are told each auction's reserve, and whether it is truthful."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from bidsim import Bidder, Change, Market, agents
from bidsim.market.values import LogNormal, Recorded, Uniform
from bidsim.mechanisms import GSP, VCG, FirstPrice, Hybrid, Randomised, SecondPrice

ROUNDS = 20_000
VALUES = np.random.default_rng(0).random((ROUNDS, 2))
SEGMENTS = np.random.default_rng(1).integers(0, 2, ROUNDS)
TRAFFIC = Recorded(values=VALUES, segments=SEGMENTS, segment_names=("a", "b"))
SECOND_HALF = np.arange(ROUNDS) >= ROUNDS // 2
# Copies of these reach the equilibrium of a first-price auction without a reserve.
SETTLING = [
    agents.CompetitiveLearner(),
    agents.SEW(),
    agents.MEOW(),
    agents.NonlinearShading(),
    agents.ContextShading(),
    agents.UCBCL(),
    agents.EXP3CL(),
    agents.ISUCB(),
    agents.LipschitzROI(objective="utility"),
]
LEARNERS = [
    *SETTLING,
    agents.LinearShading(),
    agents.BudgetedBandit(),
    agents.MSE(),
    agents.MSE(mirror=True),
    agents.ExploreThenCommit(),
    agents.LipschitzROIBandit(objective="utility"),
]


def payments(learner, mechanism, **options):
    market = Market([learner] * 2, mechanism, TRAFFIC, feedback=learner.feedback, **options)
    simulation, seen = market.start(1), []
    simulation.watch(lambda bids: seen.append(bids.payments.reshape(-1, 2).sum(axis=1)))
    simulation.finish()
    return np.concatenate(seen)


def equilibrium(reserve):
    """What two uniform bidders pay in any standard auction, by revenue equivalence."""
    return 1 / 3 + reserve**2 - 4 / 3 * reserve**3


@pytest.mark.parametrize("learner", [*LEARNERS, agents.QLearning()], ids=repr)
def test_a_reserve_that_is_raised_earns_what_it_does_in_equilibrium(learner):
    paid = payments(learner, FirstPrice(), events=[Change(ROUNDS // 2, reserve=0.8)])
    assert paid[SECOND_HALF].mean() == pytest.approx(equilibrium(0.8), rel=0.1)


@pytest.mark.parametrize("learner", SETTLING, ids=repr)
def test_each_segments_reserve_earns_what_it_does_in_equilibrium(learner):
    paid = payments(learner, FirstPrice({"a": 0, "b": 0.8}))
    assert paid[SEGMENTS == 0].mean() == pytest.approx(equilibrium(0), rel=0.13)
    assert paid[SEGMENTS == 1].mean() == pytest.approx(equilibrium(0.8), rel=0.13)


@pytest.mark.parametrize("reserve", [0.5, 0.8])
def test_competitive_learners_bid_a_reserve_that_their_multiplier_would_miss(reserve):
    paid = payments(agents.CompetitiveLearner(), FirstPrice(reserve))
    assert np.array_equal(paid > 0, VALUES.max(axis=1) >= reserve)
    assert paid.mean() == pytest.approx(equilibrium(reserve), rel=0.04)


@pytest.mark.parametrize("count", [2, 3, 5])
@pytest.mark.parametrize("reserve", [0, 0.7, 1.5])
def test_the_learner_that_reports_recommend_keeps_revenue_equivalence(count, reserve):
    def revenue(bidder, auction):
        market = Market([bidder] * count, auction(reserve), LogNormal(0, 0.5), rounds=50_000)
        return market.run(1).revenue

    expected = revenue(agents.Truthful(), SecondPrice)
    assert revenue(agents.MEOW(), FirstPrice) == pytest.approx(expected, rel=0.05)


@pytest.mark.parametrize("count", [2, 10])
@pytest.mark.parametrize("values", [LogNormal(0, 2), stats.pareto(2)], ids=["lognormal", "pareto"])
def test_she_keeps_it_on_heavy_tails(count, values):
    first, second = (
        Market([agents.MEOW()] * count, auction, values, rounds=200_000).run(1).revenue
        for auction in (FirstPrice(), SecondPrice())
    )
    assert first == pytest.approx(second, rel=0.1)


def test_a_lone_competitive_learner_bids_the_reserve(play):
    # Alone, she does best to bid the reserve, and no one multiplier does that at all her values.
    played = play(agents.CompetitiveLearner(), VALUES[:, 0], 0.0, FirstPrice(0.3))
    assert played.bids[SECOND_HALF & (VALUES[:, 0] >= 0.3)] == pytest.approx(0.3, abs=0.005)


@pytest.mark.parametrize("learner", LEARNERS, ids=repr)
def test_learners_pay_the_second_value_after_a_change_to_second_price(learner):
    paid = payments(learner, FirstPrice(), events=[Change(ROUNDS // 2, mechanism=SecondPrice())])
    assert paid[SECOND_HALF] == pytest.approx(VALUES[SECOND_HALF].min(axis=1))


@pytest.mark.parametrize("learner", SETTLING, ids=repr)
def test_second_price_does_not_teach_them_to_overbid_at_first_price(learner):
    paid = payments(learner, SecondPrice(), events=[Change(ROUNDS // 2, mechanism=FirstPrice())])
    assert paid[SECOND_HALF].mean() < 1.12 * equilibrium(0)


@pytest.mark.parametrize("learner", [agents.SEW(), agents.LipschitzROI(objective="utility")])
def test_her_bid_function_is_for_the_kind_of_auction_that_she_last_met(play, learner):
    second = play(learner, VALUES[:, 0], VALUES[:, 1], SecondPrice()).state
    assert second.bid_function([0.4, 0.8]) == pytest.approx([0.4, 0.8], abs=0.01)
    first = play(learner, VALUES[:, 0], VALUES[:, 1]).state
    assert first.bid_function([0.8] * 200).mean() == pytest.approx(0.4, abs=0.1)
    assert first.bid_function([0.8] * 200, reserve=0.7).min() >= 0.7


@given(
    learner=st.sampled_from([*LEARNERS, agents.LipschitzROI(), agents.LipschitzROIBandit()]),
    auction=st.sampled_from([FirstPrice, SecondPrice]),
    reserves=st.lists(st.sampled_from([0, 0.1, 0.45, 0.9, 3]), min_size=2, max_size=2),
    terms=st.fixed_dictionaries(
        {"budget": st.sampled_from([None, 3]), "max_bid": st.sampled_from([None, 0.3])}
    ),
    target=st.sampled_from([1, 2]),
)
def test_she_keeps_her_limits_whatever_the_reserves(learner, auction, reserves, terms, target):
    values = VALUES[:300, :1]
    market = Market(
        [learner.replace(roi_target=target, **terms)],
        auction(np.take(reserves, SEGMENTS[:300, None])),
        values,
        competing_bids=VALUES[:300, 1] / 4,
        feedback=learner.feedback,
    )
    simulation, seen = market.start(), []
    simulation.watch(lambda bids: seen.append([bids.bids.copy(), bids.clicks, bids.payments]))
    simulation.finish()
    bids, clicks, paid = np.hstack(seen)
    assert ((clicks * values[:, 0] / target - paid).cumsum() > -1e-9).all()
    assert bids.max() <= (terms["max_bid"] or np.inf)


class Listener(Bidder):
    """Writes down what she is told, by round."""

    def start(self, setting):
        self.told = np.full((2, setting.rounds, 2), np.nan)

    def bid(self, auction):
        self.told[0, auction.round] = auction.reserve, 1.0 * auction.truthful
        return auction.value

    def learn(self, outcome):
        self.told[1, outcome.round] = outcome.reserve, 1.0 * outcome.truthful


@pytest.mark.parametrize("delay", [0, 3, 700])
@pytest.mark.parametrize("bidders", [2, 70])
def test_feedback_repeats_the_rules_of_its_own_auction(delay, bidders):
    rounds, segments = 2000, SEGMENTS[:2000]
    traffic = Recorded(
        values=np.ones((rounds, bidders)), segments=segments, segment_names=("a", "b")
    )
    own = np.linspace(0.1, 0.2, bidders)
    events = [Change(900, mechanism=SecondPrice(own.tolist()))]
    market = Market(
        [Listener()] * bidders,
        FirstPrice({"a": 0.3, "b": 0.6}),
        traffic,
        events=events,
        delay=delay,
    )
    simulation = market.start()
    simulation.finish()
    changed = np.arange(rounds) >= 900
    for i in (0, bidders - 1):
        expected = np.c_[np.where(changed, own[i], np.where(segments, 0.6, 0.3)), changed]
        at_bid, at_learn = simulation.state(i).told
        assert np.array_equal(at_bid, expected)
        assert np.array_equal(at_learn[: rounds - delay], expected[: rounds - delay])


class PaysMore(SecondPrice):
    def price(self, offer):
        return offer.bid


class SaysTruthful(Hybrid):
    truthful = True


@pytest.mark.parametrize(
    ("mechanism", "options", "truthful"),
    [
        (GSP([0.5]), {}, True),
        (GSP([1, 0.5]), {}, False),
        (VCG([1, 0.5]), {}, True),
        (Randomised(), {}, True),
        (Randomised(first_price=True), {}, False),
        (Hybrid(0), {}, False),
        (SaysTruthful(0), {}, True),
        (PaysMore(), {}, False),
        (SecondPrice(), {"ctr": 0.1, "pctr": 0.2}, True),
        (SecondPrice(), {"ctr": 0.1, "pctr": 0.2, "billing": "impression"}, False),
    ],
    ids=repr,
)
def test_an_auction_is_called_truthful_only_if_it_is_known_to_be(mechanism, options, truthful):
    simulation = Market([Listener()] * 2, mechanism, Uniform(), rounds=3, **options).start()
    simulation.finish()
    assert (simulation.state(0).told[..., 1] == truthful).all()
