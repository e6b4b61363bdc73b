"""Training with PyTorch. Weights are kept in dicts, and modules only compute."""
