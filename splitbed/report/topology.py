"""Where to draw a round's nodes: edges on an inner ring, each facing its devices on the outer."""

import math
from collections import defaultdict
from typing import NamedTuple

from splitbed import palette
from splitbed.fidelity import Record

MOST_DEVICES = 400
_LABELLED = 24
_OUTER, _INNER = 172, 72


class Spot(NamedTuple):
    node: Record
    x: float
    y: float
    radius: float
    colour: str


class Topology(NamedTuple):
    edges: list[Spot]
    devices: list[Spot]
    spokes: list[tuple[Spot, Spot, float]]
    """A device, its edge, and a width that grows with the uplink's rate."""
    exchanges: list[tuple[Spot, Spot]]
    labelled: bool

    @property
    def box(self) -> str:
        """An SVG viewBox, with room for the labels."""
        margin = 56 if self.labelled else 20
        heights = [spot.y for spot in (*self.edges, *self.devices)]
        top, bottom = min(heights) - margin, max(heights) + margin
        return f"{-_OUTER - 1.2 * margin} {top} {2 * _OUTER + 2.4 * margin} {bottom - top}"


def number_of(node: str) -> int:
    return int(node.rpartition("-")[2])


def edge_colour(edge: int) -> str:
    return palette.KINDS[edge % len(palette.KINDS)]


def topology(record: Record) -> Topology:
    shown = record["devices"][:MOST_DEVICES]
    clusters: defaultdict[str | None, list[Record]] = defaultdict(list)
    for device in shown:
        clusters[device["edge"]].append(device)
    hubs: list[Record | None] = [*record["edges"], *([None] if None in clusters else [])]
    members = [clusters[hub["id"] if hub else None] for hub in hubs]
    # A cluster takes a slot for each device, and some more to stand apart from the next.
    gap = 0 if len(hubs) == 1 else max(0.6, 0.15 * len(shown) / len(hubs))
    slots = [max(len(cluster), 1, len(shown) / len(hubs) / 3) + gap for cluster in members]
    turn = 2 * math.pi / sum(slots)
    radius = min(15.0, max(0.44 * _OUTER * turn, 1.5))
    hub_radius = min(21.0, max(0.45 * _INNER * turn * min(slots), 3.0))
    fastest = max((device["uplink_bps"] or 0 for device in shown), default=0) or 1

    found = Topology([], [], [], [], len(shown) <= _LABELLED)
    angle = math.pi - turn * slots[0] / 2
    for hub, cluster, size in zip(hubs, members, slots, strict=True):
        middle, angle = angle + turn * size / 2, angle + turn * size
        colour = edge_colour(number_of(hub["id"])) if hub else palette.GREY
        if hub:
            inner = _INNER if len(record["edges"]) > 1 else 0
            found.edges.append(Spot(hub, *_at(inner, middle), hub_radius, colour))
        for index, device in enumerate(cluster):
            bearing = middle + turn * (index - (len(cluster) - 1) / 2)
            found.devices.append(spot := Spot(device, *_at(_OUTER, bearing), radius, colour))
            if hub:
                width = min(radius / 2, 5) * (0.15 + 0.85 * (device["uplink_bps"] or 0) / fastest)
                found.spokes.append((spot, found.edges[-1], round(width, 2)))
    by_id = {spot.node["id"]: spot for spot in found.edges}
    pairs = {
        (min(sent["from"], edge["id"]), max(sent["from"], edge["id"]))
        for edge in record["edges"]
        for sent in edge["received"]
    }
    found.exchanges.extend((by_id[a], by_id[b]) for a, b in sorted(pairs)[:MOST_DEVICES])
    return found


def _at(radius: float, angle: float) -> tuple[float, float]:
    return round(radius * math.cos(angle), 1), round(radius * math.sin(angle), 1)
