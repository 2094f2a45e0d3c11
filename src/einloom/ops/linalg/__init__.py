"""Ops in the style of MLIR's linalg: operands, indexing maps and a scalar body."""
