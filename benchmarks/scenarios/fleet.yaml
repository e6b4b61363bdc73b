rounds: 3
data: cifar10
train: {batch_size: 32, lr: 0.01, eval_every: 3, eval_samples: 64}
devices: {count: 25}
edges: {count: 5, capacity: 5}
estimator: hypercube
