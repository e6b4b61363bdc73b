"""Which of a scenario's faults fall in each round. They follow from the seed."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from splitcore.arrays import ByRole
from splitcore.config.faults import Fault
from splitcore.ids import NodeId, Role
from splitcore.seeds import Purpose, generator


class FaultEvent(NamedTuple):
    """A fault that starts or ends on a node."""

    kind: str
    """The kind of the fault that starts, or "return" when a fault ends."""
    node: NodeId


ActiveFaults = Mapping[NodeId, tuple[int, float]]
"""By node: the index of its fault in the scenario, and the round in which that fault ends."""


def advance(
    faults: Sequence[Fault], seed: int, round_number: int, before: ActiveFaults, counts: ByRole[int]
) -> tuple[ActiveFaults, list[FaultEvent]]:
    """The faults active in this round, and those that start or end. A node has one at a time."""
    now = {node: (which, until) for node, (which, until) in before.items() if until > round_number}
    events = [FaultEvent("return", node) for node in before if node not in now]
    sizes = list(counts)
    for which, fault in enumerate(faults):
        first = fault.round or 1
        if round_number < first or (fault.chance is None and round_number > first):
            continue
        draws = generator(seed, Purpose.FAULT, which, round_number).random(counts[fault.role])
        hit = (draws < (1 if fault.chance is None else fault.chance)).nonzero()[0].tolist()
        if fault.kind == "join" and hit[:1] == [0]:
            events.append(FaultEvent("join", NodeId(fault.role, sizes[fault.role])))
            sizes[fault.role] += 1
        for number in hit if fault.kind != "join" else ():
            if fault.number in (None, number) and (node := NodeId(fault.role, number)) not in now:
                if FaultEvent("return", node) in events and fault.chance is not None:
                    continue
                now[node] = which, round_number + (fault.rounds or math.inf)
                events.append(FaultEvent(fault.kind, node))
    return now, events


def may_come(
    faults: Sequence[Fault], round_number: int, active_faults: ActiveFaults, role: Role
) -> bool:
    """Whether the scenario can still bring a node of this role, or bring one back."""
    return any(
        node.role == role and faults[which].kind != "slow" and until < math.inf
        for node, (which, until) in active_faults.items()
    ) or any(
        (fault.kind, fault.role) == ("join", role)
        and (fault.chance or (fault.round or 0) > round_number)
        for fault in faults
    )
