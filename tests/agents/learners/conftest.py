import math
from types import SimpleNamespace

import numpy as np
import pytest

from bidsim import Market
from bidsim.mechanisms import FirstPrice
from bidsim.protocol.bidder import Outcome, Setting


@pytest.fixture(scope="session")
def play():
    """Run one learner against outside bids. Gives the run, her bids and her final state."""

    def run(learner, values, rivals, mechanism=None, seed=0, **options):
        options.setdefault("feedback", learner.feedback)
        values = np.asarray(values, float)[:, None]
        market = Market(
            [learner], mechanism or FirstPrice(), values, competing_bids=rivals, **options
        )
        simulation, seen = market.start(seed), []
        simulation.watch(
            lambda bids: seen.append(np.array([bids.bids, bids.clicks, bids.payments]))
        )
        finished = simulation.finish()
        bids, clicks, payments = np.hstack(seen)
        state = simulation.state(0)
        return SimpleNamespace(
            run=finished, bids=bids, clicks=clicks, payments=payments, state=state
        )

    return run


@pytest.fixture(scope="session")
def started():
    """A learner set up for some rounds of values in [0, 1], whose rules run as plain Python."""

    def start(learner, rounds):
        learner.start(Setting(0, math.inf, rounds, rounds, rounds, 1.0, 1.0, 1.0, 1, 0))
        return learner

    return start


@pytest.fixture(scope="session")
def told():
    """The outcome of a first-price auction, with all that any feedback model reveals."""

    def outcome(bid, rival, value=1.0, share=1.0):
        won = bid > 0 and bid >= rival
        base = (1 - share) * rival
        quote = SimpleNamespace(
            threshold=rival, ceiling=math.inf, clicks=1.0, share=share, base=base
        )
        payment = won * (base + share * bid)
        return Outcome(
            value, bid, won, float(won), payment, 0.0, 0, 0, max(bid, rival), rival, 1, [quote]
        )

    return outcome
