"""The back end for CPUs: recipes, code generation and the run time."""
