import itertools
import os
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import sparse
from scipy.optimize import linprog

from bidsim import Market, RandomTargeting, offline_optimum
from bidsim.agents import BGPacing
from bidsim.market.metrics import hindsight
from bidsim.market.metrics.optimum import Optimum, solve, solve_each, solve_first_price
from bidsim.market.metrics.optimum.fractional import (
    annealing,
    guessing,
    interior,
    iterative,
    newton,
    search,
    smoothing,
)
from bidsim.market.metrics.optimum.fractional import auctions as streams
from bidsim.market.metrics.optimum.fractional.screening import Shortlist, covers, screen
from bidsim.market.values import LogNormal, Uniform
from bidsim.mechanisms import GSP
from bidsim.protocol.errors import InputError

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

ONE_SLOT = np.ones(1)


def highs(blocks, budgets):
    """The optimum of the LP with a variable for each auction, bidder and slot."""
    gains, limits = [], []
    for values, rates in blocks:
        bids, slots = sparse.coo_array(values), len(rates)
        each = np.arange(bids.nnz)
        gain = sparse.coo_array((bids.data, (bids.col, each)), (len(budgets), bids.nnz))
        auction = sparse.coo_array((np.ones(bids.nnz), (bids.row, each)), (bids.shape[0], bids.nnz))
        gains.append(sparse.kron([rates], gain))
        one_bidder_a_slot = sparse.kron(sparse.eye_array(slots), auction)
        one_slot_a_bidder = sparse.kron(np.ones((1, slots)), sparse.eye_array(bids.nnz))
        limits.append(sparse.vstack([one_bidder_a_slot, one_slot_a_bidder]))
    gain, limit, n = sparse.hstack(gains), sparse.block_diag(limits), len(budgets)
    result = linprog(
        np.append(-np.ones(n), np.zeros(gain.shape[1])),
        sparse.block_array([[sparse.eye_array(n), -gain], [None, limit]]),
        np.append(np.zeros(n), np.ones(limit.shape[0])),
        bounds=[(0, budget) for budget in budgets] + [(0, None)] * gain.shape[1],
        method="highs-ipm",
    )
    return -result.fun


def dual_bound(values, budgets, rates, multipliers):
    bids = -np.sort(-values * multipliers, axis=1)[:, : len(rates)]
    below = multipliers < 1
    return (bids * rates[: bids.shape[1]]).sum() + ((1 - multipliers[below]) * budgets[below]).sum()


def assert_brackets(optimum, truth, slack=1e-8):
    assert optimum.converged
    assert optimum.upper - optimum.lower <= 1e-6 * optimum.upper
    assert optimum.lower <= truth * (1 + slack)
    assert optimum.upper >= truth * (1 - slack)


