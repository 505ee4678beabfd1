"""Writes the reference pages for bidders and mechanisms from their classes: `make docs`."""

import inspect
import re
from pathlib import Path

import bidsim
from bidsim.protocol.plugin import schema

FOLDER = Path(__file__).parent
NOTICE = "<!-- Generated from the code by `make docs`. -->"


def costs() -> dict[str, str]:
    """Each kind's cost, as `make benchmark` last measured it."""
    page = (FOLDER / "performance.md").read_text()
    return dict(re.findall(r"^\| `(\w+)` \| ([\d.,]+ ns) \|", page, re.MULTILINE))


def table(header: list[str], rows: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])


def section(cls: type, family: type) -> str:
    fields = schema(cls).model_fields
    own = [
        f"`{name}`" if field.is_required() else f"`{name}={field.default!r}`"
        for name, field in fields.items()
        if name not in schema(family).model_fields
    ]
    parameters = f" Parameters: {', '.join(own)}." if own else ""
    text = re.sub(
        r"((?:^>>> .*\n?(?:^(?!>>>).+\n?)*)+)",
        r"```pycon\n\1\n```",
        inspect.getdoc(cls),
        flags=re.M,
    )
    return f"## {cls.kind}\n\nClass `{cls.__name__}`.{parameters}\n\n{text}"


def page(title: str, package: object, family: type, columns: dict, common: str) -> str:
    classes = sorted((getattr(package, name) for name in package.__all__), key=lambda c: c.kind)
    measured = costs()
    rows = [
        [
            f"[`{cls.kind}`](#{cls.kind})",
            *(f(cls) for f in columns.values()),
            measured.get(cls.kind, ""),
        ]
        for cls in classes
    ]
    parts = [
        NOTICE,
        f"# {title}",
        f"Import the class from `{package.__name__}`, or name the kind in a scenario file. "
        "[Performance](performance.md) says how the cost was measured.",
        table(["Kind", *columns, "Cost a round"], rows),
        f"Beside the parameters below, each takes {common}.",
        *(section(cls, family) for cls in classes),
    ]
    return "\n\n".join(parts) + "\n"


def pages() -> dict[str, str]:
    bidder_columns = {
        "Feedback": lambda cls: (
            cls().feedback if not hasattr(cls, "example") else cls.example(2).feedback
        ),
        "Guarantee": lambda cls: cls.guarantee or "none",
        "Source": lambda cls: cls.source,
    }
    mechanism_columns = {"Truthful": lambda cls: "yes" if cls.truthful else "no"}
    terms = "[a budget, a target and the rest of a campaign's terms](campaigns.md)"
    rules = (
        "[`click_rates` and `ties`](rules.md#auctions), and "
        "[`reserve`, `boosts` and `squash`](rules.md#reserves-boosts-and-squashing)"
    )
    return {
        "bidders.md": page("Bidders", bidsim.agents, bidsim.Bidder, bidder_columns, terms),
        "mechanisms.md": page(
            "Mechanisms", bidsim.mechanisms, bidsim.Mechanism, mechanism_columns, rules
        ),
    }


if __name__ == "__main__":
    for name, text in pages().items():
        (FOLDER / name).write_text(text)
