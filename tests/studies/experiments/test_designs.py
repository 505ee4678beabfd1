"""Each design, on markets in which theory says what it reads."""

import math

import numpy as np
import pytest
from scipy import sparse, stats

import bidsim
from bidsim.agents import BGPacing, FixedMultiplier, Truthful
from bidsim.agents.valuations import Cap, Concave, Coverage
from bidsim.market.campaigns import Campaigns
from bidsim.market.split import Split
from bidsim.market.traffic import Traffic
from bidsim.market.values import Recorded, Uniform
from bidsim.mechanisms import FirstPrice, SecondPrice
from bidsim.protocol.errors import InputError
from bidsim.studies.experiments.readings import METRICS, readings

TRUTHFUL = bidsim.Market([Truthful(), Truthful()], SecondPrice(), Uniform(), rounds=2000)
PACERS = bidsim.Market([BGPacing(200)] * 5, SecondPrice(), Uniform(), rounds=40_000, period=4000)
RESERVE = {"mechanism.reserve": 0.5}


def table(*arguments, metric="revenue", **options):
    rows = bidsim.experiment(*arguments, jobs=1, **options).designs
    return rows[rows["metric"] == metric].set_index("design")


def test_shared_budgets_make_a_traffic_split_and_a_quick_switchback_lie():
    """Revenue is the budgets at either price. The top of n values is 1/(n − 1) above the next."""
    rows = table(PACERS, {"mechanism": FirstPrice()}, 10, block=4)
    assert rows["truth"].tolist() == pytest.approx([0, 0, 0], abs=0.005)
    assert rows["estimate"].to_dict() == pytest.approx(
        {"traffic_split": 1 / 4, "budget_split": 0, "switchback": 1 / 4}, abs=0.02
    )  # one experiment has a spread of 0.02
    assert rows["verdict"]["traffic_split"] == "biased"
    assert rows["coverage"]["traffic_split"] == 0
    days = table(PACERS, {"mechanism": FirstPrice()}, 10, designs="switchback", block=4000)
    assert days["estimate"].item() == pytest.approx(0, abs=0.01)


def test_a_campaign_split_counts_what_the_treated_take_from_the_others():
    market = TRUTHFUL.replace(bidders=[FixedMultiplier(multiplier=0.5)] * 2, rounds=100_000)
    d = 0.02
    change = {"bidders.multiplier": 0.5 * (1 + d)}
    rows = bidsim.experiment(market, change, 40, designs="campaign_split", jobs=1).designs
    rows = rows.set_index("metric").loc[["revenue", "wins"]]
    assert rows["truth"].tolist() == pytest.approx([d, 0])
    assert rows["estimate"].tolist() == pytest.approx([3 * d, 2 * d], abs=0.004)  # 3 errors
    assert rows["coverage"].isna().all()  # one campaign in an arm gives no interval


@pytest.mark.parametrize("share", [0.5, 0.1])
def test_without_interference_each_design_is_unbiased_and_covers(share):
    """Revenue rises from 1/3 to 5/12."""
    rows = table(TRUTHFUL, RESERVE, 120, share=share, warmup=200, block=20, washout=5)
    assert rows["truth"].tolist() == pytest.approx([1 / 4] * 3, abs=0.005)
    assert (rows["bias"].abs() < 1.5 * rows["bias_margin"]).all()
    assert rows["coverage"].tolist() == pytest.approx([0.95] * 3, abs=0.06)  # 3 errors
    assert set(rows["verdict"]) == {"no fault seen"}


def test_with_no_change_an_interval_covers_zero_or_the_result_says_otherwise():
    market = PACERS.replace(bidders=[BGPacing(20)] * 5, rounds=2000, period=None)
    rows = table(market, {}, 60, designs=["traffic_split", "switchback"])
    assert (rows["truth"] == 0).all()
    assert rows["coverage"].min() >= 0.86  # 3 errors
    # Each arm spends its budgets whatever happens, which an auction's own spread does not show.
    market = market.replace(bidders=[Truthful(budget=20)] * 5)
    test = bidsim.experiment(market, {}, 20, designs="budget_split", jobs=1)
    assert test.designs["verdict"][0] == "too wide"
    assert any(note.startswith("The budget split") for note in test.notes)


def test_a_duration_rests_on_drawn_clicks():
    """A lone bidder pays 1 for each click, so an auction's revenue has a variance of p(1 − p)."""
    market = bidsim.Market(
        [Truthful()], FirstPrice(), bidsim.values.Constant(), rounds=5000, ctr=0.05
    )
    row = table(market, {}, 100, designs="traffic_split", detect=0.02).iloc[0]
    needed = 4 * 0.95 / 0.05 * (2.8016 / 0.02) ** 2
    assert row["duration"] == pytest.approx(needed, rel=3 * math.sqrt(2 / 100))
    assert row["reported_error"] == pytest.approx(math.sqrt(4 * 19 / 5000), rel=0.06)


