"""The `power` section of a device group."""

from typing import Annotated, Self

from splitcore.config.fields import NoneByName, Section, quantity
from splitcore.config.units import WATTS

Watts = Annotated[Annotated[float, *quantity(WATTS)] | None, NoneByName]


class Power(Section):
    """The whole device's power draw in each state. A state that is left out takes its value from
    the device's `hardware`, or else from `idle`. See [Energy](costs.md#energy)."""

    compute: Watts = None
    """The power while computing."""
    send: Watts = None
    """The power while sending."""
    receive: Watts = None
    """The power while receiving."""
    idle: Watts = None
    """The power at any other time in a round. By default, 0 W."""

    def with_defaults(self, defaults: Power | None) -> Self:
        """A copy with every unset state taken from `defaults`, or else from `idle`."""
        stated = {
            state: watts
            for power in (defaults or (), self)
            for state, watts in power
            if watts is not None
        }
        idle = stated.get("idle", 0.0)
        return self.model_copy(update=dict.fromkeys(Power.model_fields, idle) | stated)
