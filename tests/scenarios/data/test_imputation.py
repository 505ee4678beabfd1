"""What a log hides, against a small platform that is written here and shares no code with ours."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import bidsim

AUCTIONS, DAYS, NAMES = 6000, 3, "abcd"
NONE = np.full(len(NAMES), np.inf)


def platform(budgets=NONE, caps=NONE, last_hours=(24,) * DAYS, needs_bid=False, seed=0):
    """The log of unpaced campaigns at second price. The first may have a schedule."""
    rng = np.random.default_rng(seed)
    times, segments = np.sort(rng.uniform(0, 24 * DAYS, AUCTIONS)), rng.integers(2, size=AUCTIONS)
    values = rng.lognormal(0, 0.5, (AUCTIONS, len(NAMES))) * (1 + segments[:, None])
    enters = rng.random(values.shape) < np.array([0.8, 0.3])[segments, None]
    enters[:, 0] &= times % 24 < np.array(last_hours)[(times // 24).astype(int)]
    rows, spent = [], np.zeros((DAYS, len(NAMES)))
    for t, bids in enumerate(np.minimum(values, caps)):
        left = budgets - spent[day := int(times[t] // 24)]
        own = sorted(np.flatnonzero(enters[t] & (left > needs_bid * bids)), key=lambda i: -bids[i])
        for i in own:
            paid = min(max([0.1, *bids[own[1:]]]), left[i]) if i == own[0] else 0.0
            spent[day, i] += paid
            rows.append((t, times[t], f"s{segments[t]}", NAMES[i], bids[i], 1, paid))
    return pd.DataFrame(
        rows, columns=["auction", "time", "segment", "bidder", "value", "multiplier", "paid"]
    )


def scenario_of(folder, log, budgets=NONE, caps=NONE):
    log.to_csv(folder / "log.csv", index=False)
    table = pd.DataFrame({"bidder": list(NAMES), "budget": budgets, "max_bid": caps})
    table.replace(np.inf, np.nan).to_csv(folder / "campaigns.csv", index=False)
    parts = {"values": {"kind": "log", "path": "log.csv", "time_unit": "hours"}, "period": "daily"}
    parts |= {"campaigns": {"path": "campaigns.csv"}, "bidders": [{"kind": "truthful"}]}
    return bidsim.Scenario(parts | {"mechanism": {"kind": "gsp", "reserve": 0.1}}, folder)


def spend(log):
    return log.groupby("bidder")["paid"].sum().to_numpy()


def bids_in(scenario):
    return scenario.market().recorded.values.nnz


@pytest.mark.parametrize("needs_bid", [False, True])
def test_a_higher_budget_buys_what_it_would_have(tmp_path, needs_bid):
    budgets = np.array([100, 200, np.inf, np.inf])
    scenario = scenario_of(tmp_path, platform(budgets, needs_bid=needs_bid), budgets)
    assert bidsim.validate(scenario).matches
    truth = spend(platform(4 * budgets, needs_bid=needs_bid))
    raised = scenario.with_changes({"budget_scale": 4})
    assert raised.run().spend == pytest.approx(truth, rel=0.13)  # three standard deviations
    assert raised.with_changes({"values.impute": False}).run().spend[0] < 0.3 * truth[0]


def test_the_added_bids_do_not_depend_on_the_table_of_budgets(tmp_path):
    log = platform(np.array([100, 200, np.inf, np.inf]))
    first, second = (scenario_of(tmp_path, log, x).market() for x in (NONE, np.full(4, 100)))
    assert first.recorded.values.nnz > len(log)
    assert (first.recorded.values != second.recorded.values).nnz == 0


def test_validation_names_those_whom_the_platform_did_not_pace(tmp_path):
    budgets = np.array([100, np.inf, np.inf, np.inf])
    scenario = scenario_of(tmp_path, platform(budgets), budgets)
    said = " ".join(
        bidsim.validate(scenario.with_changes({"bidders.kind": "bg_pacing"})).differences
    )
    assert "auctions of campaign a (" in said


@pytest.mark.parametrize("last_hours", [(24, 24, 24), (18, 18, 22), (17.5,) * 3, (24, 24, 7.4)])
@pytest.mark.parametrize("seed", range(3))
def test_a_schedule_or_a_pause_is_not_taken_for_a_spent_budget(tmp_path, last_hours, seed):
    log = platform(last_hours=last_hours, seed=seed)
    assert bids_in(scenario_of(tmp_path, log)) == len(log)


def test_a_paced_budget_that_ends_with_her_schedule_gets_no_more_bids(tmp_path):
    log = platform(last_hours=(18, 18, 18))
    days = log["time"] // 24
    log["paid"] *= 500 / log.groupby(["bidder", days])["paid"].transform("sum")
    assert bids_in(scenario_of(tmp_path, log)) == len(log)


@settings(max_examples=8)
@given(budget=st.floats(0.5, 600), needs_bid=st.booleans(), seed=st.integers(0, 99))
def test_logged_bids_stay_and_added_ones_are_her_own(tmp_path_factory, budget, needs_bid, seed):
    log = platform(np.array([budget, 50, np.inf, np.inf]), needs_bid=needs_bid, seed=seed)
    scenario = scenario_of(tmp_path_factory.mktemp("log"), log)
    logged, held = scenario.dataset().values, scenario.market().recorded.values.toarray()
    seen = logged.values.toarray()
    np.testing.assert_array_equal(held[seen > 0], seen[seen > 0])
    np.testing.assert_array_equal(held[:, 2:], seen[:, 2:])
    for segment in (logged.segments == 0, logged.segments == 1):
        assert np.isin(held[segment, 0], [0, *seen[segment, 0]]).all()


def test_a_higher_max_bid_buys_what_it_would_have(tmp_path):
    caps = np.array([1.2, np.inf, np.inf, np.inf])
    scenario = scenario_of(tmp_path, platform(caps=caps), caps=caps)
    assert bidsim.validate(scenario).matches
    truth, change = spend(platform(caps=3 * caps))[0], {"bidders.a.max_bid": 3.6}
    assert scenario.with_changes(change).run().spend[0] == pytest.approx(truth, rel=0.1)
    assert scenario.with_changes(change | {"values.impute": False}).run().spend[0] < 0.6 * truth

    def limits(against):
        return " ".join(bidsim.compare(scenario, against, seeds=2, poa=False, jobs=1).limits)

    assert "rests on an estimate" in limits(change)
    assert "max_bid" not in limits({"bidders.a.max_bid": 1})
    (tmp_path / "other.csv").write_text("bidder,max_bid\na,3.6\nb,\nc,\nd,\n")
    assert "by key" in limits({"campaigns.path": "other.csv"})


def test_the_fit_recovers_the_values_over_a_cap(tmp_path):
    caps = np.array([0.9, np.inf, np.inf, np.inf])
    log = platform(caps=caps).query("segment == 's0'")  # there, logarithms are N(0, 0.5²)
    values = scenario_of(tmp_path, log, caps=caps).market().recorded.values.toarray()[:, 0]
    logs = np.log(values[values > 0])
    assert (logs.mean(), logs.std()) == pytest.approx((0, 0.5), abs=0.04)  # three standard errors


@pytest.mark.parametrize("cap", [0.05, 1e6])
def test_a_cap_that_holds_all_her_bids_or_none_gives_no_estimate(tmp_path, cap):
    caps = np.array([cap, np.inf, np.inf, np.inf])
    scenario = scenario_of(tmp_path, platform(caps=caps), caps=caps)
    assert (scenario.market().recorded.values != scenario.dataset().values.values).nnz == 0
