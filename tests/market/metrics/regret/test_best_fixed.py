"""The best fixed multiplier, against the engine itself rerun with the rivals' bids as scripts."""

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from scipy import sparse

import bidsim
from bidsim.agents import BGPacing, FixedMultiplier, Scripted, Truthful
from bidsim.market.metrics.regret import gather
from bidsim.market.metrics.regret.best_fixed import best_fixed
from bidsim.market.metrics.regret.history import histories
from bidsim.market.metrics.regret.replay import budgets_of, replay
from bidsim.market.metrics.regret.winnable import Memory, Slots, winnable_slots
from bidsim.mechanisms import GSP, VCG, FirstPrice, Hybrid, SecondPrice
from bidsim.protocol.valuation import Valuation

MECHANISMS = [
    FirstPrice(),
    SecondPrice(),
    Hybrid(0.4),
    GSP([0.9, 0.6, 0.2]),
    VCG([1.0, 0.5]),
    FirstPrice(click_rates=[1.0, 0.7]),
]


def rerun(run, multiplier):
    """Bidder 0's utility and value with a fixed multiplier, against the bids that were made."""
    market, bids = run.market, np.zeros((run.rounds, len(run.names)))

    def note(seen):
        bids[np.repeat(seen.rounds, np.diff(seen.starts)), seen.bidders] = seen.bids

    run.replay(note)
    own, target = market.bidders[0], run.campaigns.roi_targets[0]
    rivals = [Scripted(bids=bids[:, i], quality=b.quality) for i, b in enumerate(market.bidders)]
    results = []
    for each in np.atleast_1d(multiplier):
        fixed = FixedMultiplier(**own.parameters() | {"multiplier": each / target})
        again = market.replace(bidders=[fixed, *rivals[1:]]).run(run.seed, trace=1)
        utility = again.value[0] / target - again.spend[0] if each <= 1 + 1e-9 else 0.0
        results.append((utility, again.value[0] if again.roi_violation[0] == 0 else 0.0))
    return np.array(results).T


def random_run(seed, mechanism, when_short, **terms):
    rng = np.random.default_rng(seed)
    rounds, coin = 40, lambda: rng.random() < 0.5
    values = rng.lognormal(0, 0.7, (rounds, 4)) * (rng.random((rounds, 4)) < 0.8)
    own = FixedMultiplier(
        rng.choice([0.5, 2, 6, np.inf]),
        0.7,
        when_short=when_short,
        quality=rng.choice([1, 1.4]),
        roi_target=rng.choice([None, 1, 1.25, 3]),
        flight_start=rng.choice([0, 7]),
        **terms,
    )
    rivals = [FixedMultiplier(rng.uniform(2, 20), 0.6, quality=q) for q in (1, 0.8, 1.1)]
    market = bidsim.Market(
        [own, *rivals],
        mechanism.replace(reserve=tuple(rng.uniform(0, 0.4, 4)) if coin() else 0.0),
        sparse.csr_array(values) if coin() else values,
        competing_bids=rng.uniform(0, 0.8, rounds) if coin() else None,
        period=15 if coin() else None,
    )
    return market.run(seed)


def check_against_engine(run, multipliers):
    row = run.audit().iloc[0]
    found = np.array([row.best_fixed_utility, row.best_fixed_value])
    # A nudge wins the tie that the best multiplier makes with some rival.
    reached = rerun(run, np.array([row.utility_multiplier, row.value_multiplier]) * (1 + 1e-11))
    assert reached.diagonal() == pytest.approx(found, rel=1e-7, abs=1e-7)
    assert (rerun(run, multipliers).max(axis=1) <= found * (1 + row.accuracy) + 1e-7).all()
    return row


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.integers(0, 10**6), st.sampled_from(MECHANISMS), st.sampled_from(["cap", "skip"]))
def test_it_is_reached_and_never_beaten(seed, mechanism, when_short):
    run = random_run(seed, mechanism, when_short, max_bid=0.7 if seed % 3 == 1 else None)
    (history,) = histories(run, [0])
    ratios = (history.thresholds / history.values[:, None]).ravel() * run.campaigns.roi_targets[0]
    top = ratios[np.isfinite(ratios)].max() if history.bidder.roi_target else 1
    trials = [*(ratios[ratios < top] + 1e-10), *np.linspace(0.01, min(top, 3), 15)]
    assert check_against_engine(run, trials).accuracy <= 1e-4


