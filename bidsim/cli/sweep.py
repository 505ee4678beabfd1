"""`bidsim sweep`: a grid of changes to a scenario, each under many seeds."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

from bidsim.cli import shared, study

if TYPE_CHECKING:
    from bidsim.market.run import Run


def command(
    source: shared.ScenarioArgument,
    vary: Annotated[
        list[str] | None,
        typer.Option(
            metavar="KEY=A,B,C",
            help="Try these values of a key; budget_scale multiplies all budgets. Repeatable.",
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
        bool, typer.Option("--audit", help="Add the bidders' largest regret and gamma.")
    ] = False,
    as_json: shared.JsonOption = False,
    plugins: shared.PluginOption = None,
) -> None:
    """Run a grid of changes under many seeds, and show means with 95% intervals."""
    with shared.guarded(plugins):
        from bidsim.reporting.sweeps import summarise
        from bidsim.studies.sweeps import run_sweep

        study.check_report(report)
        scenario, axes = shared.open_scenario(source, changes), study.varied(vary or [])
        with shared.progress("Runs") as progress:
            options: dict[str, Any] = {"jobs": jobs, "scheduler": scheduler, "out": out}
            options["warmup"] = study.duration(warmup)
            options["measure"] = _audited if audit else None
            sweep = run_sweep(scenario, axes, seeds, poa=not no_poa, progress=progress, **options)
        summary = summarise(sweep)
        study.write_report(summary, report)
    shared.show(summary, as_json)
    study.finish(sweep, out, report)


def _audited(run: "Run") -> dict[str, float]:
    found = run.audit()
    return {"max_regret": found["regret"].max(skipna=False), "gamma": found.attrs["gamma"]}
