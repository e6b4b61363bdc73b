"""Going through a chain of steps. A device and its edge both run this, each doing its own half.

A computation is timed by the node that does it, and a transfer by the node that receives it. The
edge's measurements ride on its frames, so the device ends up with them all.

Steps that are off the clock can only open or close a chain. On the realtime clock the two ends meet
after the opening ones, with their links set to the round's rates, and the stopwatch starts there.
"""

import asyncio
import math
import time
from collections.abc import Sequence
from typing import Literal, Protocol

from splitcore.courses import Course
from splitcore.learning.part import Tensors
from splitcore.process import BRIEF_S, compute
from splitcore.wire.link import Link
from splitcore.wire.shaping import Carrier, Delayed, Held, Shaper, sleep_until
from splitcore.wire.tensors import receive_tensors, send_tensors
from splitcore.wire.v1.steps_pb2 import Chain, Measurement, Step, Timing
from splitcore.wire.v1.tensors_pb2 import Header
from splitcore.worker.node import Node


class Side(Protocol):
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
        side: Side,
        chain: Chain,
        timing: Timing,
    ) -> None:
        self.measurements: list[Measurement] = []
        self.elapsed_s: float | None = None
        self.on_last_frame = False
        """The other end may have it, and be done, before this end hears that it has gone."""
        self._node, self._role, self._side, self._timing = node, role, side, timing
        self._sends, self._receives = ("up", "down") if role == "device" else ("down", "up")
        self._steps = list(chain.steps)
        sent = chain.courses.get(self._sends)
        self._course = (
            Course(sent.delay_s, node.traces.get(sent.trace), sent.at_s) if sent else Course(0)
        )
        self._started = 0.0
        self._last_transfer = max(
            i for i, s in enumerate(self._steps) if s.resource in ("up", "down")
        )
        self._scale = timing.time_scale
        self._in_hand: Tensors = {}

    async def run(self, link: Link, shaper: Shaper | None, deadline_s: float = math.inf) -> None:
        """Raises TimeoutError at the deadline, on the realtime clock."""
        self._link, self._shaper = link, shaper if self._scale else None
        charged = [i for i, step in enumerate(self._steps) if step.pace < math.inf]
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
                await self._go(indices)
        finally:
            self.elapsed_s = (time.monotonic() - started) / self._scale

    async def _go(self, indices: range) -> None:
        for index in indices:
            step = self._steps[index]
            self.on_last_frame = index >= self._last_transfer
            if step.resource == self._role:
                await self._compute(index, step)
            elif step.resource == self._sends:
                await self._send(step)
            elif step.resource == self._receives:
                await self._receive(index, step)
        if indices and self._steps[indices[-1]].resource == "up":
            # Only the edge knows when that arrived.
            await (self._receive_header() if self._role == "device" else self._send_frame({}, None))

    async def _compute(self, index: int, step: Step) -> None:
        await self._side.prepare(step)
        started = time.monotonic()
        brief = not self._scale and step.amount < BRIEF_S * self._timing.host_flops_per_s
        (self._in_hand, loss), cpu_s = await compute(self._timed, step, brief=brief)
        measured = self._node.scenario.emulation.compute == "measured"
        work = cpu_s * self._timing.host_flops_per_s if measured else step.amount
        duration_s = due_s = work / step.pace
        if self._scale:
            await sleep_until(started + due_s * self._scale)
            duration_s = (time.monotonic() - started) / self._scale
        self.measurements.append(
            Measurement(step=index, duration_s=duration_s, due_s=due_s, cpu_s=cpu_s, loss=loss)
        )

    def _timed(self, step: Step) -> tuple[tuple[Tensors, float | None], float]:
        with self._node.files.blamed(step.name):
            return self._node.processor.timed(self._side.compute, step, self._in_hand)

    async def _send(self, step: Step) -> None:
        await self._side.prepare(step)
        await self._shape(step)
        tensors = self._side.weights_to_send(step.blocks) if step.blocks else self._in_hand
        self._in_hand = {}
        await self._send_frame(tensors, self._carrier(step))

    async def _shape(self, step: Step) -> None:
        if self._shaper is not None:
            await self._shaper.set_rate(math.inf if self._course.trace else step.pace / self._scale)

    def _carrier(self, step: Step) -> Carrier | None:
        """A trace changes its rate faster than the kernel could be told, so it is paced here."""
        course, scale = self._course, self._scale
        if self._shaper is None or step.pace == math.inf or course == Course(0):
            return self._shaper
        if course.trace is None:
            return Delayed(self._shaper, course.delay_s * scale)
        return Held(
            lambda size, since: (
                scale * course.seconds((since - self._started) / scale, size / step.pace)
            )
        )

    async def _send_frame(self, tensors: Tensors, shaper: Carrier | None) -> None:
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
        tensors, wall_s = await receive_tensors(self._link, header)
        size = sum(tensor.nbytes for tensor in tensors.values())
        tensors = self._node.processor.placed(tensors)
        self.measurements.append(transferred(size, step.pace, wall_s, self._scale, header, index))
        if step.blocks:
            self._side.weights_arrived(tensors)
        else:
            self._in_hand = tensors


def transferred(
    size: int,
    bytes_per_s: float,
    wall_s: float,
    time_scale: float,
    header: Header,
    step: int = 0,
    delay_s: float = 0.0,
) -> Measurement:
    due_s = size / bytes_per_s + (delay_s if size else 0.0)
    duration_s = wall_s / time_scale if time_scale and bytes_per_s < math.inf else due_s
    return Measurement(
        step=step, duration_s=duration_s, due_s=due_s, bytes=size, shaper=header.shaper
    )
