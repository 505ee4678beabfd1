"""The keys of a scenario, and the family of plug-ins that each of its tables chooses from."""

import contextlib
import types
import typing
from collections.abc import Iterator
from typing import Any

import bidsim.agents
import bidsim.mechanisms  # noqa: F401  (importing them registers their kinds)
from bidsim.market.arrivals import Arrivals
from bidsim.market.events import Event
from bidsim.market.market import Market
from bidsim.market.predictors import Predictor
from bidsim.market.values import Values
from bidsim.market.values.targeting import Targeting
from bidsim.protocol.bidder import Bidder
from bidsim.protocol.errors import InputError
from bidsim.protocol.levers import Signal
from bidsim.protocol.mechanism import Mechanism
from bidsim.protocol.plugin import Plugin, class_named, schema
from bidsim.protocol.valuation import Valuation
from bidsim.scenarios.data import Source

Table = dict[str, Any]

KEYS = (*schema(Market).model_fields, "description", "seed", "budget_scale", "campaigns", "by_name")
UNSET = "null"  # in `by_name`, it takes a parameter away; TOML has no word for that
LISTS = ("bidders", "events")  # the keys that hold a list of tables

# Where a table has a `kind`, by the key that holds it.
FAMILIES: dict[str, tuple[type[Plugin], ...]] = {
    "bidders": (Bidder,),
    "mechanism": (Mechanism,),
    "values": (Values, Source),
    "competing_bids": (Values, Source),
    "arrivals": (Arrivals,),
    "targeting": (Targeting,),
    "events": (Event,),
    "valuation": (Valuation,),
    **dict.fromkeys(("pctr", "pcvr"), (Predictor, Values, Source)),
    **dict.fromkeys(("ctr", "cvr"), (Values, Source)),
    **dict.fromkeys(("reserve", "boosts"), (Signal, Values)),
}


def kinds(key: str) -> dict[str, Any]:
    """The classes that the table under `key` can name. Under any other key, a distribution."""
    families = FAMILIES.get(key, (Values,))
    return {kind: cls for family in families for kind, cls in family.kinds().items()}


def build(key: str, table: Any) -> Any:
    """The plug-in that the table under `key` describes."""
    return class_named(table, kinds(key))(**{name: table[name] for name in table if name != "kind"})


@contextlib.contextmanager
def within(place: str) -> Iterator[None]:
    """Put `place` before the message of an `InputError`."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}: {str(error).removeprefix('Market: ')}") from None


def listed_keys(bidders: Table) -> list[str]:
    """The keys of a table of bidders that have an entry for each of them."""
    lists = [key for key, value in bidders.items() if isinstance(value, list)]
    cls = kinds("bidders").get(str(bidders.get("kind")), Bidder) if lists else Bidder
    return [key for key in lists if is_single(cls, key)]


def is_single(cls: type, key: str) -> bool:
    """Whether a parameter holds one number or word, so that a list means one for each bidder."""
    field = schema(cls).model_fields.get(key)
    simple = (int, float, bool, str, types.NoneType, typing.Literal)
    return field is not None and all(leaf in simple for leaf in _leaves(field.annotation))


def _leaves(annotation: Any) -> Iterator[Any]:
    origin, parts = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is typing.Annotated:
        yield from _leaves(parts[0])
    elif origin in (typing.Union, types.UnionType):
        for part in parts:
            yield from _leaves(part)
    else:
        yield origin or annotation
