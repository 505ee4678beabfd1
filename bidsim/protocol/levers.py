"""The forms that a mechanism's reserves and boosts can take."""

from collections.abc import Mapping
from typing import Annotated, Any

import pydantic

from bidsim.protocol.errors import InputError
from bidsim.protocol.plugin import NonNegative, Plugin, Share


class Signal(Plugin):
    """A reserve or boost that follows each bid's true value: value × U(`accuracy`, 1) × `scale`.

    This is the γ-signal of Balseiro, Deng, Mao, Mirrokni and Zuo ("Robust Auction Design in the
    Auto-bidding World") with γ = `accuracy`; the uniform draw is our choice. A boost is also
    multiplied by the weight that her bid is ranked with, to put it in the unit of the scores.
    """

    positional = ("accuracy", "scale")

    accuracy: Share
    scale: NonNegative = 1.0


def is_by_bid(lever: object) -> bool:
    """Whether it has an amount for each bid: a `Signal`, a value model, or rounds × bidders."""
    if isinstance(lever, list | tuple):
        return len(lever) > 0 and hasattr(lever[0], "__len__") and not isinstance(lever[0], str)
    return isinstance(lever, Plugin) or getattr(lever, "ndim", 0) == 2


def updated(old: Any, new: Any) -> Any:
    """A lever after a change. A table without a "default" leaves the others as they were."""
    if not _is_by_name(new) or "default" in new:
        return new
    if _is_by_name(old):
        return {**old, **new}
    if not isinstance(old, int | float | None):
        raise InputError('the others have no one amount to keep, so give the table a "default"')
    return {"default": old, **new} if old else new


def _is_by_name(lever: object) -> bool:
    return isinstance(lever, Mapping) and not isinstance(lever.get("kind"), str)


def _as_lever(given: Any) -> Any:
    if isinstance(given, Mapping) and not _is_by_name(given):
        return Plugin.build(given)
    if is_by_bid(given):
        return given
    return (_TABLE if isinstance(given, Mapping) else _AMOUNTS).validate_python(given)


_AMOUNTS: Any = pydantic.TypeAdapter(NonNegative | tuple[NonNegative, ...])
_TABLE: Any = pydantic.TypeAdapter(dict[Any, NonNegative])

# One number, a tuple with one for each bidder, a dict by name, or something that `is_by_bid`.
Lever = Annotated[Any, pydantic.AfterValidator(_as_lever)]
