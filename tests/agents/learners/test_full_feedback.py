import math
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bidsim import Market
from bidsim.agents import MEOW, SEW, ContextShading, LinearShading, NonlinearShading
from bidsim.agents.first_price import tree
from bidsim.market.metrics.bid_functions import best_lipschitz
from bidsim.market.values import Constant, LogNormal, Recorded, Uniform
from bidsim.mechanisms import FirstPrice, Hybrid, SecondPrice
from bidsim.studies import learning


def first_bids(experts, draws):
    return Counter(tree.descend(experts, 1.0, (k + 0.5) / draws) for k in range(draws))


def test_sews_first_round_of_sixteen(started, told):
    learner = started(SEW(theory=True), 16)
    counts = first_bids(learner.experts(1.0), 16)
    assert [counts[k / 8] for k in range(1, 9)] == [1, 1, 2, 2, 2, 2, 1, 5]
    learner.learn(told(0.5, 0.4))
    assert learner.expected_utility == pytest.approx(0.1484375)


def test_a_node_runs_exponential_weights_with_the_provable_rate(started):
    # A lead of 4 in round 5 has the rate min(¼, √(ln 4 / 5)) = ¼, and so e times the weight.
    learner = started(SEW(theory=True), 4)
    learner.leads[-6:] = [4, 0, -np.inf, 0, -np.inf, 4]
    share = first_bids(learner.experts(1.0), 2000)[0.25] / 2000
    assert share == pytest.approx(math.e / (1 + math.e), abs=1e-3)


def expected_rewards(values, rivals, levels, reward):
    """The paper's recursion, node by node, with the scores that neighbours share."""
    visits, children, tops, earned = Counter(), Counter(), Counter(), 0.0
    for value, rival in zip(values, rivals, strict=True):
        y = {u: reward(u / 2 ** (levels + 1), value, rival) for u in range(1, 2 ** (levels + 1))}
        for level in range(levels, 0, -1):
            cell, z = (level, math.ceil(value * 2 ** (level + 1))), {}
            visits[cell] += 1
            rate = min(0.25, math.sqrt(math.log(4) / (visits[cell] * 2 ** (1 - level))))
            for w in range(1, 2**level):
                below, top = (2 * w - 1, 2 * w, 2 * w + 1), reward((w + 1) / 2**level, value, rival)
                weights = np.exp(
                    rate * np.array([*(children[cell, u] for u in below), tops[cell, w]])
                )
                z[w] = weights @ [*(y[u] for u in below), top] / weights.sum()
                tops[cell, w] += top
            children.update({(cell, u): amount for u, amount in y.items()})
            y = z
        earned += y[1]
    return earned


@pytest.mark.parametrize("share", [1.0, 0.0], ids=["first price", "second price"])
def test_sew_follows_the_recursion_whatever_she_draws(play, share):
    def reward(bid, value, rival):
        bid = min(bid, value)
        return (bid >= rival) * (value - share * bid - (1 - share) * rival)

    values, rivals = np.random.default_rng(1).random((2, 300)) ** [[1], [2]]
    rivals[::7], values[::11] = np.round(rivals[::7] * 8) / 8, np.ceil(values[::11] * 8) / 8
    expected = expected_rewards(values, rivals, 4, reward)
    for seed in (0, 1):
        mechanism = FirstPrice() if share else SecondPrice()
        state = play(SEW(theory=True, max_value=1), values, rivals, mechanism, seed).state
        assert state.expected_utility == pytest.approx(expected, rel=1e-10)


def test_sew_earns_what_she_expects_in_several_slots(play):
    values, rivals = np.random.default_rng(2).random((2, 20_000))
    played = play(SEW(quality=2), values, rivals, FirstPrice(click_rates=[1, 0.3], reserve=0.1))
    # A round's surplus has a standard deviation under ½, so four standard errors are under 283.
    assert played.run.utility[0] == pytest.approx(played.state.expected_utility, abs=283)


@pytest.mark.parametrize("rounds", [10**3, 10**4, 2**16, 1_500_000])
def test_sew_stores_at_most_eight_numbers_a_round(started, rounds):
    assert started(SEW(), rounds).leads.size <= 8 * rounds


def test_sew_learns_on_heavy_tailed_values(play):
    values, noise = np.random.default_rng(0).lognormal(size=(2, 20_000))
    rivals = 0.5 * np.sqrt(values * noise)
    assert play(SEW(), values, rivals).run.utility[0] > 0.8 * best_lipschitz(values, rivals).upper


