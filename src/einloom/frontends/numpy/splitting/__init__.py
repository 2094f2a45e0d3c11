"""Runs a function that can't be compiled whole: Python takes some steps, and kernels the rest.

`pieces` cuts the statements up, and a `Plan` decides for each piece, as a run first reaches it,
whether a compiled `Region` starts there. `drivers` writes the Python that follows those decisions.
"""
