import math
import re
from pathlib import Path

import numpy as np
import pytest

import bidsim
from bidsim.agents import BGPacing, FixedMultiplier, Manual, Truthful
from bidsim.agents.valuations import Cap
from bidsim.mechanisms import FirstPrice, SecondPrice
from bidsim.reporting import scoreboards
from bidsim.studies.scoreboard import GROUPS, MARKETS, StandardMarket

SMALL = StandardMarket("second_price", "uniform", 3, 500, 0.5, "copies")


def test_share_and_delivery_of_a_worked_example():
    # With 4 to spend, bidding her value buys the first auction alone: utility 1. A multiplier of
    # ½ buys the other two instead: utility 3 + 3.
    market = bidsim.Market(
        [Truthful(budget=4)], SecondPrice(), [[5], [4], [4]], competing_bids=[4, 1, 1]
    )
    table = bidsim.score([Truthful(), FixedMultiplier(multiplier=0.5)], market)
    assert table.bidder.tolist() == ["truthful", "fixed_multiplier(multiplier=0.5)"]
    assert table.share.tolist() == pytest.approx([1 / 6, 1])
    assert table.delivery.tolist() == [1, 0.5]
    assert table.roi_violation.tolist() == [0, 0]


def test_copies_are_summed_and_keep_their_campaigns():
    # Each is alone in her auction. The first pays 4 for a value of 4, of which her target allows 2.
    bidders = [Truthful(roi_target=2), Truthful()]
    market = bidsim.Market(bidders, FirstPrice(), [[4, 0], [0, 6]])
    (row,) = bidsim.score(FixedMultiplier(budget=1, name="mine"), market).itertuples()
    assert (row.bidder, row.roi_violation) == ("mine", pytest.approx(2 / 10))
    assert row.share == pytest.approx(-2 / 8)
    assert math.isnan(row.delivery)


def test_a_benchmark_of_zero_is_explained():
    market = bidsim.Market([Truthful(1)], FirstPrice(reserve=2), [[1], [1]])
    with pytest.warns(UserWarning, match="no fixed multiplier gains any utility"):
        (row,) = bidsim.score(Truthful(), market).itertuples()
    assert math.isnan(row.share)
    assert row.delivery == 0


def test_a_valuation_and_her_own_cap_on_bids_are_kept():
    # Her wins are worth 5 in all, so one at a price of 1 is the best that she can do.
    campaign = Truthful(valuation=Cap(5))
    market = bidsim.Market([campaign], SecondPrice(), [[5], [5], [5]], competing_bids=1)
    table = bidsim.score([Truthful(), Manual(max_bid=2)], market)
    assert table.bidder.tolist() == ["truthful", "manual(max_bid=2.0)"]
    assert table.share.tolist() == pytest.approx([1, 1])


def test_the_field_is_not_scored_and_budgets_follow_truthful_spend():
    slack = StandardMarket("second_price", "uniform", 3, 500, 2, "field")
    (row,) = bidsim.score("truthful", slack).itertuples()
    assert (row.share, row.delivery) == pytest.approx((1, 0.5))


def test_the_worst_markets_say_when_they_leave_out_those_of_few_wins():
    few = StandardMarket("second_price", "uniform", 3, 20, 0.5, "copies")
    table = bidsim.score("truthful", [SMALL, few])
    both, one = (scoreboards.summarise(rows).tables[1] for rows in (table, table[:1]))
    assert [row["auctions"] for row in both.rows] == [500]
    assert "leaving out the markets of few wins" in both.title
    assert one.title == "Where each does worst"


def test_a_bidder_who_cannot_run_keeps_the_other_rows():
    late = StandardMarket("second_price", "uniform", 3, 500, 0.5, "copies", delay=0.01)

    class Prompt(Truthful):
        tolerates_delay = False

    with pytest.warns(UserWarning, match="no score") as caught:
        table = bidsim.score(["bg_pasing", Prompt(), "truthful"], [SMALL, late])
    assert table.share.notna().tolist() == [False, False, True, False, True, True]
    assert "did you mean 'bg_pacing'" in str(caught[0].message)
    assert "cannot work with a delay" in table.error[3]


