"""Differential fuzzing of every door and parser. docs/testing.md says how to run it."""
