"""`bidsim sweep`: a grid of changes to a scenario, each under many seeds."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

from bidsim.cli import shared, study

if TYPE_CHECKING:
    from bidsim.market.run import Run


@study.command
def command(
    source: shared.ScenarioArgument,
    vary: Annotated[
        list[str] | None,
        typer.Option(
            metavar="KEY=A,B,C",
            help="Try these values of a key; budget_scale multiplies all budgets. Repeatable.",
        ),
    ] = None,
    changes: shared.SetOption = None,
    no_poa: study.NoPoaOption = False,
    audit: Annotated[
        bool, typer.Option("--audit", help="Add the bidders' largest regret and gamma.")
    ] = False,
    **options: Any,
) -> study.Result:
    """Run a grid of changes under many seeds, and show means with 95% intervals."""
    from bidsim.reporting.sweeps import summarise
    from bidsim.studies.sweeps import run_sweep

    scenario, axes = shared.open_scenario(source, changes), study.varied(vary or [])
    measure = _audited if audit else None
    sweep = run_sweep(scenario, axes, poa=not no_poa, measure=measure, **options)
    return summarise(sweep), sweep, options["out"]


def _audited(run: "Run") -> dict[str, float]:
    found = run.audit()
    return {"max_regret": found["regret"].max(skipna=False), "gamma": found.attrs["gamma"]}
