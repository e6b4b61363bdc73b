"""The `power` section of a device group."""

from typing import Annotated, Self

from splitcore.config.fields import NoneByName, Section, quantity
from splitcore.config.units import WATTS

Watts = Annotated[Annotated[float, *quantity(WATTS)] | None, NoneByName]


class Power(Section):
    """What the whole device draws in each state. A state that is left out has the figure of the
    device's `hardware`, or else draws as much as `idle`. See [Energy](costs.md#energy)."""

    compute: Watts = None
    """While it computes."""
    send: Watts = None
    """While it sends."""
    receive: Watts = None
    """While it receives."""
    idle: Watts = None
    """At any other time in a round. By default, 0 W."""

    def completed(self, defaults: Power | None) -> Self:
        """With a figure for every state."""
        stated = {state: w for each in (defaults or (), self) for state, w in each if w is not None}
        idle = stated.get("idle", 0.0)
        return self.model_copy(update=dict.fromkeys(Power.model_fields, idle) | stated)
