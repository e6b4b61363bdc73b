# Fine-tunes timm's pretrained ResNet-18 on the digits. It needs the extra `timm`.
rounds: 20
scheme: u-sfl
model: net.py:build
train: {batch_size: 32, optimizer: adam, lr: 0.001, local_steps: 3, eval_every: 5}
devices: {count: 2}
edges: {count: 1}
