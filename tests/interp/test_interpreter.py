import itertools

import numpy as np
import pytest
import scipy.sparse as sp

import einloom as el
from einloom import ir
from einloom.interp import evaluate
from einloom.ir import FLOAT64, INDEX, Axis, Block, For, Func, Generic, Output, Store, Tensor, Var
from einloom.ir.verify import verify

m, n = Var("m"), Var("n")
i, j = Var("i"), Var("j")
ADD = ir.reducer("add", FLOAT64)
ZERO, ONE = ir.const(0, FLOAT64), ir.const(1, FLOAT64)
AXES = (Axis(i, m), Axis(j, n))
ROW_AXES = (Axis(i, m), Axis(j, n, "reduce"))
X = np.array([[1.0, 0, 2, 0, 0], [0, 0, 0, 0, 0], [0, -3, 4, 0, 5]])
Y = np.array([[7.0, 8, 0, 0, 0], [0, 0, 0, 9, 0], [0, 3, 0, 0, 0]])
NAMES = ["csr", "csc", "coo", "dcsr", "dcsc"]


def matrix(name, format=None, **options):
    format = format and ir.as_format(format, 2).with_widths(32, 32)
    return Tensor(name, FLOAT64, (m, n), format, **options)


def loop(var, stop, *body, start=0, kind="serial"):
    return For(var, ir.Range(ir.as_index(start), ir.as_index(stop)), body, kind)


def level(var, tensor, path, *body):
    ends = ir.Position(tensor, path, False), ir.Position(tensor, path, True)
    return For(var, ir.Range(*ends), body)


def function(params, results, *body, **options):
    body = body[0] if isinstance(body[0], ir.Region) else body
    func = Func("f", tuple(params), tuple(results), body, **options)
    verify(func)
    assert str(func).startswith("def f(")
    return el.interpret(func)


def ops(params, results, *generics, updates=()):
    return function(params, results, ir.Region(generics, updates))


A, y = matrix("A"), Tensor("y", FLOAT64, (m,))


