"""The device service: its shard of the data, and the head and tail of the model."""
