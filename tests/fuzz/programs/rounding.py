"""Real floats: elementwise results bit for bit, and sums against the source's own error bound."""

import numpy as np
import scipy.sparse as sp
from helpers.error_bounds import assert_within_bound

import einloom as el
from fuzz import arrays

EXACT = [
    *["{} + {}", "{} - {}", "{} * {}", "{} * {} + {}", "{} - {} * {}"] * 2,
    *["{} / {}", "np.sqrt(abs({}))", "np.where({} < {}, {}, {})", "np.maximum({}, {})", "-{}"],
    *["{0} - {0}.min()", "{0}.max(0) - {0}", "{0} - {0}[-1]", "np.cumsum({}, 0)", "{}[::-1]"],
    *["{} * 0.37", "{} / 3", "0.7 + {}", "np.diff({}, axis=0, prepend=0)", "np.rad2deg({})"],
]
LIBRARY = [
    "np.linspace({}.min(), {}.max(), 23)",
    "np.histogram({}, 10)[0]",
    "np.histogram(np.round({}, 1), 20)[1]",
    "np.polyval([0.3, -1.7, 0.9], {})",
    "np.gradient(np.pad({}.ravel(), 1), 0.3, edge_order=2)",
    "{}.prod(0)",
]
APPROXIMATE = ["np.exp", "np.tanh", "np.sin", "np.log1p", "np.cbrt", "1.7 **", "0.37 *"]
# Each is exactly zero if every reader of y sees the same bits.
IDENTITIES = [
    "(y - y.min()).min()",
    "(y.max() - y).min()",
    "(y - y[2])[2]",
    "y.max() - np.maximum(y[:-1].max(), y[-1])",
    "y[:2].sum() - (y[0] + y[1])",
    "(y * 2 - y).max() - y.max()",
]


def compiled(case, names, lines):
    source = f"def f({names}):\n    " + "\n    ".join(lines)
    case.note(source)
    exec(source, namespace := {"np": np})
    return namespace["f"]


def check_bits(case):
    dtype = case.pick("float32", "float64")
    shape = [case.pick(*arrays.TILE_SIZES) for _ in range(case.pick(1, 2))]
    args = [arrays.laid_out(case, case.data.normal(size=shape).astype(dtype)) for _ in "ab"]
    names, lines = ["a", "b"], []
    for step in range(case.rng.randint(1, 5)):
        lines.append(f"t{step} = " + case.pick(*EXACT).format(*case.rng.choices(names[-3:], k=4)))
        names.append(f"t{step}")
    result = case.pick(*LIBRARY) if case.chance(0.3) else "{} * 1"
    function = compiled(case, "a, b", [*lines, "return " + result.format(*names[::-1])])
    try:
        function(*args)
    except ValueError:  # a histogram of what isn't finite, or of too narrow a range
        return False
    return case.compare(el.jit(function, strict=True), function, args)


def check_one_rounding(case):
    dtype, size = case.pick("float32", "float64"), case.pick(*arrays.TILE_SIZES) + 3
    x, w = case.data.uniform(0.1, 3, (2, size)).astype(dtype)
    source = case.pick("x", "x * w", "np.pad(x, 1, constant_values=1.3)", f"np.arange({size}) / 7")
    lines = [f"y = {case.pick(*APPROXIMATE)}({source})", f"return {case.pick(*IDENTITIES)}"]
    assert el.jit(compiled(case, "x, w", lines), strict=True)(x, w) == 0


# U and W are close, S is close to U @ V.T, and A is close to its column means m. The products of
# `big` and x overflow only if they are summed before they are divided by c. The square of `up`
# is out of range.
SUMS = [
    "((U @ V.T - W @ V.T) ** 2).sum({})",
    "((S - U @ V.T) ** 2).sum({})",
    "((U @ V.T - S) * (W @ V.T - S)).sum({})",
    "((L @ R.T) ** 2).sum({})",
    "((A - m) ** 2).sum({})",
    "(A - m) @ x",
    "(A - m).sum({})",
    "((S - U @ V.T) @ V).sum({})",
    "(big / c).sum()",
    "(big / c) @ x",
    "(big[:, None] / c * x).sum({})",
    "(U @ V.T * (1 / c)) @ big",
    "(U * up) @ (V.T / up) @ (x / up)",
    "(U / up) @ (V.T * up) @ (x * up)",
    "((S * up) * ((U * up) @ (V.T / up))).sum({})",
    "(U * x[0] * V[0] - W * x[0] * V[0]).sum({})",
]


def check_sums(case):
    dtype, normal = np.dtype(case.pick("float32", "float64")), case.data.normal
    n, m, k = case.pick(150, 257), case.pick(130, 200), case.pick(2, 3)
    gap = case.pick(0, 1, 1e-2, 1e-4, 1e-6, 1e-9)
    U, V = normal(size=(n, k)), normal(size=(m, k))
    W, means = U + gap * normal(size=U.shape), 1000 + normal(size=m)
    top = float(np.finfo(dtype).max)
    given = {
        **{"U": U, "V": V, "W": W, "L": np.hstack([U, -W]), "R": np.hstack([V, V]), "m": means},
        **{"S": U @ V.T + gap * normal(size=(n, m)), "A": means + gap * normal(size=(n, m))},
        **{"x": case.data.uniform(0.5, 1, m), "big": top / case.data.uniform(4, 8, m)},
    }
    given = {name: array.astype(dtype) for name, array in given.items()} | {"c": dtype.type(1e9)}
    given["up"] = dtype.type(top**0.6)
    if case.chance(0.6):
        given |= {name: sp.csr_array(given[name]) for name in "SA"}
    formula = case.pick(*SUMS).format(case.pick("", "", 0, 1))
    names = compile(formula, "<formula>", "eval").co_names
    given = {name: value for name, value in given.items() if name in names}
    function = compiled(case, ", ".join(given), [f"return {formula}"])
    case.note(f"{dtype}, apart by {gap}")
    args = list(given.values())
    assert_within_bound(el.jit(function, strict=True)(*args), function, args)
