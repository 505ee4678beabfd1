"""The edges: extreme amounts and sizes, and processes that compile at the same time."""

import os
import subprocess
import sys

import numpy as np
import pytest

from bidsim import InputError, Market, Poisson
from bidsim.agents import BGPacing, Truthful
from bidsim.market.values import Constant, Uniform
from bidsim.mechanisms import FirstPrice, SecondPrice


def test_values_from_a_billionth_to_a_trillion_in_one_market():
    # Each has her own auctions, and can pay for 3 of her 10 items at first price.
    scales = 10.0 ** np.arange(-9, 13, 3)
    values = np.tile(np.diag(scales), (10, 1))
    run = Market([Truthful(3 * scale) for scale in scales], FirstPrice(), values).run()
    assert run.wins.tolist() == [3] * len(scales)
    assert run.spend == pytest.approx(3 * scales, rel=1e-12, abs=0)
    assert run.poa == pytest.approx(1)


@pytest.mark.parametrize("mechanism", [FirstPrice(reserve=1), SecondPrice(reserve=1)])
def test_one_bidder_in_one_round(mechanism):
    run = Market([BGPacing(5)], mechanism, [[2.0]]).run()
    assert run.revenue == (2 if isinstance(mechanism, FirstPrice) else 1)
    assert (run.liquid_welfare, run.poa) == (2, pytest.approx(1))
    assert len(run.audit()) == len(run.auctions()) == 1


def test_a_hundred_thousand_bidders():
    scales = np.random.default_rng(0).permutation(100_000) + 1.0
    market = Market([Truthful()] * 100_000, SecondPrice(), np.tile(scales, (3, 1)))
    run = market.run()
    assert run.wins[scales.argmax()] == 3
    assert (run.revenue, run.liquid_welfare) == (3 * 99_999, 3 * 100_000)
    assert run.poa == pytest.approx(1)


@pytest.mark.parametrize(
    "start",
    [
        lambda: Market([Truthful()], FirstPrice(), Uniform(), rounds=10**9).run(trace="full"),
        lambda: Market([Truthful()] * 999, FirstPrice(), Constant(), rounds=10**6, period=1).run(),
        lambda: Poisson(duration="1 week", rate=1e9),
    ],
)
def test_a_size_past_the_limits_is_refused_at_once(start):
    with pytest.raises(InputError, match=r"limit|at most"):
        start()


def test_two_processes_fill_one_empty_cache_and_a_third_reads_it(tmp_path):
    script = """
from bidsim import Market, agents, mechanisms
print(Market([agents.Truthful()] * 2, mechanisms.SecondPrice(), [[3, 2], [1, 5]]).run().revenue)
"""
    command, env = [sys.executable, "-c", script], os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    both = [subprocess.Popen(command, env=env, stdout=subprocess.PIPE) for _ in range(2)]
    assert [float(each.communicate()[0]) for each in both] == [3, 3]
    written = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*.nb*")}
    assert float(subprocess.check_output(command, env=env)) == 3
    assert written
    assert written == {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*.nb*")}
