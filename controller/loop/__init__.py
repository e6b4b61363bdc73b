"""The parts of the round loop."""
