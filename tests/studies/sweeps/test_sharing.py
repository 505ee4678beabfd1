"""Runs share an optimum when all of its inputs agree, and at no other time."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import bidsim
from bidsim.agents import BGPacing, Truthful
from bidsim.market.values import Generated, Recorded
from bidsim.mechanisms import GSP, FirstPrice, SecondPrice
from bidsim.studies.sweeps.schedule import Backlog
from bidsim.studies.sweeps.work import Batch, Result

GSP_2 = {"kind": "gsp", "click_rates": [1, 0.5]}
INPUTS = {
    "rounds": [200, 201],
    "budget_scale": [1, 1.01],
    "values.high": [1, 1.1],
    "values.kind": ["uniform", "lognormal"],
    "values.scales": [[1, 1, 0.5], [1, 1, 0.6]],
    "mechanism": [GSP_2, GSP_2 | {"click_rates": [1, 0.1]}],
    "period": [None, 50],
    "bidders.quality": [1, [1, 1, 0.5]],
    "bidders.roi_target": [None, 1.5],
    "bidders.cpa_target": [0.5, 0.6],
    "bidders.flight_start": [0, [0, 0, 100]],
    "bidders.flight_end": [150, [150, 150, 100]],
    "targeting": [{"kind": "random", "segments": 3, "per_segment": k} for k in (1, 2)],
    "events": [[], [{"kind": "change", "at": 100, "mechanism": GSP_2}]],
    "competing_bids": [None, 0.2],
}


@pytest.mark.parametrize("key", INPUTS)
def test_each_input_of_the_optimum_keeps_runs_apart(small, key):
    runs = bidsim.sweep(small, {key: INPUTS[key]}, seeds=2, jobs=1)
    alone = [small.with_changes({key: value}).run(seed) for value in INPUTS[key] for seed in (0, 1)]
    expected = [run.optimum.upper for run in alone]
    assert expected[0] != expected[2]
    np.testing.assert_array_equal(runs["optimum_upper"], expected)


def test_what_the_optimum_ignores_is_solved_once_a_seed(small, solved):
    vary = {
        "mechanism.kind": ["first_price", "second_price"],
        "mechanism.reserve": [0, 0.2],
        "budget_scale": [1, 2],
        "bidders.kind": ["bg_pacing", "truthful"],
    }
    assert len(bidsim.sweep(small, vary, seeds=3, jobs=1)) == 48
    assert len(solved) == 2 * 3


def test_recorded_values_are_solved_once_unless_resampled(solved):
    values = np.random.default_rng(0).random((50, 2))
    for resample, count in ((False, 1), (True, 4)):
        solved.clear()
        model = Recorded(values, resample=resample)
        market = bidsim.Market([BGPacing(5), Truthful()], SecondPrice(), model, rounds=50)
        bidsim.sweep(market, {"mechanism": [FirstPrice(), SecondPrice()]}, seeds=4, jobs=1)
        assert len(solved) == count


def test_a_budget_that_a_process_sets_from_the_runs_state_keeps_runs_apart():
    def top_up(env, simulation):
        yield env.timeout(5)
        simulation.set_budget(0, simulation.spend[0] + 6)

    values = np.tile([3.0, 1.0], (10, 1))
    market = bidsim.Market([Truthful(20), Truthful(0.5)], FirstPrice(), values, events=[top_up])
    runs = bidsim.sweep(market, {"mechanism": [FirstPrice(), SecondPrice()]}, seeds=1)
    # By then she has paid 5 × 3, or 5 × her rival's capped bid of 0.5.
    assert runs["optimum_upper"].tolist() == pytest.approx([21 + 0.5, 8.5 + 0.5], 1e-5)


def test_value_models_that_differ_only_in_their_code_or_law_are_kept_apart():
    def market(level, law):
        class Flat(Generated):
            kind = ""

            def draw(self, cells):
                return level

        values = stats.uniform(level, 1e-9) if law else Flat()
        return bidsim.Market([Truthful()], GSP(click_rates=[1]), values, rounds=10)

    runs = bidsim.sweep(market, {"law": [False, True], "level": [1.0, 2.0]}, seeds=1, jobs=1)
    assert runs["optimum_upper"].tolist() == pytest.approx([10, 20, 10, 20], 1e-5)


def test_valuations_keep_runs_apart():
    scenario = bidsim.load("submodular").with_changes({"rounds": 100})
    runs = bidsim.sweep(scenario, {"bidders.valuation": [None]}, seeds=1, jobs=1)
    both = bidsim.compare(scenario, {"bidders.valuation": None}, seeds=1, jobs=1).sweep.runs
    np.testing.assert_array_equal(
        both["optimum_upper"], [scenario.run().optimum.upper, runs["optimum_upper"][0]]
    )
    assert both["optimum_upper"][0] != both["optimum_upper"][1]


@given(st.integers(1, 5), st.integers(1, 6), st.integers(1, 4), st.randoms(use_true_random=False))
def test_the_backlog_hands_out_each_run_once_and_leaves_no_worker_idle(cells, seeds, width, rng):
    wanted = np.array([[rng.random() < 0.8 for _ in range(seeds)] for _ in range(cells)])
    backlog, out, done = Backlog(wanted), [], []
    while backlog.waiting or out:
        idle, waiting = width - len(out), backlog.waiting
        while backlog.waiting and len(out) < width:
            out.append(backlog.take(width - len(out)))
        assert len(out) >= width - idle + min(idle, waiting, 2)
        first, *rest = out.pop(rng.randrange(len(out)))
        done.append([first.cells[0], first.seed_index])
        left = [first._replace(cells=first.cells[1:])] * (len(first.cells) > 1)
        backlog.put_back(Batch([Result(0)], left + rest, {}))
    assert sorted(done) == np.argwhere(wanted).tolist()
