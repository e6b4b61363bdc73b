"""A compact history of a run for the report, built up as its records arrive.

Every round keeps a few numbers for each node. Steps are most of a record, so only some rounds are
kept whole: the first few, the slowest and the last.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from splitbed.results.fidelity import Errors, FidelityMeter, fidelity
from splitbed.results.reader import Record
from splitcore.arrays import Floats

WHOLE_STEPS = 12_000
"""The first rounds are kept whole until they have this many steps."""

_SPEEDS = itemgetter("flops_per_s", "estimated_flops_per_s")
_BULKY = "devices", "edges", "scores_by_device"


class DeviceState(NamedTuple):
    """A device's status, edge and cuts in one round."""

    status: str
    edge: str | None
    cuts: tuple[int, ...]


class Event(NamedTuple):
    """A fault or a change of membership."""

    round: int
    kind: str
    """`lost`, `join` or `return`, or the kind of a fault."""
    node: str


class RoundDigest(NamedTuple):
    """What the history keeps of every round."""

    scalars: Record
    """The record without its per-node lists."""
    states: Sequence[DeviceState]
    device_speeds: Floats
    """True and estimated FLOP/s. Shape (devices, 2); `edge_speeds` is (edges, 2)."""
    edge_speeds: Floats
    sent_bytes: dict[str, int]
    """Bytes transferred, by step name."""
    events: Sequence[Event]
    errors: Errors


@dataclass(frozen=True, eq=False)
class History:
    """An immutable view of a run so far, from which the report is drawn."""

    name: str
    scenario: Record
    summary: Record
    rounds: Sequence[RoundDigest]
    whole: Sequence[Record]
    """The rounds that are kept with their steps, in order."""

    def column(self, key: str) -> Floats:
        """A record key's value in each round, or NaN where it is missing. Shape (rounds,)."""
        return np.array([digest.scalars.get(key) for digest in self.rounds], float)

    def has(self, key: str) -> bool:
        return any(digest.scalars.get(key) is not None for digest in self.rounds)

    @property
    def has_energy(self) -> bool:
        return bool(self.rounds) and bool(np.isfinite(self.column("energy_j")).all())

    def spent(self, key: str) -> Floats:
        return np.array([digest.scalars["spent"][key] for digest in self.rounds], float)

    @cached_property
    def device_speeds(self) -> Floats:
        """True and estimated FLOP/s, NaN before a device joins. Shape (rounds, devices, 2)."""
        return _padded([digest.device_speeds for digest in self.rounds])

    @cached_property
    def edge_speeds(self) -> Floats:
        return _padded([digest.edge_speeds for digest in self.rounds])

    @cached_property
    def sent_bytes(self) -> Counter[str]:
        total: Counter[str] = Counter()
        for digest in self.rounds:
            total.update(digest.sent_bytes)
        return total

    @cached_property
    def events(self) -> list[Event]:
        return [event for digest in self.rounds for event in digest.events]

    @cached_property
    def fidelity(self) -> Record:
        return fidelity([digest.errors for digest in self.rounds])

    @cached_property
    def slowest(self) -> Record:
        return max(self.whole, key=itemgetter("latency_s"))

    @property
    def accuracy(self) -> float | None:
        """The final model's accuracy, or else the latest one measured."""
        known = self.summary, *(digest.scalars for digest in reversed(self.rounds))
        return next((k["accuracy"] for k in known if k.get("accuracy") is not None), None)

    @cached_property
    def group_names(self) -> list[str | None]:
        """The group name of each device in the scenario."""
        groups = self.scenario["devices"]
        return [group.get("name") for group in groups for _ in range(group["count"])]


class Recorder:
    """Builds a `History` from records. One thread may `add` while another calls `history`."""

    def __init__(self, name: str, scenario: Record, whole_steps: float = WHOLE_STEPS) -> None:
        self._name, self._scenario = scenario.get("name") or name, scenario
        self._fidelity_meter, self._steps_left = FidelityMeter(scenario), whole_steps
        self._rounds: list[RoundDigest] = []
        self._first: list[Record] = []
        self._latest: tuple[int, Sequence[Record]] = 0, ()
        """(round count, (slowest record, last record)). One assignment keeps it thread-safe."""
        self._cached = History(self._name, scenario, {}, (), ())
        self._lost: dict[str, bool] = {}
        self._states: dict[tuple[object, ...], DeviceState] = {}

    def add(self, record: Record) -> None:
        devices, edges = record["devices"], record["edges"]
        self._rounds.append(
            RoundDigest(
                {key: value for key, value in record.items() if key not in _BULKY},
                [self._intern_state(device) for device in devices],
                np.array(list(map(_SPEEDS, devices)), float).reshape(-1, 2),
                np.array(list(map(_SPEEDS, edges)), float).reshape(-1, 2),
                _sent_bytes(record),
                list(self._events(record)),
                self._fidelity_meter.errors(record),
            )
        )
        if self._steps_left > 0:
            self._steps_left -= sum(len(device["steps"]) + 1 for device in devices)
            self._first.append(record)
        slowest = max((*self._latest[1], record), key=itemgetter("latency_s"))
        self._latest = len(self._rounds), (slowest, record)

    def history(self, summary: Record) -> History:
        """Return the history so far. It is the same object until it changes, for caching."""
        count, notable = self._latest
        summary = dict(summary)
        if (count, summary) != (len(self._cached.rounds), self._cached.summary):
            records = {record["round"]: record for record in (*self._first[:count], *notable)}
            rounds, whole = self._rounds[:count], list(records.values())
            self._cached = History(self._name, self._scenario, summary, rounds, whole)
        return self._cached

    def _intern_state(self, device: Record) -> DeviceState:
        """Share one object among equal states, so that a round costs one pointer per device."""
        key = device["status"], device["edge"], tuple(device["cuts"] or ())
        return self._states.get(key) or self._states.setdefault(key, DeviceState(*key))

    def _events(self, record: Record) -> Iterator[Event]:
        number, before = record["round"], self._lost
        faults = [
            Event(number, fault["kind"], fault["node"]) for fault in record.get("faults") or ()
        ]
        yield from faults
        nodes = *record["devices"], *record["edges"]
        self._lost = {node["id"]: node["status"] == "lost" for node in nodes}
        if self._lost == before:
            return
        explained = {
            fault.node for fault in faults if fault.kind in ("join", "leave", "return", "battery")
        }
        for node, lost in self._lost.items():
            if node in explained:
                continue
            if before and node not in before:
                yield Event(number, "join", node)
            if lost != before.get(node, False):
                yield Event(number, "lost" if lost else "return", node)


def number_of(node: str) -> int:
    """The number in a node's id: 3 for "edge-3"."""
    return int(node.rpartition("-")[2])


def slowest_devices(record: Record, most: int) -> list[Record]:
    """Return up to `most` scheduled devices, slowest first. The straggler is among them."""
    scheduled = (device for device in record["devices"] if device["edge"])
    return sorted(scheduled, key=lambda device: -device["latency_s"])[:most]


def _sent_bytes(record: Record) -> dict[str, int]:
    sent: defaultdict[str, int] = defaultdict(int)
    for device in record["devices"]:
        for step in device["steps"]:
            if "bytes" in step:
                sent[step["name"]] += step["bytes"]
    for edge in record["edges"]:
        for transfer in edge["received"]:
            sent["exchange"] += transfer["bytes"]
    return sent


def _padded(rounds: Sequence[Floats]) -> Floats:
    table = np.full((len(rounds), max(map(len, rounds)), 2), np.nan)
    for row, speeds in zip(table, rounds, strict=True):
        row[: len(speeds)] = speeds
    return table
