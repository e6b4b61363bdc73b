"""A round is data: a plan becomes steps, which services execute and clocks time.

A round has up to three phases, and each waits for the one before. In the *handover*, private blocks
change sides because a cut has moved. In *training*, each device goes through a chain of steps with
its edge. In the *exchange*, edges send their cluster's mean to their neighbours.
"""

import functools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import repeat
from typing import Literal, NamedTuple

from splitcore.profile import Profile
from splitcore.scenario import Scenario
from splitcore.schemes import SCHEMES, Blocks, Cuts, parts

Resource = Literal["device", "edge", "up", "down"]


class Assignment(NamedTuple):
    """One device's part in a plan."""

    edge: int
    cuts: Cuts
    share: float | None = None
    """Its fraction of the edge's speed. None takes an even part of what others leave."""
    airtime: float | None = None
    """Its fraction of a shared medium. None is the even part at which its rates are stated."""

    @classmethod
    def each(cls, edge: int, cuts: Cuts, shares: Iterable[float]) -> Iterator["Assignment"]:
        """One for each share. Made one by one, they would cost more than finding the shares."""
        fields = zip(repeat(edge), repeat(cuts), shares, repeat(None))
        return map(tuple.__new__, repeat(cls), fields)


Plan = Mapping[int, Assignment]
"""By device. A device that is left out is idle."""


class Step(NamedTuple):
    name: str
    resource: Resource
    amount: float
    """FLOPs or bytes."""
    blocks: Blocks = ()
    """The blocks computed, or those whose weights are sent."""
    local_step: int = 0
    charged: bool = True


Chain = Sequence[Step]
"""One device's steps. Each waits for the one before it."""

Position = tuple[int, int]
"""A device, and a step's index in its chain."""


@dataclass(frozen=True)
class Phase:
    kind: Literal["handover", "training"]
    plan: Plan
    chains: Mapping[int, Chain]
    waits: Mapping[Position, Sequence[Position]]
    """The steps that also wait for steps of other devices."""


class Exchange(NamedTuple):
    source: int
    target: int
    bytes: int


