"""Going through a chain of steps. A device and its edge both run this, each doing its own half.

A computation is timed by the node that does it, and a transfer by the node that receives it. The
edge's measurements ride on its frames, so the device ends up with them all.

Where nobody sleeps, steps go in the chain's order, and the timeline overlaps them afterwards. On
the realtime clock, computing, sending and receiving go side by side.

Steps that are off the clock can only open or close a chain. On the realtime clock the two ends meet
after the opening ones, with their links set to the round's rates, and the stopwatch starts there.
"""

import asyncio
import math
import time
from collections import defaultdict
from collections.abc import Sequence
from contextlib import nullcontext
from typing import Literal, Protocol

from splitcore.learning.stage import Tensors
from splitcore.runtime.interrupt import all_or_none
from splitcore.runtime.process import BRIEF_S, compute
from splitcore.seeds import model_seed
from splitcore.wire.framing import FrameStream
from splitcore.wire.shaping import Pacer, Shaper, TracePacer, Unshaped, sleep_until
from splitcore.wire.tensors import send_tensors
from splitcore.wire.v1.steps_pb2 import DeviceSteps, Measurement, Step
from splitcore.wire.v1.tensors_pb2 import Header
from splitcore.worker.node import Node
from splitcore.worker.transfer import receive_transfer
from splitcore.world.links import LinkDynamics


class StepExecutor(Protocol):
    """What the steps mean at one end of the link."""

    async def prepare(self, step: Step) -> None:
        """Wait, off the step's own time, for whatever it needs from other devices."""

    def compute(self, step: Step, tensors: Tensors) -> tuple[Tensors, float | None]:
        """Turn what last arrived into what is sent next, and the loss if this step finds it."""

    def weights_to_send(self, blocks: Sequence[int]) -> Tensors: ...

    def weights_arrived(self, weights: Tensors) -> None: ...


