"""Whether a market's bidders, mechanism and feedback can work together."""

from typing import TYPE_CHECKING

from bidsim.protocol.errors import InputError
from bidsim.protocol.mechanism import Mechanism

if TYPE_CHECKING:
    from bidsim.market.market import Market

_REVEALS = {
    "full": {"full", "winning_price", "own_price", "win_loss"},
    "winning_price": {"winning_price", "win_loss"},
    "own_price": {"own_price", "win_loss"},
    "win_loss": {"win_loss"},
}


def check_fit(market: "Market", mechanism: Mechanism) -> None:
    """Refuse a mechanism or a kind of feedback that some bidder cannot work with."""
    if isinstance(mechanism.reserve, tuple) and len(mechanism.reserve) != len(market.bidders):
        raise InputError(
            f"reserve lists {len(mechanism.reserve)} prices for {len(market.bidders)} bidders"
        )
    mechanism.check(len(market.bidders))
    several = len(mechanism.click_rates) > 1
    if several and market.feedback in ("winning_price", "own_price"):
        raise InputError(f'feedback "{market.feedback}" is defined for one slot only')
    for cls, needs in {(type(each), each.feedback) for each in market.bidders}:
        who = f'{cls.__name__} needs "{needs}" feedback'
        if needs not in _REVEALS[market.feedback]:
            raise InputError(f'{who}, but the market reveals only "{market.feedback}"')
        if needs != "win_loss" and not mechanism.quotes:
            raise InputError(f"{who}, but {type(mechanism).__name__} defines no quote method")
        if needs not in ("win_loss", "full") and several:
            raise InputError(f"{who}, which is defined for one slot only")
        if several and cls.one_slot:
            raise InputError(f"{cls.__name__} is defined for one slot only")
        if market.is_delayed and not cls.tolerates_delay:
            raise InputError(f"{cls.__name__} must learn at once, so it cannot work with a delay")
