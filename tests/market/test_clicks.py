"""Predicted and drawn clicks against closed forms, a published table, and worked examples."""

import math

import numpy as np
import pandas as pd
import pytest
from scipy import sparse, special, stats

from bidsim import (
    Bidder,
    Change,
    InputError,
    Learned,
    Market,
    Noisy,
    Poisson,
    RandomTargeting,
    Segments,
)
from bidsim.agents import FixedMultiplier, Manual
from bidsim.market.split import NOT_HELD, Split
from bidsim.market.values import Constant, LogNormal, Recorded, Uniform
from bidsim.mechanisms import GSP, FirstPrice

PAIR = [FixedMultiplier()] * 2
PHI = stats.norm.cdf


@pytest.mark.parametrize("sigma", [0.2, 0.5])
def test_noisy_predictions_move_revenue_as_the_closed_forms_say(sigma):
    rounds, ctr = 200_000, 0.04
    market = Market(PAIR, GSP(), Constant(1), rounds=rounds, ctr=ctr, pctr=Noisy(sigma))
    by_click = 2 * math.exp(sigma**2) * PHI(-sigma * math.sqrt(2))
    by_impression = 2 * PHI(-sigma / math.sqrt(2))
    assert market.run().revenue / rounds / ctr == pytest.approx(by_click, abs=0.003)
    market = market.replace(billing="impression")
    assert market.run().revenue / rounds / ctr == pytest.approx(by_impression, abs=0.003)
    # At first price each winner pays her predicted rate.
    predicted = market.replace(mechanism=FirstPrice()).run().revenue / rounds / ctr
    assert predicted == pytest.approx(2 * PHI(sigma / math.sqrt(2)), abs=0.005)


def test_billed_by_click_a_common_bias_changes_nothing():
    options = {"rounds": 5000, "ctr": Uniform(0.1, 0.5), "clicks": "drawn"}
    bidders = [FixedMultiplier(100), FixedMultiplier()]
    one, other = (
        Market(bidders, GSP(reserve=0.2), Uniform(), pctr=Noisy(0.3, bias), **options).run(1)
        for bias in (1, 1.7)
    )
    assert other.clicks.tolist() == one.clicks.tolist()
    assert other.spend == pytest.approx(one.spend)


AUCTION_GYM = {2: (0.717, 0.411), 3: (0.8, 0.551), 4: (0.857, 0.629), 5: (0.901, 0.684)}
AUCTION_GYM[6] = (0.935, 0.727)


def test_auction_gym():
    """Its configuration SP_Oracle: welfare and revenue by the number of bidders in an auction."""
    rng, rounds = np.random.default_rng(0), 150_000
    weights, worth = rng.normal(size=(6, 12, 5)), rng.lognormal(0.1, 0.2, (6, 12))
    intercepts = -3 - rng.random((6, 12))
    rates = special.expit(
        np.einsum("tf,baf->tba", rng.normal(size=(rounds, 5)), weights) + intercepts
    )
    ad = (rates * worth).argmax(axis=2)
    ctr, values = np.take_along_axis(rates, ad[..., None], 2)[..., 0], worth[np.arange(6), ad]
    places = rng.permuted(np.tile(np.arange(6), (rounds, 1)), axis=1)
    for k, published in AUCTION_GYM.items():
        market = Market(PAIR * 3, GSP(), values * (places < k), ctr=ctr, billing="impression")
        run = market.run()
        assert (run.welfare / rounds, run.revenue / rounds) == pytest.approx(published, abs=0.005)


@pytest.mark.parametrize("billing", ["click", "impression"])
def test_a_drawn_market_averages_to_the_expected_one(billing):
    rng = np.random.default_rng(0)
    values, ctr, cvr = rng.uniform(0.1, 0.9, (3, 2000, 3))
    market = Market(
        [FixedMultiplier(quality=0.7), FixedMultiplier(multiplier=0.6), Manual(max_bid=0.4)],
        GSP([1, 0.5], reserve=0.1),
        values,
        **{"ctr": ctr, "cvr": cvr, "pctr": rng.uniform(0.1, 0.9, ctr.shape), "billing": billing},
    )
    expected, drawn = market.run(), market.replace(clicks="drawn")
    runs = [drawn.run(seed) for seed in range(100)]
    assert runs[0].value.tolist() == expected.value.tolist()
    for name in ("clicks", "conversions", "spend", "realised_value"):
        samples = np.array([getattr(run, name) for run in runs])
        error = np.abs(samples.mean(axis=0) - getattr(expected, name))
        assert (error <= 4 * samples.std(axis=0) / 10 + 1e-9).all()
        assert name == "spend" or samples.std(axis=0).min() > 1


