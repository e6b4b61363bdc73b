"""A round's line in rounds.jsonl. docs/run-folders.md says what each key means."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from controller.fleet import UNSCORED, Exchanged, Fleet, Scores
from controller.outcomes import Outcome
from controller.workload import Workload
from splitcore.planning import Estimates
from splitcore.steps import Plan
from splitcore.world import ByRole, Conditions

Line = dict[str, Any]

_TIME_KEYS = {"device": "compute_s", "edge": "edge_s", "up": "up_s", "down": "down_s"}


@dataclass(frozen=True)
class Played:
    number: int
    context: int
    present: ByRole[list[int]]
    conditions: Conditions
    estimates: ByRole[Estimates]
    plan: Plan
    predicted_s: Mapping[int, float]
    moved: Mapping[int, Outcome]
    trained: Mapping[int, Outcome]
    exchanged: Sequence[Exchanged]
    wall_s: float


def record(played: Played, workload: Workload, fleet: Fleet, scores: Scores, time_s: float) -> Line:
    handover_s = max((outcome.end_s for outcome in played.moved.values()), default=0.0)
    devices = _nodes("device", played.present.devices, played, 0)
    for device, line in enumerate(devices):
        line |= _device(device, played, workload, handover_s, line["status"])
    edges = _nodes("edge", played.present.edges, played, 1)
    for line in edges:
        line["received"] = []
    for source, target, duration_s, detail in played.exchanged:
        transfer = {"from": f"edge-{source}", "duration_s": duration_s, "bytes": detail.bytes}
        edges[target]["received"].append(transfer | {"shaper": detail.shaper or None})

    scheduled = [devices[device] for device in played.plan]
    slowest = max(scheduled, key=lambda line: line["latency_s"], default=None)
    exchange_s = max((each.duration_s for each in played.exchanged), default=0.0)
    latency_s = (slowest["latency_s"] if slowest else 0.0) + exchange_s
    spent = {key: slowest[key] if slowest else 0.0 for key in _TIME_KEYS.values()}
    spent["exchange_s"] = exchange_s
    spent["waiting_s"] = max(latency_s - sum(spent.values()), 0.0)
    return {
        "round": played.number,
        "latency_s": latency_s,
        "time_s": time_s + latency_s,
        "wall_s": played.wall_s,
        "lag_s": _lag_s(played, latency_s) if fleet.time_scale else None,
        "loss": _mean_loss([line for line in scheduled if line["status"] == "ok"]),
        **UNSCORED,
        **scores,
        "context": played.context,
        "host_flops_per_s": fleet.host_flops_per_s(),
        "straggler": slowest["id"] if slowest else None,
        "spent": spent,
        "devices": devices,
        "edges": edges,
    }


def _nodes(role: str, present: Sequence[int], played: Played, side: int) -> list[Line]:
    true = played.conditions.flops_per_s[side].tolist()
    estimated, here = played.estimates[side].flops_per_s.tolist(), set(present)
    return [
        {
            "id": f"{role}-{index}",
            "status": "ok" if index in here else "lost",
            "flops_per_s": true[index],
            "estimated_flops_per_s": estimated[index],
        }
        for index in range(len(true))
    ]


def _device(device: int, played: Played, workload: Workload, handover_s: float, seen: str) -> Line:
    line: Line = {
        "status": "idle" if seen == "ok" else "lost",
        "shard": workload.shards[device],
        "samples": workload.shard_sizes[device],
        "batch_size": workload.batch_sizes[device],
        **dict.fromkeys(("edge", "cuts", "share", "latency_s", "predicted_s", "loss")),
        "placed": False,
        **dict.fromkeys(("uplink_bps", "downlink_bps")),
        **dict.fromkeys(_TIME_KEYS.values(), 0.0),
        "up_bytes": 0,
        "down_bytes": 0,
        **dict.fromkeys(("shaper", "achieved_up_bps", "achieved_down_bps")),
        "steps": [],
    }
    if device not in played.plan:
        return line
    edge, cuts, share = played.plan[device]
    outcomes = [phase[device] for phase in (played.moved, played.trained) if device in phase]
    # A handover that uses up the deadline leaves everyone late, before they have trained at all.
    stranded = device not in played.trained and all(each.status == "ok" for each in outcomes)
    line.update(
        status="late" if stranded else outcomes[-1].status,
        edge=f"edge-{edge}",
        cuts=list(cuts) or None,
        share=share,
        placed=device not in played.moved or played.moved[device].status == "ok",
        latency_s=handover_s if stranded else outcomes[-1].end_s,
        predicted_s=played.predicted_s[device],
        loss=None if stranded else outcomes[-1].report.loss,
        uplink_bps=played.conditions.uplink_bps.item(device, edge),
        downlink_bps=played.conditions.downlink_bps.item(device, edge),
    )
    for outcome in outcomes:
        _add_steps(line, outcome)
    if any(outcome.report.elapsed_s is not None for outcome in outcomes):
        _add_achieved_rates(line)
    return line


def _add_steps(line: Line, outcome: Outcome) -> None:
    details, steps = outcome.report.details, line["steps"]
    for index, step in enumerate(outcome.chain[: outcome.finished + bool(outcome.cut_short_s)]):
        finished = index < outcome.finished
        seconds = outcome.durations[index] if finished else outcome.cut_short_s
        entry: Line = {
            "name": step.name,
            "resource": step.resource,
            "start_s": outcome.starts[index],
            "duration_s": seconds,
        }
        line[_TIME_KEYS[step.resource]] += seconds
        if not finished:
            entry["cut_short"] = True
        elif step.resource in ("up", "down"):
            entry["bytes"] = details[index].bytes if details else round(step.amount)
            line[f"{step.resource}_bytes"] += entry["bytes"]
            if details and details[index].shaper:
                entry["shaper"] = details[index].shaper
        else:
            entry["flops"] = step.amount
            if details:
                entry["cpu_s"] = details[index].cpu_s
        steps.append(entry)


def _add_achieved_rates(line: Line) -> None:
    shaped = [step for step in line["steps"] if "shaper" in step and step["duration_s"]]
    line["shaper"] = "+".join(sorted({step["shaper"] for step in shaped})) or None
    for direction in ("up", "down"):
        if steps := [step for step in shaped if step["resource"] == direction and step["bytes"]]:
            bits = 8 * sum(step["bytes"] for step in steps)
            line[f"achieved_{direction}_bps"] = bits / sum(step["duration_s"] for step in steps)


def _mean_loss(participants: Sequence[Line]) -> float | None:
    if not participants or participants[0]["loss"] is None:
        return None
    total: float = sum(line["loss"] * line["batch_size"] for line in participants)
    return total / int(sum(line["batch_size"] for line in participants))


def _lag_s(played: Played, latency_s: float) -> float:
    """How much longer the round took than if every step had taken what was due."""
    due_s = max((each.detail.due_s for each in played.exchanged), default=0.0)
    for phase in played.moved, played.trained:
        due_s += max((outcome.due_s for outcome in phase.values()), default=0.0)
    return latency_s - due_s
