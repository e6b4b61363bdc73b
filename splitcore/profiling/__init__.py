"""Measuring a model block by block, and the host that it runs on."""
