"""The control center: membership, the round loop, estimators and planners."""
