"""The rows of the table, one family a module. Importing a module enters its rows."""

from einloom.frontends.torch.ops import (
    attention,
    bags,
    convolution,
    creation,
    elementwise,
    indexing,
    joining,
    norms,
    pooling,
    products,
    quantized,
    recurrent,
    reductions,
    sorting,
    views,
)
