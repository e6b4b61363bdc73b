"""What a module keeps besides its parameters and buffers, carried between nodes as tensors."""