def market(kind, rounds, bidders, seed=0):
    rng = np.random.default_rng(seed)
    shape = rounds, bidders
    values = rng.random(shape) * rng.uniform(0.5, 1, bidders)
    if kind == "sparse":
        values *= rng.random(shape) < 0.25
    elif kind == "heavy-tailed":
        values = rng.lognormal(0, 2.5, shape) * (rng.random(shape) < 0.6)
    elif kind == "all ties":
        values = np.ones(shape)
    elif kind == "few values":
        values = rng.integers(0, 4, shape) * 1.0
    elif kind == "uneven bidders":
        values *= rng.lognormal(0, 3, bidders)
    elif kind == "flights":
        values *= abs(np.arange(rounds)[:, None] - rng.integers(0, rounds, bidders)) < rounds / 4
    budgets = np.geomspace(0.1, 4, bidders) * values.max(axis=1).sum() / bidders
    if kind == "fillable":
        budgets *= 0.4
    elif kind == "partly fillable":
        values[: rounds // 2, : bidders // 2] = values[rounds // 2 :, bidders // 2 :] = 0
    elif kind == "unlimited":
        budgets[[1, -1]], budgets[2] = np.inf, 0
    return values, budgets


KINDS = ["dense", "sparse", "heavy-tailed", "all ties", "few values", "uneven bidders", "flights"]
KINDS += ["fillable", "partly fillable", "unlimited"]


@pytest.mark.parametrize("rates", [[1.0], [1.0, 0.6, 0.6, 0.2]], ids=["one slot", "four slots"])
@pytest.mark.parametrize("kind", KINDS)
def test_bracket_contains_highs_answer(kind, rates, monkeypatch):
    values, budgets = market(kind, 600 // len(rates), 8)
    truth = highs([(values, rates)], budgets)
    assert_brackets(offline_optimum(values, budgets, rates), truth)
    monkeypatch.setattr(search, "_FEW_CANDIDATES", 50)  # so that it anneals and screens
    assert_brackets(offline_optimum(values, budgets, rates), truth)
    monkeypatch.setattr(guessing, "_FEW_ROUNDS", 100)  # and samples, and makes shortlists
    monkeypatch.setattr(guessing, "_FEW_VALUES", 0)
    monkeypatch.setattr(guessing, "sample_candidates", lambda *_: 0)
    assert_brackets(offline_optimum(sparse.csr_array(values), budgets, rates), truth)
    monkeypatch.setattr(interior, "_DIRECT_BIDDERS", 0)
    assert_brackets(offline_optimum(values, budgets, rates), truth)


@pytest.mark.parametrize("kind", KINDS)
def test_multipliers_certify_the_upper_bound_of_a_large_market(kind):
    values, budgets = market(kind, 12_000, 12, seed=1)
    rates = np.array([1, 0.5])
    optimum = offline_optimum(values, budgets, rates)
    assert optimum.converged
    assert ((optimum.multipliers >= 0) & (optimum.multipliers <= 1)).all()
    bound = dual_bound(values, budgets, rates, optimum.multipliers)
    assert bound <= optimum.upper <= bound * (1 + 1e-10)


@pytest.mark.parametrize("tightness", [0.1, 1, 10])
@pytest.mark.parametrize("rates", [[1.0], [1.0, 0.6, 0.3]], ids=["one slot", "three slots"])
@pytest.mark.parametrize("kind", KINDS)
def test_far_more_bidders_than_auctions(kind, rates, tightness):
    values, budgets = market(kind, 30, 1200)
    optimum = offline_optimum(values, budgets * tightness, rates)
    assert optimum.converged
    bound = dual_bound(values, budgets * tightness, np.array(rates), optimum.multipliers)
    assert optimum.lower <= bound <= optimum.upper


@pytest.mark.parametrize("tightness", [0.3, 1, 3], ids=["tight", "even", "slack"])
def test_targeted_campaigns_agree_with_highs(tightness, monkeypatch):
    """Some multipliers are 0, some are 1, and groups of the others lie far apart."""
    rng = np.random.default_rng(3)
    segments = np.array([rng.permutation(60) < 6 for _ in range(20)])
    values = segments[rng.integers(20, size=400)] * rng.lognormal(0, 0.6, (400, 60))
    budgets, rates = tightness * rng.lognormal(2.3, 1, 60), [1, 0.6, 0.3]
    monkeypatch.setattr(interior, "_DIRECT_BIDDERS", 0)
    optimum = offline_optimum(sparse.csr_array(values), budgets, rates)
    assert_brackets(optimum, highs([(values, rates)], budgets))


def keywords(bidders, rounds):
    """Segments of very uneven traffic, so that groups of multipliers lie far apart."""
    rng = np.random.default_rng(0)
    segments = sparse.csr_array([rng.permutation(bidders) < 8 for _ in range(bidders // 3)])
    traffic = 1 / np.arange(1, bidders // 3 + 1)
    values = segments[rng.choice(bidders // 3, rounds, p=traffic / traffic.sum())].astype(float)
    values.data = rng.lognormal(0, 0.6, values.nnz)
    return values, rng.lognormal(0.5, 1, bidders) * rounds / bidders


def test_holding_numbers_back_keeps_shares_whole_and_one_price_a_contest(monkeypatch):
    advance, held = newton.advance, []

    def checked(lp, state, primal_length, dual_length):
        held.append((state.dual + min(0.95 * dual_length, 1) * state.dual_step <= 0).any())
        advance(lp, state, primal_length, dual_length)
        shares, short = state.primal[: len(lp.values)], state.dual[: len(lp.values)]
        caps, multipliers = len(shares) + np.arange(len(lp.capped)), state.dual[-len(lp.target) :]
        assert min(state.primal.min(), state.dual.min()) > 0
        assert np.bincount(lp.contest_of, shares) == pytest.approx(lp.places)
        assert shares[lp.capped] + state.primal[caps] == pytest.approx(1)
        prices = multipliers[lp.bidders] * lp.values + short
        prices[lp.capped] -= state.dual[caps]
        assert prices == pytest.approx(prices[lp.starts[:-1]][lp.contest_of])

    monkeypatch.setattr(newton, "advance", checked)
    monkeypatch.setattr(interior, "_DIRECT_BIDDERS", 0)
    values, budgets = keywords(150, 300)
    rates = [1, 0.6, 0.3]
    assert_brackets(offline_optimum(values, budgets, rates), highs([(values, rates)], budgets))
    assert any(held)


def test_many_bidders_take_fewer_steps_if_some_are_held_back(monkeypatch):
    linearise, steps = newton.linearise, []
    monkeypatch.setattr(newton, "linearise", lambda *at: steps.append(1) or linearise(*at))
    optimum = offline_optimum(*keywords(3000, 60_000), [1, 0.6])
    fewer = len(steps)
    monkeypatch.setattr(interior, "_HELD_BACK", 0)
    assert_brackets(optimum, offline_optimum(*keywords(3000, 60_000), [1, 0.6]).upper, 1e-6)
    assert fewer < 0.7 * (len(steps) - fewer)


@pytest.mark.parametrize("seed", [0, 2, 5])
def test_a_guess_is_not_left_far_from_balance(seed, monkeypatch):
    """One segment has a third of the traffic, and budgets are about what each bidder can win."""
    rng, traffic = np.random.default_rng(seed), np.arange(1, 126) ** -1.3
    traffic /= traffic.sum()
    targets = np.array([rng.permutation(125) < 3 for _ in range(500)]).T
    weights = sparse.csr_array(targets * rng.lognormal(0, 0.5, targets.shape))
    values = weights[rng.choice(125, 12_000, p=traffic)]
    values.data *= rng.lognormal(0, 0.5, values.nnz)
    auctions = 12_000 * (traffic / np.maximum(targets.sum(axis=1), 1)) @ targets
    budgets, contested = 2 * auctions * rng.lognormal(0, 0.8, 500), []
    share_out = search.share_out
    monkeypatch.setattr(
        search, "share_out", lambda *at: contested.append(len(at[0].values)) or share_out(*at)
    )
    assert offline_optimum(values, budgets, [1, 0.6, 0.3]).converged
    assert sum(contested) < values.nnz / 4


def count_solves(monkeypatch, budgets, **terms):
    """How many times the optimum of a market of pacers shares out its contests."""
    solves, share_out = [], search.share_out
    pacers = [BGPacing(budget_per_round=rate / len(budgets)) for rate in budgets]
    with monkeypatch.context() as patch:
        patch.setattr(search, "share_out", lambda *at: solves.append(1) or share_out(*at))
        assert Market(pacers, GSP([1]), LogNormal(), **terms).run().optimum.converged
    return len(solves)


def test_groups_who_mostly_meet_each_other_seldom_need_another_solve(monkeypatch):
    targeting = RandomTargeting(segments=200, per_segment=10, skew=0.8)
    budgets = np.random.default_rng(0).lognormal(1.2, 1, (4, 600))
    solves = [count_solves(monkeypatch, b, rounds=300_000, targeting=targeting) for b in budgets]
    assert sum(solves) <= 6


def test_a_long_stream_does_not_repeat_a_solve_on_its_shortlist(monkeypatch):
    """The least of these budgets buy too little to show in a sample."""
    budgets = np.random.default_rng(0).lognormal(1.5, 1.5, 300)
    assert count_solves(monkeypatch, budgets, rounds=30_000) <= 3


def test_a_few_bidders_who_are_far_off_do_not_prolong_the_guess(monkeypatch):
    """Nearly all of these budgets can be filled."""
    budgets, passes = np.random.default_rng(0).lognormal(0, 1, 2000) * 25, []
    market = Market(
        list(map(BGPacing, budgets)),
        GSP([1, 0.6, 0.35, 0.2]),
        LogNormal(-0.5, 0.6),
        rounds=213_000,
        period=71_000,
        targeting=RandomTargeting(segments=500, per_segment=12),
    )
    monkeypatch.setattr(annealing, "share", lambda *at: passes.append(1) or smoothing.share(*at))
    assert market.run().optimum.converged
    assert len(passes) < 3 * 20


@pytest.mark.parametrize("kind", ["dense", "sparse", "partly fillable", "unlimited"])
def test_a_wrong_guess_is_corrected(kind, monkeypatch):
    values, budgets = market(kind, 700, 8)
    multipliers = np.where(np.isinf(budgets), 1, np.linspace(1, 0.3, 8)) * (budgets > 0)
    wrong = guessing.Guess(multipliers, np.full((2, 8), 1e-3) * (multipliers < 1), 1.0)
    monkeypatch.setattr(guessing, "anneal", lambda *_: wrong)
    assert_brackets(offline_optimum(values, budgets), highs([(values, [1.0])], budgets))


@given(
    arrays(float, st.integers(1, 9), elements=st.sampled_from([0, 0.1, 0.9, 0.99, 1, 1.2, 30])),
    st.sampled_from([[1.0], [0.5, 0.5], [1, 0.6, 0.35, 0.2], [1, 0.9, 0.8, 0.3, 0.2, 0.1]]),
    st.sampled_from([1e-4, 0.1, 1.0, 50.0]),
)
@example(np.array([1, 0.99, 0.99, 0.1]), [1, 0.6, 0.35, 0.2], 1.0)
@example(np.array([30, 1.2, 1, 1, 1, 1]), [0.5, 0.5], 1.0)
@example(np.array([1, 1, 0.99, 0.99]), [1, 0.6, 0.35, 0.2], 0.1)
def test_smoothed_shares_are_a_lottery_over_rankings(bids, rates, temperature):
    """By Rado's theorem they are if no k bidders get more clicks than the k best slots have."""
    auction = streams.AuctionStream.of(lambda: [(np.sign(bids)[None], np.array(rates))])
    shares, _ = smoothing.share(auction, bids, temperature, smoothing.Pools.allocate(9))
    best = np.append(rates, np.zeros(9))[: len(bids)]
    tied = bids[:, None] == bids
    assert abs(shares.won[:, None] - shares.won)[tied].max() < 1e-3
    assert shares.won.min() >= -1e-9
    assert (np.cumsum(-np.sort(-shares.won)) <= np.cumsum(best) + 1e-9).all()
    assert shares.won @ bids >= (best @ -np.sort(-bids)) / (1 + temperature) - 1e-9


def test_the_number_of_blas_threads_changes_no_digit():
    """BLAS splits sums of more than 10,000 terms between threads."""
    script = """
import numpy as np
from scipy import sparse
from bidsim import offline_optimum

rng = np.random.default_rng(0)
for rounds, bidders, eligible in [(6000, 12_000, 5), (3000, 300, 30)]:
    bids = rng.integers([rounds, bidders], size=(rounds * eligible, 2)).T
    values = sparse.csr_array((rng.random(rounds * eligible), bids), (rounds, bidders))
    optimum = offline_optimum(values, rng.random(bidders) * 2 * rounds / bidders)
    print(optimum.lower.hex(), optimum.upper.hex(), optimum.multipliers.tobytes().hex())
"""
    names = "OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"
    one, four = (
        subprocess.check_output(
            [sys.executable, "-c", script], env=os.environ | dict.fromkeys(names, threads)
        )
        for threads in ("1", "4")
    )
    assert one == four


def test_crowded_auctions_agree_with_highs():
    values, budgets = market("heavy-tailed", 8, 900)
    assert_brackets(offline_optimum(values, budgets), highs([(values, [1.0])], budgets))


@given(st.data())
def test_small_markets_agree_with_highs(data):
    shape = data.draw(st.tuples(st.integers(1, 8), st.integers(1, 5)))
    values = data.draw(arrays(float, shape, elements=st.sampled_from([0, 0.01, 0.3, 1, 1.5, 40])))
    amounts = st.sampled_from([0, 0.02, 0.5, 1, 3, 100, np.inf])
    budgets = data.draw(arrays(float, shape[1], elements=amounts))
    rates = data.draw(st.sampled_from([[1.0], [0.5], [1.0, 1.0], [1.0, 0.7, 0.1]]))
    assert_brackets(offline_optimum(values, budgets, rates), highs([(values, rates)], budgets))


@pytest.mark.parametrize(
    ("values", "budgets", "rates", "truth"),
    [
        (np.tile([1, 1 / 8], (1024, 1)), [128, 128], [1], 240),
        ([[3.0], [4.0]], [5], [1], 5),
        ([[3.0], [4.0]], [np.inf], [1, 0.5], 7),
        ([[10.0] * 10], [1] * 10, [1], 10),
        ([[4.0, 2.0]], [np.inf, np.inf], [1, 0.5, 0.25], 5),
        (np.zeros((3, 2)), [1, np.inf], [1], 0),
        (np.ones((3, 2)), [0, 0], [1], 0),
    ],
)
def test_worked_cases(values, budgets, rates, truth):
    assert_brackets(offline_optimum(values, budgets, rates), truth, slack=0)


def test_only_proportional_auctions_are_merged():
    """Ratios of round numbers differ in few bits, so their hashes are the likeliest to agree."""
    values = np.array([[a, b] for a in (1, 2, 3, 4) for b in (1, 2, 3, 4, 6, 8)], float)
    for pair in itertools.combinations(values, 2):
        auctions = streams.AuctionStream.of(lambda pair=pair: [(np.array(pair), ONE_SLOT)])
        contests, _ = next(screen(auctions, np.array([[[0.0, 0], [1, 1]]]), np.zeros(2), 9))
        (a, b), (c, d) = pair
        assert len(contests.places) == (1 if a * d == b * c else 2)


def test_repeated_auctions_with_several_slots_are_merged_and_solved_without_a_guess(monkeypatch):
    monkeypatch.setattr(search, "Guesser", None)
    keywords, rates = np.random.default_rng(0).lognormal(size=(5, 6)), np.array([1, 0.6, 0.3])
    values, budgets = np.tile(keywords, (4000, 1)), np.geomspace(500, 50_000, 6)
    auctions = streams.AuctionStream.of(lambda: [(values, rates)])
    anywhere = np.array([[np.zeros(6), np.ones(6)]])
    contests, _ = next(screen(auctions, anywhere, np.zeros(6), 10**6))
    assert len(contests.places) == len(keywords) * len(rates)
    truth = highs([(4000 * keywords, rates)], budgets)
    assert_brackets(offline_optimum(values, budgets, rates), truth)


def test_thousands_of_keywords_are_merged_whole_and_solved_in_few_iterations(monkeypatch):
    rng, n, rates = np.random.default_rng(0), 9000, np.array([1, 0.6, 0.3])
    bidders = (rng.integers(n // 5, size=(n, 5)) * 5 + np.arange(5)).ravel()
    keywords = sparse.csr_array((rng.lognormal(size=5 * n), (np.arange(n).repeat(5), bidders)))
    traffic = 1 / np.arange(1, n + 1)
    searched = rng.choice(n, 400_000, p=traffic / traffic.sum())
    values, solves, products = keywords[searched], [], []
    budgets = values.sum(axis=0) * rng.lognormal(-1, 0.7, n)
    share_out, product = search.share_out, iterative._add_product
    monkeypatch.setattr(search, "Guesser", None)
    monkeypatch.setattr(search, "share_out", lambda *at: solves.append(at[0]) or share_out(*at))
    monkeypatch.setattr(iterative, "_add_product", lambda *at: products.append(1) or product(*at))
    optimum = offline_optimum(values, budgets, rates)
    assert optimum.converged
    assert len(solves[0].places) <= 1.001 * len(np.unique(searched)) * len(rates)
    assert len(products) < 1200


def test_no_auctions_are_worth_nothing():
    assert_brackets(solve(list, np.array([1, np.inf])), 0)


def test_slots_may_change_between_blocks(monkeypatch):
    monkeypatch.setattr(search, "_FEW_CANDIDATES", 50)
    values, budgets = market("sparse", 600, 7)
    blocks = [
        (values[:200], np.array([1, 0.5, 0.2])),
        (sparse.csr_array(values[200:450]), np.array([0.7])),
        (values[450:], np.array([1.0, 1.0])),
    ]
    assert_brackets(solve(lambda: blocks, budgets), highs(blocks, budgets))


def test_a_period_starts_from_the_last_guess_only_if_it_is_alike(monkeypatch):
    values, budgets = market("dense", 3300, 6)
    first, second, third = ([(part, ONE_SLOT)] for part in np.split(values, 3))
    skewed = [(third[0][0] * [9, 1, 5, 1, 1, 1], ONE_SLOT)]
    periods = [(blocks, budgets / 3) for blocks in (first, second, skewed)]
    periods.append((skewed, budgets * [0, 9, 1, 9, 1, np.inf]))
    sampled, from_sample = [], guessing._from_sample

    def counted(auctions, wants, capacity, is_sample):
        sampled.append(not is_sample)
        return from_sample(auctions, wants, capacity, is_sample)

    monkeypatch.setattr(guessing, "_from_sample", counted)
    monkeypatch.setattr(guessing, "_SHORTLISTS", 0)
    found = solve_each(
        [(streams.AuctionStream.of(blocks.copy), limits) for blocks, limits in periods]
    )
    for optimum, period in zip(found, periods, strict=True):
        assert_brackets(optimum, highs(*period))
    assert sum(sampled) == 3


def test_weights_repeat_auctions():
    values, budgets = market("dense", 900, 6)
    weights = np.arange(900) % 3 + 1
    truth = highs([(np.repeat(values, weights, axis=0), [1.0])], 2 * budgets)
    assert_brackets(offline_optimum(values, 2 * budgets, weights=weights), truth)


def test_results_scale_with_money():
    values, budgets = market("heavy-tailed", 5000, 10)
    base = offline_optimum(values, budgets)
    exact = offline_optimum(values * 1024, budgets * 1024)
    assert (exact.lower, exact.upper) == (base.lower * 1024, base.upper * 1024)
    for unit in (1e-9, 1e12):
        assert_brackets(offline_optimum(values * unit, budgets * unit), base.upper * unit, 1e-6)


@pytest.mark.parametrize("kind", ["few values", "flights", "unlimited"])
def test_large_sums_of_money_overflow_nothing_in_samples(kind, monkeypatch):
    monkeypatch.setattr(guessing, "_FEW_ROUNDS", 50)
    monkeypatch.setattr(guessing, "_FEW_VALUES", 0)
    values, budgets = market(kind, 2500, 9)
    for tightness in (0.01, 1, 100):
        assert offline_optimum(1e12 * values, 1e12 * tightness * budgets, [1, 0.6, 0.3]).converged


def test_a_long_stream_is_read_a_few_times_whatever_its_blocks(monkeypatch):
    values, budgets = market("dense", 100_000, 5)
    whole = offline_optimum(values, budgets)
    monkeypatch.setattr(streams, "_MOST_HELD", 50_000)
    reads = []

    def blocks():
        for part in np.array_split(values, 77):
            reads.append(len(part))
            yield part, ONE_SLOT

    assert_brackets(solve(blocks, budgets), whole.upper, 1e-6)
    assert sum(reads) <= 3 * len(values)


@pytest.mark.parametrize("kind", ["dense", "sparse", "few values", "flights"])
def test_a_shortlist_prices_all_the_auctions_wherever_it_covers_the_multipliers(kind):
    (values, _), rates = market(kind, 300, 6), np.array([1, 0.6, 0.3])
    auctions, rng = streams.AuctionStream.of(lambda: [(values, rates)]), np.random.default_rng(0)
    box, settled = np.outer([0.9, 1.1], np.linspace(0, 1, 6)), np.zeros(6)
    contests, _ = next(screen(auctions, box[None], settled, 10**6))
    shortlist = Shortlist(contests.as_auctions(6), settled, box)
    for multipliers in 0.3 * rng.uniform(*box, (5, 6)):
        assert covers(box, multipliers)
        truth = dual_bound(values, np.zeros(6), rates, multipliers)
        assert shortlist.price(multipliers) == pytest.approx(truth, rel=1e-11)
    for factors in [1, 1.1, 1, 0.85, 1, 1], [1, 0, 1, 1, 1, 1]:
        assert not covers(box, box.mean(axis=0) * factors)
    assert not covers(box, box.mean(axis=0) + 1e-9)  # the first is not zero


def count_draws(run):
    """A list that gets the number of rounds in each later reading of the run's values."""
    drawn, read = [], run.hindsight.traffic._read
    run.hindsight.traffic._read = lambda start, stop: (
        drawn.append(stop - start) or read(start, stop)
    )
    return drawn


@pytest.mark.parametrize("total", [False, True])
def test_values_too_many_to_hold_are_drawn_little_more_than_once(total, monkeypatch):
    budgets, rates = np.geomspace(2, 30, 5) * 20_000 / 3, [1, 0.5]  # too much to fill
    pacers = [
        BGPacing(budget, flight_start=10_000 * i, budget_type="total" if total else "daily")
        for i, budget in enumerate(budgets)
    ]
    periods = {"period": 23_000} if total else {}
    run = Market(pacers, GSP(rates), Uniform(), rounds=200_000, **periods).run()
    values = np.concatenate([block.values for _, block in run.hindsight.traffic.blocks(0, 200_000)])
    monkeypatch.setattr(hindsight, "_FEWEST_RUNS", 10)
    monkeypatch.setattr(streams, "_MOST_HELD", 100_000)
    drawn = count_draws(run)
    assert_brackets(run.optimum, offline_optimum(values, budgets, rates).upper, 1e-6)
    bound = dual_bound(values, budgets, np.array(rates), run.optimum.multipliers.reshape(-1, 5)[0])
    assert run.optimum.upper == pytest.approx(bound, rel=1e-10)
    assert sum(drawn) == pytest.approx(200_000 * 17 / 16, abs=20)


def test_a_long_stream_is_not_read_again_to_correct_an_answer_within_its_shortlist(monkeypatch):
    values, budgets = market("dense", 64_000, 6)
    whole, reads, attempts = offline_optimum(values, budgets), [], []
    first_contests, share_out = search._first_contests, search.share_out

    def wrong_contests(auctions, wants, guess, capacity):
        wrong = guess.multipliers * np.linspace(0.99, 1, 6)
        guess = guess._replace(multipliers=wrong, margins=guess.margins / 50)
        return first_contests(auctions, wants, guess, capacity)

    monkeypatch.setattr(search, "_first_contests", wrong_contests)
    monkeypatch.setattr(search, "share_out", lambda *at: attempts.append(1) or share_out(*at))
    stream = streams.LongStream(
        lambda: reads.append(1) or [(values, ONE_SLOT)],
        lambda: [(values[::16], ONE_SLOT)],
        len(values),
        slots=1,
    )
    assert_brackets(*solve_each([(stream, budgets)]), whole.upper, 1e-6)
    assert len(attempts) > 1
    assert len(reads) == 1


def test_a_shortlist_is_cut_down_to_fit_rather_than_given_up(monkeypatch):
    (values, budgets), reads = market("dense", 3000, 150), []
    whole = offline_optimum(values, budgets)
    monkeypatch.setattr(streams, "_MOST_HELD", 100_000)
    monkeypatch.setattr(search, "_MANY_CANDIDATES", 40_000 - 1000 * 150)
    blocks = [(part, ONE_SLOT) for part in np.split(values, 10)]
    assert_brackets(solve(lambda: reads.append(1) or blocks, budgets), whole.upper, 1e-6)
    assert len(reads) <= 4


def test_a_stream_is_held_once_its_sample_has_misled(monkeypatch):
    (values, budgets), reads = market("dense", 20_000, 20), []
    whole = offline_optimum(values, budgets)
    monkeypatch.setattr(streams, "_HELD_VALUES", 100_000)
    stream = streams.LongStream(
        lambda: reads.append(1) or [(values, ONE_SLOT)],
        lambda: [(values[::16] * np.geomspace(0.5, 2, 20), ONE_SLOT)],
        len(values),
        slots=1,
    )
    assert_brackets(*solve_each([(stream, budgets)]), whole.upper, 1e-6)
    assert len(reads) <= 2


def test_the_values_of_many_bidders_with_few_each_are_drawn_once(monkeypatch):
    monkeypatch.setattr(streams, "_HELD_VALUES", 0)
    monkeypatch.setattr("bidsim.market.market.BLOCK_ENTRIES", 5000)
    pacers = [BGPacing(budget) for budget in np.geomspace(5, 500, 20)]
    run = Market(pacers, GSP([1, 0.5]), Uniform(), rounds=1500).run()
    drawn = count_draws(run)
    assert run.optimum.converged
    assert sum(drawn) == 1500


def test_more_ties_than_can_be_held_are_shared_out_in_parts(monkeypatch):
    values, budgets = market("few values", 6000, 14)
    whole = offline_optimum(values, budgets)
    monkeypatch.setattr(search, "_MANY_CANDIDATES", 3000 - 1000 * 14)
    parts = offline_optimum(values, budgets)
    assert 0.999 * whole.lower < parts.lower <= whole.upper
    assert whole.lower <= parts.upper < 1.001 * whole.upper


def test_a_wide_bracket_says_so():
    assert "not converged" in repr(Optimum(90.0, 100.0, np.ones(1), 1e-6))
    optimum = offline_optimum(*market("dense", 200, 4), tolerance=1e-17)
    assert not optimum.converged
    assert optimum.lower < optimum.upper < optimum.lower * (1 + 1e-9)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"values": [[1, 2], [np.nan, 1]]}, "bidder 0 in round 1 is NaN"),
        ({"values": sparse.csr_array([[0, -2.0], [1, 1]])}, "bidder 1 in round 0 is -2"),
        ({"values": [[1, 2], [1]]}, "same length"),
        ({"budgets": [1, 2, 3]}, "3 budgets for 2 bidders"),
        ({"budgets": 5}, "budgets must be a list"),
        ({"budgets": [1, -1]}, "budget of bidder 1 is -1"),
        ({"budgets": [np.nan, 1]}, "budget of bidder 0 is nan"),
        ({"click_rates": [0.5, 1]}, "must not rise"),
        ({"click_rates": []}, "one positive click rate"),
        ({"weights": [1]}, "weights"),
        ({"tolerance": 0}, "tolerance"),
    ],
)
def test_bad_input_is_named(change, message):
    with pytest.raises(InputError, match=message):
        offline_optimum(**{"values": [[1, 2], [2, 1]], "budgets": [1, 1]} | change)


@pytest.fixture
def adwords(data):
    table = np.genfromtxt(data / "adwords/bidder_dataset.csv", str, delimiter=",", skip_header=1)
    keywords, keyword = np.unique(table[:, 1], return_inverse=True)
    bids = np.zeros((len(keywords), 100))
    bids[keyword, table[:, 0].astype(int)] = table[:, 2].astype(float)
    queries = (data / "adwords/queries.txt").read_text().splitlines()
    budgets = table[table[:, 3] != "", 3].astype(float)
    return bids[np.searchsorted(keywords, queries)], budgets


@pytest.mark.parametrize(
    ("factor", "truth"), [(0.5, 8925), (1, 17843.829396), (1.5, 18929.327778), (2, 19161.778968)]
)
def test_adwords(adwords, factor, truth):
    assert_brackets(offline_optimum(adwords[0], factor * adwords[1]), truth)


def test_adx(data):
    values = np.loadtxt(data / "adx/pub1-sample.txt", delimiter=",")
    budgets = np.genfromtxt(data / "adx/pub1-budgets.csv", delimiter=",", names=True)["budget"]
    assert_brackets(offline_optimum(values, budgets), 115_174_314.96)


def first_price(values, budgets):
    auctions = streams.AuctionStream.of(lambda: [(np.array(values, float), ONE_SLOT)])
    return solve_first_price(auctions, np.array(budgets, float))


def test_first_price_worked_cases():
    shared = first_price([[1, 0.5]], [0.25, 1])
    assert shared.multipliers == pytest.approx([0.5, 1])
    assert shared.spend == pytest.approx([0.25, 0.25])
    apart = first_price([[1, 0.2], [0.2, 1]], [0.5, 0.5])
    assert apart.multipliers == pytest.approx([0.5, 0.5])
    assert apart.spend / apart.multipliers == pytest.approx([1, 1])


@pytest.mark.parametrize("kind", KINDS)
def test_first_price_meets_the_equilibrium_conditions(kind):
    values, budgets = market(kind, 8000, 10)
    found = first_price(values, budgets)
    assert found.error <= 1e-8
    assert found.spend.sum() == pytest.approx((values * found.multipliers).max(1).sum(), rel=1e-7)
    assert (found.spend <= budgets * (1 + 1e-7)).all()
    paced = found.multipliers < 1 - 1e-7
    assert found.spend[paced] == pytest.approx(budgets[paced], rel=1e-7)


def test_first_price_on_adwords(adwords):
    assert first_price(*adwords).spend.sum() == pytest.approx(16_153.25, abs=0.1)


def test_memory_follows_the_values_and_not_the_limit_on_contests():
    """Room for 1,000 contested bids a bidder would be 2 GB here."""
    values = np.random.default_rng(0).random((3, 100_000))
    tracemalloc.start()
    optimum = offline_optimum(values, np.full(100_000, 0.5))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert optimum.upper == pytest.approx(3, abs=1e-3)
    assert peak < 400e6
