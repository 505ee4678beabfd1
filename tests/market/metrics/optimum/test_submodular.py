import itertools
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

import bidsim
from bidsim.agents import Truthful
from bidsim.agents.valuations import Cap, Concave, Coverage
from bidsim.market.metrics.optimum.submodular import oracle, pools
from bidsim.market.values import Constant, Recorded, Uniform
from bidsim.mechanisms import GSP, FirstPrice
from bidsim.protocol.valuation import Valuation


class BestOnly(Valuation):
    """Only her best win counts."""

    compiled = False

    def start(self, segments):
        self.wins = [0.0]

    def gain(self, segment, amount):
        return max(0.0, amount - max(self.wins))

    def add(self, segment, amount):
        self.wins.append(amount)


def by_segment(wins):
    return np.array([sum(amount for s, amount in wins if s == segment) for segment in range(3)])


def covered(wins):
    x = by_segment(wins)
    return min(1, x[0] / 3) + min(2, 2 * x[0] / 3 + x[1]) + min(0.5, x[2])


# Each valuation, with its definition as a function of the pairs of segment and amount won.
BUILT_IN = [
    (None, lambda wins: by_segment(wins).sum()),
    (Cap(1.5), lambda wins: min(1.5, by_segment(wins).sum())),
    (Concave(0.7), lambda wins: 0.7 * np.log(1 + by_segment(wins) / 0.7).sum()),
    (
        Concave((1, 2, 3), "exponential"),
        lambda wins: (1 - np.exp(-by_segment(wins) / [1, 2, 3])) @ [1, 2, 3],
    ),
    (Coverage([["a", "b"], ["b"], ["c"]], {"a": 1, "b": 2, "c": 0.5}), covered),
]
ALL = [*BUILT_IN, (BestOnly(), lambda wins: max([0, *(amount for _, amount in wins)]))]


def random_market(seed, rounds, choices, rates=(1.0,), form=np.array, **options):
    rng = np.random.default_rng(seed)
    valuations, formulas = zip(*(choices[k] for k in rng.integers(1, len(choices), 2)), strict=True)
    last = choices[rng.integers(len(choices))]
    bidders = [
        Truthful(
            rng.choice([0, 0.7, 2, 2, math.inf, math.inf]),
            valuation=valuation,
            quality=rng.uniform(0.5, 1.5),
            roi_target=rng.choice([1, 1.5]),
        )
        for valuation in (*valuations, last[0])
    ]
    values = 2 * rng.random((rounds, 3)) * (rng.random((rounds, 3)) < 0.8)
    data = Recorded(form(values), segments=rng.integers(3, size=rounds), segment_names=(0, 1, 2))
    market = bidsim.Market(bidders, GSP(click_rates=rates), data, **options)
    return market, values, (*formulas, last[1])


def by_enumeration(market, values, formulas):
    rates, best = market.mechanism.click_rates, 0.0
    orders = list(itertools.permutations(range(3), len(rates)))
    for choice in itertools.product(orders, repeat=len(values)):
        wins = [[], [], []]
        for row, segment, order in zip(values, market.values.segments, choice, strict=True):
            for i, rate in zip(order, rates, strict=True):
                wins[i].append((segment, row[i] * rate * market.bidders[i].quality))
        parts = zip(market.bidders, formulas, wins, strict=True)
        best = max(best, sum(min(b.budget, f(won) / b.roi_target) for b, f, won in parts))
    return best


