# u-psl-paper's speeds and rates.
scheme: u-psl
rounds: 150
model: lenet
data: mnist
train: {batch_size: 64, lr: 0.03, momentum: 0.9, schedule: cosine, eval_every: 15, eval_samples: 2000}
devices:
  count: 10
  speed: [8 GFLOP/s, 24 GFLOP/s]
  uplink: [5 Mbit/s, 30 Mbit/s]
  downlink: {times_uplink: [2, 10]}
edges: {count: 1, speed: 960 GFLOP/s}
world: {shared_medium: true}
