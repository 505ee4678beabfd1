"""What the commands share: options, error handling, progress bars and output."""

import contextlib
import logging
import os
import sys
import time
import traceback
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from bidsim.cli.plugins import load_plugin
from bidsim.protocol.errors import InputError, PluginError
from bidsim.reporting import terminal
from bidsim.reporting.summary import Summary
from bidsim.studies.formatting import printable

if TYPE_CHECKING:
    from bidsim.scenarios.scenario import Scenario

ScenarioArgument = Annotated[
    str, typer.Argument(metavar="SCENARIO", help="A TOML file, or a packaged scenario's name.")
]
PluginOption = Annotated[
    list[Path] | None,
    typer.Option("--plugin", metavar="FILE.py", help="Make your own kinds known. Repeatable."),
]
SetOption = Annotated[
    list[str] | None,
    typer.Option(
        "--set", metavar="KEY=VALUE", help="Change a key, as in mechanism.reserve=0.2. Repeatable."
    ),
]
SeedOption = Annotated[
    int | None, typer.Option("--seed", metavar="N", help="Use this seed, not the scenario's.")
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print only JSON on standard output.")]

BAD_INPUT, INTERRUPTED = 2, 130  # exit statuses
_PATIENCE = 1.0  # seconds of work before a progress bar appears


class _Notes(logging.Handler):
    """Tells each note once, though a study may read its files again."""

    def __init__(self) -> None:
        super().__init__()
        self._told: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        if (note := record.getMessage()) not in self._told:
            self._told.add(note)
            tell(f"note: {note}")


@contextlib.contextmanager
def guarded(plugins: Sequence[Path] | None = None) -> Iterator[None]:
    """Load plug-in files, then do a command's work. Print its results after this block.

    A fault in the user's input or code ends the command with one message and status 2. Whatever
    is printed meanwhile goes to standard error.
    """
    files = {str(path.absolute()): path for path in plugins or ()}
    logger, notes = logging.getLogger("bidsim"), _Notes()
    logger.addHandler(notes)
    try:
        with warnings.catch_warnings(), contextlib.redirect_stdout(sys.stderr):
            warnings.showwarning = lambda message, *_, **__: tell(f"warning: {message}")
            for path in files.values():
                load_plugin(path)
            yield
    except KeyboardInterrupt:
        tell("interrupted")
        raise typer.Exit(INTERRUPTED) from None
    except Exception as error:
        message = _explain(error, files)
        if message is None:
            raise
        tell(f"error: {message}")
        raise typer.Exit(BAD_INPUT) from None
    finally:
        logger.removeHandler(notes)


def _explain(error: Exception, plugins: Mapping[str, Path]) -> str | None:
    """The message for an error that the user can fix; None for a bug in bidsim."""
    frames = traceback.extract_tb((error.__cause__ or error).__traceback__)
    own = [frame for frame in frames if frame.filename in plugins]
    place = f"{plugins[own[-1].filename]}, line {own[-1].lineno}: " if own else ""
    if isinstance(error, InputError | PluginError):
        if not plugins and "unknown kind" in str(error):
            return f"{error}\nA kind of your own needs --plugin FILE.py"
        return f"{place}{error}"
    if own:
        return f"{place}{type(error).__name__}: {error}"
    if isinstance(error, OSError) and not isinstance(error, BrokenPipeError):
        return f"{error.filename}: {error.strerror}" if error.filename else str(error)
    if isinstance(error, MemoryError):
        return "out of memory; use fewer bidders or rounds, or trace fewer of them"
    return None


def open_scenario(
    source: str, changes: Sequence[str] | None = None, seed: int | None = None
) -> "Scenario":
    """The scenario that a command names, after its `--set` and `--seed` options."""
    from bidsim.scenarios.changes import parse_change
    from bidsim.scenarios.scenario import load

    chosen = {} if seed is None else {"seed": seed}
    return load(source).with_changes(dict(map(parse_change, changes or ())) | chosen)


def check_writable(folder: Path) -> None:
    """Refuse, before the work, a folder that could not be made or written to after it."""
    nearest = next(each for each in [folder, *folder.absolute().parents] if each.exists())
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise InputError(f"{nearest} is not a folder that you can write to; choose another")


def check_replaceable(path: Path, mark: str, option: str) -> None:
    """Refuse to write over a file that lacks the `mark` which bidsim puts in its own."""
    has_contents = path.exists() and path.stat().st_size
    if path.is_dir() or (has_contents and mark.encode() not in path.read_bytes()):
        raise InputError(
            f"{path} is not marked as bidsim's own, and would be lost; move it, or give {option} "
            "another name"
        )


def tell(message: str) -> None:
    """Write to standard error."""
    typer.echo("\n".join(map(printable, message.splitlines())), err=True)


@contextlib.contextmanager
def progress(label: str) -> Iterator[Callable[[int, int], None]]:
    """A function of (done, total) that draws a bar on standard error once the work proves long."""
    from rich.progress import Progress

    bar = Progress(console=terminal.console(stderr=True), transient=True, redirect_stdout=False)
    task = bar.add_task(label)
    first: float | None = None  # compiling comes before the first call, and does not count

    def update(done: int, total: int) -> None:
        nonlocal first
        first = first or time.monotonic()
        bar.update(task, completed=done, total=total)
        if bar.console.is_terminal and time.monotonic() - first >= _PATIENCE:
            bar.start()

    try:
        yield update
    finally:
        if bar.live.is_started:
            bar.stop()


def show(summary: Summary, as_json: bool) -> None:
    if as_json:
        typer.echo(terminal.to_json(summary.data))
    else:
        terminal.show(summary)
