"""The pacing variants, the two-multiplier bidder, and the controllers that act on ticks."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bidsim import Change, Market
from bidsim.agents import (
    PID,
    AdamPacing,
    MultiplicativePacing,
    OptimisticPacing,
    Throttling,
    TwoMultiplier,
)
from bidsim.market.values import Constant, Uniform
from bidsim.mechanisms import FirstPrice, Hybrid, SecondPrice

VARIANTS = [OptimisticPacing, AdamPacing, MultiplicativePacing]


def uniform_market(bidder, rounds=100_000, **options):
    return Market(
        [bidder], SecondPrice(), Uniform(), rounds=rounds, competing_bids=Uniform(), **options
    )


@pytest.mark.parametrize(
    ("cls", "expected"),
    [(OptimisticPacing, 0.15), (AdamPacing, 0.1), (MultiplicativePacing, math.expm1(0.075))],
)
def test_first_step(cls, expected):
    # She pays 1 against a plan of 0.25.
    run = Market([cls(1, step=0.1)], FirstPrice(), Constant(1), rounds=4).run()
    assert run.trace.pacing_multipliers[0, 0] == pytest.approx(expected)


@pytest.mark.parametrize("cls", VARIANTS)
def test_missed_rounds_count_as_lost_ones(cls):
    rng = np.random.default_rng(0)
    values, missed = rng.random((3000, 1)), rng.random(3000) < 0.5
    missed[1000] = False
    bidder, rivals = cls(40, step=0.02, max_value=1), np.where(missed, 9, rng.random(3000))
    lost = Market([bidder], SecondPrice(), values, competing_bids=rivals)
    absent = lost.replace(values=values * ~missed[:, None])
    ends = [market.run(trace="full").trace.pacing_multipliers[1000, 0] for market in (lost, absent)]
    assert ends[1] == pytest.approx(ends[0], rel=0.05 if cls is AdamPacing else 1e-9)
    assert ends[0] > 0.1


@pytest.mark.parametrize("cls", [*VARIANTS, TwoMultiplier, PID])
def test_steady_state_against_uniform_bids(cls):
    # Bidding αv spends α²/6 a round and earns α/3, so this budget needs α = ½.
    run = uniform_market(cls(budget_per_round=1 / 24)).run(1)
    assert run.trace.multipliers[100:180].mean() == pytest.approx(0.5, abs=0.02)
    assert run.value[0] / run.rounds == pytest.approx(1 / 6, abs=0.005)


@pytest.mark.parametrize(("rate", "target"), [(1 / 4, 4), (1 / 24, 1)])
def test_either_constraint_can_bind(rate, target):
    run = uniform_market(TwoMultiplier(budget_per_round=rate, roi_target=target, theory=True)).run(
        1
    )
    assert run.trace.pacing_multipliers[100:].mean() == pytest.approx(1, abs=0.02)


@given(st.integers(0, 10**6), st.floats(0.01, 1), st.floats(0.3, 5), st.floats(0, 1), st.booleans())
def test_two_multipliers_keep_both_constraints_after_every_round(seed, rate, target, share, theory):
    rng = np.random.default_rng(seed)
    values, rivals = rng.random((300, 1)) ** 0.3, np.sort(rng.random(300)) * rng.random()
    bidder = TwoMultiplier(budget_per_round=rate, roi_target=target, theory=theory)
    trace = Market([bidder], Hybrid(share), values, competing_bids=rivals).run(trace="full").trace
    assert (target * trace.spend <= trace.value + 1e-9).all()
    if theory:
        assert (trace.spend[:, 0] <= rate * (trace.rounds + 1) + 1e-9).all()


def test_a_pid_step_by_hand():
    # A tick spends 5 against a plan of 2.5, so the error is -1 and so is its change.
    bidder = PID(10, kp=0.2, ki=0.1, kd=0.05, initial_multiplier=0.5)
    run = Market([bidder], FirstPrice(), Constant(1), rounds=40, tick=10).run()
    assert run.trace.multipliers[9:11, 0] == pytest.approx([0.5, 0.5 * math.exp(-0.35)])


def test_a_pid_does_not_wind_up_against_its_clamp():
    # She cannot buy anything for most of the first period, and sits at her clamp.
    events = [Change(0, reserve=9), Change(10_000, reserve=0)]
    market = uniform_market(PID(10_000 / 24), rounds=20_000, period=10_000, events=events)
    trace = market.run(1).trace
    assert trace.multipliers.max() == trace.multipliers[99, 0] == 1
    assert np.interp(15_000, trace.rounds, trace.spend[:, 0]) == pytest.approx(5000 / 24, rel=0.1)


def test_throttling_enters_the_share_of_auctions_that_she_can_afford():
    # Bidding v spends 1/6 a round and earns 1/3, so she can enter a quarter of the auctions.
    run = uniform_market(Throttling(budget_per_round=1 / 24)).run(1)
    assert run.trace.spend[99, 0] == pytest.approx(50_000 / 24, rel=0.02)
    assert run.value[0] / run.rounds == pytest.approx(1 / 12, rel=0.03)
    sales = run.auctions().dropna()
    assert sales["bid"][:-1].equals(sales["value"][:-1])


@pytest.mark.parametrize("cls", [PID, Throttling])
def test_stale_numbers_never_break_the_budget(cls):
    run = uniform_market(cls(20), rounds=20_000, period=10_000, delay=6000).run(1)
    assert 0.97 * 20 <= run.by_period["spend"].max() <= 20
