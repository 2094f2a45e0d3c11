"""Functions for C to call: their parameters, the code that takes those, and their header."""
