"""`Module.mlir()`: MLIR accepts the text and computes the same, and so does our own reader."""

import re

import numpy as np
import pytest
import scipy.sparse as sp
from helpers.mlir_tools import OPT, needs_mlir, run, verify
from helpers.numpy_oracle import assert_same, dense, ints, sparse_ints

import einloom as el
from einloom import linalg

A, B, V = ints(4, 6), ints(6, 5), ints(6, seed=1)
S, T = (sp.csr_array(sparse_ints(4, 6, seed=seed)) for seed in (0, 1))


def assigned(a, v):
    b = a.copy()
    b[:2, 1:] = v[:5]
    b[3, ::2] += 1
    return b


def flipped(v):
    w = v.copy()
    w[:0:-2] = v[:3]
    return w


def dots(a, b):
    body = lambda x, y, total: total + abs(x - y)  # noqa: E731
    return linalg.reduce(ins=[a, b], outs=[np.ones(4)], dimensions=[1], body=body)


def horner(a):
    return linalg.reduce(ins=[a], outs=[a[:, 0]], dimensions=[1], body=lambda x, t: t * 2 + x)


# Each is a function, its arguments, and something that its text must contain.
PROGRAMS = {
    "matmul": (np.matmul, (A, B), "linalg.matmul"),
    "transposed": (lambda a: a @ a.T, (A,), "linalg.contract"),
    "matvec": (lambda a, v: np.exp(a @ v * 0.0), (A, V), "linalg.matvec"),
    "widening": (np.matmul, (A.astype("int8"), B.astype("int32")), "linalg.matmul"),
    "sum": (lambda a: a.sum(0), (A,), "linalg.reduce"),
    "dots": (dots, (A, A + 1), "linalg.generic"),
    "fold": (horner, (A,), "linalg.reduce"),
    "argmax": (lambda a: (a.argmax(1), a.argmin()), (A,), "linalg.index"),
    "transpose": (lambda a: a.T.copy(), (A,), "linalg.transpose"),
    "broadcast": (lambda v: np.broadcast_to(v, (3, 6)), (V,), "linalg.broadcast"),
    "stencil": (lambda v: v[1:] - v[:-1] * v[::-1][1:], (V,), "tensor.extract_slice"),
    "reshape": (lambda a: a.reshape(3, 8) + 1, (A,), "floordiv"),
    "stack": (lambda a, v: np.array([a[0], v, a[2]]), (A, V), "linalg.generic"),
    "assign": (assigned, (A, V), "tensor.insert_slice"),
    "flipped assign": (flipped, (V,), "tensor.insert_slice"),
    "scan": (np.cumsum, (V,), "scf.for"),
    "gather": (lambda v, at: v[at], (V, np.array([5, -1, 2])), "tensor.extract"),
    "scalars": (lambda a, x, n: a * x + np.arange(6) * n, (A, 1.5, 3), "f64"),
    "empty": (lambda a, b: a[:, :0] @ b[:0] + 1, (A, B), "linalg.fill"),
    "unsigned": (lambda a: (a - 2).max(0), (ints(4, 6, dtype="uint8"),), "maxui"),
    "complex": (lambda z: (z @ z.T).conj() * 2j, (ints(3, 4, dtype="complex64"),), "complex.mul"),
    "spmv": (np.matmul, (S, V), "#sparse_tensor.encoding"),
    "csc": (np.matmul, (S.tocsc(), B), "(d1 : dense, d0 : compressed)"),
    "coo": (np.matmul, (S.tocoo(), V), "singleton"),
    "blocks": (np.matmul, (S.tobsr((2, 3)), V), "d1 mod 3"),
    "sddmm": (lambda s, a, b: s * (a @ b), (S, ints(4, 3), ints(3, 6)), "tensor<4x6xf64, #csr>"),
    "union": (lambda s, t: s + 2 * t, (S, T), "linalg.add"),
    "spgemm": (lambda s, t: s @ t, (S, T.T.tocsr()), "linalg.matmul"),
    "densify": (lambda s: s.toarray(), (S,), "sparse_tensor.convert"),
    "mask": (lambda s, a: np.where(el.stored(s), a, 0), (S, A), "sparse_tensor.unary"),
    "masked max": (
        lambda s: np.max(s, 1, where=el.stored(s), initial=-9),
        (S,),
        "sparse_tensor.unary",
    ),
    "masked min": (
        lambda s, t: np.min(abs(t), 1, where=el.stored(s), initial=9),
        (S, T),
        "sparse_tensor.unary",
    ),
}
# MLIR's sparsifier can't lower a test for presence whose result is an ordinary value.
BEYOND_THE_SPARSIFIER = ("mask", "masked max", "masked min")


