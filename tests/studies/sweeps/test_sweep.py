import io

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

import bidsim
from bidsim.agents import BGPacing, Truthful
from bidsim.market.values import Uniform
from bidsim.mechanisms import FirstPrice, SecondPrice
from bidsim.studies.intervals import summarise
from bidsim.studies.sweeps.running import FailedRunsWarning

KINDS = {"mechanism.kind": ["first_price", "second_price"]}


def test_rows_are_the_runs_in_the_order_of_the_grid(small):
    sweep = bidsim.run_sweep(small, KINDS | {"budget_scale": [0.5, 2]}, seeds=[7, 3], jobs=1)
    places = [[k, b, s] for k in KINDS["mechanism.kind"] for b in (0.5, 2) for s in (7, 3)]
    assert sweep.runs.iloc[:, :3].to_numpy().tolist() == places
    for at, (kind, scale, seed) in enumerate(places):
        run = small.with_changes({"mechanism.kind": kind, "budget_scale": scale}).run(seed)
        assert sweep.runs.loc[at, list(run.summary())].to_dict() == run.summary()
        assert sweep.bidders["spend"][3 * at : 3 * at + 3].tolist() == run.spend.tolist()


def test_seeds_count_from_the_scenarios_own(small):
    scenario = small.with_changes({"seed": 10})
    assert bidsim.sweep(scenario, seeds=2)["seed"].tolist() == [10, 11]
    assert bidsim.sweep(scenario, {"seed": [4, 2]})["seed"].tolist() == [4, 2]


def test_a_market_is_varied_by_its_parameters():
    market = bidsim.Market([Truthful(), Truthful()], SecondPrice(), [[3, 2], [1, 4]])
    mechanisms = {"first": FirstPrice(), "second": SecondPrice()}
    runs = bidsim.sweep(market, {"mechanism": mechanisms, "mechanism.reserve": [0, 2.5]}, seeds=1)
    assert runs["mechanism"].tolist() == ["first", "first", "second", "second"]
    assert runs["revenue"].tolist() == [7, 7, 3, 5]


def test_a_function_gets_the_keys_and_the_seed_and_its_keys_keep_their_names():
    def market(budget, seed):
        return bidsim.Market([Truthful(budget + seed)], FirstPrice(), np.ones((10, 1)))

    sweep = bidsim.run_sweep(market, {"budget": np.array([2, 5])}, seeds=2)
    assert sweep.runs["revenue"].tolist() == [2, 3, 5, 6]
    assert sweep.bidders["budget"].tolist() == [2, 2, 5, 5]
    assert sweep.bidders["bidder_budget"].tolist() == [2, 3, 5, 6]


def test_own_measures_and_no_optimum(small, solved):
    runs = bidsim.sweep(small, seeds=2, jobs=1, poa=False, measure=lambda run: {"n": run.rounds})
    assert list(runs) == ["seed", "revenue", "welfare", "liquid_welfare", "fill_rate", "n"]
    assert runs["n"].tolist() == [200, 200]
    assert not solved


def test_cells_may_differ_in_their_bidders_columns(small):
    bidders = bidsim.run_sweep(small, {"bidders.roi_target": [None, 2]}, seeds=1).bidders
    assert bidders["bidders.roi_target"].tolist() == ["null"] * 3 + [2] * 3
    np.testing.assert_array_equal(bidders["roi_target"], [np.nan] * 3 + [2] * 3)


def test_one_failing_run_is_reported_and_the_others_are_kept():
    def market(seed):
        return bidsim.Market([BGPacing(10 / abs(seed - 1))], SecondPrice(), Uniform(), rounds=50)

    with pytest.warns(FailedRunsWarning, match="1 of 3 runs failed.*seed=1: ZeroDivisionError"):
        sweep = bidsim.run_sweep(market, seeds=3)
    assert sweep.runs["seed"].tolist() == [0, 2]
    assert sweep.failures["seed"].tolist() == [1]
    assert "ZeroDivisionError" in sweep._repr_html_()


