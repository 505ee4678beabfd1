"""A user's plug-in gives what its Python says, for its seed and its code, or names a line."""

import math
import os
import random
import signal
import subprocess
import sys
import warnings

import numba
import numpy as np
import pytest
from scipy import stats

import bidsim
from bidsim import Bidder, Market, Mechanism, PluginError
from bidsim.agents import Truthful
from bidsim.market.engine import cross_check
from bidsim.market.values import Generated, Uniform
from bidsim.mechanisms import FirstPrice
from bidsim.protocol.errors import PlainPythonWarning


def market(*bidders, rounds=60):
    return Market([*bidders, Truthful()], FirstPrice(), Uniform(), rounds=rounds)


def plain(cls):
    return type(cls.__name__, (cls,), {"compiled": False, "kind": ""})


@pytest.fixture
def unchecked(monkeypatch):
    """Without the run both ways, as after a class's first few hundred auctions."""
    monkeypatch.setattr(cross_check.CrossCheck, "__init__", lambda *_: None)


class Hedge(Bidder):
    """A first draft, with the habits that numba alone does not compile."""

    feedback = "full"
    shares: tuple[float, ...] = (0.25, 0.5, 0.75, 1.0)
    mode: str = "sample"
    cap: float | None = None

    @property
    def step(self):
        return 1 / math.sqrt(self.rounds)

    def start(self, setting):
        self.rng, self.weights = setting.generator(), np.ones(len(self.shares))
        self.last, self.visits = (0, 0), np.zeros((4, 2))
        self.arm, self.rounds, self.paid, self.wins, self.floor = 0, 0, 0, False, 0

    def bid(self, auction):
        self.rounds += 1
        if self.mode == "sample":
            self.arm = self.rng.choice(len(self.shares), p=self.weights / self.weights.sum())
        bid = np.clip(self.shares[self.arm] * auction.value, self.floor, 1)
        return bid if self.cap is None else min(bid, self.cap)

    def learn(self, outcome):
        before, self.last = self.weights, (self.arm, int(outcome.won))
        self.visits[self.last] += 1
        others = np.array([bidsim.what_if(outcome, x * outcome.value) for x in self.shares])
        gains = others[:, 0] * outcome.value - others[:, 1]
        self.weights = self.weights * np.exp(self.step * gains)
        self.weights /= before.sum()
        self.paid += outcome.payment
        self.wins += outcome.won


@pytest.mark.filterwarnings("error")
def test_a_first_draft_compiles_and_keeps_pythons_state():
    simulations = [market(cls(), rounds=400).start(1) for cls in (Hedge, plain(Hedge))]
    compiled, python = (each.finish() for each in simulations)
    assert compiled.compiled
    assert compiled.spend == pytest.approx(python.spend, rel=1e-12)
    state, expected = (each.state(0) for each in simulations)
    assert (state.rounds, state.wins, state.paid) == (400, python.wins[0], expected.paid)
    assert (state.last, state.visits.tolist()) == (expected.last, expected.visits.tolist())
    weights = state.weights
    del simulations, state
    assert weights == pytest.approx(expected.weights, rel=1e-12)


class Floored(Bidder):
    def start(self, setting):
        self.floor = 0

    def bid(self, auction):
        return self.floor


def test_a_whole_number_takes_a_fraction_from_outside():
    simulation = Market([Floored()], FirstPrice(), np.ones((4, 1))).start()
    simulation.advance(2)
    simulation.set_state(0, floor=0.25)
    assert simulation.finish().revenue == 0.5


# Each takes two numbers. Some are slips for some numbers, and some for all.
OPERATIONS = [
    *("({} + {})", "({} - {})", "({} * {})", "({} / {})", "({} // {})", "({} % {})"),
    *(
        "min({} + 0, {} + 0)",
        "max({} + 0, {} + 0)",
        "({} > {})",
        "({} ** min(2, {} + 0))",
        "int({} * {})",
    ),
    *("math.sqrt({} + {})", "math.log({} + {})", "self.table[int({} + {})]"),
]
NUMBERS = ["a.value", "a.round", "self.x", "self.n", "self.flag", "y", "0", "2", "-1", "0.5"]
NUMBERS += ["a.remaining", "4_000_000_000", "self.rng.random()"]
RULES = 12

TEMPLATE = """
class Drawn(Bidder):
    kind = ""
    which: int = 0

    def start(self, setting):
        self.x, self.n, self.flag = 0.5, 1, False
        self.table, self.rng = np.arange(1.0, 9), setting.generator()

    def bid(self, a):
        if a.value > 0.02:
            y = a.value / 2
        z = 1.0
{}
        return a.value / (1 + abs(z) + abs(self.x) + abs(self.n) + self.flag)
"""


