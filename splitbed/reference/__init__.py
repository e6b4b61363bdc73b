"""The scenario's keys told three ways, all from the fields of `splitcore.scenario`: as a page, as a
JSON Schema, and as a commented file to start from."""
