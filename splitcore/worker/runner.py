"""Running a step list. A device and its edge both run the same list, each doing its own steps.

A computation is timed by the node that does it, and a transfer by the node that receives it. The
edge sends its measurements in its frames' headers, so the device ends up with all of them.

On the virtual clock (time_scale = 0), steps run in list order, and the timeline overlaps them
afterwards. On the realtime clock, computing, sending and receiving run concurrently.

Steps that are off the clock (rate = inf) come only at the start or the end of a list. On the
realtime clock, after the leading ones, both ends set their link rates, exchange an empty frame, and
start their stopwatches.
"""

import asyncio
import math
import time
from collections import defaultdict
from collections.abc import Sequence
from contextlib import nullcontext
from typing import Literal, Protocol

from splitcore.learning.stage import Tensors
from splitcore.runtime.interrupt import gather_or_cancel
from splitcore.runtime.process import INLINE_S, compute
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
    """What steps do at one end of the link. `DeviceExecutor` and `EdgeSession` implement it."""

    async def prepare(self, step: Step) -> None:
        """Wait for whatever the step needs from other devices. The wait is not part of its time."""

    def compute(self, step: Step, tensors: Tensors) -> tuple[Tensors, float | None]:
        """Compute a step on its input tensors. Returns its outputs, and the loss if it has one."""

    def weights_to_send(self, blocks: Sequence[int]) -> Tensors: ...

    def weights_arrived(self, weights: Tensors) -> None: ...