def plain_replay(history, multipliers):
    """Each multiplier's utility and value, auction by auction. Zero where it does not count."""
    bidder, budgets, values = history.bidder, history.budgets, history.values / history.roi_target
    left = np.outer(budgets, np.ones_like(multipliers))
    gained = np.zeros_like(left)
    for t, period in enumerate(history.periods):
        money, dust = left[period], 1e-9 * budgets[period]
        bids = np.minimum(multipliers * values[t], bidder.max_bid or np.inf)
        capped = money / history.clicks[t, 0] * (bidder.when_short == "cap")
        bids = np.where(bids * history.clicks[t, 0] <= money + dust, bids, capped) * (money > dust)
        slots = ((bids[:, None] < history.thresholds[t]) | (bids[:, None] == 0)).sum(axis=1)
        terms = history.clicks, history.bases, history.shares
        clicks, base, share = (np.append(term[t], 0)[slots] for term in terms)
        money -= np.minimum(clicks * (base + share * bids), money)
        gained[period] += clicks * values[t]
    utility, within = gained - budgets[:, None] + left, multipliers <= 1 + 1e-9
    counts = (utility >= -1e-9 * gained).all(axis=0) if bidder.roi_target else within
    return np.array(
        [utility.sum(axis=0) * within, gained.sum(axis=0) * history.roi_target * counts]
    )


@pytest.mark.parametrize("mechanism", MECHANISMS, ids=repr)
@pytest.mark.parametrize("seed", [0, 9])
def test_long_histories_agree_with_a_plain_replay(mechanism, seed):
    """Here ranges of multipliers run short at different times, and many slots are merged."""
    rng = np.random.default_rng(seed)
    terms = [{}, {"when_short": "skip"}, {"max_bid": 0.6}, {"roi_target": 1.3}] * 2
    terms[5] = terms[1] | terms[2]
    bidders = [FixedMultiplier(*rng.uniform([2, 0.05], [30, 0.2]), **each) for each in terms]
    run = bidsim.Market(bidders, mechanism, rng.lognormal(0, 1, (300, 8)), period=150).run()
    check_against_plain_replay(run)


@pytest.mark.parametrize("mechanism", MECHANISMS[2:], ids=repr)
def test_budgets_that_cannot_bind_agree_with_a_plain_replay(mechanism):
    bidders = [FixedMultiplier(1e4, 0.3 + i / 8, max_bid=0.8 if i % 2 else None) for i in range(4)]
    values = np.random.default_rng(2).lognormal(0, 1, (300, 4))
    check_against_plain_replay(bidsim.Market(bidders, mechanism, values, period=150).run())


def check_against_plain_replay(run):
    audit = run.audit()
    for history in histories(run):
        row = audit.iloc[history.index]
        ratios = history.thresholds * history.roi_target / history.values[:, None]
        tried = [row.utility_multiplier, row.value_multiplier, *ratios[ratios < 3], 1]
        results = plain_replay(history, np.array(tried) * (1 + 1e-12) + 1e-18)
        found = np.array([row.best_fixed_utility, row.best_fixed_value])
        assert results.diagonal() == pytest.approx(found, rel=1e-7)
        assert (results.max(axis=1) <= found * (1 + 1e-7)).all()


def test_with_an_roi_target_the_best_multiplier_may_overbid():
    """Against uniform rivals a bid of v pays v / 2, so keeps a target of 2, and wins 1/3."""
    uniform, pacer = bidsim.values.Uniform(), FixedMultiplier(multiplier=0.5, roi_target=2)
    run = bidsim.Market(
        [pacer], SecondPrice(), uniform, rounds=50_000, competing_bids=uniform
    ).run()
    row = run.audit().iloc[0]
    assert row.value_multiplier == pytest.approx(2, rel=0.02)
    assert row.best_fixed_value / run.rounds == pytest.approx(1 / 3, rel=0.02)
    assert row.utility_multiplier == pytest.approx(1, abs=0.01)


def test_the_target_must_hold_in_each_period():
    """The first day's surplus would pay for the second day's dear auction, but cannot."""
    market = bidsim.Market(
        [FixedMultiplier(roi_target=1)], SecondPrice(), np.ones((4, 1)), competing_bids=[0, 0, 1, 2]
    )
    assert market.run().audit().best_fixed_value[0] == 4
    assert market.replace(period=2).run().audit().best_fixed_value[0] == 3


