"""Learners whose useful bids lie between a reserve and a `max_bid`."""

import numpy as np
import pytest

from bidsim import Change, InputError, Market, agents, check_plugin
from bidsim.agents import (
    EXP3CL,
    ISUCB,
    MSE,
    AppNexus,
    BudgetedBandit,
    CompetitiveLearner,
    LinearShading,
    LipschitzROI,
    LipschitzROIBandit,
    QLearning,
    Truthful,
)
from bidsim.agents.first_price.learner import BidLearner
from bidsim.market.values import Recorded, Uniform
from bidsim.mechanisms import FirstPrice

ROUNDS = 20_000
VALUES, DRAWS = np.random.default_rng(0).random((2, ROUNDS))
ONES = np.ones(ROUNDS)
LEARNERS = [
    *(cls() for cls in BidLearner.kinds().values() if cls.__name__ in agents.__all__),
    MSE(mirror=True),
    ISUCB(multi_stage=True),
    EXP3CL(value_histogram=[1]),
    BudgetedBandit(),
    QLearning(),
]
SHADERS = [
    each.replace(objective="utility") if each.objective == "value" else each for each in LEARNERS
]
# The others cycle or explore for most of a run of this length, whatever its range of bids.
QUICK = [each for each in SHADERS if not isinstance(each, AppNexus | QLearning)]


@pytest.mark.parametrize("learner", SHADERS, ids=repr)
@pytest.mark.parametrize("values", [ONES, VALUES], ids=["constant", "uniform"])
@pytest.mark.parametrize("reserve", [0.95, 0.98])
def test_she_profits_from_the_margin_over_a_tight_reserve(play, learner, values, reserve):
    played = play(learner, values, 0.0, FirstPrice(reserve=reserve))
    best = np.maximum(values - reserve, 0).sum()  # alone, it is best to bid the reserve
    # Under 0.98 she has only 400 uniform values to learn from.
    assert played.run.utility[0] > (0.6 if learner in QUICK else 0.3) * best
    assert (played.bids <= values * (1 + 1e-9)).all()


@pytest.mark.parametrize("learner", QUICK, ids=repr)
def test_she_learns_how_far_to_bid_over_the_reserve(play, learner):
    # Against a rival uniform on [0.9, 1], a bid of 0.95 wins 0.05 half of the time.
    run = play(learner, ONES, 0.9 + DRAWS / 10, FirstPrice(reserve=0.9)).run
    assert run.utility[0] / ROUNDS > 0.75 * 0.025


@pytest.mark.parametrize("cls", [LipschitzROI, LipschitzROIBandit])
def test_a_value_maximiser_buys_all_that_is_worth_the_reserve(play, cls):
    played = play(cls(), VALUES, 0.0, FirstPrice(reserve=0.98))
    assert played.run.value[0] >= VALUES[VALUES >= 0.98].sum() * (1 - 1e-9)
    assert ((played.clicks * VALUES - played.payments).cumsum() > -1e-12).all()


@pytest.mark.parametrize(
    "learner", [*QUICK, CompetitiveLearner(), CompetitiveLearner(theory=True)], ids=repr
)
def test_she_does_not_count_on_wins_beyond_her_max_bid(play, learner):
    # A bid of 0.55 would earn 0.45. Of those that she may make, 0.08 earns 0.4 × 0.92, and 0.51
    # only 0.4 × 0.49, which is 53% of that.
    run = play(learner.replace(max_bid=0.51), ONES, np.where(DRAWS < 0.4, 0.08, 0.55)).run
    assert run.utility[0] / ROUNDS > 0.7 * 0.4 * 0.92


@pytest.mark.parametrize("learner", [*QUICK, CompetitiveLearner()], ids=repr)
def test_she_bids_her_max_bid_where_nothing_less_wins(play, learner):
    run = play(learner.replace(max_bid=0.31), VALUES, 0.31).run
    assert run.utility[0] > 0.8 * np.maximum(VALUES - 0.31, 0).sum()


