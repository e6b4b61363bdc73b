# "Optimal Resource Allocation for U-Shaped Parallel Split Learning", Table III, with 50 clients and
# a 30 GHz server. A speed is the clock times 16 FLOPs a cycle for a client, and 32 for the server.
rounds: 100
clock: simulated
scheme: u-psl
model: {name: resnet18, stem: imagenet}
data: {name: ham10000, image_size: 64}
train: {batch_size: 64, lr: 0.02}
devices:
  count: 50
  speed: [8 GFLOP/s, 24 GFLOP/s]
  uplink: [5 Mbit/s, 30 Mbit/s]
  downlink: {times_uplink: [2, 10]}
edges: {count: 1, speed: 960 GFLOP/s}
world: {shared_medium: true}
planner: lscra
estimator: oracle
emulation: {compute: modelled}
