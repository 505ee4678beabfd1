"""The files that `bidsim run` writes. They replace only an earlier run's, and only if unedited."""

import json
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from bidsim.cli.shared import check_replaceable, check_writable
from bidsim.compiler.digest import file_digest
from bidsim.market.run import Run
from bidsim.protocol.errors import InputError
from bidsim.reporting.runs import FORMAT
from bidsim.reporting.terminal import to_json
from bidsim.scenarios.scenario import Scenario
from bidsim.studies.tables import draft_of, write_csv, write_rows

_SUMMARY = "summary.json"
_OTHERS = ("bidders.csv", "auctions.csv", "periods.csv", "audit.csv", "scenario.toml", "figure.png")
_FIGURE_TYPES = (".png", ".pdf", ".svg")
_MARK = "bidsim run --figure, with Matplotlib"  # in a figure's metadata


def check(scenario: Scenario, folder: Path | None, figure: Path | None) -> None:
    """Refuse, before the run, what could not be written after it."""
    if figure and figure.suffix.lower() not in _FIGURE_TYPES:
        raise InputError(f"--figure {figure}: end the name in {', '.join(_FIGURE_TYPES)}")
    for place in filter(None, [folder, figure and figure.parent]):
        check_writable(place)
    if figure:
        check_replaceable(figure, _MARK, "--figure")
    if folder:
        _check_folder(scenario, folder)


def _check_folder(scenario: Scenario, folder: Path) -> None:
    earlier, inputs = _earlier_files(folder), {path.resolve() for path in scenario.files()}
    for name in (_SUMMARY, *_OTHERS):
        path = folder / name
        if path.resolve() in inputs:
            raise InputError(f"{path} is this scenario's data; choose another folder for --out")
        if path.exists() and not (path.is_file() and earlier.get(name) == file_digest(path)):
            raise InputError(
                f"{path} is not as an earlier run left it, and would be lost; "
                "move it, or choose another folder for --out"
            )


def _earlier_files(folder: Path) -> dict[str, str]:
    """The digests of the files that a run has written here, by name."""
    try:
        summary = json.loads((folder / _SUMMARY).read_bytes())
        own = {**summary["files"], _SUMMARY: file_digest(folder / _SUMMARY)}
        return own if summary["format"] == FORMAT else {}
    except (OSError, ValueError, KeyError, TypeError):
        return {}


def write_figure(run: Run, path: Path) -> None:
    from bidsim.studies.figures import overview

    with draft_of(path) as draft:
        overview(run).savefig(
            draft, format=path.suffix[1:].lower(), dpi=150, metadata={"Creator": _MARK}
        )


def write_folder(scenario: Scenario, run: Run, summary: Mapping[str, Any], folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    # All is written aside first, so that a failure leaves an earlier run's files as they were.
    with tempfile.TemporaryDirectory(prefix=".writing-", dir=folder) as temporary:
        draft = Path(temporary)
        write_csv(run.bidders(), draft / "bidders.csv")
        write_csv(run.auctions(), draft / "auctions.csv")
        if "periods" in summary:
            write_csv(run.periods(), draft / "periods.csv")
        if "audit" in summary:
            rows = summary["audit"]["bidders"]
            write_rows(list(rows[0]), (row.values() for row in rows), draft / "audit.csv")
        resolved = scenario.with_changes({"seed": run.seed}).to_toml(folder)
        (draft / "scenario.toml").write_text(resolved, encoding="utf-8")
        write_figure(run, draft / "figure.png")
        files = {path.name: file_digest(path) for path in sorted(draft.iterdir())}
        (draft / _SUMMARY).write_text(to_json({**summary, "files": files}) + "\n", "utf-8")
        _check_folder(scenario, folder)  # the run may have been long
        for name in (*_OTHERS, _SUMMARY):
            if (draft / name).exists():
                (draft / name).replace(folder / name)
            else:
                (folder / name).unlink(missing_ok=True)
