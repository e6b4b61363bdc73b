"""A testbed for U-shaped split learning: real tensors, shaped links, measured time."""