def expression(rng, depth=2):
    if depth == 0 or rng.random() < 0.2:
        return rng.choice(NUMBERS)
    return rng.choice(OPERATIONS).format(expression(rng, depth - 1), expression(rng, depth - 1))


@pytest.mark.parametrize("seed", range(int(os.environ.get("BIDSIM_RANDOM_CLASSES", 3))))
def test_random_plugins_agree_with_python_or_name_their_line(seed, unchecked):
    """Each class holds several rules, of which a bidder follows one, to save compilations."""
    rng, lines = random.Random(seed), []
    targets = ["z", "z", "self.x", *rng.choice([["self.n"], ["self.flag"], []])]
    for which in range(RULES):
        change = f"{rng.choice(targets)} {rng.choice(['=', '+=', '*='])} {expression(rng)}"
        lines.append(f"        if self.which == {which}: {change}")
    exec(compile(TEMPLATE.format("\n".join(lines)), "<drawn>", "exec"), scope := dict(globals()))

    def result(cls, which):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", RuntimeWarning)
            warnings.simplefilter("error", PlainPythonWarning)
            return market(cls(which=which, budget=5)).run(seed).spend.tolist()

    agreed = 0
    for which in range(RULES):
        try:
            spend = result(scope["Drawn"], which)
        except PluginError as error:
            assert 'File "<drawn>", line' in str(error), lines[which]  # noqa: PT017
        else:
            assert spend == pytest.approx(result(plain(scope["Drawn"]), which)), lines[which]
            agreed += 1
    assert agreed >= 2


class Peeker(Bidder):
    feedback = "full"

    def start(self, setting):
        self.seen = 0.0

    def bid(self, auction):
        return auction.value

    def learn(self, outcome):
        self.seen = outcome.quotes[outcome.round].threshold


class Misquoter(Mechanism):
    def price(self, offer):
        return offer.bid

    def quote(self, book, entry, quotes):
        quotes[entry].threshold = 0.0


@pytest.mark.parametrize("how", [lambda cls: cls, plain])
def test_quotes_cannot_be_read_or_written_past_their_slots(how, unchecked):
    with pytest.raises(PluginError, match=r"(?s)round 1: IndexError.*quotes\[outcome.round\]"):
        market(how(Peeker)()).run()
    with pytest.raises(PluginError, match=r"(?s)Misquoter.*IndexError.*quotes\[entry\]"):
        market(Peeker(), Peeker()).replace(mechanism=how(Misquoter)()).run()


def test_a_mechanism_cannot_change_who_is_in_the_book():
    class Confused(Mechanism):
        def clear(self, book):
            book.bidders[0] = 10**9

    warns = pytest.warns(PlainPythonWarning, match="change a copy")
    with warns, pytest.raises(PluginError, match=r"(?s)read-only.*book.bidders\[0\]"):
        market(Truthful()).replace(mechanism=Confused()).run()


def test_a_difference_that_no_check_knows_is_found_by_running_both_ways(monkeypatch, tmp_path):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))  # with no notes on this class
    monkeypatch.setattr(cross_check, "SECONDS", math.inf)

    class Doubler(Bidder):
        def start(self, setting):
            self.multiplier, self.ones = 0.1, np.ones(1, bool)

        def bid(self, auction):
            return self.multiplier * auction.value

        def learn(self, outcome):
            if outcome.round > 5:  # NumPy adds its booleans as `or`
                self.multiplier = 0.4 * (self.ones[0] + self.ones[0])

    count = 330  # so that they are called in pieces, and the difference is found between two
    values = np.random.default_rng(0).random((12, count))
    values[6, 0] = 2  # a winner is among those who are checked
    expected = Market([plain(Doubler)()] * count, FirstPrice(), values).run(trace="full")
    for _ in ("found", "remembered"):
        with pytest.warns(PlainPythonWarning, match=r"(?s)self.multiplier.*def learn"):
            run = Market([Doubler()] * count, FirstPrice(), values).run(trace="full")
        assert not run.compiled
        assert run.trace.multipliers[6:].tolist() == [[0.4] * count] * 6
        assert run.spend.tolist() == expected.spend.tolist()


@pytest.mark.parametrize(
    ("statement", "advice"),
    [
        ("self.history.append(1.0)", "self.history is a list"),
        ("self.last = 1.0", "give it a first one in `start`"),
        ("sum(x for x in self.grid)", "list comprehension"),
        ("auction.valeu", "did you mean 'value'"),
        ("np.ones(2).flat[0]", "use `ravel"),
        ("stats.norm.cdf(0.0)", "numba has no norm"),
        ("self.grid * 2", "make it a NumPy array"),
    ],
)
def test_what_does_not_compile_gets_its_line_and_a_cure(statement, advice):
    source = (
        "class Draft(Bidder):\n"
        "    kind, grid, history = '', (1.0, 2.0), []\n"
        "    def bid(self, auction):\n"
        "        value = auction.value\n"
        f"        {statement}\n"
        "        return value\n"
    )
    exec(compile(source, "<draft>", "exec"), scope := dict(globals()))
    with pytest.warns(PlainPythonWarning, match=f'(?s){advice}.*"<draft>", line 5'):
        market(scope["Draft"](), rounds=3).start()


