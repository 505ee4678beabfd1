"""The Gymnasium environment, in which one learner steers one bidder."""

from typing import Any

import gymnasium

from bidsim.market.market import Market
from bidsim.market.run import Run
from bidsim.rl.parallel import MarketParallelEnv


class MarketEnv(gymnasium.Env[Any, Any]):
    """`MarketParallelEnv` for one `learner`, with the same options, actions and observations."""

    def __init__(self, market: Market, learner: int | str = 0, **options: Any) -> None:
        self._env = MarketParallelEnv(market, [learner], **options)
        (self._name,) = self._env.possible_agents
        self.observation_space = self._env.observation_space(self._name)
        self.action_space = self._env.action_space(self._name)

    @property
    def run(self) -> Run | None:
        """The results, once the episode is over."""
        return self._env.run

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        observations, _ = self._env.reset(seed)
        return observations[self._name], {}

    def step(self, action: Any) -> Any:
        return tuple(part[self._name] for part in self._env.step({self._name: action}))
