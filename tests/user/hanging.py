"""A model that hangs on request, and a planner that shortens the controller's patience."""

import os
import time
from pathlib import Path

from torch import nn

from splitcore.planning import Assignment

MARKED_BATCH = 7


class Hang(nn.Module):
    """Sleeps on a marked batch, if $HANG_FLAGS has a file named after this process."""

    def forward(self, x):
        flag = Path(os.environ["HANG_FLAGS"], str(os.getpid()))
        if len(x) == MARKED_BATCH and flag.exists():
            time.sleep(float(flag.read_text()))
        return x


def build():
    return nn.Sequential(
        nn.Sequential(nn.Flatten(), nn.Linear(784, 16), Hang()),
        nn.Sequential(nn.Tanh(), nn.Linear(16, 16), Hang()),
        nn.Linear(16, 10),
    )


class Impatient:
    def plan(self, situation):
        from controller.backends.live import backend

        backend.PATIENCE_S = 6
        edges = [edge for edge, room in enumerate(situation.capacity) if room]
        devices = range(len(situation.devices.counts))
        return {d: Assignment(edges[d % len(edges)], situation.cuts[0]) for d in devices}
