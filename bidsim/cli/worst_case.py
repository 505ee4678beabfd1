"""`bidsim worst-case`: search values and budgets for the highest PoA."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from bidsim.cli import shared
from bidsim.protocol.errors import InputError
from bidsim.reporting.summary import Summary, Table, headed

if TYPE_CHECKING:
    from bidsim.scenarios.scenario import Scenario


def command(
    source: Annotated[
        str | None,
        typer.Argument(metavar="[SCENARIO]", help="Take the bidders and mechanism from this one."),
    ] = None,
    bidders: Annotated[
        list[str] | None,
        typer.Option("--bidder", metavar="KIND", help="Or name the bidders, one option for each."),
    ] = None,
    mechanism: Annotated[
        str | None, typer.Option(metavar="KIND", help="The mechanism; second_price with --bidder.")
    ] = None,
    out: Annotated[
        Path, typer.Option(metavar="FILE", help="Write the worst market here, as a scenario.")
    ] = Path("worst_case.toml"),
    segments: Annotated[int, typer.Option(help="Kinds of auction, each with its own values.")] = 1,
    rounds: Annotated[int, typer.Option(help="The horizon of the search.")] = 2_000,
    trials: Annotated[int, typer.Option(help="About how many markets to try.")] = 1_500,
    seed: Annotated[int, typer.Option(metavar="N", help="Fixes the starts and the runs.")] = 0,
    changes: shared.SetOption = None,
    as_json: shared.JsonOption = False,
    plugins: shared.PluginOption = None,
) -> None:
    """Search values and budgets for the highest PoA of given bidders and mechanism."""
    with shared.guarded(plugins):
        from bidsim.scenarios.changes import parse_change
        from bidsim.studies.worst_case import LONGER, worst_case

        if out.exists():
            raise InputError(f"{out} exists; move it, or choose another file with --out")
        given = _scenario(source, bidders)
        if mechanism:
            given = given.with_changes({"mechanism.kind": mechanism})
        market = given.with_changes(dict(map(parse_change, changes or ()))).market()
        out.parent.mkdir(parents=True, exist_ok=True)
        with shared.progress("Markets") as progress:
            options = {"segments": segments, "rounds": rounds, "trials": trials, "seed": seed}
            found = worst_case(market.bidders, market.mechanism, progress=progress, **options)
        with out.open("x", encoding="utf-8") as file:
            file.write(found.scenario.to_toml())
    rows: list[dict[str, Any]] = [
        {"name": name, "kind": bidder.kind, "budget_per_round": float(found.budgets_per_round[i])}
        | {f"value_{k}" if segments > 1 else "value": v[i] for k, v in enumerate(found.values)}
        for i, (name, bidder) in enumerate(zip(market.names, market.bidders, strict=True))
    ]
    confirmed = (
        f"{found.poa:.4f} over {LONGER * rounds:,} rounds and {len(found.poas)} fresh seeds "
        f"(from {min(found.poas):.4f} to {max(found.poas):.4f})"
    )
    facts = [
        ("Confirmed PoA", confirmed),
        ("In the search", f"{found.search_poa:.4f} over {rounds:,} rounds"),
        ("Scenario", str(out)),
    ]
    title, data = f"The worst of {found.trials:,} markets", vars(found) | {"scenario": str(out)}
    tables = [Table("Bidders", headed(rows))]
    summary = Summary(title, "there may be worse ones", tables=tables, facts=facts, data=data)
    shared.show(summary, as_json)


def _scenario(source: str | None, kinds: list[str] | None) -> "Scenario":
    from bidsim.scenarios.scenario import Scenario, load

    if bool(source) == bool(kinds):
        raise InputError(
            "give either a scenario or its bidders, as in --bidder bg_pacing --bidder bg_pacing"
        )
    table = {
        "rounds": 1,
        "mechanism": {"kind": "second_price"},
        "values": {"kind": "constant"},
        "bidders": [{"kind": kind} for kind in kinds or ()],
    }
    return load(source) if source else Scenario(table, name="worst-case")
