"""Programs of any size, through each door. Each function of `n` compiles one and runs it."""

import numpy as np
import scipy.sparse as sp

import einloom as el

X = np.linspace(0, 1, 8)
VECTOR, BUFFER = "tensor<8xf64>", 'T.Buffer((8,), "float64")'


def agree(function, *args):
    got, due = el.jit(function, strict=True)(*args), function(*args)
    np.testing.assert_allclose(*[x.toarray() if sp.issparse(x) else x for x in (got, due)])


def written(lines, **names):
    exec("\n".join(lines), scope := {"np": np, **names})
    return scope["f"]


def numpy_chain(n):
    agree(written(["def f(x):", *[f" x = x * 0.5 + {k}" for k in range(n)], " return x"]), X)


def numpy_nests(n):
    steps = [f" x = np.cumsum(x) / {k + 5}" for k in range(n)]
    agree(written(["def f(x):", *steps, " return x"]), X)


def numpy_reductions(n):
    steps = [f" x = x - x.sum(axis=1, keepdims=True) / {k + 5}" for k in range(n)]
    agree(written(["def f(x):", *steps, " return x"]), np.outer(X, X))


def numpy_updates(n):
    steps = [f" y[{k % 8}] += y[{(k + 3) % 8}] / {k + 2}" for k in range(n)]
    agree(written(["def f(x):", " y = x.copy()", *steps, " return y"]), X)


def numpy_arguments(n):
    agree(lambda *xs: sum(xs), *[X + k for k in range(n)])


def numpy_results(n):
    agree(lambda x: [x * k for k in list(range(n))], X)


def numpy_pieces(n):
    agree(lambda xs: np.concatenate(xs), [X + k for k in range(n)])


def numpy_sparse_sum(n):
    agree(lambda xs: sum(xs[1:], xs[0]), [sp.csr_array(np.eye(8, k=k % 7)) for k in range(n)])


def einsum_operands(n):
    operands = [item for k in range(n) for item in (np.eye(3) / 2, [k % 50, (k + 1) % 50])]
    got = el.jit(lambda: np.einsum(*operands, []), strict=True)()
    np.testing.assert_allclose(got, 3 / 2**n)


def run(text, language, due):
    x, exe = X.copy(), el.build(el.parse(text, language))
    result = exe["f0"](x)
    np.testing.assert_allclose(x if result is None else result, due)


def c_function(body, number=0):
    return f"void f{number}(double x[8]) {{\n{body}\n}}\n"


def c_functions(n):
    body = "for (int i = 0; i < 8; i++) x[i] += {};"
    run("".join(c_function(body.format(k + 1), k) for k in range(n)), "c", X + 1)


def c_nests(n):
    run(c_function("for (int i = 0; i < 8; i++) x[i] += 1;\n" * n), "c", X + n)


def c_statements(n):
    run(c_function("for (int i = 0; i < 8; i++) {\n" + "x[i] += 1;\n" * n + "}"), "c", X + n)


def c_scalars(n):
    steps = "".join(f"double t{k + 1} = t{k} + 1;\n" for k in range(n))
    body = f"for (int i = 0; i < 8; i++) {{\ndouble t0 = x[i];\n{steps}x[i] = t{n};\n}}"
    run(c_function(body), "c", X + n)


def c_expression(n):
    run(c_function("for (int i = 0; i < 8; i++) x[i] = x[i]" + " + 1" * n + ";"), "c", X + n)


def c_nesting(n):
    loops = "".join(f"for (int i{k} = 0; i{k} < 1; i{k}++)\n" for k in range(n))
    run(c_function(f"{loops}for (int i = 0; i < 8; i++) x[i] += 1;"), "c", X + 1)


def c_branches(n):
    cases = "".join(f"if (x[i] > {n - k + 1}) x[i] = {k}; else\n" for k in range(n))
    run(c_function(f"for (int i = 0; i < 8; i++) {cases} x[i] += 1;"), "c", X + 1)


def script_function(lines, number=0):
    return "\n ".join([f"@T.prim_func\ndef f{number}(x: {BUFFER}):", *lines]) + "\n"


def script_functions(n):
    bodies = [["for i in range(8):", f" x[i] += {k + 1}"] for k in range(n)]
    run("".join(map(script_function, bodies, range(n))), "script", X + 1)


def script_nests(n):
    run(script_function(["for i in range(8):", " x[i] += 1"] * n), "script", X + n)


def script_statements(n):
    run(script_function(["for i in range(8):", *[" x[i] += 1"] * n]), "script", X + n)


def script_expression(n):
    run(script_function(["for i in range(8):", " x[i] = x[i]" + " + 1" * n]), "script", X + n)


def script_nesting(n):
    names = "".join(f"i{k}, " for k in range(n))
    lines = [f"for {names}i in T.grid({'1, ' * n}8):", " x[i] += 1"]
    run(script_function(lines), "script", X + 1)


def mlir_function(lines, number=0):
    start = f"func.func @f{number}(%x0: {VECTOR}) -> {VECTOR} {{"
    one = f"%one = arith.constant dense<{number + 1}.0> : {VECTOR}"
    return "\n".join([start, one, *lines, "}\n"])


def mlir_sums(n):
    step = "%x{} = linalg.add ins(%x{}, %one : {v}, {v}) outs(%x0 : {v}) -> {v}"
    return [*[step.format(k + 1, k, v=VECTOR) for k in range(n)], f"return %x{n} : {VECTOR}"]


def mlir_functions(n):
    run("".join(mlir_function(mlir_sums(1), k) for k in range(n)), "mlir", X + 1)


def mlir_ops(n):
    run(mlir_function(mlir_sums(n)), "mlir", X + n)


def mlir_nests(n):
    nest = """affine.for %i = 0 to 8 {
      %a = affine.load %x[%i] : memref<8xf64>
      %b = arith.addf %a, %one : f64
      affine.store %b, %x[%i] : memref<8xf64>
    }\n"""
    start = "func.func @f0(%x: memref<8xf64>) {\n%one = arith.constant 1.0 : f64\n"
    run(f"{start}{nest * n}return\n}}", "mlir", X + n)


def mlir_expression(n):
    steps = "".join(f"%t{k + 1} = arith.addf %t{k}, %c : f64\n" for k in range(n))
    body = f"(%t0: f64, %c: f64) {{\n{steps}linalg.yield %t{n} : f64\n}}"
    op = f"%y = linalg.map ins(%x0, %one : {VECTOR}, {VECTOR}) outs(%x0 : {VECTOR}) {body}"
    run(mlir_function([op, f"return %y : {VECTOR}"]), "mlir", X + n)
