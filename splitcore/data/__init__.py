"""Datasets, and how they are cut into shards. No code runs from a data file."""
