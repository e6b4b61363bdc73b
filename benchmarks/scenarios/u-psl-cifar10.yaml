# u-psl-paper's speeds and rates.
scheme: u-psl
rounds: 120
model: cnn
data: cifar10
train: {batch_size: 32, lr: 0.02, momentum: 0.9, schedule: cosine, eval_every: 20}
devices:
  count: 4
  speed: [8 GFLOP/s, 24 GFLOP/s]
  uplink: [5 Mbit/s, 30 Mbit/s]
  downlink: {times_uplink: [2, 10]}
edges: {count: 1, speed: 960 GFLOP/s}
world: {shared_medium: true}
