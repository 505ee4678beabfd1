"""The hindsight knapsack and the perfect pacing multipliers, and how pacers do against them."""

import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from scipy.optimize import linprog

import bidsim
from bidsim.agents import AdaptivePacing, BGPacing, GeneralisedPacing, Truthful
from bidsim.market.metrics.audit import perfect_pacing_path
from bidsim.market.values import Uniform
from bidsim.mechanisms import GSP, FirstPrice, SecondPrice

SEEDS = st.integers(0, 10**6)


def against(values, prices, bidder, mechanism=None, **options):
    values, mechanism = np.array(values)[:, None], mechanism or SecondPrice()
    return bidsim.Market([bidder], mechanism, values, competing_bids=prices, **options)


def uniform(bidder, mechanism, rounds=100_000, rivals=None):
    rivals = Uniform() if rivals is None else rivals
    return bidsim.Market([bidder], mechanism, Uniform(), rounds=rounds, competing_bids=rivals).run(
        1
    )


def test_the_worked_knapsack():
    row = against([1, 0.8, 0.6, 0.3], [0.2, 0.4, 0.5, 0.4], Truthful(0.8)).run().audit().iloc[0]
    assert (row.knapsack_lower, row.knapsack_upper) == pytest.approx((1.2, 1.24))
    assert row.knapsack_regret == pytest.approx(0.04)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(SEEDS, st.sampled_from([0.25, 1.0, 2.5, 20.0]))
def test_the_knapsack_brackets_enumeration_and_equals_the_linear_program(seed, budget):
    values, prices = np.random.default_rng(seed).integers([[1], [0]], 9, (2, 10)) / 8  # with ties
    row = against(values, prices, Truthful(budget)).run().audit().iloc[0]
    sets = np.array(list(itertools.product([0, 1], repeat=10)))
    whole = (sets[sets @ prices <= budget] @ (values - prices)).max()
    relaxed = -linprog(prices - values, [prices], [budget], bounds=(0, 1)).fun
    assert row.knapsack_upper == pytest.approx(relaxed)
    assert relaxed - 1 <= row.knapsack_lower <= whole + 1e-9


def test_each_period_has_its_own_knapsack():
    market = against([1] * 4, [0.1, 0.1, 0.5, 0.5], Truthful(0.5), period=2)
    assert market.run().audit().knapsack_upper[0] == pytest.approx(1.8 + 0.5)


@pytest.mark.parametrize("mechanism", [FirstPrice(), GSP([1, 0.5])], ids=repr)
def test_the_knapsack_is_for_second_price_alone(mechanism):
    audit = against([1, 1], [0.1, 0.2], Truthful(1), mechanism).run().audit()
    assert audit.filter(like="knapsack").isna().all(axis=None)


def test_the_knapsack_against_uniform_bids():
    row = uniform(AdaptivePacing(budget_per_round=1 / 24), SecondPrice()).audit().iloc[0]
    assert row.knapsack_upper / 1e5 == pytest.approx(1 / 8, abs=0.002)  # 3 standard errors
    assert 0 < row.knapsack_regret < 1e5**0.5


@pytest.mark.parametrize(("last", "share"), [(1, 0.250), (2, 0.262), (3, 0.264), (4, 0.276)])
def test_the_adversary_holds_the_pacer_to_about_a_quarter(last, share):
    script = [1 - 0.05 ** (4 - phase) if phase < last else 1.0 for phase in range(4)]
    run = bidsim.load("hard_adversary").with_changes({"bidders.adversary.bids": script}).run()
    row = run.audit().iloc[0]
    assert row.utility / row.knapsack_upper == pytest.approx(share, abs=0.001)


@pytest.mark.parametrize(("mechanism", "rate"), [(SecondPrice(), 1 / 24), (FirstPrice(), 1 / 12)])
def test_a_steady_market_has_one_perfect_multiplier(mechanism, rate):
    run = uniform(BGPacing(budget_per_round=rate), mechanism)
    (stretch,), row = perfect_pacing_path(run, 0), run.audit().iloc[0]
    assert stretch.pacing_multiplier == pytest.approx(1, abs=0.03)
    assert run.trace.pacing_multipliers[50:150].mean() == pytest.approx(1, abs=0.03)
    assert (row.perfect_pacing_value / 1e5, row.value / 1e5) == pytest.approx(
        [1 / 6] * 2, abs=0.003
    )
    assert row.path_length == 0
    slow = uniform(BGPacing(budget_per_round=rate, theory=True), mechanism).audit().iloc[0]
    assert 0.158 < slow.value / 1e5 < 0.165
    assert slow.pacing_regret > row.pacing_regret