OUTSIDE_GENERATOR = np.random.default_rng(0)


def noise():
    return np.random.random()  # noqa: NPY002


@pytest.mark.parametrize(
    "rules",
    [
        {"bid": lambda self, auction: noise()},
        {"bid": lambda self, auction: random.random()},
        {"bid": lambda self, auction: OUTSIDE_GENERATOR.random()},
        {"bid": lambda self, auction: stats.uniform.rvs(), "compiled": False},
        {"start": lambda self, setting: setattr(self, "rng", np.random.default_rng())},
        {"start": lambda self, setting: setattr(self, "x", stats.uniform.rvs())},
    ],
)
def test_draws_that_the_seed_does_not_fix_are_refused(rules):
    cls = type("Unseeded", (Truthful,), {"kind": "", "__module__": __name__, **rules})
    with pytest.raises(PluginError, match=r"(?s)one seed would give two results.*test_users_code"):
        market(cls()).run()


def test_an_array_on_the_class_is_shared_within_a_run_and_no_further():
    class Shared(Bidder):
        turns = np.zeros(1)

        def bid(self, auction):
            self.turns[0] += 1
            return self.turns[0]

    class Direct(Shared):
        compiled = False

        def bid(self, auction):
            type(self).turns[0] += 1

    both = Market([Shared(), Shared()], FirstPrice(), np.ones((3, 2)))
    assert both.run().revenue == both.run().revenue == 2 + 4 + 6
    with pytest.raises(PluginError, match="read-only"):
        market(Direct()).run()


@pytest.mark.parametrize(
    "draw",
    [
        lambda self, cells: noise() * cells.uniform(),
        lambda self, cells: np.random.default_rng().random(cells.shape),
        lambda self, cells: stats.uniform.rvs(size=cells.shape),
    ],
)
def test_a_value_model_must_draw_the_same_twice(draw):
    cls = type("Unseeded", (Generated,), {"kind": "", "__module__": __name__, "draw": draw})
    with pytest.raises(PluginError, match=r"(?s)Unseeded.*test_users_code"):
        Market([Truthful()], FirstPrice(), cls(), rounds=10)


def revenue(bidder):
    return Market([bidder], FirstPrice(), np.ones((10, 1))).run().revenue


def test_a_kind_means_its_latest_class_and_a_default_its_latest_value():
    table = {"rounds": 10, "mechanism": {"kind": "first_price"}, "bidders": [{"kind": "latest"}]}
    scenario = bidsim.Scenario(table | {"values": {"kind": "constant", "value": 1.0}})
    for base, amount in ((Truthful, 0.5), (Bidder, 0.25), (Truthful, 0.125)):

        class Latest(base):
            compiled = False
            share: float = amount

            def bid(self, auction):
                return self.share

        assert scenario.run().revenue == 10 * amount
    Latest.share = 1.0
    assert scenario.run().revenue == revenue(Latest()) == 10


@pytest.mark.filterwarnings("ignore:Cannot cache")
def test_a_changed_large_array_or_ufunc_is_noticed():
    class Lookup(Bidder):
        def bid(self, auction):
            return scaled(table[auction.round])

    table, scaled = np.ones(200_000), numba.vectorize(lambda x: x)
    assert revenue(Lookup()) == 10
    table *= 0.5
    table = np.ones(200_000)
    assert revenue(Lookup()) == 10
    scaled = numba.vectorize(lambda x: x / 2)
    assert revenue(Lookup()) == 5


@pytest.mark.skipif(os.name != "posix", reason="it needs an interval timer")
def test_ctrl_c_ends_an_endless_loop(unchecked):
    class Stuck(Bidder):
        def bid(self, auction):
            bid = auction.value
            while auction.round == 3 and bid > 0:
                bid += 1
            return bid

    market(Stuck(), rounds=3).run()
    before = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    try:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0.3)
        with pytest.raises(KeyboardInterrupt):
            market(Stuck()).run()
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, before)


def test_plugins_run_as_plain_python_when_numba_is_switched_off():
    script = (
        "import bidsim\n"
        "bidders = [bidsim.agents.Truthful()] * 2\n"
        "run = bidsim.Market(bidders, bidsim.mechanisms.FirstPrice(), [[3, 2]]).run()\n"
        "print(run.compiled, run.revenue)"
    )
    env = os.environ | {"NUMBA_DISABLE_JIT": "1"}
    assert subprocess.check_output([sys.executable, "-c", script], env=env).split() == [
        b"False",
        b"3.0",
    ]
