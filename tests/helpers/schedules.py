"""Small programs to schedule, and ways to look at what a schedule made of them."""

import numpy as np

import einloom as el
from einloom import ir
from helpers.numpy_oracle import assert_same, ints, sparse_ints
from helpers.scripts import script

MATMUL_RELU = script(
    "A: f32[6, 5], B: f32[5, 8], C: f32[6, 8]",
    """
    Y = T.alloc_buffer((6, 8), "float32")
    for i, j, k in T.grid(6, 8, 5):
        with T.block("Y"):
            vi, vj, vk = T.axis.remap("SSR", [i, j, k])
            with T.init():
                Y[vi, vj] = 0.0
            Y[vi, vj] += A[vi, vk] * B[vk, vj]
    for i, j in T.grid(6, 8):
        with T.block("C"):
            vi, vj = T.axis.remap("SS", [i, j])
            C[vi, vj] = T.max(Y[vi, vj], 0.0)
    """,
)

STENCIL = script(
    "A: f32[10], C: f32[8]",
    """
    B = T.alloc_buffer((10,), "float32")
    for i in range(10):
        with T.block("B"):
            vi = T.axis.spatial(10, i)
            B[vi] = A[vi] * 2.0
    for i in range(8):
        with T.block("C"):
            vi = T.axis.spatial(8, i)
            C[vi] = B[vi] - B[vi + 2]
    """,
)


def spmv(format="csr"):
    return script(
        f'S: T.Buffer((6, 7), "float32", format="{format}"), x: f32[7], y: f32[6]',
        """
        for i, j in T.grid(6, 7):
            with T.block("y"):
                vi, vj = T.axis.remap("SR", [i, j])
                with T.init():
                    y[vi] = 0.0
                y[vi] += S[vi, vj] * x[vj]
        """,
    )


def two_maps(indices, value="B[{}] + 1.0"):
    return script(
        "A: f32[3, 4], C: f32[12]",
        f"""
        B = T.alloc_buffer((3, 4), "float32")
        for i, j in T.grid(3, 4):
            with T.block("B"):
                vi, vj = T.axis.remap("SS", [i, j])
                B[vi, vj] = A[vi, vj] * 2.0
        for i in range(12):
            with T.block("C"):
                vi = T.axis.spatial(12, i)
                C[vi] = {value.format(indices)}
        """,
    )


def outline(sch):
    """Such as "i:6 (j:8/vector B | C)": each loop with its extent and kind, and each block."""

    def of_body(body):
        parts = [of(stmt) for stmt in body if isinstance(stmt, ir.For | ir.Block)]
        return f"({' | '.join(parts)})" if len(parts) > 1 else "".join(parts)

    def of(stmt):
        if isinstance(stmt, ir.Block):
            return f"{stmt.name} {of_body(stmt.init + stmt.body)}".strip()
        count = ir.constant(stmt.domain.stop - stmt.domain.start)
        extent = "" if count is None else f":{count}"
        kind = "" if stmt.kind == "serial" else f"/{stmt.kind}"
        return f"{stmt.var.name}{extent}{kind} {of_body(stmt.body)}"

    return " | ".join(of(stmt) for stmt in sch.mod["main"].loops if not isinstance(stmt, ir.Alloc))


def assert_unchanged(sch, module):
    """Interpreted or compiled, the schedule does what the interpreter does without it."""

    def outputs(run):
        arguments = []
        for param in module["main"].params:
            shape, dtype = map(ir.constant, param.shape), param.dtype.name
            if param.is_sparse:
                arguments.append(el.convert(sparse_ints(*shape, dtype=dtype), param.format))
            else:
                arguments.append(np.array(ints(*shape, dtype=dtype)))
        run(*arguments)
        return arguments

    for run in (el.interpret(sch.mod), el.build(sch)):
        assert_same(outputs(run), outputs(el.interpret(module)))
