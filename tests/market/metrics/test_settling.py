"""`settling()` on made-up paths of known kind, and on a ring of pacers."""

import numpy as np
import pytest
from scipy.signal import lfilter

import bidsim
from bidsim.agents import BGPacing, TwoMultiplier
from bidsim.market.metrics.equilibria import settling
from bidsim.market.values import Constant, Uniform
from bidsim.mechanisms import FirstPrice, SecondPrice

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


@pytest.mark.parametrize("mechanism", [FirstPrice(), SecondPrice()], ids=repr)
@pytest.mark.parametrize(
    "bidder",
    [BGPacing(roi_target=2), BGPacing(roi_target=0.5), TwoMultiplier(roi_target=1.2)],
    ids=repr,
)
def test_one_whom_only_her_target_holds_back_is_in_balance(bidder, mechanism):
    table = bidsim.Market([bidder] * 2, mechanism, Uniform(), rounds=20_000).run(1).settling()
    assert table.imbalance.max() < 0.02


def test_spend_beyond_a_target_is_an_imbalance():
    bidder = Following(path=np.full(1000, 0.75), roi_target=2)  # 0.75 where 0.5 is allowed
    run = bidsim.Market([bidder], FirstPrice(), Constant(), rounds=1000).run()
    assert run.settling().imbalance[0] == pytest.approx(0.5)


@pytest.mark.parametrize("plan", ["traffic", "rounds", "even"])
@pytest.mark.parametrize("terms", [{}, {"budget_type": "total"}])
@pytest.mark.parametrize("at", [200, 600, 950])
def test_imbalance_is_against_the_plan_that_a_raise_left_her_with(at, terms, plan):
    # She pays just what is planned: 0.1 a round, and after the raise 0.3.
    path = np.where(np.arange(1000) < at, 0.1, 0.3)
    options = {"arrivals": np.arange(1000) / 10, "period": "250 rounds" if terms else None}
    events = [bidsim.Change(f"{at} rounds", budgets={0: path.sum()})]
    bidders = [Following(100, path=path, plan=plan, **terms)]
    run = bidsim.Market(bidders, FirstPrice(), np.ones((1000, 1)), events=events, **options).run()
    assert run.settling().imbalance[0] == pytest.approx(0, abs=1e-9)


def test_imbalance_follows_her_own_traffic():
    # She has 500 auctions, 400 of them in the second half, and pays the planned 0.2 in each.
    values = ((np.arange(1000) % 5 == 0) ^ (np.arange(1000) >= 500))[:, None] * 1.0
    run = bidsim.Market([Following(100, path=np.full(1000, 0.2))], FirstPrice(), values).run()
    assert run.settling().imbalance[0] == pytest.approx(0, abs=1e-9)


@pytest.mark.parametrize(("later", "imbalance"), [(0.1, 0), (0.15, 0), (0.18, 0.2), (0.05, 0.5)])
def test_she_may_keep_to_her_plan_or_make_up_a_backlog(later, imbalance):
    # Her plan is 0.1 a round. She spends 17.5 in the first 450, which leaves 0.15 for each other.
    path = np.where(np.arange(1000) < 450, 17.5 / 450, later)
    run = bidsim.Market([Following(100, path=path)], FirstPrice(), Constant(), rounds=1000).run()
    assert run.settling().imbalance[0] == pytest.approx(imbalance, abs=0.001)
