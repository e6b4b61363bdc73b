"""A round's line in rounds.jsonl. docs/run-folders.md says what each key means."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

from controller.backends.base import UNSCORED, Backend, Scores
from controller.loop.deadline import Outcome
from controller.loop.result import RoundResult
from controller.run.workload import Workload
from splitcore.arrays import ByRole
from splitcore.ids import Role
from splitcore.schedule.steps import Resource, clusters
from splitcore.schedule.timeline import critical_path

Line = dict[str, Any]

_TIME_KEYS: dict[Resource, str] = {
    "device": "compute_s",
    "edge": "edge_s",
    "up": "up_s",
    "down": "down_s",
}
_BYTE_KEYS = {"up": "up_bytes", "down": "down_bytes"}
_UNSCHEDULED: Line = {
    **dict.fromkeys(("edge", "cuts", "share", "airtime", "latency_s", "predicted_s", "loss")),
    "memory_bytes": None,
    "energy_j": None,
    "placed": False,
    **dict.fromkeys(("uplink_bps", "downlink_bps")),
    **dict.fromkeys(_TIME_KEYS.values(), 0.0),
    **dict.fromkeys(_BYTE_KEYS.values(), 0),
    **dict.fromkeys(("shaper", "achieved_up_bps", "achieved_down_bps")),
}


def record(result: RoundResult, workload: Workload, backend: Backend, scores: Scores) -> Line:
    """The record of one round, ready to be written as JSON."""
    migration_s = max((outcome.end_s for outcome in result.moved.values()), default=0.0)
    devices = _nodes(Role.DEVICE, result)
    for device, line in enumerate(devices):
        _add_device(line, device, result, workload, migration_s)
    edges = _nodes(Role.EDGE, result)
    by_edge = clusters(result.plan)
    for edge, line in enumerate(edges):
        line.update(aggregated_samples=result.aggregated_samples[edge], received=[])
        line["memory_bytes"] = round(result.builder.edge_memory_bytes(by_edge.get(edge, {})))
    _add_hardware(devices, edges, result, backend)
    _add_arrivals(ByRole(devices, edges), result, workload, backend)
    for source, target, duration_s, detail in result.exchanged:
        transfer = {"from": f"edge-{source}", "duration_s": duration_s, "bytes": detail.bytes}
        edges[target]["received"].append(transfer | {"shaper": detail.shaper or None})

    emptied = (
        [("battery", devices[d]["id"]) for d in result.energy.emptied] if result.energy else []
    )
    scheduled = [devices[device] for device in result.plan]
    slowest = max(scheduled, key=lambda line: line["latency_s"], default=None)
    latency_s, timing = result.latency_s, backend.host_timing()
    spent = {key: slowest[key] if slowest else 0.0 for key in _TIME_KEYS.values()}
    if slowest and result.builder.overlaps:
        spent = _critical_path_times(result, devices.index(slowest))
    spent["exchange_s"] = result.exchange_s
    spent["waiting_s"] = max(latency_s - sum(spent.values()), 0.0)
    return {
        "round": result.number,
        "latency_s": latency_s,
        "predicted_s": result.predicted_round_s,
        "time_s": result.began_s + latency_s,
        "wall_s": result.wall_s,
        "lag_s": _lag_s(result, latency_s) if timing.time_scale else None,
        "time_scale": timing.time_scale,
        "energy_j": _add_energy(devices, result),
        "loss": _mean_loss([line for line in scheduled if line["status"] == "ok"]),
        **UNSCORED,
        **scores,
        "context": result.context,
        "host_flops_per_s": timing.host_flops_per_s,
        "straggler": slowest["id"] if slowest else None,
        "spent": spent,
        "participants": len(result.participants),
        "utility": result.utilities(),
        "aggregated_samples": min(
            (result.aggregated_samples[e] for e in result.present.edges), default=0
        ),
        "prediction_error": result.prediction_error(),
        "regret": result.regret,
        "faults": [
            {"kind": kind, "node": str(node)}
            for kind, node in (*result.round_members.fault_events, *emptied)
        ],
        "devices": devices,
        "edges": edges,
    }


def _nodes(role: Role, result: RoundResult) -> list[Line]:
    label, true = role.label, result.conditions.flops_per_s[role].tolist()
    estimated, here = result.estimates[role].flops_per_s.tolist(), set(result.present[role])
    return [
        {
            "id": f"{label}-{index}",
            "status": "ok" if index in here else "lost",
            "flops_per_s": true[index],
            "estimated_flops_per_s": estimated[index],
        }
        for index in range(len(true))
    ]


def _add_arrivals(
    lines: ByRole[list[Line]], result: RoundResult, workload: Workload, backend: Backend
) -> None:
    """Add the keys that only some nodes have: restored, catching up, native or sharing a shard."""
    for (role, number), checkpointed in result.restored.items():
        lines[role][number]["restored_from"] = checkpointed
    for edge, source in result.round_members.inherited.items():
        lines.edges[edge]["inherited_from"] = f"edge-{source}"
    for edge in result.round_members.catching_up:
        lines.edges[edge]["catching_up"] = True
    for device in backend.nodes.native_devices():
        lines.devices[device]["native"] = True
    if len(set(workload.shards)) < len(workload.shards):
        holders = Counter(workload.shards[device] for device in result.present.devices)
        for device in result.present.devices:
            lines.devices[device]["shares_shard"] = holders[workload.shards[device]] > 1


def _add_hardware(
    devices: list[Line], edges: list[Line], result: RoundResult, backend: Backend
) -> None:
    """Mark the nodes whose computing times come from a hardware file."""
    builder, native_devices = result.builder, backend.nodes.native_devices()
    nodes = [
        (devices[d], kind.hardware)
        for d, kind in enumerate(builder.kinds)
        if d not in native_devices
    ]
    for line, hardware in *nodes, *((edge, builder.scenario.edges.hardware) for edge in edges):
        if hardware:
            line.update(hardware=hardware.name, times="predicted")


def _add_energy(devices: list[Line], result: RoundResult) -> float | None:
    """Add each device's energy. Returns the total joules, or None if a device has no power."""
    if result.energy is None:
        return None
    spent_j, left_j, _ = result.energy
    for line, spent, left in zip(devices, spent_j.tolist(), left_j.tolist(), strict=True):
        line["energy_j"] = None if math.isnan(spent) else spent
        if not math.isnan(left):
            line["battery_j"] = left
    return None if math.isnan(total := float(spent_j.sum())) else total