def test_the_mechanism_and_its_slots_may_change():
    values = np.random.default_rng(3).random((60, 3))
    change = bidsim.Change(at=25, mechanism=GSP([1.0, 0.5], reserve=0.1))
    bidders = [FixedMultiplier(4, 0.9), Truthful(8), Truthful(10)]
    run = bidsim.Market(bidders, FirstPrice(), values, events=[change]).run()
    assert np.isnan(check_against_engine(run, np.linspace(0.01, 1, 60)).knapsack_upper)
    (history,) = histories(run, [0])
    assert np.isinf(history.thresholds[:25, 1]).all()
    assert np.isfinite(history.thresholds[25:]).all()


def against(prices, bidder, mechanism=None, values=None):
    values = np.ones((len(prices), 1)) if values is None else np.array(values)[:, None]
    return bidsim.Market([bidder], mechanism or FirstPrice(), values, competing_bids=prices).run()


def test_the_replay_caps_a_bid_or_skips_it_as_she_would():
    prices = [0.5, 0.25, 0.25]
    row = against(prices, FixedMultiplier(1, 0.6)).audit().iloc[0]
    assert (row.best_fixed_utility, row.utility_multiplier, row.accuracy) == (1.5, 0.25, 0)
    assert (row.utility, row.regret, row.gamma) == pytest.approx((1, 0.5, 1.5))
    assert against(prices, FixedMultiplier(1, 0.5)).audit().utility[0] == 1
    skipping = against(prices, FixedMultiplier(1, 0.6, when_short="skip")).audit()
    assert skipping.utility[0] == pytest.approx(0.4)


@pytest.mark.parametrize(("when_short", "value"), [("cap", 4), ("skip", 3)])
def test_the_last_of_the_budget_buys_one_more_only_with_a_cap(when_short, value):
    # The three first cost 0.3 each, and the last can be had for the 0.1 that is left.
    row = against([0.3, 0.3, 0.3, 0.1], Truthful(1, when_short=when_short)).audit().iloc[0]
    assert row.best_fixed_value == value


def test_a_bidder_who_skips_needs_money_only_for_her_max_bid():
    # To win the first she must bid half her value. In the second that is 4, or her max_bid of 1.
    def best(**terms):
        bidder = Truthful(1.5, when_short="skip", **terms)
        return against([0.5, 0.9], bidder, SecondPrice(), [1, 8]).audit().best_fixed_value[0]

    assert (best(max_bid=1), best(max_bid=1.1), best()) == (9, 8, 8)


def test_no_multiplier_parts_ratios_that_differ_by_rounding():
    # Any that wins the second auction wins the first, and then has too little left.
    row = against([0.1, 0.3], Truthful(0.3), SecondPrice(), [0.25, 0.75]).audit().iloc[0]
    assert row.best_fixed_value == 0.25


def test_jumps_do_not_keep_the_search_from_the_best():
    # With falling values a bidder who skips comes back later, so her result jumps again and again.
    values = np.sort(np.random.default_rng(1).random((60, 3)), axis=0)[::-1]
    bidders = [FixedMultiplier(2, 0.9, when_short="skip"), Truthful(9), FixedMultiplier(9, 0.7)]
    run = bidsim.Market(bidders, Hybrid(0.4), values).run()
    row, tried = run.audit().iloc[0], rerun(run, np.linspace(0.01, 1, 200)).max(axis=1)
    assert (tried <= np.array([row.best_fixed_utility, row.best_fixed_value]) * (1 + 1e-6)).all()


def test_a_bidder_among_thousands_gets_a_fine_accuracy():
    # λ = ½ buys the first two for 4 and the 3 that are left. Any less loses the first.
    values = np.zeros((3, 10_000))
    values[:, 0] = 8, 8, 3
    run = bidsim.Market(
        [Truthful(7)] * 10_000, FirstPrice(), values, competing_bids=[4, 3, 1]
    ).run()
    (history,) = histories(run, [0])
    best = best_fixed(history, winnable_slots(history, Memory()), Memory())
    assert best == pytest.approx((9, 0.5, 16, 0.5, 0), abs=1e-8)


