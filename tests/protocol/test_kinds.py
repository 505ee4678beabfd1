"""Which class a kind means, when a user's has the name of a built-in one."""

import subprocess
import sys

SCRIPT = """
import bidsim

class QLearning(bidsim.Bidder): pass
class Truthful(bidsim.Bidder): pass

import bidsim.agents
kinds = bidsim.Bidder.kinds()
assert kinds["q_learning"] is QLearning is not bidsim.agents.QLearning
assert kinds["truthful"] is bidsim.agents.Truthful is not Truthful
"""


def test_her_own_class_keeps_a_common_name():
    subprocess.run([sys.executable, "-c", SCRIPT], check=True)  # her classes must not linger here
