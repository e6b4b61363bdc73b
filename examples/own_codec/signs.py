"""A codec of your own: each value's sign as one bit, and the tensor's mean absolute value."""

import numpy as np
import torch


class Signs:
    feedback = True  # error feedback: an update's coding error is added to the next update

    def encode(self, tensor):
        bits = np.packbits(tensor.cpu().numpy() > 0)
        return [torch.from_numpy(bits), tensor.abs().mean()]

    def decode(self, parts, shape):
        bits, size = parts
        positive = np.unpackbits(bits.cpu().numpy(), count=shape.numel())
        return torch.from_numpy(2.0 * positive - 1).view(shape) * size.item()
