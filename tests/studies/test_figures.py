import importlib
import io

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.figure import Figure

import bidsim
from bidsim.agents import BGPacing, Truthful
from bidsim.market.values import Uniform
from bidsim.mechanisms import FirstPrice, SecondPrice
from bidsim.studies import figures
from bidsim.studies.tables import read_csv, write_csv

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture
def ax():
    return figures.style.figure()[1]


def test_the_plan_follows_flights_and_periods(ax):
    bidders = [BGPacing(10), BGPacing(10, flight_start=150), Truthful()]
    run = bidsim.Market(bidders, SecondPrice(), Uniform(), rounds=200, period=100).run()
    assert figures.spend(run, ax) is ax
    plans = [line.get_ydata() for line in ax.lines if line.get_linestyle() == "--"]
    np.testing.assert_allclose(plans[0][[0, 50, 100, 200]], [0, 0.25, 0.5, 1])
    np.testing.assert_allclose(plans[1][[100, 150, 175, 200]], [0, 0, 0.5, 1])
    assert "1 unlimited" in ax.get_title("left")


@pytest.mark.parametrize(("times", "marked"), [([5, 5, 9], [5, 9]), (range(1, 100), [])])
def test_changes_are_marked_unless_they_would_hide_the_curves(times, marked, ax):
    events = [bidsim.Change(at=time, budgets={0: 9}) for time in times]
    run = bidsim.Market([BGPacing(10)], SecondPrice(), Uniform(), rounds=200, events=events).run()
    figures.multipliers(run, ax)
    assert [line.get_xdata()[0] for line in ax.lines if len(line.get_xdata()) == 2] == marked


@pytest.mark.parametrize(
    ("bidders", "options"),
    [
        ([Truthful()], {"rounds": 1}),
        ([BGPacing(0), BGPacing(0)], {"rounds": 20}),
        ([BGPacing(0.1)] * 500 + [Truthful()] * 500, {"rounds": 20, "competing_bids": 0.1}),
        (
            [BGPacing(5, plan="even"), BGPacing(5, flight_end="30 hours")],
            {"rounds": 100, "arrivals": bidsim.Poisson(duration="2 days"), "period": "daily"},
        ),
    ],
    ids=["unlimited", "penniless", "thousand", "hours"],
)
def test_any_run_is_drawn_with_few_lines(bidders, options, ax):
    run = bidsim.Market(bidders, SecondPrice(), Uniform(), **options).run()
    figure = figures.overview(run)
    figure.savefig(io.BytesIO(), dpi=30)
    assert all(len(each.lines) < 12 for each in figure.axes)
    assert figure.axes[2].patches[1].get_height() == run.liquid_welfare
    assert figures.prices(run, ax) is ax


RUNS = pd.DataFrame(
    [[k, x, s, x * (1 + (k == "b")) + s] for k in "ab" for x in (2, 1) for s in (-1, 1)],
    columns=["k", "x", "seed", "poa"],
)


def test_a_curve_has_a_line_with_intervals_for_each_other_key(ax):
    figures.curve(RUNS, "x", ax=ax)
    assert [bars[0].get_xydata().tolist() for bars in ax.containers] == [
        [[1, 1], [2, 2]],
        [[1, 2], [2, 4]],
    ]
    first = ax.containers[0][2][0].get_segments()[0][:, 1]
    np.testing.assert_allclose(first, [1 - 12.7062, 1 + 12.7062], 1e-5)  # t, 1 degree of freedom
    with pytest.raises(bidsim.InputError, match="did you mean 'poa'"):
        figures.curve(RUNS, "x", "PoA", ax=ax)


def test_two_keys_are_colour_and_dashes_and_equal_lines_stay_visible(ax):
    runs = pd.concat([RUNS.assign(rule=rule) for rule in "pq"])[["rule", *RUNS]]
    pa, pb, qa, qb = (bars[0] for bars in figures.curve(runs, "x", ax=ax).containers)
    assert pa.get_color() == pb.get_color() != qa.get_color() == qb.get_color()
    assert pa.get_linestyle() == qa.get_linestyle() != pb.get_linestyle()
    assert pa.get_linewidth() > qa.get_linewidth()
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["p", "q", "a", "b"]
    assert figures.heat_map(runs, "x", "k", ax=ax).get_title("left") == "mean over rule"


def test_a_legend_stays_off_the_next_subplot():
    left, right = Figure().subplots(1, 2)
    assert (
        not figures.curve(RUNS, "x", ax=left).get_legend().get_window_extent().overlaps(right.bbox)
    )


def test_the_mean_price_shows_a_quiet_hour(ax):
    times = [*np.linspace(0, 1, 998), 50, 99]
    values = np.array([1.0] * 998 + [9, 1])[:, None]
    run = bidsim.Market([Truthful()], FirstPrice(), values, arrivals=times).run(trace="full")
    assert figures.prices(run, ax).patches[0].get_data().values.max() == pytest.approx(9)


def test_a_heat_map_has_the_means(ax):
    figures.heat_map(RUNS, "x", "k", ax=ax)
    assert ax.images[0].get_array().tolist() == [[1, 2], [2, 4]]
    assert [label.get_text() for label in ax.get_xticklabels()] == ["1", "2"]


@given(st.lists(st.text("=+-@'\"\t\r\n, 1aNé", min_size=1), min_size=1), st.floats())
def test_a_table_reads_back_and_holds_no_formula(tmp_path_factory, names, number):
    import csv

    path, frame = tmp_path_factory.getbasetemp() / "table.csv", pd.DataFrame({"name": names})
    frame["=x"] = number
    write_csv(frame, path)
    pd.testing.assert_frame_equal(read_csv(path), frame, check_exact=True)
    with path.open(newline="", encoding="utf-8") as file:
        header, *rows = csv.reader(file)
    for text in [*header, *(row[0] for row in rows)]:
        assert not text.lstrip().startswith(tuple("=+-@"))


@pytest.mark.parametrize("name", ["agents", "figures", "mechanisms", "testing", "values"])
def test_a_module_that_is_an_attribute_can_be_imported_from(name):
    assert importlib.import_module(f"bidsim.{name}") is getattr(bidsim, name)
    assert (bidsim.figures.curve, bidsim.values.Uniform) == (figures.curve, Uniform)
