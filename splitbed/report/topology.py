"""Lays out the diagram of a round's nodes, in SVG coordinates.

A few nodes are drawn in two rows, where each keeps its position from round to round. Many nodes are
drawn with edges on an inner ring, each facing its devices on the outer ring.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from splitbed.display import palette
from splitbed.report.history import number_of
from splitbed.results.reader import Record

MAX_DEVICES = 400
_ROW_DEVICES, _ROW_EDGES, _ROW_WIDTH = 8, 6, 380
_OUTER, _INNER = 172, 72
_DEVICE_RADIUS, _EDGE_RADIUS = 15.0, 21.0
_LABELLED = 24
_MAX_EXCHANGES = 200
"""With more links between edges than this, none is drawn, since they would be illegible."""


class NodeMarker(NamedTuple):
    """A node's record, with its position and size in the diagram."""

    node: Record
    x: float
    y: float
    radius: float
    label_at: tuple[float, float] | None = None

    @property
    def colour(self) -> str:
        """The edge's colour. A device takes its edge's colour, or grey if it has no edge."""
        edge = self.node.get("edge", self.node["id"])
        return edge_colour(number_of(edge)) if edge else palette.GREY


class TopologyLayout(NamedTuple):
    """The positions of all nodes in the diagram."""

    box: str
    """An SVG viewBox."""
    edges: Sequence[NodeMarker]
    devices: Sequence[NodeMarker]
    arch: float
    """How far a link between edges curves up, relative to its length, to clear other edges."""

    def spokes(self) -> list[tuple[NodeMarker, NodeMarker, float]]:
        """Return (device, its edge, line width) triples. The width grows with the uplink rate."""
        by_id = {spot.node["id"]: spot for spot in self.edges}
        rates = [(s, s.node["uplink_bps"] or 0) for s in self.devices if s.node["edge"]]
        fastest = max((rate for _, rate in rates), default=0) or 1
        return [
            (s, by_id[s.node["edge"]], min(s.radius / 2, 5) * (0.15 + 0.85 * rate / fastest))
            for s, rate in rates
        ]

    def exchanges(self) -> list[tuple[NodeMarker, NodeMarker]]:
        by_id = {spot.node["id"]: spot for spot in self.edges}
        pairs = {
            (min(sent["from"], target), max(sent["from"], target))
            for target, spot in by_id.items()
            for sent in spot.node["received"]
        }
        return [(by_id[a], by_id[b]) for a, b in sorted(pairs) if len(pairs) <= _MAX_EXCHANGES]


def edge_colour(edge: int) -> str:
    return palette.KINDS[edge % len(palette.KINDS)]


def topology(record: Record) -> TopologyLayout:
    devices, edges = record["devices"][:MAX_DEVICES], record["edges"]
    is_small = len(devices) <= _ROW_DEVICES and len(edges) <= _ROW_EDGES
    return (_rows if is_small else _rings)(devices, edges)


def _rows(devices: Sequence[Record], edges: Sequence[Record]) -> TopologyLayout:
    def spread(nodes: Sequence[Record]) -> list[tuple[Record, float]]:
        return [(n, _ROW_WIDTH * (index + 0.5) / len(nodes)) for index, n in enumerate(nodes)]

    return TopologyLayout(
        f"0 0 {_ROW_WIDTH} 215",
        [NodeMarker(edge, x, 50, _EDGE_RADIUS) for edge, x in spread(edges)],
        [NodeMarker(device, x, 168, _DEVICE_RADIUS, (x, 199)) for device, x in spread(devices)],
        0.3,
    )


def _rings(devices: Sequence[Record], edges: Sequence[Record]) -> TopologyLayout:
    members: defaultdict[str | None, list[Record]] = defaultdict(list)
    for device in devices:
        members[device["edge"]].append(device)
    clusters: list[tuple[Record | None, list[Record]]] = [(e, members[e["id"]]) for e in edges]
    if members[None]:
        clusters.append((None, members[None]))
    # A cluster takes a slot for each device, plus a gap before the next cluster.
    usual = len(devices) / len(clusters)
    gap = 0 if len(clusters) == 1 else max(0.6, 0.15 * usual)
    slots = [max(len(cluster), 1, usual / 3) + gap for _, cluster in clusters]
    turn = 2 * math.pi / sum(slots)
    radius = round(min(_DEVICE_RADIUS, max(0.44 * _OUTER * turn, 1.5)), 1)
    edge_radius = round(min(_EDGE_RADIUS, max(0.45 * _INNER * turn * min(slots), 3.0)), 1)
    labelled = len(devices) <= _LABELLED

    hubs, rim, angle = [], [], math.pi - turn * slots[0] / 2
    for (edge, cluster), size in zip(clusters, slots, strict=True):
        middle, angle = angle + turn * size / 2, angle + turn * size
        if edge:
            hubs.append(NodeMarker(edge, *_at(_INNER * (len(edges) > 1), middle), edge_radius))
        for index, device in enumerate(cluster):
            bearing = middle + turn * (index - (len(cluster) - 1) / 2)
            label_at = _at(_OUTER + 42, bearing) if labelled else None
            rim.append(NodeMarker(device, *_at(_OUTER, bearing), radius, label_at))
    reach = _OUTER + (68 if labelled else 16)
    return TopologyLayout(f"{-reach} {-reach} {2 * reach} {2 * reach}", hubs, rim, 0)


def _at(radius: float, angle: float) -> tuple[float, float]:
    return round(radius * math.cos(angle), 1), round(radius * math.sin(angle), 1)
