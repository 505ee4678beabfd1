import numpy as np
import pytest

from bidsim import InputError, Market, Poisson, load, score
from bidsim.agents import PID, BGPacing, FixedMultiplier
from bidsim.market.values import Constant, Uniform
from bidsim.mechanisms import FirstPrice, SecondPrice

pytest.importorskip("pettingzoo")
import gymnasium
from gymnasium.utils.env_checker import check_env
from pettingzoo.test import parallel_api_test, parallel_seed_test

from bidsim.rl import MarketEnv, MarketParallelEnv

MARKET = Market(
    [BGPacing(40, name="a"), BGPacing(name="b"), PID(60, name="c")],
    SecondPrice(),
    Uniform(),
    arrivals=Poisson(duration="2 days", rate=40),
    period="daily",
    tick="2 hours",
)


def test_gymnasium_makes_it_and_one_period_terminates():
    spec = gymnasium.envs.registration.EnvSpec("Market-v0", MarketEnv)
    market = Market([BGPacing(20)], FirstPrice(), Constant(1), rounds=10, tick=10)
    env = gymnasium.make(spec, market=market, render_mode=None)
    env.reset(seed=0)
    assert env.step(np.ones(1, np.float32))[2:4] == (True, False)


def test_the_pettingzoo_api():
    parallel_api_test(MarketParallelEnv(MARKET, ["a", 1]), num_cycles=100)
    parallel_seed_test(lambda: MarketParallelEnv(MARKET, ["a", 1]))


@pytest.mark.filterwarnings("ignore:.*symmetric and normalized")
def test_the_gymnasium_api():
    check_env(MarketEnv(MARKET), skip_render_check=True)


@pytest.mark.parametrize("reward", ["value", "utility"])
def test_a_constant_action_is_a_fixed_multiplier(reward):
    env = MarketEnv(MARKET, "a", reward=reward)
    env.reset(seed=3)
    steps = [env.step([0.5]) for _ in range(24)]
    assert [step[2:4] for step in steps] == [(False, False)] * 23 + [(True, False)]
    assert [step[0][5] for step in steps] == pytest.approx(np.arange(1, 25) / 24)
    fixed = MARKET.replace(bidders=[FixedMultiplier(40, 0.5), *MARKET.bidders[1:]]).run(3)
    assert env.run.spend == pytest.approx(fixed.spend)
    assert sum(step[1] for step in steps) == pytest.approx(getattr(fixed, reward)[0])


@pytest.mark.parametrize(("delay", "known"), [(0, 10), (5, 6)])
def test_observations_are_as_stale_as_the_feedback(delay, known):
    env = MarketEnv(
        Market([BGPacing(20)], FirstPrice(), Constant(1), rounds=40, tick=10, delay=delay)
    )
    env.reset(seed=0)
    observation, reward, *_ = env.step([0.25])
    spent = known * 0.25 / 20
    assert observation == pytest.approx([0.25, 1 - spent, spent, 1, 0.2])
    assert reward == 10
    with pytest.raises(InputError, match="one number"):
        env.step([np.nan])


@pytest.mark.parametrize(
    ("name", "learner", "tick"), [("retail_media", "launch_0", "12 hours"), ("auctionnet", 0, 500)]
)
def test_the_packaged_markets_with_drawn_clicks_can_be_steered_and_scored(name, learner, tick):
    scenario = load(name).with_changes({"rounds": 7000, "tick": tick})
    env = MarketParallelEnv(scenario.market(), [learner])
    (agent,), rewards, gone = env.possible_agents, 0, []
    env.reset(seed=1)
    while env.agents:
        observations, reward, *_ = env.step({agent: [2.0]})
        rewards += reward[agent]
        gone.append(observations[agent][0])
    assert rewards == pytest.approx(env.run.value[env.run.names.index(agent)])
    assert rewards > 0
    assert gone == sorted(gone)  # hers is one budget, which no midnight renews
    table = score([BGPacing()], markets=[scenario])
    assert 0 < table["share"].iloc[0] < 1.5
