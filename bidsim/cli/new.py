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
    path: Annotated[Path, typer.Argument(metavar="[FILE]")] = Path("scenario.toml"),
    plugins: shared.PluginOption = None,
) -> None:
    """Write a commented scenario file to start from."""
    with shared.guarded(plugins):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with path.open("xb") as file:
                file.write(_STARTER.read_bytes())
        except FileExistsError:
            raise InputError(f"{path} exists already; choose another name") from None
    name = printable(path)
    typer.echo(f"Wrote {name}. Run it with: bidsim run {shlex.quote(name)}")
