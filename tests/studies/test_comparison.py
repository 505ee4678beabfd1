import json

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from typer.testing import CliRunner

import bidsim
from bidsim.agents import AdaptivePacing, BGPacing, LinearShading, Truthful
from bidsim.cli import app
from bidsim.market.values import Constant, Recorded, Uniform
from bidsim.mechanisms import GSP, VCG, FirstPrice, SecondPrice
from bidsim.reporting import comparisons, sweeps
from bidsim.studies.intervals import discoveries, estimate
from bidsim.studies.notes import shading_notes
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
    assert set(found.bidders["verdict"]) <= {"unclear", "unchanged"}  # three auctions prove nothing
    longer = (
        each.replace(values=np.tile(each.values.values, (100, 1))) for each in (before, after)
    )
    found = bidsim.compare(*longer, seeds=10, jobs=1, poa=False)
    assert (found.gainers["name"].tolist(), found.losers["name"].tolist()) == (["a"], ["c"])
    assert found.gainers["difference"].tolist() == [300]


@pytest.mark.parametrize("rounds", [100, 400])
def test_a_resampled_log_keeps_its_own_sampling_error(rounds):
    """First price adds 1 or 3 an auction: a mean of 2, with a standard error of 1 / √100."""
    log = Recorded([[2, 1], [4, 1]] * 50, resample=True)
    market = bidsim.Market([Truthful(), Truthful()], SecondPrice(), log, rounds=rounds)
    found = bidsim.compare(market, {"mechanism": FirstPrice()}, 400, jobs=1, poa=False)
    ends = found.metrics.loc["revenue", ["low", "high"]] / rounds
    # 400 seeds know a spread to 3.5%, so this is three standard errors.
    assert ends.tolist() == pytest.approx([2 - 0.196, 2 + 0.196], abs=0.025)


def test_one_logged_auction_gives_no_verdict_however_many_seeds():
    log = Recorded([[1, 0]] * 49 + [[1, 3]], resample=True)
    market = bidsim.Market([Truthful(), Truthful(name="rare")], SecondPrice(), log)
    found = bidsim.compare(market, {"mechanism": FirstPrice()}, 100, jobs=1, poa=False)
    assert found.bidders["verdict"].tolist() == ["unclear", "loses"]
    assert "data's own sampling error" in sweeps.summarise(found.sweep).notes[-1]


def test_a_verdict_heeds_both_objectives_and_the_table_shows_what_she_pays():
    class Valuing(Truthful):
        kind, objective = "", "value"

    values = [[5, 0, 0], [1, 0, 0], [0, 3, 0]] * 100
    before = bidsim.Market([Valuing(), Valuing(), Valuing()], SecondPrice(reserve=2), values)
    after = before.replace(bidders=[Truthful(), Valuing(), Valuing()], mechanism=FirstPrice())
    table = pd.DataFrame(comparisons.summarise(bidsim.compare(before, after, 10)).tables[1].rows)
    assert table[["verdict", "objective", "value", "spend", "utility"]].to_numpy().tolist() == [
        ["mixed", "value, then utility", "+100", "+400", "-300"],
        ["unchanged", "value", "0", "+100", "-100"],
    ]


def traffic(kind, seed, bidders=6, rounds=600):
    """Values that are generated, or those of a log with a new `seed`, replayed or resampled."""
    if kind == "generated":
        return Uniform()
    return Recorded(
        np.random.default_rng(seed).random((rounds, bidders)), resample=kind == "resampled"
    )


@pytest.mark.parametrize("kind", ["generated", "replayed", "resampled"])
def test_a_placebo_names_no_winner_or_loser(kind):
    """Tiny steps grow: the pacers end up apart, and their neighbours do pay a millionth more."""
    bidders, named, apart = [BGPacing(20, step=1.0)] * 4 + [AdaptivePacing(1000)] * 2, 0, 0
    for trial in range(8):
        market = bidsim.Market(bidders, SecondPrice(reserve=0.6), traffic(kind, trial), rounds=600)
        seeds = range(5 * trial, 5 * trial + 5)
        found = bidsim.compare(market, {"mechanism.reserve": 0.6001}, seeds, jobs=1, poa=False)
        named += len(found.gainers) + len(found.losers) > 0
        apart += found.bidders["relative"].abs().max() > 1e-3
    assert named <= 1
    assert apart


def test_a_difference_that_never_varies_has_no_interval_or_verdict():
    market = bidsim.Market(
        [Truthful(), Truthful()], SecondPrice(), Constant(value=[3, 2]), rounds=9
    )
    found = bidsim.compare(market, {"mechanism": FirstPrice()}, 3, jobs=1, poa=False)
    assert found.metrics.loc["revenue", "difference"] == 9
    assert found.metrics.loc["revenue", ["low", "high"]].isna().all()
    assert found.bidders["verdict"].tolist() == ["unchanged", "unclear"]
    assert "no interval" in found.notes[0]


