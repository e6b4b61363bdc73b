# Six uneven devices and two edges learn handwritten digits. Every 25 rounds the context changes,
# and with it the best place to cut.
rounds: 150
scheme: sd-hfsl
model: lenet
data: {name: digits, partition: iid}
train: {batch_size: 32, lr: 0.1, eval_every: 10}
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
deadline: 2 s
