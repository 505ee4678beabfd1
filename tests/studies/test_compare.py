import json

import numpy as np
import pytest
from scipy import stats
from typer.testing import CliRunner

import bidsim
from bidsim.agents import Truthful
from bidsim.cli import app
from bidsim.market.values import Uniform
from bidsim.mechanisms import FirstPrice, SecondPrice
from bidsim.studies.intervals import discoveries, estimate
from bidsim.studies.sweeps.running import FailedRunsWarning


def invoke(*arguments, status=0):
    result = CliRunner().invoke(app, list(map(str, arguments)))
    assert result.exit_code == status, result.output
    return result


def test_a_scenario_against_itself_differs_by_exactly_zero():
    scenario = bidsim.load("first_market").with_changes({"rounds": 300})
    # The second file's own seed must not part the pairs.
    found = bidsim.compare(scenario, scenario.with_changes({"seed": 99}), seeds=4, jobs=1)
    assert list(found.metrics.index[:4]) == ["revenue", "liquid_welfare", "poa", "fill_rate"]
    for table in (found.metrics, found.bidders):
        assert (table[["difference", "low", "high", "relative"]] == 0).all(axis=None)
    assert set(found.bidders["verdict"]) == {"unchanged"}


def test_intervals_cover_a_closed_form_95_times_in_100():
    """Two truthful bidders on U[0, 1] pay 2/3 an auction at first price, and 1/3 at second."""
    market = bidsim.Market([Truthful(), Truthful()], SecondPrice(), Uniform(), rounds=30)
    trials, seeds = 400, 3
    found = bidsim.compare(market, {"mechanism": FirstPrice()}, trials * seeds, jobs=1, poa=False)
    assert found.metrics.loc["revenue", "low"] < 10 < found.metrics.loc["revenue", "high"]
    revenue = found.sweep.runs["revenue"].to_numpy().reshape(2, trials, seeds)
    _, low, high, _ = estimate((revenue[1] - revenue[0]).T)
    # Three standard errors of a share of 400. Normal quantiles in place of t's would give 0.81.
    assert np.mean((low <= 10) & (high >= 10)) == pytest.approx(0.95, abs=0.033)
    # Those are the intervals that a comparison of each three seeds gives, and SciPy's paired test.
    first = bidsim.compare(market, {"mechanism": FirstPrice()}, seeds, poa=False).metrics
    paired = stats.ttest_rel(revenue[1, 0], revenue[0, 0]).confidence_interval()
    for interval in ((low[0], high[0]), paired):
        assert first.loc["revenue", ["low", "high"]].tolist() == pytest.approx(interval)


def test_who_gains_and_who_loses_is_matched_by_name():
    def market(**values):
        bidders = [Truthful(name=name) for name in values]
        return bidsim.Market(bidders, SecondPrice(), np.transpose(list(values.values())))

    before = market(a=[5, 0, 0], b=[3, 0, 0], c=[0, 4, 0], d=[0, 0, 1])
    after = market(d=[0, 0, 1], c=[0, 4, 0], a=[5, 0, 0], e=[0, 1, 0])
    found = bidsim.compare(before, after, seeds=2)
    changes = dict(zip(found.bidders["name"], found.bidders["utility_difference"], strict=True))
    assert changes == {"a": 3, "b": 0, "c": -1, "d": 0, "e": 0}
    assert (found.gainers["name"].tolist(), found.losers["name"].tolist()) == (["a"], ["c"])
    assert "same recorded auctions" in found.notes[0]


def test_verdicts_follow_benjamini_and_hochberg():
    p_values = np.random.default_rng(0).random(200) ** 4
    expected = stats.false_discovery_control(p_values) <= 0.05
    assert 0 < expected.sum() < (p_values <= 0.05).sum()
    np.testing.assert_array_equal(discoveries(p_values), expected)


def test_a_failed_run_takes_its_partner_out():
    def market(seed, broken=False):
        return bidsim.Market([Truthful()], FirstPrice(), [[-1 if broken and seed else seed + 1]])

    with pytest.warns(FailedRunsWarning):
        found = bidsim.compare(market, {"broken": True}, seeds=3)
    assert found.seeds == [0]
    assert found.metrics.loc["revenue", ["base", "difference"]].tolist() == [1, 0]
    assert np.isnan(found.metrics.loc["revenue", "low"])


def test_the_command_takes_changes_or_a_second_file(small, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    changes = {"mechanism.kind": "first_price"}
    (tmp_path / "a.toml").write_text(small.to_toml())
    (tmp_path / "b.toml").write_text(small.with_changes(changes).to_toml())
    expected = bidsim.compare(small, changes, seeds=3).metrics.to_dict("index")
    for other in (["--against", "mechanism.kind=first_price"], ["--against", "b.toml"], ["b.toml"]):
        printed = invoke("compare", "a.toml", *other, "--seeds", 3, "--json").stdout
        assert json.loads(printed)["metrics"] == expected
    assert "95% interval" in invoke("compare", "a.toml", "b.toml", "--seeds", 3).stdout
    assert "say what to compare" in invoke("compare", "a.toml", status=2).stderr
    assert (
        "'reserve'"
        in invoke("compare", "a.toml", "--against", "mechanism.reserv=1", status=2).stderr
    )
