"""What `sweep` and `compare` share, and the `--report` of those and of `run`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from bidsim.cli.shared import check_writable, tell
from bidsim.protocol.errors import InputError
from bidsim.reporting.summary import Summary

if TYPE_CHECKING:
    from bidsim.studies.sweeps import Sweep

SOME_FAILED = 1  # exit status

SeedsOption = Annotated[
    int | None,
    typer.Option(metavar="N", help="How many seeds, counted from the scenario's. [default: 20]"),
]
JobsOption = Annotated[
    int | None, typer.Option("--jobs", "-j", metavar="N", help="Processes. [default: all cores]")
]
SchedulerOption = Annotated[
    str | None, typer.Option(metavar="ADDRESS", help="Run on the Dask cluster with this scheduler.")
]
OutOption = Annotated[
    Path | None,
    typer.Option(
        "--out", metavar="DIR", help="Save the runs here. Repeat it to resume or add seeds."
    ),
]
WarmupOption = Annotated[
    str | None,
    typer.Option(metavar="TIME", help='Leave out a first "1 day" or "500 rounds" of each run.'),
]
NoPoaOption = Annotated[bool, typer.Option("--no-poa", help="Do not solve the optimum.")]
ReportOption = Annotated[
    Path | None,
    typer.Option("--report", metavar="FILE.html", help="Write one self-contained page."),
]


def duration(text: str | None) -> Any:
    """A bare number is in the market's own unit of time."""
    from bidsim.scenarios.changes import parse_value

    return text and parse_value(text)


def check_report(path: Path | None) -> None:
    """Refuse, before the work, a report that could not be written after it."""
    if path is None:
        return
    if path.suffix.lower() not in (".html", ".htm") or path.is_dir():
        raise InputError(f"--report {path}: give a file whose name ends in .html")
    check_writable(path.parent)


def write_report(summary: Summary, path: Path | None) -> None:
    if path:
        from bidsim.reporting.page import write_page

        write_page(summary, path)


def finish(sweep: "Sweep", out: Path | None, report: Path | None) -> None:
    for place in filter(None, [out and out / "runs.csv", report]):
        tell(f"wrote {place}")
    if len(sweep.failures):
        raise typer.Exit(SOME_FAILED)
