"""`bidsim reproduce`: measure the papers' claims."""

import io
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import typer
from rich import box
from rich.table import Table

from bidsim.cli import shared
from bidsim.reporting import terminal
from bidsim.studies import reproductions
from bidsim.studies.formatting import printable
from bidsim.studies.tables import draft_of

CLAIM_FAILED = 1  # an exit status

_MARK = "bidsim reproduce"  # in a figure's metadata, so that only such figures are replaced
_CLAIM_WIDTH = 58
_KINDS = {
    "performance": "claims about performance",
    "example": "worked examples",
    "formula": "formulas",
}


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
    """Measure the papers' claims. Exits with status 1 if one newly fails, or a control holds."""
    with shared.guarded():
        titles = {name: reproductions.title(name) for name in chosen or reproductions.names()}
        results = [] if listing else _run_all(titles, out, jobs)
    if listing:
        lines = "\n".join(f"{name:24}{title}" for name, title in titles.items())
        typer.echo(terminal.to_json(titles) if as_json else lines)
        return
    claims = [{"reproduction": each["name"]} | row for each in results for row in each["claims"]]
    if as_json:
        holds = all(claim["holds"] for claim in claims)
        typer.echo(terminal.to_json({"holds": holds, "claims": claims, "reproductions": results}))
    else:
        for result in results:
            _show(result)
        typer.echo("\n".join(_counts(claims)))
    if not all(claim["as_expected"] for claim in claims):
        raise typer.Exit(CLAIM_FAILED)


def _counts(claims: list[dict[str, Any]]) -> Iterator[str]:
    for kind, label in _KINDS.items():
        if verdicts := [claim["holds"] for claim in claims if claim["kind"] == kind]:
            yield f"{sum(verdicts)} of {len(verdicts)} {label} hold"
    if controls := [claim["control_holds"] for claim in claims if claim["control"]]:
        yield f"{controls.count(False)} of {len(controls)} controls fail, as they must"
    if misses := sum(claim["known_miss"] for claim in claims):
        yield f"Known not to hold at these horizons: {misses}"


def _run_all(titles: dict[str, str], folder: Path, jobs: int | None) -> list[dict[str, Any]]:
    import joblib

    paths = {name: folder / f"{name}.png" for name in titles}
    for path in paths.values():
        shared.check_replaceable(path, _MARK, "--out")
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
    findings, image = reproductions.reproduce(name), io.BytesIO()
    findings.figure.savefig(image, format="png", dpi=150, metadata={"Software": _MARK})
    rows = [vars(each) | {"as_expected": each.as_expected} for each in findings.claims]
    return name, rows, image.getvalue()


def _wrapped(text: str) -> str:
    return textwrap.fill(text, _CLAIM_WIDTH, subsequent_indent="  ")


def _show(result: dict[str, Any]) -> None:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for heading in ("claim", "prediction", "measurement", "holds"):
        table.add_column(heading, overflow="fold")
    for each in result["claims"]:
        text = each["claim"] if each["control"] else f"{each['kind'].title()}: {each['claim']}"
        verdict = "yes" if each["holds"] else "no, as known" if each["known_miss"] else "NO"
        table.add_row(_wrapped(text), each["prediction"], each["measurement"], verdict)
        if each["control"]:
            verdict = "YES, WRONGLY" if each["control_holds"] else "no, rightly"
            control = _wrapped(f"  Control: {each['control']}")
            table.add_row(control, "", each["control_measurement"], verdict)
        if each["note"]:
            table.add_row(_wrapped(f"  {each['note']}"))
    console = terminal.console()
    console.width = console.width if console.is_terminal else 200
    typer.echo(f"{result['name']}: {result['title']}\n")
    console.print(table)
    typer.echo(f"\nFigure: {printable(result['figure'])}\n")
