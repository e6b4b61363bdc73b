"""Builds the step lists of each scheme, for any cuts."""

import functools
from collections.abc import Iterable, Mapping, Sequence
from typing import Literal, NamedTuple

import numpy as np

from splitcore.arrays import Floats
from splitcore.config.hardware import Hardware
from splitcore.config.scenario import Scenario
from splitcore.schedule.cost_model import CostModel, Operation
from splitcore.schedule.memory import MemoryModel, edge_bytes
from splitcore.schedule.profile import CodecCost, Profile
from splitcore.schedule.schemes import SCHEMES, Blocks, Cuts, parts
from splitcore.schedule.steps import (
    Action,
    Exchange,
    Phase,
    Plan,
    Position,
    Resource,
    StageName,
    Step,
    StepList,
    micro_sizes,
    pipelined,
)

_LOSS_FRACTION_BYTES = 4
"""The size of a micro-batch's fraction of the batch's loss, sent with its labels."""

_OPERATIONS: Mapping[Action, tuple[Operation, ...]] = {
    "forward": ("forward",),
    "backward": ("backward",),
    "forward_backward": ("forward", "backward"),
}
_COMPUTATION_NAMES: Mapping[tuple[StageName, Action], str] = {
    ("head", "forward"): "head_forward",
    ("body", "forward"): "body_forward",
    ("tail", "forward_backward"): "tail",
    ("body", "backward"): "body_backward",
    ("head", "backward"): "head_backward",
    ("body", "forward_backward"): "body_and_loss",
    ("model", "forward_backward"): "whole_model",
}


class DeviceKind(NamedTuple):
    """Devices of one kind have the same steps at the same cuts."""

    batch_size: int
    hardware: Hardware | None = None


class StageMemory(NamedTuple):
    """Peak memory on the device and on the edge, for one device's cuts."""

    device_bytes: float
    edge_bytes: float
    """Excludes the memory that the edge's devices share."""


class _MicroBatch(NamedTuple):
    """A micro-batch, and its place in the batch."""

    samples: int
    first: bool
    last: bool


def exchange_s(scenario: Scenario, size: int) -> float:
    """Seconds to send `size` bytes from one edge to another."""
    edges = scenario.edges
    return scenario.emulation.charge_weights * (size * 8 / edges.link + edges.delay * bool(size))


