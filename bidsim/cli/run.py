"""`bidsim run`: one scenario under one seed."""

from pathlib import Path
from typing import Annotated

import typer

from bidsim.cli import shared
from bidsim.cli.study import ReportOption, check_report, write_report
from bidsim.protocol.errors import InputError


def command(
    source: shared.ScenarioArgument,
    seed: shared.SeedOption = None,
    changes: shared.SetOption = None,
    out: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Write the summary, tables, scenario and figure here."),
    ] = None,
    as_json: shared.JsonOption = False,
    trace: Annotated[
        bool, typer.Option("--trace", help="Put every auction in DIR/auctions.csv, not a sample.")
    ] = False,
    figure: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Draw the run, as PNG, PDF or SVG.")
    ] = None,
    audit: Annotated[
        bool, typer.Option("--audit", help="Measure regret and gamma, and check the guarantees.")
    ] = False,
    report: ReportOption = None,
    plugins: shared.PluginOption = None,
) -> None:
    """Run a scenario, and show its liquid welfare and PoA."""
    with shared.guarded(plugins):
        from bidsim.cli import outputs
        from bidsim.reporting.runs import summarise

        if trace and not out:
            raise InputError("--trace fills DIR/auctions.csv, so give --out DIR too")
        scenario = shared.open_scenario(source, changes, seed)
        outputs.check(scenario, out, figure)
        check_report(report)
        with shared.progress("Auctions") as progress:
            run = scenario.run(progress=progress, trace="auctions" if trace else 200)
        summary = summarise(run, scenario, audit)
        if out:
            outputs.write_folder(scenario, run, summary.data, out)
        if figure:
            outputs.write_figure(run, figure)
        write_report(summary, report)
    shared.show(summary, as_json)
