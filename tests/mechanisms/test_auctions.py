"""Auctions worked by hand."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bidsim import Market
from bidsim.agents import Truthful
from bidsim.mechanisms import GSP, VCG, FirstPrice, Hybrid, SecondPrice


def auction(mechanism, bids, qualities=None, **options):
    qualities = qualities or [1] * len(bids)
    bidders = [Truthful(quality=quality) for quality in qualities]
    run = Market(bidders, mechanism, [bids], **options).run()
    return run.clicks.tolist(), run.spend.tolist()


@pytest.mark.parametrize(
    ("mechanism", "bids", "clicks", "payments"),
    [
        (FirstPrice(), [0.9, 0.6, 0.2], [1, 0, 0], [0.9, 0, 0]),
        (SecondPrice(), [0.6, 0.9, 0.2], [0, 1, 0], [0, 0.6, 0]),
        (Hybrid(0.25), [0.6, 1.0], [0, 1], [0, 0.7]),
        (GSP([1, 0.5]), [0.9, 0.6, 0.2], [1, 0.5, 0], [0.6, 0.1, 0]),
        (VCG([1, 0.5]), [0.9, 0.6, 0.2], [1, 0.5, 0], [0.4, 0.1, 0]),
        (FirstPrice(click_rates=[1, 0.5]), [0.9, 0.6, 0.2], [1, 0.5, 0], [0.9, 0.3, 0]),
        # Lone bidders.
        (SecondPrice(), [0.9], [1], [0]),
        (SecondPrice(reserve=0.3), [0.9, 0.2], [1, 0], [0.3, 0]),
        # A bid equal to the reserve wins, and one below it does not.
        (SecondPrice(reserve=0.3), [0.3], [1], [0.3]),
        (FirstPrice(reserve=0.1 + 0.2), [0.3], [1], [0.3]),
        (FirstPrice(reserve=0.3), [0.2999], [0], [0]),
        # The highest bid is under its own reserve, so it sets no price.
        (SecondPrice(reserve=[1, 0.1]), [0.9, 0.6], [0, 1], [0, 0.1]),
        # Fewer bidders than slots.
        (GSP([1, 0.5, 0.25], reserve=0.1), [0.6, 0.9], [0.5, 1], [0.05, 0.6]),
        (SecondPrice(), [0, 0], [0, 0], [0, 0]),
        (SecondPrice(ties="first"), [0.2, 0.5, 0.5], [0, 1, 0], [0, 0.5, 0]),
        (GSP([1, 0.5], ties="first"), [0.5, 0.5, 0.5], [1, 0.5, 0], [0.5, 0.25, 0]),
    ],
)
def test_worked_auction(mechanism, bids, clicks, payments):
    assert auction(mechanism, bids) == (clicks, pytest.approx(payments))


def test_quality_ranks_and_prices():
    # Scores are 1.0, 1.2 and 0.4, so the prices per click are 1.0 / 2 and 0.4 / 1.
    clicks, payments = auction(GSP([1, 0.5]), [1.0, 0.6, 0.4], [1, 2, 1])
    assert clicks == [0.5, 2, 0]
    assert payments == pytest.approx([0.2, 1.0, 0])


@pytest.mark.parametrize(
    ("outside", "clicks", "payments"),
    [(1.0, [0.5, 0], [0.3, 0]), (0.9, [1, 0], [0.9, 0]), (0.3, [1, 0.5], [0.6, 0.15])],
)
def test_an_outside_bid_takes_a_slot_and_loses_ties(outside, clicks, payments):
    result = auction(GSP([1, 0.5]), [0.9, 0.6], competing_bids=[outside])
    assert result == (clicks, pytest.approx(payments))


@pytest.mark.parametrize("mechanism", [FirstPrice(), SecondPrice(), GSP([1, 0.5])])
def test_ties_are_won_equally_often(mechanism):
    rounds = 30_000
    run = Market([Truthful()] * 3, mechanism, np.ones((rounds, 3))).run(seed=1)
    expected = rounds * sum(mechanism.click_rates) / 3
    assert run.clicks == pytest.approx(expected, abs=4 * np.sqrt(rounds * 2 / 9))


@given(st.data(), st.sampled_from([2, 5, 30, 150]), st.sampled_from([(1,), (1, 0.5, 0.25)]))
def test_gsp_agrees_with_sorting(data, count, rates):
    rng = np.random.default_rng(data.draw(st.integers(0, 1000)))
    bids, qualities = rng.integers(0, 12, (20, count)) / 4, rng.choice([0.5, 1, 2], count)
    bidders = [Truthful(quality=quality) for quality in qualities]
    run = Market(bidders, GSP(rates, reserve=0.5, ties="first"), bids).run()
    spend, clicks = np.zeros((2, count))
    for row in bids:
        scores = np.append(np.where(row >= 0.5, row * qualities, 0), np.zeros(4))
        order = np.argsort(-scores, kind="stable")
        for rate, i, rival in zip(rates, order, order[1:], strict=False):
            if scores[i] > 0:
                clicks[i] += rate * qualities[i]
                spend[i] += rate * max(0.5 * qualities[i], scores[rival])
    assert run.clicks == pytest.approx(clicks)
    assert run.spend == pytest.approx(spend)


def test_vcg_charges_the_externality():
    rng, rates = np.random.default_rng(0), np.array([1, 0.6, 0.3])

    def welfare(bids):
        return np.sort(bids)[::-1][:3] @ rates

    for bids in rng.random((10, 5)):
        clicks, payments = auction(VCG(rates.tolist()), bids.tolist())
        harm = [welfare(np.delete(bids, i)) - welfare(bids) + clicks[i] * bids[i] for i in range(5)]
        assert payments == pytest.approx(harm)


@given(st.integers(1, 70), st.integers(1, 10), st.integers(0, 10**6))
def test_many_close_bids_rank_as_sorting_does(bidders, slots, seed):
    rng = np.random.default_rng(seed)
    values = rng.integers(0, 400, (30, bidders)) * 1e-9 + (rng.random((30, bidders)) < 0.7)
    mechanism = GSP([1] * slots, ties="first")
    sales = Market([Truthful()] * bidders, mechanism, values).run().trace.sales
    padded = np.pad(values, [(0, 0), (0, slots + 1)])
    order = np.argsort(-padded, axis=1, kind="stable")
    ranked = np.take_along_axis(padded, order, axis=1)
    sold = ranked[:, :slots] > 0
    assert sales["winner"].tolist() == np.where(sold, order[:, :slots], -1).ravel().tolist()
    assert sales["price"].tolist() == ranked[:, 1 : slots + 1].ravel().tolist()
