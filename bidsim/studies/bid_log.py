"""A run's bids as a log, in the form that an ad platform would keep and the `log` kind reads."""

from typing import Any

import numpy as np
import pandas as pd

from bidsim.market.engine.log import Bids
from bidsim.market.predictors import Learned
from bidsim.market.rates import read_rates
from bidsim.market.run import Run
from bidsim.market.values.by_bid import like
from bidsim.protocol.errors import InputError
from bidsim.protocol.plugin import Floats


def bid_log(run: Run, start: Any = "2024-01-01") -> pd.DataFrame:
    """A row for each bid above zero in a replay of the `run`, whose time 0 is the date `start`.

    The columns are `auction`, `bidder`, `bid`, `multiplier` and `paid`; and `time`, `segment`,
    `ctr`, `pctr`, `cvr` and `pcvr` where the market has them. `multiplier` is the bid over the
    value that she was shown.
    """
    market = run.own_market
    if isinstance(market.pctr, Learned):
        raise InputError("a learned pctr is not kept for each bid, so this run has no log")
    batches = []

    def keep(bids: Bids) -> None:
        made = (bids.bids > 0) & (bids.values > 0)
        auctions = np.repeat(np.arange(len(bids.rounds)), np.diff(bids.starts))[made]
        by_entry = bids.bidders, bids.values, bids.bids, bids.payments
        batches.append(
            [bids.rounds[auctions], bids.segments[auctions], *(x[made] for x in by_entry)]
        )

    run.replay(keep)
    rounds, segments, bidders, shown, bids, paid = map(np.concatenate, zip(*batches, strict=True))
    log = {"auction": rounds, "bidder": np.array(run.names, object)[bidders]}
    if run.timeline.times is not None:
        hours = pd.to_timedelta(run.timeline.times[rounds], "h")
        log["time"] = (pd.Timestamp(start) + hours).floor("us")
    if len(market.segment_names) > 1:
        log["segment"] = np.array(market.segment_names, object)[segments]
    log |= {"bid": bids, "multiplier": bids / shown, "paid": paid}

    found = _by_bid(run, rounds, bidders)
    log |= {name: found[name] for name in ("ctr", "pctr", "cvr") if name in found}
    if market.pcvr is not None:  # she is shown a conversion's worth × pcvr
        worth = run.campaigns.conversion_values[bidders]
        log["pcvr"] = shown / np.where(worth > 0, worth, found["value"] / found["cvr"])
    return pd.DataFrame(log)


def _by_bid(run: Run, rounds: Any, bidders: Any) -> dict[str, Floats]:
    """The true values and the market's rates, for the bids in these sorted `rounds`."""
    traffic, parts = run.hindsight.traffic, []
    for first, block in traffic.blocks(0, run.rounds):
        rates = read_rates(
            run.own_market, block.values, traffic.by_bid(first, block), 0.0
        )._asdict()
        grids = {name: like(block.values, rate) for name, rate in rates.items() if len(rate)}
        rows = slice(*rounds.searchsorted([first, first + block.values.shape[0]]))
        if rows.start < rows.stop:
            cells = rounds[rows] - first, bidders[rows]
            parts.append({k: grid[cells] for k, grid in (grids | {"value": block.values}).items()})
    if not parts:
        raise InputError("nobody bid in this run, so it has no log")
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
