"""What a checkpoint holds of the controller, and how that is written as JSON and arrays."""
