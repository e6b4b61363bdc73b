"""Receiving one transfer: measuring its duration, and applying the link's delay.

On every link, device to edge or edge to edge, the sender limits the rate (wire/shaping.py) and the
receiver applies the delay. The sender is thus free for its next frame while this one is in flight.
"""

import math
import time
from typing import NamedTuple

from splitcore.learning.compute_device import ComputeDevice
from splitcore.learning.stage import Tensors
from splitcore.wire.framing import FrameStream
from splitcore.wire.tensors import receive_tensors
from splitcore.wire.v1.steps_pb2 import Measurement
from splitcore.wire.v1.tensors_pb2 import Header


class Transfer(NamedTuple):
    """A received frame of tensors, on the receiver's compute device."""

    tensors: Tensors
    measurement: Measurement
    """In emulated seconds. `duration_s` includes the link's delay, and `due_s` does not."""
    usable_at: float
    """The `time.monotonic()` at which the delay is over. The tensors must not be used earlier."""


async def receive_transfer(
    link: FrameStream,
    header: Header,
    processor: ComputeDevice,
    *,
    bytes_per_s: float,
    delay_s: float,
    time_scale: float,
    native: bool = False,
) -> Transfer:
    """Receive the frame that `header` opened. An infinite rate means that it is off the clock.

    `time_scale` is wall seconds per emulated second, or 0 on the virtual clock. A `native` link is
    a real one, so its transfers are due to take the wall time that they took.
    """
    tensors, wall_s = await receive_tensors(link, header)
    size = sum(tensor.nbytes for tensor in tensors.values())
    tensors = processor.to_device(tensors)
    duration_s = due_s = size / bytes_per_s
    if bytes_per_s < math.inf:
        if native:
            duration_s = due_s = wall_s
        elif time_scale:
            duration_s = wall_s / time_scale
    usable_at = 0.0
    if delay_s and due_s:  # an empty or off-clock transfer has no delay
        duration_s += delay_s
        usable_at = time.monotonic() + delay_s * time_scale
    measurement = Measurement(duration_s=duration_s, due_s=due_s, bytes=size, shaper=header.shaper)
    return Transfer(tensors, measurement, usable_at)
