"""`write_report`: any result as a page. No study imports it: it stands above `reporting`."""

from collections.abc import Callable
from typing import Any

import pandas as pd

from bidsim.market.run import Run
from bidsim.protocol.errors import InputError
from bidsim.reporting import (
    comparisons,
    experiments,
    runs,
    scoreboards,
    searches,
    sweeps,
    validations,
)
from bidsim.reporting.page import write_page
from bidsim.reporting.summary import Summary
from bidsim.scenarios.scenario import Scenario
from bidsim.studies.comparison import Comparison
from bidsim.studies.experiments import Experiment
from bidsim.studies.scoreboard.scoring import COLUMNS
from bidsim.studies.search import Search
from bidsim.studies.sweeps import Sweep
from bidsim.studies.tables import Location
from bidsim.studies.validation import Validation

_SUMMARIES: dict[type, Callable[[Any], Summary]] = {
    Sweep: sweeps.summarise,
    Comparison: comparisons.summarise,
    Experiment: experiments.summarise,
    Search: searches.summarise,
    Validation: validations.summarise,
}


def write_report(result: Any, path: Location, scenario: Scenario | None = None) -> None:
    """Write a page that runs no script and asks for no other file.

    - `result`: a `Run`, or the result of a study such as `run_sweep`, `compare` or `score`.
    - `path`: the file, which is replaced only once the page is whole.
    - `scenario`: a run does not know its own; give it, and the page shows it.
    """
    if isinstance(result, Run):
        write_page(runs.summarise(result, scenario), path)
    elif type(result) in _SUMMARIES:
        write_page(_SUMMARIES[type(result)](result), path)
    elif isinstance(result, pd.DataFrame) and {*COLUMNS} <= {*result.columns}:
        write_page(scoreboards.summarise(result, every_market=True), path)
    else:
        raise InputError(
            "a report is of a Run, a Sweep, a Comparison, an Experiment, a Search, a Validation or "
            f"a scoreboard, not a {type(result).__name__}; run_sweep and load_sweep give a Sweep"
        )
