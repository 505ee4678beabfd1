"""Every packaged scenario keeps the metrics of its baseline.

To rewrite the baselines after an intended change, or to add a new scenario's:

    BIDSIM_UPDATE_BASELINES=1 pytest tests/test_welfare_regression.py
"""

from pathlib import Path

import pytest

from bidsim.scenarios.scenario import packaged
from bidsim.testing import assert_baseline

BASELINES = Path(__file__).parent / "baselines"


@pytest.mark.parametrize("name", packaged())
def test_welfare_stays_at_its_baseline(name):
    # Not exact: another processor rounds sums differently, which can turn a close auction.
    assert_baseline(name, BASELINES / f"{name}.json", seeds=3, tolerance=0.002)


def test_every_baseline_has_its_scenario():
    assert {path.stem for path in BASELINES.glob("*.json")} <= set(packaged())
