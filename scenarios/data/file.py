"""The parameters that every reader shares: which file, which columns, and how it is written."""

import difflib
import re
from collections.abc import Container, Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

import pydantic

from bidsim.protocol.errors import InputError, unknown
from bidsim.protocol.plugin import Plugin, Positive
from bidsim.scenarios.data.cells import Column
from bidsim.scenarios.data.formats import parts
from bidsim.scenarios.data.layout import fold_header
from bidsim.scenarios.data.table import FileTable

CPA_NEEDS = (
    "A CPA target needs the market's conversions per click, as in cvr = 0.05 or a log's cvr "
    "column, unless the values are conversions per click and every bidder has such a target"
)


def _local(path: object) -> object:
    if isinstance(path, str) and re.match(r"\s*[a-zA-Z][\w+.-]+://", path):
        raise InputError(f"{path!r} is a URL; download the file and give its path")
    return str(path) if isinstance(path, Path) else path


def _key(key: object) -> object:
    if not (isinstance(key, str) or (type(key) is int and key >= 0)):
        raise InputError(f"name a column by its header or by its position from 0, not {key!r}")
    return key


def _key_or_false(key: object) -> object:
    return key if key is False else _key(key)


LocalPath = Annotated[str, pydantic.BeforeValidator(_local)]
Key = Annotated[int | str, pydantic.BeforeValidator(_key)]
KeyOrFalse = Annotated[bool | int | str, pydantic.BeforeValidator(_key_or_false)]


def _complete(form: str) -> str:
    fields = re.findall(r"%-?(\w)", form)
    if len(set(fields)) < len(fields) or ("d" in fields and not {*fields} & {*"mbBh"}):
        raise InputError(f"{form!r} must name the month once, as %m or %b; %M is the minute")
    return form


DateFormat = Annotated[str, pydantic.AfterValidator(_complete)]


def _text_encoding(name: str) -> str:
    try:
        "a".encode(name)
    except (LookupError, ValueError):
        raise InputError(f'{name!r} is not known; give one such as "cp1252"') from None
    return name


class DataFile(Plugin):
    """A table in a CSV, JSON lines, Excel or Parquet file, or in a folder of Parquet parts.

    The other parameters are needed only where a file is ambiguous: its `delimiter`, whether it has
    a `header`, its `decimal` mark, a `date_format` such as `"%d/%m/%Y"`, whether quotation marks
    make cells `quoted`, a workbook's `sheet`, and the `encoding` of text without a byte-order mark.
    """

    kind = ""
    positional = ("path",)

    path: LocalPath
    delimiter: Literal[",", ";", "\t", "|", " "] | None = None
    header: bool | None = None
    decimal: Literal[".", ","] | None = None
    date_format: DateFormat | None = None
    quoted: bool | None = None
    sheet: str | None = None
    encoding: Annotated[str, pydantic.AfterValidator(_text_encoding)] = "UTF-8"

    path_keys: ClassVar[tuple[str, ...]] = ("path",)  # the parameters that name files

    def files(self, folder: Path = Path()) -> list[Path]:
        """The files that `read` depends on."""
        return [part for key in self.path_keys for part in parts(folder / getattr(self, key))]

    @classmethod
    def build(cls, table: Mapping[str, Any]) -> Self:
        return super().build(table) if not cls.kind or "kind" in table else cls(**table)


class MappedFile(DataFile):
    """A table whose `columns` each play a role.

    A role's own name is its default header. Mapping an optional one to `False` leaves it out.
    `divide_by` converts the money of some roles, as `{"value": 1e6}` does micros.
    """

    kind = ""
    roles: ClassVar[dict[str, Column]]  # each with its default header

    columns: dict[str, KeyOrFalse] = {}  # noqa: RUF012 (pydantic copies it)
    divide_by: dict[str, Positive] = {}  # noqa: RUF012

    def validate(self) -> None:
        for role, key in self.columns.items():
            if self._is_misspelt(role):
                raise InputError(f"columns: {unknown('key', role, self.roles)}")
            if key is False and not (role in self.roles and self.roles[role].if_present):
                raise InputError(f"columns: {role} cannot be left out; name its column")

    def _is_misspelt(self, role: str) -> bool:
        return role not in self.roles

    def _wanted(self) -> dict[str, Column]:
        return {
            role: column._replace(key=self.columns[role], if_present=False)
            if role in self.columns
            else column
            for role, column in self.roles.items()
            if self.columns.get(role) is not False
        }

    def guesses(self, headers: Iterable[str], found: Container[str]) -> dict[str, str]:
        """The one of these unused `headers` that seems meant for each role that was not `found`."""
        patterns = {role: each.like for role, each in self._wanted().items() if each.like}
        guesses: dict[str, str] = {}
        for name in headers:
            words = fold_header(name)
            like = [role for role, pattern in patterns.items() if re.search(pattern, words)]
            like += difflib.get_close_matches(words, patterns, cutoff=0.8)
            if like and like[0] not in found:
                guesses.setdefault(like[0], name)
        return guesses

    def _load(self, table: FileTable, more: Mapping[str, Column] | None = None) -> None:
        """Read the table, and ask about any column that seems to be meant for a missing role."""
        table.load({**self._wanted(), **(more or {})})
        table.divide(self.divide_by)
        used = set(table.positions.values())
        unused = [name for k, name in enumerate(table.layout.header or ()) if k not in used]
        guesses = self.guesses(unused, table.columns)
        if guesses:
            entries = ", ".join(f'{role} = "{name}"' for role, name in guesses.items())
            needs = f". {CPA_NEEDS}" if "cpa_target" in guesses else ""
            raise InputError(
                f"{table.path}: {', '.join(map(repr, guesses.values()))} would be ignored; add "
                f"{entries} to `columns`, or write false in place of a header to leave it out"
                + needs
            )
