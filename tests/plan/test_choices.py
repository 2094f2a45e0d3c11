"""The plans that typical programs get."""

import numpy as np
import pytest
import scipy.sparse as sp

import einloom as el
from einloom import ir
from einloom.ir.verify import verify
from einloom.plan import plan

N = 4000


def graph(seed=0, size=N, format="csr"):
    indices = np.random.default_rng(seed).integers(0, size, (2, 8 * size))
    return sp.coo_array((np.ones(8 * size), indices), shape=(size, size)).asformat(format)


S, T = graph(0), graph(1)
VECTOR, TALL, SQUARE = np.ones(N), np.ones((N, 32)), np.ones((200, 200))


class Planned:
    def __init__(self, function, *args, **options):
        (source,) = el.jit(function, **options).trace(*args).values()
        result = plan(source)
        verify(result.func)
        self.func, self.notes = result.func, "\n".join(result.notes)
        self.nests = [stmt for stmt in self.func.loops if not isinstance(stmt, ir.Alloc)]
        self.temporaries = [stmt.tensor for stmt in self.func.loops if isinstance(stmt, ir.Alloc)]

    def loops(self, nest=-1):
        """One letter for each loop: r for a range, p for positions, m for a merge."""
        stmts = ir.statements((self.nests[nest],))
        domains = [stmt.domain for stmt in stmts if isinstance(stmt, ir.For)]
        return "".join(
            "m" if isinstance(d, ir.Merge) else "p" if isinstance(d.start, ir.Position) else "r"
            for d in domains
        )

    def tests(self):
        """The conditions that blocks still have to check."""
        blocks = [stmt for stmt in ir.statements(self.func.loops) if isinstance(stmt, ir.Block)]
        body = tuple(stmt for block in blocks for stmt in block.body)
        guards = [stmt for stmt in body if isinstance(stmt, ir.IfElse)]
        nodes = ir.subexprs(*ir.all_exprs(body))
        return guards + [node for node in nodes if isinstance(node, ir.Stored | ir.If)]

    def largest_temporary(self):
        dense = [t for t in self.temporaries if not t.is_sparse]
        return max([ir.constant(ir.product(t.shape)) for t in dense], default=0)


def test_a_shared_elementwise_value_stays_in_one_nest():
    def gelu(x):
        y = x * 2 + 1
        return 0.5 * y * (1 + np.tanh(0.8 * (y + 0.04 * y * y * y)))

    assert len(Planned(gelu, SQUARE).nests) == 1


def test_costly_work_is_not_repeated():
    broadcast = Planned(lambda A, x: A * np.exp(x), SQUARE, SQUARE[0])
    assert [t.rank for t in broadcast.temporaries] == [1]
    twice = Planned(lambda x: (np.exp(x).sum(0), np.exp(x).max(1)), SQUARE)
    assert [t.rank for t in twice.temporaries] == [2]


def test_operands_of_a_dense_product_are_computed_in_it():
    assert not Planned(lambda A, B: np.exp(A) @ np.tanh(B), SQUARE, SQUARE).temporaries


def test_a_long_chain_is_cut_into_shallow_nests():
    def chain(x):
        for _ in [None] * 400:  # which, unlike a range, is unrolled
            x = np.tanh(x) * x + 1
        return x

    planned = Planned(chain, VECTOR)
    assert max(expr.depth for expr in ir.all_exprs(planned.func.loops)) < 100
    assert len(planned.nests) < 60


@pytest.mark.parametrize(
    "function,args,loops",
    [
        (lambda S, x: S @ x, (S, VECTOR), "rp"),
        (lambda S, X: (2 * S) @ X, (S, TALL), "rpr"),
        (lambda S, X: S.T @ X, (S, TALL), "rpr"),
        (lambda S, x: S @ x, (graph(format="coo"), VECTOR), "pp"),
        (lambda S, X: S @ X, (sp.bsr_array(S, blocksize=(4, 2)), TALL), "rprrr"),
        (lambda S, T: S + T, (el.convert(S, "csr"), el.convert(T, "csr")), "rm"),
        (lambda S, T: el.einsum("ik,kj->ij", S, T), (S, T), "rpp"),
        (lambda L: (L * (L @ L)).sum(), (el.convert(S, "csr"),), "rpm"),
        (lambda S, x: np.min(S + x, axis=1, where=el.stored(S), initial=9), (S, VECTOR), "rp"),
        (lambda S, D: S + D, (graph(size=200), SQUARE), "rp"),
    ],
)
def test_loops_follow_the_entries_and_leave_nothing_to_test(function, args, loops):
    planned = Planned(function, *args)
    assert planned.loops() == loops
    assert not planned.temporaries and not planned.tests()


def test_a_masked_product_is_computed_on_the_mask():
    planned = Planned(lambda S, A, B: S * np.tanh(A @ B.T), S, TALL, TALL)
    (product,) = planned.temporaries
    assert product.pattern is planned.func.results[0].pattern is planned.func.params[0]
    assert planned.loops(0) == "rpr" and not planned.tests()


