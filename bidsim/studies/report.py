"""`write_report`: any result as a page. No study imports it: it stands above `reporting`."""

from typing import Any

import pandas as pd

from bidsim.market.run import Run
from bidsim.protocol.errors import InputError
from bidsim.reporting import comparisons, runs, scoreboards, sweeps, validations
from bidsim.reporting.page import write_page
from bidsim.scenarios.scenario import Scenario
from bidsim.studies.comparison import Comparison
from bidsim.studies.scoreboard.scoring import COLUMNS
from bidsim.studies.sweeps import Sweep
from bidsim.studies.tables import Location
from bidsim.studies.validation import Validation


def write_report(result: Any, path: Location, scenario: Scenario | None = None) -> None:
    """Write a page that runs no script and asks for no other file.

    - `result`: a `Run`, a `Sweep`, a `Comparison`, a `Validation`, or the table from `score`.
    - `path`: the file, which is replaced only once the page is whole.
    - `scenario`: a run does not know its own; give it, and the page shows it.
    """
    if isinstance(result, Run):
        summary = runs.summarise(result, scenario)
    elif isinstance(result, Sweep):
        summary = sweeps.summarise(result)
    elif isinstance(result, Comparison):
        summary = comparisons.summarise(result)
    elif isinstance(result, Validation):
        summary = validations.summarise(result)
    elif isinstance(result, pd.DataFrame) and {*COLUMNS} <= {*result.columns}:
        summary = scoreboards.summarise(result, every_market=True)
    else:
        raise InputError(
            f"a report is of a Run, a Sweep or a Comparison, not a {type(result).__name__}; "
            "run_sweep and load_sweep give a Sweep"
        )
    write_page(summary, path)
