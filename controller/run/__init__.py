"""One run on the controller, from a client's request to the trained model."""
