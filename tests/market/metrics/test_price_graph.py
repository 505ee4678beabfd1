import io

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

import bidsim
from bidsim.agents import Truthful
from bidsim.market.values import Constant, Recorded, Uniform
from bidsim.mechanisms import GSP, FirstPrice, SecondPrice
from bidsim.studies import figures


def edges(mechanism, values, qualities=(1, 1, 1), **options):
    bidders = [Truthful(name=name, quality=q) for name, q in zip("abc", qualities, strict=True)]
    graph = bidsim.Market(bidders, mechanism, values, **options).run().price_graph()
    return {(setter, payer): money for setter, payer, money in graph.edges(data="weight")}


def test_rivals_reserves_and_outside_bids():
    values = [[9, 4, 2], [9, 0.5, 0], [0, 7, 3], [1, 2, 3], [9, 4, 0]]
    found = edges(SecondPrice(1), values, competing_bids=[0, 0, 5, 8, 2])
    assert found == {("b", "a"): 8, ("(reserve)", "a"): 1, ("(outside)", "b"): 5}


def test_slots_qualities_and_own_reserves():
    mechanism = GSP(click_rates=[1, 0.5], reserve=(0, 3, 0))
    found = edges(mechanism, [[5, 8, 1]], qualities=(1, 0.5, 1))
    assert found == {("b", "a"): 4, ("(reserve)", "b"): 3 * 0.25}


def test_at_first_price_the_edge_is_from_whom_she_beat():
    assert edges(FirstPrice(), [[9, 4, 2], [0, 0, 3]]) == {("b", "a"): 9, ("(nobody)", "c"): 3}


def test_tied_runners_up_share_the_credit_and_tied_winners_form_a_chain():
    assert edges(SecondPrice(), [[9, 4, 4]]) == {("b", "a"): 2, ("c", "a"): 2}
    found = edges(GSP(click_rates=[1, 0.5], ties="first"), [[4, 4, 1]])
    assert found == {("b", "a"): 4, ("c", "b"): 0.5}


def test_a_reserve_that_moves():
    found = edges(
        SecondPrice(), Constant((9, 2, 0)), rounds=5, events=[bidsim.Change(3, reserve=4)]
    )
    assert found == {("b", "a"): 6, ("(reserve)", "a"): 8}


@given(st.integers(0, 10**6), st.sampled_from([np.array, sparse.csr_array]))
def test_every_payment_and_win_is_credited_once(seed, form):
    values = np.random.default_rng(seed).integers(0, 4, (60, 5))
    mechanism = GSP(click_rates=[1, 0.5, 0.5], reserve=1)
    market = bidsim.Market(
        [Truthful(20)] * 5, mechanism, form(values), competing_bids=Uniform(0, 3)
    )
    run = market.run(seed)
    graph = run.price_graph()
    assert [graph.in_degree(name, "weight") for name in run.names] == pytest.approx(run.spend)
    assert [graph.in_degree(name, "wins") for name in run.names] == pytest.approx(run.wins)
    assert not any(graph.has_edge(name, name) for name in run.names)


@pytest.mark.parametrize("count", [5, 300])
def test_figures_draw_small_markets_and_tabulate_large_ones(count):
    bidders = [Truthful(name=f"$\\bad{{{i}$") for i in range(count)]
    targeting = bidsim.RandomTargeting(segments=count, per_segment=3)
    run = bidsim.Market(bidders, SecondPrice(), Uniform(), rounds=900, targeting=targeting).run()
    figure, (left, right) = figures.style.figure(1, 2)
    figures.price_graph(run, left)
    figures.targeting_graph(run.market, right)
    figure.savefig(io.BytesIO(), dpi=30)
    if count == 5:
        assert len(left.patches) == run.price_graph().number_of_edges()
        assert len(right.collections[0].get_segments()) == 15
    else:
        assert left.images[0].get_array().sum() == pytest.approx(100)
        assert right.images[0].get_array().mean() == pytest.approx(1)


def test_targeting_is_read_from_a_logs_segments():
    data = Recorded([[1, 0], [1, 2], [3, 0]], segments=[0, 1, 0], segment_names=("x", "y"))
    market = bidsim.Market([Truthful()] * 2, SecondPrice(), data)
    ax = figures.targeting_graph(market, figures.style.figure()[1])
    assert len(ax.collections[0].get_segments()) == 3
    assert "x (67%)" in [text.get_text() for text in ax.texts]
