"""Measuring the cost of each block of a model, and the speed of the host."""