class Script:
    """Writes the phases of one run's rounds."""

    def __init__(self, scenario: Scenario, profile: Profile, batch_sizes: Sequence[int]) -> None:
        self.profile = profile
        self.scheme = SCHEMES[scenario.scheme]
        self.batch_sizes = batch_sizes
        self._local_steps = scenario.train.local_steps
        self._charged = scenario.emulation.charge_weights
        self._state_slots = 0 if self.scheme.averages else len(scenario.train.state_slots)
        self._bytes = functools.lru_cache(4096)(self._block_bytes)
        self.chain = functools.lru_cache(4096)(self._chain)

    def parts(self, cuts: Cuts) -> tuple[Blocks, Blocks, Blocks]:
        return parts(cuts, len(self.profile.blocks))

    def handover(self, plan: Plan, placed: Plan) -> Phase:
        """Move blocks from where they were last `placed` to where the plan needs them."""
        chains = {
            device: self.moves(placed[device].cuts, assignment.cuts)
            for device, assignment in plan.items()
            if self.scheme.private_parts and device in placed
        }
        return Phase("handover", plan, {d: chain for d, chain in chains.items() if chain}, {})

    def moves(self, old: Cuts, new: Cuts) -> Chain:
        if old == new or not self.scheme.private_parts:
            return ()
        before, after = set(self.parts(old)[1]), set(self.parts(new)[1])
        steps = (
            self._weights("give_blocks", "up", tuple(sorted(after - before))),
            self._weights("take_blocks", "down", tuple(sorted(before - after))),
        )
        return [step for step in steps if step.blocks]

    def training(self, plan: Plan) -> Phase:
        chains = {d: self.chain(plan[d].cuts, self.batch_sizes[d]) for d in plan}
        if self.scheme.takes_turns:
            return Phase("training", plan, chains, _turns(plan, chains))
        lockstep = self.scheme.shared_body and self._local_steps > 1
        return Phase("training", plan, chains, _lockstep(plan, chains) if lockstep else {})

    def exchanges(self, participants: Plan, links: Iterable[tuple[int, int]]) -> list[Exchange]:
        """Each edge sends its neighbours the blocks that it has a new mean of."""
        held: dict[int, set[int]] = {}
        for edge, cuts in {(a.edge, a.cuts) for a in participants.values()}:
            head, body, tail = self.parts(cuts)
            held.setdefault(edge, set()).update(
                body if self.scheme.private_parts else head + body + tail
            )
        sizes = {edge: self._bytes(tuple(held[edge])) for edge in held}
        return [
            Exchange(source, target, sizes[source]) for source, target in links if source in held
        ]

    def _chain(self, cuts: Cuts, batch_size: int) -> Chain:
        one_pass = self._pass(cuts, batch_size)
        steps = [s._replace(local_step=k) for k in range(self._local_steps) for s in one_pass]
        if self.scheme.private_parts:
            return steps
        head, _, tail = self.parts(cuts)
        return [
            self._weights("fetch_weights", "down", head + tail),
            *steps,
            self._weights("push_weights", "up", head + tail),
        ]

    def _pass(self, cuts: Cuts, batch_size: int) -> Chain:
        """One batch, forward and backward."""
        head, body, tail = self.parts(cuts)
        blocks = self.profile.blocks

        def forward(part: Blocks) -> float:
            return batch_size * sum(blocks[block - 1].forward_flops for block in part)

        def backward(part: Blocks) -> float:
            return batch_size * sum(blocks[block - 1].backward_flops for block in part)

        if not cuts:
            return [Step("whole_model", "device", forward(head) + backward(head), head)]
        first, second = blocks[cuts[0] - 1], blocks[cuts[-1] - 1]
        if tail:
            sent_bytes = first.output_bytes
            beyond_the_head = [
                Step("body_forward", "edge", forward(body), body),
                Step("return_activations", "down", batch_size * second.output_bytes),
                Step("tail", "device", forward(tail) + backward(tail), tail),
                Step("send_gradients", "up", batch_size * second.gradient_bytes),
                Step("body_backward", "edge", backward(body), body),
            ]
        else:
            sent_bytes = first.output_bytes + self.profile.label_bytes
            beyond_the_head = [Step("body_and_loss", "edge", forward(body) + backward(body), body)]
        return [
            Step("head_forward", "device", forward(head), head),
            Step("send_activations", "up", batch_size * sent_bytes),
            *beyond_the_head,
            Step("return_gradients", "down", batch_size * first.gradient_bytes),
            Step("head_backward", "device", backward(head), head),
        ]

    def _weights(self, name: str, resource: Resource, blocks: Blocks) -> Step:
        return Step(name, resource, self._bytes(blocks), blocks, 0, self._charged)

    def _block_bytes(self, blocks: Blocks) -> int:
        """Optimizer state that is kept travels with its block."""
        return self.profile.weight_bytes(blocks, self._state_slots)


def _turns(plan: Plan, chains: Mapping[int, Chain]) -> dict[Position, list[Position]]:
    """Each device starts when the one before it on its edge has handed the head back."""
    waits: dict[Position, list[Position]] = {}
    latest: dict[int, Position] = {}
    for device in sorted(plan):
        if (edge := plan[device].edge) in latest:
            waits[device, 0] = [latest[edge]]
        latest[edge] = device, len(chains[device]) - 1
    return waits


def _lockstep(plan: Plan, chains: Mapping[int, Chain]) -> dict[Position, list[Position]]:
    """A shared body steps between local steps, so each pass waits for the cluster's last one."""
    last_on_edge: dict[tuple[int, int], dict[int, int]] = {}
    first_on_edge: dict[tuple[int, int], dict[int, int]] = {}
    for device, chain in chains.items():
        for index, step in enumerate(chain):
            if step.resource == "edge":
                turn = plan[device].edge, step.local_step
                first_on_edge.setdefault(turn, {}).setdefault(device, index)
                last_on_edge.setdefault(turn, {})[device] = index
    waits: dict[Position, list[Position]] = {}
    for (edge, local_step), firsts in first_on_edge.items():
        if local_step > 0:
            lasts = list(last_on_edge[edge, local_step - 1].items())
            waits.update((first, lasts) for first in firsts.items())
    return waits