@pytest.mark.parametrize(
    "function",
    [
        lambda S, T, X: (S + T) * (X @ X.T),
        lambda S, T, X: S.T * np.exp(X @ X.T),
        lambda S, T, X: np.where(el.stored(S), X @ X.T, -np.inf).max(axis=1),
        lambda S, T, X: el.softmax(S * (X @ X.T), axis=1) @ X,
        lambda S, T, X: ((S - X @ X.T) ** 2).sum(),
        lambda S, T, X: X @ X.T @ X,
        lambda S, T, X: (X @ X.T).diagonal(),
        lambda S, T, X: (X @ X.T @ X @ X.T).diagonal(),
        lambda S, T, X: np.einsum("ik,jk,jl,ml->m", X, X, X, X),
    ],
)
def test_no_square_dense_temporary_is_made(function):
    assert Planned(function, S, T, TALL).largest_temporary() <= TALL.size


def shared_product(S, T, x):
    product = S @ T
    return product @ x + product.T @ x


@pytest.mark.parametrize(
    "function",
    [
        lambda S, T, x: S @ T @ x,
        lambda S, T, x: (S @ T).mean(axis=0),
        lambda S, T, x: (S @ T / 3 + S).sum(),
        lambda S, T, x: (S @ T + T) @ (x[:, None] * np.ones(4)),
        shared_product,
    ],
)
def test_sums_are_pushed_through_sparse_products(function):
    assert not any(t.is_sparse for t in Planned(function, S, T, VECTOR).temporaries)


def test_strict_fp_and_narrow_integers_keep_the_product():
    strict = Planned(lambda A, x: A @ A @ x, SQUARE, SQUARE[0], strict_fp=True)
    wrapping = Planned(lambda A: (A @ A).sum(), SQUARE.astype("int8"))
    assert strict.largest_temporary() == wrapping.largest_temporary() == SQUARE.size


@pytest.mark.parametrize("spec", ["ijk,jr,kr->ir", "ijk,ir,kr->jr", "ijk,ir,jr->kr"])
@pytest.mark.parametrize("format", ["csf", "coo"])
def test_mttkrp_is_one_nest(spec, format):
    indices = np.random.default_rng(0).integers(0, (40, 40, N), (20_000, 3)).T
    X = el.convert(sp.coo_array((np.ones(20_000), indices), shape=(40, 40, N)), format)
    factors = [TALL[: X.shape["ijk".index(term[0])]] for term in spec.split(",")[1:]]
    planned = Planned(lambda *operands: np.einsum(spec, *operands), X, *factors)
    assert planned.loops() == "pppr" and not planned.temporaries


def test_an_operand_is_transposed_when_orders_conflict():
    planned = Planned(lambda S, T: S + T.T, S, T)
    assert [t.format.name for t in planned.temporaries] == ["csc"]
    assert planned.loops() == "rm"
    assert "transpose of T (csr)" in planned.notes and "appended in order" in planned.notes


def test_a_large_operand_is_searched_for_a_few_entries():
    few = sp.csr_array(([1.0, 2], ([3, 9], [5, 1])), shape=S.shape)
    planned = Planned(lambda few, S: few * S.T, few.astype(int), S.astype(int))
    assert planned.loops() == "rp" and not planned.temporaries


def test_attention_stores_its_weights_once():
    def attend(scores, V):
        weights = np.exp(scores - scores.max(axis=1, keepdims=True))
        return weights / weights.sum(axis=1, keepdims=True) @ V

    nests = Planned(attend, SQUARE, TALL[:200]).nests
    found = [
        [node.op for node in ir.subexprs(*ir.all_exprs((nest,))) if isinstance(node, ir.Prim)]
        for nest in nests
    ]
    assert found == [[], ["sub", "exp"], [], ["div", "mul"]]


def test_gathered_columns_are_read_and_written_as_rows():
    wide = np.ones((32, N))
    planned = Planned(lambda X, S: X @ S, wide, S)
    assert [t.shape for t in planned.temporaries] == [(ir.as_index(N), ir.as_index(32))] * 2


def test_scaling_in_place_touches_only_the_values():
    def scale(S):
        S *= 2

    planned = Planned(scale, S)
    assert not planned.temporaries
    assert ir.written_tensors(planned.func.loops) == [planned.func.params[0]]


def test_a_temporary_too_large_for_memory_names_its_operation():
    with pytest.raises(el.LimitError, match="matmul needs a dense temporary of 4000000 x 4000000"):
        el.jit(lambda X: (X @ X.T).cumsum(0)[-1], strict=True)(
            np.broadcast_to(TALL[0], (4_000_000, 32))
        )


@pytest.mark.parametrize(
    "function",
    [
        lambda S, x: (S @ S) @ x,
        lambda S, x: (S @ S).sum(dtype=x.dtype),
        lambda S, x: (S @ S).conj() @ x,
    ],
)
def test_sums_are_ordered_through_wider_floats_and_conjugates(function):
    plan = Planned(function, S.astype("complex64"), VECTOR.astype("complex128"))
    assert not any(tensor.is_sparse for tensor in plan.temporaries)


def test_an_intersection_is_made_before_the_union_that_reads_it():
    plan = Planned(lambda S, T, U: S * T + U, *[graph(n).astype(int) for n in range(3)])
    assert [plan.loops(0), plan.loops(1)] == ["rm", "rm"]
