import json

import pytest

import bidsim
from bidsim.agents import Truthful
from bidsim.mechanisms import FirstPrice, SecondPrice
from bidsim.testing import UPDATE, assert_baseline, assert_liquid_welfare, assert_poa


def market(reserve=0.0, **options):
    """The optimum is 3 + 4. A reserve of 3.5 loses the first auction."""
    bidders = [Truthful(name="ann"), Truthful(name="bob")]
    return bidsim.Market(bidders, SecondPrice(reserve=reserve), [[3, 2], [1, 4]], **options)


@pytest.fixture(autouse=True)
def not_updating(monkeypatch):
    monkeypatch.delenv(UPDATE, raising=False)


def test_bounds():
    assert_liquid_welfare(market(), at_least=7, at_most=7)
    assert_poa(market(3.5), at_most=1.751)
    with pytest.raises(AssertionError, match=r"(?s)at most 1.5 .*2 of 2 seeds.*seed 1: PoA 1.75"):
        assert_poa(market(3.5), at_most=1.5, seeds=2)
    with pytest.raises(AssertionError, match="undefined under seed 0"):
        assert_poa(market(competing_bids=1), at_most=100)
    with pytest.raises(bidsim.InputError, match="give at_least"):
        assert_poa(market())


def test_an_efficient_market_has_a_poa_of_at_most_one():
    assert_poa(market().replace(values=bidsim.values.Uniform(), rounds=1000), at_most=1)
    with pytest.raises(bidsim.InputError, match="no number"):
        assert_poa(market(), at_most=float("nan"))


def test_each_seed_or_the_mean_and_a_failing_run():
    def seeded(seed):
        return bidsim.Market([Truthful()], FirstPrice(), [[3 - seed]])

    assert_liquid_welfare(seeded, at_least=2, seeds=3, over="mean")
    with pytest.raises(AssertionError, match="seed 2: liquid welfare 1"):
        assert_liquid_welfare(seeded, at_least=2, seeds=3)
    with pytest.raises(AssertionError, match="failed under seed 4"):
        assert_liquid_welfare(seeded, at_least=0, seeds=5)


def write(source, path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv(UPDATE, "1")
        assert_baseline(source, path)


def test_a_baseline_shows_what_moved(tmp_path, monkeypatch):
    path = tmp_path / "baseline.json"
    with pytest.raises(AssertionError, match=f"no baseline.*{UPDATE}=1"):
        assert_baseline(market(), path)
    write(market(), path, monkeypatch)
    assert_baseline(market(), path, tolerance=0)
    assert_baseline(market(1.02), path)  # revenue is up by 0.7%
    with pytest.raises(AssertionError) as failure:
        assert_baseline(market(3.5), path)
    assert "liquid welfare  7 -> 4 (-42.86%)  MOVED" in str(failure.value)
    assert "'ann': liquid welfare 3 -> 0 (-100.00%), spend 2 -> 0" in str(failure.value)
    with pytest.raises(AssertionError, match="has seeds"):
        assert_baseline(market(), path, seeds=2)


def test_a_baseline_sees_the_wrong_winners_behind_spent_budgets(tmp_path, monkeypatch):
    def spending(values):
        return bidsim.Market([Truthful(budget=1), Truthful(budget=1)], FirstPrice(), values)

    path, worse = tmp_path / "baseline.json", spending([[2, 0], [0, 2]])
    write(spending([[4, 0], [0, 4]]), path, monkeypatch)
    with pytest.raises(AssertionError, match=r"  welfare +8 -> 4 .*MOVED"):
        assert_baseline(worse, path)
    stored = json.loads(path.read_text())
    del stored["metrics"]["welfare"]  # as the first release wrote it
    path.write_text(json.dumps(stored))
    assert_baseline(worse, path)


def test_an_undefined_poa_is_stored_as_strict_json(tmp_path, monkeypatch):
    path = tmp_path / "baseline.json"
    write(market(competing_bids=1), path, monkeypatch)
    assert json.loads(path.read_text(), parse_constant=pytest.fail)["format_version"] == 1
    assert_baseline(market(competing_bids=1), path)
    with pytest.raises(AssertionError, match="nan -> 1"):
        assert_baseline(market(), path)


def test_other_files_are_neither_trusted_nor_overwritten(tmp_path, monkeypatch):
    path = tmp_path / "other.json"
    path.write_text('{"format": "bidsim baseline", "format_version": 2}')
    with pytest.raises(bidsim.InputError, match="format version 2"):
        assert_baseline(market(), path)
    path.write_text("[1]")
    with pytest.raises(bidsim.InputError, match="not a bidsim baseline"):
        write(market(), path, monkeypatch)
    assert path.read_text() == "[1]"
