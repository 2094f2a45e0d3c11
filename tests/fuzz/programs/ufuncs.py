"""One ufunc against NumPy, on special values of any dtypes, in vectors and in their remainders."""

import numpy as np
from helpers import supported_calls
from helpers.numpy_oracle import special_values

import einloom as el
from fuzz import arrays

UFUNCS = [
    value
    for name in sorted(supported_calls.functions())
    if isinstance(value := getattr(np, name, None), np.ufunc)
    if name == value.__name__ and not value.signature
]
DTYPES = sorted({*arrays.DTYPES, *arrays.RARE_DTYPES})


def operand(case, shape, dtype):
    """An array that broadcasts to the shape, or a NumPy scalar, or one of Python's."""
    shape = case.pick(shape, shape, shape, shape[1:], [*shape[:-1], 1], [])
    array = case.data.choice(special_values(dtype), shape)
    array = np.where(case.data.random(shape) < 0.5, array, arrays.values(case, shape, dtype))
    if shape:
        return arrays.laid_out(case, array)
    return case.pick(array[()], array.item() if dtype != "uint64" else array)


def check(case):
    ufunc, usual = case.pick(*UFUNCS), case.pick(*arrays.DTYPES, *DTYPES)
    shape = [case.pick(1, 2, 3)] * case.chance(0.3) + [case.pick(*arrays.TILE_SIZES)]
    for _ in range(10):
        dtypes = [case.pick(usual, usual, case.pick(*DTYPES)) for _ in range(ufunc.nin)]
        args = [operand(case, shape, dtype) for dtype in dtypes]
        if ufunc is np.reciprocal and np.result_type(*args).kind in "biu":
            args = [np.where(args[0], args[0], True)]  # what 1 / 0 gives depends on the machine
        try:
            results = ufunc(*args)
        except (TypeError, ValueError, OverflowError):
            usual = case.pick(*DTYPES)
            continue
        case.note(ufunc.__name__)
        return case.expect(el.jit(ufunc, strict=True), args, results, tolerance=16)
    return False