def test_a_duration_is_for_the_interval_that_she_works_out():
    """Each arm spends its budgets, so the true spread is far under the one that she reports."""

    def market(rounds):
        bidders = [BGPacing(budget_per_round=0.05)] * 5
        return bidsim.Market(bidders, SecondPrice(), Uniform(), rounds=rounds)

    change, options = {"bidders.budget_per_round": 0.051}, {"designs": "budget_split"}
    duration = table(market(5000), change, 20, detect=0.02, **options)["duration"].item()
    for share, is_enough in ((1.1, True), (0.7, False)):
        test = bidsim.experiment(market(int(share * duration)), change, 20, jobs=1, **options)
        found = test.readings.query("metric == 'revenue'").eval("estimate > margin")
        assert (found.mean() >= 0.8) == is_enough


def test_arms_may_differ_in_their_click_model():
    market = TRUTHFUL.replace(ctr=0.2, rounds=20_000)
    rows = table(market, {"ctr": 0.3}, 10, metric="clicks")
    assert rows[["truth", "estimate"]].to_numpy() == pytest.approx(0.5, abs=0.04)


def test_no_duration_tells_unequal_campaigns_apart():
    market = TRUTHFUL.replace(bidders=[Truthful()] * 8, values=Uniform(scales=[1, 2] * 4))
    assert table(market, {}, 10, designs="campaign_split")["duration"].item() == math.inf


def test_the_usual_interval_is_welchs():
    rng, treated = np.random.default_rng(0), np.arange(12) < 4
    totals = rng.normal(10, np.where(treated, 3, 1))
    totals[treated] += totals[~treated].mean() - totals[treated].mean()
    found = readings(dict.fromkeys(METRICS.values(), totals), np.ones(12), treated)
    welch = stats.ttest_ind(totals[treated], totals[~treated], equal_var=False)
    assert found["wins_margin"] == pytest.approx(welch.confidence_interval().high / totals.mean())


@pytest.mark.parametrize(
    ("change", "options", "words"),
    [
        (
            RESERVE,
            {"designs": ["campaign_split"]},
            "cannot express a change of mechanism.*Use traffic",
        ),
        (
            {"bidders.budget": 5},
            {"designs": ["switchback"]},
            "of bidders.*budget_split or campaign",
        ),
        ({"bidders.0.budget": 5}, {"designs": ["campaign_split"]}, "two bidders or more"),
        ({"rounds": 10}, {}, "No design can"),
        (RESERVE, {"designs": ["trafic_split"]}, "did you mean 'traffic_split'"),
        (RESERVE, {"designs": []}, "give a design"),
        (RESERVE, {"share": 1}, "share must be above 0 and below 1"),
        (RESERVE, {"share": math.nan}, "share must be"),
        (RESERVE, {"block": 5000}, "as long as the run, or longer"),
        (RESERVE, {"block": "1 day"}, "needs auctions with times"),
        (RESERVE, {"block": 100, "washout": 100}, "fewer than two blocks"),
        (RESERVE, {"seeds": 1}, "two seeds"),
    ],
)
def test_what_cannot_be_done_is_refused(change, options, words):
    with pytest.raises(bidsim.InputError, match=words):
        bidsim.experiment(TRUTHFUL, change, **options)


@pytest.mark.parametrize("targeting", [None, bidsim.RandomTargeting(segments=3, per_segment=4)])
def test_an_arm_of_a_budget_split_plans_for_its_own_auctions(targeting):
    market = PACERS.replace(rounds=3000, period=1000, targeting=targeting)
    split = Split([market], lambda start, stop: np.arange(start, stop) % 3, np.array([0, -1, -1]))
    campaigns = Campaigns(market, market.timeline(0))
    whole, part = Traffic(market, 0, campaigns), Traffic(market, 0, campaigns, split)
    values, held = (
        sparse.csr_array(next(x.blocks(0, 3000))[1].values).toarray() for x in (whole, part)
    )
    values[np.arange(3000) % 3 > 0] = 0
    np.testing.assert_array_equal(held, values)
    np.testing.assert_array_equal(part.auctions, (values > 0).reshape(3, 1000, 5).sum(axis=1))


def test_the_advice_is_not_for_a_design_whose_noise_hides_its_bias():
    test = bidsim.experiment(TRUTHFUL, RESERVE, 2, jobs=1)
    test.designs = test.designs[test.designs["metric"] == "revenue"].assign(
        bias=[0.001, 0.002, 0.029],
        standard_error=[0.001, 0.002, 0.034],
        verdict=["too narrow", "too wide", "no fault seen"],
    )
    assert test.finding.endswith("the budget split errs least.")