class ScheduleBuilder:
    """Turns a plan into the phases and steps of a round."""

    def __init__(
        self,
        scenario: Scenario,
        profile: Profile,
        batch_sizes: Sequence[int],
        codec_costs: Mapping[str, CodecCost] | None = None,
    ) -> None:
        """`codec_costs` has the codec costs of the tensor kinds with a lossy codec."""
        self.scenario, self.profile, self.codec_costs = scenario, profile, codec_costs or {}
        self.scheme = SCHEMES[scenario.scheme]
        self.kinds = [
            DeviceKind(size, group.hardware)
            for size, group in zip(batch_sizes, scenario.device_groups(), strict=True)
        ]
        """By device."""
        self._costs = {
            hardware: CostModel(scenario, profile, self.codec_costs, hardware)
            for hardware in {each.hardware for each in scenario.computers}
        }
        self._memory = MemoryModel(scenario, profile)
        self.overlaps = scenario.train.micro_batches > 1 and any(self.scheme.cut_counts)
        self._charged = scenario.emulation.charge_weights
        self.decodes_updates = (
            "updates" in self.codec_costs and self._charged and not self.scheme.private_parts
        )
        """If true, even a device that does not split needs a share of its edge."""
        self._state_slots = 0 if self.scheme.averages else len(scenario.train.state_slots)
        self.weight_bytes = functools.lru_cache(4096)(self._weight_bytes)
        self.step_list = functools.lru_cache(4096)(self._step_list)
        self.local_step = functools.lru_cache(64)(self._local_step)
        self.memory = functools.lru_cache(4096)(self._stage_memory)

    def legal_cuts(self) -> list[Cuts]:
        privacy = self.scenario.privacy
        return self.profile.legal_cuts(self.scheme, privacy.least_head, privacy.least_tail)

    def parts(self, cuts: Cuts) -> tuple[Blocks, Blocks, Blocks]:
        return parts(cuts, len(self.profile.blocks))

    def block_migration(self, plan: Plan, placed: Plan) -> Phase:
        """The block migration phase, from the `placed` cuts to the plan's."""
        steps_by_device = {
            device: self.moves(placed[device].cuts, assignment.cuts)
            for device, assignment in plan.items()
            if self.scheme.private_parts and device in placed
        }
        return Phase(
            "handover",
            plan,
            {d: step_list for d, step_list in steps_by_device.items() if step_list},
            {},
        )

    def moves(self, old: Cuts, new: Cuts) -> StepList:
        if old == new or not self.scheme.private_parts:
            return ()
        before, after = set(self.parts(old)[1]), set(self.parts(new)[1])
        steps = (
            self._weights("give_blocks", "up", tuple(sorted(after - before))),
            self._weights("take_blocks", "down", tuple(sorted(before - after))),
        )
        return [step for step in steps if step.blocks]

    def training(self, plan: Plan, placed: Plan) -> Phase:
        steps_by_device = {d: self.step_list(plan[d].cuts, self.kinds[d]) for d in plan}
        waits: dict[Position, list[Position]] = {}
        if self.scheme.takes_turns:
            waits = _sequential_waits(plan, steps_by_device)
        elif self.scheme.shared_body and self.scenario.train.local_steps > 1:
            waits = _shared_body_waits(plan, steps_by_device)
        switch_s = {}
        if seconds := self.scenario.edges.switch:
            switch_s = {d: seconds for d, a in plan.items() if placed.get(d, a).edge != a.edge}
        return Phase("training", plan, steps_by_device, waits, self.overlaps, switch_s)

    def exchanges(self, participants: Plan, links: Iterable[tuple[int, int]]) -> list[Exchange]:
        """Each edge sends its neighbours the blocks that it has a new mean of."""
        held: dict[int, set[int]] = {}
        for edge, cuts in {(a.edge, a.cuts) for a in participants.values()}:
            held.setdefault(edge, set()).update(self.exchanged_blocks(cuts))
        sizes = {edge: self.weight_bytes(tuple(held[edge])) for edge in held}
        return [
            Exchange(source, target, sizes[source]) for source, target in links if source in held
        ]

    def exchanged_blocks(self, cuts: Cuts) -> Blocks:
        head, body, tail = self.parts(cuts)
        return body if self.scheme.private_parts else head + body + tail

    def edge_memory_bytes(self, cluster: Plan) -> float:
        """The peak memory of an edge with these devices."""
        own = [self.memory(a.cuts, self.kinds[d]).edge_bytes for d, a in cluster.items()]
        shared = [self.shared_bytes(cuts) for cuts in {each.cuts for each in cluster.values()}]
        return edge_bytes(np.array(own), np.array(shared), takes_turns=self.scheme.takes_turns)

    def shared_bytes(self, cuts: Cuts) -> Floats:
        """Memory that an edge holds once for all devices with these cuts. Shape (blocks,)."""
        return self._memory.shared_bytes(self.parts(cuts)[1])

    def _stage_memory(self, cuts: Cuts, kind: DeviceKind) -> StageMemory:
        steps = self.local_step(cuts, kind)
        on_device, on_edge = (self._memory.stage_bytes(steps, node) for node in ("device", "edge"))
        return StageMemory(on_device, on_edge - self.shared_bytes(cuts).sum())

    def _local_step(self, cuts: Cuts, kind: DeviceKind) -> StepList:
        """One batch, forward and backward."""
        sizes = micro_sizes(kind.batch_size, self.scenario.train.micro_batches if cuts else 1)
        micro_batches = [
            _MicroBatch(size, i == 0, i == len(sizes) - 1) for i, size in enumerate(sizes)
        ]
        passes = {
            micro_batch: self._pass(cuts, kind, micro_batch) for micro_batch in set(micro_batches)
        }
        full_duplex = self.scenario.world.duplex == "full"
        return pipelined(
            [passes[micro_batch] for micro_batch in micro_batches], full_duplex=full_duplex
        )

    def _step_list(self, cuts: Cuts, kind: DeviceKind) -> StepList:
        one, count = self.local_step(cuts, kind), self.scenario.train.local_steps
        steps = [*one, *(s._replace(local_step=k) for k in range(1, count) for s in one)]
        if self.scheme.private_parts:
            return steps
        head, _, tail = self.parts(cuts)
        trainable = sum(self.profile.blocks[block - 1].trainable_bytes for block in head + tail)
        push = self._weights("push_weights", "up", head + tail)
        return [
            self._weights("fetch_weights", "down", head + tail),
            *steps,
            *self._with_codec(push, kind, "updates", trainable, head + tail, 0),
        ]

    def _pass(self, cuts: Cuts, kind: DeviceKind, micro_batch: _MicroBatch) -> StepList:
        (head, body, tail), samples = self.parts(cuts), micro_batch.samples

        def compute(stage: StageName, action: Action, blocks: Blocks, updated: Blocks = ()) -> Step:
            node: Resource = "edge" if stage == "body" else "device"
            operations = _OPERATIONS[action]
            costs = self._costs_of(node, kind)
            if "backward" in operations and not micro_batch.first:
                operations += ("accumulate",)
            work = costs.work(operations, blocks, samples)
            work += costs.work(("update",), updated, 0) if micro_batch.last and updated else 0
            flops = samples * costs.flops(operations, blocks)
            name = _COMPUTATION_NAMES[stage, action]
            return Step(name, node, work, blocks, samples, flops=flops, action=action, stage=stage)

        def transfer_steps(
            tensor_kind: str, direction: Resource, cut: int, extra_bytes: float = 0
        ) -> StepList:
            block = self.profile.blocks[cut - 1]
            name = f"{'send' if direction == 'up' else 'return'}_{tensor_kind}"
            size = block.gradient_bytes if tensor_kind == "gradients" else block.output_bytes
            transfer = Step(name, direction, samples * size + extra_bytes)
            float_bytes = samples * (block.gradient_bytes or size)
            return self._with_codec(transfer, kind, tensor_kind, float_bytes, (cut,), samples)

        if not cuts:
            return [compute("model", "forward_backward", head, updated=head)]
        own_body = () if self.scheme.shared_body else body  # a shared body's update is free
        if tail:
            labels = 0.0
            beyond_the_head = [
                compute("body", "forward", body),
                *transfer_steps("activations", "down", cuts[1]),
                compute("tail", "forward_backward", tail),
                *transfer_steps("gradients", "up", cuts[1]),
                compute("body", "backward", body, updated=own_body),
            ]
        else:
            whole = micro_batch.first and micro_batch.last
            labels = samples * self.profile.label_bytes + (0 if whole else _LOSS_FRACTION_BYTES)
            beyond_the_head = [compute("body", "forward_backward", body, updated=own_body)]
        return [
            compute("head", "forward", head),
            *transfer_steps("activations", "up", cuts[0], labels),
            *beyond_the_head,
            *transfer_steps("gradients", "down", cuts[0]),
            compute("head", "backward", head, updated=head + tail),
        ]

    def _with_codec(
        self,
        transfer: Step,
        kind: DeviceKind,
        tensor_kind: str,
        float_bytes: float,
        blocks: Blocks,
        samples: int,
    ) -> StepList:
        """Add encode and decode steps around a transfer, and compress `float_bytes` of it.

        These bytes are the updates of `blocks`, or one block's output for `samples` samples.
        """
        if tensor_kind not in self.codec_costs or not float_bytes:
            return [transfer]
        values = float_bytes / self.profile.value_bytes
        size = (
            transfer.work_or_bytes
            - float_bytes
            + values * self.codec_costs[tensor_kind].bytes_per_value
        )

        def code(name: Literal["encode", "decode"], node: Resource) -> Step:
            cost = self.codec_costs[tensor_kind]
            flops = values * (cost.encode_flops if name == "encode" else cost.decode_flops)
            work = self._costs_of(node, kind).coding_work(name, tensor_kind, blocks, samples, flops)
            return Step(
                name,
                node,
                work,
                transfer.blocks,
                values,
                tensor_kind,
                transfer.charged,
                flops=flops,
                action=name,
            )

        up = transfer.resource == "up"
        return [
            code("encode", "device" if up else "edge"),
            transfer._replace(work_or_bytes=size, blocks=()),
            code("decode", "edge" if up else "device"),
        ]

    def _costs_of(self, node: Resource, kind: DeviceKind) -> CostModel:
        return self._costs[kind.hardware if node == "device" else self.scenario.edges.hardware]

    def _weights(self, name: str, resource: Resource, blocks: Blocks) -> Step:
        return Step(name, resource, self.weight_bytes(blocks), blocks, charged=self._charged)

    def _weight_bytes(self, blocks: Blocks) -> int:
        """Bytes of these blocks' weights, plus their optimizer state under sl, psl and u-psl."""
        return self.profile.weight_bytes(blocks, self._state_slots)


