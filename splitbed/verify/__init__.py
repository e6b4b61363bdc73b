"""`splitbed verify`: comparing a run with the same training in plain PyTorch."""
