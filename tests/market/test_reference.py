"""The engine against a plain-Python market, written from the manual, on random crossings."""

import math
from collections import defaultdict
from types import SimpleNamespace

import numpy as np
import pytest
from scipy import optimize, sparse

from bidsim import Bidder, Learned, Market
from bidsim.agents import FixedMultiplier, Manual
from bidsim.market.values import Recorded
from bidsim.mechanisms import GSP, FirstPrice
from bidsim.protocol.seeds import Stream

ROUNDS, SEGMENTS = 60, ("a", "b", "c")


class Reacting(Bidder):
    """Moves with all that she is told, so that a wrong or mistimed message changes the run."""

    def start(self, setting):
        self.share = 0.8

    def bid(self, auction):
        return self.share * auction.value

    def learn(self, outcome):
        self.share *= 0.9 if outcome.payment > outcome.planned else 1.03

    def convert(self, report):
        self.share *= 1.1 if report.value > 1.01 * report.predicted_value else 0.95


def draw(seed, stream, bidder, t):
    """SplitMix64 at position t, keyed by the seed and the bidder."""
    keys = np.random.SeedSequence(seed, spawn_key=(stream, 0)).generate_state(bidder + 1, np.uint64)
    z = (int(keys[bidder]) + (t + 1) * 0x9E3779B97F4A7C15) % 2**64
    z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    z = (z ^ z >> 27) * 0x94D049BB133111EB % 2**64
    return (z ^ z >> 31) / 2**64


def random_case(seed):
    rng = np.random.default_rng(seed)

    def pick(*choices):
        return choices[rng.integers(len(choices))]

    def grid(low, high):
        return rng.uniform(low, high, (ROUNDS, n))

    n, cvr = pick(2, 3, 5), rng.random() < 0.6
    c = SimpleNamespace(seed=seed, n=n, segments=rng.integers(0, 3, ROUNDS))
    c.values = grid(0.2, 3) * (rng.random((ROUNDS, n)) < 0.8)
    c.clicks, c.billing = pick("expected", "drawn"), pick("click", "impression")
    learned = [Learned(0.4, weight=2)] if c.clicks == "drawn" else []
    c.ctr, c.pctr = pick(None, grid(0.1, 0.8)), pick(None, grid(0.1, 0.9), *learned)
    c.cvr = grid(0.2, 0.9) if cvr else None
    c.pcvr = pick(None, grid(0.1, 0.9), *learned) if cvr else None
    c.period, c.delay, c.billing_delay = pick(ROUNDS, 25), pick(0, 0, 3), pick(0, 0, 5)
    c.conversion_delay = pick(0, 7) if cvr else 0
    c.outside = pick(None, None, rng.uniform(0, 0.5, ROUNDS))
    c.bidders = []
    for _ in range(n):
        kind = pick(FixedMultiplier, Manual, Reacting, Reacting)
        target = pick({}, {"roi_target": 2}, {"cpa_target": 2.5} if cvr else {})
        c.bidders.append(
            kind(
                budget=pick(None, *rng.uniform(0.5, 6, 3)),
                budget_type=pick("daily", "total"),
                max_bid=rng.uniform(0.5, 2) if kind is Manual or rng.random() < 0.3 else None,
                quality=pick(1, rng.uniform(0.5, 1)),
                when_short=pick("cap", "cap", "skip"),
                flight_start=pick(0, 0, 9),
                **target,
            )
        )
    by_bidder, table = tuple(rng.uniform(0, 0.6, n)), {"a": 0.55, "default": 0.15}
    c.mechanism = pick(GSP, FirstPrice)(
        click_rates=pick((1.0,), (0.9, 0.5)),
        reserve=pick(0.0, 0.3, by_bidder, table, grid(0, 1)),
        boosts=pick(0.0, 0.0, by_bidder, grid(0, 0.3)),
        squash=pick(1.0, 0.5),
        ties="first",
    )
    return c


def market_of(c, storage):
    def stored(rate):
        return storage(rate) if isinstance(rate, np.ndarray) else rate

    return Market(
        c.bidders,
        c.mechanism,
        Recorded(storage(c.values), segments=c.segments, segment_names=SEGMENTS),
        competing_bids=c.outside,
        **{name: stored(getattr(c, name)) for name in ("ctr", "pctr", "cvr", "pcvr")},
        **{name: getattr(c, name) for name in ("clicks", "billing", "period", "delay")},
        **{name: getattr(c, name) for name in ("billing_delay", "conversion_delay")},
    )


