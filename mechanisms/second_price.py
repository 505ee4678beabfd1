from bidsim.mechanisms.gsp import GSP
from bidsim.protocol.errors import InputError


class SecondPrice(GSP):
    """The winner pays the next bid, or the reserve if that is higher. It sells one slot."""

    traits = ("core", "second_price")
    positional = ("reserve",)
    truthful = True

    def validate(self) -> None:
        if len(self.click_rates) > 1:
            raise InputError('it sells one slot; for several, use kind "gsp" or "vcg"')
