"""`settling()` on made-up paths of known kind, and on a ring of pacers."""

import numpy as np
import pytest
from scipy.signal import lfilter

import bidsim
from bidsim.agents import BGPacing
from bidsim.market.metrics.equilibria import settling
from bidsim.mechanisms import SecondPrice

ROUNDS = np.arange(20_000)
NOISE = np.random.default_rng(0).normal(size=len(ROUNDS))
SLOW_NOISE = lfilter([0.14], [1, -0.99], NOISE)


class Following(bidsim.Bidder):
    path: np.ndarray

    def start(self, setting):
        self.multiplier = 1.0

    def bid(self, auction):
        self.multiplier = self.path[auction.round]
        return self.multiplier * auction.value


def wave(period):
    return np.sin(2 * np.pi * ROUNDS / period + 1)


def logistic(growth):
    path = [0.3]
    for _ in ROUNDS[1:]:
        path.append(growth * path[-1] * (1 - path[-1]))
    return np.array(path)


def judged(movement):
    market = bidsim.Market(
        [Following(path=0.5 + movement / 2)], SecondPrice(), np.ones((20_000, 1))
    )
    return market.run().settling().iloc[0]


@pytest.mark.parametrize(
    ("movement", "verdict", "length"),
    [
        (0 * NOISE, "settled", np.nan),
        (0.05 * NOISE, "settled", np.nan),
        (0.05 * SLOW_NOISE, "settled", np.nan),
        (0.2 * SLOW_NOISE, "wandering", np.nan),
        (0.14 * wave(1000), "cycling", 1000),
        (0.03 * wave(100), "cycling", 100),  # the default trace sees one point of each turn
        (0.1 * wave(534) + 0.1 * NOISE, "cycling", 534),
        (0.14 * wave(5000), "unknown", np.nan),
        (0.2 * ROUNDS / len(ROUNDS) + 0.02 * NOISE, "drifting", np.nan),
        (logistic(3.83), "cycling", 3),
        (logistic(3.6), "chaotic", np.nan),
        (0.2 * logistic(3.9), "chaotic", np.nan),
    ],
)
def test_paths_of_known_kind(movement, verdict, length):
    row = judged(movement)
    assert row.verdict == verdict
    assert row.cycle_rounds == pytest.approx(length, rel=0.03, nan_ok=True)


def test_a_cycle_that_the_trace_cannot_resolve_gets_no_length(monkeypatch):
    monkeypatch.setattr(settling, "_MOST_POINTS", 1009)
    assert np.isnan(judged(0.2 * wave(23)).cycle_rounds)
    assert judged(0.2 * wave(1000)).cycle_rounds == pytest.approx(1000, rel=0.03)


@pytest.mark.parametrize(("step", "verdict"), [(0.3, "cycling"), (1, "chaotic"), (3, "chaotic")])
def test_a_ring_turns_chaotic_as_its_step_grows(step, verdict):
    values = np.tile([[4, 1, 0], [0, 4, 1], [1, 0, 4]], (10_000, 1))
    bidders = [BGPacing(5000, step=step, initial_multiplier=start) for start in (0, 0.3, 0.9)]
    run = bidsim.Market(bidders, SecondPrice(), values).run(1)
    table = run.settling()
    assert set(table.verdict) == {verdict}
    if verdict == "cycling":
        path = run.replay(trace="full").trace.multipliers[13_500:27_000, 0]
        peaks = np.flatnonzero(path > 0.99)
        starts = peaks[1:][np.diff(peaks) > 100]
        assert table.cycle_rounds[0] == pytest.approx(np.diff(starts).mean(), rel=0.02)