class Runner:
    def __init__(
        self,
        node: Node,
        role: Literal["device", "edge"],
        side: StepExecutor,
        step_list: DeviceSteps,
    ) -> None:
        self.measurements: list[Measurement] = []
        self.elapsed_s: float | None = None
        self.on_last_frame = False
        """The other end may have it, and be done, before this end hears that it has gone."""
        self._node, self._role, self._side = node, role, side
        self._native = step_list.native and role == "device"
        self._measures = node.measures and not self._native
        self._sends, self._receives = ("up", "down") if role == "device" else ("down", "up")
        self._step_list, self._steps = step_list, list(step_list.steps)
        sent, received = (
            step_list.link_dynamics.get(self._sends),
            step_list.link_dynamics.get(self._receives),
        )
        self._dynamics = (
            LinkDynamics(0, node.traces.get(sent.trace), sent.at_s) if sent else LinkDynamics(0)
        )
        self._delay_s = received.delay_s if received else 0.0
        self._started = 0.0
        self._scale = step_list.time_scale
        self._in_hand: dict[int, Tensors] = {}
        """By micro-batch."""
        self._done: defaultdict[int, asyncio.Event] = defaultdict(asyncio.Event)
        self._usable_at: dict[int, float] = {}
        """When what came in a step has spent the link's delay."""

    async def run(
        self, link: FrameStream, shaper: Shaper | None, deadline_s: float = math.inf
    ) -> None:
        """Raises TimeoutError at the deadline, on the realtime clock."""
        self._link, self._shaper = link, shaper if self._scale else None
        if self._step_list.native:  # which limits nothing, but lets the receiver time each frame
            self._shaper = Unshaped()
        charged = [i for i, step in enumerate(self._steps) if step.rate < math.inf]
        first, last = (charged[0], charged[-1] + 1) if charged else (0, 0)
        if self._node.scheme.takes_turns:  # the wait for one's turn is on the clock, if nothing is
            first, last = 0, len(self._steps)
        await self._go(range(first))
        if self._scale:
            await self._go_by_stopwatch(range(first, last), deadline_s)
        else:
            await self._go(range(first, last))
        await self._go(range(last, len(self._steps)))

    async def _go_by_stopwatch(self, indices: range, deadline_s: float) -> None:
        sent = (self._steps[i] for i in indices if self._steps[i].resource == self._sends)
        if step := next(sent, None):
            await self._shape(step)
        if self._role == "device":
            await self._link.send(Header())
            await self._link.receive_header()
        else:
            await self._link.receive_header()
            await self._link.send(Header())
        self._started = started = time.monotonic()
        try:
            async with asyncio.timeout(deadline_s * self._scale if deadline_s < math.inf else None):
                await sleep_until(started + self._step_list.switch_s * self._scale)
                await self._go(indices)
        finally:
            self.elapsed_s = (time.monotonic() - started) / self._scale

    async def _go(self, indices: range) -> None:
        if not indices:
            return
        own = self._role, self._sends, self._receives
        if self._scale and any(step.resource_after for step in self._steps):
            await all_or_none(self._side_by_side(indices, resource, own) for resource in own)
        else:
            for index in indices:
                if self._steps[index].resource in own:
                    await self._take(index)
        await sleep_until(self._usable_at.get(indices[-1], 0))
        if self._steps[indices[-1]].resource in ("up", "edge"):
            # Only the edge knows when that ended.
            self.on_last_frame = indices[-1] == len(self._steps) - 1
            await (self._receive_header() if self._role == "device" else self._send_frame({}, None))

    async def _side_by_side(self, indices: range, resource: str, own: Sequence[str]) -> None:
        for index in indices:
            if (step := self._steps[index]).resource != resource:
                continue
            for back in (
                (step.depends_on, step.resource_after) if resource != self._receives else ()
            ):
                if back and index - back in indices and self._steps[index - back].resource in own:
                    await self._done[index - back].wait()
            await self._take(index)
            self._done[index].set()

    async def _take(self, index: int) -> None:
        step = self._steps[index]
        if step.resource == self._receives:
            return await self._receive(index, step)
        await sleep_until(self._usable_at.get(index - step.depends_on, 0))
        await self._side.prepare(step)
        return await (self._compute if step.resource == self._role else self._send)(index, step)

    async def _compute(self, index: int, step: Step) -> None:
        """A step is recorded as it was due. If the host is late with it, that shows as lag."""
        started, host = time.monotonic(), self._node.host_speed
        brief = not self._scale and step.work_or_bytes < BRIEF_S * host.flops_per_s
        given = self._in_hand.pop(step.micro_batch, {})
        (made, loss), cpu_s = await compute(self._timed, index, given, brief=brief)
        self._in_hand[step.micro_batch] = made
        speed = host.flops_per_s
        due_s = (cpu_s * speed if self._measures else step.work_or_bytes) / step.rate
        if self._native and step.rate < math.inf:
            due_s = time.monotonic() - started
        elif self._scale:
            await sleep_until(started + due_s * self._scale)
        self.measurements.append(
            Measurement(
                step=index,
                duration_s=due_s,
                due_s=due_s,
                cpu_s=cpu_s,
                loss=loss,
                host_flops_per_s=speed,
            )
        )

    def _timed(self, index: int, given: Tensors) -> tuple[tuple[Tensors, float | None], float]:
        node, step_list, step = self._node, self._step_list, self._steps[index]
        stopwatch = node.processor.stopwatch
        if self._measures:
            node.host_speed.before_step()
        if step.action == "encode":
            node.processor.seed(
                model_seed(node.scenario.seed, step_list.device, step_list.round, ~index)
            )
        work = self._code if step.tensor_kind and not step.blocks else self._side.compute
        stopwatch.take()
        # A stage starts the stopwatch itself, around what a plain loop would compute too.
        with (
            node.files.wrap_user_errors(step.name),
            stopwatch if step.tensor_kind else nullcontext(),
        ):
            result = work(step, given)
        cpu_s = stopwatch.take()
        if self._measures:
            node.host_speed.after_step(cpu_s)
        return result, cpu_s

    def _code(self, step: Step, given: Tensors) -> tuple[Tensors, float | None]:
        codec_set = self._node.codec_set
        return (codec_set.encode if step.action == "encode" else codec_set.decode)(
            step.tensor_kind, given
        ), None

    async def _send(self, index: int, step: Step) -> None:
        await self._shape(step)
        tensors = self._in_hand.pop(step.micro_batch, {})
        tensors = self._side.weights_to_send(step.blocks) if step.blocks else tensors
        self.on_last_frame = all(later.resource == "device" for later in self._steps[index + 1 :])
        await self._send_frame(tensors, self._carrier(step))

    async def _shape(self, step: Step) -> None:
        if self._shaper is not None and self._scale:
            await self._shaper.set_rate(
                math.inf if self._dynamics.trace else step.rate / self._scale
            )

    def _carrier(self, step: Step) -> Pacer | None:
        """A trace changes its rate faster than the kernel could be told, so it is paced here."""
        dynamics, scale = self._dynamics, self._scale
        if self._shaper is None or step.rate == math.inf or dynamics.trace is None:
            return self._shaper
        return TracePacer(
            lambda size, since: (
                scale * dynamics.seconds((since - self._started) / scale, size / step.rate)
            )
        )

    async def _send_frame(self, tensors: Tensors, shaper: Pacer | None) -> None:
        header = Header()
        if self._role == "edge":
            header.measurements.extend(self.measurements)
            self.measurements.clear()
        await send_tensors(self._link, tensors, header, shaper)

    async def _receive_header(self) -> Header:
        header = await self._link.receive_header()
        self.measurements.extend(header.measurements)
        return header

    async def _receive(self, index: int, step: Step) -> None:
        header = await self._receive_header()
        tensors, measured, self._usable_at[index] = await receive_transfer(
            self._link,
            header,
            self._node.processor,
            bytes_per_s=step.rate,
            delay_s=self._delay_s,
            time_scale=self._scale,
            native=self._step_list.native,
        )
        measured.step = index
        self.measurements.append(measured)
        if step.blocks:
            self._side.weights_arrived(tensors)
        else:
            self._in_hand[step.micro_batch] = tensors