def value_bound(run, low, high):
    (history,) = histories(run, [0])
    slots = winnable_slots(history, Memory())
    shorter = Slots(np.empty((len(slots.table) + 1, 7)), np.zeros(2, int))
    return replay(slots, budgets_of(history, slots), low, high, shorter)[1]


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.integers(0, 10**6), st.sampled_from(MECHANISMS), st.sampled_from(["cap", "skip"]))
def test_the_bounds_of_a_range_hold_for_each_multiplier_in_it(seed, mechanism, when_short):
    rng = np.random.default_rng(seed)
    own = Truthful(rng.uniform(1, 20), when_short=when_short, max_bid=rng.choice([None, 0.8]))
    values = rng.lognormal(0, 1, (200, 3))
    run = bidsim.Market([own, Truthful(30), Truthful()], mechanism, values, period=100).run()
    (history,) = histories(run, [0])
    slots = winnable_slots(history, Memory())
    shorter = Slots(np.empty((len(slots.table) + 3, 7)), np.zeros(3, np.int64))
    for low, high in np.sort(rng.uniform(0.01, 1, (10, 2))):
        most = np.add(replay(slots, budgets_of(history, slots), low, high, shorter)[:2], 1e-9)
        assert (plain_replay(history, np.linspace(low, high, 30)).max(axis=1) <= most).all()


def test_slots_that_the_lowest_multiplier_misses_are_bounded_by_the_budget():
    # Each buys a value of 1 for 0.6, so a budget of 3 buys five. At 0.5 each it would buy six.
    run = against([0.6] * 20, Truthful(3))
    assert value_bound(run, 0.5, 0.7) == pytest.approx(6)


def test_capped_bids_do_not_widen_the_bounds_on_her_money():
    # Seven lower slots, at half of each bid, leave about 1/80. All of it goes on the next top slot.
    prices = [2] * 7 + [0.005] + [2] * 20
    run = against(prices, Truthful(1), FirstPrice(click_rates=[1, 0.5]))
    assert value_bound(run, 0.6, 0.61) == 7 * 0.5 + 1


def test_the_last_max_bid_that_she_may_afford_is_counted_once():
    # Each win costs ½, so she has two. The bounds on her money leave a third in doubt, but no more.
    run = against([0.1] * 20, Truthful(1.49, max_bid=0.5, when_short="skip"))
    assert 2 <= value_bound(run, 0.6, 0.61) <= 3


def test_the_best_multiplier_is_not_a_rounding_short_of_a_worse_result():
    # The mean ratio is 0.4, which ties the first auction and leaves too little for any other.
    run = against([0.4, 0.2, 0.3, 0.7], Truthful(0.5), SecondPrice())
    row = run.audit().iloc[0]
    assert rerun(run, row.value_multiplier)[1] == row.best_fixed_value == 2


def test_a_last_payment_that_is_short_by_dust_is_no_wrong_quote():
    run = against([0.1, 0.1], Scripted(1e9, bids=[1e9 - 1.5, 2]))
    assert (run.wins[0], run.spend[0]) == (2, 1e9)
    assert run.audit().best_fixed_utility[0] == pytest.approx(1.8)


def test_a_budget_of_three_tenths_buys_three_at_a_tenth():
    row = against([0.1] * 5, Truthful(0.3), SecondPrice()).audit().iloc[0]
    assert (row.best_fixed_value, row.knapsack_lower) == pytest.approx((3, 2.7))


def test_both_regrets_are_there_whatever_the_objective():
    # She pays 1 for the first of three. λ = ¼ wins the last two for ½, and nothing wins all three.
    pacer, truthful = (
        against([0.75, 0.25, 0.25], bidder, FirstPrice()).audit().iloc[0]
        for bidder in (BGPacing(1), Truthful(1))
    )
    for row in pacer, truthful:
        assert (row.utility_regret, row.value_regret) == pytest.approx((1.5, 1))
    assert (pacer.objective, pacer.regret) == ("value", pacer.value_regret)
    assert (truthful.objective, truthful.regret) == ("utility", truthful.utility_regret)


def test_bidders_without_money_or_auctions_have_nothing_to_regret():
    values = np.array([[1.0, 0, 2], [1, 0, 3]])
    audit = (
        bidsim.Market([Truthful(0), Truthful(5), Truthful()], SecondPrice(), values).run().audit()
    )
    assert audit.regret.tolist() == audit.knapsack_regret.tolist() == [0, 0, 0]
    assert audit.gamma.tolist() == [1, 1, 1]


@pytest.mark.parametrize("mechanism", MECHANISMS[:4], ids=repr)
def test_long_runs_state_a_fine_accuracy_in_any_unit(mechanism):
    def audit(unit):
        bidders = [BGPacing(budget_per_round=unit * rate) for rate in (0.01, 0.05, 0.2, 1)]
        values = bidsim.values.LogNormal(scales=unit)
        return bidsim.Market(bidders, mechanism, values, rounds=20_000).run().audit()

    plain, scaled = audit(1), audit(1024)
    assert plain.accuracy.max() < 1e-3
    assert scaled.regret.to_numpy() == pytest.approx(1024 * plain.regret.to_numpy())


