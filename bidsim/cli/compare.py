"""`bidsim compare`: a scenario against a change to it, on the same traffic."""

from typing import Annotated, Any

import typer

from bidsim.cli import shared, study


def command(
    source: shared.ScenarioArgument,
    second: study.OtherArgument = None,
    against: study.AgainstOption = None,
    seeds: study.SeedsOption = None,
    changes: shared.SetOption = None,
    jobs: study.JobsOption = None,
    scheduler: study.SchedulerOption = None,
    out: study.OutOption = None,
    report: study.ReportOption = None,
    warmup: study.WarmupOption = None,
    no_poa: study.NoPoaOption = False,
    audit: Annotated[
        bool,
        typer.Option("--audit", help="Measure how well the bidders answer, however long it takes."),
    ] = False,
    as_json: shared.JsonOption = False,
    plugins: shared.PluginOption = None,
) -> None:
    """Show what a change does, how sure that is, and who loses. --set changes both sides."""
    with shared.guarded(plugins):
        from bidsim.reporting.comparisons import summarise
        from bidsim.studies.comparison import compare

        study.check_report(report)
        base, other = (
            shared.open_scenario(source, changes),
            study.other_side(second, against or [], changes),
        )
        with shared.progress("Runs") as progress:
            options: dict[str, Any] = {"jobs": jobs, "scheduler": scheduler, "out": out}
            options["warmup"] = study.duration(warmup)
            options["audit"] = audit or None
            found = compare(base, other, seeds, poa=not no_poa, progress=progress, **options)
        summary = summarise(found)
        study.write_report(summary, report)
    shared.show(summary, as_json)
    study.finish(found.sweep, out, report)
