"""What the controllers that act on ticks share: their view of spend against plan."""

from bidsim.protocol.bidder import Bidder, Clock, Gap, Outcome


class Controller(Bidder):
    """Adds up spend and plan between ticks, as feedback arrives, late or not."""

    kind = ""
    objective = "value"

    _spent: float = 0.0  # since the last tick
    _planned: float = 0.0
    _backlog: float = 0.0  # plan less spend, over the period's earlier ticks
    _plan_so_far: float = 0.0
    _ticks: float = 0.0

    def learn(self, outcome: Outcome) -> None:
        self._spent += outcome.payment
        self._planned += outcome.planned

    def idle(self, gap: Gap) -> None:
        self._planned += gap.planned

    def renew(self, clock: Clock) -> None:
        self._spent = self._planned = self._backlog = self._plan_so_far = self._ticks = 0.0

    def tick(self, clock: Clock) -> None:
        # With nothing left to spend, a controller would only wind itself up for the next period.
        if self._planned > 0 and clock.remaining > 0:
            self._backlog += self._planned - self._spent
            self._plan_so_far += self._planned
            self._ticks += 1
            self.control(self._spent, self._planned, self._plan_so_far / self._ticks)
            self._spent = self._planned = 0.0

    def control(self, spent: float, planned: float, usual: float) -> None:
        """Act on the last tick's spend and plan. `usual` is the mean plan for a tick so far."""
        raise NotImplementedError
