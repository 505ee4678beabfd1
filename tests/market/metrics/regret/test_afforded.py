import numpy as np
import pytest

from bidsim.market.metrics.regret.afforded import best_afforded
from bidsim.market.metrics.regret.winnable import BASE, GAIN, RATIO, SLOPE


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize("width", [1, 1e-3])
def test_it_finds_the_best_ratio_or_bounds_it_where_ratios_crowd(seed, width):
    rng, table = np.random.default_rng(seed), np.zeros((200, 7))
    table[:, RATIO] = width * rng.random(200)
    table[:, GAIN], table[:, BASE], table[:, SLOPE] = rng.random((3, 200)) * [[1], [1], [0.05]]
    table[0, [RATIO, GAIN]] = 0, 20

    def utility(multiplier):
        won = table[table[:, RATIO] <= multiplier]
        return (won[:, GAIN] - won[:, BASE] - won[:, SLOPE] * multiplier).sum()

    found, multiplier, bound = best_afforded(table, len(table), 0.0, 1.0)
    best = max(map(utility, table[:, RATIO]))
    assert found == pytest.approx(utility(multiplier))
    assert best <= bound + 1e-12
    if width == 1:
        assert (found, bound) == pytest.approx((best, best))
