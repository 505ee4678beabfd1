import itertools

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import bidsim
from bidsim.agents import Truthful
from bidsim.market.values import Constant, Uniform
from bidsim.mechanisms import GSP, SecondPrice


def by_enumeration(values, budgets, rates):
    bidders = values.shape[1]
    best = 0.0
    orders = list(itertools.permutations(range(bidders), len(rates)))
    for choice in itertools.product(orders, repeat=len(values)):
        won = np.zeros(bidders)
        for row, order in zip(values, choice, strict=True):
            won[list(order)] += row[list(order)] * rates
        best = max(best, np.minimum(won, budgets).sum())
    return best


@given(st.integers(0, 10**6), st.sampled_from([[1.0], [1.0, 0.5]]), st.sampled_from([1e-6, 1, 1e6]))
def test_it_is_the_best_allocation_and_near_the_fractional_one(seed, rates, unit):
    rng = np.random.default_rng(seed)
    values = unit * rng.integers(0, 5, (3, 3))[rng.integers(0, 3, 3)]  # some rows repeat
    budgets = unit * rng.choice([0, 1.5, 3, 5, np.inf], 3)
    found = bidsim.integral_optimum(values, budgets, rates)
    assert found.converged
    assert found.lower == pytest.approx(by_enumeration(values, budgets, np.array(rates)))
    fractional = bidsim.offline_optimum(values, budgets, rates)
    assert fractional.lower - values.max(axis=0).sum() <= found.lower <= fractional.upper * 1.000001


def test_identical_auctions_count_once():
    market = bidsim.Market([Truthful(128)] * 2, SecondPrice(), Constant((1, 1 / 8)), rounds=1024)
    assert market.run().integral_optimum().upper == pytest.approx(240)


def test_a_run_brings_its_slots_qualities_targets_flights_and_periods():
    values, rates = np.random.default_rng(1).random((6, 3)), np.array([1, 0.5])
    bidders = [Truthful(0.5, quality=0.7), Truthful(0.6, roi_target=2), Truthful(1, flight_start=2)]
    run = bidsim.Market(bidders, GSP(click_rates=tuple(rates)), values, period=3).run()
    liquid = values * [0.7, 0.5, 1]
    liquid[:2, 2] = 0
    expected = sum(by_enumeration(half, [0.5, 0.6, 1], rates) for half in np.split(liquid, 2))
    assert run.integral_optimum().lower == pytest.approx(expected)
    least, most = run.poa_range
    assert least <= expected / run.liquid_welfare <= most


def test_running_out_of_time_leaves_a_valid_bracket():
    values = 1 + np.random.default_rng(0).random((60, 1)) * np.ones(20)
    budgets = np.full(20, values[:, 0].sum() / 20)
    found = bidsim.integral_optimum(values, budgets, seconds=0.05)
    assert not found.converged
    assert found.lower < found.upper == pytest.approx(budgets.sum())


def test_a_large_market_is_refused():
    run = bidsim.Market([Truthful(1)] * 5, SecondPrice(), Uniform(), rounds=100_000).run()
    with pytest.raises(bidsim.InputError, match="at most 2,000 bids"):
        run.integral_optimum()


@pytest.mark.parametrize(
    "solve",
    [
        bidsim.integral_optimum,
        lambda *market: bidsim.ex_ante_optimum(*market, rounds=1),
        lambda *market: bidsim.pacing_equilibrium(*market, bidsim.mechanisms.FirstPrice()),
    ],
)
def test_budgets_in_another_order_than_the_columns_are_refused(solve):
    with pytest.raises(bidsim.InputError, match="reindex"):
        solve(pd.DataFrame({"a": [1], "b": [2]}), pd.Series({"b": 1, "a": 2}))
