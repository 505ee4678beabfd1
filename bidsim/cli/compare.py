"""`bidsim compare`: a scenario against a change to it, on the same traffic."""

from typing import Annotated, Any

import typer

from bidsim.cli import shared, study


@study.command
def command(
    source: shared.ScenarioArgument,
    second: study.OtherArgument = None,
    against: study.AgainstOption = None,
    changes: shared.SetOption = None,
    no_poa: study.NoPoaOption = False,
    audit: Annotated[
        bool,
        typer.Option("--audit", help="Measure how well the bidders answer, however long it takes."),
    ] = False,
    **options: Any,
) -> study.Result:
    """Show what a change does, how sure that is, and who loses. --set changes both sides."""
    from bidsim.reporting.comparisons import summarise
    from bidsim.studies.comparison import compare

    base = shared.open_scenario(source, changes)
    other = study.other_side(second, against or [], changes)
    found = compare(base, other, poa=not no_poa, audit=audit or None, **options)
    return summarise(found), found.sweep, options["out"]