def test_both_sides_of_a_comparison_share_their_draws():
    market = Market([FixedMultiplier()], GSP(), Uniform(), rounds=500, ctr=0.5, clicks="drawn")
    one = market.run(3, "full").auctions()
    other = market.replace(mechanism=GSP(reserve=0.5)).run(3, "full").auctions()
    sold = other["winner"] == 0
    assert 0 < one["clicks"][sold].sum() < sold.sum() < 500
    assert one["clicks"][sold].equals(other["clicks"][sold])


def test_late_billing_delivers_too_much_and_bills_the_budget():
    market = Market([Manual(2.5, 1)], FirstPrice(), Constant(1), rounds=20, billing_delay=4)
    run = market.run()
    # She learns of round 0's bill at round 4, and of round 1's at 5, which leaves her 0.5 to bid.
    assert (run.wins[0], run.spend[0], run.unbilled[0]) == (6, 2.5, 3)
    assert run.pacing()["unbilled"].tolist() == [3]


class Listening(Bidder):
    def start(self, setting):
        self.round = self.plan = 0.0
        self.reports = np.zeros((3, 3))

    def bid(self, auction):
        self.round = auction.round
        return auction.value

    def learn(self, outcome):
        self.plan += outcome.planned

    def convert(self, report):
        if report.round < 3:
            self.reports[report.round, 0] = self.round
            self.reports[report.round, 1] = report.value
            self.reports[report.round, 2] = report.predicted_value


def finished(market, seed=0):
    simulation = market.start(seed)
    simulation.advance(math.inf)
    return simulation


def test_conversions_are_reported_after_their_delay():
    options = {"rounds": 10, "ctr": 0.5, "cvr": 0.1, "pcvr": 0.3, "conversion_delay": 4}
    reports = finished(Market([Listening()], GSP(), Constant(2), **options)).state(0).reports
    assert reports == pytest.approx(np.array([[3, 1, 3], [4, 1, 3], [5, 1, 3]]))


def test_forecast_errors_are_log_normal_with_the_right_mean():
    market = Market([Listening(1)] * 130, GSP(), Uniform(), rounds=5, cvr=1, forecast_error=0.3)
    plans = [finished(market, seed) for seed in range(8)]
    logs = -np.log([simulation.state(i).plan for simulation in plans for i in range(130)])
    assert logs.std() == pytest.approx(0.3, abs=0.02)
    assert np.exp(logs).mean() == pytest.approx(1, abs=0.03)


def test_thompson_sampling_finds_the_better_ad_that_greedy_can_miss():
    def shares(exploration):
        pctr = Learned(prior=0.02, exploration=exploration)
        options = {"rounds": 20_000, "ctr": [0.1, 0.2], "pctr": pctr, "clicks": "drawn"}
        market = Market(PAIR, GSP(), Constant(1), **options)
        return [market.run(seed).wins[1] / 20_000 for seed in range(20)]

    assert min(shares("greedy")) < 0.01
    assert np.mean(shares("thompson")) > np.mean(shares("greedy"))
    optimistic = Learned(exploration="thompson")
    options = {"rounds": 20_000, "ctr": [0.1, 0.2], "pctr": optimistic, "clicks": "drawn"}
    market = Market(PAIR, GSP(), Constant(1), **options)
    assert min(market.run(seed).wins[1] for seed in range(20)) > 18_000


def test_rates_follow_their_values_by_name_and_when_resampled():
    values = pd.DataFrame({"b": [1.0, 2, 4], "a": [0.0, 0, 0]})
    ctr = np.array([[1, 0], [0.5, 0], [0.25, 0]])
    bidders = [FixedMultiplier(name="a"), FixedMultiplier(name="b")]
    market = Market(bidders, GSP(), Recorded(values, resample=True), rounds=100, ctr=ctr)
    assert market.run().value.tolist() == market.replace(period=50).run().value.tolist() == [0, 100]


def test_a_chunked_model_as_a_rate_reads_the_same_for_the_optimum():
    targeting = Segments({"x": [0], "y": [1]})
    options = {"rounds": 1300, "period": 300, "targeting": targeting, "ctr": stats.beta(2, 5)}
    run = Market(PAIR, GSP(), Uniform(), **options).run()
    assert run.optimum.upper == pytest.approx(run.welfare)


def test_arms_share_budgets_and_are_totalled_by_group():
    market = Market([FixedMultiplier(9), FixedMultiplier()], GSP(), Constant([3, 1]), rounds=9)
    arms = [market, market.replace(mechanism=FirstPrice(), ctr=0.5)]
    split = Split(arms, lambda start, stop: np.arange(start, stop) % 3, np.array([0, 1, NOT_HELD]))
    totals = market.start(split=split).finish().by_group
    assert totals["auctions"].tolist() == [3, 3, 0]
    assert totals["spend"].tolist() == [3, 4.5, 0]
    assert totals["value"].tolist() == [9, 4.5, 0]


