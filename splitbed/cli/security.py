"""Commands that make a testbed safe to reach over a network."""
