from functools import partial

from benchmarks import c_loops

c_distances, c_solve, c_diffuse, c_attract = c_loops.kernels(
    partial(c_loops.by_command, "clang-22")
)