@pytest.mark.parametrize(
    ("budget", "mechanism", "options", "exhausted"),
    [
        (
            6,
            GSP(reserve=[[5], [0.1], [0.1]]),
            {},
            -1,
        ),  # only the first reserve is above what is left
        (0.5, GSP(reserve=1), {"ctr": 1}, 0),
        (20, FirstPrice(), {"billing_delay": 5}, 1),
        (50, GSP(), {"events": [Change(2, reserve=60)]}, -1),  # after her flight
    ],
)
def test_when_she_runs_out(budget, mechanism, options, exhausted):
    bidder = FixedMultiplier(budget, flight_end=2)
    run = Market([bidder], mechanism, np.full((3, 1), 10), **options).run()
    assert run.by_period["exhausted"].tolist() == [[exhausted]]


def test_a_top_up_is_spread_over_what_is_left_of_a_wrong_forecast():
    options = {"rounds": 100, "cvr": 1, "forecast_error": 0.5}
    for seed in range(6):
        plain = Market([Listening(100)], GSP(), Uniform(), **options)
        raised = plain.replace(events=[Change(90, budgets={0: 110})])
        plans = [finished(market, seed).state(0).plan for market in (plain, raised)]
        assert plans[1] == pytest.approx(1.1 * plans[0])


def test_a_bid_that_is_predicted_no_clicks_is_dropped_however_squashed():
    run = Market(PAIR, GSP(squash=0), [[2, 1]], ctr=0.1, pctr=[0, 0.1]).run()
    assert run.wins.tolist() == [0, 1]


def test_a_total_budget_can_be_changed():
    bidders = [Manual(3, 1, budget_type="total")]
    events = [Change(7, budgets={0: 5})]
    run = Market(bidders, FirstPrice(), Constant(1), rounds=12, period=2, events=events).run()
    assert run.by_period["spend"][:, 0].tolist() == [2, 1, 0, 1, 1, 0]
    assert (run.budgets[0], run.liquid_welfare) == (5, 5)
    assert run.by_period["budget"][:, 0].tolist() == [3, 1, 0, 2, 1, 0]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"ctr": 1.5, "clicks": "drawn"}, "is a chance, but bidder_0 has one of 1.5"),
        ({"ctr": LogNormal(-1, 1), "clicks": "drawn"}, "is a chance"),
        ({"cvr": [0.5, 1.2]}, "bidder_1 has one of 1.2"),
        ({"ctr": -0.1}, "ctr: .* greater than or equal to 0"),
        ({"pctr": math.nan}, "pctr: .*finite"),
        ({"cvr": np.full((3, 2), np.nan)}, "cvr: .* round 0 is NaN"),
        ({"cvr": sparse.eye_array(3, 2)}, "cvr is 0 for a bid of bidder_1"),
        ({"ctr": np.ones((4, 2))}, r"ctr: its shape is \(4, 2\); give rounds × bidders, \(3, 2\)"),
        ({"ctr": np.ones(3)}, "there are 2 bidders, but it is for 3"),
        ({"ctr": Noisy(0.1)}, "give it as pctr"),
        ({"pctr": Learned()}, 'set clicks = "drawn"'),
        ({"pcvr": 0.1}, "pcvr needs conversions"),
        ({"conversion_delay": 1}, "conversion_delay needs conversions"),
        ({"billing_delay": "15 min"}, "needs times"),
        ({"bidders": [Manual(1, 1, cpa_target=20), Manual(1, 1)]}, "in different units"),
    ],
)
def test_refusals(options, cause):
    with pytest.raises(InputError, match=cause):
        Market(**{"bidders": PAIR, "mechanism": GSP(), "values": np.ones((3, 2))} | options).run()


def test_too_many_learned_rates_are_refused():
    options = {"targeting": RandomTargeting(segments=10**6, per_segment=2), "clicks": "drawn"}
    with pytest.raises(InputError, match="at most 50,000,000 bidders × segments"):
        Market(PAIR * 26, GSP(), Uniform(), rounds=5, pctr=Learned(), **options)


def test_an_array_cannot_serve_a_number_of_rounds_that_is_drawn():
    with pytest.raises(InputError, match="ctr: arrivals with a rate need"):
        Market(PAIR, GSP(), Uniform(), arrivals=Poisson(duration=1, rate=9), ctr=np.ones((9, 2)))
