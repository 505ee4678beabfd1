"""`bidsim compare`: a scenario against a change to it, on the same traffic."""

from pathlib import Path
from typing import Annotated, Any

import typer

from bidsim.cli import shared, study
from bidsim.protocol.errors import InputError


def command(
    source: shared.ScenarioArgument,
    second: Annotated[
        str | None, typer.Argument(metavar="[OTHER]", help="A second scenario.")
    ] = None,
    against: Annotated[
        list[str] | None,
        typer.Option(
            metavar="KEY=VALUE|FILE", help="What differs, or a second scenario. Repeatable."
        ),
    ] = None,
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
        base, other = shared.open_scenario(source, changes), _other(second, against or [], changes)
        with shared.progress("Runs") as progress:
            options: dict[str, Any] = {"jobs": jobs, "scheduler": scheduler, "out": out}
            options["warmup"] = study.duration(warmup)
            options["audit"] = audit or None
            found = compare(base, other, seeds, poa=not no_poa, progress=progress, **options)
        summary = summarise(found)
        study.write_report(summary, report)
    shared.show(summary, as_json)
    study.finish(found.sweep, out, report)


def _other(second: str | None, against: list[str], changes: list[str] | None) -> Any:
    from bidsim.scenarios.changes import parse_change

    if second and "=" in second and Path(second).suffix != ".toml":
        raise InputError(f"{second} needs an option of its own, as in --against a=1 --against b=2")
    files = [each for each in against if "=" not in each or Path(each).suffix == ".toml"]
    differences = dict(parse_change(each) for each in against if each not in files)
    files += filter(None, [second])
    if len(files) > 1 or not (files or differences):
        raise InputError(
            "say what to compare with: changes such as --against mechanism.kind=first_price, "
            "or one second scenario"
        )
    if files:
        return shared.open_scenario(files[0], changes).with_changes(differences)
    return differences
