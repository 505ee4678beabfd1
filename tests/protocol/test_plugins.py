"""Users' own bidders and mechanisms, and the check that all plug-ins pass."""

import math
import os
import subprocess
import sys

import numpy as np
import pytest

import bidsim
from bidsim import Bidder, Market, Mechanism, PluginError, check_plugin, what_if
from bidsim.agents import BGPacing, CompetitiveLearner, Truthful
from bidsim.agents.valuations import Cap
from bidsim.market.values import Uniform
from bidsim.mechanisms import GSP, FirstPrice, SecondPrice
from bidsim.protocol.errors import PlainPythonWarning

BUILT_IN = [
    getattr(package, name)
    for package in (bidsim.agents, bidsim.mechanisms)
    for name in package.__all__
]


@pytest.mark.parametrize("cls", BUILT_IN, ids=lambda cls: cls.kind)
def test_built_ins_conform(cls):
    plugin = cls.example(4) if hasattr(cls, "example") else cls()
    check_plugin(plugin)
    if isinstance(plugin, Mechanism) and cls.kind in ("gsp", "vcg"):
        check_plugin(cls(click_rates=[1, 0.5, 0.2], reserve=0.1))


def test_a_valuation_conforms():
    check_plugin(Cap(5))


def shade(value, share):
    return value * share


class Averager(Bidder):
    """Uses a helper, an int, an array, a generator and a total that starts as a whole number."""

    window: int = 4

    def start(self, setting):
        self.recent, self.rng, self.paid = np.zeros(self.window), setting.generator(), 0

    def bid(self, auction):
        return shade(auction.value, self.rng.uniform(0.5, 1))

    def learn(self, outcome):
        self.recent[outcome.round % self.window] = outcome.payment
        self.paid += outcome.payment


class ThirdPrice(Mechanism):
    extra_ranks = 1

    def price(self, offer):
        return offer.thresholds[offer.slot + 1]


class Lottery(Mechanism):
    def clear(self, book):
        eligible = np.flatnonzero(book.scores > 0)
        if len(eligible):
            book.winners[0] = eligible[book.rng.integers(0, len(eligible))]


def test_a_users_bidder_compiles_and_keeps_her_state():
    simulation = Market([Averager(), Truthful()], FirstPrice(), Uniform(), rounds=50).start(1)
    run = simulation.finish()
    assert run.compiled
    assert simulation.state(0).paid == pytest.approx(run.spend[0])
    assert run.spend[0] % 1 > 0
    check_plugin(Averager())


def test_a_users_pricing_rule():
    run = Market([Truthful()] * 4, ThirdPrice(), [[1, 5, 3, 2]]).run()
    assert run.compiled
    assert run.spend.tolist() == [0, 2, 0, 0]


def test_a_mechanism_without_quotes_refuses_bidders_who_need_them():
    with pytest.raises(bidsim.InputError, match="Lottery defines no quote"):
        Market([CompetitiveLearner(1)], Lottery(), [[1]])


def test_a_bidder_that_cannot_compile_runs_as_plain_python():
    class Historian(Bidder):
        def start(self, setting):
            self.history, self.multiplier = {}, 1.0

        def bid(self, auction):
            return self.multiplier * auction.value

        def learn(self, outcome):
            self.history[outcome.round] = outcome
            self.multiplier = 1 / (1 + len(self.history))

    market = Market([Truthful(), Historian()], FirstPrice(), [[0.3, 1]] * 4)
    with pytest.warns(PlainPythonWarning, match="Historian.*history"):
        run = market.run()
    assert not run.compiled
    assert run.spend == pytest.approx([0.3, 1 + 1 / 2 + 1 / 3])
    assert run.trace.multipliers[:, 1] == pytest.approx([1 / 2, 1 / 3, 1 / 4, 1 / 5])


class Faulty(Bidder):
    amount: float = 0.0

    def start(self, setting):
        self.table = np.ones(3)

    def bid(self, auction):
        if auction.round < 3:
            return 1.0
        if self.amount == 1:
            raise ValueError("out of ideas")
        return self.table[auction.round] if self.amount == 2 else self.amount


@pytest.mark.parametrize("compiled", [True, False])
@pytest.mark.parametrize(
    ("amount", "cause"),
    [(math.nan, "b bid NaN"), (-1, "b bid -1"), (math.inf, "inf"), (1, "ideas"), (2, "IndexError")],
)
def test_a_faulty_bidder_is_named_with_the_round(compiled, amount, cause):
    cls = Faulty if compiled else type("Faulty", (Faulty,), {"compiled": False, "kind": ""})
    market = Market([Truthful(), cls(amount=amount, name="b")], FirstPrice(), np.ones((5, 2)))
    with pytest.raises(PluginError, match=f"Faulty failed in round 3: .*{cause}"):
        market.run()


@pytest.mark.parametrize(
    ("winners", "price", "cause"),
    [
        ([0, 0], 0, "infeasible"),
        ([7, -1], 0, "infeasible"),
        ([1, -1], 0, "infeasible"),
        ([0, -1], 2, "price"),
    ],
)
def test_a_faulty_mechanism_is_named_with_the_round(winners, price, cause):
    class Rigged(Mechanism):
        compiled = False

        def clear(self, book):
            book.winners[:], book.prices[0] = winners, price

    with pytest.raises(PluginError, match=f"Rigged failed in round 0: .*{cause}"):
        Market([Truthful()] * 2, Rigged(click_rates=[1, 1]), [[1, 0]]).run()


