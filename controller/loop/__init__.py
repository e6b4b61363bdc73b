"""The round loop (`rounds.py`), and what it works out: deadlines, energy, records and recovery."""
