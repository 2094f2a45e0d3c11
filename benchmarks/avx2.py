"""Holding every contender to AVX2, on a CPU that has more."""

import os

CPU = "haswell"

_SETTINGS = {
    "EINLOOM_TARGET": CPU,
    "BENCHMARK_CPU": CPU,  # for the contenders that are compilers
    "OPENBLAS_CORETYPE": "Haswell",
    "NPY_DISABLE_CPU_FEATURES": "X86_V4 AVX512_ICL AVX512_SPR",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "ATEN_CPU_CAPABILITY": "avx2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "NUMBA_CPU_NAME": CPU,
    "NUMBA_CPU_FEATURES": "+avx2,+fma,+f16c,+bmi,+bmi2",
    "XLA_FLAGS": "--xla_cpu_max_isa=AVX2",
}

NOTE = (
    "Held to AVX2. GraphBLAS, ONNX Runtime, LiteRT, the MLIR runner and the libraries that JAX "
    "calls are not, and MKL obeys on Intel's CPUs only. Shares are of the whole CPU's peak."
)


def hold():
    os.environ.update(_SETTINGS)


def compilers_cpu():
    return os.environ.get("BENCHMARK_CPU", "native")
