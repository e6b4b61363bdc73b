# U-PSL on one edge, with LSCRA choosing the cuts and each device's share of the edge.
rounds: 60
scheme: u-psl
model: {name: net.py:build, hidden: 128}
devices:
  - {count: 3, speed: 0.5 GFLOP/s, uplink: 10 Mbit/s}
  - {count: 1, speed: 4 GFLOP/s, uplink: 50 Mbit/s, batch_size: 64}
edges: {count: 1, speed: 5 GFLOP/s}
planner: lscra
