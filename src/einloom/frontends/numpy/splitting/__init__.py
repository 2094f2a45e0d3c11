"""Runs a function that can't be compiled whole: Python takes some steps, and kernels the rest.

`pieces` cuts the statements up, and a `SplitPlan` decides for each piece, as a run first reaches
it, whether a `CompiledRegion` starts there. `drivers` writes the Python that follows the plan.
"""
