# "Context-Aware Online Model Splitting and Device Association for Semi-Decentralized Federated
# Learning in Internet of Things". docs/papers.md says how its gaps are filled.
rounds: 1000
clock: simulated
scheme: sd-hfsl
model: alexnet
data: {name: cifar10, partition: labels, labels_per_device: 2, samples_per_device: 500}
train: {batch_size: 64, lr: 0.02, eval_every: 50}
devices: {count: 25, speed: [1.25 GFLOP/s, 4.167 GFLOP/s]}
edges: {count: 5, speed: [125 GFLOP/s, 416.7 GFLOP/s], capacity: 5, shared: false}
world:
  radio: {area: 500 m, fading: rayleigh, bandwidth: 20 MHz, device_power: 23 dBm, edge_power: 30 dBm}
  shared_medium: true
  contexts:
    - {headroom: 1}
    - {headroom: 0.75, extra_loss: 3 dB}
    - {headroom: 0.5}
    - {headroom: 0.25, extra_loss: 3 dB}
  context_rounds: 250
  reshuffle: 0.5
  speed_noise: 0.2
planner: {name: alternating, explore: 50, kappa: 50}
estimator: hypercube
deadline: 5 s
emulation: {compute: modelled, charge_weights: false}
