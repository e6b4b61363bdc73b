"""The same cuts for everyone, every round. Devices take the edges in turn until those are full."""

from dataclasses import dataclass
from typing import Annotated

from pydantic import BeforeValidator

from splitcore.config.fields import Whole
from splitcore.planning import Assignment, Plan, Situation


def _cuts(given: object) -> object:
    return () if given in ("none", "None") else [given] if isinstance(given, int) else given


@dataclass(frozen=True)
class Fixed:
    """Assigns devices to edges round-robin, all with the same cuts."""

    cuts: Annotated[tuple[Whole, ...] | None, BeforeValidator(_cuts)] = None
    """[i, j], [i], or [] for no split. By default, the cuts that leave the most to the edge."""

    def plan(self, situation: Situation) -> Plan:
        cuts = situation.cuts[situation.widest] if self.cuts is None else self.cuts
        devices = range(len(situation.devices.counts))
        room = situation.capacity.tolist()
        slots = (edge for turn in devices for edge in range(len(room)) if turn < room[edge])
        return {d: Assignment(edge, cuts) for d, edge in zip(devices, slots, strict=False)}
