import numpy as np
import pytest
from scipy import sparse, stats

import bidsim
from bidsim.agents import Truthful
from bidsim.market.metrics.optimum.fractional import auctions
from bidsim.market.traffic import Traffic
from bidsim.market.values import Constant, Generated, Recorded, Uniform
from bidsim.mechanisms import GSP, SecondPrice


def run_of(values, bidders, mechanism=None, **options):
    bidders = [Truthful(**each) if isinstance(each, dict) else Truthful(each) for each in bidders]
    return bidsim.Market(bidders, mechanism or SecondPrice(), values, **options).run(seed=1)


def assert_exactly(found, expected):
    assert found.samples == 0
    assert (found.lower, found.upper) == pytest.approx((expected, expected), rel=2e-6)


def test_budgets_cap_expected_values():
    # One round is worth 2 to one bidder or the other: in hindsight 1 counts, in expectation both.
    assert_exactly(bidsim.ex_ante_optimum([[2, 0], [0, 2]], [1, 1], 1), 2)
    assert_exactly(bidsim.ex_ante_optimum([[2, 0], [0, 2]], [1, 1], 1, [0.9, 0.1]), 1.2)


@pytest.mark.parametrize("form", [np.array, sparse.csr_array])
def test_a_probability_is_a_number_of_copies(form):
    profiles, budgets, rates = np.random.default_rng(0).random((3, 4)), [1, 2, 3, 9], [1, 0.4]
    copies = bidsim.offline_optimum(profiles.repeat([5, 3, 2], axis=0), budgets, rates)
    found = bidsim.ex_ante_optimum(form(profiles), budgets, 10, [0.5, 0.3, 0.2], rates)
    assert_exactly(found, copies.upper)


def test_alice_and_bob():
    assert_exactly(run_of(Constant((1, 1 / 8)), [128, 128], rounds=1024).ex_ante_optimum(), 240)


def test_constant_values_meet_the_hindsight_optimum_under_every_term():
    bidders = [
        {"budget": 8, "quality": 0.5, "flight_end": 70},
        {"budget": 15, "roi_target": 2, "flight_start": 25},
        {"budget": 4},
    ]
    events = [bidsim.Change(at=50, mechanism=GSP(click_rates=[0.8]), budgets={2: 20})]
    options = {"rounds": 200, "period": 40, "events": events}
    run = run_of(Constant((1, 0.9, 0.4)), bidders, GSP(click_rates=[1, 0.5]), **options)
    assert_exactly(run.ex_ante_optimum(), run.optimum.upper)


def test_recorded_rows_are_equally_likely_in_every_round():
    rows = [[2, 0], [0, 2], [9, 9]]
    run = run_of(rows, [1, 1], rounds=2, period=1)
    assert run.optimum.upper == pytest.approx(2, rel=1e-5)
    assert_exactly(run.ex_ante_optimum(), 4)
    resampled = run_of(Recorded(rows[:2], resample=True), [3, 100], rounds=10)
    assert_exactly(resampled.ex_ante_optimum(), 13)


def test_finite_distributions_and_segments_are_exact():
    coins = run_of(stats.bernoulli(0.5), [None, None, None], rounds=80)
    assert_exactly(coins.ex_ante_optimum(), 70)
    table = stats.rv_discrete(values=([0.5, 2.25], [0.5, 0.5]))
    assert_exactly(run_of(table, [None, None], rounds=16).ex_ante_optimum(), 4 * 0.5 + 12 * 2.25)
    targeting = bidsim.Segments({"a": [0], "b": {0: 2, 1: 1}}, shares={"a": 3, "b": 1})
    run = run_of(Constant(), [80, None], rounds=100, targeting=targeting)
    assert_exactly(run.ex_ante_optimum(), 80 + 22.5)


def test_sampling_brackets_a_closed_form():
    # The first takes an auction if β v₀ > v₁. She gets β/3 a round and the other 1/2 − β²/6.
    run = run_of(Uniform(), [100 / 6, None], rounds=100)
    found = run.ex_ante_optimum(samples=30_000)
    assert found.lower < 100 * (1 / 6 + 1 / 2 - 1 / 24) < found.upper < 1.03 * found.lower
    assert found.samples >= 30_000


def test_sampling_follows_values_that_change_over_time():
    class Fading(Generated):
        def draw(self, cells):
            return cells.uniform() * cells.by_round(np.arange(cells.start, cells.stop) < 100)

    found = run_of(Fading(), [{"quality": 2}], rounds=400).ex_ante_optimum(samples=80_000)
    assert found.lower < 100 < found.upper < 1.1 * found.lower


def test_refusals():
    with pytest.raises(bidsim.InputError, match="add up to 1"):
        bidsim.ex_ante_optimum([[1], [2]], [1], 5, [0.5, 0.6])
    with pytest.raises(bidsim.InputError, match="budget"):
        bidsim.ex_ante_optimum([[1, 2]], [1], 5)
    with pytest.raises(bidsim.InputError, match="outside bids"):
        run_of([[1.0]], [1], competing_bids=0.5).ex_ante_optimum()


def test_batches_too_large_to_hold_are_drawn_little_more_than_once(monkeypatch):
    """Each bidder has the higher of two values in half of the rounds, and it averages 2/3."""
    run = run_of(Uniform(), [np.inf, 5000], rounds=4000)
    drawn, read = [], Traffic.target_blocks
    monkeypatch.setattr(auctions, "_MOST_HELD", 20_000)
    monkeypatch.setattr("bidsim.market.metrics.hindsight._FEWEST_RUNS", 4)
    monkeypatch.setattr(
        Traffic, "target_blocks", lambda *at: drawn.append(at[2] - at[1]) or read(*at)
    )
    found = run.ex_ante_optimum()
    assert found.lower < 4000 * 2 / 3 < found.upper < 1.01 * found.lower
    assert sum(drawn) < 1.25 * found.samples


def test_many_like_periods_beside_a_total_budget_are_solved_as_one():
    # The first fills her total after the second's flight, in which that one gets 6 a period.
    bidders = [{"budget": 4500, "budget_type": "total"}, {"budget": 6, "flight_end": 7500}]
    run = run_of(Constant(scales=(3, 1)), bidders, rounds=10_000, period=10)
    assert_exactly(run.ex_ante_optimum(), 4500 + 750 * 6)
    # With 9 a period she could use 6,750 of her 7,500, but the first needs 3,500 in all.
    bidders = [{"budget": 10_500, "budget_type": "total"}, {"budget": 9, "flight_end": 7500}]
    run = run_of(Constant(scales=(3, 1)), bidders, rounds=10_000, period=10)
    assert_exactly(run.ex_ante_optimum(), 10_500 + 6500)
