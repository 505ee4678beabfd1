"""What the commands of studies share, and the `--report` of those and of `run`."""

import inspect
import re
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from bidsim.cli import shared
from bidsim.protocol.errors import InputError
from bidsim.reporting.summary import Summary

if TYPE_CHECKING:
    from bidsim.studies.sweeps import Sweep

SOME_FAILED = 1  # exit status
_TOKEN = re.compile(r""""(?:\\.|[^"\\])*"|'[^']*'|.""", re.DOTALL)

OtherArgument = Annotated[str | None, typer.Argument(metavar="[OTHER]", help="A second scenario.")]
AgainstOption = Annotated[
    list[str] | None,
    typer.Option(metavar="KEY=VALUE|FILE", help="What differs, or a second scenario. Repeatable."),
]
NoPoaOption = Annotated[bool, typer.Option("--no-poa", help="Do not solve the optimum.")]
ReportOption = Annotated[
    Path | None,
    typer.Option("--report", metavar="FILE.html", help="Write one self-contained page."),
]


Result = tuple[Summary, "Sweep", Path | None]  # with the folder that the sweep is saved in


def command(run: Callable[..., Result]) -> Callable[..., None]:
    """Make a command of a study, which has `run`'s own options and then those of every study.

    Its `**options` are the parameters that every study shares with `run_sweep`.
    """

    def with_shared_options(
        *,
        seeds: Annotated[
            int | None,
            typer.Option(
                metavar="N", help="How many seeds, counted from the scenario's. [default: 20]"
            ),
        ] = None,
        warmup: Annotated[
            str | None,
            typer.Option(
                metavar="TIME", help='Leave out a first "1 day" or "500 rounds" of each run.'
            ),
        ] = None,
        jobs: Annotated[
            int | None,
            typer.Option("--jobs", "-j", metavar="N", help="Processes. [default: all cores]"),
        ] = None,
        scheduler: Annotated[
            str | None,
            typer.Option(metavar="ADDRESS", help="Run on the Dask cluster with this scheduler."),
        ] = None,
        out: Annotated[
            Path | None,
            typer.Option(
                metavar="DIR", help="Save the runs here. Repeat it to resume or add seeds."
            ),
        ] = None,
        report: ReportOption = None,
        as_json: shared.JsonOption = False,
        plugins: shared.PluginOption = None,
        **own: Any,
    ) -> None:
        with shared.guarded(plugins):
            check_report(report)
            options = {"seeds": seeds, "jobs": jobs, "scheduler": scheduler, "out": out}
            with shared.progress("Runs") as progress:
                summary, sweep, folder = run(
                    warmup=duration(warmup), progress=progress, **options, **own
                )
            write_report(summary, report)
        shared.show(summary, as_json)
        for place in filter(None, [folder and folder / "runs.csv", report]):
            shared.tell(f"wrote {place}")
        if len(sweep.failures):
            raise typer.Exit(SOME_FAILED)

    # Typer reads a command's options from its signature, and its help from its docstring.
    parameters = [
        parameter
        for function in (run, with_shared_options)
        for parameter in inspect.signature(function).parameters.values()
        if parameter.kind is not parameter.VAR_KEYWORD
    ]
    with_shared_options.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    with_shared_options.__doc__ = run.__doc__
    return with_shared_options


def other_side(second: str | None, against: list[str], changes: list[str] | None) -> Any:
    from bidsim.scenarios.changes import parse_change

    if second and "=" in second and Path(second).suffix != ".toml":
        raise InputError(f"{second} needs an option of its own, as in --against a=1 --against b=2")
    files = [each for each in against if "=" not in each or Path(each).suffix == ".toml"]
    differences = dict(parse_change(each) for each in against if each not in files)
    files += filter(None, [second])
    if len(files) > 1 or not (files or differences):
        raise InputError(
            "say what to compare with: changes such as --against mechanism.kind=first_price, "
            "or one second scenario"
        )
    if files:
        return shared.open_scenario(files[0], changes).with_changes(differences)
    return differences


def varied(options: list[str]) -> dict[str, list[Any]]:
    from bidsim.scenarios.changes import parse_value
    from bidsim.scenarios.sections import within

    axes: dict[str, list[Any]] = {}
    for option in options:
        key, equals, values = (part.strip() for part in option.partition("="))
        if not key or not equals:
            raise InputError(f"--vary {option}: write KEY=A,B, such as rounds=1000,10000")
        if key in axes:
            raise InputError(f"--vary {key} comes twice; give all its values at once, as {key}=A,B")
        with within(f"--vary {key}"):
            axes[key] = [parse_value(text) for text in _split(values)]
    return axes


def _split(text: str) -> list[str]:
    """At the commas that are outside brackets and quotes."""
    parts, depth = [""], 0
    for token in _TOKEN.findall(text):
        depth += (token in ("[", "{")) - (token in ("]", "}"))
        if token == "," and not depth:
            parts.append("")
        else:
            parts[-1] += token
    return parts


def duration(text: str | None) -> Any:
    """A bare number is in the market's own unit of time."""
    from bidsim.scenarios.changes import parse_value

    return parse_value(text) if text else text


def check_report(path: Path | None) -> None:
    """Refuse, before the work, a report that could not be written after it without a loss."""
    if path is None:
        return
    if path.suffix.lower() not in (".html", ".htm") or path.is_dir():
        raise InputError(f"--report {path}: give a file whose name ends in .html")
    shared.check_writable(path.parent)
    shared.check_replaceable(path, '<meta name="generator" content="bidsim">', "--report")


def write_report(summary: Summary, path: Path | None) -> None:
    if path:
        from bidsim.reporting.page import write_page

        write_page(summary, path)
