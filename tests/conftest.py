import gc
import os
from pathlib import Path

import hypothesis
import pytest

import bidsim

gc.set_threshold(50_000, 20, 100)  # compiling makes millions of objects, and few are garbage
os.environ["MPLBACKEND"] = "Agg"
hypothesis.settings.register_profile(
    "bidsim", derandomize=True, deadline=None, database=None, max_examples=25
)
hypothesis.settings.load_profile("bidsim")


@pytest.fixture
def small():
    """Three pacers, two of them short of money."""
    table = {
        "rounds": 200,
        "mechanism": {"kind": "second_price"},
        "values": {"kind": "uniform"},
        "bidders": [{"kind": "bg_pacing", "budget_per_round": [0.05, 0.1, 0.6]}],
    }
    return bidsim.Scenario(table, name="small")


@pytest.fixture(scope="session")
def data():
    """The folder of public data sets, which are not part of the project."""
    if "BIDSIM_DATA" not in os.environ:
        pytest.skip("set BIDSIM_DATA to the folder of public data sets")
    return Path(os.environ["BIDSIM_DATA"]).resolve()
