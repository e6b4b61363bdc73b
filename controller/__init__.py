"""The controller service. Start at `loop/rounds.py`, which runs one round."""
