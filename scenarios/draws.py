"""Numbers that a scenario draws once for each bidder, such as budgets."""

import zlib

from bidsim.market.values import Cells, Generated
from bidsim.protocol import seeds
from bidsim.protocol.errors import InputError
from bidsim.scenarios.sections import Table


class Draws:
    """One seed's draws. Each place in the file has its own stream, and each bidder her own draw."""

    def __init__(self, seed: int) -> None:
        self.seed, self.used = seed, False

    def numbers(self, distribution: Table, count: int, place: str) -> list[float]:
        """`count` numbers from a table that describes a value model."""
        self.used = True
        model = Generated.build(distribution)
        if model.shape[1] not in (None, count):
            raise InputError(f"the distribution lists {model.shape[1]} bidders, not {count}")
        stream = seeds.Stream.BUDGETS
        own = seeds.sequence(self.seed, stream, zlib.crc32(place.encode())).generate_state(1, "u8")
        return list(model.scaled_draw(Cells(int(own[0]), stream, 0, 1, count))[0].tolist())
