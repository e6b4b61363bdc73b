# sd-hfsl-paper's speeds, 0.8 MHz a device and edges as far apart, with weights charged.
scheme: sd-hfsl
rounds: 120
model: cnn
data: cifar10
train: {batch_size: 32, lr: 0.03, server_momentum: 0.9, schedule: cosine, eval_every: 20}
devices: {count: 4, speed: [1.25 GFLOP/s, 4.167 GFLOP/s]}
edges: {count: 2, speed: [125 GFLOP/s, 416.7 GFLOP/s], capacity: 5, shared: false}
world:
  radio: {area: 316 m, fading: rayleigh, bandwidth: 3.2 MHz}
  shared_medium: true
  speed_noise: 0.2
deadline: 5 s
