"""Sending devices their orders for a phase, and waiting until each answers or cannot finish."""

from collections import Counter, deque
from collections.abc import Mapping, Sequence

from controller.backends.base import Report
from controller.backends.live import messages
from controller.backends.live.workers import Inbox, Worker
from splitcore.errors import SplitbedError
from splitcore.runtime.pauses import awake_time
from splitcore.schedule import timeline
from splitcore.schedule.steps import Phase
from splitcore.wire.v1.device_pb2 import DeviceOrders, DeviceReport


class ReportCollector:
    """Collects one phase's reports. A device that cannot give one is reported as lost."""

    def __init__(
        self,
        phase: Phase,
        devices: Sequence[Worker],
        orders: Mapping[int, DeviceOrders],
        time_scale: float | None,
    ) -> None:
        self._phase, self._devices, self._orders = phase, devices, orders
        self._time_scale, self._began = time_scale, awake_time()
        self._waiting = {devices[device] for device in orders}
        self._unsent = deque(_spread_over_edges(phase))
        self._at_work: set[Worker] = set()
        self._reports: dict[int, Report] = {}

    async def gather(
        self, inbox: Inbox, max_concurrent: int, patience_s: float
    ) -> dict[int, Report]:
        """Send the orders, and wait up to `patience_s` of wall time for the reports.

        At most `max_concurrent` devices work at a time, unless one depends on a later device.
        """
        waits = self._phase.waits.items()
        if any(other > device for (device, _), awaited in waits for other, _ in awaited):
            max_concurrent = len(self._orders)
        self._send(max_concurrent)
        async for worker, answer in inbox.receive(self._waiting, patience_s):
            if answer is None and worker.member.role == "edge":
                self.give_up_on_edge(worker.index)
            elif answer is None and worker in self._waiting:
                self._give_up({worker.index})
            elif (
                worker in self._waiting
                and answer.phase == self._orders[worker.index].step_list.phase
            ):
                self._take(worker, answer)
            self._send(max_concurrent)
        for worker in self._at_work & self._waiting:
            worker.silent_since = awake_time()
        self._give_up({worker.index for worker in self._waiting})
        return self._reports

    def give_up_on_edge(self, edge: int) -> None:
        self._give_up({device for device in self._orders if self._phase.plan[device].edge == edge})

    def _send(self, max_concurrent: int) -> None:
        if self._unsent:
            self._at_work &= self._waiting
        while self._unsent and len(self._at_work) < max_concurrent:
            if (worker := self._devices[self._unsent.popleft()]) in self._waiting:
                self._at_work.add(worker)
                worker.send(self._orders[worker.index])

    def _take(self, worker: Worker, answer: DeviceReport) -> None:
        if answer.outcome == DeviceReport.FAILED:
            raise SplitbedError(f"{worker.id}: {answer.error}")
        self._waiting.remove(worker)
        self._reports[worker.index] = report = messages.report(
            answer, self._phase.steps_by_device[worker.index]
        )
        if report.status == "lost":
            self._give_up({worker.index})

    def _give_up(self, devices: set[int]) -> None:
        wall_s = awake_time() - self._began
        elapsed_s = wall_s / self._time_scale if self._time_scale else None
        for device in timeline.downstream_devices(self._phase, devices):
            if self._devices[device] in self._waiting:
                self._waiting.remove(self._devices[device])
                self._reports[device] = Report("lost", (), elapsed_s=elapsed_s)


def _spread_over_edges(phase: Phase) -> list[int]:
    """Devices in round-robin order over their edges, so that the edges work in parallel."""
    seen: Counter[int] = Counter()
    rank = {}
    for device in sorted(phase.steps_by_device):
        rank[device] = seen[edge := phase.plan[device].edge]
        seen[edge] += 1
    return sorted(rank, key=rank.__getitem__)
