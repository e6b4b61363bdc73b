"""What devices and edges have in common: joining, being configured, and running a chain."""