def results_of(function, *args):
    results = function(*args)
    return list(results) if isinstance(results, tuple) else [results]


@pytest.fixture(params=PROGRAMS)
def program(request):
    function, args, expected = PROGRAMS[request.param]
    jitted = el.jit(function)
    return jitted, args, results_of(el.interpret(jitted.trace(*args)), *args), expected


def test_the_text_is_idiomatic(program):
    jitted, args, _, expected = program
    assert expected in jitted.trace(*args).mlir()
    loops = jitted.lower(*args).mlir()
    assert "scf.for" in loops and "linalg." not in loops


@needs_mlir
def test_mlir_agrees_at_every_stage(program, request, exhaustive):
    jitted, args, wanted, _ = program
    ops, loops = jitted.trace(*args), jitted.lower(*args)
    scheduled = el.autoschedule(loops).mod
    verify(ops.mlir(), loops.mlir())
    runs = [loops, scheduled] if exhaustive else [scheduled]
    for module in runs + [ops] * (request.node.callspec.id not in BEYOND_THE_SPARSIFIER):
        assert_same(run(module.mlir(), args, wanted), list(map(dense, wanted)))


def test_our_reader_agrees_at_every_stage(program):
    jitted, args, wanted, _ = program
    ops, loops = jitted.trace(*args), jitted.lower(*args)
    for module in (ops, loops, el.autoschedule(loops).mod):
        got = results_of(el.interpret(el.parse(module.mlir(), "mlir")), *args)
        assert_same(got, wanted)
        assert list(map(entries, got)) == list(map(entries, wanted))


def entries(x):
    return getattr(x, "nnz", None)


@pytest.mark.parametrize(
    "name", ["matmul", "sum", "fold", "argmax", "spmv", "sddmm", "blocks", "unsigned"]
)
def test_text_that_is_read_and_written_again_is_the_same(name):
    function, args, _ = PROGRAMS[name]
    module = el.jit(function).trace(*args)
    again = el.parse(module.mlir(), "mlir")
    assert again.mlir() == module.mlir()
    assert reducers(again) == reducers(module)


WINDOWS = """
func.func @main(%x: tensor<?xf64>, %w: tensor<?xf64>, %y: tensor<?xf64>) -> tensor<?xf64> {
  %r = linalg.generic {
      indexing_maps = [affine_map<(i, k) -> (2 * i + k)>, affine_map<(i, k) -> (k)>,
                       affine_map<(i, k) -> (i)>],
      iterator_types = ["parallel", "reduction"]}
      ins(%x, %w : tensor<?xf64>, tensor<?xf64>) outs(%y : tensor<?xf64>) {
    ^bb0(%a: f64, %b: f64, %total: f64):
      %gap = arith.subf %a, %b : f64
      %sum = arith.addf %total, %gap : f64
      linalg.yield %sum : f64
  } -> tensor<?xf64>
  return %r : tensor<?xf64>
}"""


def test_conditions_on_sizes_read_back_as_conditions():
    module = el.parse(WINDOWS, "mlir")
    again = el.parse(module.mlir(), "mlir")
    assert again.mlir() == module.mlir() and reducers(again) == ["add"]
    with pytest.raises(el.ArgumentError, match="conditions on sizes"):
        el.build(again)(V, V[:3], V[:3])


def test_an_op_on_memrefs_reads_back_as_one_op():
    text = re.sub(r" -> tensor<.*?>|%r = |%r : .*", "", WINDOWS).replace("tensor<", "memref<")
    module = el.parse(text, "mlir")
    again = el.parse(module.mlir(), "mlir")
    assert again.mlir() == module.mlir() and len(again["main"].body.ops) == 1
    el.build(again)(np.arange(5.0), np.ones(3), y := np.ones(2))
    assert y.tolist() == [1, 7]


COUNTERS = {
    "mlir": """ml_program.global private mutable @seen(dense<1.0> : tensor<2xf64>) : tensor<2xf64>
    func.func @add(%x: tensor<2xf64>) {
      %old = ml_program.global_load @seen : tensor<2xf64>
      %new = arith.addf %old, %x : tensor<2xf64>
      ml_program.global_store @seen = %new : tensor<2xf64>
      return }
    func.func @last() -> f64 {
      %seen = ml_program.global_load @seen : tensor<2xf64>
      %one = arith.constant 1 : index
      %last = tensor.extract %seen[%one] : tensor<2xf64>
      return %last : f64 }""",
    "c": """double seen[2] = {1, 1};
    void add(const double x[2]) { for (int i = 0; i < 2; i++) seen[i] += x[i]; }
    double last(void) { return seen[1]; }""",
}