def spy(needs, mechanism, values, **options):
    outcomes = []

    class Spy(Bidder):
        compiled = False
        feedback = needs

        def bid(self, auction):
            return auction.value

        def learn(self, outcome):
            others = [what_if(outcome, bid) for bid in (0, 1, 3, 9)] if outcome.slots else []
            outcomes.append((outcome.won, outcome.price, outcome.threshold, *others))

    rivals = [Truthful()] * (len(values[0]) - 1)
    Market([Spy(quality=options.pop("quality", 1)), *rivals], mechanism, values, **options).run()
    return outcomes


@pytest.mark.parametrize(
    ("needs", "won", "lost"),
    [("winning_price", 5, 3), ("own_price", 3, 2), ("win_loss", math.nan, math.nan)],
)
def test_censored_feedback(needs, won, lost):
    # She is not eligible in the last round, and hears nothing of it.
    seen = spy(needs, FirstPrice(), [[5, 3], [2, 3], [0, 3]], feedback=needs)
    np.testing.assert_equal(seen, [(True, won, math.nan), (False, lost, math.nan)])


def test_full_feedback_prices_any_bid():
    # With quality 2, she passes the outside bid of 5 at 2.5 and the rival's 1.5 at 0.75.
    ((won, _, threshold, *others),) = spy(
        "full", GSP([1, 0.5]), [[2, 1.5]], competing_bids=[5], quality=2
    )
    assert (won, threshold) == (True, 0.75)
    assert others == [(0, 0), (1, 0.75), (2, 5), (2, 5)]


def test_a_bidder_who_needs_more_feedback_is_refused():
    with pytest.raises(bidsim.InputError, match='needs "full" feedback'):
        Market([CompetitiveLearner(1)], SecondPrice(), [[1]], feedback="win_loss")


def test_a_misspelt_objective_is_refused():
    class Misspelt(Truthful):
        kind, objective = "", "Value"

    with pytest.raises(bidsim.InputError, match=r"objective must be .*, not 'Value'"):
        Misspelt()


class Unseeded(Bidder):
    compiled = False

    def bid(self, auction):
        return np.random.default_rng().random()


class Absolute(Bidder):
    compiled = False

    def bid(self, auction):
        return max(0.0, auction.value - 0.3)


class Misnamed(Truthful):
    compiled = False

    def update(self, outcome):
        self.seen = outcome


class Boastful(FirstPrice):
    compiled, truthful = False, True


class Curved(Mechanism):
    compiled = False

    def price(self, offer):
        return math.sqrt(offer.bid * offer.threshold)


class Careless(Lottery):
    compiled = False


class Proportional(Mechanism):
    """She wins with chance b / 2 and then pays b / 2: truthful in expectation, not in each draw."""

    truthful = True
    price_share: float = 0.5

    def clear(self, book):
        draw = book.rng.random()
        if (
            book.size
            and book.bidders[0] == 0
            and book.scores[0] > book.outside_bid
            and draw < book.bids[0] / 2
        ):
            book.winners[0], book.prices[0] = 0, self.price_share * book.bids[0]


def test_a_mechanism_that_draws_lots_is_judged_in_expectation():
    check_plugin(Proportional(), scale_free=False)
    with pytest.raises(AssertionError, match="not truthful"):
        check_plugin(Proportional(price_share=1), scale_free=False)


@pytest.mark.parametrize(
    ("cls", "cause"),
    [
        (Misnamed, "nothing calls update"),
        (Unseeded, "one seed"),
        (Absolute, "1024"),
        (Boastful, "not truthful"),
        (Curved, "quote"),
        (Careless, "outside bid"),
    ],
)
def test_the_conformance_check_finds_faults(cls, cause):
    with pytest.raises(AssertionError, match=cause):
        check_plugin(cls())


def test_a_changed_constant_is_noticed():
    share = 0.5

    class Closed(Bidder):
        def bid(self, auction):
            return share * auction.value

    market = Market([Closed()], FirstPrice(), [[1.0]])
    assert market.run().revenue == 0.5
    share = 0.25
    assert market.run().revenue == 0.25


def test_an_edited_helper_is_noticed_beside_an_old_cache(tmp_path):
    (tmp_path / "main.py").write_text(
        "import bidsim, helper\n"
        "class Own(bidsim.Bidder):\n"
        "    def bid(self, auction):\n"
        "        return helper.shade(auction.value)\n"
        "run = bidsim.Market([Own()], bidsim.mechanisms.FirstPrice(), [[8.0]]).run()\n"
        "print(run.compiled, run.revenue)\n"
    )
    for divisor in (2, 4):
        (tmp_path / "helper.py").write_text(f"def shade(value):\n    return value / {divisor}\n")
        command, env = [sys.executable, "main.py"], os.environ | {"PYTHONDONTWRITEBYTECODE": "1"}
        printed = subprocess.check_output(command, cwd=tmp_path, env=env, text=True)
        assert printed.split() == ["True", str(8 / divisor)]


def test_interleaved_kinds_keep_their_own_state():
    kinds = [BGPacing, Truthful] * 3
    values, budgets = np.random.default_rng(0).random((500, 6)), np.arange(1.0, 7) * 9
    order = np.argsort([kind.kind for kind in kinds], kind="stable")
    mixed, grouped = (
        Market([kinds[i](budgets[i]) for i in each], SecondPrice(), values[:, each]).run()
        for each in (np.arange(6), order)
    )
    assert mixed.spend[order].tolist() == grouped.spend.tolist()
