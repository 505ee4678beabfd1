"""`bidsim reproduce`: measure the papers' claims."""

import io
import textwrap
from pathlib import Path
from typing import Annotated, Any

import typer

from bidsim.cli import shared
from bidsim.protocol.errors import InputError
from bidsim.reporting import terminal
from bidsim.studies.formatting import printable

CLAIM_FAILED = 1  # an exit status

_MARK = "bidsim reproduce"  # in a figure's metadata, so that only such figures are replaced
_CLAIM_WIDTH = 58


def command(
    chosen: Annotated[
        list[str] | None, typer.Argument(metavar="[NAME]...", help="Which ones. All by default.")
    ] = None,
    out: Annotated[Path, typer.Option(metavar="DIR", help="Write the figures here.")] = Path(
        "reproductions"
    ),
    listing: Annotated[bool, typer.Option("--list", help="Name them, and run none.")] = False,
    jobs: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Processes. One a core by default.")
    ] = None,
    as_json: shared.JsonOption = False,
) -> None:
    """Measure the papers' claims. Exits with status 1 if one of them fails."""
    with shared.guarded():
        from bidsim.studies import reproductions

        titles = {name: reproductions.title(name) for name in chosen or reproductions.names()}
        results = [] if listing else _run_all(titles, out, jobs)
    if listing:
        lines = "\n".join(f"{name:24}{title}" for name, title in titles.items())
        typer.echo(terminal.to_json(titles) if as_json else lines)
        return
    verdicts = [claim["holds"] for result in results for claim in result["claims"]]
    if as_json:
        typer.echo(terminal.to_json({"holds": all(verdicts), "reproductions": results}))
    else:
        for result in results:
            _show(result)
        typer.echo(f"{sum(verdicts)} of {len(verdicts)} claims hold")
    if not all(verdicts):
        raise typer.Exit(CLAIM_FAILED)


def _run_all(titles: dict[str, str], folder: Path, jobs: int | None) -> list[dict[str, Any]]:
    import joblib

    from bidsim.studies.tables import draft_of

    paths = {name: folder / f"{name}.png" for name in titles}
    for path in paths.values():
        if path.exists() and _MARK.encode() not in path.read_bytes():
            raise InputError(f"{path} would be lost; move it, or choose another folder for --out")
    folder.mkdir(parents=True, exist_ok=True)
    workers = min(jobs or joblib.cpu_count(), len(titles))
    parallel = joblib.Parallel(workers, return_as="generator_unordered", batch_size=1)
    claims = {}
    with shared.progress("Reproductions") as progress:
        progress(0, len(titles))
        for name, rows, image in parallel(map(joblib.delayed(_run), titles)):
            claims[name] = rows
            with draft_of(paths[name]) as draft:
                draft.write_bytes(image)
            progress(len(claims), len(titles))
    return [
        {"name": name, "title": title, "figure": str(paths[name]), "claims": claims[name]}
        for name, title in titles.items()
    ]


def _run(name: str) -> tuple[str, list[dict[str, Any]], bytes]:
    from bidsim.studies.reproductions import reproduce

    findings, image = reproduce(name), io.BytesIO()
    findings.figure.savefig(image, format="png", dpi=150, metadata={"Software": _MARK})
    rows = [vars(each) | {"holds": bool(each.holds)} for each in findings.claims]
    return name, rows, image.getvalue()


def _show(result: dict[str, Any]) -> None:
    from rich import box
    from rich.table import Table

    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for heading in ("claim", "prediction", "measurement", "holds"):
        table.add_column(heading, overflow="fold")
    for each in result["claims"]:
        claim = textwrap.fill(each["claim"], _CLAIM_WIDTH, subsequent_indent="  ")
        verdict = "yes" if each["holds"] else "NO"
        table.add_row(claim, each["prediction"], each["measurement"], verdict)
    console = terminal.console()
    console.width = console.width if console.is_terminal else 200
    typer.echo(f"{result['name']}: {result['title']}\n")
    console.print(table)
    typer.echo(f"\nFigure: {printable(result['figure'])}\n")
