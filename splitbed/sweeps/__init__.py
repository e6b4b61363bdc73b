"""Sweeps: running many scenarios on paired seeds in parallel, caching and comparing the runs."""
