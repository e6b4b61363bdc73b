"""Whether the host, rather than the scenario, affected a run's results."""

from collections.abc import Iterable

from splitbed.results.reader import Record

_MAX_LAG = 0.05
"""The largest acceptable lag, as a fraction of the emulated time."""


class LostNodes:
    """Tracks the nodes that were lost although no fault in the scenario removed them."""

    def __init__(self) -> None:
        self.unexpected: set[str] = set()
        self._away: set[str] = set()

    def add_round(self, record: Record) -> None:
        fault_began = False
        for fault in record["faults"]:
            if fault["kind"] == "return":
                self._away.discard(fault["node"])
            elif fault["kind"] not in ("join", "slow"):
                self._away.add(fault["node"])
                fault_began = True
        # A fault also costs this round's work to the scheduled devices that depend on its node.
        devices = (node for node in record["devices"] if not (fault_began and node["edge"]))
        self.add_nodes((*devices, *record["edges"]))

    def add_nodes(self, nodes: Iterable[Record]) -> None:
        self.unexpected |= {node["id"] for node in nodes if node["status"] == "lost"} - self._away


def disturbance(summary: Record, losses: LostNodes) -> str | None:
    """Describe how the host affected the run, or return None if it did not."""
    if losses.unexpected:
        return (
            f"it lost {', '.join(sorted(losses.unexpected))}, which the scenario does not ask for"
        )
    if (lag := summary["fidelity"]["lag"] or 0.0) > _MAX_LAG:
        return f"it lagged by {lag:.0%}; raise emulation.time_scale"
    return None
