"""`bidsim optimise`: search some keys of a scenario for the best metric."""

from typing import Annotated, Any

import typer

from bidsim.cli import shared, study
from bidsim.protocol.errors import InputError


@study.command
def command(
    source: shared.ScenarioArgument,
    vary: Annotated[
        list[str] | None,
        typer.Option(
            metavar="KEY=LOW:HIGH|A,B",
            help="A range or choices; 'mechanism.reserve.*' is each segment's. Repeatable.",
        ),
    ] = None,
    maximise: Annotated[
        str | None, typer.Option(metavar="METRIC", help="What to raise. [default: revenue]")
    ] = None,
    minimise: Annotated[str | None, typer.Option(metavar="METRIC", help="Or lower.")] = None,
    at_least: Annotated[
        list[str] | None,
        typer.Option(metavar="METRIC=CHANGE", help="A bound, as in welfare=-0.02. Repeatable."),
    ] = None,
    at_most: Annotated[
        list[str] | None, typer.Option(metavar="METRIC=CHANGE", help="The same, from above.")
    ] = None,
    evaluations: Annotated[
        int | None, typer.Option(metavar="N", help="The most points to try. [default: 30 a range]")
    ] = None,
    changes: shared.SetOption = None,
    **options: Any,
) -> study.Result:
    """Find the best reserve, auction or other setting, and measure it on fresh seeds."""
    from bidsim.reporting.searches import summarise
    from bidsim.scenarios.changes import parse_change
    from bidsim.studies.search import optimise

    if not vary:
        raise InputError("say what to search, as in --vary mechanism.reserve=0:1")
    found = optimise(
        shared.open_scenario(source, changes),
        {key: _range_or(values) for key, values in study.varied(vary).items()},
        maximise,
        minimise=minimise,
        at_least=dict(map(parse_change, at_least or ())),
        at_most=dict(map(parse_change, at_most or ())),
        evaluations=evaluations,
        **options,
    )
    folder = options["out"] / "comparison" if options["out"] else None
    return summarise(found), found.comparison.sweep, folder


def _range_or(choices: list[Any]) -> Any:
    from bidsim.scenarios.changes import parse_value

    ends = str(choices[0]).split(":")
    return tuple(map(parse_value, ends)) if len(choices) == 1 and len(ends) == 2 else choices
