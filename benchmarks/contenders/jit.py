"""einloom's own `jit`, as the mark for the same kernels when they come as MLIR text or a script."""

import einloom as el
from benchmarks.contenders.einloom import matmul, sddmm

generic_matmul, generic_sddmm = matmul, sddmm
tutorial_matmul = matmul
wrap = decorate = el.jit
