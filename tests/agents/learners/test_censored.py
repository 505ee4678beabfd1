import numpy as np
import pytest

from bidsim.agents import ISUCB, MSE, ExploreThenCommit
from bidsim.protocol.bidder import Auction
from bidsim.studies import learning
from bidsim.studies.learning import growth
from bidsim.studies.reproductions._shared import MARGIN


def test_explore_then_commit_watches_and_then_bids_the_price(play):
    bids = play(ExploreThenCommit(grid=10, theory=True), np.ones(1000), 0.3).bids
    assert bids.tolist() == [0] * 100 + [0.3] * 900
    assert np.count_nonzero(play(ExploreThenCommit(grid=10), np.ones(1000), 0.3).bids) == 950


@pytest.mark.parametrize(
    ("mirror", "count", "bid"),
    [(False, 100, 0.25), (False, 1e4, 0.5), (True, 100, 0.75), (True, 1e4, 0.5)],
)
def test_mse_plays_the_extreme_survivor(started, mirror, count, bid):
    # After 100 observations ½ is sure to earn 0.2, while ¼ may earn 0.2625 and ¾ may earn 0.2125.
    learner = started(MSE(grid=4, mirror=mirror), 100)
    learner.counts[:], learner.wins[:] = count, count * np.arange(5) / 4
    assert learner.bid_function(1.0) == bid


@pytest.mark.parametrize("mirror", [False, True])
def test_mse_survivors_move_one_way_and_rise_with_the_value(started, told, mirror):
    learner, rng = started(MSE(grid=12, mirror=mirror), 600), np.random.default_rng(0)
    first = before = learner.survivors.copy()
    for value, rival in rng.random((600, 2)):
        bid = learner.bid(Auction(value, 0, 0, 0, np.inf, 1))
        outcome = told(bid, rival)
        learner.learn(outcome._replace(price=min(bid, rival)) if mirror else outcome)
        moves = learner.survivors - before
        assert (np.diff(learner.survivors) >= 0).all()
        assert (moves <= 0).all() if mirror else (moves >= 0).all()
        before = learner.survivors.copy()
    assert (before != first).any()


def test_mse_counts_only_the_bids_that_either_result_reveals(started, told):
    learner = started(MSE(grid=4), 100)
    learner.learn(told(0.5, 0.7))
    assert learner.counts.tolist() == [0, 0, 1, 1, 1]
    assert learner.wins.tolist() == [0, 0, 0, 1, 1]


def test_interval_splitting_on_the_talks_example(started, told):
    learner = started(ISUCB(grid=10), 100)
    for bid, rival in [(0.1, 0.5), (0.8, 0.1), (0.2, 0.7), (0.6, 0.1), (0.4, 0.1)]:
        learner.learn(told(bid, rival))
    learner.estimate(0, 0)
    assert 1 - learner.chances[3] == pytest.approx(7 / 12)
    assert learner.variances[3] ** 0.5 == pytest.approx(5 / 12)


def test_interval_splitting_after_zero_bids_is_the_empirical_distribution(started, told):
    learner, rivals = started(ISUCB(grid=10), 100), np.random.default_rng(0).random(50) * 1.3
    for rival in rivals:
        learner.learn(told(0.0, rival))
    learner.estimate(0, 0)
    assert learner.chances == pytest.approx([np.mean(rivals <= k / 10) for k in range(10)])


def test_each_round_changes_at_most_one_stage_and_table_zero_freezes(started, told):
    learner, rng = started(ISUCB(grid=8, multi_stage=True), 400), np.random.default_rng(0)
    touched = []
    for value, rival in rng.random((400, 2)):
        before = learner.counts.copy()
        learner.learn(told(learner.bid(Auction(value, 0, 0, 0, np.inf, 1)), rival))
        touched.append(np.flatnonzero((learner.counts != before).any(axis=1)).tolist())
    assert touched[:160] == [[stage] for stage in range(8) for _ in range(20)]
    assert all(len(stages) <= 1 and 0 not in stages for stages in touched[160:])
    assert any(touched[160:])


def test_late_feedback_reaches_the_stage_that_bid(play):
    values, rivals = np.random.default_rng(0).random((2, 400))
    state = play(ISUCB(multi_stage=True), values, rivals, delay=7).state
    assert state.counts[0, 0] == 20


def test_the_provable_warm_up_outlasts_ten_thousand_rounds(play):
    assert not play(ISUCB(multi_stage=True, theory=True), np.ones(10_000), 0.3).bids.any()


def noiseless_mse_regret(mirror, rounds, steps=256):
    """MSE on uniform input if each value came equally often and each win rate were exact."""
    cells = np.arange(steps + 1)
    bids, stakes = cells / steps, np.maximum(cells[:, None] - cells, 0) / steps
    played, counts, regret = cells * mirror, np.full(steps + 1, 1e-9), 0.0
    for span in np.diff(np.geomspace(1, rounds, 600), prepend=0):
        shares = np.bincount(played, minlength=steps + 1) / (steps + 1)
        counts += span * (shares[::-1].cumsum()[::-1] if mirror else shares.cumsum())
        regret += span * np.mean((bids / 2 - bids[played]) ** 2)
        assured = (stakes * (bids - counts**-0.5)).max(axis=1, keepdims=True)
        alive = stakes * (bids + counts**-0.5) >= assured
        if mirror:
            highest = np.where(alive & (cells <= played[:, None]), cells, 0).max(axis=1)
            played = np.minimum.accumulate(highest[::-1])[::-1]
        else:
            played = np.maximum.accumulate((alive & (cells >= played[:, None])).argmax(axis=1))
    return regret


@pytest.mark.parametrize("mirror", [False, True])
@pytest.mark.parametrize("rounds", [3_000, 30_000])
def test_mses_regret_is_that_of_its_confidence_intervals(mirror, rounds):
    # Noise can only hasten an elimination, since a bid that is out stays out.
    found = learning.regret(MSE(mirror=mirror), "uniform", rounds, 10)
    assert 0.8 < found / noiseless_mse_regret(mirror, rounds) < 1.05


def test_a_learner_of_the_two_thirds_rate_fails_the_limit_for_the_square_root():
    horizons = (3_000, 10_000, 30_000, 100_000)
    regrets = [learning.regret(ExploreThenCommit(), "uniform", t, 4) for t in horizons]
    assert 1 / 2 + MARGIN < growth(horizons, regrets) < 2 / 3 + MARGIN