@pytest.mark.parametrize("resample", [False, True])
def test_a_log_with_dayparts_gets_the_error_of_its_own_hours(resample):
    """First price adds 1 or 3 an auction by night and 11 or 13 by day: ± 1 each, not ± 5.1."""
    times = np.arange(960) / 20
    values = np.column_stack([np.tile([2, 4], 480) + 10 * (times % 24 >= 12), np.ones(960)])
    log = Recorded(values, times=times, resample=resample)
    market = bidsim.Market([Truthful(), Truthful()], SecondPrice(), log, period="daily")
    found = bidsim.compare(market, {"mechanism": FirstPrice()}, 100, jobs=1, poa=False)
    low, high = found.metrics.loc["revenue", ["low", "high"]]
    assert low < 7 * 960 < high
    assert (high - low) / 2 == pytest.approx(1.98 * 960**0.5, rel=0.21)  # three standard errors


def test_reserves_by_bid_are_resampled_with_the_rows_that_are_used():
    """She pays a reserve of 1, then 2, and never meets the data's last row."""
    reserves = np.array([[1.0], [1.0], [7.0]])
    change = bidsim.Change(1, reserve=2 * reserves)
    market = bidsim.Market(
        [Truthful()], SecondPrice(reserve=reserves), [[3], [3], [20]], rounds=2, events=[change]
    )
    runs = bidsim.compare(market, {}, 5, jobs=1, poa=False, audit=False).sweep.runs
    assert runs["revenue"].tolist() == [3] * 20


def test_it_says_how_close_the_bidders_came_to_their_best_responses():
    """Truthful bids are best at second price, and get no utility at first price."""
    market = bidsim.Market([Truthful(), Truthful()], SecondPrice(), Uniform(), rounds=50)
    found = bidsim.compare(market, {"mechanism": FirstPrice()}, 2, jobs=1, poa=False)
    assert found.best_responses["share"].tolist() == pytest.approx([1, 0], abs=1e-6)
    assert "100.0% (base) and 0.0% (against)" in repr(found)
    assert bidsim.compare(market, {}, 2, jobs=1, poa=False, audit=False).best_responses is None


def test_rounding_is_no_difference():
    market = bidsim.Market([Truthful()], SecondPrice(reserve=0.01), [[0.1], [0.2], [0.3]])
    found = bidsim.compare(market, {"values": [[0.3], [0.2], [0.1]]}, seeds=1)
    assert 0.1 + 0.2 + 0.3 != 0.3 + 0.2 + 0.1
    assert not found.metrics["difference"].any()
    assert found.changed.empty


@pytest.mark.parametrize(
    ("bidder", "mechanism", "told"),
    [(Truthful, FirstPrice, True), (Truthful, VCG, False), (LinearShading, FirstPrice, False)],
)
def test_the_reader_is_told_when_bidders_do_not_answer_a_new_auction(bidder, mechanism, told):
    market = bidsim.Market([bidder(), bidder()], SecondPrice(), Uniform(), rounds=5)
    notes = bidsim.compare(market, {"mechanism": mechanism()}, 2, jobs=1, poa=False).notes
    assert any("bidders decide" in note for note in notes) == told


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


def test_only_an_auction_that_rewards_shading_brings_advice_on_it():
    def advised(*slots):
        market = bidsim.Market([Truthful()] * 3, GSP(click_rates=slots), Uniform(), rounds=10)
        return bool(shading_notes(market, market.replace(mechanism=GSP(slots, reserve=0.1))))

    assert (advised(1), advised(1, 0.5)) == (False, True)


@pytest.mark.parametrize("resample", [False, True])
def test_an_experiment_on_data_gives_the_true_effect_its_sampling_error(resample):
    values = np.random.default_rng(0).random((500, 2))
    market = bidsim.Market([Truthful()] * 2, SecondPrice(), Recorded(values, resample=resample))
    change = {"mechanism": FirstPrice()}
    test = bidsim.experiment(market, change, 60, designs="traffic_split", jobs=1)
    low, high = np.sort(values).T
    error = (high - high.sum() / low.sum() * low).std() / low.mean() / np.sqrt(len(values))
    # 60 resamples know a spread to a tenth of itself.
    assert test.designs["truth_margin"][0] == pytest.approx(2 * error, rel=0.3)


def test_a_sweep_that_replays_data_gives_no_interval_from_its_ties():
    market = bidsim.Market([Truthful(budget=9)] * 2, SecondPrice(), np.ones((10, 2)))
    sweep = bidsim.run_sweep(market, seeds=4, jobs=1, measure=lambda run: {"first": run.wins[0]})
    assert sweep.runs["first"].nunique() > 1
    assert sweep.summary().filter(regex="_(low|high)$").isna().all(axis=None)
    assert sweep.summary()["first"][0] == sweep.runs["first"].mean()


