"""`bidsim experiment`: what A/B tests of a change would read, beside the truth."""

from typing import Annotated, Any

import typer

from bidsim.cli import shared, study


@study.command
def command(
    source: shared.ScenarioArgument,
    second: study.OtherArgument = None,
    against: study.AgainstOption = None,
    designs: Annotated[
        list[str] | None,
        typer.Option(
            "--design",
            metavar="NAME",
            help="traffic_split, budget_split, switchback or campaign_split. Repeatable. "
            "[default: all that can express the change]",
        ),
    ] = None,
    share: Annotated[float, typer.Option(help="The part that gets the change.")] = 0.5,
    block: Annotated[
        str | None, typer.Option(metavar="TIME", help="How long a switchback stays with an arm.")
    ] = None,
    washout: Annotated[
        str, typer.Option(metavar="TIME", help="The start of each block that is not read.")
    ] = "0",
    detect: Annotated[float, typer.Option(help="The relative effect that must be found.")] = 0.01,
    changes: shared.SetOption = None,
    **options: Any,
) -> study.Result:
    """Show how biased each design of A/B test is for a change, and how long it must run."""
    from bidsim.reporting.experiments import summarise
    from bidsim.studies.experiments import experiment

    found = experiment(
        shared.open_scenario(source, changes),
        study.other_side(second, against or [], changes),
        designs=",".join(designs).split(",") if designs else None,
        share=share,
        block=study.duration(block),
        washout=study.duration(washout),
        detect=detect,
        **options,
    )
    return summarise(found), found.sweep, options["out"]