def test_a_scheduled_reserve_leaves_the_designs_that_can_follow_it():
    """From half-way both sides have the reserve 1/2, which takes revenue from 1/3 to 5/12."""
    market = TRUTHFUL.replace(rounds=40_000, events=[bidsim.Change(20_000, reserve=0.5)])
    rows = table(market, RESERVE, 10)
    assert rows.index.tolist() == ["budget_split"]
    assert rows["estimate"].item() == pytest.approx((5 / 6) / (1 / 3 + 5 / 12) - 1, abs=0.01)
    with pytest.raises(bidsim.InputError, match=r"cannot change one at 20000.*Use budget_split"):
        table(market, RESERVE, 10, designs="switchback")
    notes = bidsim.compare(market, RESERVE, 2, jobs=1, poa=False, audit=False).notes
    assert any("gives both sides the same reserve" in note for note in notes)


@pytest.mark.parametrize(("given", "used"), [({}, "drawn"), ({"clicks": "expected"}, "expected")])
def test_clicks_are_drawn_unless_the_scenario_says(given, used):
    scenario = bidsim.load("first_market").with_changes({"rounds": 500, "ctr": 0.5} | given)
    test = bidsim.experiment(scenario, RESERVE, 2, designs="traffic_split", jobs=1)
    assert test.market.clicks == used
    assert ("with clicks drawn" in test.finding) == (used == "drawn")


def test_a_market_that_asks_for_expected_clicks_keeps_them():
    market = bidsim.load("search_ads").market().replace(rounds=500, clicks="expected")
    test = bidsim.experiment(market, {"mechanism.reserve": 0.3}, seeds=2, jobs=1)
    assert test.market.clicks == "expected"


def logged_every(hours):
    """Four days of auctions, whose times are cut to whole steps."""
    times = np.arange(960) / 10 // hours * hours
    values = Recorded(values=np.random.default_rng(0).random((960, 2)), times=times)
    return bidsim.Market([Truthful(), Truthful()], SecondPrice(), values)


def test_a_switchback_is_no_finer_than_the_logs_times():
    found = bidsim.experiment(logged_every(24), RESERVE, 2, jobs=1)
    assert set(found.designs["design"]) == {"traffic_split", "budget_split"}
    assert any("No switchback" in note and "24 hours" in note for note in found.notes)
    assert found.length == 4 * 24
    for hours, options in [
        (24, {"designs": "switchback"}),
        (24, {"block": "6 hours"}),
        (1, {"block": "15 min"}),
        (1, {"block": "4 hours", "washout": "10 min"}),
    ]:
        with pytest.raises(InputError, match=f"times move in steps of {hours} hour"):
            bidsim.experiment(logged_every(hours), RESERVE, 2, jobs=1, **options)
    assert "switchback" in table(logged_every(24), RESERVE, 2, block="1 day").index
    assert "switchback" in table(logged_every(1), RESERVE, 2).index


@pytest.mark.parametrize("valuation", [Concave(50), Cap(150), Coverage([["a"]], {"a": 150})])
def test_a_budget_split_divides_valuations(valuation):
    market = bidsim.Market(
        [Truthful(valuation=valuation)] * 3, FirstPrice(), Uniform(), rounds=3000
    )
    options = {"designs": "budget_split", "share": 0.2, "seeds": 3, "jobs": 1}
    found = bidsim.experiment(market, {"mechanism.reserve": 1e-9}, **options)
    assert found.designs["estimate"][0] == pytest.approx(0, abs=0.03)


def test_a_budget_split_refuses_a_valuation_that_it_cannot_divide():
    class Halving(bidsim.Valuation):
        def gain(self, segment, amount):
            return amount / 2

    market = bidsim.Market([Truthful(valuation=Halving())], FirstPrice(), Uniform(), rounds=10)
    with pytest.raises(InputError, match="cannot divide Halving"):
        bidsim.experiment(market, {"mechanism.reserve": 0.1}, designs="budget_split")


def test_each_seeds_experiment_is_set_against_its_own_market():
    """Both budgets are spent, so a budget split reads exactly 100 / (their sum)."""
    rival = {"kind": "truthful", "budget": {"kind": "uniform", "low": 10, "high": 200}}
    table = {"rounds": 3000, "mechanism": {"kind": "first_price"}, "values": {"kind": "uniform"}}
    own = {"kind": "truthful", "name": "acme", "budget": 20}
    scenario = bidsim.Scenario(table | {"bidders": [rival, own]})
    found = bidsim.experiment(
        scenario, {"bidders.acme.budget": 120}, designs="budget_split", jobs=1
    )
    effects = [100 / scenario.run(seed).budgets.sum() for seed in found.seeds]
    row = found.designs.iloc[0]
    assert row["truth"] == pytest.approx(np.mean(effects))
    assert (row["bias"], row["standard_error"]) == pytest.approx((0, 0), abs=1e-6)
    assert row["verdict"] != "biased"
