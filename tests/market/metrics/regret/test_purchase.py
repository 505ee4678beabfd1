import numpy as np
import pytest

from bidsim.market.metrics.regret.purchase import binned, purchase
from bidsim.market.metrics.regret.winnable import BASE, GAIN, RATIO, SLOPE

RATIOS = {
    "spread, and past 1": lambda rng: 1.5 * rng.random(400),
    "in one bin": lambda rng: 1e-3 * rng.random(400),
    "tied": lambda rng: rng.integers(1, 11, 400) / 10,
}


def table_of(ratios, rng):
    table = np.zeros((len(ratios), 7))
    table[:, RATIO], table[:, GAIN] = ratios, rng.random(len(ratios))
    return table


@pytest.mark.parametrize("ratios", RATIOS)
@pytest.mark.parametrize("share", [0.001, 0.3, 0.999, 2])
def test_at_second_price_it_buys_the_cheapest_value_first(ratios, share):
    rng = np.random.default_rng(0)
    table = table_of(RATIOS[ratios](rng), rng)
    table[:, BASE] = table[:, GAIN] * table[:, RATIO]
    in_order = table[np.argsort(table[:, RATIO])][: np.sum(table[:, RATIO] <= 1)]
    spends, values = (np.append(0, in_order[:, column].cumsum()) for column in (BASE, GAIN))
    money = share * spends[-1]
    bought = purchase(binned(table), money)
    assert bought.value == pytest.approx(np.interp(money, spends, values))
    assert bought.multiplier == np.append(in_order[:, RATIO], 1)[spends.searchsorted(money) - 1]


@pytest.mark.parametrize("ratios", RATIOS)
@pytest.mark.parametrize("multiplier", [0.0005, 0.15, 0.55, 0.97])
def test_at_first_price_it_finds_the_multiplier_from_its_spend(ratios, multiplier):
    rng = np.random.default_rng(0)
    table = table_of(np.append(RATIOS[ratios](rng), 1e-6), rng)
    table[:, SLOPE] = table[:, GAIN]
    value = table[table[:, RATIO] <= multiplier, GAIN].sum()
    bought = purchase(binned(table), multiplier * value)
    assert (bought.multiplier, bought.value) == pytest.approx((multiplier, value))
