"""One module for each dialect. Importing one adds its rows to the table of operations."""

from einloom.frontends.mlir.dialects import (
    affine,
    arith,
    bufferization,
    func,
    globals,
    index,
    linalg,
    maths,
    memref,
    packing,
    scf,
    semiring,
    sparse_buffers,
    sparse_tensor,
    tensor,
    tm_tensor,
    vector,
)