def test_the_margin_of_a_percentage_allows_for_the_bases_own_error():
    """Each seed's revenue is its one price, and the change adds exactly 1 to it."""

    def market(seed, extra=0.0):
        return bidsim.Market([Truthful()], FirstPrice(), [[1.0 + seed + extra]])

    found = bidsim.compare(market, {"extra": 1.0}, seeds=5, jobs=1, poa=False)
    margin = stats.t.ppf(0.975, 4) * np.std([1, 2, 3, 4, 5], ddof=1) / np.sqrt(5) / 3**2
    assert found.relative_margins["revenue"] == pytest.approx(margin)
    assert found.effect_on("revenue") == "revenue rises by 33.3% ± 21.8%"
    doubled = bidsim.compare(lambda seed, k=1: market(k * (1 + seed) - 1), {"k": 2}, 5, jobs=1)
    assert doubled.effect_on("revenue") == "revenue rises by 100.0%"


@pytest.mark.parametrize("resample", [False, True])
@pytest.mark.parametrize("study", [bidsim.compare, bidsim.experiment])
def test_the_luck_of_drawn_clicks_is_no_sampling_error_of_a_log(study, resample):
    """Its auctions differ only in who wins, so the only error is that of a mean over seeds."""
    values = Recorded(np.tile([[1.0, 0.5], [0.5, 1.0]], (250, 1)), resample=resample)
    market = bidsim.Market([Truthful()] * 2, SecondPrice(), values, ctr=0.1, clicks="drawn")
    found = study(market, {"ctr": 0.2}, seeds=20, jobs=1)
    revenue = found.sweep.runs.pivot(index="seed", columns="side", values="revenue")
    ratio = revenue["against"].mean() / revenue["base"].mean()
    errors = (revenue["against"] - ratio * revenue["base"]) / revenue["base"].mean()
    is_comparison = study is bidsim.compare
    margin = found.relative_margins["revenue"] if is_comparison else found.designs.truth_margin[0]
    assert margin == pytest.approx(stats.t.ppf(0.975, 19) * errors.sem())
    assert not is_comparison or found.relative_margins["realised_value"] > 0


def capped_by_whole_clicks(resample=False):
    """A budget of 5 a round caps her bid of 9 only if she may have to pay for a whole click.

    So billing by impression adds 0 or 2 a round, and under expected clicks it adds nothing.
    """
    values = Recorded(np.tile([[1.0], [9.0]], (20, 1)), resample=resample)
    terms = {"period": 1, "ctr": 0.5, "clicks": "drawn"}
    return bidsim.Market([Truthful(budget=5)], FirstPrice(), values, **terms)


@pytest.mark.parametrize("resample", [False, True])
def test_an_effect_that_expected_clicks_lack_has_the_logs_sampling_error(resample):
    """A round adds a variance of 1 to the log's error, and (1² + 5²) / 8 to each seed's luck."""
    market, change = capped_by_whole_clicks(resample), {"billing": "impression"}
    found = bidsim.compare(market, change, 40, jobs=1, poa=False, audit=False)
    low, high = found.metrics.loc["revenue", ["low", "high"]]
    assert low < 40 < high
    # 40 resamples know the margin to a fifth of itself. The seeds' luck alone is a quarter of it.
    margin = stats.t.ppf(0.975, 39) * np.sqrt(40 * (1 + 3.25 / 40))
    assert (high - low) / 2 == pytest.approx(margin, rel=0.4)


def test_an_experiment_gives_such_an_effect_that_error_too():
    """She beats a rival's 6 only if she can bid her 9."""
    market = capped_by_whole_clicks().replace(mechanism=FirstPrice(reserve=6))
    market = market.replace(bidders=[*market.bidders, Truthful()], values=[[1, 6], [9, 6]] * 20)
    found = bidsim.experiment(
        market, {"billing": "impression"}, 30, designs="traffic_split", jobs=1
    )
    truth, margin = found.designs.set_index("metric").loc["welfare", ["truth", "truth_margin"]]
    # Welfare rises from 3 a round by 0 or 1.5.
    assert truth == pytest.approx(0.25)
    assert margin == pytest.approx(stats.t.ppf(0.975, 29) * 0.25 / np.sqrt(40), rel=0.4)


@pytest.mark.parametrize("pctr", [None, bidsim.Learned()])
def test_luck_that_moves_bids_is_no_sampling_error_either(pctr):
    """All auctions are alike. Taking their luck for the log's makes it √21 times as wide."""
    values = Recorded(np.tile([1.0, 0.8], (300, 1)))
    terms = {"ctr": 0.1, "pctr": pctr, "clicks": "drawn"}
    market = bidsim.Market([BGPacing(10), Truthful()], SecondPrice(), values, **terms)
    widths = []
    for seeds in np.arange(80).reshape(4, 20):
        found = bidsim.compare(market, {"billing": "impression"}, seeds, jobs=1, poa=False)
        revenue = found.sweep.runs.pivot(index="seed", columns="side", values="revenue")
        margin = stats.t.ppf(0.975, 19) * (revenue["against"] - revenue["base"]).sem()
        widths.append(np.ptp(found.metrics.loc["revenue", ["low", "high"]]) / 2 / margin)
    assert 1 <= np.mean(widths) < 2.3
