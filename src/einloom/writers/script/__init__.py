"""Functions as TensorIR scripts."""
