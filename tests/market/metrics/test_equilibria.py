import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import linprog

import bidsim
from bidsim import pacing_equilibrium
from bidsim.agents import BGPacing, FixedMultiplier, Knapsack, LipschitzROI, Truthful, TwoMultiplier
from bidsim.market.values import Constant, LogNormal, Uniform
from bidsim.mechanisms import GSP, VCG, FirstPrice, SecondPrice

SEVERAL = np.array([[100, 1, 0], [1, 100, 0], [99, 99, 0], [100, 100, 100]]), [1, 1, 100]


def assert_equilibrium(found, values, budgets, rank):
    """The definition: the top bids can share the goods so that each pays her reported spend."""
    bids = np.column_stack([values * found.multipliers, np.zeros(len(values))])
    ordered = np.sort(bids, axis=1)
    goods, who = np.nonzero(bids >= ordered[:, -1:] * (1 - 1e-5))
    sold = goods == np.arange(len(values))[:, None]
    paid = (who == np.arange(len(budgets))[:, None]) * ordered[goods, -rank]
    limits = np.append(found.spend, -found.spend) + 1e-5
    assert linprog(0 * who, np.vstack([paid, -paid]), limits, sold, np.ones(len(values))).success
    assert (found.spend <= np.add(budgets, 1e-6)).all()
    assert found.multipliers[found.spend < np.subtract(budgets, 1e-5)] == pytest.approx(1, abs=1e-4)


@pytest.mark.parametrize("mechanism", [FirstPrice(), SecondPrice()], ids=repr)
def test_one_good_is_split_evenly(mechanism):
    found = pacing_equilibrium([[1, 0.5]], [0.25, 1], mechanism)
    assert found.multipliers == pytest.approx([0.5, 1])
    assert found.spend == pytest.approx([0.25, 0.25])
    assert found.liquid_welfare == pytest.approx(0.5)


@pytest.mark.parametrize("unit", [1e-8, 1, 1e8])
def test_two_favourite_goods(unit):
    values, budgets = unit * np.array([[1, 0.2], [0.2, 1]]), [unit / 2] * 2
    first, second = (pacing_equilibrium(values, budgets, m) for m in (FirstPrice(), SecondPrice()))
    assert [*first.multipliers, first.revenue / unit] == pytest.approx([0.5, 0.5, 1])
    assert [*second.multipliers, second.revenue / unit] == pytest.approx([1, 1, 0.4])


def test_second_price_equilibria_differ():
    # If both of the poor pace to α, each buys her favourite and half of the third good: 50.5 α = 1.
    best, worst = (pacing_equilibrium(*SEVERAL, SecondPrice(), end) for end in ("best", "worst"))
    assert (best.revenue, worst.revenue) == pytest.approx((102, 2 + 100 / 50.5))
    assert_equilibrium(best, *SEVERAL, 2)
    assert_equilibrium(worst, *SEVERAL, 2)


def test_liquid_welfare_can_select_one():
    # The rich bidder wins the last good only where both of the poor pace.
    values = [[100, 1, 0], [1, 100, 0], [50, 50, 0], [0.5, 0.5, 0.25]]
    ends = ("best", "worst")
    best, worst = (
        pacing_equilibrium(values, SEVERAL[1], SecondPrice(), e, "liquid_welfare") for e in ends
    )
    assert (best.liquid_welfare, worst.liquid_welfare) == pytest.approx((2.25, 2))


@settings(max_examples=15)
@given(st.integers(0, 10**6), st.integers(1, 3))
def test_random_markets_meet_the_definition(seed, bidders):
    rng = np.random.default_rng(seed)
    values = rng.integers(0, 5, (4, bidders)) / 4
    budgets = rng.choice([0, 0.1, 0.3, 0.6, np.inf], bidders)
    assert_equilibrium(pacing_equilibrium(values, budgets, FirstPrice()), values, budgets, 1)
    best, worst = (pacing_equilibrium(values, budgets, SecondPrice(), e) for e in ("best", "worst"))
    assert_equilibrium(best, values, budgets, 2)
    assert_equilibrium(worst, values, budgets, 2)
    assert worst.revenue <= best.revenue + 1e-6


