"""The market that is set beside a log, and how much its spend varies by itself."""

import numpy as np

from bidsim.market.market import Market
from bidsim.market.metrics.regret.history import may_overbid
from bidsim.protocol.errors import InputError
from bidsim.protocol.plugin import Floats
from bidsim.scenarios.data import Dataset
from bidsim.scenarios.scenario import Scenario
from bidsim.studies.bootstrap import with_expected_clicks

_SEEDS = 10


def replaying(scenario: Scenario, data: Dataset, seed: int) -> Market:
    """The scenario's market, on the logged auctions in their order."""
    if data.sample_share == 1:
        if data.values.resample:
            hint = "validate the log as it was, with values.resample=false"
            raise InputError(f"{scenario.name}: {hint}")
        return scenario.market(seed)
    market = scenario.with_changes({"rounds": data.values.values.shape[0]}).market(seed)
    assert market.recorded
    # A sample's share of a budget buys too few whole clicks to be spent as the real one is.
    return with_expected_clicks(market.replace(values=market.recorded.replace(resample=False)))


def spread_of_spend(market: Market, seed: int) -> Floats:
    """By bidder: the standard deviation of her spend over other seeds, or zeros.

    It matters only where a campaign with a target answers her luck, and so multiplies it.
    """
    if market.clicks != "drawn" or not any(map(may_overbid, market.bidders)):
        return np.zeros(len(market.bidders))
    spends = [market.run(seed + 1 + k, trace=1).spend for k in range(_SEEDS)]
    return np.asarray(np.std(spends, axis=0, ddof=1))
