import numpy as np
import pytest

from bidsim import InputError
from bidsim.agents import EXP3CL, UCBCL, AppNexus


def test_ucb_climbs_to_the_price_and_stays(play):
    bids = play(UCBCL(grid=10, confidence=0.5), np.ones(500), 0.3).bids
    assert bids.tolist() == [0, 0.1, 0.2] + [0.3] * 497


def test_appnexus_settles_into_its_cycle(play):
    bids = play(AppNexus(), np.ones(15), 0.55).bids
    assert bids.tolist() == [0.8, 0.7, 0.6, 0.5, 0.58, 0.54] + [0.62, 0.58, 0.54] * 3


def test_appnexus_stays_under_the_value(play):
    assert play(AppNexus(), np.ones(5), 2).bids.tolist() == [0.8, 0.88, 0.98, 0.99, 0.99]


@pytest.mark.parametrize("histogram", [None, (0, 0, 0, 1, 3)])
def test_exp3_estimates_wins_without_bias(started, told, histogram):
    learner = started(EXP3CL(grid=5, value_histogram=histogram), 1000)
    start, gained = np.array([[0.0, 3, 9, 5, 1]]), np.zeros((1, 5))
    for value, share in (0.7, 0.25), (0.9, 0.75):
        for played in range(4):  # the bids that neither value caps
            learner.wins[:], learner._played = start, played
            learner.weigh(learner.bin_of(value))
            chance = learner.chances[played]
            learner.learn(told(played / 5, 0.3, value))
            gained += share * chance * (learner.wins - start)
    assert gained[0, :4] == pytest.approx([0, 0, 1, 1])


def test_exp3_without_cross_learning_keeps_its_bins_apart(play):
    state = play(EXP3CL(cross_learning=False, grid=4, max_value=1), np.full(300, 0.6), 0.2).state
    assert state.wins.any(axis=1).tolist() == [False, False, True, False]


@pytest.mark.parametrize("options", [{"value_histogram": [0]}, {"value_histogram": []}])
def test_an_empty_histogram_is_refused(options):
    with pytest.raises(InputError, match="value_histogram"):
        EXP3CL(**options)
