"""Two truthful bidders on U(0, 1) pay 1/3 + r² − 4r³/3, for a welfare of 2(1 − r³)/3."""

import numpy as np
import pytest

import bidsim
from bidsim.agents import Truthful
from bidsim.market.values import Recorded
from bidsim.mechanisms import SecondPrice
from bidsim.studies.search.optimiser import best_row, maximise
from bidsim.studies.sweeps.work import Worker

TABLE = {
    "rounds": 20_000,
    "mechanism": {"kind": "second_price"},
    "values": {"kind": "uniform"},
    "bidders": [{"kind": "truthful", "count": 2}],
}
SCENARIO, RESERVE = bidsim.Scenario(TABLE), {"mechanism.reserve": (0, 1)}
SHORT = SCENARIO.with_changes({"rounds": 200})


def gain(reserve):
    return reserve**2 - 4 * reserve**3 / 3


@pytest.mark.parametrize(
    ("high", "at_least", "best"),
    [(1, {}, 0.5), (10, {}, 0.5), (1, {"welfare": -0.02}, 0.02 ** (1 / 3))],
)
def test_it_finds_the_best_reserve_in_few_evaluations(high, at_least, best):
    vary = {"mechanism.reserve": (0, high)}
    found = bidsim.optimise(SCENARIO, vary, "revenue", at_least=at_least, seeds=10, jobs=1)
    assert gain(found.changes["mechanism.reserve"]) == pytest.approx(gain(best), rel=0.02)
    assert len(found.evaluations) < 40
    assert found.comparison.metrics["relative"]["revenue"] == pytest.approx(
        3 * gain(best), abs=0.01
    )
    assert not set(found.seeds) & set(found.comparison.seeds)
    assert found.frontier["revenue"].is_monotonic_increasing
    assert found.frontier["mechanism.reserve"].max() < 0.55  # beyond 1/2 both fall


def test_the_reported_gain_is_free_of_the_searchs_luck():
    luck, errors = [], []
    for trial in range(30):
        seeds = [4 * trial, 4 * trial + 1]
        found = bidsim.optimise(SHORT.with_changes({"rounds": 20}), RESERVE, seeds=seeds, jobs=1)
        truth = 20 * gain(found.changes["mechanism.reserve"])
        luck.append(found.evaluations["revenue"][found.best] - found.base["revenue"] - truth)
        errors.append(found.comparison.metrics["difference"]["revenue"] - truth)
    assert np.mean(luck) > 3 * np.std(luck) / 30**0.5
    assert abs(np.mean(errors)) < 3 * np.std(errors) / 30**0.5


def test_each_segment_gets_its_own_reserve():
    rng, scales = np.random.default_rng(0), np.array([0.3, 1, 2])
    segments = rng.integers(3, size=30_000)
    values = rng.random((30_000, 2)) * scales[segments, None]
    log = Recorded(values, segments=segments, segment_names=("a", "b.c", "d"))
    market = bidsim.Market([Truthful(), Truthful()], SecondPrice(), log)
    found = bidsim.optimise(market, {"mechanism.reserve.*": (0, 2)}, seeds=1, jobs=1)
    reserves = found.changes["mechanism.reserve"]
    assert list(reserves) == ["a", "b.c", "d"]
    assert scales @ gain([*reserves.values()] / scales) > 0.99 * scales.sum() * gain(0.5)


def test_twenty_coordinates_with_flat_ends_reach_the_known_best():
    scales, tried = np.linspace(0.15, 1, 20), {}

    def evaluate(points):
        gains = gain(np.minimum(points / scales, 1)) @ scales
        tried.update(zip(map(tuple, points), gains, strict=True))
        return gains[:, None]

    maximise(evaluate, 20, 600)
    assert len(tried) <= 600
    assert max(tried.values()) > 0.999 * scales.sum() * gain(0.5)


def test_the_best_row_keeps_the_bounds_or_breaks_them_least():
    assert best_row(np.array([[3, -0.1], [1, 0], [2, 0.5]])) == 2
    assert best_row(np.array([[3, -0.2], [1, -0.1]])) == 1


def test_choices_and_whole_numbers():
    vary = {"mechanism.kind": ["second_price", "first_price"], "bidders.count": (1, 4)}
    found = bidsim.optimise(SHORT, vary, seeds=2, jobs=1)
    assert found.changes == {"mechanism.kind": "first_price", "bidders.count": 4}
    assert len(found.evaluations) == 8
    assert any("end of its range: bidders.count" in note for note in found.notes)
    least = bidsim.optimise(
        SHORT, {"bidders.count": [3, 1, 2]}, minimise="welfare", seeds=2, jobs=1
    )
    assert least.changes == {"bidders.count": 1}


def test_an_interrupted_search_goes_on_from_its_folder_on_any_number_of_processes(
    tmp_path, monkeypatch
):
    def interrupt(done, _):
        if done >= 22:
            raise KeyboardInterrupt

    whole = bidsim.optimise(SHORT, RESERVE, seeds=2, jobs=1)
    with pytest.raises(KeyboardInterrupt):
        bidsim.optimise(SHORT, RESERVE, seeds=2, jobs=1, out=tmp_path, progress=interrupt)
    resumed = bidsim.optimise(SHORT, RESERVE, seeds=2, jobs=2, out=tmp_path)
    assert resumed.evaluations.equals(whole.evaluations)
    monkeypatch.setattr(Worker, "work", None)
    assert bidsim.optimise(SHORT, RESERVE, seeds=2, jobs=1, out=tmp_path).changes == whole.changes
    with pytest.raises(bidsim.InputError, match="different study"):
        bidsim.optimise(SHORT, {"mechanism.reserve": (0, 2)}, seeds=2, out=tmp_path)


@pytest.mark.parametrize(
    ("vary", "options", "words"),
    [
        (RESERVE, {"at_least": {"welfare": 0.1}}, r"meets the bounds.*closest has welfare \+0.00%"),
        (RESERVE, {"maximise": "revenu"}, "did you mean 'revenue'"),
        (RESERVE, {"at_least": {"welfare": "2%"}}, "relative changes"),
        (RESERVE, {"evaluations": 3}, "takes 10 to"),
        ({"mechanism.reserve": (1, 0)}, {}, "is empty"),
        ({"mechanism.reserve": (-1, 1)}, {}, "reserve"),
        ({"mechanism.reserve": 0.5}, {}, "a range"),
        ({"mechanism.reserv": (0, 1)}, {}, "'reserve'"),
        ({}, {}, "say what to search"),
    ],
)
def test_what_cannot_be_searched_is_refused(vary, options, words):
    with pytest.raises(bidsim.InputError, match=words):
        bidsim.optimise(SHORT, vary, seeds=2, jobs=1, **options)