def test_sew_beats_linear_shading_when_rivals_follow_the_value():
    sew, linear = (learning.regret(each, "curved", 10_000, 1) for each in (SEW(), LinearShading()))
    assert 0 < 5 * sew < linear


def test_linear_shading_halves_the_value_against_uniform_rivals(play):
    state = play(LinearShading(), *np.random.default_rng(0).random((2, 50_000))).state
    assert state.bid_function(0.8) == pytest.approx(0.4, abs=0.04)  # errors shrink as T^(−1/3)


def test_nonlinear_shading_is_linear_at_its_least_bend(started):
    learner = started(NonlinearShading(), 100)
    for member in np.flatnonzero(learner.bends == learner.bends.min()):
        assert learner.shaded(member, 0.9) == pytest.approx(0.9 * learner.slopes[member], rel=5e-3)


def test_nonlinear_shading_finds_a_curve_of_its_family(play):
    values = np.random.default_rng(0).random(500)
    rivals = np.log1p(0.8 * 10 * values) / 10
    state = play(NonlinearShading(max_value=1), values, rivals * 0.999).state
    assert state.bid_function(values) == pytest.approx(rivals)


def test_context_shading_learns_each_segments_price():
    segments = np.arange(400) % 2
    log = Recorded(
        np.ones((400, 1)), segments=segments, competing_bids=np.where(segments, 0.6, 0.2)
    )
    simulation = Market([ContextShading(grid=10)], FirstPrice(), log).start()
    simulation.finish()
    assert [simulation.state(0).bid_function(1.0, segment) for segment in (0, 1)] == [0.2, 0.6]


@given(seed=st.integers(0, 99), power=st.sampled_from([0.2, 1, 8]), bins=st.integers(2, 6))
def test_meows_bins_partition_the_values(play, seed, power, bins):
    values, rivals = np.random.default_rng(seed).random((2, 4000)) ** power
    values[2000:] = 1 - 0.99 * values[2000:]  # so that busy bins fall quiet, and are merged
    state = play(MEOW(bins=bins, interval=20, max_value=1), values, rivals).state
    edges = state.table[: state._used, 0]
    assert 1 < len(edges) <= bins
    assert (np.diff(edges, prepend=0) > 0).all()
    assert edges[-1] == 1


def test_meows_prices_close_in_on_the_best(play):
    # The lowest of her first prices that wins is exp(−0.9) = 0.41.
    assert play(MEOW(), np.ones(20_000), 0.305).bids[-1000:].mean() < 0.32


@pytest.mark.parametrize("rival", [0.75, 0.9, 0.97])
def test_meow_finds_a_thin_margin(play, rival):
    assert play(MEOW(), np.ones(20_000), rival).run.utility[0] > 0.8 * 20_000 * (1 - rival)


@pytest.mark.parametrize("count", [2, 5])
def test_copies_of_meow_with_one_value_bid_it_away(count):
    market = Market([MEOW()] * count, FirstPrice(), np.ones((20_000, count)))
    assert market.run(1).revenue > 0.97 * 20_000


def test_meow_follows_rivals_who_leave_her_prices_behind(play):
    run = play(MEOW(), np.ones(21_000), np.repeat([0.01, 0.5], [20_000, 1000])).run
    assert run.wins[0] > 20_000 + 700


@pytest.mark.parametrize(
    ("kind", "values", "price"),
    [(ContextShading, Uniform(), 3 / 5), (LinearShading, Constant(1.0), 1)],
)
def test_copies_outbid_each_other_rather_than_tie(kind, values, price):
    """They must learn that truthful bids are best here. The price is the second of four values."""
    run = Market([kind()] * 4, Hybrid(0), values, rounds=10_000).run()
    assert run.revenue / run.rounds == pytest.approx(price, rel=0.05)


def test_copies_pay_the_equilibrium_where_click_rates_vary_by_bid():
    """Bids for an impression are symmetric and independent, so both formats earn the same."""
    market = Market([MEOW()] * 2, FirstPrice(), LogNormal(0, 0.5), rounds=40_000)
    market = market.replace(ctr=LogNormal(-4, 1))
    simulation = market.start(seed=1)
    second = market.replace(mechanism=SecondPrice()).run(seed=1).revenue
    assert simulation.finish().revenue == pytest.approx(second, rel=0.08)
    # She bids the mean of a lower rival score, which at the mean rate and a value of 1 is 0.42.
    assert simulation.state(0).bid_function(np.ones(50)).mean() == pytest.approx(0.42, abs=0.1)
