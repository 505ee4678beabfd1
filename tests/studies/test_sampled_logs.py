"""A log that holds a share of the auctions, and logs whose clicks the scenario must explain."""

import numpy as np
import pytest

import bidsim
from bidsim.agents import BGPacing, Truthful, TwoMultiplier
from bidsim.market.values import LogNormal
from bidsim.mechanisms import SecondPrice

BUDGETS = (60, 120, 5000)


def exported(folder, real, every=1, **keys):
    """The scenario of a market's own log, or of one in `every` so many of its auctions."""
    log = bidsim.bid_log(real.run(seed=99))
    log[log["auction"] % every == 0].to_csv(folder / "log.csv", index=False)
    values = {"kind": "log", "path": "log.csv", "columns": {"value": "bid"}}
    values["sample_share"] = 1 / every
    bidders = [
        {"kind": each.kind, "name": name} | each.parameters()
        for name, each in zip(real.names, real.bidders, strict=True)
    ]
    table = {"values": values, "bidders": bidders, "mechanism": {"kind": "second_price"}}
    return bidsim.Scenario(table | {"clicks": "drawn"} | keys, folder)


def paced(**changes):
    terms = {"rounds": 40_000, "ctr": 0.02, "clicks": "drawn"} | changes
    return bidsim.Market(list(map(BGPacing, BUDGETS)), SecondPrice(), LogNormal(0, 0.4), **terms)


@pytest.fixture
def sample(tmp_path):
    return exported(tmp_path, paced(), every=40)


def test_a_sample_runs_at_the_real_size_with_the_real_budgets(sample):
    run, real = sample.run(), paced().run()
    assert (run.rounds, tuple(run.budgets)) == (40_000, BUDGETS)
    assert run.welfare == pytest.approx(real.welfare, rel=0.05)
    assert tuple(sample.with_changes({"budget_scale": 2}).run().budgets / 2) == BUDGETS


def test_fewer_rounds_get_their_share_of_budgets_and_valuations(sample):
    changes = {
        "rounds": 10_000,
        "clicks": "expected",
        "bidders.0.valuation": {"kind": "cap", "limit": 8},
    }
    changes |= {"bidders.2.budget": None, "bidders.2.budget_per_round": 0.5}
    run = sample.with_changes(changes).run()
    assert run.budgets.tolist() == [15, 30, 5000]
    assert run.value[0] == pytest.approx(2)


@pytest.mark.parametrize(
    ("share", "message"),
    [(10, "less than or equal to 1"), (0, "greater than 0"), (1e-6, "stands for 1,000,000,000")],
)
def test_a_share_that_cannot_be_run_is_refused(sample, share, message):
    with pytest.raises(bidsim.InputError, match=message):
        sample.with_changes({"values.sample_share": share}).market()


def test_a_sample_matches_its_own_market_and_no_other(tmp_path):
    real = paced(arrivals=bidsim.Poisson(duration="2 days"))
    assert bidsim.validate(exported(tmp_path, real, every=40)).matches
    assert not bidsim.validate(exported(tmp_path, real, every=4, budget_scale=0.3)).matches


def test_the_luck_of_which_charges_a_sample_holds_is_no_difference(tmp_path):
    """A sampler with a chance of 0.009 may well keep 400 of 40,000 auctions."""
    real = paced(ctr=None, clicks=None).replace(bidders=[Truthful(1e9), BGPacing(9000)])
    scenario = exported(tmp_path, real, every=100, clicks="expected")
    assert bidsim.validate(scenario.with_changes({"values.sample_share": 0.009})).matches


def test_no_switchback_is_simulated_on_a_sample_unless_it_is_named(sample):
    change, options = {"mechanism.reserve": 0.5}, {"seeds": 2, "jobs": 1}
    found = bidsim.experiment(sample, change, **options)
    assert "switchback" not in set(found.designs["design"])
    assert any("No switchback is simulated" in note for note in found.notes)
    assert len(bidsim.experiment(sample, change, designs="switchback", **options).designs)


@pytest.mark.parametrize(("ctr", "matches"), [(0.1, True), (0.09, False), (0.11, False)])
def test_a_wrong_click_rate_shows_though_budgets_fix_the_revenue(tmp_path, ctr, matches):
    real = paced(ctr=0.1).replace(bidders=[BGPacing(300)] * 3)
    found = bidsim.validate(exported(tmp_path, real).with_changes({"ctr": ctr}))
    assert abs(found.revenue_gap) < 0.01
    assert found.matches == matches
    assert matches or "times the clicks that the scenario expects" in found.differences[0]


def test_the_luck_that_a_target_multiplies_is_no_difference(tmp_path):
    bidders = [TwoMultiplier(roi_target=1.5 + 0.1 * k) for k in range(4)] + [
        Truthful(roi_target=1.2)
    ]
    real = paced(ctr=0.3, cvr=0.03).replace(bidders=bidders)
    scenario = exported(tmp_path, real)
    assert np.all([bidsim.validate(scenario, seed).matches for seed in range(4)])
