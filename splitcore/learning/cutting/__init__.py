"""Cutting a user's model into blocks, and checking that the blocks compute what it does."""
