"""Reserves, boosts, squashing and the randomised auction, on the papers' tight examples."""

import math

import numpy as np
import pytest

from bidsim import Change, InputError, Market, Segments, Signal, check_plugin
from bidsim.agents import FixedMultiplier
from bidsim.market.values import Constant, Uniform
from bidsim.mechanisms import GSP, Myerson, Randomised

PAIR = [FixedMultiplier()] * 2
TINY = 1e-6


def tight_examples(g):
    """Bidder 1's values, the levers, and the PoA, from Balseiro, Deng, Mao, Mirrokni and Zuo."""
    boost = g / (1 - g)
    yield (1, TINY), {}, 2
    yield (1 / (1 - g), TINY), {"reserve": [[boost, 0], [g * TINY, g]]}, 2 - g
    yield (1 - g + TINY, g), {"boosts": [[g, 0], [boost, boost]]}, 2 - g
    yield (1 + TINY, g), {"reserve": [[g, 0], [g, g]], "boosts": [[g, 0], [g, g]]}, 2 / (1 + g)


@pytest.mark.parametrize(("values", "levers", "poa"), [*tight_examples(0.3), *tight_examples(0.5)])
def test_the_tight_examples(values, levers, poa):
    bidders = [FixedMultiplier(multiplier=10 / TINY), FixedMultiplier()]
    run = Market(bidders, GSP(**levers), np.column_stack([values, (0, 1)])).run()
    assert run.wins.tolist() == [2, 0]
    assert run.roi_violation.tolist() == [0, 0]
    assert run.spend[0] == pytest.approx(run.value[0], abs=2 * TINY)  # her target binds
    assert run.poa == pytest.approx(poa, abs=1e-5)


def test_a_signal_lies_between_its_accuracy_and_the_value():
    run = Market([FixedMultiplier()], GSP(reserve=Signal(0.6)), Uniform(), rounds=5000).run(
        0, "full"
    )
    shares = run.auctions().eval("price / value")
    assert (shares.min(), shares.mean(), shares.max()) == pytest.approx((0.6, 0.8, 1), abs=0.005)


def test_a_boost_by_signal_is_in_the_unit_of_the_scores():
    mechanism = GSP(boosts=Signal(1, scale=0.25))
    run = Market(PAIR, mechanism, [[4, 3]], ctr=0.5).run()
    # The scores are 0.5 × 1.25 × (4, 3), and her boost of 0.5 saves her 1 a click.
    assert run.auctions()["price"].tolist() == [3.75 - 1]


@pytest.mark.parametrize("levers", [{"reserve": {"default": 0.25}}, {"boosts": Signal(0.5)}])
def test_the_conformance_check_names_levers_that_need_a_market(levers):
    with pytest.raises(InputError, match="makes up its own auctions"):
        check_plugin(GSP(**levers))


def test_squashing():
    bidders = [FixedMultiplier(quality=0.25), FixedMultiplier()]
    sale = Market(bidders, GSP(squash=0.5), [[3, 1]]).run().auctions().iloc[0]
    assert sale[["winner", "price", "clicks"]].tolist() == [0, 2, 0.25]


def test_reserves_by_segment_can_come_and_go():
    events = [Change(100, reserve={"x": 0.7, "default": 0.2}), Change(200, reserve=0.1)]
    targeting = Segments({"x": [0], "y": [1]})
    run = Market(PAIR, GSP(), Constant(1), rounds=300, targeting=targeting, events=events).run(
        0, "full"
    )
    prices = run.auctions().groupby([lambda row: row // 100, "winner"])["price"].unique()
    assert [each.tolist() for each in prices] == [[0], [0], [0.7], [0.2], [0.1], [0.1]]


@pytest.mark.parametrize("ratio", [0.6, 0.8, 1, 1.25, 1.5])
def test_the_randomised_auction_follows_the_formulas(ratio):
    alpha, rounds = 1.4, 100_000
    chance = np.clip((1 + math.log(ratio) / math.log(alpha)) / 2, 0, 1)
    payment = max(min(ratio, alpha) - 1 / alpha, 0) / (2 * math.log(alpha))
    for i, values in enumerate([(ratio, 1), (1, ratio)]):
        market = Market(PAIR, Randomised(alpha), Constant(values), rounds=rounds)
        run = market.run()
        assert (run.wins[i] / rounds, run.spend[i] / rounds) == pytest.approx(
            (chance, payment), abs=0.006
        )
        run = market.replace(mechanism=Randomised(alpha, first_price=True)).run()
        assert run.spend[i] / rounds == pytest.approx(chance * ratio, abs=0.008)


def test_the_truthful_randomised_auction_has_a_poa_near_two():
    alpha = 1.4
    s = (alpha - 1 / alpha) / (2 * math.log(alpha))
    bidders = [FixedMultiplier(multiplier=alpha / (TINY * s)), FixedMultiplier()]
    run = Market(bidders, Randomised(alpha), np.tile([[1, 0], [TINY, 1 / s]], (20_000, 1))).run()
    assert run.spend[0] == pytest.approx(run.value[0], rel=0.005)
    assert run.poa == pytest.approx(1 + 1 / s, abs=1e-4)


@pytest.mark.parametrize("billing", ["click", "impression"])
@pytest.mark.parametrize(
    "mechanism",
    [
        GSP([1, 0.4], reserve=Signal(0.2, scale=0.5), boosts=Signal(0.5), squash=0.7),
        Randomised(2, reserve=0.2, boosts=(0.1, 0, 0, 0.2)),
    ],
)
def test_quotes_say_what_another_multiplier_would_have_had(mechanism, billing):
    options = {"rounds": 400, "ctr": Uniform(0.1, 1), "pctr": Uniform(0.1, 1), "billing": billing}
    market, seen = Market(PAIR * 2, mechanism, Uniform(), **options), np.zeros(2)

    def add(bids):
        own = bids.bidders == 1
        quote, bid = {k: v[own] for k, v in bids.quotes.items()}, 0.7 * bids.values[own, None]
        clicks = quote["clicks"] * ((quote["threshold"] <= bid) & (bid < quote["ceiling"]))
        seen[:] += clicks.sum(), (clicks * (quote["base"] + quote["share"] * bid)).sum()

    market.run().replay(add, quotes=True)
    other = market.replace(bidders=[PAIR[0], FixedMultiplier(multiplier=0.7), *PAIR]).run()
    assert other.clicks[1] > 10
    assert seen == pytest.approx([other.clicks[1], other.spend[1]])


@pytest.mark.parametrize(
    ("levers", "cause"),
    [
        ({"reserve": {"shoos": 1}}, "reserve: unknown segment 'shoos'; did you mean 'shoes'"),
        ({"reserve": {"shoes": -1}}, "greater than or equal to 0"),
        ({"reserve": np.ones((2, 2))}, "reserve: its shape is"),
        ({"reserve": [[1, math.nan]] * 3}, "reserve: .*NaN"),
        ({"boosts": {"nobody": 1}}, "boosts: unknown bidder 'nobody'"),
        ({"boosts": [1, 2, 3]}, "boosts lists 3 amounts for 2 bidders"),
        ({"squash": -1}, "squash should be greater"),
    ],
)
def test_refusals(levers, cause):
    with pytest.raises(InputError, match=cause):
        Market(PAIR, GSP(**levers), Uniform(), rounds=3, targeting=Segments({"shoes": [0, 1]}))


def test_a_mechanism_that_sets_its_own_prices_takes_no_levers():
    with pytest.raises(InputError, match="cannot take squashing"):
        Myerson.example(2).replace(squash=0.5)
