"""The learned mechanisms in the market, against worked examples and enumeration."""

import itertools
import math

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import integrate, optimize, sparse, stats

from bidsim import Change, Market
from bidsim.agents import Truthful
from bidsim.mechanisms import LearnedReserve, Myerson, PostedPrices, SecondPrice
from bidsim.mechanisms.samples import Discrete, stopping_value, virtual_values
from bidsim.mechanisms.samples.marginals import Continuous
from bidsim.protocol.errors import InputError

UNIFORM = stats.uniform()
IRREGULAR = Discrete([3, 4, 8], [0.6, 0.2, 0.2])
LEARNED = [Myerson, PostedPrices, LearnedReserve]

quick = settings(max_examples=40, derandomize=True, deadline=None)
law = st.lists(st.sampled_from([0, 1, 2, 3, 4, 8, 9, 20]), min_size=1, max_size=6).map(Discrete)
# Bidders often share a law, so that their virtual values tie.
trio = st.lists(st.just(IRREGULAR) | law, min_size=3, max_size=3)
reserves = st.sampled_from([0.0, 0.0, 3.5, (0.0, 4.0, 2.5)])
designs = st.sampled_from(
    [
        (Myerson, {"ties": "first"}),
        (Myerson, {"ties": "random"}),
        (PostedPrices, {"rule": "optimal"}),
        (PostedPrices, {"rule": "single"}),
        (PostedPrices, {"rule": "revenue"}),
        (LearnedReserve, {"method": "perm"}),
        (LearnedReserve, {"method": "monopoly"}),
    ]
)


def hold(mechanism, bids, qualities=None, **options):
    """The clicks, payments and thresholds of each auction and bidder."""
    bids = bids if sparse.issparse(bids) else np.array(bids, float)
    bidders = [Truthful(quality=each) for each in qualities or [1] * bids.shape[1]]
    tables = np.zeros((3, *bids.shape))

    def watch(seen):
        places = seen.rounds.repeat(np.diff(seen.starts)), seen.bidders
        columns = seen.clicks, seen.payments, seen.quotes["threshold"][:, 0]
        for table, column in zip(tables, columns, strict=True):
            table[places] = np.where(seen.values > 0, column, 0)

    Market(bidders, mechanism, bids, **options).run(seed=1).replay(watch, quotes=True)
    return tables


def profiles(laws):
    values = np.array(list(itertools.product(*(each.support for each in laws))))
    return values, np.prod(list(itertools.product(*(each.masses for each in laws))), axis=1)


def enumerated_revenue(mechanism, truth):
    values, chances = profiles(truth)
    return hold(mechanism, values)[1].sum(axis=1) @ chances


def test_ironing_worked_example():
    assert virtual_values(IRREGULAR) == pytest.approx([1.75, 1.75, 8])
    assert Myerson(distributions=IRREGULAR).predicted_revenue == pytest.approx(3)
    auction = Myerson(distributions=IRREGULAR, count=2, ties="first")
    assert auction.predicted_revenue == pytest.approx(4)
    bids = [[3, 4], [8, 3], [3, 8], [2.9, 7.9], [2, 2], [100, 100]]
    assert hold(auction, bids)[1].tolist() == [[3, 0], [3, 0], [0, 8], [0, 3], [0, 0], [8, 0]]


@quick
@given(law)
def test_ironing_is_the_isotonic_regression_of_the_raw_slopes(law):
    raw = -np.diff(np.append(law.support, 0) * law.tails) / law.masses
    assert virtual_values(law) == pytest.approx(
        optimize.isotonic_regression(raw, weights=law.masses).x
    )


@pytest.mark.parametrize("n", [1, 2, 3, 4, 5])
def test_uniform_bidders(n):
    optimum = (n - 1 + 2**-n) / (n + 1)
    known = Myerson(distributions=UNIFORM, count=n)
    assert known.ladders[0].prices[0] == 0.5
    assert known.expected_revenue(UNIFORM) == pytest.approx(optimum, abs=1e-6)
    grid = Myerson(distributions=Discrete(np.arange(1000) / 1000), count=n)
    assert grid.predicted_revenue == pytest.approx(optimum, abs=1e-5)
    second_price = LearnedReserve(distributions=UNIFORM, count=n)
    assert second_price.reserve == pytest.approx(0.5, abs=1e-3)
    assert second_price.predicted_revenue == pytest.approx(optimum, abs=1e-6)