def test_adwords(data):
    folder = data / "adwords"
    columns = {"bidder": 0, "keyword": "Keyword", "value": "Bid Value", "budget": "Budget"}
    files = {"path": str(folder / "bidder_dataset.csv"), "arrivals": str(folder / "queries.txt")}
    table = {
        "mechanism": {"kind": "first_price"},
        "values": {"kind": "keywords", "columns": columns, **files},
        "bidders": [{"kind": "truthful"}],
    }
    found = bidsim.Scenario(table).run().equilibrium()
    assert (found.revenue, found.liquid_welfare) == pytest.approx((16_153.25,) * 2, abs=0.1)


def test_a_runs_distance_is_in_shares_of_value_under_all_its_terms():
    # In the second period she wins 50 clicks worth 1 / 2 each in liquid terms, for a budget of 10.
    bidder = FixedMultiplier(budget=10, multiplier=0.1, quality=0.5, roi_target=2, flight_start=90)
    run = bidsim.Market([bidder], FirstPrice(), Constant(), rounds=200, period=100).run(
        trace="full"
    )
    found = run.equilibrium()
    assert found.multipliers == pytest.approx([0.4])
    assert found.distance == pytest.approx(0.4 - 2 * run.auctions().bid.iloc[-1])
    assert run.equilibrium(period=0).multipliers == pytest.approx([1])


def test_the_stub_of_a_last_period_is_passed_over():
    run = bidsim.Market([Truthful(10)], FirstPrice(), Constant(), rounds=205, period=100).run()
    assert run.equilibrium().multipliers == pytest.approx([10 / 100])
    assert run.equilibrium(period=-1).multipliers == pytest.approx([1])


@pytest.mark.parametrize("shares", [(1, 0.015), (0.012, 1)])
def test_the_nearest_equilibrium_is_chosen(shares):
    # One bidder spends all on her favourite at any multiplier that leaves the other solvent.
    bidders = [FixedMultiplier(budget=2000, multiplier=share) for share in shares]
    values = np.tile([[100, 1], [1, 100], [50, 50]], (2000, 1))
    found = bidsim.Market(bidders, SecondPrice(), values).run().equilibrium()
    assert found.multipliers == pytest.approx(shares)
    assert found.distance < 1e-6


def ring(mechanism, rounds=100_000, **options):
    """Each bidder sets the next one's price. At second price, the pacers' linearised dynamics
    around α = 1/2 have eigenvalues in proportion to −1 and exp(±iπ/3), so they spiral outwards."""
    targeting = bidsim.Segments({k: {k: 4, (k - 1) % 3: 1} for k in range(3)})
    bidders = [BGPacing(budget_per_round=1 / 6, **{"step": 6 / rounds**0.5} | options)] * 3
    return bidsim.Market(bidders, mechanism, Constant(), rounds=rounds, targeting=targeting).run(1)


def test_a_ring_cycles_at_second_price_and_settles_at_first():
    cycling, settled = ring(SecondPrice()), ring(FirstPrice())
    assert set(cycling.settling().verdict) == {"cycling"}
    assert cycling.equilibrium().multipliers == pytest.approx([0.5] * 3, abs=0.01)
    assert cycling.equilibrium().distance > 0.2
    rises = np.flatnonzero(np.diff((cycling.trace.multipliers[:, 0] > 0.6) * 1) > 0)
    assert cycling.settling().cycle_rounds[0] == pytest.approx(500 * np.diff(rises).mean(), rel=0.1)
    table = settled.settling()
    assert set(table.verdict) == {"settled"}
    assert table.multiplier.tolist() == pytest.approx([1 / 8] * 3, rel=0.03)
    assert table.imbalance.max() < 0.02
    assert settled.equilibrium().distance < 0.01


def test_noise_and_slow_learning_are_not_cycles():
    assert set(ring(FirstPrice(), step=1e-3, initial_multiplier=20).settling(0.02).verdict) == {
        "drifting"
    }
    bidders = [BGPacing(budget_per_round=0.01, step=30)] * 10
    verdicts = bidsim.Market(bidders, SecondPrice(), Uniform(), rounds=20_000).run().settling()
    assert set(verdicts.verdict) == {"wandering"}