@pytest.mark.parametrize("learner", [*LEARNERS, CompetitiveLearner()], ids=repr)
def test_a_max_bid_that_is_never_reached_changes_nothing(play, learner):
    free, capped = (play(learner.replace(max_bid=x), VALUES[:2000], 0.3) for x in (None, 50))
    np.testing.assert_array_equal(capped.bids, free.bids)


@pytest.mark.parametrize("cls", [LipschitzROI, LipschitzROIBandit])
@pytest.mark.parametrize("max_bid", [0.001, 0.1])
def test_a_low_max_bid_buys_what_it_can(play, cls, max_bid):
    rivals = DRAWS * max_bid
    run = play(cls(max_bid=max_bid), VALUES, rivals).run
    assert run.value[0] > (0.97 if cls is LipschitzROI else 0.9) * VALUES[rivals <= VALUES].sum()
    assert run.roi_violation[0] == 0


@pytest.mark.parametrize("learner", LEARNERS, ids=repr)
@pytest.mark.parametrize(
    ("reserve", "max_bid"), [(1e-4, None), (0.4, 0.4), (0.4, 0.2), (0.5, None), (3, None)]
)
def test_an_empty_or_odd_range_does_no_harm(play, learner, reserve, max_bid):
    learner = learner.replace(max_bid=max_bid, roi_target=2, budget=30)
    run = play(learner, VALUES[:2000], 0.0, FirstPrice(reserve=reserve)).run
    assert (run.wins[0] > 0) == (reserve < 0.5 and max_bid != 0.2)
    assert run.roi_violation[0] == 0


@pytest.mark.parametrize("learner", LEARNERS, ids=repr)
def test_she_conforms_within_a_range(learner):
    check_plugin(learner.replace(known_reserve=0.2, max_bid=0.7))


@pytest.mark.parametrize("learner", [LinearShading(), EXP3CL(), BudgetedBandit()], ids=repr)
@pytest.mark.parametrize("reserve", [0.5, 0.8])
def test_two_learners_pay_what_a_reserve_earns_in_equilibrium(learner, reserve):
    run = Market([learner] * 2, FirstPrice(reserve), Uniform(), rounds=ROUNDS).run(seed=1)
    expected = 1 / 3 + reserve**2 - 4 / 3 * reserve**3  # by revenue equivalence
    assert run.revenue / ROUNDS == pytest.approx(expected, rel=0.05)


def any_process(env, simulation):
    yield env.timeout(1)


@pytest.mark.parametrize(
    ("learner", "reserve", "events", "told"),
    [
        (EXP3CL(), [0.3, 0.6], [], [0.3, 0.6]),
        (EXP3CL(), {"a": 0.4, "b": 0.2}, [], [0.2, 0.2]),
        (EXP3CL(), 0.4, [Change(2, reserve=0.7), Change(3, reserve=[0.1, 0.5])], [0.1, 0.4]),
        (EXP3CL(), 0.4, [Change(2, mechanism=FirstPrice(), reserve=0.3)], [0.3, 0.3]),
        (EXP3CL(), 0.4, [Change(2, mechanism=FirstPrice())], [0, 0]),
        (EXP3CL(), 0.4, [any_process], [0, 0]),
        (EXP3CL(theory=True), 0.4, [], [0, 0]),
        (EXP3CL(known_reserve=0), 0.4, [], [0, 0]),
    ],
)
def test_she_is_told_the_lowest_reserve_of_the_run(learner, reserve, events, told):
    values = Recorded(values=np.ones((4, 2)), segments=[0, 1, 0, 1], segment_names=("a", "b"))
    simulation = Market([learner] * 2, FirstPrice(reserve), values, events=events).start()
    simulation.finish()
    assert [simulation.state(i).least_bid for i in range(2)] == told


def test_a_reserve_is_not_lowered_behind_her_back():
    market = Market([Truthful(), EXP3CL(name="ann")], FirstPrice(0.4), Uniform(), rounds=10)
    market.start().set_reserve([0.1, 0.5])
    with pytest.raises(InputError, match=r"ann learns no bid under the reserve of 0\.4"):
        market.start().set_reserve(0.3)
