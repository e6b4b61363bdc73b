"""Converts between the round loop's values and protobuf messages."""

import math
from collections.abc import Iterable, Sequence

from controller.backends.base import Detail, Report, Status
from controller.backends.live.workers import Worker
from controller.run.workload import Workload
from splitcore.config.nodes import DeviceGroup, EdgeConfig
from splitcore.schedule.steps import Phase, Step
from splitcore.schedule.timeline import PerStep
from splitcore.wire.v1.device_pb2 import DeviceReport
from splitcore.wire.v1.steps_pb2 import DeviceSteps, LinkConditions, Measurement
from splitcore.wire.v1.worker_pb2 import Configuration, Job
from splitcore.world.links import BandwidthTrace, LinkMap

_STATUSES: dict[int, Status] = {DeviceReport.DONE: "ok", DeviceReport.LATE: "late"}


def configuration(
    job: Job,
    workload: Workload,
    worker: Worker,
    node_config: DeviceGroup | EdgeConfig,
    compute: str,
    traces: Iterable[BandwidthTrace],
) -> Configuration:
    model_and_data = workload.model_and_data
    assert model_and_data is not None
    message = Configuration(
        job=job,
        index=worker.index,
        shape=model_and_data.dataset.train.x.shape[1:],
        classes=model_and_data.dataset.classes,
        tokens=model_and_data.dataset.tokens,
        data_digest=model_and_data.dataset.digest,
        model_spec_json=model_and_data.split_model.spec.model_dump_json(),
        processor=node_config.processor,
        measures=compute == "measured" and not node_config.hardware,
    )
    for trace in traces:
        message.traces[trace.name].lengths_s.extend(trace.lengths_s)
        message.traces[trace.name].rates_bps.extend(trace.rates_bps)
    if worker.member.role == "device":
        message.batch_sizes.append(workload.batch_sizes[worker.index])
        message.shard.extend(model_and_data.rows[worker.index].tolist())
    else:
        message.batch_sizes.extend(sorted(set(workload.batch_sizes)))
    return message


def steps_by_device(
    serial: int,
    round_number: int,
    phase: Phase,
    rates: PerStep,
    link_dynamics: LinkMap,
    workload: Workload,
    time_scale: float | None,
) -> dict[int, DeviceSteps]:
    messages = {}
    for device, steps in phase.steps_by_device.items():
        message = messages[device] = DeviceSteps(
            phase=serial,
            round=round_number,
            device=device,
            batch_size=workload.batch_sizes[device],
            shard_size=workload.shard_sizes[device],
            switch_s=phase.switch_s.get(device, 0.0),
            time_scale=time_scale or 0,
        )
        for step, rate in zip(steps, rates[device], strict=True):
            message.steps.add(
                name=step.name,
                action=step.action,
                stage=step.stage,
                resource=step.resource,
                blocks=step.blocks,
                work_or_bytes=step.work_or_bytes,
                rate=rate,
                local_step=step.local_step,
                micro_batch=step.micro_batch,
                tensor_kind=step.tensor_kind,
                depends_on=step.depends_on,
                resource_after=step.resource_after,
            )
    for (device, direction), (delay_s, trace, at_s) in link_dynamics.items():
        if device in messages:
            dynamics = LinkConditions(delay_s=delay_s, trace=trace.name if trace else "", at_s=at_s)
            messages[device].link_dynamics[direction].CopyFrom(dynamics)
    return messages


def detail(measured: Measurement) -> Detail:
    return Detail(
        measured.due_s, measured.cpu_s, measured.bytes, measured.shaper, measured.host_flops_per_s
    )


def report(message: DeviceReport, step_list: Sequence[Step]) -> Report:
    by_step = {measured.step: measured for measured in message.measurements}
    # Each micro-batch's loss is already weighted, so their sum is the batch's loss.
    losses = [(i, by_step[i].loss) for i in sorted(by_step) if by_step[i].HasField("loss")]
    batches = len({step_list[index].local_step for index, _ in losses})
    done = message.outcome == DeviceReport.DONE
    return Report(
        status=_STATUSES.get(message.outcome, "lost"),
        durations=[
            by_step[i].duration_s if i in by_step else math.nan for i in range(len(step_list))
        ],
        details={index: detail(measured) for index, measured in by_step.items()},
        elapsed_s=message.elapsed_s if message.HasField("elapsed_s") else None,
        loss=sum(loss for _, loss in losses) / batches if losses and done else None,
    )
