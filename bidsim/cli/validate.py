"""`bidsim validate`: a run beside the real market that its log records."""

from typing import Annotated

import typer

from bidsim.cli import shared, study

_WORST = 5  # rows of each table on a terminal


def command(
    source: shared.ScenarioArgument,
    changes: shared.SetOption = None,
    seed: shared.SeedOption = None,
    tolerance: Annotated[
        float,
        typer.Option(metavar="SHARE", help="The gap in revenue or a price that is a difference."),
    ] = 0.02,
    report: study.ReportOption = None,
    as_json: shared.JsonOption = False,
    plugins: shared.PluginOption = None,
) -> None:
    """Set a run beside what the real market charged, in a log's `paid` column."""
    with shared.guarded(plugins):
        from bidsim.reporting.validations import summarise
        from bidsim.studies.validation import validate

        study.check_report(report)
        validation = validate(shared.open_scenario(source, changes, seed), tolerance=tolerance)
        study.write_report(summarise(validation), report)
    shared.show(summarise(validation, _WORST), as_json)
    if report:
        shared.tell(f"wrote {report}")
