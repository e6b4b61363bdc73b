"""Planners as a user writes them."""

from collections import defaultdict

import numpy as np

from splitcore.planning import Assignment


class Restless:
    """Every device gets other cuts and another edge each round, and now and then sits one out."""

    def plan(self, situation):
        now, options, edges = situation.round, situation.cuts, len(situation.capacity)
        return {
            device: Assignment(
                (device * (now % 3) + now) % edges, options[(now + 2 * device) % len(options)]
            )
            for device in range(len(situation.devices.counts))
            if (now + device) % 7
        }


class Crowded:
    def plan(self, situation):
        devices = range(len(situation.devices.counts))
        return {device: Assignment(0, (1, 4), share=0.6) for device in devices}


class Lopsided:
    def plan(self, situation):
        return {0: Assignment(0, (1, 4), share=0.8), 1: Assignment(0, (1, 4), share=0.1)}


class OneEdge:
    def plan(self, situation):
        devices = range(len(situation.devices.counts))
        return dict.fromkeys(devices, Assignment(0, situation.cuts[situation.widest]))


class Favouring:
    def __init__(self, airtime):
        self.airtime = airtime

    def plan(self, situation):
        return {0: Assignment(0, situation.cuts[0], airtime=self.airtime)}


class Moody:
    """A planner whose plans depend on all its earlier draws and observations."""

    def __init__(self):
        self.draws, self.seen, self.last = np.random.default_rng(0), defaultdict(int), None

    def plan(self, situation):
        plan = {}
        for device, speed in enumerate(situation.devices.flops_per_s):
            self.seen[device] += int(speed) % 5
            option = (self.draws.integers(9) + self.seen[device]) % len(situation.cuts)
            edge = (self.last[device].edge + 1 if self.last else device) % len(situation.capacity)
            plan[device] = Assignment(edge, situation.cuts[option])
        self.last = plan
        return plan
