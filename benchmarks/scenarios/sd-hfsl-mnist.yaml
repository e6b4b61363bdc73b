# sd-hfsl-paper's fleet and radio, with weights charged.
scheme: sd-hfsl
rounds: 100
model: lenet
data: mnist
train: {batch_size: 64, lr: 0.05, server_momentum: 0.9, schedule: cosine, eval_every: 10, eval_samples: 4000}
devices: {count: 25, speed: [1.25 GFLOP/s, 4.167 GFLOP/s]}
edges: {count: 5, speed: [125 GFLOP/s, 416.7 GFLOP/s], capacity: 5, shared: false}
world:
  radio: {area: 500 m, fading: rayleigh, bandwidth: 20 MHz}
  shared_medium: true
  speed_noise: 0.2
deadline: 5 s
