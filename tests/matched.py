"""C kernels over one set of operands, and a check of a matched kernel against its source."""

import numpy as np

import einloom as el

SIZES = 7, 18, 5
SIDE = 20  # of every array, so each leading dimension exceeds each size
DTYPES = {"float": "float32", "double": "float64", "int": "int32"}


def kernel_text(body, real="double"):
    arrays = [f"{real} {name}[{SIDE}][{SIDE}]" for name in "ABC"]
    arrays += [f"{real} {name}[{SIDE * 2}]" for name in "xy"]
    return f"void f(int m, int n, int k, {real} alpha, {', '.join(arrays)}) {{\n{body}\n}}\n"


def kernel(body, real="double", **options):
    return el.parse(kernel_text(body, real), "c", **options)


def operands(real="double", sizes=SIZES, alpha=2):
    """Small whole numbers, and diagonals that are safe to divide by."""
    rng, dtype = np.random.default_rng(0), DTYPES[real]
    matrices = [rng.integers(-1, 2, (SIDE, SIDE)) + 3 * np.eye(SIDE) for _ in "ABC"]
    vectors = [rng.integers(-3, 4, SIDE * 2) for _ in "xy"]
    scalar = alpha if real == "int" else float(alpha)
    return [*sizes, scalar, *[each.astype(dtype) for each in matrices + vectors]]


def results(function, args):
    copies = [np.copy(each) if isinstance(each, np.ndarray) else each for each in args]
    function(*copies)
    return [each for each in copies if isinstance(each, np.ndarray)]


def assert_agree(function, module, args):
    """With the interpreter's run of the source."""
    wanted = results(el.interpret(module), args)
    for got, want in zip(results(function, args), wanted, strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-4)


def names(found):
    return [match.pattern for match in found.matches]
