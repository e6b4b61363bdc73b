# The quickstart with every speed-up on. For a scenario of your own, copy `codec` and
# `micro_batches`. docs/speedups.md says where each pays.
rounds: 150
scheme: sd-hfsl
model: lenet
data: {name: digits, partition: iid}
train: {batch_size: 32, lr: 0.1, eval_every: 10, micro_batches: 2}
devices:
  - {count: 6, speed: [0.6 GFLOP/s, 4 GFLOP/s], uplink: [10 Mbit/s, 40 Mbit/s], downlink: 60 Mbit/s}
edges: {count: 2, speed: 10 GFLOP/s, topology: mesh, link: 1 Gbit/s}
world:
  contexts:
    - {}                                  # all is quiet
    - {device_load: [0.6, 0.85]}          # the devices are busy with other work
    - {link_load: [0.4, 0.7], edge_load: [0.2, 0.8]}   # the radio and the edges are crowded
  context_rounds: 25
  speed_noise: 0.1
  link_noise: 0.2
planner: joint
estimator: adaptive
codec: int4
deadline: 2 s