def test_the_seed_fixes_the_table_and_repeated_names_are_told_apart():
    table = bidsim.score([BGPacing(), "bg_pacing"], SMALL, seed=3)
    assert table.bidder.tolist() == ["bg_pacing", "bg_pacing (2)"]
    assert table.share[0] == table.share[1] != bidsim.score("bg_pacing", SMALL, seed=4).share[0]


def test_she_is_told_when_the_market_replaces_a_term_of_hers():
    market = bidsim.Market([Truthful()], SecondPrice(), [[1.0]])
    with pytest.warns(UserWarning, match="sets quality and roi_target, so truthful's own is not"):
        bidsim.score(Truthful(5, quality=0.5, roi_target=3), market)


def test_a_scenario_is_scored_under_its_name():
    (row,) = bidsim.score("bg_pacing", "first_market").itertuples()
    assert (row.market, row.group) == ("first_market", "own")
    assert 0.5 < row.share < 1.1


@pytest.mark.parametrize("group", GROUPS)
def test_each_group_has_the_feature_that_it_is_named_for(group):
    smallest = min((m for m in MARKETS if m.group == group), key=lambda m: m.auctions * m.bidders)
    market = smallest.template(seed=0).market
    run = market.run()
    assert market.is_delayed == (group == "delayed")
    assert len(run.periods()) == (7 if group == "daily" else 1)
    assert (run.campaigns.roi_targets[0] > 1) == (group == "roi")
    if group == "drifting":
        levels = np.reshape(market.competing_bids, (20, -1)).mean(axis=1)
        assert levels.max() > 2 * levels.min()


def test_the_standard_markets_have_distinct_names():
    assert len({each.name for each in MARKETS}) == len(MARKETS)


@pytest.mark.parametrize(
    ("bidders", "markets", "message"),
    [
        ([], SMALL, "at least one bidder"),
        (BGPacing, SMALL, "is a class"),
        (3, SMALL, "expected a bidder"),
        ("truthful", np.ones((2, 2)), "expected a market"),
        ("truthful", "stationery", "did you mean 'stationary'"),
    ],
)
def test_bad_arguments(bidders, markets, message):
    with pytest.raises(bidsim.InputError, match=message):
        bidsim.score(bidders, markets)


def test_a_bad_seed_or_shape_is_refused():
    with pytest.raises(bidsim.InputError, match="seed must be"):
        bidsim.score("truthful", SMALL, seed=-1)
    with pytest.raises(bidsim.InputError, match="did you mean 'lognormal'"):
        StandardMarket("gsp", "normal", 5, 500, 0.5, "copies")


def test_a_fault_in_her_start_keeps_the_other_rows():
    class Hasty(Truthful):
        def start(self, setting):
            self.step = 1 / (setting.budget - setting.budget)

    with pytest.warns(
        UserWarning, match="hasty has no score in 1 of 1 market: .*ZeroDivisionError"
    ):
        table = bidsim.score([Hasty(), "truthful"], SMALL)
    assert table.share.notna().tolist() == [False, True]


def test_the_manuals_row_matches_a_fresh_score():
    page = (Path(__file__).parents[2] / "docs" / "scoreboard.md").read_text()
    row = next(line for line in page.splitlines() if line.startswith("| `bg_pacing` | value"))
    table = bidsim.score("bg_pacing", ["drifting", "delayed", "daily"])
    for group, cell in zip(("drifting", "delayed", "daily"), row.split("|")[4:], strict=False):
        shares = table[(table.group == group) & (table.affordable_wins >= 10)].share
        written = [float(number) for number in re.findall(r"[\d.]+", cell)]
        assert written == pytest.approx([shares.mean(), shares.min()], abs=0.006)
