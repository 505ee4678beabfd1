"""`experiment`: the launch and each design, as the cells of one study."""

import functools
import numbers
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from bidsim.market.market import Market
from bidsim.protocol.errors import InputError, unknown
from bidsim.studies.bootstrap import resampled_sides
from bidsim.studies.comparison import two_sides
from bidsim.studies.experiments.designs import DESIGNS, Design, differing
from bidsim.studies.experiments.results import Experiment
from bidsim.studies.intervals import listed
from bidsim.studies.sweeps import sources
from bidsim.studies.sweeps.grid import Cell, Seeds, seed_list
from bidsim.studies.sweeps.running import Progress, run_study
from bidsim.studies.sweeps.study import Study
from bidsim.studies.sweeps.warmup import Warmup, warmup_time
from bidsim.studies.tables import Location


def experiment(
    scenario: sources.Source,
    against: sources.Source | Mapping[str, Any],
    seeds: Seeds | None = None,
    *,
    designs: str | Sequence[str] | None = None,
    share: float = 0.5,
    block: float | str | None = None,
    washout: float | str = 0,
    detect: float = 0.01,
    warmup: Warmup = None,
    jobs: int | None = None,
    scheduler: Any = None,
    out: Location | None = None,
    progress: Progress | None = None,
) -> Experiment:
    """What A/B tests of a change would read, beside what launching it for everyone does.

    - `against`: a dictionary of changes, or a second scenario or `Market`.
    - `seeds`: each gives one launch, and one experiment of each design.
    - `designs`: of `"traffic_split"`, `"budget_split"`, `"switchback"` and `"campaign_split"`. By
      default, all that can express the change.
    - `share`: the part of the auctions, the time or the campaigns that gets the change.
    - `block`: how long a switchback stays with an arm: an hour, or a 40th of a run that is
      shorter than a day or has no times. `washout`: the start of each block that is not read.
    - `detect`: the relative effect for which to work out each design's duration.
    - The other parameters are those of `sweep`.
    """
    for name, given in (("share", share), ("detect", detect)):
        if not (isinstance(given, numbers.Real) and 0 < given < 1):
            raise InputError(f"{name} must be above 0 and below 1, not {given!r}")
    (base, other), title = two_sides(scenario, against)
    chosen = seed_list(seeds, base.source)
    if len(chosen) < 2:
        raise InputError("a design's spread needs two seeds or more")
    make_control = base.maker()
    control, treatment = make_control(chosen[0]), other.maker()(chosen[0])
    varies = bool(differing(control, make_control(chosen[1])))
    timeline = control.timeline(chosen[0])
    warmup_time(warmup, timeline)
    names = DESIGNS if designs is None else dict.fromkeys(listed(designs))
    for name in names:
        if name not in DESIGNS:
            raise InputError(unknown("design", name, DESIGNS))
    wanted = [DESIGNS[name](share, warmup, block, washout) for name in names]
    fitting = _fitting(wanted, control, treatment, strict=designs is not None)
    left_out = []
    for each in list(fitting):
        if designs is None and (why := each.left_out_because(control, chosen[0], timeline)):
            fitting.remove(each)
            left_out.append(f"No {each.name} is simulated: {why}.")
        else:
            each.check(timeline)

    if adds_draws := _should_draw_clicks(control, treatment):
        base, other = (cell._replace(prepare=_with_drawn_clicks) for cell in (base, other))
    cells = [base._replace(labels=(x.name,), simulate=_Trial(x, other)) for x in fitting]
    markets = [_with_drawn_clicks(each) if adds_draws else each for each in (control, treatment)]
    cells += resampled_sides([base, other], markets)
    settings = asdict(fitting[0])
    study = Study(["side"], [base, other, *cells], chosen, False, None, warmup, settings)
    sweep = run_study(study, jobs, scheduler, out, progress)
    return Experiment(sweep, title, fitting, detect, markets, adds_draws, left_out, varies)


def _fitting(
    wanted: Sequence[Design], control: Market, treatment: Market, strict: bool
) -> list[Design]:
    """Those that can express the change. If `strict`, one that cannot is an error."""
    refusals = {each.name: each.refusal(control, treatment) for each in wanted}
    fitting = [each for each in wanted if not refusals[each.name]]
    if not fitting or (strict and len(fitting) < len(wanted)):
        able = [
            name for name, cls in DESIGNS.items() if not cls(0.5, None).refusal(control, treatment)
        ]
        hint = f"Use {' or '.join(able)}" if able else "No design can; use compare"
        raise InputError(f"{next(filter(None, refusals.values()), 'give a design')}. {hint}")
    return fitting


def _should_draw_clicks(*markets: Market) -> bool:
    """Expected clicks hide most of a real experiment's noise."""
    if any(market.clicks for market in markets):
        return False
    if any(market.ctr is not None or market.cvr is not None for market in markets):
        return True
    rates = [
        quality * rate
        for market in markets
        for quality in {bidder.quality for bidder in market.bidders}
        for rate in market.mechanism.click_rates
    ]
    return min(rates) < 1 and max(rates) <= 1


def _with_drawn_clicks(market: Market) -> Market:
    return market.replace(clicks="drawn")


@dataclass
class _Trial:
    """One design's experiment on the market that it is called with."""

    design: Design
    treatment: Cell

    @functools.cached_property
    def _make_treatment(self) -> sources.Maker:
        return self.treatment.maker()

    def __call__(self, control: Market, seed: int) -> dict[str, float]:
        return self.design.hold(control, self._make_treatment(seed), seed)

    def __getstate__(self) -> dict[str, Any]:
        return {"design": self.design, "treatment": self.treatment}
