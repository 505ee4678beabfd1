import itertools

import numpy as np
import pytest

import bidsim
from bidsim import bang_per_buck_counterexample, core_counterexample
from bidsim.agents import Truthful
from bidsim.mechanisms import GSP, VCG, FirstPrice, Hybrid, SecondPrice

RATES = (1, 0.5, 0.2)


class Discounted(bidsim.Mechanism):
    compiled = False

    def price(self, offer):
        return offer.threshold / 2


class Raffle(bidsim.Mechanism):
    """Free, and blind to the bids: a raise changes nothing on average, but much in one draw."""

    compiled = False

    def clear(self, book):
        entry = int(book.rng.random() * book.size)
        if book.bids[entry] > 0:
            book.winners[0] = entry


def test_the_worked_gsp_auction():
    run = bidsim.Market([Truthful()] * 3, GSP(click_rates=[1, 0.5]), [[0.9, 0.6, 0.2]]).run()
    assert run.clicks.tolist() == [1, 0.5, 0]
    assert run.spend == pytest.approx([0.6, 0.1, 0])


@pytest.mark.parametrize(
    "mechanism",
    [FirstPrice(), SecondPrice(), Hybrid(), GSP(click_rates=RATES), VCG(RATES)],
    ids=repr,
)
@pytest.mark.parametrize("qualities", [None, (1, 0.5, 0.8, 2)])
def test_the_standard_auctions_have_both_properties(mechanism, qualities):
    assert core_counterexample(mechanism, 4, qualities) is None
    assert bang_per_buck_counterexample(mechanism, 4, qualities) is None


@pytest.mark.parametrize("reserve", [1e-9, 0.3, 5e8, (0, 0, 0.2)])
def test_a_reserve_of_any_size_breaks_the_core_alone(reserve):
    found = core_counterexample(SecondPrice(reserve))
    (i,) = found.bidders
    assert found.shortfall == found.bids[i] < np.max(reserve)
    assert f"the seller gets 0, but bidder {i} could pay {found.bids[i]:.6g}" in str(found)
    assert bang_per_buck_counterexample(SecondPrice(reserve)) is None


def test_the_coalition_is_the_best_of_all_sets():
    mechanism, failures = GSP(click_rates=RATES, reserve=0.4, ties="first"), 0
    for seed in range(60):
        if found := core_counterexample(mechanism, trials=2, seed=seed):
            bids, failures = np.array(found.bids), failures + 1
            run = bidsim.Market([Truthful()] * 5, mechanism, [bids]).run()
            excess = {
                members: np.sort(bids[[*members]])[::-1][:3] @ RATES[:size]
                - run.utility[[*members]].sum()
                - run.revenue
                for size in range(1, 6)
                for members in itertools.combinations(range(5), size)
            }
            assert found.shortfall == pytest.approx(max(excess.values()))
            assert found.shortfall == pytest.approx(excess[found.bidders])
    assert failures > 20


def test_a_users_discount_breaks_both():
    assert core_counterexample(Discounted(), trials=100) is not None
    found = bang_per_buck_counterexample(Discounted(), trials=100)
    rival = max(np.delete(found.bids, found.bidders))
    assert rival / 2 < found.bids[found.bidders[0]] <= rival
    assert "raising her bid" in str(found)


def test_luck_is_no_counterexample():
    assert bang_per_buck_counterexample(Raffle(), trials=12) is None


def test_bad_arguments():
    with pytest.raises(bidsim.InputError, match="give a mechanism"):
        core_counterexample(SecondPrice)
    with pytest.raises(bidsim.InputError, match="2 numbers for 3 bidders"):
        core_counterexample(SecondPrice(), 3, [1, 1])
