# Links that follow recorded traces, which benchmarks/levers.py names. No medium is shared.
rounds: 200
clock: simulated
model: cnn
data: cifar10
devices: {count: 12, speed: [1 GFLOP/s, 6 GFLOP/s]}
edges: {count: 3, speed: [30 GFLOP/s, 90 GFLOP/s]}
world: {speed_noise: 0.1}
planner: alternating
estimator: hypercube
deadline: 20 s
emulation: {compute: modelled}
