"""`bidsim experiment`: what A/B tests of a change would read, beside the truth."""

from typing import Annotated

import typer

from bidsim.cli import shared, study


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
    seeds: study.SeedsOption = None,
    warmup: study.WarmupOption = None,
    changes: shared.SetOption = None,
    jobs: study.JobsOption = None,
    scheduler: study.SchedulerOption = None,
    out: study.OutOption = None,
    report: study.ReportOption = None,
    as_json: shared.JsonOption = False,
    plugins: shared.PluginOption = None,
) -> None:
    """Show how biased each design of A/B test is for a change, and how long it must run."""
    with shared.guarded(plugins):
        from bidsim.reporting.experiments import summarise
        from bidsim.studies.experiments import experiment

        study.check_report(report)
        with shared.progress("Runs") as progress:
            found = experiment(
                shared.open_scenario(source, changes),
                study.other_side(second, against or [], changes),
                seeds,
                designs=designs and ",".join(designs).split(","),
                share=share,
                block=study.duration(block),
                washout=study.duration(washout),
                detect=detect,
                warmup=study.duration(warmup),
                jobs=jobs,
                scheduler=scheduler,
                out=out,
                progress=progress,
            )
        summary = summarise(found)
        study.write_report(summary, report)
    shared.show(summary, as_json)
    study.finish(found.sweep, out, report)
