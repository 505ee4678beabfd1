import math

import numpy as np

from bidsim.agents.first_price.learner import HAN_CENSORED, GridLearner
from bidsim.protocol.bidder import Auction, Outcome, Setting
from bidsim.protocol.plugin import Positive

_UNRECORDED = -1
_REMEMBERED = 2**16  # rounds for which a bid's stage is kept, in case its feedback is late


class ISUCB(GridLearner):
    """Interval-splitting UCB: an optimistic best response to censored winning prices.

    She estimates the chance p that the rival bid falls in each interval of her `grid` from the n
    rounds in which she bid no higher. A bid b wins with chance Ĝ = 1 − Σ p over the intervals above
    it, give or take w = γ (√(λ Σ p / n) + λ / n), and she maximises (value − b) × (Ĝ + w). γ is
    `confidence`. By default γ = λ = 1; `theory=True` takes γ = 3 and λ = ln T.

    That form learns fastest but is unproved. The theorem is for `multi_stage=True`, which keeps a
    table for each precision 2^−ℓ. It narrows the candidate bids table by table, plays the lowest at
    the first table too vague to go on, and records the result there alone. Its default γ is 0.1,
    with ½ log₂ T + 2 stages and ⌈√T⌉ rounds of warm-up each. With `theory=True` the warm-up alone
    outlasts 10,000 rounds. The stages' constants are our reconstruction.
    """

    kind = "is_ucb"
    feedback = "winning_price"
    one_slot = True
    guarantee = "Regret O(√T log³ T) against i.i.d. rivals, for any values (multi-stage)"
    source = HAN_CENSORED

    multi_stage: bool = False
    confidence: Positive | None = None
    theory: bool = False
    _stages: int = 0  # after table 0, which is the only one of the single-stage form

    def start(self, setting: Setting) -> None:
        super().start(setting)
        steps, rounds = self._steps, max(setting.horizon, 2.0)
        log = math.log(rounds)
        if not self.multi_stage:
            self.warm_up, self.pad = 0, 0.0
            width, self.spread = (3.0, log) if self.theory else (1.0, 1.0)
        elif self.theory:
            self._stages = math.ceil(math.log2(rounds))
            self.warm_up, self.pad = math.ceil(math.sqrt(rounds) * log), 12 * log / rounds**0.5
            width, self.spread = 3.0, math.log(self._stages * steps * rounds)
        else:
            self._stages = math.ceil(math.log2(rounds) / 2) + 2
            self.warm_up, self.pad = math.ceil(math.sqrt(rounds)), 1 / math.sqrt(rounds)
            width, self.spread = 0.1, 1.0
        self.width = self.confidence or width
        self.counts, self.hits, self.masses, self.noises = np.zeros((4, self._stages + 1, steps))
        self.chances, self.variances = np.zeros((2, steps))
        self.candidates = np.zeros(steps, bool)
        self.stage_of = np.zeros(_REMEMBERED if self.multi_stage else 1, np.int8)
        self.warmed = 0

    def estimate(self, stage: int, lowest: int) -> None:
        """Fill `chances` and `variances`, from step `lowest` up, from one stage's table."""
        masses, noises = self.masses[stage], self.noises[stage]
        chance, variance = 1.0, 0.0
        for k in range(self._steps - 1, lowest - 1, -1):
            chance -= masses[k]
            variance += noises[k]
            self.chances[k], self.variances[k] = chance, variance

    def margin(self, stage: int, k: int) -> float:
        count: float = max(self.counts[stage, k], 1.0)
        return self.width * (math.sqrt(self.spread * self.variances[k]) + self.spread / count)

    def unpaced_bid(self, auction: Auction) -> float:
        value = self.in_steps(self.scaled(auction.value))
        if self._stages > 0:
            step, stage = self.staged(value)
            self.stage_of[auction.round % len(self.stage_of)] = stage
            return self.at_least_reserve(self.amount(step), auction.value)
        self.estimate(0, 0)
        chances = self.chances
        for k in range(min(int(value) + 1, self._steps)):
            chances[k] = min(chances[k] + self.margin(0, k), 1.0)
        return self.best_bid(chances, auction.value)

    def staged(self, value: float) -> tuple[int, int]:
        """The step to bid at a value given in steps, and the table that its result goes to."""
        if self.warmed < self.warm_up * (self._stages + 1):
            self.warmed += 1
            return 0, int((self.warmed - 1) / self.warm_up)
        chances, candidates = self.chances, self.candidates
        lowest, end, precision = 0, min(int(value) + 1, self._steps), 1.0
        candidates[:end] = True
        for stage in range(1, self._stages + 1):
            precision /= 2
            self.estimate(stage, lowest)
            if self.margin(stage, lowest) > precision:
                return lowest, stage
            best = -math.inf
            for k in range(lowest, end):
                best = max(best, (value - k) * chances[k] if candidates[k] else best)
            enough = best - 2 * precision * self.steps_per_unit
            for k in range(lowest, end):
                candidates[k] &= (value - k) * chances[k] >= enough
            while not candidates[lowest]:
                lowest += 1
        return lowest, _UNRECORDED

    def observe(self, outcome: Outcome) -> None:
        stage = self.stage_of[outcome.round % len(self.stage_of)]
        if stage != _UNRECORDED:
            counts, hits = self.counts[stage], self.hits[stage]
            first = self.step_above(max(outcome.bid, self.higher_reserve))  # each hides lower bids
            # The last interval also takes the rival bids beyond the grid.
            interval = min(self.cheapest_win(outcome), self._steps) - 1
            if not outcome.won and interval >= first:
                hits[interval] += 1
            # A stage's own results must not decide which rounds it gets, so table 0 sets its noise.
            masses, noises, typical = self.masses[stage], self.noises[stage], self.masses[0]
            for k in range(max(first, 0), self._steps):
                counts[k] += 1
                masses[k] = hits[k] / counts[k]
            for k in range(max(first, 0), self._steps):
                noises[k] = (typical[k] + self.pad) / counts[k]
