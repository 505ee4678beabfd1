"""The benchmarks under rates, levers, bid limits and total budgets: honoured, or refused."""

import itertools

import numpy as np
import pytest
from scipy import sparse

import bidsim
from bidsim import InputError, Market
from bidsim.agents import FixedMultiplier, Scripted, Truthful
from bidsim.agents.valuations import Cap
from bidsim.market.metrics.audit import perfect_pacing_path
from bidsim.market.values import Constant, Recorded, Uniform
from bidsim.mechanisms import GSP, VCG, FirstPrice, Hybrid, Randomised, SecondPrice

ROUNDS = 30
TOTAL = Truthful(2, budget_type="total")


def random_market(seed):
    """Bidder 0 against scripted rivals without budgets, so that a rerun meets the same bids."""
    rng = np.random.default_rng(seed)

    def pick(*choices):
        return choices[rng.integers(len(choices))]

    def grid(low, high):
        return rng.uniform(low, high, (ROUNDS, 3))

    cvr = pick(None, grid(0.2, 0.9))
    own = FixedMultiplier(
        pick(None, 1, 4),
        0.7,
        budget_type=pick("daily", "total"),
        max_bid=pick(None, 0.9),
        quality=pick(1, 0.8),
        **pick({}, {"roi_target": 1.5}, {} if cvr is None else {"cpa_target": 2.5}),
    )
    levers = {"boosts": pick(0.0, grid(0, 0.3)), "squash": pick(1, 0.5), "ties": "first"}
    levers["reserve"] = pick(0.0, grid(0, 0.6))
    slots = {"click_rates": pick([1.0], [0.9, 0.5])}
    mechanism = pick(*(rule(**levers, **slots) for rule in (FirstPrice, GSP, VCG, Hybrid)))
    return Market(
        [own, *(Scripted(bids=rng.uniform(0.1, 1.5, ROUNDS)) for _ in range(2))],
        pick(mechanism, mechanism, Randomised(**levers)),
        pick(np.asarray, sparse.csr_array)(grid(0.2, 3) * (rng.random((ROUNDS, 3)) < 0.8)),
        ctr=pick(None, grid(0.1, 0.8)),
        pctr=pick(None, grid(0.1, 0.9)),
        cvr=cvr,
        pcvr=None if cvr is None else pick(None, grid(0.1, 0.9)),
        billing=pick("click", "impression"),
        period=pick(None, 12),
    )


def rerun(market, multiplier):
    """Bidder 0's utility, and her value if she keeps any target, from the engine itself."""
    own, target = market.bidders[0], market.run().campaigns.roi_targets[0]
    run = market.replace(bidders=[own.replace(multiplier=multiplier / target), *market.bidders[1:]])
    run = run.run(trace=1)
    value = run.target_value[:, 0].sum()
    missed = (own.roi_target or own.cpa_target) and run.roi_violation[0] > 0
    return value / target - run.spend[0] if multiplier <= 1 + 1e-9 else 0, 0 if missed else value


@pytest.mark.parametrize("seed", range(40))
def test_the_best_fixed_multiplier_is_reached_and_never_beaten(seed):
    market = random_market(seed)
    row, own = market.run().audit().iloc[0], market.bidders[0]
    found = np.array([row.best_fixed_utility, row.best_fixed_value])
    best = row.utility_multiplier, row.value_multiplier
    reached = [rerun(market, each * (1 + 1e-11))[k] for k, each in enumerate(best)]
    assert reached == pytest.approx(found, rel=1e-7, abs=1e-7)
    top = 2.5 if own.roi_target or own.cpa_target else 1
    tried = np.array([rerun(market, each) for each in np.linspace(0.05, top, 8)])
    assert (tried <= found * (1 + row.accuracy) + 1e-7).all()
    assert row.accuracy <= 1e-4


