"""Nests in C that keep a product in a scalar or a row: their results, and their temporaries."""

import math

import numpy as np
from helpers.gcc_oracle import call_c, compile_c

import einloom as el
from einloom import analysis, ir
from einloom.backends.cpu import target
from einloom.driver import pipeline
from einloom.interp import evaluate

# What a schedule may add: the caches, and copies of a row for one tile.
CONSTANT_BYTES, ROWS = 16 << 20, 64


def scratch_bytes(func, **sizes):
    """All the temporaries of one thread, each at the first iteration of its loops and the last."""
    flat = pipeline.flattened(func, target.resolve(), True)
    given = {p: sizes[p.name] for p in flat.params if isinstance(p, ir.Var) and p.name in sizes}

    def total(body, values, end):
        found, values = 0, dict(values)
        for stmt in body:
            if isinstance(stmt, ir.Alloc):
                shape = [_value(extent, values) for extent in stmt.tensor.shape]
                found += math.prod(shape) * stmt.tensor.dtype.size
            elif isinstance(stmt, ir.Let):
                values[stmt.var] = _value(stmt.value, values)
            elif isinstance(stmt, ir.For):
                values[stmt.var] = _value(ir.own_exprs(stmt)[end], values) - end
            found += sum(total(inner, values, end) for inner in ir.bodies(stmt))
        return found

    return max(total(flat.loops, given | {ir.THREADS: 1}, end) for end in (0, 1))


def _value(index, values):
    is_known = index.variables <= values.keys() and not ir.loads(index)
    return int(evaluate(index, values) if is_known else analysis.estimate(index))


def _program(case):
    pick, batched = case.pick, case.chance(0.25)
    columns = f"for (int j = {pick('0', '0', 'i')}; j < {pick('n', 'n', 'n', 'i + 1')}; j++)"
    if case.chance(0.3):
        columns = pick("for (int j = n - 1; j >= 0; j--)", "for (int j = i; j < END; j++)")
        columns = columns.replace("END", pick("n && j < i + 9", "n && j < i + d"))
    left = "(x[i][k] + b)" if batched else "x[i][k]"
    term = pick(f"{left} * w[j][k]", f"({left} - x[j][k]) * w[j][k]", f"{left} & w[j][k]")
    product = f"for (int k = 0; k < d; k++) s += {term};"
    use = pick(
        *("if (s > m) m = s;", "m += s >> 3;", "m = 3 * m + s;", "y[j][0] ^= s;", "t += s / 5;"),
        "if (s < m) { m = s; at = j; }",
        "for (int k = 0; k < d; k++) y[i][k] += s * w[j][k];",
    )
    inner = f"{columns} {{ unsigned s = {pick('0', 'j', 'x[i][0]')}; {product} {use} }}"
    if case.chance(0.25):
        fill = f"{columns} {{ row[j] = 0; {product.replace('s +=', 'row[j] +=')} }}"
        inner = f"{fill} {columns} {{ unsigned s = row[j]; {use} }}"
    row = ["unsigned row[n];", ""][:: pick(1, -1)] if "row" in inner else ["", ""]
    return f"""void f(int n, int d, unsigned x[n][d], unsigned w[n][d], unsigned y[n][d]) {{
      unsigned t = 0; {row[0]}
      {"for (int b = 0; b < d / 2; b++)" * batched} for (int i = 0; i < n; i++) {{
        unsigned m = 1u << 31, at = 0; {row[1]}
        {inner}
        y[i][{"b" if batched else "d - 1"}] += m + at;
      }}
      y[0][0] += t;
    }}"""


def check(case):
    case.note(text := _program(case))
    func = el.parse(text, "c")["f"]
    n = 100_000  # the recipes take it for 1000
    used, source = scratch_bytes(func, n=n, d=8), 3 * n * 8 * 4
    assert used <= CONSTANT_BYTES + 4 * source + ROWS * n * 4, f"{used} bytes of scratch"
    if case.chance(0.6):
        return
    ours, theirs = el.build(func), compile_c(text, "-O1").f
    theirs.restype = None
    for n, d in [(1, 2), (case.pick(47, 97, 200), 5), (case.pick(5, 701), 2)]:
        arrays = case.data.integers(0, 1 << 32, (3, n, d), "uint32")
        case.compare(ours, lambda *args: call_c(theirs, *args), [*map(np.int32, (n, d)), *arrays])
