"""A reader for each built-in dataset."""
