import numpy as np
import pytest

import bidsim
from bidsim.agents import Truthful
from bidsim.market.values import Recorded
from bidsim.mechanisms import FirstPrice

TIMES = np.sort(np.random.default_rng(0).uniform(0, 72, 3000))


def drawn_rows(times=None, rows=3000, **options):
    """Each row's value is its number, from 1."""
    log = Recorded(np.arange(1.0, rows + 1)[:, None], times=times, resample=True)
    run = bidsim.Market([Truthful()], FirstPrice(), log, **options).run(trace="full")
    return run.auctions()["value"].to_numpy(int) - 1, run


@pytest.mark.parametrize(
    "options",
    [{"times": TIMES}, {"arrivals": TIMES}, {"times": TIMES, "rounds": 7000}],
    ids=["logged", "given", "longer"],
)
def test_each_auction_is_drawn_from_its_own_hour(options):
    rows, run = drawn_rows(**options)
    np.testing.assert_array_equal(TIMES[rows] // 1, run.timeline.times[:-1] // 1)
    share_met = 1 - np.exp(-run.rounds / 3000)  # as in any bootstrap
    assert len(set(rows)) / 3000 == pytest.approx(share_met, abs=0.03)


def test_quiet_hours_are_joined_but_not_across_midnight():
    rows, _ = drawn_rows(TIMES[::50], rows=60)
    np.testing.assert_array_equal(TIMES[::50][rows] // 24, TIMES[::50] // 24)
    assert (rows != np.arange(60)).mean() > 0.7


def test_rows_without_times_keep_to_their_budget_period_if_there_is_one():
    np.testing.assert_array_equal(drawn_rows(period=1000)[0] // 1000, np.arange(3000) // 1000)
    assert drawn_rows()[0][:100].max() > 2000
