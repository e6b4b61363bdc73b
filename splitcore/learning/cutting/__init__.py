"""Cutting a user's model into blocks, and checking that the blocks are equivalent to the model."""
