name: null
seed: 0
rounds: 10
clock: simulated
scheme: sd-hfsl
model: code/profile.json
data:
  name: digits
  path: null
  image_size: null
  arguments: {}
  partition: iid
  labels_per_device: 2
  alpha: 0.5
  shards: null
  samples_per_device: null
  shard_sizes: null
  imbalance: 0.0
train:
  batch_size: 32
  local_steps: 1
  micro_batches: 1
  eval_every: 10
  eval_samples: null
  loss: cross-entropy
  optimizer: sgd
  lr: 0.1
  schedule: {name: constant, warmup: 0, every: 30, factor: 0.1}
  momentum: 0.0
  weight_decay: 0.0
  betas: [0.9, 0.999]
  eps: 1e-08
  server_momentum: 0.0
devices:
- name: null
  count: 3
  speed: [1 GFLOP/s, 5 GFLOP/s]
  uplink: [5 Mbit/s, 30 Mbit/s]
  downlink: 60 Mbit/s
  delay: 0 ms
  positions: null
  batch_size: null
  processor: cpu
edges: {count: 2, speed: 100 GFLOP/s, capacity: null, shared: true, topology: mesh, range: null, 
    reliability: 1.0, link: 1000 Mbit/s, delay: 0 ms, switch: 0 ms, positions: null, processor: cpu}
world:
  radio: null
  shared_medium: false
  duplex: half
  contexts:
  - {device_load: 0.0, edge_load: 0.0, link_load: 0.0, headroom: 1.0, extra_loss: 0 dB}
  - {device_load: 0.5, edge_load: 0.4, link_load: 0.0, headroom: 1.0, extra_loss: 0 dB}
  context_rounds: 2
  transitions: null
  reshuffle: 0.0
  speed_noise: 0.3
  link_noise: 0.0
  slowdowns: {chance: 0.0, factor: 3.0, rounds: 100}
planner: {name: matching, explore: 2, rho: null, kappa: 0}
estimator: {name: adaptive, bins: 10, memory: 200, threshold: 6.0}
deadline: null
codec: fp32
privacy: {least_head: 1, least_tail: 1, clip_activations: null, clip_gradients: null, noise: 0.0}
faults: []
wait_for_nodes: 60 s
checkpoint_every: 6
emulation: {compute: modelled, charge_weights: true, time_scale: auto, regret: auto}