def amount(lever, c, t, i):
    if isinstance(lever, dict):
        return lever.get(SEGMENTS[c.segments[t]], lever["default"])
    if isinstance(lever, tuple):
        return lever[i]
    return lever if isinstance(lever, float) else lever[t, i]


def reference(c):
    """Each total by bidder."""
    totals, rule = defaultdict(lambda: np.zeros(c.n)), c.mechanism
    rates, drawn, by_click = rule.click_rates, c.clicks == "drawn", c.billing == "click"
    flights = np.array([[t >= b.flight_start for b in c.bidders] for t in range(ROUNDS)])
    eligible = (c.values > 0) & flights
    budgets = [math.inf if b.budget is None else b.budget for b in c.bidders]
    known, billed, planned = np.zeros((3, c.n))
    shares, counts = [0.8] * c.n, defaultdict(lambda: np.zeros(2))
    bills, outcomes, reports = [], [], []
    lag = max(c.delay, c.billing_delay)
    if c.cvr is not None:
        mean_worth = c.values.sum(axis=0) / (c.cvr * (c.values > 0)).sum(axis=0)

    def predict(given, key, truth, t):
        if isinstance(given, Learned):
            return (2 + counts[key][0]) / (2 / 0.4 + counts[key][1])
        return truth if given is None else given[t, key[1]]

    def deliver(now):
        while bills and bills[0][0] <= now:
            _, i, payment = bills.pop(0)
            known[i] += payment
        while outcomes and outcomes[0][0] <= now:
            _, i, payment = outcomes.pop(0)
            shares[i] *= 0.9 if payment > planned[i] else 1.03
        while reports and reports[0][0] <= now:
            _, i, key, conversions, clicks, value, predicted = reports.pop(0)
            counts[key] += conversions, clicks
            shares[i] *= 1.1 if value > 1.01 * predicted else 0.95

    for t in range(ROUNDS):
        deliver(t)
        for i, b in enumerate(c.bidders):
            if t == 0 or (t % c.period == 0 and b.budget_type == "daily"):
                span = ROUNDS if b.budget_type == "total" else c.period
                planned[i] = budgets[i] / max(eligible[t : t + span, i].sum(), 1)
                known[i] = billed[i] = 0
                bills[:] = [bill for bill in bills if bill[1] != i]
        entries = []
        for i in np.flatnonzero(eligible[t]):
            b, e = c.bidders[i], SimpleNamespace(i=i, payment=0.0, shown=c.values[t, i])
            ctr = 1.0 if c.ctr is None else c.ctr[t, i]
            pctr = predict(c.pctr, ("ctr", i, c.segments[t]), ctr, t)
            if c.cvr is not None:
                e.worth = mean_worth[i] if b.cpa_target else c.values[t, i] / c.cvr[t, i]
                e.shown = e.worth * predict(c.pcvr, ("cvr", i, c.segments[t]), c.cvr[t, i], t)
            e.true, e.predicted = b.quality * ctr, b.quality * pctr
            wanted = {Manual: b.max_bid, Reacting: shares[i] * e.shown}.get(type(b), e.shown)
            e.bid = min(wanted, b.max_bid or math.inf)
            dearest = 1 if drawn and by_click else rates[0] * (e.true if by_click else e.predicted)
            left = budgets[i] - known[i]
            most = left / dearest if left > 1e-9 * (b.budget or 0) else 0
            if e.bid > most:
                e.bid = most if b.when_short == "cap" else 0
            e.weight, e.reserve = e.predicted**rule.squash, amount(rule.reserve, c, t, i)
            e.boost = amount(rule.boosts, c, t, i)
            e.score = e.weight * e.bid + e.boost if e.bid > 0 and e.bid >= e.reserve else 0
            entries.append(e)
        ranked = [e for e in entries if e.score > 0]
        if c.outside is not None:
            by_bid = isinstance(rule.reserve, np.ndarray)
            least = 0 if by_bid else min(amount(rule.reserve, c, t, i) for i in range(c.n))
            ranked += [SimpleNamespace(i=None, score=c.outside[t])] if c.outside[t] >= least else []
        ranked.sort(key=lambda e: -e.score)
        for slot, (e, rate) in enumerate(zip(ranked, rates, strict=False)):
            if (i := e.i) is None:
                continue
            below = ranked[slot + 1].score if slot + 1 < len(ranked) else 0
            second = max((below - e.boost) / e.weight, e.reserve)
            price = e.bid if type(rule) is FirstPrice else second
            chance, value = e.true * rate, c.values[t, i]
            clicks = float(draw(c.seed, Stream.CLICKS, i, t) < chance) if drawn else chance
            cost = price * (clicks if by_click else e.predicted * rate)
            e.payment = max(min(cost, budgets[i] - billed[i]), 0)
            billed[i] += e.payment
            bills.append((t + c.billing_delay, i, e.payment))
            counts["ctr", i, c.segments[t]] += clicks, c.bidders[i].quality * rate
            conversions, realised, willing = 0, clicks * value, chance * value
            if c.cvr is not None:
                cvr = c.cvr[t, i]
                conversions = clicks * (
                    draw(c.seed, Stream.CONVERSIONS, i, t) < cvr if drawn else cvr
                )
                realised = conversions * value / cvr
                if clicks:
                    told = conversions, clicks, conversions * e.worth, e.shown * clicks
                    key = "cvr", i, c.segments[t]
                    reports.append((t + max(lag, c.conversion_delay), i, key, *told))
                willing = 2.5 * chance * cvr if c.bidders[i].cpa_target else willing
            period = 0 if c.bidders[i].budget_type == "total" else t // c.period
            gained = {"wins": 1, "clicks": clicks, "spend": e.payment, "value": chance * value}
            gained |= {"conversions": conversions, "realised_value": realised}
            gained |= {
                "unbilled": cost - e.payment,
                period: willing / (c.bidders[i].roi_target or 1),
            }
            for name, each in gained.items():
                totals[name][i] += each
        outcomes += [(t + lag, e.i, e.payment) for e in entries]
        if lag == 0:
            while outcomes:
                _, i, payment = outcomes.pop(0)
                shares[i] *= 0.9 if payment > planned[i] else 1.03
    totals["liquid"] = sum(np.minimum(totals[period], budgets).sum() for period in range(3))
    return totals