@pytest.mark.parametrize("cls", [Myerson, LearnedReserve])
def test_one_uniform_bidder_facing_a_price(cls):
    assert cls.from_samples([0.3]).expected_revenue(UNIFORM) == pytest.approx(0.3 * 0.7)


@quick
@given(designs, trio, reserves, st.sampled_from([[1, 1, 1], [0.5, 2, 1]]), st.integers(0, 2))
def test_truthful_and_individually_rational_with_true_quotes(design, laws, reserve, qualities, i):
    mechanism = design[0](distributions=laws, reserve=reserve, **design[1])
    rng, amounts = np.random.default_rng(i), [0, 0.5, 1, 2, 3, 3.5, 4, 8, 9, 12, 20, 50]
    values, outside = rng.choice(amounts, (300, 3)), rng.choice([0, 0, 0, 2, 3.7, 8], 300)
    clicks, payments, thresholds = hold(mechanism, values, qualities, competing_bids=outside)
    utility, won = clicks * values - payments, clicks > 0
    assert (utility >= 0).all()
    assert payments[won] == pytest.approx(clicks[won] * thresholds[won])
    assert (payments >= clicks * np.array(reserve) - 1e-9).all()
    assert (payments >= won * outside[:, None] - 1e-9).all()

    # One seed draws the same priorities, so no lie pays even with hindsight of the draw.
    lies = values.copy()
    lies[:, i] = rng.choice(amounts[1:], 300)
    clicks, payments, _ = hold(mechanism, lies, qualities, competing_bids=outside)
    assert ((clicks * values - payments)[:, i] <= utility[:, i] + 1e-9).all()
    clear = (values[:, i] > 0) & ~np.isclose(lies[:, i], thresholds[:, i])
    assert np.array_equal((clicks[:, i] > 0)[clear], (lies[:, i] > thresholds[:, i])[clear])


@settings(quick, max_examples=80)
@given(designs, trio, trio, reserves)
def test_exact_revenue_agrees_with_enumeration(design, laws, truth, reserve):
    mechanism = design[0](distributions=laws, reserve=reserve, **design[1] | {"ties": "first"})
    assert mechanism.expected_revenue(truth) == pytest.approx(enumerated_revenue(mechanism, truth))


@quick
@given(trio, trio)
def test_revenue_under_random_ties_is_the_mean_over_all_orders(laws, truth):
    def in_order(order):
        auction = Myerson(distributions=[laws[i] for i in order], ties="first")
        return auction.expected_revenue([truth[i] for i in order])

    mean = np.mean([in_order(order) for order in itertools.permutations(range(3))])
    assert Myerson(distributions=laws).expected_revenue(truth) == pytest.approx(mean)


@quick
@given(trio, st.sampled_from(["first", "random"]))
def test_myerson_earns_the_highest_virtual_value_and_beats_the_others(laws, ties):
    highest = np.max(list(itertools.product(*map(virtual_values, laws))), axis=1)
    optimum = np.maximum(highest, 0) @ profiles(laws)[1]
    assert Myerson(distributions=laws, ties=ties).predicted_revenue == pytest.approx(optimum)
    assert LearnedReserve(distributions=laws).predicted_revenue <= optimum + 1e-9
    assert PostedPrices(distributions=laws, rule="revenue").predicted_revenue <= optimum + 1e-9


def test_myerson_ranks_by_quality_times_virtual_value():
    auction = Myerson(distributions=IRREGULAR, count=2)
    # 5 × 1.75 beats 8, and 4 × 1.75 does not.
    assert hold(auction, [[3, 8]], [5, 1])[1].tolist() == [[15, 0]]
    assert hold(auction, [[3, 8]], [4, 1])[1].tolist() == [[0, 8]]


def test_every_order_of_priority_is_equally_likely():
    # With all ironed together the first in priority wins at 3, and the second is quoted 8. When the
    # first abstains, under the same draws, the second wins.
    auction, bids = Myerson(distributions=IRREGULAR, count=4), np.tile([3, 4, 3, 4.5], (12_000, 1))
    first = hold(auction, bids)[0].argmax(axis=1)
    bids[np.arange(len(bids)), first] = 0
    second = hold(auction, bids)[0].argmax(axis=1)
    counts = np.unique(4 * first + second, return_counts=True)[1]
    assert len(counts) == 12
    assert stats.chisquare(counts).pvalue > 0.001


@pytest.mark.parametrize("cls", LEARNED)
def test_sparse_and_dense_agree(cls):
    rng = np.random.default_rng(4)
    samples, bids = rng.integers(0, 4, (2, 400, 5)) * np.arange(1.0, 6)
    dense, packed = cls(samples), cls(sparse.csr_array(samples))
    assert np.array_equal(hold(dense, bids), hold(packed, sparse.csr_array(bids)))


