rounds: 150
scheme: sd-hfsl
model: lenet
data: {name: mnist, partition: dirichlet, alpha: 1}
train: {batch_size: 32, lr: 0.05, local_steps: 4, server_momentum: 0.5, eval_every: 50}
planner: alternating
estimator: hypercube
