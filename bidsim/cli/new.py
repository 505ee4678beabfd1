"""`bidsim new`: a commented scenario file to start from."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from bidsim.cli import shared
from bidsim.protocol.errors import InputError
from bidsim.studies.formatting import printable

_STARTER = Path(__file__).with_name("starter.toml")


def command(
    paths: Annotated[
        list[Path] | None,
        typer.Argument(
            metavar="[CAMPAIGNS] [FILE.toml]",
            help="With --from, a table of campaigns. The file to write. [default: scenario.toml]",
        ),
    ] = None,
    logs: Annotated[
        list[Path] | None,
        typer.Option("--from", metavar="LOG", help="Map the columns of this log of bids."),
    ] = None,
    changes: Annotated[
        list[str] | None,
        typer.Option(
            "--set", metavar="KEY=VALUE", help="How to read a file, as in values.encoding=cp1252."
        ),
    ] = None,
    plugins: shared.PluginOption = None,
) -> None:
    """Write a commented scenario file to start from, or one for your own log and campaigns."""
    with shared.guarded(plugins):
        targets = [each for each in paths or () if not logs or each.suffix.lower() == ".toml"]
        data = [*(logs or ()), *(each for each in paths or () if each not in targets)]
        if len(targets) > 1 or len(data) > 2 or (changes and not data):
            raise InputError("give bidsim new [FILE.toml] [--from LOG [CAMPAIGNS] [--set ...]]")
        path = targets[0] if targets else Path("scenario.toml")
        text = _draft(data, path.parent, changes or []) if data else _STARTER.read_text("utf-8")
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with path.open("x", encoding="utf-8") as file:
                file.write(text)
        except FileExistsError:
            raise InputError(f"{path} exists already; choose another name") from None
        name = shlex.quote(printable(path))
        then = _next_step(path, name) if data else f"Run it with: bidsim run {name}"
    typer.echo(f"Wrote {printable(path)}. {then}")


def _draft(data: list[Path], folder: Path, changes: list[str]) -> str:
    from bidsim.scenarios.changes import parse_change
    from bidsim.scenarios.drafting import draft

    campaigns = data[1] if len(data) > 1 else None
    return draft(data[0], campaigns, folder, dict(map(parse_change, changes)))


def _next_step(path: Path, name: str) -> str:
    from bidsim.scenarios.scenario import load

    try:
        scenario = load(path)
        market, data = scenario.market(), scenario.dataset()
    except InputError as error:
        return f"Edit it before you run it:\n{printable(error)}"
    assert data
    has_budgets = any(each.budget or each.budget_per_round for each in market.bidders)
    unlimited = "" if has_budgets else "No column is read as a budget, so nobody has one. "
    return (
        f"It reads {data.values.values.shape[0]:,} auctions among {len(market.names):,} bidders. "
        f"{unlimited}Give it the real auction's rules under [mechanism], then: "
        f"bidsim {'validate' if 'paid' in data.by_bid else 'run'} {name}"
    )
