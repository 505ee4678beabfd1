"""`run.table` against a full trace, and `run.pacing` on worked examples."""

import numpy as np
import pandas as pd
import pytest

from bidsim import InputError, Market, figures
from bidsim.agents import FixedMultiplier, Manual
from bidsim.market import breakdown
from bidsim.market.values import Constant, Recorded
from bidsim.mechanisms import GSP, FirstPrice


@pytest.mark.parametrize("by", ["bidder", ["segment", "period"], ["bidder", "hour", "segment"]])
def test_a_table_adds_up_the_auctions(by, monkeypatch):
    monkeypatch.setattr(breakdown, "_ROWS_AT_ONCE", 10)
    rng, rounds = np.random.default_rng(0), 3000
    values = rng.random((rounds, 3)) * (rng.random((rounds, 3)) < 0.6)
    segments, times = rng.integers(0, 2, rounds), np.sort(rng.uniform(0, 9, rounds))
    data = Recorded(values, segments=segments, segment_names=("x", "y"), times=times)
    options = {"ctr": 0.5, "cvr": 0.5, "clicks": "drawn", "period": 1.5}
    run = Market([FixedMultiplier(10)] * 3, GSP([1, 0.5]), data, **options).run(trace="full")
    auctions = pd.DataFrame({"hour": times // 1, "period": times // 1.5})
    auctions["segment"] = np.array(["x", "y"])[segments]
    sales = run.auctions().dropna().rename(columns={"name": "bidder"}).join(auctions, on="round")
    if "bidder" in by:
        eligible, bidders = np.nonzero(values)
        auctions = auctions.iloc[eligible].assign(bidder=np.array(run.names)[bidders])
    table, counts = run.table(by), auctions.groupby(by).size()
    sums = sales.assign(wins=1).groupby(by)[["wins", "clicks", "payment"]].sum()
    assert table.set_index(by).index.tolist() == counts.index.tolist()
    assert table["auctions"].tolist() == counts.tolist()
    expected = sums.reindex(counts.index, fill_value=0).to_numpy()
    assert table[["wins", "clicks", "spend"]].to_numpy() == pytest.approx(expected)
    totals = table[["conversions", "value"]].sum().tolist()
    assert totals == pytest.approx([run.conversions.sum(), run.welfare])


def test_a_table_refuses_keys_that_the_market_lacks():
    run = Market([FixedMultiplier()], GSP(), [[1]]).run()
    with pytest.raises(InputError, match="did you mean 'bidder'"):
        run.table("bidders")
    with pytest.raises(InputError, match="needs auctions with times"):
        run.table("hour")


@pytest.mark.parametrize("trace", [1, "full"])
def test_pacing(trace):
    # Each pays 1 in every auction of her own, which are half of the 40 in a period.
    values = np.tile([[3.0, 0], [0, 2]], (40, 1))
    bidders = [Manual(10, 1, name="daily"), Manual(80, 1, name="total", budget_type="total")]
    table = Market(bidders, FirstPrice(), values, period=40, cvr=0.25).run(trace=trace).pacing()
    assert table["bidder"].tolist() == ["daily", "daily", "total", "total"]
    assert table["budget"].tolist() == [10, 10, 40, 40]
    assert table["delivery"].tolist() == [1, 1, 0.5, 0.5]
    assert table["plan_distance"].tolist() == [0.5] * 4
    assert table["exhausted"].fillna(-1).tolist() == [18, 58, -1, -1]
    assert table["budget_bound"].tolist() == [True, True, False, False]
    assert (table["roas"].tolist(), table["cpa"].tolist()) == ([3, 3, 2, 2], [4] * 4)


def test_the_pacing_figure_shows_a_budget_gone_at_half_time():
    run = Market([Manual(50, 1)], FirstPrice(), Constant(1), rounds=300, period=100).run()
    spent, plan = figures.pacing(run, figures.style.figure()[1]).lines
    assert np.interp([25, 50, 75], *spent.get_data()) == pytest.approx([0.5, 1, 1], abs=0.03)
    assert np.interp([25, 75], *plan.get_data()) == pytest.approx([0.25, 0.75], abs=0.02)


def test_a_days_luck_breaks_no_target():
    bidders = [Manual(max_bid=1, roi_target=2), Manual(max_bid=1, cpa_target=1), Manual(max_bid=1)]
    values = np.tile(4 * np.eye(3), (400, 1))
    run = Market(bidders, FirstPrice(), values, cvr=0.5, clicks="drawn", period=3).run()
    assert (run.by_period["realised_value"] < run.by_period["spend"]).any(axis=0).all()
    table = run.bidders().fillna(-1)
    assert table["roi_violation"].tolist() == [0, 400 - run.conversions[1], 0]
    assert table[["roi_target", "cpa_target"]].to_numpy().tolist() == [[2, -1], [-1, 1], [-1, -1]]


def test_the_score_halves_twice_at_twice_the_target():
    bidders = [Manual(max_bid=1, cpa_target=2), Manual(max_bid=1, cpa_target=8), Manual(max_bid=1)]
    run = Market(bidders, FirstPrice(), np.tile(np.eye(3), (8, 1)), cvr=0.25).run()
    assert run.bidders()["cpa_score"].fillna(-1).tolist() == [0.5, 2, -1]


def test_every_auction_can_be_traced_without_every_point_of_the_paths():
    values = np.random.default_rng(0).random((500, 3))
    market = Market([FixedMultiplier(20, 0.5)] * 3, FirstPrice(), values)
    usual, full, auctions = (market.run(trace=length) for length in (200, "full", "auctions"))
    assert auctions.auctions().equals(full.auctions())
    assert np.array_equal(auctions.trace.spend, usual.trace.spend)
    with pytest.raises(InputError, match="auctions"):
        market.run(trace="all")
