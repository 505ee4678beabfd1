"""Kernels are specialised to a market's size and storage. None of that may change a result."""

import numpy as np
import pytest
from scipy import sparse

from bidsim import Market
from bidsim.agents import PID, BGPacing, CompetitiveLearner, Truthful
from bidsim.mechanisms import GSP, SecondPrice


class PlainPacer(BGPacing):
    compiled = False


def test_many_bidders_of_all_sorts_run_alike_sparse_and_dense():
    rng, count = np.random.default_rng(0), 150
    kinds = [BGPacing] * 100 + [CompetitiveLearner, PlainPacer] * 5 + [PID] * 30 + [Truthful] * 10
    bidders = [kind(rng.uniform(0.1, 3), quality=rng.uniform(0.5, 2)) for kind in kinds]
    values = rng.lognormal(size=(600, count)) * (rng.random((600, count)) < 0.05)
    mechanism = GSP([1, 0.5], reserve=tuple(rng.uniform(0, 0.5, count)))
    dense, scattered = (
        Market(bidders, mechanism, storage(values), period=250).run(1, trace="full")
        for storage in (np.asarray, sparse.csr_array)
    )
    assert dense.revenue > 0
    assert scattered.auctions().equals(dense.auctions())
    np.testing.assert_array_equal(scattered.trace.multipliers, dense.trace.multipliers)


def test_thousands_of_pacers_run_alike_sparse_and_dense():
    values = sparse.random_array((400, 2500), density=0.004, rng=0)
    dense, scattered = (
        Market([BGPacing(0.2)] * 2500, SecondPrice(), each).run()
        for each in (values.toarray(), values)
    )
    assert dense.revenue > 0
    assert scattered.spend == pytest.approx(dense.spend, rel=1e-12)  # either of two tied bids


@pytest.mark.parametrize("count", [3, 13, 150])
def test_the_first_zero_value_may_come_late(count):
    values = np.random.default_rng(count).random((120, count))
    values[60:] *= np.random.default_rng(0).random((60, count)) < 0.5
    compiled, plain = (
        Market([kind(20 / count)] * count, SecondPrice(), values).run(trace="full")
        for kind in (BGPacing, PlainPacer)
    )
    assert compiled.auctions().equals(plain.auctions())
