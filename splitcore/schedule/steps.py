"""Plans, and the steps that they become. Workers execute steps, and the timeline times them.

A round has up to three consecutive phases. In *block migration* ("handover" in records), private
blocks move between device and edge because a cut has moved. In *training*, each device executes
a step list with its edge. In the *exchange*, edges send their cluster's mean to their
neighbours.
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
    """The edge, cuts and resource shares that a plan gives one device."""

    edge: int
    cuts: Cuts
    share: float | None = None
    """Fraction of the edge's speed. Devices with None divide the remainder evenly."""
    airtime: float | None = None
    """Fraction of a shared medium. None means 1 / devices, at which link rates are stated."""

    @classmethod
    def each(cls, edge: int, cuts: Cuts, shares: Iterable[float]) -> Iterator[Assignment]:
        """One assignment per share. Calling the constructor would cost more than the planning."""
        fields = zip(repeat(edge), repeat(cuts), shares, repeat(None))
        return map(tuple.__new__, repeat(cls), fields)


Plan = Mapping[int, Assignment]
"""By device. A device that is left out is idle."""


def clusters(plan: Plan) -> dict[int, Plan]:
    """Split a plan by edge."""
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
    """What an encode or decode step codes: activations, gradients or updates."""
    charged: bool = True
    local_step: int = 0
    micro_batch: int = 0
    depends_on: int = 1
    """Offset back to the step whose result is this step's input; 0 if none."""
    resource_after: int = 0
    """Offset back to the previous step on the same resource; 0 if none or without overlap."""
    flops: float = 0.0
    """A computation's counted FLOPs."""
    action: Action = "transfer"
    stage: StageName = ""
    """The part of the model that a forward or backward pass computes."""


StepList = Sequence[Step]
"""One device's steps, each listed after the steps that it waits for."""

Position = tuple[int, int]
"""A device, and an index into its step list."""


@dataclass(frozen=True)
class Phase:
    """Every device's steps in one phase of a round, and the dependencies between devices."""

    kind: Literal["handover", "training"]
    plan: Plan
    steps_by_device: Mapping[int, StepList]
    waits: Mapping[Position, Sequence[Position]]
    """The steps that also wait for steps of other devices."""
    overlaps: bool = False
    """Whether a device's steps may overlap. If not, each waits for the one before it."""
    switch_s: Mapping[int, float] = field(default_factory=dict)
    """Seconds by which a change of edge delays each device's start."""


class Exchange(NamedTuple):
    """One transfer of model weights from an edge to a neighbour."""

    source: int
    target: int
    bytes: int


def micro_sizes(batch_size: int, count: int) -> list[int]:
    """Micro-batch sizes, as even as possible and none empty: 8 in 3 gives 3, 3 and 2."""
    size, larger = divmod(batch_size, count := min(count, batch_size))
    return [size + (index < larger) for index in range(count)]


def pipelined(passes: Sequence[StepList], *, full_duplex: bool) -> StepList:
    """Interleave the micro-batches' steps into one step list.

    Consecutive steps on one resource form a group. All micro-batches go through one group before
    the next, and each resource executes its steps in list order.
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
