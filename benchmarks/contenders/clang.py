from functools import partial

from benchmarks import c_functions, c_loops, tflite_models

c_distances, c_solve, c_diffuse, c_attract = c_loops.kernels(
    partial(c_loops.by_command, "clang-22")
)
tflite = tflite_models.kernel(partial(tflite_models.as_plain_loops, "clang-22"))
c_function = c_exported = c_functions.by_command("clang-22")
