"""Feed a run's auctions to the compiled loop, a short stretch at a time."""

import time
from collections.abc import Callable
from typing import Any

import numpy as np

from bidsim.market.engine.log import Tape
from bidsim.market.engine.loop import compiled, run_auctions, wake_bidders
from bidsim.market.engine.participants import Floor
from bidsim.market.engine.state import Desk, layout_of
from bidsim.market.traffic import Traffic
from bidsim.market.values.base import Block
from bidsim.protocol.plugin import Ints

_PATIENCE = 0.025  # seconds; a stretch lasts a few of these, so Ctrl-C and progress bars answer
_TAPED_ENTRIES = 2**15


class Engine:
    def __init__(
        self,
        floor: Floor,
        traffic: Traffic,
        tape: Tape,
        rounds: int,
        progress: Callable[[int, int], object] | None,
    ) -> None:
        self.desk: Desk = floor.desk
        self.floor, self.tape, self.rounds, self.progress = floor, tape, rounds, progress
        self._blocks = traffic.blocks(0, rounds)
        self._layout, self._block_end = layout_of(self.desk), 0
        self._stretch = max(1, 2**16 // self.desk.bidder_count)  # in rounds

    def hold(self, stop: int, until: float, period: int) -> None:
        """Hold the auctions before round `stop`, and deliver the feedback due by time `until`."""
        desk = self.desk
        while (start := desk.next_round) < stop:
            if start == self._block_end:
                self._load(*next(self._blocks))
            end = min(stop, self._block_end, start + self._stretch)
            if desk.delay or self.tape.watchers:
                end = self._prepare_tape(start, end)
            else:
                desk.keeping = False
            desk.stop_round, desk.stop_time = end, -np.inf
            began = time.perf_counter()
            self._call(self._loop())
            if time.perf_counter() - began < _PATIENCE and end - start == self._stretch:
                self._stretch *= 4
            self.tape.show(end - start, period)
            if self.progress:
                self.progress(end, self.rounds)
        desk.stop_round, desk.stop_time = desk.next_round, until
        if desk.delay:
            self._call(self._loop())

    def wake(self, bidders: Ints, reason: int) -> None:
        self.desk.reason, self.desk.round, self.desk.size = reason, self.desk.next_round, 0
        self._call(compiled(wake_bidders, self._layout), bidders)

    def _loop(self) -> Any:
        desk = self.desk
        extras = desk.valuing or desk.keeping or desk.delay > 0
        plain = desk.one_cohort and not (desk.sparse or extras)
        one_slot = len(desk.ranked) == 2
        return compiled(run_auctions, self._layout, one_slot, EXTRAS=extras, PLAIN=plain)

    def _call(self, kernel: Callable[..., None], *args: object) -> None:
        try:
            kernel(self.desk.address, *args)
        except Exception as error:
            raise self.floor.blame(error) from error

    def _load(self, start: int, block: Block) -> None:
        desk, values = self.desk, block.values
        desk.block_start, self._block_end = start, start + values.shape[0]
        if desk.sparse:
            desk.values, desk.row_starts, desk.row_bidders = (
                values.data,
                values.indptr,
                values.indices,
            )
        else:
            desk.values = values.reshape(-1)
        for name in ("segments", "competing_bids", "outcomes"):
            if (part := getattr(block, name)) is not None:
                setattr(desk, name, part)

    def _prepare_tape(self, start: int, end: int) -> int:
        """Make room on the tape for some of these rounds, and return the round after the last."""
        desk = self.desk
        # Each stretch copies the undelivered entries, so make it at least as long as they are.
        waiting = desk.lot_count > desk.delivered and desk.delay > 0
        room = _TAPED_ENTRIES + (
            desk.entry_count - desk.lots[desk.delivered].start if waiting else 0
        )
        if desk.sparse:
            starts = desk.row_starts[start - desk.block_start : end - desk.block_start + 1]
            auctions = max(1, int(np.searchsorted(starts, starts[0] + room, "right")) - 1)
            entries = int(starts[auctions] - starts[0])
        else:
            auctions = max(1, min(end - start, room // desk.bidder_count))
            entries = auctions * desk.bidder_count
        self.tape.make_room(auctions, entries)
        return start + auctions
