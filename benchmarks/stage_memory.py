"""A stage's predicted memory, against the peak of live tensors while plain PyTorch trains it."""

import torch
from table import CHANGE, Figure
from torch.nn import functional
from torch.profiler import ProfilerActivity, profile

from splitcore.config.scenario import Scenario
from splitcore.learning.models import MODELS, Task
from splitcore.learning.split_model import SplitModel
from splitcore.profiling.profiler import Profiler
from splitcore.schedule.builder import DeviceKind, ScheduleBuilder

TASK = Task((3, 32, 32), 10)
OPTIMIZERS = {"sgd": torch.optim.SGD, "adam": torch.optim.Adam}


def predicted_bytes(name, batch_size, optimizer, cuts=()):
    """Of the device's stage, and of the edge's."""
    model = MODELS[name](TASK)
    split_model = SplitModel(model, dict(model.named_children()), functional.cross_entropy)
    counted = Profiler(split_model, torch.rand(3, *TASK.shape), torch.arange(3)).counted()
    scenario = Scenario(train={"optimizer": optimizer}, devices={"count": 1})
    builder = ScheduleBuilder(scenario, counted, [batch_size])
    return builder.memory(cuts, DeviceKind(batch_size))


def real_bytes(name, batch_size, optimizer, blocks=slice(None)):
    """From the allocator's own events, between operators, so without their private workspaces."""
    whole = MODELS[name](TASK)
    shape = whole[: blocks.start or 0](TASK.blank(batch_size)).shape
    with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as recorded:
        model = MODELS[name](TASK)[blocks]
        stepper = OPTIMIZERS[optimizer](model.parameters(), lr=1e-3)
        for _ in range(2):
            with torch.profiler.record_function("step"):
                stepper.zero_grad()
                model(torch.rand(shape, requires_grad=bool(blocks.start))).sum().backward()
                stepper.step()
    events = recorded.profiler.kineto_results.events()
    start_ns = min(event.start_ns() for event in events if event.name() == "step")
    moments = [(e.start_ns(), e.nbytes()) for e in events if e.name() == "[memory]"]
    operators = sorted((e.start_ns(), e.end_ns()) for e in events if e.name().startswith("aten::"))
    reached_ns = 0
    for began_ns, ended_ns in operators:
        if began_ns >= reached_ns:  # it is not inside another
            moments.append((reached_ns := ended_ns, 0))
    live = peak = 0
    for moment_ns, size in sorted(moments):
        live += size
        peak = max(peak, live) if size == 0 and moment_ns > start_ns else peak
    return peak


def stages(smoke):
    for name in ["cnn"] if smoke else ["cnn", "resnet18", "transformer"]:
        for size, optimizer in (4, "adam"), (32, "sgd"):
            whole = predicted_bytes(name, size, optimizer).device_bytes
            body = predicted_bytes(name, size, optimizer, (1, 4)).edge_bytes
            for what, predicted, blocks in (
                ("whole", whole, slice(None)),
                ("blocks 2-4", body, slice(1, 4)),
            ):
                error = predicted / real_bytes(name, size, optimizer, blocks) - 1
                yield Figure(
                    f"memory of `{name}`, {what}, batch {size}, {optimizer}", error, CHANGE, 0.15
                )