@pytest.mark.parametrize("delay", [0, 3])
@pytest.mark.parametrize(
    ("own", "mechanism", "values", "pctr", "best"),
    [
        # Her bid is capped at 0.6, under the rival's 1, so she has the lower slot.
        (Truthful(0.3), VCG([1, 0.5]), [[10, 1]], None, 0.5 * 0.5 * 10),
        (Truthful(0.15), VCG([1, 0.5]), [[10, 1]], 0.25, 0.5 * 0.5 * 10),
        # She skips bids above 2, so a multiplier that wins the second auction misses the first.
        (Truthful(0.5, when_short="skip"), SecondPrice(), [[10, 0], [2, 1]], 0.25, 0.5 * 10),
    ],
)
def test_by_impression_she_needs_money_for_the_top_slot(own, mechanism, values, pctr, best, delay):
    terms = {"ctr": 0.5, "pctr": pctr, "billing": "impression", "delay": delay}
    run = Market([own, Truthful()], mechanism, values, **terms).run()
    assert run.audit().best_fixed_value[0] == best


def test_luck_in_drawn_clicks_is_not_regret():
    market = Market([Truthful()] * 2, SecondPrice(), Uniform(), rounds=500, ctr=0.1, clicks="drawn")
    drawn, expected = market.run().audit(), market.replace(clicks="expected").run().audit()
    assert drawn.regret.tolist() == [0, 0]
    assert drawn.utility.tolist() == pytest.approx(expected.utility.tolist())


@pytest.mark.parametrize(
    "terms", [{}, {"period": 1000}, {"period": 1000, "budget_type": "total"}], ids=str
)
@pytest.mark.parametrize("seed", range(6))
def test_nor_is_the_luck_that_makes_a_budget_last_longer_or_run_out_sooner(terms, seed):
    """Every win is worth 0.1 and costs 0.05 on average, so no bidder can do better than another."""
    period, kind = terms.get("period"), terms.get("budget_type", "daily")
    market = Market(
        [Truthful(10, budget_type=kind)], SecondPrice(reserve=0.5), Constant(1), rounds=2000
    )
    run = market.replace(ctr=0.1, clicks="drawn", period=period).run(seed)
    row, budgets = run.audit().iloc[0], 2 if period and kind == "daily" else 1
    assert run.clicks[0] == 20 * budgets
    # The benchmarks' last wins differ: they need money for a whole click, which is 10 wins' cost.
    assert 0 <= -row.value_regret <= budgets * (1 + 1e-9)
    assert row.knapsack_regret == pytest.approx(0, abs=1e-6)
    assert row.pacing_regret == pytest.approx(0, abs=1e-6)


def test_with_drawn_clicks_the_benchmark_too_keeps_its_target_over_the_run():
    """The first period's win leaves a surplus of 1, which pays for the second's loss of 0.5."""
    values, bidder = np.ones((2, 1)), Truthful(roi_target=1)
    market = Market([bidder], SecondPrice(), values, competing_bids=[0, 1.5], period=1)
    best = [
        market.replace(clicks=x).run().audit().best_fixed_value[0] for x in ("expected", "drawn")
    ]
    assert best == [1, 2]


def test_luck_does_not_move_the_path_of_perfect_pacing():
    market = Market([Truthful(4)], SecondPrice(), Uniform(), rounds=4000, competing_bids=Uniform())
    drawn, expected = (market.replace(ctr=0.1, clicks=each).run() for each in ("drawn", "expected"))
    assert perfect_pacing_path(drawn, 0) == perfect_pacing_path(expected, 0)


def test_a_quoted_chance_scales_what_a_bid_would_win():
    class CoinToss(bidsim.Mechanism):
        compiled = False

        def clear(self, book):
            if book.rng.random() < 0.5 and book.bids[0] >= 0.25:
                book.winners[0], book.prices[0] = 0, 0.25

        def quote(self, book, entry, quotes):
            quote = quotes[0]
            quote.threshold, quote.base, quote.share, quote.chance = 0.25, 0.25, 0.0, 0.5

    row = Market([Truthful()], CoinToss(), np.ones((100, 1))).run().audit().iloc[0]
    assert (row.best_fixed_value, row.best_fixed_utility) == (50, 37.5)


