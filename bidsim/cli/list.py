"""`bidsim list`: the packaged scenarios and the kinds that a scenario can name."""

import inspect
import json
import tomllib
from collections.abc import Iterator
from typing import Annotated, Any

import typer

from bidsim.cli import shared
from bidsim.protocol.errors import InputError, unknown
from bidsim.reporting.terminal import aligned


def command(
    name: Annotated[
        str | None,
        typer.Argument(metavar="KIND", help="A kind to explain, or a packaged scenario to print."),
    ] = None,
    plugins: shared.PluginOption = None,
) -> None:
    """Show the packaged scenarios and all kinds, or explain one."""
    with shared.guarded(plugins):
        from bidsim.scenarios.scenario import packaged

        scenarios = {name: path.read_text("utf-8") for name, path in packaged().items()}
        if name is None:
            parts = list(_overview(scenarios))
        else:
            parts = [scenarios[name].rstrip()] if name in scenarios else list(_explanation(name))
        if not parts:
            known = [kind for family in _families().values() for kind in family]
            raise InputError(unknown("kind or scenario", name, {*known, *scenarios}))
    typer.echo("\n\n".join(parts))


def _families() -> dict[str, dict[str, Any]]:
    from bidsim.scenarios.sections import FAMILIES, LISTS, kinds

    headings = {key: f"[[{key}]]" if key in LISTS else f"[{key}]" for key in FAMILIES}
    headings["valuation"] = "[bidders.valuation]"
    headings |= {"pctr": "[pctr], [pcvr]", "reserve": "[mechanism.reserve], [mechanism.boosts]"}
    families = {}
    shown: set[type] = set()  # many keys take the kinds of values, which are listed once
    for key, heading in headings.items():
        if family := {kind: cls for kind, cls in kinds(key).items() if cls not in shown}:
            families[heading] = family
            shown.update(family.values())
    return families


def _overview(scenarios: dict[str, str]) -> Iterator[str]:
    about = {name: tomllib.loads(text).get("description", "") for name, text in scenarios.items()}
    groups = {"Scenarios": about}
    for heading, family in _families().items():
        groups[heading] = {kind: _docs(cls).partition("\n\n")[0] for kind, cls in family.items()}
    width = max(len(name) for group in groups.values() for name in group)
    for heading, group in groups.items():
        rows = [(f"  {name}", text) for name, text in group.items()]
        yield f"{typer.style(heading, bold=True)}\n{aligned(rows, width + 2)}"
    yield "`bidsim list NAME` explains a kind, or prints a scenario."


def _explanation(kind: str) -> Iterator[str]:
    from bidsim.protocol.plugin import Plugin, schema

    for heading, family in _families().items():
        if cls := family.get(kind):
            base = cls.__mro__[cls.__mro__.index(Plugin) - 1]  # documents what its family shares
            fields, common = schema(cls).model_fields, schema(base).model_fields
            own_first = sorted(fields, key=lambda name: name in common)
            rows = [(f"  {name}", _default(fields[name])) for name in own_first]
            _, title, rest = _docs(base).partition("Parameters of every")
            yield typer.style(f'{heading} kind = "{kind}"', bold=True)
            listing = f"Parameters and their defaults:\n{aligned(rows)}" if rows else ""
            yield from filter(None, [_docs(cls), listing, title + rest])


def _default(field: Any) -> str:
    if field.is_required():
        return "(required)"
    return "-" if field.default is None else json.dumps(field.default, default=repr)


def _docs(cls: type) -> str:
    return inspect.cleandoc(cls.__doc__ or "")
