import gc
import os
import re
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


# These compile every kind of bidder in many forms. A class's later forms take a third of the time
# of its first in the same process, since the disk cache holds whole kernels and not their helpers.
COMPILE_TOGETHER = ("agents/", "market/engine/", "market/test_crossed", "protocol/test_plugins")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Under `--dist loadgroup`, one process runs those tests, and any other file runs whole."""
    for item in items:
        name = Path(os.path.relpath(item.path, Path(__file__).parent)).as_posix()
        item.add_marker(
            pytest.mark.xdist_group("bidders" if name.startswith(COMPILE_TOGETHER) else name)
        )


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


@pytest.fixture
def is_printed():
    """Each number may be off by two in its last digit, since processors round differently."""
    number = re.compile(r"\d[\d,]*(?:\.(\d+))?")

    def words(text):
        return number.sub("0", text).split()

    def is_close(shown, found):
        gap = float(shown[0].replace(",", "")) - float(found[0].replace(",", ""))
        return abs(gap) < 2.5 * 10.0 ** -len(shown[1] or "")

    return lambda line, output: any(
        all(map(is_close, number.finditer(line), number.finditer(each)))
        for each in output.splitlines()
        if words(each) == words(line)
    )