@pytest.mark.parametrize("language", COUNTERS)
def test_what_lasts_between_calls_is_a_global(language):
    text = el.parse(COUNTERS[language], language).mlir()
    functions = el.build(el.parse(text, "mlir"))
    for _ in range(2):
        functions["add"](np.array([5.0, 3.0]))
    assert functions["last"]() == 7
    if OPT:
        verify(text)


def reducers(module):
    return [op.reducer.name for op in module["main"].body.ops if op.reducer]


@pytest.mark.parametrize("stage", ["trace", "lower"])
def test_updates_are_made_in_place(stage):
    def update(a, s, v):
        a += v
        s *= 2
        return a.sum(1)

    a, s = A.copy(), S.copy()
    text = getattr(el.jit(update), stage)(a, s, V).mlir()
    if OPT:
        verify(text)
    assert_same([el.build(el.parse(text, "mlir"))(a, s, V), a], [(A + V).sum(1), A + V])


SEARCH = """
void search(int n, double x[n], double y[n], int found[1]) {
  int i = 0;
  while (i < n) {
    if (x[i] < -2) { found[0] = i; break; }
    y[i] = x[i] / 2;
    i++;
  }
}"""


def test_loops_with_breaks_and_dynamic_sizes():
    text = el.parse(SEARCH, "c").mlir()
    if OPT:
        verify(text)
    x, y, found = np.array([4.0, 2, -3, 8]), np.zeros(4), np.zeros(1, "int32")
    el.build(el.parse(text, "mlir"))(4, x, y, found)
    assert (y.tolist(), found[0]) == ([2, 1, 0, 0], 2)


def test_names_stay_inert():
    name = 'f"() {\n} // \\ é'
    jitted = el.jit(lambda tree: tree[name] + tree["0"] + tree["%0"])
    module = el.Module({name: jitted.trace({name: V, "0": V, "%0": V})["main"]})
    if OPT:
        verify(module.mlir())
    assert_same(el.interpret(el.parse(module.mlir(), "mlir"))[name](V, V, V), 3 * V)


UFUNCS = """add subtract multiply divide floor_divide remainder fmod power maximum minimum fmax less
    greater_equal equal not_equal logical_xor bitwise_and bitwise_xor left_shift right_shift
    copysign arctan2 negative absolute invert sign sqrt exp tanh sin floor rint conjugate isnan"""


@needs_mlir
@pytest.mark.parametrize(
    "dtype", ["bool", "int8", "uint16", "int64", "float16", "float64", "complex64"]
)
def test_mlir_agrees_on_scalar_operations(dtype):
    x, y = ints(40, dtype=dtype), ints(40, dtype=dtype, seed=1)

    def applies(ufunc):
        kept = np.dtype(dtype).char * ufunc.nin + "->"
        is_partial = ufunc in (np.power, np.sin, np.rint) and x.dtype.kind in "ic"
        return not is_partial and any(types.startswith(kept) for types in ufunc.types)

    ufuncs = [ufunc for name in UFUNCS.split() if applies(ufunc := getattr(np, name))]

    def everything(x, y):
        casts = [x.astype(target) for target in ("bool", "uint8", "int32", "float32", "complex128")]
        return (*[ufunc(*(x, y)[: ufunc.nin]) for ufunc in ufuncs], *casts)

    module = el.jit(everything).trace(x, y)
    wanted = el.interpret(module)(x, y)
    assert_same(run(module.mlir(), (x, y), wanted), wanted, tolerance=8)
    assert_same(el.interpret(el.parse(module.mlir(), "mlir"))(x, y), wanted, tolerance=8)


def test_a_maximum_into_a_sparse_output_still_counts_unstored_zeros():
    def largest(x, out):
        return el.linalg.reduce(ins=[x], outs=[out], dimensions=[1], body=np.maximum)

    args = el.convert(np.array([[0.0, 0], [-1, 0]]), "csr"), el.convert(np.array([-2.0, -3]), "csf")
    again = el.parse(el.jit(largest).trace(*args).mlir(), "mlir")
    assert el.interpret(again)(*args).to_dense().tolist() == [0, 0]


def test_loops_that_assemble_coo_read_back():
    S = el.convert(sparse_ints(4, 5), "coo")
    text = el.jit(lambda S: S + S[::-1]).lower(S).mlir()
    assert_same(el.interpret(el.parse(text, "mlir"))(S), dense(S) + dense(S)[::-1])


@needs_mlir
def test_loops_assemble_narrow_coordinates_without_a_sign():
    narrow = el.Format(("dense", "compressed"), crd_bits=16)
    S = el.convert(sparse_ints(4, 5), narrow)
    verify(text := el.jit(lambda S: S + S[::-1], format=narrow).lower(S).mlir())
    assert_same(el.interpret(el.parse(text, "mlir"))(S), dense(S) + dense(S)[::-1])
