rounds: 600
scheme: sd-hfsl
model: cnn
data: cifar10
train: {batch_size: 32, lr: 0.03, server_momentum: 0.9, schedule: cosine, eval_every: 200}
devices: {count: 4}
planner: alternating
estimator: hypercube
