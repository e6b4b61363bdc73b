"""A scenario's JSON Schema, reference page and starter file, all made from its fields."""
