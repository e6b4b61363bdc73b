"""The parts of training that touch torch. Weights are plain dicts; modules only compute."""
