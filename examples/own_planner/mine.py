"""A planner of your own: each device, in order, gets the edge and cuts that finish soonest."""

import numpy as np

from splitcore.planning import Assignment


class Soonest:
    def plan(self, situation):
        plan, load = {}, np.zeros(len(situation.capacity))
        for device, (local_s, edge_s) in enumerate(
            zip(situation.local_s, situation.edge_s, strict=True)
        ):
            seconds = local_s + edge_s * (load[:, None] + 1)  # shape (edges, cuts)
            seconds[load >= situation.capacity] = np.inf
            edge, option = np.unravel_index(seconds.argmin(), seconds.shape)
            if seconds[edge, option] < situation.deadline_s:
                plan[device] = Assignment(edge, situation.cuts[option])
                load[edge] += 1
        return plan