@given(st.integers(0, 10**6), st.sampled_from([(1.0,), (0.9, 0.4)]), st.booleans())
def test_the_engine_shows_marginal_values_and_totals_the_valuation(seed, rates, is_sparse):
    form = sparse.csr_array if is_sparse else np.array
    market, values, formulas = random_market(seed, 16, ALL, rates, form, period=8)
    run, wins = market.run(trace="full"), [[[], [], []], [[], [], []]]
    for sale in run.auctions().query("winner >= 0").itertuples():
        i, segment = sale.winner, market.values.segments[sale.round]
        hers, amount = wins[sale.round // 8][i], values[sale.round, i]
        top = market.bidders[i].quality * rates[0]
        marginal = formulas[i]([*hers, (segment, amount * top)]) - formulas[i](hers)
        assert sale.value == pytest.approx(marginal / top)
        hers.append((segment, amount * sale.clicks))
    expected = [[f(won) for f, won in zip(formulas, period, strict=True)] for period in wins]
    assert run.by_period["value"] == pytest.approx(np.array(expected))


@pytest.mark.parametrize("choices", [BUILT_IN, ALL[:1] + ALL[3:]], ids=["built in", "own"])
@given(st.integers(0, 10**6), st.sampled_from([(4, (1.0,)), (3, (0.9, 0.4))]))
def test_small_optima_are_exact_and_lie_in_the_bracket_for_large_ones(choices, seed, shape):
    market, values, formulas = random_market(seed, shape[0], choices, shape[1])
    best, run = by_enumeration(market, values, formulas), market.run()
    assert (run.optimum.lower, run.optimum.upper) == pytest.approx((best, best))
    if run.liquid_welfare:
        assert run.poa_range == pytest.approx((best / run.liquid_welfare,) * 2)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(oracle, "MAX_SLOTS", 0)
        found = market.run().optimum
    assert found.lower - 1e-9 <= best <= found.upper + 1e-9
    assert found.upper <= 2.00001 * found.lower


@pytest.mark.parametrize("kept", [0, 10**6])
def test_a_large_bracket_holds_the_closed_form(kept, monkeypatch):
    monkeypatch.setattr(pools, "_KEPT_VALUES", kept)
    # The first bidder's marginal value 1 / (1 + x / 100) falls to the other's 1/4 at x = 300.
    bidders = [Truthful(valuation=Concave(100)), Truthful()]
    found = bidsim.Market(bidders, FirstPrice(), Constant((1, 0.25)), rounds=1000).run().optimum
    assert found.converged
    assert found.lower <= 100 * math.log(4) + 700 / 4 <= found.upper


def test_a_cap_is_a_budget_to_the_optimum_in_each_period():
    values, caps = np.random.default_rng(0).random((4000, 3)), [100, 400, 5000]
    bidders = [Truthful(900, valuation=Cap(cap)) for cap in caps]
    found = bidsim.Market(bidders, FirstPrice(), values, period=2000).run().optimum
    best = sum(bidsim.offline_optimum(part, [100, 400, 900]).upper for part in np.split(values, 2))
    assert 0.997 * best < found.lower <= best < 1.002 * found.upper < 1.004 * best


def test_whole_wins_make_coverage_set_cover():
    valuation = Coverage([[1, 2], [2, 3], [1, 3]])
    data = Recorded(np.full((3, 1), 2), segments=[0, 1, 2])
    run = bidsim.Market([Truthful(valuation=valuation)], FirstPrice(), data).run()
    assert (run.value[0], run.wins[0], run.spend[0]) == (3, 2, 3)


def test_rounding_leaves_no_crumb_to_bid_for():
    market = bidsim.Market([Truthful(valuation=Cap(1))], FirstPrice(), Constant(0.1), rounds=20)
    assert market.run().wins[0] == 10


def test_a_subclass_with_its_own_rule_is_not_taken_for_its_base():
    class Doubled(Cap):
        compiled = False

        def gain(self, segment, amount):
            return 2 * super().gain(segment, amount)

    bidders = [Truthful(valuation=Doubled(5)), Truthful(1e-9)]
    found = bidsim.Market(bidders, FirstPrice(1e9), Constant(), rounds=30).run().optimum
    assert (found.lower, found.upper) == pytest.approx((10, 10), rel=1e-5)


def test_a_long_run_with_a_users_valuation_is_bounded_by_budgets_or_refused(monkeypatch):
    monkeypatch.setattr(oracle, "MAX_BIDS", 10)
    market = bidsim.Market([Truthful(7, valuation=BestOnly())], FirstPrice(), Uniform(), rounds=50)
    run = market.run()
    assert (run.optimum.lower, run.optimum.upper) == (run.liquid_welfare, 7)
    with pytest.raises(bidsim.InputError, match="valuation of your own"):
        market.replace(bidders=[Truthful(valuation=BestOnly())]).run().optimum  # noqa: B018


def test_additive_benchmarks_refuse_valuations():
    run = bidsim.Market([Truthful(valuation=Cap(1))], FirstPrice(), [[1.0]]).run()
    for benchmark in (run.ex_ante_optimum, run.integral_optimum, run.equilibrium):
        with pytest.raises(bidsim.InputError, match="valuation"):
            benchmark()


def test_parameters_that_do_not_fit():
    with pytest.raises(bidsim.InputError, match="audience 'b'"):
        Coverage([["a", "b"]], {"a": 1})
    for valuation in (Concave((1, 2)), Coverage([["a"], ["b"]])):
        with pytest.raises(bidsim.InputError, match="the market has 1 segments"):
            bidsim.Market([Truthful(valuation=valuation)], FirstPrice(), [[1.0]]).run()


def test_the_packaged_scenario_has_a_narrow_bracket():
    run = bidsim.load("submodular").run()
    assert {type(each.valuation) for each in run.market.bidders} == {Cap, Concave, Coverage}
    assert run.compiled
    assert run.optimum.converged
