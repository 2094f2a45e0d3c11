from functools import partial

from benchmarks import c_functions, c_loops

c_distances, c_solve, c_diffuse, c_attract = c_loops.kernels(partial(c_loops.by_command, "gcc"))
c_function = c_exported = c_functions.by_command("gcc")