@pytest.mark.parametrize("max_pages", [1, 200, 10_000])
def test_each_bidder_gets_her_own_history_however_little_room_there_is(monkeypatch, max_pages):
    """Periods part the replay into batches, and these into slabs in memory or in a file."""
    monkeypatch.setattr(gather, "MAX_PAGES", max_pages)
    monkeypatch.setattr(gather, "SLAB_PAGES", 1)
    values = np.random.default_rng(3).random((6000, 5)) + 0.1
    values[:, 1] = values[:3000, 2] = 0
    run = bidsim.Market([Truthful()] * 5, SecondPrice(), values, period=500).run()
    found = list(histories(run))
    assert [history.index for history in found] == list(range(5))
    for history, own in zip(found, values.T, strict=True):
        rivals = np.delete(values, history.index, axis=1).max(axis=1)
        assert np.array_equal(history.rounds, np.flatnonzero(own))
        assert np.array_equal(history.values, own[own > 0])
        assert np.array_equal(history.thresholds[:, 0], rivals[own > 0])


def test_a_temporary_folder_that_takes_no_file_is_named(monkeypatch, tmp_path):
    monkeypatch.setattr(gather, "MAX_PAGES", 1)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "gone"))
    values = np.random.default_rng(3).random((6000, 5))
    run = bidsim.Market([Truthful()] * 5, SecondPrice(), values, period=500).run()
    with pytest.raises(bidsim.InputError, match=r"gone, which failed.*set TMPDIR"):
        run.audit()


@pytest.mark.parametrize("levers", [{}, {"reserve": 0.3}, {"boosts": (0.0, 0.2, 0.0) * 3}])
def test_bids_that_go_unquoted_could_not_have_won(levers):
    """Values in tenths tie, and two bidders bid above theirs."""
    values = np.random.default_rng(4).integers(0, 10, (200, 9)) / 10
    bidders = [FixedMultiplier(9, 0.4 + i / 10, quality=1 + i % 2) for i in range(9)]
    run = bidsim.Market(bidders, MECHANISMS[3].replace(**levers), values).run()
    for whole, kept in zip(histories(run), histories(run, winnable=True), strict=True):
        winnable = whole.thresholds.min(axis=1) <= whole.values * (1 + 1e-12)
        assert np.array_equal(kept.rows, whole.rows[winnable])
    quoted = []
    run.replay(lambda bids: quoted.extend(bids.quoted), quotes=True, max_multiples=np.ones(9))
    assert run.wins.sum() <= len(quoted) < values.size


def test_a_history_keeps_every_term_of_many_slots():
    """Alone, she is quoted the reserve for each."""
    rates, values = np.linspace(1, 0.1, 13), np.random.default_rng(0).random((40, 1)) + 1
    run = bidsim.Market([Truthful()], GSP(rates, reserve=0.5), values).run()
    (history,) = histories(run)
    assert (history.values == values[:, 0]).all()
    assert (history.clicks == rates).all()
    assert (history.thresholds == 0.5).all()
    assert (history.bases == 0.5).all()


def test_a_row_may_have_more_columns_than_a_byte_can_count():
    def extract(slab, bids):
        gather.put(slab, 0, 299, 0.5)

    run = bidsim.Market([Truthful()] * 2, SecondPrice(), [[1, 2]]).run()
    ((_, changes),) = gather.by_bidder(run, [0], extract, 300, np.ones(2))
    assert (changes.columns.tolist(), changes.numbers.tolist()) == ([299], [0.5])


class Limited(Valuation):
    """Each segment is worth at most `most`."""

    kind = ""
    most: float

    def start(self, segments):
        self.room = np.full(segments, self.most)

    def gain(self, segment, amount):
        return min(amount, self.room[segment])

    def add(self, segment, amount):
        self.room[segment] -= self.gain(segment, amount)


def test_a_replay_keeps_its_own_set_of_wins():
    # She buys the first auction and has no use for the second, which a lower bid would have had.
    run = against([0.9, 0.1], FixedMultiplier(1, 0.9, valuation=Limited(most=1)))
    row = run.audit().iloc[0]
    assert (row.utility, row.best_fixed_utility) == pytest.approx((0.1, 0.9), abs=1e-3)
    assert np.isnan([row.accuracy, row.knapsack_upper, row.pacing_regret]).all()


