"""Loss against the number of samples. `bidsim reproduce huang_auctions` runs the whole grid."""

import math

import pytest

from bidsim.studies.reproductions.huang_auctions import hard_loss, uniform_trials


@pytest.mark.parametrize(
    ("kappa", "losses", "kept"),
    [
        (None, (0.0072, 0.0016, 0.00033), (0, 0.5)),
        (1.0, (0.094, 0.0046, 0.00048), (0.9, 1)),
        (0.1, (0.0077, 0.0018, 0.00034), (0.9, 1)),
    ],
)
def test_loss_and_one_sided_error_for_two_uniform_bidders(kappa, losses, kept):
    for size, loss in zip((100, 1000, 10_000), losses, strict=True):
        earned, predicted = uniform_trials(size, kappa)
        # The losses are from an independent implementation. Each mean of 100 is good to about 6%.
        assert 5 / 12 - earned.mean() == pytest.approx(loss, rel=0.25)
        assert earned.max() <= 5 / 12
        assert kept[0] <= (earned >= predicted).mean() <= kept[1]


@pytest.mark.parametrize(("bidders", "size"), [(2, 50), (2, 3200), (4, 400), (16, 1600)])
def test_loss_on_the_hard_instance_goes_as_the_root_of_bidders_over_samples(bidders, size):
    assert 0.025 <= hard_loss(bidders, size) / math.sqrt(bidders / size) <= 0.07
