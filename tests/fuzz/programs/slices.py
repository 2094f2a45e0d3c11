"""Python loops whose slices grow, shrink and move, and loops of no or one trip."""

import einloom as el
from fuzz import arrays
from fuzz.programs.rounding import compiled

SLICES = [":i", ":i + 1", "i:", "i + 1:", "i:i + 3", "i // 2:i", ":n - i", "i::2", "i:i"]
STEPS = [
    "y = A[{0}].sum(0)",
    "y = y + A[{0}].sum(0)",
    "y = A[:, {0}].sum(1)",
    "y = A[{0}].max(0, initial=-9)",
    "y = x[{0}] @ A[{0}]",
    "y[i] = x[i] - A[i, {0}] @ x[{0}]",
    "y[i] = x[i] + y[{0}].sum() % 5",
    "y[{0}] += A[{0}, i]",
    "t = t + A[{0}, {1}].sum()",
    "t = (x[{0}] * x[{0}]).sum()",
    "t = t + (A[{0}] @ A[:, {1}]).sum()",
    "y = y - np.cumsum(x[{0}]).sum()",
]
RANGES = ["n", "n", "n", "1, n", "n - 1, -1, -1", "0, n, 2", "min(n, 1)", "0"]


def check(case):
    n, dtype = case.pick(1, 3, 11, 12, 17, 33, 70), case.pick("float64", "float64", "int64")
    steps = [
        "    " + case.pick(*STEPS).format(case.pick(*SLICES), case.pick(*SLICES))
        for _ in range(case.pick(1, 1, 2))
    ]
    # Few steps are unrolled, and a loop that can't stay one is as slow to compile as it is long.
    head = ["n, y, t = len(x), x * 1, x[0] * 0", f"for i in range({case.pick(*RANGES)}):"]
    function = compiled(case, "A, x", [*head, *steps, "return y, t"])
    args = [arrays.values(case, shape, dtype) for shape in ((n, n), (n,))]
    case.compare(
        el.jit(function, strict_fp=case.chance(0.2), strict=True), function, args, tolerance=1e4
    )
