"""The DeviceAgent gRPC service: it reads the controller's orders and writes a report for each."""

import asyncio
from contextlib import suppress

from splitcore.runtime.interrupt import Interrupt
from splitcore.wire import rpc
from splitcore.wire.rpc import ConnectionLost, Stream
from splitcore.wire.v1.device_pb2 import DeviceOrders
from splitcore.wire.v1.worker_pb2 import Configuration
from splitcore.worker.service import WorkerService
lazy from device_agent.device import Device


class DeviceService(WorkerService["Device"]):
    """A device process. It serves one run after another, with a new `Device` for each."""

    role = "device"
    services = (rpc.DEVICE_AGENT,)

    def build(self, configuration: Configuration) -> Device:
        return Device(configuration, self.token, self.shaper)

    async def work(self, stream: Stream) -> None:
        async with self.run() as device:

            async def handle(orders: DeviceOrders, superseded: Interrupt) -> None:
                if not orders.HasField("step_list"):
                    return
                report = await device.work(orders, superseded)
                with suppress(ConnectionLost):
                    await stream.write(report)

            orders = await stream.read()
            while True:
                superseded = Interrupt()
                working = asyncio.create_task(handle(orders, superseded))
                try:
                    orders = await stream.read()
                finally:
                    superseded.fire()
                    await working
