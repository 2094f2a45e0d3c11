"""Loop nests written as the planner would, run before and after `lower_sparse`."""

import itertools
import random
from dataclasses import replace

import numpy as np
import pytest
import scipy.sparse as sp

import einloom as el
from einloom import ir, storage
from einloom.backends.cpu.target import resolve
from einloom.backends.sparse_calls import Disordered
from einloom.driver import compile_function
from einloom.interp import interpret
from einloom.ir.formats import is_one_list
from einloom.ir.verify import verify
from einloom.lower import lower_sparse

F64 = ir.FLOAT64
ADD = ir.reducer("add", F64)
PAIRS = [
    ("dense", "dense"),
    ("dense", "compressed"),
    ("compressed", "dense"),
    ("compressed", "compressed"),
    ("compressed", "singleton"),
]
TRIPLES = [
    (*pair, last)
    for pair in PAIRS
    for last in ("dense", "compressed", "singleton")
    if (pair[1], last) != ("dense", "singleton")
]


def layout(levels, order=None, pos_bits=32, crd_bits=32, block=None):
    return ir.Format(levels, order, pos_bits=pos_bits, crd_bits=crd_bits, block=block)


CSR, CSC = layout(PAIRS[1]), layout(PAIRS[1], (1, 0))
DCSR, COO = layout(PAIRS[3]), layout(PAIRS[4])
MATRICES = [layout(levels, order) for levels in PAIRS for order in ((0, 1), (1, 0))]


def tensor(name, shape, format=None, **fields):
    return ir.Tensor(name, F64, tuple(map(ir.as_index, shape)), format, **fields)