@pytest.mark.parametrize("timed", [False, True])
def test_short_periods_do_not_bias_perfect_pacing(timed):
    # Spending ρ a round at second price buys a value of √(6ρ) / 3. A period has about four wins.
    terms = {"rounds": 200_000, "competing_bids": Uniform(), "period": 50}
    terms |= {"arrivals": np.arange(200_000.0)} if timed else {}
    pacer = BGPacing(0.05, plan="even" if timed else "traffic")
    run = bidsim.Market([pacer], SecondPrice(), Uniform(), **terms).run()
    assert run.audit().perfect_pacing_value[0] / 2e5 == pytest.approx(0.006**0.5 / 3, rel=0.02)
    starts, stops, *_ = zip(*perfect_pacing_path(run, 0), strict=True)
    assert (0, *stops) == (*starts, 200_000)


@pytest.mark.parametrize("mean", [3, 20])
def test_short_periods_of_unequal_traffic_do_not_bias_perfect_pacing(mean):
    counts = np.random.default_rng(0).poisson(mean, 150_000 // mean)
    times = np.arange(len(counts)).repeat(counts) + 0.5
    terms = {"competing_bids": Uniform(), "arrivals": times, "period": "1 hour"}
    run = bidsim.Market([BGPacing(0.02 * mean)], SecondPrice(), Uniform(), **terms).run()
    value = np.minimum(np.sqrt(6 * 0.02 * mean * counts), counts).sum() / 3
    assert run.audit().perfect_pacing_value[0] == pytest.approx(value, rel=0.015)
    starts, stops, *_ = zip(*perfect_pacing_path(run, 0), strict=True)
    assert (0, *stops) == (*starts, len(times))


def test_pooled_periods_keep_their_own_budgets():
    # A budget of 3 buys the first period's two auctions, and 0.5 one of the second's.
    cut = [bidsim.Change(at=2, budgets={"bidder_0": 0.5})]
    run = against([1] * 4, [0.5] * 4, BGPacing(3), period=2, events=cut).run()
    assert run.audit().perfect_pacing_value[0] == pytest.approx(3)


def test_one_switch_of_rivals_gives_a_path_length_of_two():
    rivals = np.random.default_rng(0).random(200_000) * np.repeat([1, 4], 100_000)
    run = uniform(BGPacing(budget_per_round=1 / 96), SecondPrice(), 200_000, rivals)
    first, second = perfect_pacing_path(run, "bidder_0")
    assert first.stop == pytest.approx(100_000, abs=500)
    # 1 + μ has a relative standard error of about 0.6% in each half.
    assert (first.pacing_multiplier, second.pacing_multiplier) == pytest.approx((3, 1), abs=0.08)
    assert run.audit().path_length[0] == pytest.approx(2, abs=0.1)


def test_perfect_pacing_spends_over_her_flight_and_mixes_at_a_jump():
    # At 0.5 an auction, 0.1 a round buys a fifth of the 50 auctions in her flight.
    run = against([1] * 100, [0.5] * 100, BGPacing(5, flight_start=50)).run()
    assert perfect_pacing_path(run, 0) == [pytest.approx((50, 100, 1, 10))]


@pytest.mark.parametrize("storage", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(
    ("terms", "period", "value"),
    [
        ({}, None, 40),
        ({}, 200, 80),
        ({"budget_type": "total"}, 200, 40),
        ({"flight_start": 200}, 200, 40),
        ({"plan": "rounds"}, None, 20),
        ({"theory": True}, None, 20),
    ],
)
def test_perfect_pacing_follows_her_plan(terms, period, value, storage):
    # A budget of 20 buys 40 wins at 0.5. The papers' plan has half for rounds that she misses.
    values = storage(np.tile(np.repeat([[1.0], [0.0]], 100, axis=0), (2, 1)))
    options = {"competing_bids": 0.5, "period": period}
    row = bidsim.Market([BGPacing(20, **terms)], SecondPrice(), values, **options).run().audit()
    assert row.perfect_pacing_value[0] == pytest.approx(value)


def test_a_flight_and_values_of_zero_have_the_same_perfect_pacing():
    values, prices = np.random.default_rng(0).random((2, 20_000))
    prices[6000:] *= 4
    flight = against(values, prices, BGPacing(100, flight_start=2000, flight_end=10_000)).run()
    values[:2000] = values[10_000:] = 0
    zeros = against(values, prices, BGPacing(100)).run()
    columns = ["perfect_pacing_value", "path_length"]
    assert zeros.audit()[columns].equals(flight.audit()[columns])
    first, second = perfect_pacing_path(zeros, 0)
    assert (first.start, first.stop, second.stop) == (0, pytest.approx(6000, abs=200), 20_000)


def test_perfect_pacing_keeps_to_an_even_plan():
    # Each hour has 400 to spend. That buys all of 100 auctions at 0.5, or 800 of 1,900.
    times = np.append(np.arange(100) / 100, 1 + np.arange(1900) / 1900)
    run = against([1] * 2000, [0.5] * 2000, BGPacing(800, plan="even"), arrivals=times).run()
    assert run.audit().perfect_pacing_value[0] == pytest.approx(900, rel=0.01)


def test_a_loose_budget_needs_no_pacing():
    run = against([1] * 100, [0.5] * 100, BGPacing(80)).run()
    assert perfect_pacing_path(run, 0) == [(0, 100, 0, 100)]


@settings(max_examples=30, deadline=None, derandomize=True)
@given(SEEDS, st.floats(0.05, 0.5), st.floats(0.05, 1), st.sampled_from([0, 0.5, 1]), st.booleans())
def test_what_holds_on_every_path_of_a_pacer(seed, rate, step, restraint, first_price):
    rng, rounds, cap = np.random.default_rng(seed), 1000, 1 / rate - 1
    values = rng.uniform(0.01, 1, rounds)
    prices = np.sort(rng.random(rounds))[:: rng.choice([-1, 1])] * rng.random()
    pacer = GeneralisedPacing(rate * rounds, step, cap, restraint=restraint)
    market = against(values, prices, pacer, FirstPrice() if first_price else SecondPrice())
    run, bids = market.run(trace="full"), []
    run.replay(lambda seen: bids.extend(seen.bids.tolist()))
    before = np.append(0, run.trace.pacing_multipliers[:-1, 0])
    left = rate * rounds - np.append(0, run.trace.spend[:-1, 0])
    assert rate * (before > 0).sum() - 1e-9 <= run.spend[0] <= rate * rounds
    assert (left < 1).sum() <= cap / (step * rate) + 1 / rate + 1
    wanted = np.where(before > 0, restraint * values / (1 + before), values)
    assert bids == pytest.approx(np.minimum(wanted, left), abs=1e-6)


@pytest.mark.parametrize(("mechanism", "rate"), [(SecondPrice(), 1 / 24), (FirstPrice(), 1 / 12)])
def test_the_textbook_step_ends_the_budget_early(mechanism, rate):
    # Climbing to μ = 1 overspends by 1 / step, so she falls short of the best value, 1/6 a round.
    run = uniform(BGPacing(budget_per_round=rate, theory=True), mechanism)
    assert run.trace.pacing_multipliers[50:150].mean() == pytest.approx(1, abs=0.03)
    assert 0.158 <= run.value[0] / run.rounds <= 0.165  # 0.159 to 0.164, within a standard error


@pytest.mark.parametrize(
    ("rounds", "resolved"), [(1_000, False), (10_000, False), (1_000_000, True)]
)
def test_the_path_length_of_a_season_is_close_or_absent(rounds, resolved):
    """At first price against rivals uniform on [0, D], 1 + μ = 1 / √(3ρD) is perfect."""
    tops = 1 + 0.6 * np.sin(2 * np.pi * 5 * np.arange(rounds) / rounds)
    rivals = np.random.default_rng(0).random(rounds) * tops
    found = uniform(BGPacing(budget_per_round=0.02), FirstPrice(), rounds, rivals).audit()
    exact = abs(np.diff(1 / np.sqrt(0.06 * tops))).sum()
    assert found.path_length[0] == pytest.approx(
        exact if resolved else np.nan, rel=0.15, nan_ok=True
    )
