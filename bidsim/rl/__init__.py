"""Markets as reinforcement learning environments. Install bidsim with the `rl` extra."""

from bidsim.rl.parallel import MarketParallelEnv
from bidsim.rl.single import MarketEnv

__all__ = ["MarketEnv", "MarketParallelEnv"]
