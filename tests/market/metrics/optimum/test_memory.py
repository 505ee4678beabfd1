"""A sweep solves thousands of optima, so each must free its values at once."""

import gc
import tracemalloc

import pytest

from bidsim import Market
from bidsim.agents import BGPacing
from bidsim.market.values import Uniform
from bidsim.mechanisms import SecondPrice


@pytest.mark.parametrize("metric", ["audit", "ex_ante_optimum"])
def test_no_values_wait_for_the_garbage_collector(metric):
    bidders = [BGPacing(budget) for budget in (500, 2000, 20_000)]

    def job():
        run = Market(bidders, SecondPrice(), Uniform(), rounds=30_000).run()
        return run.poa, getattr(run, metric)()

    job()  # which compiles
    gc.disable()
    tracemalloc.start()
    try:
        job()
        held = tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
        gc.enable()
    assert held < 30_000 * 3 * 8 / 2
