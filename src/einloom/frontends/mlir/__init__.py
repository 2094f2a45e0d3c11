"""MLIR text, read (`reader`) and written (`writer`)."""
