"""Reading a scenario from a file or from Python, and packing it for a testbed."""