@pytest.mark.parametrize("seed", range(4))
def test_a_valuation_is_replayed_on_the_terms_that_she_met(seed):
    run = random_run(seed, MECHANISMS[seed], "cap", valuation=Limited(most=5))
    row = run.audit().iloc[0]
    utility, value = rerun(run, [row.utility_multiplier, row.value_multiplier, *np.arange(9) / 8])
    assert (utility[0], value[1]) == pytest.approx((row.best_fixed_utility, row.best_fixed_value))
    assert utility.max() <= utility[0] + 1e-9
    assert value.max() <= value[1] + 1e-9


class Squared(bidsim.Mechanism):
    kind, compiled = "", False

    def price(self, offer):
        return offer.bid * min(offer.bid, 1.0)


class Lottery(bidsim.Mechanism):
    kind, compiled = "", False

    def clear(self, book):
        book.winners[0] = 0


@pytest.mark.parametrize(("mechanism", "why"), [(Squared(), "linear"), (Lottery(), "no quote")])
def test_a_mechanism_that_cannot_price_other_bids_is_refused(mechanism, why):
    with pytest.raises(bidsim.InputError, match=why):
        against([0.4, 0.4], FixedMultiplier(5, 0.6), mechanism).audit()


def test_an_unknown_benchmark_is_refused():
    with pytest.raises(bidsim.InputError, match="benchmark"):
        against([0.4], Truthful()).audit(benchmarks=["nonsense"])


@pytest.mark.parametrize("mechanism", MECHANISMS, ids=repr)
@pytest.mark.parametrize("max_bid", [None, 2])
def test_a_tie_that_she_lost_with_her_highest_bid_is_no_regret(mechanism, max_bid):
    values = np.random.default_rng(0).integers(1, 4, (500, 6))
    run = bidsim.Market([Truthful(max_bid=max_bid)] * 6, mechanism, values).run(seed=1)
    table = run.audit()
    np.testing.assert_allclose(table["best_fixed_value"], run.value)


def test_a_tie_that_she_lost_under_her_value_can_be_won():
    bidders = [Truthful(), FixedMultiplier(multiplier=0.5)]
    table = bidsim.Market(bidders, SecondPrice(ties="first"), [[1, 2]]).run().audit()
    assert table["value"].tolist() == [1, 0]
    assert table["best_fixed_value"][1] == 2
    assert 0.5 < table["value_multiplier"][1] <= 1


@pytest.mark.parametrize("mechanism", [GSP, FirstPrice, VCG])
@given(st.integers(0, 10**6), st.integers(10, 150), st.sampled_from([0, 1, 2]))
@example(88, 23, 0)  # a capped bid falls short of a tie by less than her budget's epsilon
@example(195, 34, 0)  # the best multiplier is 2/3, and a hair more leaves too little for a tie
def test_with_her_ties_won_it_is_reached_and_never_beaten(mechanism, seed, budget, reserve):
    values = np.random.default_rng(seed).integers(1, 5, (100, 4))
    bidders = [FixedMultiplier(budget, 0.7), *[Truthful()] * 3]
    auction = mechanism(ties="first", click_rates=(1, 0.5), reserve=reserve)
    run = bidsim.Market(bidders, auction, values).run()
    row, others = run.audit().iloc[0], [1 / 4, 1 / 3, 0.4, 1 / 2, 2 / 3, 3 / 4, 0.9, 1]
    reached = rerun(run, [row.utility_multiplier, row.value_multiplier, *others])
    found = [row.best_fixed_utility, row.best_fixed_value]
    assert reached.diagonal() == pytest.approx(found)
    assert reached.max(axis=1) == pytest.approx(found)


@pytest.mark.parametrize(("short_by", "value"), [(1e-16, 2), (1e-10, 1)])
def test_only_rounding_lifts_a_capped_bid_to_the_reserve(short_by, value):
    mechanism = SecondPrice(reserve=0.25)
    run = bidsim.Market([Truthful(0.5 - short_by)], mechanism, np.ones((3, 1))).run()
    assert run.value[0] == value


def test_many_purchases_at_the_reserve_leave_enough_for_the_last():
    run = bidsim.Market([Truthful(10_000)], SecondPrice(reserve=0.1), np.ones((100_005, 1))).run()
    assert run.value[0] == run.audit().best_fixed_value[0] == 100_000
