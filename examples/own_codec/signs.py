"""A codec of your own: one bit for each value, and the tensor's mean size."""

import numpy as np
import torch


class Signs:
    feedback = True  # what an update loses is added to the next one

    def encode(self, tensor):
        bits = np.packbits(tensor.cpu().numpy() > 0)
        return [torch.from_numpy(bits), tensor.abs().mean()]

    def decode(self, parts, shape):
        bits, size = parts
        positive = np.unpackbits(bits.cpu().numpy(), count=shape.numel())
        return torch.from_numpy(2.0 * positive - 1).view(shape) * size.item()
