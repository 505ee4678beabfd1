"""`Scenario`: a market written down as data, and `load`, which reads one from a file."""

import contextlib
import copy
import os
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

import tomli_w

from bidsim.market.market import Market
from bidsim.market.run import Run
from bidsim.protocol.errors import InputError, unknown
from bidsim.protocol.plugin import users_definitions
from bidsim.protocol.seeds import check_seed
from bidsim.scenarios.bidders import Draws
from bidsim.scenarios.building import build_market, read_files
from bidsim.scenarios.changes import TOO_DEEP, changed, plain
from bidsim.scenarios.data import Dataset
from bidsim.scenarios.data_cache import DataCache, readers
from bidsim.scenarios.sections import KEYS, LISTS, Table, within

PACKAGED = Path(__file__).parent / "packaged"
MAX_BYTES = 100_000_000


class Scenario:
    """A market written down as data.

    - `table`: the contents of a scenario file, as dictionaries and lists.
    - `folder`: what the paths in it are relative to.
    - `name`: what its errors and reports call it.

    It never changes: `with_changes` makes another. It is cheap to send to a worker process.

    >>> table = {
    ...     "rounds": 10,
    ...     "mechanism": {"kind": "second_price"},
    ...     "values": {"kind": "constant", "value": [3, 2]},
    ...     "bidders": [{"kind": "truthful"}],
    ... }
    >>> Scenario(table).with_changes({"mechanism.kind": "first_price"}).run().revenue
    30.0
    """

    def __init__(
        self,
        table: Mapping[str, Any],
        folder: str | os.PathLike[str] = ".",
        name: str = "scenario",
    ) -> None:
        self.name, self.folder = name, Path(folder).absolute()
        self._cache = DataCache(self.folder)
        with within(name):
            self._adopt(plain(table))

    def _adopt(self, table: Table) -> None:
        for key in table:
            if key not in KEYS:
                raise InputError(unknown("key", key, KEYS))
            if key in LISTS and not isinstance(table[key], list):
                raise InputError(f"{key} is a list of tables; head each with [[{key}]]")
        check_seed(table.get("seed", 0))
        self._table = table
        # The seed if it depends on it, the market, and the user's plug-ins as they then stood.
        self._built: tuple[int | None, Market, object] | None = None

    @property
    def table(self) -> Table:
        """A copy of its contents, as plain data."""
        return copy.deepcopy(self._table)

    @property
    def seed(self) -> int:
        """The seed of a run that is given none."""
        return int(self._table.get("seed", 0))

    @property
    def description(self) -> str:
        return str(self._table.get("description", ""))

    def with_changes(self, changes: Mapping[str, Any]) -> Self:
        """The same scenario with each dotted key of `changes` set, or removed by a value of None.

        `"bidders.0.budget"` reaches the first table of bidders, `"bidders.acme.budget"` the table
        or the bidder of that name, and `"bidders.step"` all whose kind has a step. A new `kind`
        drops the parameters that only the old kind has. Data files are not read again.
        """
        other = copy.copy(self)  # which shares the cache
        with within(self.name):
            other._adopt(changed(self._table, changes))
        return other

    def market(self, seed: int | None = None) -> Market:
        """Its market. The `seed` matters only if budgets or the like are drawn."""
        seed, built = self.seed if seed is None else seed, self._built
        if built is None or built[0] not in (None, seed) or built[2] != users_definitions():
            with within(self.name):
                draws = Draws(check_seed(seed))
                market = build_market(self._table, self._cache, draws)
            self._built = built = seed if draws.used else None, market, users_definitions()
        return built[1]

    def run(self, seed: int | None = None, **options: Any) -> Run:
        """Hold all the auctions, with its own `seed` by default. `options` go to `Market.run`."""
        seed = self.seed if seed is None else seed
        market = self.market(seed)
        with within(self.name):
            return market.run(seed, **options)

    def dataset(self) -> Dataset | None:
        """What its file of values holds, or None if they are generated."""
        with within(self.name):
            reader = readers(self._table).get("values")
            return self._cache.read(reader) if reader else None

    def campaigns(self) -> dict[str, Table]:
        """The parameters that its `[campaigns]` file gives, by name. Empty without one."""
        with within(self.name):
            found = read_files(self._table, self._cache).get("campaigns")
        return {name: dict(row) for name, row in found.parameters.items()} if found else {}

    def files(self) -> list[Path]:
        """The data files that it reads."""
        with within(self.name):
            found = readers(self._table).values()
            return list(dict.fromkeys(path for each in found for path in each.files(self.folder)))

    def to_toml(self, folder: str | os.PathLike[str] | None = None) -> str:
        """Its text. Given a `folder` to save it in, paths are rewritten to hold from there."""
        if folder is None:
            return tomli_w.dumps(self._table)
        moved, start = {}, Path(folder).resolve()
        with within(self.name):
            for key, reader in readers(self._table).items():
                for name in reader.path_keys:
                    if not Path(text := getattr(reader, name)).is_absolute():
                        path = str((self.folder / text).resolve())
                        with contextlib.suppress(ValueError):  # on another Windows drive
                            path = os.path.relpath(path, start)
                        moved[f"{key}.{name}"] = Path(path).as_posix()
        return tomli_w.dumps(changed(self._table, moved))

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_built": None}

    def __repr__(self) -> str:
        return f"Scenario({self.name!r})"


def packaged() -> dict[str, Path]:
    """The files of the packaged scenarios, by name."""
    return {path.stem: path for path in sorted(PACKAGED.glob("*.toml"))}


def load(source: str | os.PathLike[str]) -> Scenario:
    """The scenario in the TOML file `source` or, if there is none, the packaged one so named."""
    name, path = os.fspath(source), Path(source)
    folder = path.parent  # the working folder for a packaged scenario, which names no files
    if not path.is_file():
        if name not in packaged():
            nearby = [str(other) for other in path.parent.glob("*.toml")]
            hint = unknown("scenario", name, [*nearby, *packaged()]).rpartition("; ")[2]
            raise InputError(f"{name}: no such file, and no packaged scenario of that name; {hint}")
        path = packaged()[name]
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{name}: this is above the limit of {MAX_BYTES:,} bytes for a scenario")
    try:
        table = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError:
        raise InputError(f"{name}: this is not UTF-8 text; save the scenario as UTF-8") from None
    except RecursionError:
        raise InputError(f"{name}: {TOO_DEEP}") from None
    except tomllib.TOMLDecodeError as error:
        raise InputError(
            f"{name}: this is not valid TOML: {error}; `bidsim new` writes a file to go by"
        ) from None
    return Scenario(table, folder, name)