def _sequential_waits(
    plan: Plan, steps_by_device: Mapping[int, StepList]
) -> dict[Position, list[Position]]:
    """Each device starts when the one before it on its edge has handed the head back."""
    waits: dict[Position, list[Position]] = {}
    latest: dict[int, Position] = {}
    for device in sorted(plan):
        if (edge := plan[device].edge) in latest:
            waits[device, 0] = [latest[edge]]
        latest[edge] = device, len(steps_by_device[device]) - 1
    return waits


def _shared_body_waits(
    plan: Plan, steps_by_device: Mapping[int, StepList]
) -> dict[Position, list[Position]]:
    """A shared body is updated between local steps, so each waits for the whole cluster."""
    last_on_edge: dict[tuple[int, int], dict[int, int]] = {}
    first_on_edge: dict[tuple[int, int], dict[int, int]] = {}
    for device, step_list in steps_by_device.items():
        for index, step in enumerate(step_list):
            if step.resource == "edge" and not step.tensor_kind:
                turn = plan[device].edge, step.local_step
                first_on_edge.setdefault(turn, {}).setdefault(device, index)
                last_on_edge.setdefault(turn, {})[device] = index
    waits: dict[Position, list[Position]] = {}
    for (edge, local_step), firsts in first_on_edge.items():
        if local_step > 0:
            lasts = list(last_on_edge[edge, local_step - 1].items())
            waits.update((first, lasts) for first in firsts.items())
    return waits
