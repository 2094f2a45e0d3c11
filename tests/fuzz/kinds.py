"""The kinds of case, and how often each comes up."""

import random
import shutil
from importlib import import_module
from importlib.util import find_spec
from typing import NamedTuple

import einloom as el

GCC, LITERT, MLIR = ("gcc",), ("ai_edge_litert",), ("mlir-opt-22", "mlir-runner-22")
UNSUPPORTED, ANY_ERROR = (el.TraceError,), (el.Error,)


class Kind(NamedTuple):
    weight: int
    function: str  # "module:name". It takes a Case, and returns False if it could compare nothing
    refusals: tuple = ()  # the errors that are no find
    needs: tuple = ()  # commands and packages

    def check(self, case):
        module, _, name = self.function.partition(":")
        return getattr(import_module(f"fuzz.{module}"), name)(case)

    def is_available(self):
        return all(shutil.which(each) or find_spec(each) for each in self.needs)


KINDS = {
    "jit-dense": Kind(40, "programs.jitted:check_dense", UNSUPPORTED),
    "jit-orders": Kind(12, "programs.jitted:check_orders", UNSUPPORTED),
    "jit-ufuncs": Kind(40, "programs.ufuncs:check", UNSUPPORTED),
    "jit-updates": Kind(12, "programs.jitted:check_updates", UNSUPPORTED),
    "jit-loops": Kind(1, "programs.jitted:check_loops"),
    "python-arrays": Kind(12, "programs.python_programs:check_arrays", UNSUPPORTED),
    "python-scalars": Kind(18, "programs.python_programs:check_scalars", UNSUPPORTED),
    "python-effects": Kind(12, "programs.python_programs:check_effects"),
    "jit-slices": Kind(4, "programs.slices:check"),
    "jit-bits": Kind(30, "programs.rounding:check_bits"),
    "jit-one-rounding": Kind(10, "programs.rounding:check_one_rounding"),
    "jit-sums": Kind(6, "programs.rounding:check_sums"),
    "jit-scratch": Kind(6, "programs.scratch:check"),
    "jit-sequences": Kind(3, "programs.sequences:check"),
    "stale-state": Kind(2, "programs.stale:check", UNSUPPORTED),
    "jit-sparse": Kind(14, "programs.jitted:check_sparse", UNSUPPORTED),
    "jit-scipy": Kind(4, "programs.jitted:check_scipy", UNSUPPORTED),
    "jit-scipy-itself": Kind(10, "programs.scipy_programs:check"),
    "jit-scipy-interface": Kind(24, "programs.scipy_interface:check", UNSUPPORTED),
    "jit-scipy-rules": Kind(24, "programs.scipy_interface:check_rules", UNSUPPORTED),
    "jit-scipy-formats": Kind(6, "programs.other_formats:check", UNSUPPORTED),
    "jit-matrix-loops": Kind(1, "programs.matrix_loops:check", UNSUPPORTED),
    "jit-patterns": Kind(2, "programs.einsums:check_formula"),
    "jit-scheduled": Kind(6, "programs.jitted:check_scheduled", UNSUPPORTED),
    "gradients": Kind(2, "programs.gradients:check"),
    "gradient-rules": Kind(4, "programs.gradients:check_rules"),
    "einsum-dense": Kind(40, "programs.einsums:check_dense"),
    "einsum-sparse": Kind(10, "programs.einsums:check_sparse"),
    "planner": Kind(2, "programs.regions:check_planned", (el.LimitError,)),
    "linalg-generic": Kind(14, "programs.generics:check"),
    "linalg-named": Kind(20, "programs.named_ops:check"),
    "mlir-tensors": Kind(40, "programs.mlir_tensors:check"),
    "mlir-scalars": Kind(12, "programs.mlir_scalars:check"),
    "mlir-runner-scalars": Kind(1, "programs.mlir_scalars:check_with_runner", needs=MLIR),
    "mlir-control": Kind(6, "programs.mlir_control:check"),
    "mlir-generic": Kind(4, "programs.generics:check_as_mlir"),
    "mlir-traced": Kind(3, "programs.jitted:check_as_mlir", UNSUPPORTED),
    "mlir-runner-tensors": Kind(1, "programs.mlir_tensors:check_with_runner", needs=MLIR),
    "mlir-runner-generic": Kind(1, "programs.generics:check_with_runner", needs=MLIR),
    "mlir-runner-named": Kind(1, "programs.named_ops:check_with_runner", needs=MLIR),
    "script": Kind(2, "programs.scripts:check_automatic"),
    "script-scheduled": Kind(6, "programs.scripts:check_scheduled"),
    "script-traced": Kind(3, "programs.jitted:check_as_script", UNSUPPORTED),
    "te": Kind(12, "programs.tensor_expressions:check"),
    "c-integers": Kind(2, "programs.c_integers:check", needs=GCC),
    "c-nests": Kind(1, "programs.c_nests:check_automatic", needs=GCC),
    "c-scheduled": Kind(2, "programs.c_nests:check_scheduled", needs=GCC),
    "c-trips": Kind(4, "programs.c_trips:check", needs=GCC),
    "c-carried": Kind(3, "programs.c_carried:check", needs=GCC),
    "c-pointers": Kind(3, "programs.c_corners:check_null_pointers", needs=GCC),
    "c-preprocessor": Kind(4, "programs.c_corners:check_preprocessor", needs=GCC),
    "c-enums": Kind(3, "programs.c_corners:check_enums", needs=GCC),
    "c-jumps": Kind(3, "programs.c_jumps:check", needs=GCC),
    "c-structs": Kind(3, "programs.c_structs:check", needs=GCC),
    "c-workspaces": Kind(3, "programs.c_workspaces:check", needs=GCC),
    "c-scratch": Kind(1, "programs.c_scratch:check", needs=GCC),
    "c-algebra": Kind(1, "programs.c_algebra:check", needs=GCC),
    "c-matched": Kind(4, "programs.c_algebra:check_matched", needs=(*GCC, "scipy_openblas32")),
    "matched-extremes": Kind(4, "programs.blas_extremes:check", needs=(*GCC, "scipy_openblas32")),
    "masked-accesses": Kind(4, "programs.masks:check", needs=("as", "objdump")),
    "tflite": Kind(6, "programs.tflite:check", needs=LITERT),
    "torch-functions": Kind(1, "programs.pytorch:check_function", UNSUPPORTED, ("torch",)),
    "torch-networks": Kind(1, "programs.pytorch:check_network", needs=("torch",)),
    "gpu-traced": Kind(8, "programs.gpu:check_traced", UNSUPPORTED, GCC),
    "gpu-bound": Kind(4, "programs.gpu:check_bound", (*UNSUPPORTED, el.ScheduleError), GCC),
    "gpu-scripts": Kind(2, "programs.gpu:check_scripts", (el.ScheduleError,), GCC),
    "damaged-mlir": Kind(220, "mutations.languages:check_mlir", ANY_ERROR),
    "damaged-script": Kind(70, "mutations.languages:check_script", ANY_ERROR),
    "damaged-c": Kind(25, "mutations.languages:check_c", ANY_ERROR),
    "damaged-patterns": Kind(12, "mutations.patterns:check", ANY_ERROR),
    "damaged-einsum": Kind(140, "mutations.languages:check_einsum", ANY_ERROR),
    "damaged-trace": Kind(15, "mutations.languages:check_trace", ANY_ERROR),
    "damaged-mtx": Kind(160, "mutations.files:check_mtx", ANY_ERROR),
    "damaged-tns": Kind(130, "mutations.files:check_tns", ANY_ERROR),
    "damaged-npy": Kind(120, "mutations.files:check_npy", ANY_ERROR),
    "damaged-npz": Kind(110, "mutations.files:check_npz", ANY_ERROR),
    "damaged-ttx": Kind(30, "mutations.files:check_ttx", ANY_ERROR),
    "damaged-csv": Kind(60, "mutations.tables:check_csv", ANY_ERROR),
    "damaged-edges": Kind(40, "mutations.tables:check_edges", ANY_ERROR),
    "damaged-rb": Kind(60, "mutations.matrix_files:check_rb", ANY_ERROR),
    "damaged-mat": Kind(60, "mutations.matrix_files:check_mat", ANY_ERROR),
    "damaged-tar": Kind(30, "mutations.matrix_files:check_tar", ANY_ERROR),
    "damaged-tflite": Kind(70, "mutations.models:check_tflite", ANY_ERROR, LITERT),
    "damaged-log": Kind(30, "mutations.logs:check", ANY_ERROR),
}


def kind_of(seed, names):
    return random.Random(f"kind {seed}").choices(names, [KINDS[name].weight for name in names])[0]
