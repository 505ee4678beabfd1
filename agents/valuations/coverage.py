import numpy as np

from bidsim.agents.valuations.pooled import CAPPED, Layout, Pooled
from bidsim.protocol.errors import InputError
from bidsim.protocol.plugin import Positive


class Coverage(Pooled):
    """Segments reach overlapping audiences, and an audience that is covered adds nothing more.

    `covers` lists the names of each segment's audiences, in the order of `market.segment_names`.
    `worth` is the money that a covered audience is worth: one number, or a table by name. A win is
    spread over its segment's audiences in proportion to their worth, and each counts up to its
    worth. So if one win is as large as all that it reaches, this is weighted set cover; smaller
    wins cover an audience by degrees.
    """

    positional = ("covers", "worth")
    money = ("worth",)

    covers: tuple[tuple[str | int, ...], ...]
    worth: Positive | dict[str | int, Positive] = 1.0

    def validate(self) -> None:
        # The keys of a TOML table are always text, so audience 1 and audience "1" are the same.
        reached = [list(dict.fromkeys(map(str, audiences))) for audiences in self.covers]
        names = list(dict.fromkeys(name for audiences in reached for name in audiences))
        if not names:
            raise InputError("covers names no audience")
        table = self.worth if isinstance(self.worth, dict) else dict.fromkeys(names, self.worth)
        worth = {str(name): amount for name, amount in table.items()}
        if unmatched := worth.keys() ^ set(names):
            raise InputError(f"audience {min(unmatched)!r} must appear in both covers and worth")
        place = {name: pool for pool, name in enumerate(names)}
        pools = np.array([place[name] for audiences in reached for name in audiences])
        sizes, counts = np.array([worth[name] for name in names]), list(map(len, reached))
        segment = np.repeat(np.arange(len(reached)), counts)
        shares = sizes[pools] / np.bincount(segment, sizes[pools])[segment]
        self._layout = Layout(np.cumsum([0, *counts]), pools, shares, sizes, CAPPED)

    def layout(self, segments: int) -> Layout:
        if len(self.covers) != segments:
            raise InputError(
                f"Coverage: covers has {len(self.covers)} lists, but the market has {segments} "
                "segments; give one list of audiences for each"
            )
        return self._layout
