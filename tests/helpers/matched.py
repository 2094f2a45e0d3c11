"""C kernels over one set of operands, and a check of a matched kernel against its source."""

import numpy as np

import einloom as el

SIZES = 7, 18, 5
SIDE = 20  # of every array, so each leading dimension exceeds each size
DTYPES = {"float": "float32", "double": "float64", "int": "int32"}

ROWS, UP = "for (int i = 0; i < m; i++)", "for (int i = m - 1; i >= 0; i--)"
COLUMNS, DEPTH = "for (int j = 0; j < n; j++)", "for (int p = 0; p < k; p++)"
BEFORE, AFTER = "for (int p = 0; p < i; p++)", "for (int p = i + 1; p < m; p++)"
LOWER, UPPER = "for (int j = 0; j <= i; j++)", "for (int j = i; j < m; j++)"
RANK_1 = "C[i][j] = C[i][j] + alpha * A[i][p] * A[j][p];"
RANK_2 = "C[i][j] = C[i][j] + alpha * (A[i][p] * B[j][p] + B[i][p] * A[j][p]);"
MULTIPLY, SCALE = "B[i][j] = B[i][j] + A[i][p] * B[p][j];", "B[i][j] *= A[i][i];"
SOLVE, DIVIDE = "B[i][j] = B[i][j] - A[i][p] * B[p][j];", "B[i][j] /= A[i][i];"
SOLVE_1, DIVIDE_1 = "x[i] = x[i] - A[i][p] * x[p];", "x[i] /= A[i][i];"

NESTS = {
    "gemm": f"{ROWS} {COLUMNS} {DEPTH} C[i][j] = C[i][j] + alpha * A[i][p] * B[p][j];",
    "syrk_lower": f"{ROWS} {LOWER} {DEPTH} {RANK_1}",
    "syrk_upper": f"{ROWS} {UPPER} {DEPTH} {RANK_1}",
    "syr2k_lower": f"{ROWS} {LOWER} {DEPTH} {RANK_2}",
    "syr2k_upper": f"{ROWS} {UPPER} {DEPTH} {RANK_2}",
    "trmm_lower": f"{UP} {COLUMNS} {{ {SCALE} {BEFORE} {MULTIPLY} }}",
    "trmm_upper": f"{ROWS} {COLUMNS} {{ {SCALE} {AFTER} {MULTIPLY} }}",
    "trmm_lower_unit": f"{UP} {COLUMNS} {BEFORE} {MULTIPLY}",
    "trmm_upper_unit": f"{ROWS} {COLUMNS} {AFTER} {MULTIPLY}",
    "trsm_lower": f"{ROWS} {COLUMNS} {{ {BEFORE} {SOLVE} {DIVIDE} }}",
    "trsm_upper": f"{UP} {COLUMNS} {{ {AFTER} {SOLVE} {DIVIDE} }}",
    "trsm_lower_unit": f"{ROWS} {COLUMNS} {BEFORE} {SOLVE}",
    "trsm_upper_unit": f"{UP} {COLUMNS} {AFTER} {SOLVE}",
    "trsv_lower": f"{ROWS} {{ {BEFORE} {SOLVE_1} {DIVIDE_1} }}",
    "trsv_upper": f"{UP} {{ {AFTER} {SOLVE_1} {DIVIDE_1} }}",
    "trsv_lower_unit": f"{ROWS} {BEFORE} {SOLVE_1}",
    "trsv_upper_unit": f"{UP} {AFTER} {SOLVE_1}",
    "gemv": f"{ROWS} {COLUMNS} y[i] = y[i] + alpha * A[i][j] * x[j];",
    "ger": f"{ROWS} {COLUMNS} A[i][j] = A[i][j] + alpha * x[i] * y[j];",
    "dot": f"{COLUMNS} C[1][2] = C[1][2] + x[j] * y[j];",
    "axpy": f"{COLUMNS} y[j] = y[j] + alpha * x[j];",
    "scal": f"{COLUMNS} x[j] = x[j] * alpha;",
}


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