@pytest.mark.parametrize("cls", LEARNED)
def test_simulated_revenue_agrees_with_the_exact_formula(cls):
    rng, truth = np.random.default_rng(5), [stats.expon(), stats.uniform(0, 3), stats.lognorm(0.5)]
    mechanism = cls(rng.integers(1, 8, (12, 3)) / 3, click_rates=[0.5])
    values = np.column_stack([each.rvs(200_000, random_state=rng) for each in truth])
    revenues = hold(mechanism, values)[1].sum(axis=1)
    assert abs(revenues.mean() - mechanism.expected_revenue(truth)) < 4 * stats.sem(revenues)


@pytest.mark.parametrize("dominated", [False, True])
def test_learned_from_100_000_samples_is_within_half_a_percent(dominated):
    rng = np.random.default_rng(6)
    auction = Myerson.from_samples(rng.random((100_000, 2)), dominated=dominated)
    assert 0.995 * 5 / 12 < auction.expected_revenue(UNIFORM) <= 5 / 12
    run = Market([Truthful(), Truthful()], auction, rng.random((1_000_000, 2))).run(seed=1)
    assert run.revenue / 1e6 == pytest.approx(5 / 12, rel=0.005)  # 8 standard errors


def test_erm_fits_accidental_correlation_and_perm_does_not():
    rows = [[1, 2], [2, 1]]
    assert LearnedReserve(rows, method="erm").predicted_revenue == pytest.approx(2)
    assert LearnedReserve(rows, method="perm").predicted_revenue == pytest.approx(1.5)


@pytest.mark.parametrize("method", ["erm", "perm", "monopoly"])
@pytest.mark.parametrize("rows", [7, 30_000])
def test_one_bidders_reserve_maximises_price_times_tail(method, rows):
    samples = np.sort(np.random.default_rng(rows).lognormal(size=rows))
    best = samples[np.argmax(samples * np.arange(rows, 0, -1))]
    assert np.ravel(LearnedReserve(samples, method=method).reserve) == [best]


@pytest.mark.parametrize("store", [np.array, sparse.csr_array])
@pytest.mark.parametrize("seed", range(4))
def test_learned_reserves_agree_with_trying_them_all(seed, store, monkeypatch):
    monkeypatch.setattr("bidsim.mechanisms.samples.reserves._COARSE", 24)  # so that it narrows
    rng = np.random.default_rng(seed)
    samples = rng.lognormal(size=(25, 3)) * (rng.random((25, 3)) < 0.8)
    for method, rows in ("erm", samples), ("perm", list(itertools.product(*samples.T))):
        second, top = np.sort(rows)[:, -2:].T
        best = max(np.mean((top >= r) * np.maximum(second, r)) for r in samples.ravel())
        assert LearnedReserve(store(samples), method=method).predicted_revenue == pytest.approx(
            best
        )


def test_bidders_with_few_points_each_get_the_reserve_that_earns_most():
    rng = np.random.default_rng(2)
    samples = rng.lognormal(size=(6, 12)) * (rng.random((6, 12)) < 0.3)
    learned = LearnedReserve(samples)
    tried = [learned.revenue_per_click(learned.marginals, np.full(12, r)) for r in samples.flat]
    assert learned.reserve == samples.flat[np.argmax(tried)] > 0


@pytest.mark.parametrize("n", [15, 400])
def test_many_bidders_who_are_alike_get_their_monopoly_price(n):
    # Among 400 it would never bind, so the revenue cannot tell it from other reserves.
    samples = stats.expon(scale=3).ppf(np.arange(1000) / 1000)
    learned = LearnedReserve(np.tile(samples[:, None], n))
    assert learned.reserve == pytest.approx(3, rel=0.03)  # the samples are a grid
    below = np.arange(1, 1000) / 1000
    second_above = 1 - below**n - n * below ** (n - 1) * (1 - below)
    assert learned.revenue_per_click(learned.marginals, np.zeros(n)) == pytest.approx(
        second_above @ np.diff(samples), rel=1e-12
    )


