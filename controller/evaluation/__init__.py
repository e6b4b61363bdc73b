"""Testing the trained models, and their scores."""