@pytest.mark.parametrize("seeds", np.arange(240).reshape(4, -1).tolist())
def test_the_engine_follows_the_rules(seeds):
    unbilled = 0
    for seed in seeds:
        c = random_case(seed)
        expected = reference(c)
        for storage in (np.asarray, sparse.csr_array):
            run = market_of(c, storage).run(seed, trace="full")
            assert run.compiled
            for name in ("wins", "clicks", "spend", "value", "conversions", "realised_value"):
                assert getattr(run, name) == pytest.approx(expected[name]), (seed, name)
            assert run.unbilled == pytest.approx(expected["unbilled"], abs=1e-7), seed
            assert run.liquid_welfare == pytest.approx(expected["liquid"]), seed
            paid = np.bincount(run.trace.sales["winner"] + 2, run.trace.sales["payment"], c.n + 2)
            assert (paid[2:] <= run.budgets * (1 + 1e-12)).all()
        unbilled += run.unbilled.any()
    assert unbilled > 3


def linear_program(c):
    """The optimum from its definition: each bidder's share of each slot, within her budgets."""
    shares = []  # round, slot, bidder, which of her budgets, liquid value
    for t, i in zip(*np.nonzero(c.values), strict=True):
        b = c.bidders[i]
        if t >= b.flight_start:
            per_click = 2.5 * c.cvr[t, i] if b.cpa_target else c.values[t, i] / (b.roi_target or 1)
            worth = per_click * b.quality * (1 if c.ctr is None else c.ctr[t, i])
            period = 0 if b.budget_type == "total" else t // c.period
            shares += [(t, k, i, period, worth * r) for k, r in enumerate(c.mechanism.click_rates)]
    t, k, i, period, worth = np.array(shares).T
    rows, limits = [], []
    for one, other in ((t, k), (t, i)):  # a slot is sold once, and a bidder takes one slot
        for a, b in set(zip(one, other, strict=True)):
            rows.append((one == a) & (other == b))
            limits.append(1)
    for p, j in set(zip(period, i, strict=True)):
        if (budget := c.bidders[int(j)].budget) is not None:
            rows.append(worth * (period == p) * (i == j))
            limits.append(budget)
    return -optimize.linprog(-worth, np.array(rows, float), limits).fun


def test_the_optimum_honours_rates_targets_and_total_budgets():
    for seed in range(40):
        c = random_case(seed)
        c.outside = None
        run, truth = (
            market_of(c, sparse.csr_array if seed % 2 else np.asarray).run(),
            linear_program(c),
        )
        assert run.optimum.lower - 1e-7 <= truth <= run.optimum.upper + 1e-7, seed
        assert run.optimum.upper == pytest.approx(truth, rel=2e-6), seed
