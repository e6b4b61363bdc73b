"""Which edges exchange models, and which of those links hold in a round."""

import itertools

from splitcore.config.scenario import Scenario
from splitcore.seeds import Purpose, generator
from splitcore.world import radio

EdgeLink = tuple[int, int]
"""(source edge, target edge)."""


class Topology:
    """The directed links between edges, each with its chance of working in a round."""

    def __init__(self, scenario: Scenario) -> None:
        self._seed, edges = scenario.seed, scenario.edges
        pairs: list[tuple[float, ...]] = []
        if not isinstance(edges.topology, str):
            pairs += edges.topology
        elif edges.topology == "ring":
            pairs += ((edge, (edge + 1) % edges.count) for edge in range(edges.count))
        elif edges.topology != "none":
            pairs += itertools.combinations(range(edges.count), 2)
        if edges.range is not None:
            places = radio.positions(scenario).edges
            metres = radio.distances(places, places)
            pairs = [(a, b) for a, b in pairs if metres[int(a), int(b)] <= edges.range]
        reliability = {
            (int(source), int(target)): own[0] if own else edges.reliability
            for one, other, *own in pairs
            for source, target in ((one, other), (other, one))
            if source != target and max(source, target) < edges.count
        }
        self.every_link = sorted(reliability)
        self._reliability = [reliability[link] for link in self.every_link]
        self._never_fail = all(chance == 1 for chance in self._reliability)

    def links(self, round_number: int) -> list[EdgeLink]:
        """The links that work in this round. Each direction fails independently."""
        if self._never_fail:
            return self.every_link
        draws = generator(self._seed, Purpose.BACKHAUL, round_number).random(len(self.every_link))
        return list(itertools.compress(self.every_link, draws < self._reliability))
