"""The steps that each scheme asks of a device and its edge, at any cuts."""

import functools
from collections.abc import Iterable, Mapping, Sequence

from splitcore.profile import Coding, Corrections, Profile, Term
from splitcore.scenario import Scenario
from splitcore.schemes import SCHEMES, Blocks, Cuts, parts
from splitcore.steps import (
    Chain,
    Exchange,
    Phase,
    Plan,
    Position,
    Resource,
    Step,
    micro_sizes,
    pipelined,
)

_PORTION_BYTES = 4
"""With a micro-batch's labels goes its part in the batch's loss."""


def exchange_s(scenario: Scenario, size: int) -> float:
    """How long so many bytes take from one edge to another."""
    edges = scenario.edges
    return scenario.emulation.charge_weights * (size * 8 / edges.link + edges.delay * bool(size))


class Script:
    """Writes the phases of one run's rounds."""

    def __init__(
        self,
        scenario: Scenario,
        profile: Profile,
        batch_sizes: Sequence[int],
        codings: Mapping[str, Coding] | None = None,
        corrections: Corrections | None = None,
    ) -> None:
        """`codings` has the legs that are not lossless. `corrections` make it a belief."""
        self.scenario, self.profile, self.batch_sizes = scenario, profile, batch_sizes
        self.scheme = SCHEMES[scenario.scheme]
        self.codings, self.corrections = codings or {}, corrections or {}
        self.overlaps = scenario.train.micro_batches > 1 and any(self.scheme.cut_counts)
        self._charged = scenario.emulation.charge_weights
        self.decodes_updates = (
            "updates" in self.codings and self._charged and not self.scheme.private_parts
        )
        """Then even a device that does not split needs a share of its edge."""
        self._state_slots = 0 if self.scheme.averages else len(scenario.train.state_slots)
        self.weight_bytes = functools.lru_cache(4096)(self._weight_bytes)
        self.chain = functools.lru_cache(4096)(self._chain)
        self.flops = functools.lru_cache(2**16)(self._flops)

    def corrected(self, corrections: Corrections) -> Script:
        return Script(self.scenario, self.profile, self.batch_sizes, self.codings, corrections)

    def legal_cuts(self) -> list[Cuts]:
        privacy = self.scenario.privacy
        return self.profile.legal_cuts(self.scheme, privacy.least_head, privacy.least_tail)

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

    def training(self, plan: Plan, placed: Plan) -> Phase:
        chains = {d: self.chain(plan[d].cuts, self.batch_sizes[d]) for d in plan}
        waits: dict[Position, list[Position]] = {}
        if self.scheme.takes_turns:
            waits = _turns(plan, chains)
        elif self.scheme.shared_body and self.scenario.train.local_steps > 1:
            waits = _lockstep(plan, chains)
        switch_s = {}
        if seconds := self.scenario.edges.switch:
            switch_s = {d: seconds for d, a in plan.items() if placed.get(d, a).edge != a.edge}
        return Phase("training", plan, chains, waits, self.overlaps, switch_s)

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

    def local_step(self, cuts: Cuts, batch_size: int) -> Chain:
        """One batch, forward and backward."""
        sizes = micro_sizes(batch_size, self.scenario.train.micro_batches if cuts else 1)
        passes = {size: self._pass(cuts, size, whole=len(sizes) == 1) for size in set(sizes)}
        full_duplex = self.scenario.world.duplex == "full"
        return pipelined([passes[size] for size in sizes], full_duplex=full_duplex)

    def work(self, name: str, blocks: Blocks, leg: str) -> dict[Term, float]:
        """The FLOPs by the profile for each unit of a computation, term by term."""
        if leg:
            return {(name, leg): getattr(self.codings[leg], f"{name}_flops")}
        ways = [way for way in ("forward", "backward") if name.endswith(way)]
        return {
            (way, block): getattr(self.profile.blocks[block - 1], f"{way}_flops")
            for way in ways or ("forward", "backward")
            for block in blocks
        }

    def profiled(self) -> Corrections:
        """Every kind of work, corrected by the profile's own timings where it has them."""
        blocks = self.profile.blocks
        costs = {
            (way, number): (getattr(block, f"{way}_flops"), getattr(block, f"{way}_s") or 0.0)
            for number, block in enumerate(blocks, 1)
            for way in ("forward", "backward")
        }
        flops, seconds = map(sum, zip(*costs.values(), strict=True))
        pace = (self.profile.micro_batch_cost or 1) * flops / (seconds or 1)
        found: dict[Term, float] = {
            t: s * pace / f if f and s else 1 for t, (f, s) in costs.items()
        }
        return found | {(way, leg): 1.0 for way in ("encode", "decode") for leg in self.codings}

    def _flops(self, name: str, blocks: Blocks, leg: str) -> float:
        terms = self.work(name, blocks, leg).items()
        return sum(flops * self.corrections.get(term, 1.0) for term, flops in terms)

    def _chain(self, cuts: Cuts, batch_size: int) -> Chain:
        one, count = self.local_step(cuts, batch_size), self.scenario.train.local_steps
        steps = [*one, *(s._replace(local_step=k) for k in range(1, count) for s in one)]
        if self.scheme.private_parts:
            return steps
        head, _, tail = self.parts(cuts)
        return [
            self._weights("fetch_weights", "down", head + tail),
            *steps,
            *self._push(head + tail),
        ]

    def _pass(self, cuts: Cuts, samples: int, *, whole: bool) -> Chain:
        head, body, tail = self.parts(cuts)

        def compute(name: str, resource: Resource, blocks: Blocks) -> Step:
            return Step(name, resource, samples * self.flops(name, blocks, ""), blocks, samples)

        def cross(name: str, way: Resource, cut: int, beside: float = 0) -> Chain:
            block, leg = self.profile.blocks[cut - 1], name.partition("_")[2]
            size = block.gradient_bytes if leg == "gradients" else block.output_bytes
            transfer = Step(name, way, samples * size + beside)
            return self._coded(transfer, leg, samples * (block.gradient_bytes or size))

        if not cuts:
            return [compute("whole_model", "device", head)]
        if tail:
            labels = 0.0
            beyond_the_head = [
                compute("body_forward", "edge", body),
                *cross("return_activations", "down", cuts[1]),
                compute("tail", "device", tail),
                *cross("send_gradients", "up", cuts[1]),
                compute("body_backward", "edge", body),
            ]
        else:
            labels = samples * self.profile.label_bytes + (0 if whole else _PORTION_BYTES)
            beyond_the_head = [compute("body_and_loss", "edge", body)]
        return [
            compute("head_forward", "device", head),
            *cross("send_activations", "up", cuts[0], labels),
            *beyond_the_head,
            *cross("return_gradients", "down", cuts[0]),
            compute("head_backward", "device", head),
        ]

    def _push(self, blocks: Blocks) -> Chain:
        trainable = sum(self.profile.blocks[block - 1].trainable_bytes for block in blocks)
        return self._coded(self._weights("push_weights", "up", blocks), "updates", trainable)

    def _coded(self, transfer: Step, leg: str, float_bytes: float) -> Chain:
        """The transfer between the steps that encode and decode so many of its bytes."""
        if leg not in self.codings or not float_bytes:
            return [transfer]
        values = float_bytes / self.profile.value_bytes
        size = transfer.amount - float_bytes + values * self.codings[leg].bytes_per_value

        def code(name: str, resource: Resource) -> Step:
            flops = values * self.flops(name, (), leg)
            return Step(name, resource, flops, transfer.blocks, values, leg, transfer.charged)

        up = transfer.resource == "up"
        return [
            code("encode", "device" if up else "edge"),
            transfer._replace(amount=size, blocks=()),
            code("decode", "edge" if up else "device"),
        ]

    def _weights(self, name: str, resource: Resource, blocks: Blocks) -> Step:
        return Step(name, resource, self.weight_bytes(blocks), blocks, charged=self._charged)

    def _weight_bytes(self, blocks: Blocks) -> int:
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
            if step.resource == "edge" and not step.leg:
                turn = plan[device].edge, step.local_step
                first_on_edge.setdefault(turn, {}).setdefault(device, index)
                last_on_edge.setdefault(turn, {})[device] = index
    waits: dict[Position, list[Position]] = {}
    for (edge, local_step), firsts in first_on_edge.items():
        if local_step > 0:
            lasts = list(last_on_edge[edge, local_step - 1].items())
            waits.update((first, lasts) for first in firsts.items())
    return waits
