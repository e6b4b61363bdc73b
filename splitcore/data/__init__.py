"""Datasets, and how they are cut into shards. Arrays only: nothing here imports torch."""
