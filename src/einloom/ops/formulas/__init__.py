"""Scalar functions as formulas over the IR's operations, for every door."""
