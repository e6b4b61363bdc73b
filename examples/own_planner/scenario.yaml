# No tensors move on the simulated clock, so many rounds of many devices take seconds.
clock: simulated
rounds: 200
devices: {count: 25}
edges: {count: 5, speed: 5 GFLOP/s, capacity: 5}
world: {speed_noise: 0.2, link_noise: 0.5}
planner: mine.py:Soonest
