"""`bidsim score`: how near bidders come to their best fixed multipliers, over many markets."""

import warnings
from typing import Annotated, Any

import typer

from bidsim.cli import shared, study
from bidsim.protocol.errors import InputError


def command(
    kinds: Annotated[
        list[str],
        typer.Argument(
            metavar="KIND...",
            help="Kinds of bidder, each with any parameters, as in pid or bg_pacing:theory=true.",
        ),
    ],
    markets: Annotated[
        list[str] | None,
        typer.Option(
            "--market",
            metavar="GROUP|SCENARIO",
            help="Only stationary, drifting, delayed, daily or roi markets, or a scenario whose "
            "bidders she replaces. Repeatable.",
        ),
    ] = None,
    seed: Annotated[int, typer.Option(metavar="N", min=0, help="Draws the traffic.")] = 0,
    report: study.ReportOption = None,
    as_json: shared.JsonOption = False,
    plugins: shared.PluginOption = None,
) -> None:
    """Show how near each kind of bidder comes to her best fixed multiplier, over many markets."""
    with shared.guarded(plugins):
        from bidsim.reporting.scoreboards import summarise
        from bidsim.studies.scoreboard import MARKETS, score

        study.check_report(report)
        with shared.progress("Markets") as progress, warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".* has no score in ")  # the summary says it
            table = score(map(_bidder, kinds), markets or MARKETS, seed, progress)
        failed = table["error"] != ""
        if failed.all():
            raise InputError("\n".join(table["error"].unique()))
        study.write_report(summarise(table, every_market=True), report)
    shared.show(summarise(table), as_json)
    if report:
        shared.tell(f"wrote {report}")
    if failed.groupby(table["bidder"]).all().any():
        raise typer.Exit(study.SOME_FAILED)


def _bidder(text: str) -> dict[str, Any]:
    """`kind:key=value:key=value` as a table."""
    from bidsim.scenarios.changes import parse_change

    kind, *parameters = text.split(":")
    return {"kind": kind} | dict(map(parse_change, parameters))