class Runner:
    """Runs one node's steps of a step list, and collects measurements in emulated seconds."""

    def __init__(
        self,
        node: Node,
        role: Literal["device", "edge"],
        executor: StepExecutor,
        step_list: DeviceSteps,
    ) -> None:
        self.measurements: list[Measurement] = []
        self.elapsed_s: float | None = None
        self.on_last_frame = False
        """Set as the last frame is sent. The peer may finish before this node's send returns."""
        self._node, self._role, self._executor = node, role, executor
        self._native = step_list.native and role == "device"
        self._measures = node.measures and not self._native
        self._sends, self._receives = ("up", "down") if role == "device" else ("down", "up")
        self._step_list, self._steps = step_list, list(step_list.steps)
        sent = step_list.link_dynamics.get(self._sends)
        received = step_list.link_dynamics.get(self._receives)
        self._dynamics = (
            LinkDynamics(0, node.traces.get(sent.trace), sent.at_s) if sent else LinkDynamics(0)
        )
        self._delay_s = received.delay_s if received else 0.0
        self._started = 0.0
        self._time_scale = step_list.time_scale
        self._tensors: dict[int, Tensors] = {}
        """By micro-batch: the output of the last step, which is the input of the next."""
        self._done: defaultdict[int, asyncio.Event] = defaultdict(asyncio.Event)
        self._usable_at: dict[int, float] = {}
        """By step: the `time.monotonic()` at which the link's delay on its transfer is over."""

    async def run(
        self, link: FrameStream, shaper: Shaper | None, deadline_s: float = math.inf
    ) -> None:
        """Raises TimeoutError at the deadline, on the realtime clock."""
        self._link, self._shaper = link, shaper if self._time_scale else None
        if self._step_list.native:  # Unshaped limits nothing, but lets the receiver time frames
            self._shaper = Unshaped()
        charged = [i for i, step in enumerate(self._steps) if step.rate < math.inf]
        first, last = (charged[0], charged[-1] + 1) if charged else (0, 0)
        if self._node.scheme.takes_turns:  # waiting for a turn is timed, even if no step is
            first, last = 0, len(self._steps)
        await self._run_steps(range(first))
        if self._time_scale:
            await self._run_timed(range(first, last), deadline_s)
        else:
            await self._run_steps(range(first, last))
        await self._run_steps(range(last, len(self._steps)))

    async def _run_timed(self, indices: range, deadline_s: float) -> None:
        sent = (self._steps[i] for i in indices if self._steps[i].resource == self._sends)
        if step := next(sent, None):
            await self._set_rate(step)
        if self._role == "device":
            await self._link.send(Header())
            await self._link.receive_header()
        else:
            await self._link.receive_header()
            await self._link.send(Header())
        self._started = started = time.monotonic()
        try:
            async with asyncio.timeout(
                deadline_s * self._time_scale if deadline_s < math.inf else None
            ):
                await sleep_until(started + self._step_list.switch_s * self._time_scale)
                await self._run_steps(indices)
        finally:
            self.elapsed_s = (time.monotonic() - started) / self._time_scale

    async def _run_steps(self, indices: range) -> None:
        if not indices:
            return
        own = self._role, self._sends, self._receives
        if self._time_scale and any(step.resource_after for step in self._steps):
            await gather_or_cancel(self._run_resource(indices, resource, own) for resource in own)
        else:
            for index in indices:
                if self._steps[index].resource in own:
                    await self._run_step(index)
        await sleep_until(self._usable_at.get(indices[-1], 0))
        if self._steps[indices[-1]].resource in ("up", "edge"):
            # Only the edge knows when that step ended, so it tells the device in an empty frame.
            self.on_last_frame = indices[-1] == len(self._steps) - 1
            await (self._receive_header() if self._role == "device" else self._send_frame({}, None))

    async def _run_resource(self, indices: range, resource: str, own: Sequence[str]) -> None:
        """Run one resource's steps in order. Each waits for this node's steps that it depends
        on."""
        for index in indices:
            if (step := self._steps[index]).resource != resource:
                continue
            for offset in (
                (step.depends_on, step.resource_after) if resource != self._receives else ()
            ):
                if (
                    offset
                    and index - offset in indices
                    and self._steps[index - offset].resource in own
                ):
                    await self._done[index - offset].wait()
            await self._run_step(index)
            self._done[index].set()

    async def _run_step(self, index: int) -> None:
        step = self._steps[index]
        if step.resource == self._receives:
            return await self._receive(index, step)
        await sleep_until(self._usable_at.get(index - step.depends_on, 0))
        await self._executor.prepare(step)
        return await (self._compute if step.resource == self._role else self._send)(index, step)

    async def _compute(self, index: int, step: Step) -> None:
        """Record the step with its due time. If the host takes longer, the excess shows as lag."""
        started, host = time.monotonic(), self._node.host_speed
        inline = not self._time_scale and step.work_or_bytes < INLINE_S * host.flops_per_s
        inputs = self._tensors.pop(step.micro_batch, {})
        (outputs, loss), cpu_s = await compute(self._compute_timed, index, inputs, inline=inline)
        self._tensors[step.micro_batch] = outputs
        speed = host.flops_per_s
        due_s = (cpu_s * speed if self._measures else step.work_or_bytes) / step.rate
        if self._native and step.rate < math.inf:
            due_s = time.monotonic() - started
        elif self._time_scale:
            await sleep_until(started + due_s * self._time_scale)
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

    def _compute_timed(
        self, index: int, inputs: Tensors
    ) -> tuple[tuple[Tensors, float | None], float]:
        """Returns the step's result and its CPU seconds."""
        node, step_list, step = self._node, self._step_list, self._steps[index]
        stopwatch = node.processor.stopwatch
        if self._measures:
            node.host_speed.before_step()
        if step.action == "encode":
            node.processor.seed(
                model_seed(node.scenario.seed, step_list.device, step_list.round, ~index)
            )
        work = self._apply_codec if step.tensor_kind and not step.blocks else self._executor.compute
        stopwatch.take()
        # A Stage starts the stopwatch itself, around only what a plain PyTorch loop would compute.
        with (
            node.files.wrap_user_errors(step.name),
            stopwatch if step.tensor_kind else nullcontext(),
        ):
            result = work(step, inputs)
        cpu_s = stopwatch.take()
        if self._measures:
            node.host_speed.after_step(cpu_s)
        return result, cpu_s

    def _apply_codec(self, step: Step, inputs: Tensors) -> tuple[Tensors, float | None]:
        codecs = self._node.codec_set
        apply = codecs.encode if step.action == "encode" else codecs.decode
        return apply(step.tensor_kind, inputs), None

    async def _send(self, index: int, step: Step) -> None:
        await self._set_rate(step)
        tensors = self._tensors.pop(step.micro_batch, {})
        tensors = self._executor.weights_to_send(step.blocks) if step.blocks else tensors
        self.on_last_frame = all(later.resource == "device" for later in self._steps[index + 1 :])
        await self._send_frame(tensors, self._pacer(step))

    async def _set_rate(self, step: Step) -> None:
        if self._shaper is not None and self._time_scale:
            await self._shaper.set_rate(
                math.inf if self._dynamics.trace else step.rate / self._time_scale
            )

    def _pacer(self, step: Step) -> Pacer | None:
        """A traced link is paced in the process: its rate changes faster than `tc` can set it."""
        dynamics, scale = self._dynamics, self._time_scale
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
            time_scale=self._time_scale,
            native=self._step_list.native,
        )
        measured.step = index
        self.measurements.append(measured)
        if step.blocks:
            self._executor.weights_arrived(tensors)
        else:
            self._tensors[step.micro_batch] = tensors
