"""Functions as text in other languages: scripts, MLIR and C."""