@pytest.mark.parametrize("ties", ["first", "random"])
@pytest.mark.parametrize("n", [30, 3000])
def test_myersons_revenue_is_the_highest_virtual_value_however_many_tie(n, ties):
    # The virtual values are 2 − 3 × 0.001 / 0.999 and 5.
    laws = [Discrete([2, 5], [0.999, 0.001]) for _ in range(n)]
    expected = 5 - (3 + 3 / 999) * 0.999**n
    assert Myerson(distributions=laws, ties=ties).predicted_revenue == pytest.approx(expected, 1e-9)
    shared = Myerson(distributions=laws[0], count=n, ties=ties)
    assert shared.predicted_revenue == pytest.approx(expected, 1e-9)


def second_price(truth, reserves=0.0):
    """Its expected revenue. Bidders whose one sample is zero learn no reserve of their own."""
    auction = LearnedReserve(np.zeros((1, len(truth))), method="monopoly", reserve=reserves)
    return auction.expected_revenue(truth)


def test_many_different_heavy_tails_are_each_read_at_few_points(monkeypatch):
    """The highest of Fréchet values is Fréchet, and Σ (highest but for i) has the second once."""
    shape, scales, sizes = 1.5, np.linspace(1, 3, 100), []
    powers, above = scales**shape, Continuous.above
    but_one = (powers.sum() - powers) ** (1 / shape)
    second = (but_one.sum() - 99 * powers.sum() ** (1 / shape)) * math.gamma(1 - 1 / shape)
    monkeypatch.setattr(Continuous, "above", lambda m, x: sizes.append(np.size(x)) or above(m, x))
    truth = [stats.invweibull(shape, scale=scale) for scale in scales]
    assert second_price(truth) == pytest.approx(second, rel=1e-11)
    assert sum(sizes) < 100 * 20_000  # a cell for each one's knots would be 100 × 600,000


@pytest.mark.parametrize("cells", [2, 512])
def test_second_price_revenue_across_kinks_atoms_and_reserves(cells, monkeypatch):
    monkeypatch.setattr("bidsim.mechanisms.samples.marginals._FIRST_CELLS", cells)
    rng = np.random.default_rng(0)
    peaks, tops, floors = rng.random(12), 1 + rng.random(12), rng.random(13)
    modes = peaks * tops

    def price_above(x):
        at = np.maximum(x, floors)
        rising, falling = at[:12] ** 2 / modes, np.maximum(tops - at[:12], 0) ** 2 / (tops - modes)
        under = np.where(at[:12] < modes, rising / tops, 1 - falling / tops)
        under = np.append(under, np.mean(at[12] >= np.array([0.5, 1.25])))
        alone = [(1 - under[i]) * np.delete(under, i).prod() for i in np.flatnonzero(floors <= x)]
        return 1 - under.prod() - sum(alone)

    kinks = [*modes, *tops, *floors, 0.5, 1.25]
    exact = integrate.quad(price_above, 0, 2, points=kinks, limit=200)[0]
    truth = [stats.triang(peak, scale=top) for peak, top in zip(peaks, tops, strict=True)]
    revenue = second_price([*truth, Discrete([0.5, 1.25])], floors.tolist())
    assert revenue == pytest.approx(exact, rel=1e-11)


def test_a_given_reserve_is_a_floor_that_copies_do_not_raise():
    learned = LearnedReserve([[5, 5]], reserve=2)
    assert learned.reserve == 5
    assert learned.replace(samples=[[3, 3]]).reserve == 3
    assert learned.replace(samples=[[1, 1]]).reserve == 2


def test_posted_prices_for_uniform_bidders():
    def prices(rule):
        return PostedPrices(distributions=UNIFORM, count=3, rule=rule).prices

    assert prices("optimal") == pytest.approx([0.625, 0.5, 0])
    assert prices("single") == pytest.approx([3 / 8] * 3)
    assert prices("revenue") == pytest.approx([0.6953125, 0.625, 0.5], abs=2e-4)  # (1 + R) / 2


@quick
@given(trio)
def test_posted_prices_solve_the_prophet_problem_for_quality_times_value(laws):
    (values, chances), qualities = profiles(laws), [0.5, 3, 1]
    clicks = hold(PostedPrices(distributions=laws), values, qualities)[0]
    prizes = [each.scaled(quality) for each, quality in zip(laws, qualities, strict=True)]
    rules = itertools.product(*([*each.support, math.inf] for each in prizes))
    best = max(stopping_value(rule, prizes) for rule in rules)
    assert (clicks * values).sum(axis=1) @ chances == pytest.approx(best)


def test_constant_samples_give_that_price():
    for mechanism in Myerson(np.full((9, 2), 3)), LearnedReserve(np.full((9, 2), 3)):
        assert hold(mechanism, [[3, 0], [2, 2.5], [1, 7]])[1].tolist() == [[3, 0], [0, 0], [0, 3]]
    assert hold(PostedPrices(np.full((9, 2), 3)), [[3, 3]])[1].tolist() == [[3, 0]]


