"""A run's timeline in the Trace Event format, which Perfetto opens.

Each node is a process. A transfer is a slice in its sender's process, with an arrow to the step
that consumes it. Times are whole emulated microseconds, because Perfetto drops slices that overlap
by a rounding error.
"""

import itertools
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from pydantic_core import to_json

from splitbed.report.history import History, number_of, slowest_devices
from splitbed.results.reader import Record

MAX_DEVICES = 1000
_POSITION_KEYS = {"name", "resource", "start_s", "duration_s"}
_RECEIVER = {"up": "edge", "down": "device"}


class _Slice(NamedTuple):
    pid: int
    tid: int
    start: int
    end: int


class _Tracks:
    def __init__(self) -> None:
        self.events: list[Record] = []
        self._pids: dict[str, int] = {}
        self._lanes: defaultdict[tuple[str, str], list[_Slice]] = defaultdict(list)
        """The last slice on each thread of a (node, track). Overlapping slices get extra threads.
        """
        self._ids = itertools.count(1)

    def process(self, node: str) -> int:
        if node not in self._pids:
            self._pids[node] = pid = next(self._ids)
            self._describe("process_name", pid, pid, name=node)
            self._describe("process_sort_index", pid, pid, sort_index=pid)
        return self._pids[node]

    def add(self, node: str, track: str, name: str, span: tuple[int, int], args: Record) -> _Slice:
        (start, end), lanes = span, self._lanes[node, track]
        for index, last in enumerate(lanes):
            if last.end <= start:
                lanes[index] = new = _Slice(last.pid, last.tid, start, end)
                break
        else:
            lanes.append(new := _Slice(self.process(node), next(self._ids), start, end))
            self._describe("thread_name", new.pid, new.tid, name=track)
        self.events.append(
            {"ph": "X", "name": name, "pid": new.pid, "tid": new.tid, "ts": start}
            | {"dur": end - start, "args": args}
        )
        return new

    def arrow(self, source: _Slice, target: _Slice) -> None:
        """Add a flow arrow. Each end binds to the slice that encloses it, so use the midpoints."""
        if source.start < source.end and target.start < target.end:
            flow = {"name": "transfer", "cat": "transfer", "id": next(self._ids), "bp": "e"}
            for phase, (pid, tid, start, end) in ("s", source), ("f", target):
                self.events.append(
                    {"ph": phase, "pid": pid, "tid": tid, "ts": (start + end) / 2, **flow}
                )

    def arrival(self, transfer: _Slice, node: str, name: str) -> None:
        """End the arrow of a transfer that no step consumes in a 1 µs slice on the receiver."""
        self.arrow(transfer, self.add(node, "arrivals", name, (transfer.end, transfer.end + 1), {}))

    def _describe(self, kind: str, pid: int, tid: int, **args: object) -> None:
        self.events.append({"ph": "M", "name": kind, "pid": pid, "tid": tid, "args": args})


def perfetto_trace(history: History) -> bytes:
    tracks = _Tracks()
    tracks.process("run")
    shown = [(record, slowest_devices(record, MAX_DEVICES)) for record in history.whole]
    edges = {edge["id"] for record in history.whole for edge in record["edges"]}
    devices = {device["id"] for _, shown_devices in shown for device in shown_devices}
    for node in *sorted(edges, key=number_of), *sorted(devices, key=number_of):
        tracks.process(node)
    detailed = {record["round"] for record in history.whole}
    for digest in history.rounds:
        line = digest.scalars
        span = _span(line["time_s"] - line["latency_s"], line["latency_s"])
        args = {key: line[key] for key in ("straggler", "context", "loss", "accuracy")}
        args["has_steps"] = line["round"] in detailed
        tracks.add("run", "rounds", f"round {line['round']}", span, args)
        for _, kind, node in digest.events:
            tracks.add("run", "events", f"{kind} {node}", span, {})
    for record, shown_devices in shown:
        for device in sorted(shown_devices, key=lambda device: number_of(device["id"])):
            _add_device(tracks, device, record["time_s"] - record["latency_s"])
        _add_exchange(tracks, record)
    about = {"run": history.name, "clock": history.scenario["clock"]}
    return to_json({"traceEvents": tracks.events, "displayTimeUnit": "ms", "otherData": about})


def _span(start_s: float, duration_s: float) -> tuple[int, int]:
    return round(1e6 * start_s), round(1e6 * (start_s + duration_s))


def _add_device(tracks: _Tracks, device: Record, began_s: float) -> None:
    own, edge, steps = device["id"], device["edge"], device["steps"]
    tracks_by_resource = {
        "device": (own, "compute"),
        "up": (own, "uplink"),
        "edge": (edge, f"compute for {own}"),
        "down": (edge, f"downlink to {own}"),
    }
    slices = [
        tracks.add(
            *tracks_by_resource[step["resource"]],
            step["name"],
            _span(began_s + step["start_s"], step["duration_s"]),
            {key: value for key, value in step.items() if key not in _POSITION_KEYS},
        )
        for step in steps
    ]
    for index, step in enumerate(steps):
        if step["resource"] in _RECEIVER and not step.get("cut_short"):
            if (fed := _consumer_of(steps, index)) is not None:
                tracks.arrow(slices[index], slices[fed])
            else:
                receiver, _ = tracks_by_resource[_RECEIVER[step["resource"]]]
                tracks.arrival(slices[index], receiver, f"{step['name']} ({own})")


def _consumer_of(steps: Sequence[Record], transfer: int) -> int | None:
    """The index of the receiver's next step on the same micro-batch, if it uses the transfer."""
    sent = steps[transfer]
    receiver, batch = _RECEIVER[sent["resource"]], sent.get("micro_batch")
    for index in range(transfer + 1, len(steps)):
        step = steps[index]
        if step["resource"] == receiver and batch in (None, step.get("micro_batch")):
            return None if sent["name"] == "give_blocks" else index
    return None


def _add_exchange(tracks: _Tracks, record: Record) -> None:
    start_s = record["time_s"] - record["spent"]["exchange_s"]
    for edge in record["edges"]:
        for sent in edge["received"]:
            span, args = _span(start_s, sent["duration_s"]), {"bytes": sent["bytes"]}
            transfer = tracks.add(sent["from"], f"link to {edge['id']}", "exchange", span, args)
            tracks.arrival(transfer, edge["id"], f"exchange ({sent['from']})")
