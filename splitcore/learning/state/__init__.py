"""A module's state besides its parameters and buffers, sent between nodes as tensors."""