def data(shape, seed=0, density=0.35):
    rng = np.random.default_rng(seed)
    values = rng.integers(1, 9, shape) * (rng.random(shape) < density)
    values[shape[0] // 2] = 0
    return values.astype(float)


class Loops:
    """Opens loops from the outside in. Each method gives the loop's coordinate."""

    def __init__(self):
        self.headers = []

    def _open(self, var, domain, kind="serial"):
        self.headers.append(ir.For(var, domain, (), kind))
        return var

    def range(self, extent, kind="serial"):
        return self._open(ir.Var("i"), ir.Range(ir.as_index(0), ir.as_index(extent)), kind)

    def level(self, S, *path, kind="serial"):
        if S.format.tree[len(path)].is_full:
            return self.range(S.level_extents[len(path)], kind)
        bounds = ir.Range(ir.Position(S, path, False), ir.Position(S, path, True))
        return ir.Coordinate(S, path, self._open(ir.Var("p"), bounds, kind))

    def entries(self, S):
        """The indices of each stored entry, in storage order."""
        path, indices = [], [0] * S.rank
        for level in S.format.tree:
            path.append(self.level(S, *path))
            indices[level.axis] += path[-1] * (1 if level.interior else level.block)
        return tuple(indices)

    def merge(self, extent, support):
        var = ir.Var("c")
        return self._open(var, ir.Merge(ir.as_index(extent), support(var)))

    def around(self, *body):
        for header in reversed(self.headers):
            body = (replace(header, body=body),)
        return body


def cleared(out):
    loops = Loops()
    return loops.around(ir.Store(out[tuple(map(loops.range, out.shape))], ir.const(0, F64)))


def add_into(target, *factors):
    value = factors[0] if len(factors) == 1 else ir.prim("mul", *factors)
    return ir.Reduce((target,), ADD, (value,))


def interpret_flat(func, *args):
    """Runs the lowered function in the interpreter, which checks the bounds of every access."""
    flat = lower_sparse(func, resolve())
    verify(flat)
    views = [storage.view(arg) if storage.is_sparse(arg) else None for arg in args]
    parts = [(*v.shape, *v.arrays) if v else (arg,) for v, arg in zip(views, args, strict=True)]
    results = interpret(flat)(*itertools.chain(*parts))
    if not func.results or not func.results[0].is_sparse:
        return results
    shape, *arrays = results
    if is_one_list(func.results[0].format):  # its arrays may have room to spare
        arrays[1:] = [array[: arrays[0][-1]] for array in arrays[1:]]
    return el.SparseTensor.from_arrays(shape.tolist(), func.results[0].format, tuple(arrays))


def compiled(func, *args):
    return compile_function(func, auto=False)(*args)


def assert_identical(got, want):
    if not storage.is_sparse(want):
        np.testing.assert_array_equal(got, want)
        return
    got, want = storage.view(got), storage.view(want)
    assert got.shape == want.shape
    for ours, theirs in zip(got.arrays, want.arrays, strict=True):
        assert ours.dtype == theirs.dtype
        np.testing.assert_array_equal(ours, theirs)


def check(func, arrays, want, runners=(interpret_flat,)):
    """The values must be NumPy's, and the structure that of the unlowered function."""
    pairs = zip(arrays, func.params, strict=True)
    args = [el.convert(array, param.format) if param.is_sparse else array for array, param in pairs]
    reference = interpret(func)(*args)
    for run in runners:
        got = run(func, *args)
        assert_identical(got, reference)
        np.testing.assert_array_equal(got.to_dense() if storage.is_sparse(got) else got, want)


BOTH = (interpret_flat, compiled)


def sample(cases, count, exhaustive):
    cases = list(cases)
    return cases if exhaustive else random.Random(0).sample(cases, count)


def test_a_dense_function_is_untouched():
    out = tensor("out", [3])
    func = ir.Func("f", (), (out,), cleared(out))
    assert lower_sparse(func, resolve()) is func


def matvec(format, shape=(6, 8), finish=lambda value: value, **fields):
    S, x, y = tensor("S", shape, format, **fields), tensor("x", shape[1:]), tensor("y", shape[:1])
    loops = Loops()
    i, j = loops.entries(S)
    update = loops.around(add_into(y[i], finish(S[i, j]), x[j]))
    return ir.Func("matvec", (S, x), (y,), cleared(y) + update)


@pytest.mark.parametrize(
    "format", [*MATRICES, layout(PAIRS[1], block=(3, 2)), layout(PAIRS[4], None, 8, 16)], ids=str
)
def test_position_loops(format):
    a, x = data((6, 8)), np.arange(8.0)
    check(matvec(format), (a, x), a @ x, BOTH)


@pytest.mark.parametrize("format", [*MATRICES, layout(PAIRS[3], block=(3, 2))], ids=str)
@pytest.mark.parametrize("kind", ["serial", "vector"])
def test_any_access_is_found_by_search(format, kind):
    S, out, loops = tensor("S", (6, 8), format), tensor("out", (7, 8)), Loops()
    i, j = loops.range(7), loops.range(8, kind)
    padded = ir.if_then_else(ir.less(i, 6), ir.prim("add", S[i, j], S[i, 7 - j]), S[0, 1])
    func, a = ir.Func("f", (S,), (out,), loops.around(ir.Store(out[i, j], padded))), data((6, 8))
    check(func, (a,), np.vstack([a + a[:, ::-1], np.full(8, a[0, 1])]), BOTH)


def conversion(source, target, shape):
    S, out, loops = tensor("S", shape, source), tensor("out", shape, target), Loops()
    at = loops.entries(S)
    return ir.Func("convert", (S,), (out,), loops.around(ir.Store(out[at], S[at])))


def test_every_matrix_format_converts_to_every_other(exhaustive):
    formats = [*MATRICES, layout(PAIRS[1], block=(2, 3)), layout(PAIRS[4], (1, 0), block=(2, 2))]
    pairs = [*itertools.product(formats, formats)]
    for seed, (source, target) in enumerate(pairs[:: 1 if exhaustive else 5]):
        a = data((4, 6), seed)
        check(conversion(source, target, a.shape), (a,), a)


def test_three_levels_convert(exhaustive):
    formats = [layout(levels, o) for levels in TRIPLES for o in [(0, 1, 2), (2, 0, 1), (0, 2, 1)]]
    for seed, pair in enumerate(sample(itertools.product(formats, formats), 21, exhaustive)):
        a = data((3, 4, 5), seed, density=0.2)
        check(conversion(*pair, a.shape), (a,), a, BOTH if seed % 10 == 0 else BOTH[:1])


def random_support(rng, count):
    """An and/or tree over the operands, as nested tuples."""
    trees = list(range(count))
    while len(trees) > 1:
        pair = [trees.pop(rng.randrange(len(trees))) for _ in range(2)]
        trees.append((rng.choice(["and", "or"]), *pair))
    return trees[0]


def evaluate(tree, leaf, connect):
    if isinstance(tree, int):
        return leaf(tree)
    return connect(tree[0], *[evaluate(branch, leaf, connect) for branch in tree[1:]])


def elementwise(tree, formats, target, shape):
    """Operands of lower rank are broadcast along the last axes."""
    operands = [tensor(f"S{n}", shape[: len(f.levels)], f) for n, f in enumerate(formats)]
    out, loops, at = tensor("out", shape, target), Loops(), ()

    def support(c):
        paths = [ir.Stored(S, (*at, c)[: S.rank]) for S in operands]
        return evaluate(tree, paths.__getitem__, ir.prim)

    for extent in shape:
        at += (loops.merge(extent, support),)
    loads = [S[at[: S.rank]] for S in operands]
    ops = {"and": "mul", "or": "add"}
    value = evaluate(tree, loads.__getitem__, lambda op, a, b: ir.prim(ops[op], a, b))
    return ir.Func("merge", tuple(operands), (out,), loops.around(ir.Store(out[at], value)))


def test_random_merges(exhaustive):
    for seed in range(1500 if exhaustive else 29):
        rng = random.Random(seed)
        shape, count = rng.choice([(5, 9), (3, 40), (3, 4, 5)]), rng.randint(1, 4)
        choices = {2: PAIRS, 3: TRIPLES}[len(shape)]
        formats = [layout(rng.choice([*choices, ("compressed",)])) for _ in range(count)]
        tree = random_support(rng, count)
        arrays = [
            data(shape[: len(f.levels)], seed + n, rng.choice([0.05, 0.4, 0.95]))
            for n, f in enumerate(formats)
        ]
        spread = [a.reshape(a.shape + (1,) * (len(shape) - a.ndim)) for a in arrays]
        want = evaluate(tree, spread.__getitem__, lambda op, a, b: a * b if op == "and" else a + b)
        func = elementwise(tree, formats, layout(rng.choice(choices)), shape)
        check(func, arrays, np.broadcast_to(want, shape), BOTH if seed % 7 == 0 else BOTH[:1])


def matmul(left, right, target, sizes, reducer=ADD):
    m, k, n = sizes
    A, B, out = tensor("A", (m, k), left), tensor("B", (k, n), right), tensor("C", (m, n), target)
    loops = Loops()
    i = loops.merge(m, lambda c: ir.Stored(A, (c,))) if left == COO else loops.level(A)
    k = loops.level(A, i)
    j = loops.level(B, k)
    update = ir.Reduce((out[i, j],), reducer, (ir.prim("mul", A[i, k], B[k, j]),))
    return ir.Func("matmul", (A, B), (out,), loops.around(update))


@pytest.mark.in_turn
@pytest.mark.parametrize("target", [*MATRICES, layout(PAIRS[1], block=(2, 3))], ids=str)
@pytest.mark.parametrize("operands", [CSR, DCSR, COO], ids=str)
def test_products_assemble_any_format(operands, target):
    a, b = data((6, 7)), data((7, 9), 1)
    check(matmul(operands, operands, target, (6, 7, 9)), (a, b), a @ b)


@pytest.mark.parametrize("target", [CSR, CSC, layout(PAIRS[2])], ids=str)
def test_a_new_entry_starts_as_the_identity(target):
    a, b = data((6, 7)), -data((7, 9), 1)
    terms = a[:, :, None] * b
    want = np.where(terms.any(1), np.max(terms, 1, where=terms != 0, initial=-np.inf), 0)
    func = matmul(CSR, CSR, target, (6, 7, 9), ir.reducer("max", F64))
    if target.levels[-1] == "dense":
        want = interpret(func)(el.convert(a, CSR), el.convert(b, CSR)).to_dense()
    check(func, (a, b), want)


def scattered(shape, count, seed):
    rng = np.random.default_rng(seed)
    at = tuple(rng.integers(0, extent, count, np.int32) for extent in shape)
    return sp.csr_array((rng.integers(-3, 4, count).astype(float), at), shape=shape)


def test_one_product_kernel_serves_every_width():
    sizes = [ir.Var(name, low=0) for name in "mkn"]
    run = compile_function(matmul(CSR, CSR, CSR, sizes), auto=False)
    for n, per_row in itertools.product([1, 700, 300_000, 1 << 24, 10**9], [1, 30]):
        a, b = scattered((900, 200), 900 * per_row, 0), scattered((200, n), 200 * per_row, 1)
        got = run(el.convert(a, CSR), el.convert(b, CSR)).to_scipy()
        columns, narrow = np.unique(b.indices, return_inverse=True)
        b = sp.csr_array((b.data, narrow, b.indptr))
        ones = [sp.csr_array((np.ones(x.nnz), x.indices, x.indptr), x.shape) for x in (a, b)]
        pattern = (ones[0] @ ones[1]).sorted_indices()
        np.testing.assert_array_equal(got.indptr, pattern.indptr)
        np.testing.assert_array_equal(got.indices, columns[pattern.indices])
        np.testing.assert_array_equal(got.data, (a @ b).toarray()[pattern.tocoo().coords])


def test_more_rows_than_a_workspace_has_stamps():
    """Rows 65,535 apart meet the same column, and no row between them does."""
    rows = 1_200_000
    at = np.arange(0, rows, 65_535, dtype=np.int32)
    a = sp.csr_array((np.ones(len(at)), (at, at % 1)), shape=(rows, 1))
    b = sp.csr_array(np.array([[0.0, 3]]))
    got = compiled(matmul(CSR, CSR, CSR, (rows, 1, 2)), el.convert(a, CSR), el.convert(b, CSR))
    assert_identical(got, el.convert(a @ b, CSR))


@pytest.mark.parametrize("target", [CSC, COO, layout(PAIRS[3], (1, 0))], ids=str)
def test_conversion_on_several_threads(target):
    a = scattered((3000, 5000), 100_000, 0)
    got = compiled(conversion(CSR, target, a.shape), el.convert(a, CSR))
    assert_identical(got, el.convert(a, target))


@pytest.mark.parametrize("width", [400, 10**8])
@pytest.mark.parametrize("format", [COO, DCSR], ids=str)
def test_merges_and_searches_at_the_root_on_several_threads(format, width):
    a, b = (scattered((400, 400), 12_000, seed).tocoo() for seed in (0, 1))

    def spread(x):
        """The same entries, further apart."""
        x = x.tocoo()
        at = tuple(axis * (width // 400) for axis in x.coords)
        return el.convert(sp.coo_array((x.data, at), shape=(width, width)), format)

    a.data, b.data = abs(a.data) + 1, abs(b.data) + 1
    A, B = spread(a), spread(b)
    union = elementwise(("or", 0, 1), [format] * 2, format, A.shape)
    product = matmul(format, format, format, [width] * 3)
    for func, want in [(union, a + b), (product, a @ b)]:
        assert_identical(compiled(func, A, B), spread(want))


@pytest.mark.parametrize("shape", [(700, 900), (600_000,)], ids=str)
def test_a_union_is_the_same_at_any_thread_count(shape):
    a, b = (data(shape, seed, 0.04) for seed in (0, 1))
    format = layout(PAIRS[1][-len(shape) :])
    run = compile_function(elementwise(("or", 0, 1), [format] * 2, format, shape), auto=False)
    before = el.get_num_threads()
    try:
        for threads in (1, 2, 3, 40):
            el.set_num_threads(threads)
            got = run(el.convert(a, format), el.convert(b, format))
            assert_identical(got, el.convert(a + b, format))
    finally:
        el.set_num_threads(before)


def test_a_union_fits_where_its_operands_together_would_not():
    a, narrow = data((10, 40), density=0.5), replace(CSR, pos_bits=8)
    assert 128 < np.count_nonzero(a) < 256
    func = elementwise(("or", 0, 1), [CSR] * 2, narrow, a.shape)
    check(func, (a, a), 2 * a, BOTH)
    with pytest.raises(el.LimitError, match="positions"):
        compiled(func, el.convert(a, CSR), el.convert(1 - np.sign(a), CSR))


def test_cost_follows_the_entries():
    n = 10**9
    a = sp.coo_array(([1.0, 2, 3], ([5, n - 1, 5], [n - 1, 7, 5])), shape=(n, n))
    got = compiled(
        matmul(DCSR, DCSR, layout(PAIRS[3], (1, 0)), [n] * 3), *[el.convert(a, DCSR)] * 2
    )
    assert [list(got.coordinates(0)), list(got.coordinates(1))] == [[5, 7, n - 1], [5, 5, 5]]
    assert list(got.values) == [9, 2, 3]


@pytest.mark.parametrize("width", [40, 1 << 17])
def test_an_intersection_with_one_steady_side(width):
    A, B = tensor("A", (12, width), CSR), tensor("B", (12, width), CSR)
    out, loops = tensor("out", (12, 12)), Loops()
    i, k = loops.range(12, "parallel"), loops.range(12)
    j = loops.merge(width, lambda c: ir.all_of([ir.Stored(A, (i, c)), ir.Stored(B, (k, c))]))
    body = cleared(out) + loops.around(add_into(out[i, k], A[i, j], B[k, j]))
    func = ir.Func("gram", (A, B), (out,), body)
    # Powers of two apart, so that in the wide case they share slots of the table.
    columns = np.sort((np.arange(4)[:, None] * (width // 4) + np.arange(10)).ravel())
    a, b = np.zeros((2, 12, width))
    density = np.linspace(0.02, 1, 12)[:, None]
    a[:, columns], b[:, columns] = data((12, 40), 0, density), data((12, 40), 1, density)
    for run in BOTH:
        assert_identical(run(func, el.convert(a, CSR), el.convert(b, CSR)), a @ b.T)


def scaled(format, result_format, in_place=False, **fields):
    S, loops = tensor("S", (6, 300), format, **fields), Loops()
    out = S if in_place else tensor("out", (6, 300), result_format, pattern=S)
    at = loops.entries(S)
    body = loops.around(ir.Store(out[at], ir.prim("mul", S[at], ir.const(2, F64))))
    return ir.Func("scale", (S,), () if in_place else (out,), body)


@pytest.mark.parametrize("format", [CSR, COO, layout(PAIRS[3], block=(2, 3))], ids=str)
def test_a_pattern_is_copied(format):
    a = data((6, 300), density=0.02)
    check(scaled(format, replace(format, pos_bits=64, crd_bits=16)), (a,), 2 * a, BOTH)


def test_scaling_in_place_leaves_the_structure_alone():
    structure = np.array([7, 2, 7], np.int32), np.array([0, 3, 3, 3, 3, 3, 3], np.int32)
    a = sp.csr_array(([1.0, 2, 3], *structure), shape=(6, 300))
    compiled(scaled(CSR, None, in_place=True, trusted=False), a)
    assert (list(a.data), list(a.indices)) == ([2, 4, 6], [7, 2, 7])


@pytest.mark.parametrize("narrow,cause", [({"pos_bits": 8}, "positions"), ({"crd_bits": 8}, "fit")])
def test_a_width_that_overflows(narrow, cause):
    a = el.convert(np.ones((6, 300)), CSR)
    funcs = [conversion(CSR, replace(f, **narrow), a.shape) for f in (CSR, COO)]
    for func in [*funcs, scaled(CSR, replace(CSR, **narrow))]:
        with pytest.raises(el.LimitError, match=cause):
            interpret_flat(func, a)


def absolute(value):
    return ir.prim("abs", value)


def raw_csr(indices, indptr, count=None):
    """Flat arguments for `matvec`, which no constructor has looked at."""
    values = np.ones(len(indices) if count is None else count)
    return 3, 4, np.array(indptr, np.int32), np.array(indices, np.int32), values, np.ones(4)


@pytest.mark.parametrize("finish", [lambda value: value, absolute], ids=["linear", "abs"])
@pytest.mark.parametrize(
    "args,cause",
    [
        (raw_csr([0, 4], [0, 1, 2, 2]), "out of range for axis 1"),
        (raw_csr([-1, 2], [0, 1, 2, 2]), "out of range for axis 1"),
        (raw_csr([0, 1], [0, 2, 1, 2]), "positions decrease"),
        (raw_csr([0, 1], [0, -9, 1, 2]), "positions decrease"),
        (raw_csr([0, 1], [1, 1, 1, 2]), "start at 0"),
        (raw_csr([0, 1], [0, 1, 2, 3]), "fewer coordinates"),
        (raw_csr([0, 1], [0, 1, 2]), "too few positions"),
        (raw_csr([0, 1], [0, 1, 2, 2], count=1), "fewer values"),
    ],
)
def test_corrupt_arguments_are_refused(finish, args, cause):
    flat = lower_sparse(matvec(CSR, (3, 4), finish, trusted=False), resolve())
    with pytest.raises(el.ArgumentError, match=f"S is corrupt: .*{cause}"):
        interpret(flat)(*args)


@pytest.mark.parametrize("indices", [[2, 1, 3], [1, 1, 3]])
def test_order_is_checked_only_where_it_matters(indices):
    args = raw_csr(indices, [0, 2, 2, 3])
    linear = lower_sparse(matvec(CSR, (3, 4), trusted=False), resolve())
    assert list(interpret(linear)(*args)) == [2, 0, 1]
    with pytest.raises(el.ArgumentError, match="unsorted or has duplicates"):
        interpret(lower_sparse(matvec(CSR, (3, 4), absolute, trusted=False), resolve()))(*args)


@pytest.mark.parametrize("format", [CSR, COO], ids=str)
def test_one_fault_is_found_wherever_it_is(format):
    a = scattered((9000, 50), 80_000, 0).asformat(format.name)
    flat = lower_sparse(matvec(format, a.shape, absolute, trusted=False), resolve())
    run = compile_function(flat, auto=False)
    *upper, columns, values = storage.view(a).arrays
    rows = a.tocoo().row
    assert_identical(run(*a.shape, *upper, columns, values, np.ones(50)), abs(a).sum(1))
    for at in [1, 15, 16, *range(32_760, 32_776), a.nnz - 1]:
        damaged = columns.copy()
        damaged[at] = damaged[at - 1] if rows[at] == rows[at - 1] else 50
        with pytest.raises((Disordered, el.ArgumentError), match=r"duplicates|out of range"):
            run.call(*a.shape, *upper, damaged, values, np.ones(50))


def test_prefetching_looks_ahead_safely():
    func = matvec(CSR, trusted=False)
    S, x = func.params

    def look_ahead(stmt):
        if not isinstance(stmt, ir.Reduce):
            return (stmt,)
        (here,) = (n for n in ir.subexprs(*stmt.values) if isinstance(n, ir.Coordinate))
        return ir.Prefetch(x[ir.Coordinate(S, here.path, here.position + 8)]), stmt

    func, a = replace(func, body=ir.transform(func.body, look_ahead)), data((6, 8))
    flat = lower_sparse(func, resolve())
    (hint,) = (stmt for stmt in ir.statements(flat.body) if isinstance(stmt, ir.Prefetch))
    eager = ir.transform(
        flat.body, lambda s: (ir.Let(ir.Var("v"), s.target),) if s is hint else (s,)
    )
    arrays = storage.view(sp.csr_array(a)).arrays
    assert_identical(interpret(replace(flat, body=eager))(6, 8, *arrays, np.ones(8)), a.sum(1))
