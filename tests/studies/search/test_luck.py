"""On recorded data a search does not take the data's accidents for a gain."""

import functools
import shutil

import numpy as np
import pytest

import bidsim
from bidsim.agents import Truthful
from bidsim.market.values import Recorded, Uniform
from bidsim.mechanisms import SecondPrice
from bidsim.studies.sweeps.work import Worker

SEGMENTS = np.arange(800) % 8


def data(seed):
    values = np.random.default_rng(seed).random((800, 2))
    return Recorded(values=values, segments=SEGMENTS, segment_names=tuple("abcdefgh"))


def searched(reserve, seed, **goal):
    """With two uniform values, a reserve r earns 1/3 + r² − 4r³/3, which is most at 1/2."""
    market = bidsim.Market([Truthful()] * 2, SecondPrice(reserve), data(seed))
    return bidsim.optimise(market, {"mechanism.reserve.*": (0, 1)}, seeds=5, jobs=1, **goal)


def test_reserves_that_are_best_already_are_not_clearly_beaten():
    searches = [searched(0.5, seed) for seed in range(4)]
    rows = [each.comparison.metrics.loc["revenue"] for each in searches]
    assert all(each.finding.startswith("Nothing that was tried clearly") for each in searches)
    assert all("on new data, expect" in each.finding for each in searches)
    assert np.mean([row["relative"] for row in rows]) > 0.02
    left = [
        (row["difference"] - x.luck) / row["base"] for row, x in zip(rows, searches, strict=True)
    ]
    assert -0.03 < np.mean(left) < 0.01


def test_a_real_gain_stays_clear():
    """The best reserves earn a quarter more than none."""
    search = searched(0.0, 0)
    assert search.finding.startswith("With the best")
    assert 0 < search.luck < search.comparison.metrics.loc["revenue", "difference"] / 3


def test_drawn_clicks_and_longer_resamples_have_the_same_luck():
    def luck(data, **terms):
        market = bidsim.Market([Truthful()] * 2, SecondPrice(0.5), data, ctr=0.02, **terms)
        search = bidsim.optimise(market, {"mechanism.reserve.*": (0, 1)}, seeds=5, jobs=1)
        return search.luck / search.base["revenue"]

    longer = luck(data(0).replace(resample=True), rounds=16_000, clicks="drawn")
    assert longer == pytest.approx(luck(data(0)), rel=0.5)


def test_luck_flatters_a_metric_that_is_minimised_too():
    search = searched(0.5, 0, minimise="loss", measure=lambda run: {"loss": 800 - run.revenue})
    assert search.luck == pytest.approx(searched(0.5, 0).luck, rel=0.5)
    assert search.finding.startswith("Nothing that was tried clearly")


def test_a_resumed_search_repeats_no_run_for_its_luck(tmp_path, monkeypatch):
    market = bidsim.Market([Truthful()] * 2, SecondPrice(0.5), data(0))
    search = functools.partial(
        bidsim.optimise, market, {"mechanism.reserve": (0, 1)}, seeds=2, jobs=1
    )
    luck = search().luck
    assert search(out=tmp_path).luck == luck > 0
    shutil.rmtree(tmp_path / "luck")  # as if it had been stopped before that
    assert search(out=tmp_path).luck == luck
    monkeypatch.setattr(Worker, "work", None)
    assert search(out=tmp_path).luck == luck


def test_new_traffic_leaves_no_luck_in_the_result():
    market = bidsim.Market([Truthful()] * 2, SecondPrice(), Uniform(), rounds=200)
    assert bidsim.optimise(market, {"mechanism.reserve": [0.4, 0.5]}, seeds=3, jobs=1).luck == 0


@pytest.mark.parametrize("choices", [{"pctr": [None, bidsim.Learned()]}, {"values": [Uniform()]}])
def test_a_choice_may_need_drawn_clicks_or_replace_the_data(choices):
    terms = {"rounds": 800, "ctr": 0.3, "clicks": "drawn"}
    market = bidsim.Market([Truthful()] * 2, SecondPrice(), data(0), **terms)
    assert 0 <= bidsim.optimise(market, choices, seeds=2, jobs=1).luck < 800
