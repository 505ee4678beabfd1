"""The `bidsim` command. Its modules import the simulator only once a command runs."""

import atexit
import gc
import importlib
import io
import sys
from typing import Annotated

import typer

import bidsim

# Each is a module here with a function `command`. A hyphen in a name is an underscore there.
COMMANDS = (
    "run",
    "sweep",
    "compare",
    "experiment",
    "optimise",
    "score",
    "worst-case",
    "reproduce",
    "list",
    "new",
    "validate",
)

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _show_version(wanted: bool) -> None:
    if wanted:
        typer.echo(f"bidsim {bidsim.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    """Simulate ad markets with budgeted autobidders. Start with: bidsim run first_market"""


for _name in COMMANDS:
    app.command(_name)(importlib.import_module(f"{__name__}.{_name.replace('-', '_')}").command)


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # μ must not fail on a pipe that is not UTF-8
        sys.stdout.reconfigure(errors="backslashreplace")
    if sys.argv[1:2] == ["run"]:  # compiling makes many objects that stay, and one run few others
        gc.set_threshold(50_000)
    atexit.register(gc.freeze)  # collecting numba's objects at exit is much of a short run
    app(prog_name="bidsim")
