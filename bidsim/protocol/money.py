"""The parameters that a plug-in lists as `money`."""

from typing import Any

import numpy as np

from bidsim.protocol.plugin import AnyPlugin, Plugin


def amounts_of(plugin: Plugin) -> dict[str, Any]:
    """Those that it has, and that are set."""
    given = {name: getattr(plugin, name, None) for name in plugin.money}
    return {name: amount for name, amount in given.items() if amount is not None}


def with_scaled_money(plugin: AnyPlugin, factor: float) -> AnyPlugin:
    return plugin.replace(**{name: _scaled(x, factor) for name, x in amounts_of(plugin).items()})


def _scaled(amount: Any, factor: float) -> Any:
    if isinstance(amount, dict):
        return {key: each * factor for key, each in amount.items()}
    return np.multiply(amount, factor).tolist()
