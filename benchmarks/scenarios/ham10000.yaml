rounds: 150
scheme: u-psl
model: resnet18
data: {name: ham10000, path: ham10000}
train: {batch_size: 32, optimizer: adam, lr: 0.0005, schedule: cosine, eval_every: 150}
devices: {count: 2}
edges: {count: 1}
planner: lscra
estimator: hypercube