def test_a_total_budget_can_wait_for_the_better_day():
    bidders = [TOTAL, Truthful(1)]
    run = Market(bidders, SecondPrice(), [[1, 1], [1, 0], [1, 1], [0, 1]], period=2).run()
    assert run.optimum.upper == pytest.approx(4)
    assert run.optimum.multipliers.shape == (2, 2)
    assert (run.optimum.multipliers[:, 0] == run.optimum.multipliers[0, 0]).all()


@pytest.mark.parametrize("seed", range(4))
def test_the_integral_optimum_is_the_best_of_all_allocations(seed):
    values, ctr = np.random.default_rng(seed).uniform(0.2, 1, (2, 6, 2))
    bidders = [Truthful(0.8, budget_type="total"), Truthful(0.3)]
    run = Market(bidders, SecondPrice(), values, ctr=ctr, period=3).run()
    firsts = np.array(list(itertools.product([0, 1], repeat=6)))
    total, daily = firsts @ (values * ctr)[:, 0], (1 - firsts) * (values * ctr)[:, 1]
    welfare = np.minimum(total, 0.8) + np.minimum(daily.reshape(-1, 2, 3).sum(2), 0.3).sum(1)
    assert run.integral_optimum().lower == pytest.approx(welfare.max(), rel=1e-5)


@pytest.mark.parametrize("rates", [{}, {"ctr": 0.5}])
def test_the_ex_ante_optimum_spans_the_periods(rates):
    """The first bidder's 30 take 15 of the 100 auctions, and the second is worth 1 in the rest."""
    scale = rates.get("ctr", 1)
    bidders = [Truthful(30 * scale, budget_type="total"), Truthful(30 * scale)]
    run = Market(bidders, SecondPrice(), Constant([2, 1]), rounds=100, period=25, **rates).run()
    found = run.ex_ante_optimum(1)
    assert (found.lower, found.upper) == pytest.approx([115 * scale] * 2, rel=1e-3)


def test_the_equilibrium_weighs_values_by_their_click_rates():
    market = Market([Truthful(25), Truthful()], FirstPrice(), Constant(1), rounds=100, ctr=[1, 0.5])
    assert market.run().equilibrium().multipliers == pytest.approx([0.5, 1], abs=1e-5)


def test_the_price_graph_follows_scores_and_reserves_by_segment():
    values = Recorded([[4, 1], [4, 1]], segments=[0, 1], segment_names=["a", "b"])
    mechanism = SecondPrice(reserve={"a": 0, "b": 0.9})
    graph = Market([Truthful()] * 2, mechanism, values, ctr=[0.1, 0.5]).run().price_graph()
    weights = {setter: paid for setter, _, paid in graph.edges(data="weight")}
    assert weights == pytest.approx({"bidder_0": 0.4, "(reserve)": 0.45})


@pytest.mark.parametrize(
    ("method", "terms", "options", "cause"),
    [
        ("equilibrium", {}, {"pctr": 0.5}, "predicted rates"),
        ("equilibrium", {}, {"billing_delay": 2}, "billing_delay"),
        ("equilibrium", {"max_bid": 1}, {}, "max_bid"),
        ("equilibrium", {"budget_type": "total"}, {}, "total budget"),
        ("equilibrium", {}, {"mechanism": FirstPrice(squash=0.5)}, "squashing"),
        ("price_graph", {}, {"mechanism": FirstPrice(boosts=(0.1, 0))}, "boost"),
        ("ex_ante_optimum", {}, {"ctr": 0.5}, "resample"),
        ("summary", {}, {"bidders": [Truthful(valuation=Cap(3)), TOTAL]}, "total"),
        ("audit", {"valuation": Cap(3)}, {"ctr": 0.5}, "valuation"),
    ],
)
def test_what_cannot_be_honoured_is_refused(method, terms, options, cause):
    market = Market([Truthful(2, **terms)] * 2, FirstPrice(), np.ones((8, 2)), period=4)
    with pytest.raises(InputError, match=cause):
        getattr(market.replace(**options).run(), method)()


def test_no_theorem_is_cited_for_a_market_with_rates():
    run = Market([FixedMultiplier(multiplier=0.5)], FirstPrice(), np.ones((8, 1)), ctr=0.5).run()
    assert all("click" in each["statement"] for each in run.audit().attrs["guarantees"])