def test_evaluate():
    assert evaluate((3 * i - j) // 4 + i * j, {i: -2, j: 5}) == -13
    small = Var("small", ir.dtype("int8"))
    total = evaluate(ir.prim("add", small, small), {small: 100})
    assert (total, total.dtype) == (-56, np.int8)
    x = Var("x", ir.FLOAT32)
    assert evaluate(ir.bitcast(x, ir.INT32), {x: 1.0}) == 0x3F800000
    assert evaluate(ir.cast(x, ir.INT32), {x: -2.7}) == -2


@pytest.mark.parametrize("x", [X, X[:, :0], X[::-1, ::2], X.astype(">f8")])
def test_a_start_value_applies_once(x):
    op = Generic("sum", ROW_AXES, (A[i, j],), (Output(y, (i,), ONE),), reducer=ADD)
    np.testing.assert_array_equal(ops([A], [y], op)(x), x.sum(1) + 1, strict=True)


def test_argmax_folds_pairs():
    at = Tensor("at", INDEX, (m,))
    outs = (Output(y, (i,)), Output(at, (i,)))
    op = Generic("argmax", ROW_AXES, (A[i, j], j), outs, reducer=ir.reducer("argmax", FLOAT64))
    best, where = ops([A], [y, at], op)(X)
    assert (best.tolist(), where.tolist()) == ([2, 0, 5], [2, 0, 4])


def test_a_partial_update_is_written_back():
    new = matrix("new")
    op = Generic("shift", (Axis(i, m),), (A[i, 0],), (Output(new, (i, n - 1), A),))
    x, want = X.copy(), X.copy()
    want[:, -1] = want[:, 0]
    update = ops([A], [], op, updates=((A, new),))
    assert update(x) is None
    np.testing.assert_array_equal(x, want)
    with pytest.raises(el.ArgumentError, match="read-only"):
        update(np.broadcast_to(1.0, (2, 2)))


@pytest.mark.parametrize("left,result", list(itertools.product(NAMES, NAMES)))
def test_a_sparse_output_stores_what_is_reached(left, result):
    S, T, U = matrix("S", left), matrix("T", "csr"), matrix("U", result)
    either = ir.any_of([ir.stored(S, (i, j)), ir.stored(T, (i, j))])
    op = Generic("add", AXES, (ir.prim("add", S[i, j], T[i, j]),), (Output(U, (i, j)),), either)
    total = ops([S, T], [U], op)(el.convert(X, left), sp.csr_array(Y))
    assert total.format == U.format and total.nnz == 7  # one of them is a stored zero
    np.testing.assert_array_equal(total.to_dense(), X + Y)


def test_a_sparse_parameter_is_updated_in_place():
    S, T = matrix("S", "coo"), matrix("T", "coo")
    doubled = ir.prim("add", S[i, j], S[i, j])
    op = Generic("double", AXES, (doubled,), (Output(T, (i, j)),), ir.stored(S, (i, j)))
    repeated = sp.coo_array(([1.0, 2, 4], ([1, 0, 1], [1, 0, 1])))
    ops([S], [], op, updates=((S, T),))(repeated)
    assert repeated.toarray().tolist() == [[4, 0], [0, 10]]


@pytest.mark.parametrize("columns", [0, 1, 5])
@pytest.mark.parametrize("order", list(itertools.permutations(range(4))))
def test_init_runs_once_in_any_loop_order(order, columns):
    io, ii, jo, ji = (Var(name) for name in ("io", "ii", "jo", "ji"))
    loops = [(io, ir.ceildiv(m, 2)), (ii, 2), (jo, ir.ceildiv(n, 3)), (ji, 3)]
    bindings = (2 * io + ii, 3 * jo + ji)
    where = ir.all_of([ir.less(bindings[0], m), ir.less(bindings[1], n)])
    update = ir.Reduce((y[i],), ADD, (A[i, j],))
    nest = Block("sum", ROW_AXES, bindings, (update,), (Store(y[i], ONE),), where)
    for index in order:
        nest = loop(*loops[index], nest)
    x = X[:, :columns]
    np.testing.assert_array_equal(function([A], [y], nest)(x), x.sum(1) + 1)


def test_init_covers_rows_with_no_entries():
    S, row, p = matrix("S", "csr"), Var("row"), Var("p")
    bindings = (row, ir.Coordinate(S, (row,), p))
    update = ir.Reduce((y[i],), ADD, (S[i, j],))
    block = Block("sum", ROW_AXES, bindings, (update,), (Store(y[i], ONE),))
    row_sums = function([S], [y], loop(row, m, level(p, S, (row,), block)))
    np.testing.assert_array_equal(row_sums(sp.csr_array(X)), X.sum(1) + 1)


@pytest.mark.parametrize("name", [*NAMES, "dense"])
def test_level_loops_visit_each_entry_once(name):
    S, T, p, q = matrix("S", name), matrix("T", "dcsc"), Var("p"), Var("q")
    outer = ir.Coordinate(S, (), p)
    at = (outer, ir.Coordinate(S, (outer,), q))[:: 1 if S.format.order == (0, 1) else -1]
    nest = level(p, S, (), level(q, S, (outer,), ir.Reduce((T[at],), ADD, (S[at],))))
    np.testing.assert_array_equal(function([S], [T], nest)(el.convert(X, name)).to_dense(), X)


def test_a_merge_visits_distinct_coordinates():
    S, T, U = matrix("S", "coo"), matrix("T", "dcsr"), matrix("U", "csr")

    def both(*path):
        return ir.all_of([ir.Stored(S, path), ir.Stored(T, path)])

    inner = For(j, ir.Merge(n, both(i, j)), (ir.Reduce((U[i, j],), ADD, (ONE,)),))
    common = function([S, T], [U], For(i, ir.Merge(m, both(i)), (inner,)))
    result = common(sp.coo_array(X), el.convert(Y, "dcsr"))
    np.testing.assert_array_equal(result.toarray(), (X != 0) & (Y != 0))


def test_a_pattern_fixes_the_entries():
    S = matrix("S", "csr")
    T = matrix("T", "csr", pattern=S)
    result = function([S], [T], Store(T[0, 2], ONE))(sp.csr_array(X))
    np.testing.assert_array_equal(result.data, [np.nan, 1, np.nan, np.nan, np.nan])
    with pytest.raises(el.BoundsError, match="pattern"):
        function([S], [T], Store(T[0, 1], ONE))(sp.csr_array(X))


def test_a_pattern_may_be_transposed():
    S = matrix("S", "csr")
    T = Tensor("T", FLOAT64, (n, m), matrix("", "csc").format, pattern=S)
    op = Generic("transpose", AXES, (S[i, j],), (Output(T, (j, i)),), ir.stored(S, (i, j)))
    np.testing.assert_array_equal(ops([S], [T], op)(sp.csr_array(X)).toarray(), X.T)


def test_control_flow_and_a_late_result():
    count, length = Tensor("count", INDEX, ()), Var("length")
    prefix = Tensor("prefix", FLOAT64, (length,))
    positives = function(
        [y],
        [prefix, (threads := Tensor("threads", INDEX, ()))],
        ir.Alloc(count),
        Store(count[()], ir.as_index(0)),
        ir.While(
            ir.less(count[()], m),
            (
                ir.Prefetch(y[count[()] + 100]),
                ir.IfElse(ir.prim("lt", y[count[()]], ZERO), (ir.Break(),)),
                Store(count[()], count[()] + 1),
            ),
        ),
        ir.Let(length, count[()]),
        ir.Check(ir.less(0, length), ir.Failure(el.LimitError, "nothing is positive")),
        ir.Alloc(prefix),
        loop(i, length, Store(prefix[i], y[i]), kind="parallel"),
        Store(threads[()], ir.THREADS),
    )
    values, thread_count = positives(np.array([3.0, 4, -1, 5]))
    assert values.tolist() == [3, 4] and isinstance(thread_count, np.int64)
    with pytest.raises(el.LimitError, match="nothing is positive"):
        positives(np.array([-1.0]))


def test_a_view_shares_strided_memory():
    step = Var("step")
    z = Tensor("z", ir.dtype("complex128"), (m,), strides=(step,))
    parts = Tensor("parts", FLOAT64, (m, ir.as_index(2)), strides=(2 * step, ir.as_index(1)))
    x = np.arange(6) + 1j
    function([z], [], ir.View(parts, z), loop(i, m, Store(parts[i, 1], parts[i, 0])))(x[::-2])
    assert x.imag.tolist() == [1, 1, 1, 3, 1, 5]
    with pytest.raises(el.BoundsError):
        function([y], [], ir.View(Tensor("longer", FLOAT64, (m + 1,)), y))(np.ones(2))


@pytest.mark.parametrize("shift", [-1, 1])
def test_accesses_are_checked_unless_they_are_skipped(shift):
    out = Tensor("out", FLOAT64, (m,))
    inside = ir.all_of([ir.less(-1, i + shift), ir.less(i + shift, m)])
    lazy = ir.if_then_else(inside, y[i + shift], ZERO)
    assert function([y], [out], loop(i, m, Store(out[i], lazy)))(np.ones(3)).sum() == 2
    checked = ir.Checked(i + shift, m, ir.Failure(el.ArgumentError, "bad index"))
    for value, error in [
        (ir.select(inside, y[i + shift], ZERO), el.BoundsError),
        (y[checked], el.ArgumentError),
    ]:
        with pytest.raises(error):
            function([y], [out], loop(i, m, Store(out[i], value)))(np.ones(3))


@pytest.mark.parametrize(
    "args,message",
    [
        ((X, np.ones(3)), "takes 3 arguments"),
        ((X, np.ones(4), 1), r"shape \(3,\), not \(4,\)"),
        ((X, np.ones(3, "float32"), 1), "float32"),
        ((sp.csr_array(X), np.ones(3), 1), "must be a dense array"),
        ((X, np.ones(3), 1.5), "scalar of type int64"),
        ((X, np.ones(3), -1), "at least 0"),
        ((X, np.ones(3), 5), "k < n must hold"),
    ],
)
def test_arguments_are_checked(args, message):
    k = Var("k", low=0)
    f = function([A, y, k], [], Store(y[0], A[0, k]), requires=(ir.less(k, n),))
    f["f"](X, np.ones(3), 4)
    with pytest.raises(el.ArgumentError, match=message):
        f(*args)
