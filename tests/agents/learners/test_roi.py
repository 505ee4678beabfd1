import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bidsim import InputError, Market
from bidsim.agents import LipschitzROI, LipschitzROIBandit
from bidsim.market.metrics.bid_functions import best_mixture
from bidsim.market.values import Uniform
from bidsim.mechanisms import FirstPrice, Hybrid, SecondPrice
from bidsim.protocol.bidder import Auction

ROUNDS = 16_384
unit = st.floats(0, 1)


def posters_example(learner, rounds=ROUNDS):
    simulation = Market(
        [learner], FirstPrice(), Uniform(), rounds=rounds, competing_bids=0.5
    ).start()
    simulation.advance(rounds // 2)
    price = simulation.state(0).budget_price
    run = simulation.finish()
    assert run.roi_violation[0] == 0
    return run.value[0] / rounds, price


def test_she_beats_the_best_linear_rule_on_the_posters_example():
    assert 0.48 <= posters_example(LipschitzROI())[0] <= 0.51


@pytest.mark.parametrize(
    ("budget", "theory", "expected"),
    [(1, True, 0.478), (1, False, 0.497), (0.25, True, 0.367), (0.25, False, 0.373)],
)
def test_a_single_tree_on_the_posters_example(budget, theory, expected):
    value, price = posters_example(
        LipschitzROI(budget_per_round=budget, theory=theory, restarts=False)
    )
    assert value == pytest.approx(expected, abs=0.009)  # four standard errors of the mean value
    assert price == pytest.approx(0 if budget == 1 else 1, abs=0.2)


def test_the_bandit_form_beats_the_best_linear_rule_in_time():
    learner = LipschitzROIBandit(budget_per_round=0.25)
    short, long = (posters_example(learner, rounds)[0] for rounds in (4096, 65_536))
    assert short < long
    assert (5**0.5 - 1) / 4 + 0.02 < long < 3 / 8


def test_the_bandit_form_learns_to_shade():
    # Against a uniform rival it is best to bid half of the value, which earns 1 / 12 a round.
    learner = LipschitzROIBandit(objective="utility")
    run = Market([learner], FirstPrice(), Uniform(), rounds=ROUNDS, competing_bids=Uniform()).run()
    assert run.utility[0] / ROUNDS > 0.85 / 12


def test_the_bandit_form_survives_a_rare_click():
    market = Market([LipschitzROIBandit()], FirstPrice(), Uniform(), rounds=50_000)
    simulation = market.replace(ctr=2e-4, clicks="drawn", competing_bids=2e-5).start()
    assert simulation.finish().clicks[0] > 0
    assert np.isfinite(simulation.state(0).chances).all()


@given(value=unit, bid=unit, rival=unit, share=unit, prices=st.tuples(*[st.floats(0, 9)] * 2))
def test_the_safe_cap_never_lowers_a_reward_nor_lets_it_be_negative(
    started, value, bid, rival, share, prices
):
    learner = started(LipschitzROI(theory=True), 16)
    learner.recovering, (learner.budget_price, learner.roi_price) = False, prices
    payoff = learner.payoff(value)

    def reward(b):
        return (b >= rival) * (payoff.gain - payoff.cost * (share * b + (1 - share) * rival))

    assert (payoff.gain, payoff.cost) == pytest.approx(((1 + prices[1]) * value, sum(prices)))
    assert reward(min(bid, payoff.safe)) >= max(0, reward(bid)) - 1e-12


@given(
    learner=st.sampled_from([LipschitzROI, LipschitzROIBandit]),
    phases=st.lists(st.tuples(st.floats(1e-6, 3), st.floats(0, 3), unit), min_size=1, max_size=6),
    mechanism=st.sampled_from([FirstPrice(), SecondPrice(), Hybrid(0.4, click_rates=[2, 1])]),
    target=st.sampled_from([0.5, 1, 3]),
    budget=st.sampled_from([0.5, 30, None]),
    objective=st.sampled_from(["value", "utility"]),
    theory=st.booleans(),
    reserve=st.sampled_from([0, 0.6]),
    max_bid=st.sampled_from([None, 0.1, 1]),
)
@pytest.mark.parametrize("period", [600, 200])
def test_both_constraints_hold_after_every_round(
    play, period, learner, phases, mechanism, target, budget, objective, theory, reserve, max_bid
):
    # Sudden phases, such as cheap gems and then dear dross, exploit what she has just learned.
    values, rivals, spread = np.repeat(phases, 600 // len(phases), axis=0).T
    values = values * (1 - 0.99 * spread * np.random.default_rng(0).random(600))
    bidder = learner(budget, roi_target=target, objective=objective, theory=theory, max_value=2)
    bidder = bidder.replace(known_reserve=reserve, max_bid=max_bid)
    played = play(bidder, values, rivals, mechanism.replace(reserve=reserve), period=period)
    spend, value = np.reshape([played.payments, played.clicks * values], (2, -1, period)).cumsum(2)
    assert (spend <= (budget or np.inf) * (1 + 1e-12)).all()
    assert (spend <= value / target * (1 + 1e-12)).all()


@pytest.mark.parametrize("cls", [LipschitzROI, LipschitzROIBandit])
def test_an_adversary_who_sees_her_bid_cannot_break_the_roi_target(started, told, cls):
    learner, slack, overbids = started(cls(), 300), 0.0, 0
    for now in range(300):
        # A free gem now and then; in between, every bid above the value wins at its full price.
        value = 1.0 if now % 10 == 0 else 0.05
        bid = learner.bid(Auction(value, now, now, 0, np.inf, 1))
        outcome = told(bid, 0.0 if value == 1 else max(bid, value), value, share=0.0)
        learner.learn(outcome)
        slack += outcome.clicks * value - outcome.payment
        overbids += outcome.payment > value
        assert slack >= -1e-12
    assert overbids > 10


@pytest.mark.parametrize(
    ("objective", "share", "budget", "target"),
    [
        ("value", 1, None, 2),
        ("value", 0, 0.1, 1),
        ("utility", 0.5, 0.05, 1),
        ("utility", 1, None, 3),
    ],
)
def test_she_comes_close_to_the_best_mixture(play, objective, share, budget, target):
    values, rivals = np.random.default_rng(0).random((2, ROUNDS))
    learner = LipschitzROI(objective=objective, budget_per_round=budget, roi_target=target)
    run = play(learner, values, rivals, Hybrid(share)).run
    terms = {"objective": objective, "first_price_share": share, "steps": 256}
    best = best_mixture(values, rivals, run.budgets[0], target, **terms)
    assert 0.9 * best.upper < (run.value if objective == "value" else run.utility)[0] < best.upper


def test_restarts_cut_her_regret_after_a_change(play):
    values = np.random.default_rng(0).uniform(0.8, 1, 8192)
    rivals = np.where(np.arange(8192) < 6000, 0.6, 0.1)
    late = [
        np.mean(values[6000:] * played.clicks[6000:] - played.payments[6000:])
        for restarts in (False, True)
        for played in [play(LipschitzROI(objective="utility", restarts=restarts), values, rivals)]
    ]
    assert late[0] < 0.7 < late[1] < 0.81  # bidding 0.1 earns 0.8, and 0.6 earns 0.3


def test_a_max_bid_in_the_wrong_unit_is_refused():
    with pytest.raises(InputError, match="max_bid is 5000"):
        Market([LipschitzROI(max_bid=5000, theory=True)], FirstPrice(), [[1.0]]).run()