def test_values_that_only_do_not_go_together_fail_alone(small):
    vary = {"bidders.kind": ["competitive", "bg_pacing"], "feedback": ["win_loss", "full"]}
    with pytest.warns(FailedRunsWarning, match="1 of 4"):
        assert len(bidsim.sweep(small, vary, seeds=1)) == 3


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"vary": {"mechanism.kind": ["first_price", "secnd_price"]}}, "mean 'second_price'"),
        ({"vary": {"round": [10]}}, "mean 'rounds'"),
        ({"vary": {"rounds": 10}}, "list of values"),
        ({"vary": {"rounds": []}}, "at least one"),
        ({"vary": {"rounds": [10, 10]}}, "comes 2 times"),
        ({"vary": {"rounds": range(1, 2000), "budget_scale": range(1, 2000)}}, "above the limit"),
        ({"vary": {"seed": [1]}, "seeds": 2}, "not both"),
        ({"seeds": 0}, "number of seeds"),
        ({"seeds": [1, 1]}, "distinct"),
        ({"jobs": 0}, "jobs must be"),
    ],
)
def test_bad_input_is_refused_before_the_folder_is_made(small, tmp_path, options, message):
    with pytest.raises(bidsim.InputError, match=message):
        bidsim.sweep(small, out=tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()


def test_summary_has_students_intervals_over_seeds():
    runs = pd.DataFrame({"k": [*"aaabbb"], "seed": [0, 1, 2] * 2, "x": [1.0, 2, 3, 3, 4, 5]})
    margin = 4.302653 / np.sqrt(3)  # t at 97.5% with 2 degrees of freedom; the deviation is 1
    cells = summarise(runs)
    np.testing.assert_allclose(cells["x_high"], [2 + margin, 4 + margin], 1e-6)
    # Pooling the cells gives no more seeds, so the interval is no narrower.
    pooled = summarise(runs, by=[]).iloc[0]
    assert pooled.to_numpy() == pytest.approx([3, 3, 3 - margin, 3 + margin], abs=1e-6)


def test_a_label_that_is_added_to_a_table_is_a_key():
    one = pd.DataFrame({"k": [1, 1, 2, 2], "seed": [0, 1] * 2, "x": [1.0, 3, 5, 7]})
    runs = pd.concat([one.assign(name="old"), one.assign(name="new", x=one["x"] + 10)])
    assert summarise(runs).set_index(["name", "k"])["x"].to_dict() == {
        ("old", 1): 2,
        ("old", 2): 6,
        ("new", 1): 12,
        ("new", 2): 16,
    }
    legend = bidsim.figures.curve(runs, "k", "x").get_legend()
    assert [text.get_text() for text in legend.get_texts()] == ["old", "new"]
    numbered = pd.concat([one.assign(step=0.1), one.assign(step=0.2)])
    assert summarise(numbered)[["k", "step", "x"]].to_numpy().tolist() == [
        [1, 0.1, 2],
        [2, 0.1, 6],
        [1, 0.2, 2],
        [2, 0.2, 6],
    ]
    with pytest.raises(bidsim.InputError, match="same keys and seed"):
        summarise(pd.concat([one, one.assign(x=one["x"] + 10)]))
    assert len(summarise(numbered, "x", by=["k", "step"])) == 4


def test_an_outcome_is_no_label_and_a_missing_label_is_one():
    one = pd.DataFrame({"k": 1, "seed": [0, 1], "budget_bound": [True, False], "x": [1.0, 3]})
    runs = pd.concat([one, one.assign(x=[11, 13], rule="new")])
    assert summarise(runs, "x")["x"].tolist() == [2, 12]
    lines = bidsim.figures.curve(runs, "k", "x").containers
    assert [line[0].get_ydata()[0] for line in lines] == [2, 12]
    legend = bidsim.figures.curve(runs, "k", "x").get_legend()
    assert [text.get_text() for text in legend.get_texts()] == ["(none)", "new"]


def test_labelled_runs_stay_apart_under_other_seeds_and_other_keys():
    one = pd.DataFrame({"k": 1, "seed": [0, 1], "x": [1.0, 3], "rule": "old"})
    for other in ({"seed": [2, 3]}, {"k": 2}):
        runs = pd.concat([one, one.assign(x=[11, 13], rule="new", **other)])
        cells = summarise(runs.assign(run=list("abcd"), machine="same"), "x")
        assert cells[["rule", "x"]].to_numpy().tolist() == [["old", 2], ["new", 12]]
        assert "run" not in cells
        assert len(bidsim.figures.curve(runs, "k", "x").containers) == 2


@pytest.mark.parametrize("labels", [(0.1, 0.2), (1, 0)])
def test_numbers_label_runs_under_other_seeds_however_they_are_joined(labels):
    one = pd.DataFrame({"k": [1, 1, 2, 2], "seed": [0, 1] * 2, "x": [1.0, 3, 5, 7]})
    tables = dict(zip(labels, [one, one.assign(seed=[2, 3] * 2, x=one["x"] + 10)], strict=True))
    added = pd.concat([table.assign(label=label) for label, table in tables.items()])
    joined = pd.concat(tables)
    as_column = joined.rename_axis(["label", None]).reset_index()
    for runs in (tables, joined, as_column, added, added.reset_index(), added.sort_values("x")):
        cells = summarise(runs).set_index(["label", "k"])["x"]
        assert [cells[label, k] for label in labels for k in (1, 2)] == [2, 6, 12, 16]
        assert len(bidsim.figures.curve(runs, "k", "x", ax=Figure().add_subplot()).containers) == 2
    means = bidsim.figures.heat_map(tables, "k", "label", "x").images[0].get_array()
    assert sorted(means.tolist()) == [[2, 6], [12, 16]]


def test_a_measure_that_looks_like_a_label_is_averaged():
    market = bidsim.Market([Truthful()], FirstPrice(), [[5]])
    runs = bidsim.sweep(market, seeds=4, jobs=1, measure=lambda run: {"late": run.seed > 1})
    assert summarise(runs.assign(share=[0.1, 0.2, 0.1, 0.2]))["late"].tolist() == [0.5]


def test_row_numbers_are_no_key():
    runs = pd.DataFrame({"k": [1, 1, 2, 2], "seed": [0, 1] * 2, "x": [1.0, 3, 5, 7]})
    saved = pd.read_csv(io.StringIO(runs.to_csv()))
    for table in (runs.reset_index(), saved, runs.rename(columns={"k": "index"})):
        assert summarise(table, "x")["x"].tolist() == [2, 6]


def test_a_sweeps_bidders_are_averaged_in_their_cell():
    market = bidsim.Market([Truthful(), Truthful()], FirstPrice(), [[5, 0], [0, 4]])
    bidders = bidsim.run_sweep(market, {"bidders.budget": [3, 9]}, seeds=1).bidders
    assert summarise(bidders, "spend")["spend"].tolist() == [3, 4.5]


def test_one_bidder_of_a_market_can_vary():
    market = bidsim.Market([Truthful(), Truthful()], FirstPrice(), [[5, 0], [0, 4]])
    runs = bidsim.sweep(market, {"bidders.0.budget": [1, 2], "bidders.budget": [3]}, seeds=1)
    assert summarise(runs, "revenue", by="bidders.0.budget")["revenue"].tolist() == [1 + 3, 2 + 3]
    with pytest.raises(bidsim.InputError, match="there are 2, numbered from 0"):
        bidsim.sweep(market, {"bidders.2.budget": [1]})


def test_slips_in_python_name_their_cure(small):
    with pytest.raises(bidsim.InputError, match="measure must return a number for each name"):
        bidsim.sweep(small, seeds=1, measure=lambda run: run.revenue)
    with pytest.raises(bidsim.InputError, match=r"a Sweep's \.runs"):
        bidsim.figures.curve(bidsim.run_sweep(small, seeds=1), "seed")
