"""A round is data: a plan becomes steps, which services execute and clocks time.

A round has up to three phases, and each waits for the one before. In the *handover*, private blocks
change sides because a cut has moved. In *training*, each device goes through a chain of steps with
its edge. In the *exchange*, edges send their cluster's mean to their neighbours.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby, repeat
from typing import Literal, NamedTuple

from splitcore.schedule.schemes import Blocks, Cuts

Resource = Literal["device", "edge", "up", "down"]
LINKS = "up", "down"
Action = Literal["forward", "backward", "forward_backward", "encode", "decode", "transfer"]
StageName = Literal["", "head", "body", "tail", "model"]


class Assignment(NamedTuple):
    """One device's part in a plan."""

    edge: int
    cuts: Cuts
    share: float | None = None
    """Its fraction of the edge's speed. None takes an even part of what others leave."""
    airtime: float | None = None
    """Its fraction of a shared medium. None is the even part at which its rates are stated."""

    @classmethod
    def each(cls, edge: int, cuts: Cuts, shares: Iterable[float]) -> Iterator[Assignment]:
        """One for each share. Made one by one, they would cost more than finding the shares."""
        fields = zip(repeat(edge), repeat(cuts), shares, repeat(None))
        return map(tuple.__new__, repeat(cls), fields)


Plan = Mapping[int, Assignment]
"""By device. A device that is left out is idle."""


def clusters(plan: Plan) -> dict[int, Plan]:
    """By edge: its devices' part of the plan."""
    found: dict[int, dict[int, Assignment]] = {}
    for device, assignment in plan.items():
        found.setdefault(assignment.edge, {})[device] = assignment
    return dict(found)


class Step(NamedTuple):
    """One computation or one transfer."""

    name: str
    """Its label in records and error messages. No behaviour depends on it."""
    resource: Resource
    work_or_bytes: float
    """A computation's work by the cost model, or a transfer's bytes."""
    blocks: Blocks = ()
    """The blocks computed, or those whose weights are coded or sent."""
    n_samples: float = 0
    """The samples computed, or the values coded."""
    tensor_kind: str = ""
    """Of a step that codes: activations, gradients or updates."""
    charged: bool = True
    local_step: int = 0
    micro_batch: int = 0
    depends_on: int = 1
    """How many steps back the one is whose result it takes. 0 if there is none."""
    resource_after: int = 0
    """Where steps overlap: how many back the one is that has its resource before it."""
    flops: float = 0.0
    """A computation's counted FLOPs."""
    action: Action = "transfer"
    stage: StageName = ""
    """The part of the model that a forward or backward pass computes."""


StepList = Sequence[Step]
"""One device's steps, each after those that it needs or follows."""

Position = tuple[int, int]
"""A device, and a step's index in its chain."""


@dataclass(frozen=True)
class Phase:
    kind: Literal["handover", "training"]
    plan: Plan
    steps_by_device: Mapping[int, StepList]
    waits: Mapping[Position, Sequence[Position]]
    """The steps that also wait for steps of other devices."""
    overlaps: bool = False
    """Otherwise each step of a chain waits for the one before it."""
    switch_s: Mapping[int, float] = field(default_factory=dict)
    """What the devices that have changed edge lose before they start."""


class Exchange(NamedTuple):
    source: int
    target: int
    bytes: int


def micro_sizes(batch_size: int, count: int) -> list[int]:
    """As even as they can be, and none empty: 8 in 3 is 3, 3 and 2."""
    size, larger = divmod(batch_size, count := min(count, batch_size))
    return [size + (index < larger) for index in range(count)]


def pipelined(passes: Sequence[StepList], *, full_duplex: bool) -> StepList:
    """The micro-batches' passes as one chain, which takes them all through each stage in turn.

    A stage is a run of steps on one resource, and each resource works in the chain's order.
    """
    if len(passes) == 1:
        return passes[0]
    stages = [[list(run) for _, run in groupby(steps, lambda s: s.resource)] for steps in passes]
    step_list: list[Step] = []
    latest: dict[int | str, int] = {}
    for stage in zip(*stages, strict=True):
        for micro_batch, run in enumerate(stage):
            for step in run:
                held = "link" if step.resource in LINKS and not full_duplex else step.resource
                here = len(step_list)
                depends_on = here - latest.get(micro_batch, here) if step_list else 1
                resource_after = here - latest.get(held, here)
                step_list.append(
                    step._replace(
                        micro_batch=micro_batch,
                        depends_on=depends_on,
                        resource_after=resource_after,
                    )
                )
                latest[micro_batch] = latest[held] = here
    return step_list
