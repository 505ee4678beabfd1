import itertools
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import linprog

from bidsim import InputError, Market
from bidsim.agents import SEW, LipschitzROI, Truthful
from bidsim.market.metrics.bid_functions import StochasticOracle, best_lipschitz, best_mixture
from bidsim.market.values import HiddenBid
from bidsim.mechanisms import GSP, FirstPrice, SecondPrice

EVEN = (np.arange(2000) + 0.5) / 2000
amounts = st.integers(0, 40).map(lambda k: k / 40) | st.floats(0.01, 1)
auctions = st.lists(st.tuples(amounts.filter(bool), amounts), min_size=1, max_size=7)


@pytest.mark.parametrize("power", [1, 2, 5])
def test_the_oracle_against_a_power_law(power):
    oracle = StochasticOracle(SimpleNamespace(cdf=lambda bids: bids**power))
    assert oracle.bid(EVEN) == pytest.approx(EVEN * power / (power + 1), abs=2**-16)
    if power == 1:
        assert oracle.utility(EVEN) / len(EVEN) == pytest.approx(1 / 12)
        assert oracle.regret(EVEN, 0 * EVEN) == oracle.utility(EVEN)


@given(auctions)
def test_the_oracle_of_a_sample_finds_its_best_atom(pairs):
    values, rivals = np.array(pairs).T
    surplus = (values[:, None] - rivals) * (rivals[:, None] <= rivals).mean(axis=0)
    expected = surplus.max(axis=1, initial=0).sum()
    assert StochasticOracle(rivals).utility(values) == pytest.approx(expected, abs=1e-12)


def lowest_functions(values, rivals):
    """For each set of rounds, the bids of the lowest 1-Lipschitz function that wins them."""
    for chosen in itertools.product([False, True], repeat=len(values)):
        cones = (rivals - np.abs(values[:, None] - values))[:, chosen]
        yield cones.max(axis=1, initial=0)


def test_the_slope_limit_costs_surplus():
    best = best_lipschitz([0.5, 0.7], [0.1, 0.4])
    assert 0.6 - 4 / 4096 < best.lower <= 0.6 <= best.upper < 0.6 + 4 / 4096  # 0.7 without it


@given(auctions, st.sampled_from([3, 20, 256]))
def test_the_bracket_holds_the_exact_best_function(pairs, steps):
    values, rivals = np.array(pairs).T
    capped = (np.minimum(bids, values) for bids in lowest_functions(values, rivals))
    exact = max((values - bids) @ (bids >= rivals - 1e-13) for bids in capped)
    best = best_lipschitz(values, rivals, steps=steps)
    assert best.lower - 1e-9 <= exact <= best.upper + 1e-9
    assert best.upper - best.lower <= 2 * len(values) / steps + 1e-9
    bids = best.bid(values)
    assert (values - bids) @ (bids >= rivals - 1e-10) == pytest.approx(best.lower, abs=1e-9)


def exact_mixture(won, paid, budget, target=1, payment_weight=0):
    rows = [paid, paid - won / target, np.ones(len(won))]
    return -linprog(payment_weight * paid - won, rows, [budget, 0, 1]).fun


@given(auctions, st.floats(0, 2), st.sampled_from([1, 0.4, 0]), st.sampled_from([0, 1]))
def test_the_bracket_holds_the_exact_best_mixture(pairs, budget, share, payment_weight):
    values, rivals = np.array(pairs).T
    bids = np.array(list(lowest_functions(values, rivals)))
    wins = bids >= rivals - 1e-13
    paid = (wins * (share * bids + (1 - share) * rivals)).sum(axis=1)
    exact = exact_mixture(wins @ values, paid, budget, 1, payment_weight)
    objective = "utility" if payment_weight else "value"
    best = best_mixture(
        values, rivals, budget, objective=objective, max_bid=1, first_price_share=share, steps=200
    )
    assert exact <= best.upper + 1e-7
    assert best.lower <= exact + 1e-7


