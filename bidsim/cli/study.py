"""What `sweep` and `compare` share, and the `--report` of those and of `run`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from bidsim.cli.display import show_table
from bidsim.cli.shared import check_writable, printable, tell
from bidsim.protocol.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

    from bidsim.scenarios.scenario import Scenario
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
    typer.Option("--out", metavar="DIR", help="Save the runs here. The same command resumes."),
]
NoPoaOption = Annotated[bool, typer.Option("--no-poa", help="Do not solve the optimum.")]
ReportOption = Annotated[
    Path | None,
    typer.Option("--report", metavar="FILE.html", help="Write one self-contained page."),
]


def check_report(path: Path | None) -> None:
    """Refuse, before the work, a report that could not be written after it."""
    if path is None:
        return
    if path.suffix.lower() not in (".html", ".htm") or path.is_dir():
        raise InputError(f"--report {path}: give a file whose name ends in .html")
    check_writable(path.parent)


def write_report(result: Any, path: Path | None, scenario: "Scenario | None" = None) -> None:
    if path:
        from bidsim.studies import report

        report.write_report(result, path, scenario)


def records(frame: "pd.DataFrame") -> list[dict[str, Any]]:
    return [{str(key): part for key, part in row.items()} for row in frame.to_dict("records")]


def show(frame: "pd.DataFrame", title: str = "") -> None:
    """Print a table of text whose headings may be the user's keys."""
    if len(frame):
        show_table(records(frame), title)


def show_notes(notes: list[str]) -> None:
    typer.echo("\n" + "\n".join(map(printable, notes)))


def finish(sweep: "Sweep", out: Path | None, report: Path | None) -> None:
    for place in filter(None, [out and out / "runs.csv", report]):
        tell(f"wrote {place}")
    if len(sweep.failures):
        raise typer.Exit(SOME_FAILED)