def _add_device(
    line: Line, device: int, result: RoundResult, workload: Workload, migration_s: float
) -> None:
    line.update(
        _UNSCHEDULED,
        status="idle" if line["status"] == "ok" else "lost",
        shard=workload.shards[device],
        samples=workload.shard_sizes[device],
        batch_size=workload.batch_sizes[device],
        steps=[],
    )
    if device not in result.plan:
        return
    edge, cuts, share, airtime = result.plan[device]
    moved, trained = result.moved.get(device), result.trained.get(device)
    placed = moved is None or moved.status == "ok"
    # If block migration uses up the deadline, every device is late without having trained.
    last = trained or (None if placed else moved)
    line.update(
        status=last.status if last else "late",
        edge=f"edge-{edge}",
        cuts=cuts or None,
        share=share,
        airtime=airtime,
        placed=placed,
        memory_bytes=round(result.builder.memory(cuts, result.builder.kinds[device]).device_bytes),
        latency_s=last.end_s if last else migration_s,
        predicted_s=result.predicted_s[device],
        loss=last.report.loss if last else None,
        uplink_bps=result.conditions.uplink_bps.item(device, edge),
        downlink_bps=result.conditions.downlink_bps.item(device, edge),
    )
    for outcome in moved, trained:
        if outcome:
            _add_steps(line, outcome, result.builder.overlaps)
            if outcome.report.elapsed_s is not None:
                _add_achieved_rates(line)


def _add_steps(line: Line, outcome: Outcome, overlaps: bool) -> None:
    step_list, details, steps = outcome.step_list, dict(outcome.report.details), line["steps"]
    starts, durations, cut_short = outcome.starts, outcome.durations, outcome.cut_short()
    for index in sorted((*outcome.finished, *cut_short)) if cut_short else outcome.finished:
        step = step_list[index]
        resource = step.resource
        seconds, detail = durations[index], details.get(index) if details else None
        entry = {
            "name": step.name,
            "resource": resource,
            "start_s": starts[index],
            "duration_s": seconds,
        }
        if index in cut_short:
            entry.update(duration_s=(seconds := cut_short[index]), cut_short=True)
        elif resource in _BYTE_KEYS:
            entry["bytes"] = size = detail.bytes if detail else round(step.work_or_bytes)
            line[_BYTE_KEYS[resource]] += size
            if detail and detail.shaper:
                entry["shaper"] = detail.shaper
        else:
            entry["flops"], entry["work"] = step.flops, step.work_or_bytes
            if detail:
                entry.update(cpu_s=detail.cpu_s, host_flops_per_s=detail.host_flops_per_s)
        if overlaps:
            entry["micro_batch"] = step.micro_batch
        if step.tensor_kind:
            entry["leg"] = step.tensor_kind
        if not overlaps:
            line[_TIME_KEYS[resource]] += seconds
        steps.append(entry)
    for resource, key in _TIME_KEYS.items() if overlaps else ():
        line[key] += sum(length_s for _, length_s in outcome.busy_spans(resource))
    if (
        outcome.report.elapsed_s is not None
    ):  # the device's and the edge's timers can overlap a little
        line.update({key: min(line[key], line["latency_s"]) for key in _TIME_KEYS.values()})


def _critical_path_times(result: RoundResult, device: int) -> Line:
    """Seconds by resource on the device's critical path, for a round whose steps overlap."""
    paths = [
        critical_path(outcome.step_list, outcome.starts, outcome.durations, outcome.end_s)
        for phase in (result.moved, result.trained)
        if (outcome := phase.get(device))
    ]
    return {key: sum(path[resource] for path in paths) for resource, key in _TIME_KEYS.items()}


def _add_achieved_rates(line: Line) -> None:
    shaped = [step for step in line["steps"] if "shaper" in step and step["duration_s"]]
    line["shaper"] = "+".join(sorted({step["shaper"] for step in shaped})) or None
    for direction in ("up", "down"):
        if steps := [step for step in shaped if step["resource"] == direction and step["bytes"]]:
            bits = 8 * sum(step["bytes"] for step in steps)
            line[f"achieved_{direction}_bps"] = bits / sum(step["duration_s"] for step in steps)


def _mean_loss(participants: Sequence[Line]) -> float | None:
    participants = [line for line in participants if line["loss"] is not None]
    if not participants:
        return None
    total: float = sum(line["loss"] * line["batch_size"] for line in participants)
    return total / int(sum(line["batch_size"] for line in participants))


def _lag_s(result: RoundResult, latency_s: float) -> float:
    """How much longer the round took than if every step had taken its emulated duration."""
    due_s = max((each.detail.due_s for each in result.exchanged), default=0.0)
    for phase in result.moved, result.trained:
        due_s += max((outcome.due_s for outcome in phase.values()), default=0.0)
    return latency_s - due_s if result.plan else 0.0