@pytest.mark.parametrize(("budget", "value"), [(1, 1 / 2), (1 / 4, 3 / 8)])
@pytest.mark.parametrize("unit", [1, 1e-7])
def test_the_best_mixture_on_the_posters_example(budget, value, unit):
    best = best_mixture(EVEN * unit, 0.5 * unit, budget * 2000 * unit)
    assert value - 0.002 < best.lower / (2000 * unit) <= value + 1e-9
    assert value - 1e-9 <= best.upper / (2000 * unit) < value + 0.002


@pytest.mark.parametrize(("budget", "value"), [(1, 3 / 8), (1 / 4, (5**0.5 - 1) / 4)])
def test_the_best_linear_rule_on_the_posters_example(budget, value):
    slopes = np.linspace(0.5, 1.5, 1001)
    won = (slopes[:, None] * EVEN >= 0.5) @ EVEN / 2000
    assert won[(slopes <= 1) & (slopes * won <= budget)].max() == pytest.approx(value, abs=1e-3)


@pytest.mark.parametrize("hidden", [None, 0, 3, 7])
def test_the_bandit_lower_bounds_instance(hidden):
    bids, below = HiddenBid(steps=8, hidden=hidden).atoms()
    bonus = 0 if hidden is None else 1 / 48 / (16 * (1 / 3 + hidden / 48))
    assert exact_mixture(below, below * bids, 1 / 4) == pytest.approx(13 / 16 + bonus)
    chances = np.diff(below, prepend=0)
    best = best_mixture(np.ones(11), bids, 1 / 4, clicks=chances, steps=96)
    assert best.lower == pytest.approx(13 / 16 + bonus)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: best_lipschitz([1, 2], [1]), "rivals has shape"),
        (lambda: best_lipschitz([1, np.nan], 1), "values is nan"),
        (lambda: best_lipschitz([1], [1], steps=10**6), "steps must be"),
        (lambda: best_mixture([1], [1], -1), "budget must be"),
        (lambda: StochasticOracle([-1]), "rivals is -1"),
    ],
)
def test_bad_input_is_refused(call, cause):
    with pytest.raises(InputError, match=cause):
        call()


def test_rounds_that_cannot_be_won_add_nothing():
    assert best_lipschitz([1, 0], [np.inf, 0]).upper == best_mixture([1], [np.inf]).upper == 0
    assert StochasticOracle([np.inf, 0.5]).utility(np.ones(1)) == 0.25


def test_the_audit_gives_each_learner_her_benchmarks():
    # The bidders take turns, so each faces only the outside bid, for two clicks.
    values = np.zeros((6000, 3))
    for i in range(3):
        values[i::3, i] = np.random.default_rng(i).permutation(EVEN)
    bidders = [SEW(quality=2), LipschitzROI(quality=2, budget=1000), Truthful()]
    run = Market(bidders, FirstPrice(), values, competing_bids=1.0).run()
    table = run.audit()
    for column in "oracle_utility", "lipschitz_lower", "lipschitz_upper":
        assert table[column][0] == pytest.approx(4000 / 8, rel=0.01)
    assert table["lipschitz_regret"][0] == table["lipschitz_upper"][0] - run.utility[0]
    assert table["mixture_upper"][1] == pytest.approx(4000 * 3 / 8, rel=0.01)
    assert table["mixture_regret"][1] == table["mixture_upper"][1] - run.value[1]
    assert table["mixture_upper"].isna().tolist() == [True, False, True]


def test_the_audits_mixture_meets_each_periods_budget():
    market = Market(
        [LipschitzROI(budget=1)],
        FirstPrice(),
        [[1.0]] * 4 + [[4.0]] * 4,
        competing_bids=0.5,
        period=4,
    )
    assert market.run().audit()["mixture_lower"][0] == pytest.approx(2 * 1 + 2 * 4)


@pytest.mark.parametrize(
    ("mechanism", "defined"),
    [(SecondPrice(), [False, True]), (GSP(click_rates=[1, 0.5]), [False] * 2)],
)
def test_the_audit_leaves_undefined_benchmarks_empty(mechanism, defined):
    table = Market([SEW()], mechanism, EVEN[:50, None], competing_bids=0.01).run().audit()
    assert table.loc[0, ["oracle_utility", "lipschitz_upper"]].notna().tolist() == defined
