"""Lossy codecs for activations, gradients and model updates."""
