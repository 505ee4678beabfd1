"""What the controllers that act on ticks share: a self-tuned setting, held between ticks."""

from bidsim.agents.self_tuning import SelfTuning
from bidsim.protocol.bidder import Clock, Gap, Outcome

_WARM_UP_TICKS = 3


class Controller(SelfTuning):
    """Learns from feedback as it arrives, late or not, and acts on it at the next tick.

    For her first three ticks she acts after every auction, since her start is only a guess.
    """

    kind = ""
    objective = "value"

    _busy_ticks = _auctions_in_tick = _held_auctions = 0.0

    def learn(self, outcome: Outcome) -> None:
        self.pace(outcome)
        self._auctions_in_tick += 1
        if self._busy_ticks < _WARM_UP_TICKS:
            self.act()

    def idle(self, gap: Gap) -> None:
        self.pace_gap(gap)

    def renew(self, clock: Clock) -> None:
        self.renew_pacing(clock)
        if self._learned_spend == 0:  # she is learning afresh
            self._busy_ticks = 0.0
        self.act()

    def tick(self, clock: Clock) -> None:
        if self._auctions_in_tick > 0:
            self._busy_ticks += 1
            # Holding her setting for a tick slows her answer as late feedback does.
            self._wait += self._auctions_in_tick - self._held_auctions
            self._held_auctions, self._auctions_in_tick = self._auctions_in_tick, 0.0
        self.act()

    def act(self) -> None:
        """Take over `affordable` as her setting."""
        raise NotImplementedError
