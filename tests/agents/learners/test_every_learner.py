import numpy as np
import pytest

from bidsim import InputError, Market, agents, check_plugin, load
from bidsim.agents import EXP3CL, ISUCB, MSE, SEW, LipschitzROI, LipschitzROIBandit
from bidsim.agents.first_price.learner import BidLearner
from bidsim.market.metrics.bid_functions import best_lipschitz
from bidsim.market.values import Descending, NormalMixture, Uniform
from bidsim.mechanisms import FirstPrice
from bidsim.protocol.bidder import Auction
from bidsim.studies import learning

DEFAULTS = [cls() for cls in BidLearner.kinds().values() if cls.__name__ in agents.__all__]
VARIANTS = [
    MSE(mirror=True),
    ISUCB(multi_stage=True),
    EXP3CL(value_histogram=[1]),
    EXP3CL(cross_learning=False),
    LipschitzROI(objective="utility", restarts=False, max_bid=1.5),
]
PROVABLE = [each.replace(theory=True) for each in DEFAULTS if hasattr(each, "theory")]
every_learner = pytest.mark.parametrize("learner", DEFAULTS + VARIANTS, ids=repr)
VALUES, RIVALS = np.random.default_rng(0).random((2, 3000))


@pytest.mark.parametrize("learner", VARIANTS + PROVABLE, ids=repr)
def test_variants_conform(learner):
    check_plugin(learner)


@every_learner
def test_what_her_feedback_hides_does_not_change_her_bids(play, learner):
    first = play(learner, VALUES, RIVALS, feedback="full")
    won, noise = first.clicks > 0, np.random.default_rng(1).random(len(RIVALS))
    hidden = {"win_loss": True, "winning_price": won, "own_price": ~won, "full": False}
    other = np.where(won, first.bids * noise, first.bids + 0.001 + noise)
    changed = np.where(hidden[learner.feedback], other, RIVALS)
    assert np.array_equal(play(learner, VALUES, changed).bids, first.bids)
    assert 0 < won.sum() < len(won)


@every_learner
def test_she_keeps_to_her_value_and_budget_in_any_unit(play, learner):
    # Some values pass max_value, and the budget caps bids between the steps of her grid.
    bidder = learner.replace(max_value=600, roi_target=1.25, budget=9000, quality=2)
    bidder = bidder.replace(max_bid=None) if hasattr(bidder, "max_bid") else bidder
    played = play(bidder, 1000 * VALUES, 1000 * RIVALS, period=1000)
    assert 0 < played.run.spend[0] <= 27_000
    assert played.run.roi_violation[0] == 0
    assert hasattr(bidder, "lipschitz") or (played.bids <= 800 * VALUES * (1 + 1e-9)).all()


@pytest.mark.parametrize("learner", DEFAULTS, ids=repr)
def test_she_paces_a_budget(play, learner):
    # Bidding λ × value spends λ² / 3 a round and wins λ / 3, so 1/75 a round buys 1/15 at λ = 0.2.
    values, rivals = np.random.default_rng(0).random((2, 10_000))
    played = play(learner.replace(budget=10_000 / 75), values, rivals)
    spent = played.payments.cumsum() / played.run.budgets[0]
    assert spent[-1] > 0.97
    assert spent[9500] < 0.98
    # MSE bids little at first, so her pacer lets go, and she is then 0.13 ahead for a while.
    assert spent[[2500, 5000]] == pytest.approx([0.25, 0.5], abs=0.15)
    assert played.run.value[0] > 0.85 * 10_000 / 15


def test_the_papers_rule_ignores_her_budget(play):
    free, limited = (play(SEW(budget, theory=True), VALUES, RIVALS) for budget in (None, 40))
    assert np.array_equal(free.bids[:100], limited.bids[:100])
    assert limited.payments[:1500].sum() == pytest.approx(40, rel=0.02)


@every_learner
def test_she_outlasts_the_horizon_that_she_expected(started, told, learner):
    learner = started(learner.replace(), 1)
    for now, (value, rival) in enumerate(zip(VALUES[:40] * 1.2, RIVALS, strict=False)):
        bid = learner.bid(Auction(value, now, now, 0, np.inf, 1))
        learner.learn(told(bid, rival, value))
        assert 0 <= bid <= 2


@every_learner
def test_looking_at_her_bid_function_leaves_the_run_alone(learner):
    market = Market([learner], FirstPrice(), Uniform(), rounds=400, competing_bids=Uniform())
    simulation = market.start()
    simulation.advance(200)
    assert simulation.state(0).bid_function([[0.5, 1.0]]).shape == (1, 2)
    assert simulation.finish().spend == market.run().spend
    with pytest.raises(InputError, match=r"simulation\.state"):
        learner.bid_function([0.5])


@pytest.mark.parametrize(
    "learner", [each for each in DEFAULTS + VARIANTS if each.tolerates_delay], ids=repr
)
def test_a_short_delay_costs_little(play, learner):
    prompt, late = (play(learner, VALUES, RIVALS, delay=delay).run.utility[0] for delay in (0, 5))
    assert late > prompt - 0.015 * len(VALUES)  # the oracle earns 0.083 a round


@pytest.mark.parametrize("learner", [MSE(), ISUCB(), SEW()], ids=repr)
def test_tenfold_rounds_bring_under_fivefold_regret(learner):
    short, long = (learning.regret(learner, "uniform", rounds, 5) for rounds in (10**4, 10**5))
    assert 0 < short < long < 5 * short


def test_descending_values_fall_in_equal_blocks():
    values = Descending(rounds=27).reader(0, 1)(0, 28).values[:, 0]
    assert values == pytest.approx([1] * 9 + [2 / 3] * 9 + [1 / 3] * 9 + [1])


def test_the_normal_mixture_follows_its_distribution():
    model, points = NormalMixture(), np.array([0.13, 0.25, 0.37, 0.5, 0.62])
    draws = model.reader(0, 1)(0, 10_000).values
    assert model.cdf(points) == pytest.approx([0.15, 0.3, 0.45, 0.6, 0.8], abs=1e-6)
    assert (draws <= points).mean(axis=0) == pytest.approx(model.cdf(points), abs=0.02)  # 4 σ


def test_interval_splitting_beats_elimination_on_descending_values():
    scenario = load("descending_values")
    splitting = scenario.with_changes({"bidders": [{"kind": "is_ucb"}]})
    assert splitting.run().utility[0] > scenario.run().utility[0] + 200


def test_the_bandit_scenario_comes_close_to_its_optimum():
    run = load("bandit_lower_bound").run()
    assert isinstance(run.market.bidders[0], LipschitzROIBandit)
    assert 0.78 < run.value[0] / run.rounds < 13 / 16 + 0.01


def test_sew_earns_most_of_the_best_surplus_on_ipinyou(play, data):
    _, prices, rates = np.loadtxt(data / "ipinyou" / "2997.test.theta.txt").T
    values = rates * 19_689_072 / 1386
    assert play(SEW(), values, prices).run.utility[0] > 0.97 * best_lipschitz(values, prices).upper