@pytest.mark.parametrize("cls", LEARNED)
def test_samples_that_promise_nothing_predict_nothing(cls):
    for mechanism in cls(np.zeros((9, 2))), cls(np.ones((9, 2)), dominated=True):
        assert mechanism.predicted_revenue == 0
        assert hold(mechanism, [[1, 0]])[1].sum() == 0


def test_a_bidder_without_bids_is_priced_like_the_others():
    assert hold(Myerson([[3, 0], [3, 0]]), [[0, 5], [0, 2]])[1].tolist() == [[0, 3], [0, 0]]


@pytest.mark.parametrize("cls", LEARNED)
@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({}, "give either samples or distributions"),
        ({"samples": [[1]], "distributions": UNIFORM}, "give either"),
        ({"samples": []}, "samples is empty"),
        ({"samples": np.empty((0, 2))}, "samples is empty"),
        ({"samples": [[1, 2], [3, -1]]}, "-1.0 in row 1, column 1"),
        ({"samples": [[math.nan, 2], [3, 1]]}, "nan in row 0, column 0"),
        ({"samples": sparse.csr_array([[0, 2], [math.inf, 0]])}, "inf in row 1, column 0"),
        ({"samples": [[1, 2], [3]]}, "rows of equal length"),
        ({"samples": [["a", "b"]]}, "must be numbers"),
        ({"samples": np.ones((2, 2, 2))}, "rows by columns"),
        ({"samples": "bids.csv"}, "path = "),
        ({"samples": [[1, 2, 3]]}, "2 bidders, but .* designed for 3; give one column"),
        ({"samples": [1, 2]}, "set count = 2"),
        ({"samples": [[1, 2]], "count": 3}, "3 bidders"),
        ({"samples": [[1, 2]], "reserve": [1, 2, 3]}, "reserve lists 3"),
        ({"samples": [[1, 2]], "click_rates": [1, 0.5]}, "one slot"),
        ({"distributions": [UNIFORM] * 2, "dominated": True}, "dominated is for samples"),
    ],
)
def test_bad_input_is_refused_before_the_run(cls, parameters, message):
    with pytest.raises(InputError, match=message):
        Market([Truthful(), Truthful()], cls(**parameters), [[1, 2]])


def test_erm_needs_joint_samples():
    with pytest.raises(InputError, match="needs plain samples"):
        LearnedReserve(distributions=UNIFORM, method="erm")


@pytest.mark.parametrize(
    ("cls", "options"),
    [(Myerson, {}), (PostedPrices, {"rule": "revenue"}), (LearnedReserve, {"method": "monopoly"})],
)
def test_named_columns_go_to_the_bidders_of_those_names(cls, options):
    # Each is asked her own past bid. By position, a would pay 2 twice and b nothing.
    bidders, values = [Truthful(name="a"), Truthful(name="b")], [[5, 0], [0, 2], [3, 0]]
    framed = cls.from_samples(pd.DataFrame({"b": [2.0], "a": [5.0]}), **options)
    named = cls.from_samples(sparse.csr_array([[2, 5]]), names=["b", "a"], **options)
    for mechanism in framed, named, framed.replace(reserve=(0, 1)):
        market = Market(bidders, mechanism, values)
        assert market.run().spend.tolist() == [5, 2]
        turned = market.replace(bidders=bidders[::-1], values=np.fliplr(values))
        assert [law.support[0] for law in turned.mechanism.marginals] == [2, 5]
        changed = Market(bidders, SecondPrice(), values, events=[Change(0, mechanism=mechanism)])
        assert changed.run().spend.tolist() == [5, 2]


def test_columns_that_name_nobody_go_by_position_and_half_a_match_is_refused():
    samples, values = pd.DataFrame({"b": [2.0], "a": [5.0]}), [[3, 0], [0, 5]]
    assert Market([Truthful()] * 2, Myerson(samples), values).run().spend.tolist() == [2, 5]
    pair = [Truthful(name="c"), Truthful(name="b")]
    assert Market(pair, Myerson(samples[["b"]], count=2), values).run().spend.tolist() == [2, 2]
    with pytest.raises(InputError, match="'c' has none"):
        Market(pair, Myerson(samples), values)
    with pytest.raises(InputError, match="3 names for 2 columns"):
        Myerson([[1, 2]], names=["a", "b", "c"])