def test_a_bidder_without_a_multiplier_or_without_money_gets_no_verdict():
    bidders = [Truthful(), FixedMultiplier(budget=1, multiplier=0.9)]
    run = bidsim.Market(bidders, SecondPrice(), Uniform(), rounds=1000).run()
    assert run.settling().verdict.tolist() == ["unknown", "exhausted"]


@pytest.mark.parametrize(
    ("mechanism", "options", "reason"),
    [
        (FirstPrice(0.1), {}, "reserve"),
        (VCG(), {}, "FirstPrice"),
        (GSP(click_rates=[1, 0.5]), {"rounds": 3}, "one slot"),
        (FirstPrice(click_rates=[1, 0.5]), {}, "one slot"),
        (SecondPrice(), {}, "at most 80 bids"),
        (FirstPrice(), {"events": [bidsim.Change(5, mechanism=SecondPrice())]}, "one mechanism"),
        (FirstPrice(), {"competing_bids": 0.5}, "outside bids"),
    ],
)
def test_refusals(mechanism, options, reason):
    market = bidsim.Market([Truthful(5)] * 2, mechanism, Uniform(), **{"rounds": 100} | options)
    with pytest.raises(bidsim.InputError, match=reason):
        market.run().equilibrium()


@pytest.mark.parametrize("cls", [TwoMultiplier, Knapsack, LipschitzROI])
def test_those_who_overbid_to_reach_a_target_are_refused_at_second_price(cls):
    run = bidsim.Market([cls(roi_target=2)], SecondPrice(), np.ones((10, 1))).run()
    with pytest.raises(bidsim.InputError, match="bidder_0 bids more than that to reach her target"):
        run.equilibrium()


def test_overbidders_have_an_equilibrium_at_first_price_or_without_a_target():
    # Each wins her favourite: at first price for value / target, at second for her rival's value.
    values = np.tile([[1, 0.4], [0.4, 1]], (500, 1))
    first = bidsim.Market([TwoMultiplier(roi_target=2)] * 2, FirstPrice(), values).run()
    assert (first.equilibrium().revenue, first.revenue) == pytest.approx((500, 500))
    second = bidsim.Market([TwoMultiplier()] * 2, SecondPrice(), values).run()
    assert second.equilibrium().revenue == pytest.approx(400)


def test_prices_under_the_solvers_tolerance():
    # The second bidder bids her values. The third matches her 0.01 with α = 0.005, and so prices
    # the first good at 5α. The first and the third both spend their budgets.
    values = np.array([[2, 100, 5], [2, 0, 0.01], [0, 0.01, 2], [1, 0.01, 0.01]])
    budgets = [0.01, 3, 0.01]
    found = pacing_equilibrium(values, budgets, SecondPrice(), "worst")
    assert_equilibrium(found, values, budgets, 2)
    assert found.revenue == pytest.approx(0.045, rel=0.002)


def test_an_equilibrium_that_the_first_search_cuts_off_is_found():
    values = np.array([[0.29, 0], [3.21, 2.2], [2.62, 2.23], [0.19, 0.46], [4.64, 0.35]])
    found = pacing_equilibrium(values, [3.83, 1.03], SecondPrice(), "worst", "liquid_welfare")
    assert_equilibrium(found, values, [3.83, 1.03], 2)


def test_first_price_with_as_many_bidders_as_goods():
    """Most goods are then shared, some in very small parts."""
    values = LogNormal(sigma=0.5).reader(1, 2000)(0, 2000).values
    budgets = 1.5 * np.random.default_rng(0).lognormal(size=2000)
    found = pacing_equilibrium(values, budgets, FirstPrice())
    assert found.multipliers.max() < 1
    assert found.spend == pytest.approx(budgets, rel=1e-8)
    assert (values * found.multipliers).max(axis=1).sum() == pytest.approx(budgets.sum(), rel=1e-8)
