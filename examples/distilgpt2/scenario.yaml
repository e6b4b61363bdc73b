# Two devices fine-tune DistilGPT2 through one edge. It needs the extra `transformers`.
rounds: 20
scheme: u-psl
model: gpt.py:build
data: gpt.py:text
train: {batch_size: 4, optimizer: adamw, lr: 0.0001, eval_every: 10}
devices: {count: 2, speed: 20 GFLOP/s}
edges: {count: 1, speed: 500 GFLOP/s}
