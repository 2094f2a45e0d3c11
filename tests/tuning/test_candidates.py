"""The candidates of each door's space, compiled in this process and compared with NumPy."""

import pickle
import runpy
from random import Random

import numpy as np
import pytest
import scipy.sparse as sp
from helpers import ROOT

import einloom as el
from einloom import storage
from einloom.backends.cpu.target import resolve
from einloom.tuning import arrays, bench, spaces
from einloom.tuning.conversion import Converting
from einloom.tuning.format_choices import label
from einloom.tuning.log import Header, Log
from einloom.tuning.plans import Plans
from einloom.tuning.result import Result
from einloom.tuning.subjects import subject_of
from einloom.tuning.trials import Trial, Winner

rng = np.random.default_rng(0)


def ints(*shape):
    return rng.integers(-3, 4, shape).astype("float32")


D = np.kron(rng.random((6, 8)) < 0.4, np.ones((4, 4), "float32")) * (ints(24, 32) + 4)
S, X, A = sp.csr_array(D), ints(32, 20), ints(24, 20)

SCRIPT = """
@T.prim_func
def spmm(S: T.Buffer((24, 32), "float32", format="csr"), X: T.Buffer((32, 20), "float32"),
         Y: T.Buffer((24, 20), "float32")):
    for i, j, k in T.grid(24, 32, 20):
        with T.block("Y"):
            vi, vj, vk = T.axis.remap("SRS", [i, j, k])
            Y[vi, vk] += S[vi, vj] * X[vj, vk]
"""
MLIR = """
#CSR = #sparse_tensor.encoding<{
  map = (i, j) -> (i : dense, j : compressed), posWidth = 32, crdWidth = 32 }>
func.func @main(%s: tensor<24x32xf32, #CSR>, %x: tensor<32x20xf32>, %y: tensor<24x20xf32>)
    -> tensor<24x20xf32> {
  %0 = linalg.matmul ins(%s, %x : tensor<24x32xf32, #CSR>, tensor<32x20xf32>)
                     outs(%y : tensor<24x20xf32>) -> tensor<24x20xf32>
  return %0 : tensor<24x20xf32>
}
"""
C = """
void product(int n, int m, int p, float S[n][m], float X[m][p], float Y[n][p]) {
  for (int i = 0; i < n; i++)
    for (int k = 0; k < p; k++) {
      float sum = Y[i][k];
      for (int j = 0; j < m; j++) sum += S[i][j] * X[j][k];
      Y[i][k] = sum;
    }
}
"""


def sddmm(S, A, X):
    return S * (A @ X.T)


def repeated(S, x):
    for _ in range(50):
        x = np.minimum(x + S @ x, 3)
    return x


def in_place(inputs, Y):
    Y += inputs["S"] @ inputs["X"]


SQUARE = abs(D[:, :24])
DOORS = {
    "dense": (lambda D, X: np.maximum(D @ X, 0), (D, X), np.maximum(D @ X, 0)),
    "strided": (lambda X: X.sum(1), (X.T[::-2],), X.T[::-2].sum(1)),
    "sddmm": (el.jit(sddmm), (S, A, X), D * (A @ X.T)),
    "union": (lambda S, T: S + T, (S, sp.csr_array(D[::-1])), D + D[::-1]),
    "einsum": ("ij,j->i", (S, X[:, 0].copy()), D @ X[:, 0]),
    "loop": (repeated, (sp.csr_array(SQUARE), abs(A[:, 0])), repeated(SQUARE, abs(A[:, 0]))),
    "in place": (in_place, ({"S": S, "X": X}, A), A + D @ X),
    "script": (el.parse(SCRIPT, "script"), (S, X, A), A + D @ X),
    "mlir": (el.parse(MLIR, "mlir"), (S, X, A), A + D @ X),
    "c": (el.parse(C, "c"), (24, 32, 20, D, X, A), A + D @ X),
}


def value_of(function, args):
    args = (*args[:-1], A.copy()) if args[-1] is A else args
    result = function(*args)
    result = args[-1] if result is None else result
    return storage.convert(result, "coo").to_dense() if storage.is_sparse(result) else result


def won_by(subject, plans, formats, explored):
    trials = [
        Trial(n, formats, "recipes", {}, "ok", 1.0, 1.0, traces=explored.traces) for n in (0, 1)
    ]
    log = Log(Header("", "", [], ""), trials, Winner(1, 1.0, 2.0, 1.0, 2, False))
    return Result(subject, plans, log)


def bench_for(subject):
    values = pickle.loads(pickle.dumps(tuple(map(arrays.portable, subject.values))))
    return bench.Bench(bench.Kit(subject.func, values, resolve(), el.get_num_threads()))


@pytest.mark.parametrize("door", DOORS)
def test_random_candidates_give_numpys_answer(door, exhaustive):
    source, args, want = DOORS[door]
    subject, random = subject_of(source, args), Random(door)
    plans = Plans(subject, dict.fromkeys(subject.operands, ("all", "auto")))
    for _ in range(40 if exhaustive else 1):
        offers = plans.choices(subject.formats)
        formats = plans.decided({name: random.choice(options) for name, options, _ in offers})
        func, decisions = plans.plan(formats).func, {}
        for _ in range(2):  # a decision may lead to other choices
            met = spaces.explore(func, decisions, resolve()).choices
            decisions = {name: random.choice(options) for name, options, _ in met} | decisions
        result = won_by(subject, plans, formats, spaces.explore(func, decisions, resolve()))
        np.testing.assert_array_equal(value_of(result.best, args), want, f"{formats} {decisions}")


@pytest.mark.parametrize("door", ["sddmm", "loop", "c"])
def test_the_winner_runs_as_printed(door):
    source, args, want = DOORS[door]
    subject = subject_of(source, args)
    plans = Plans(subject, {name: ["dcsr"] for name in subject.operands})
    formats = plans.decided({})
    result = won_by(
        subject, plans, formats, spaces.explore(plans.plan(formats).func, {}, resolve())
    )
    own = [param.name for param in subject.func.params]
    names = {**globals(), "module": source, **dict(zip(own, args, strict=False))}
    exec(result.python(), names)
    converted = tuple(names[name] for name in own[: len(args)])
    for function in (names["tuned"], el.build(result.module)):
        np.testing.assert_array_equal(value_of(function, converted), want)


def test_best_is_called_like_the_source():
    subject = subject_of(sddmm, (S, A, X))
    plans = Plans(subject, [el.Format(("compressed", "compressed"), (1, 0))])
    formats = plans.decided({})
    explored = spaces.explore(plans.plan(formats).func, {}, resolve())
    best, mine = won_by(subject, plans, formats, explored).best, S.copy()
    for change in (None, "data", "indices"):
        if change:
            getattr(mine, change)[0] = 31
        got = best(mine, A, X)
        assert type(got) is sp.csr_array and got.nnz <= mine.nnz
        np.testing.assert_array_equal(got.toarray(), mine.toarray() * (A @ X.T))
    np.testing.assert_array_equal(best(S[:5], A[:5], X).toarray(), (D * (A @ X.T))[:5])
    assert best.__wrapped__._variants[0]._program.func.traces
    twin = pickle.loads(pickle.dumps(best))
    np.testing.assert_array_equal(twin(S, A, X).toarray(), D * (A @ X.T))


@pytest.mark.parametrize(
    ("function", "converts"),
    [
        (lambda S, X: np.maximum(S @ X, 0), True),
        (lambda S, X: S @ np.exp(X * 8), True),
        (lambda S, X: S @ X > 0, False),
        (lambda S, X: np.fmax.reduce(S @ X), False),
        (lambda S, X: (S @ X).argmax(0), False),
        (lambda S, X: S * X[:, 0], False),
    ],
)
def test_the_zeros_that_best_adds_never_show(function, converts):
    subject = subject_of(function, (S, X))
    plans = Plans(subject, ["dense"])
    formats = plans.decided({})
    best = won_by(
        subject, plans, formats, spaces.explore(plans.plan(formats).func, {}, resolve())
    ).best
    for odd in 1, 99, np.inf:
        (later := abs(X) + 1)[3, 0] = odd
        with np.errstate(over="ignore"):
            got, want = best(S, later), function(S, later)
        if sp.issparse(want):
            assert got.nnz == want.nnz
            got, want = got.toarray(), want.toarray()
        np.testing.assert_allclose(got, want, rtol=1e-5)
    assert bool(best._kept) == converts


@pytest.mark.parametrize(
    ("function", "operand", "converts"),
    [
        (lambda S: S @ X, S, True),
        (lambda S: S - S, S, False),
        (lambda S: S + D, sp.csr_matrix(S), False),
    ],
)
def test_best_keeps_scipys_meaning(function, operand, converts):
    subject = subject_of(function, (operand,))
    plans = Plans(subject, ["dcsc"])
    formats = plans.decided({})
    explored = spaces.explore(plans.plan(formats).func, {}, resolve())
    best = won_by(subject, plans, formats, explored).best
    got, want = best(operand), function(operand)
    assert (type(got), got.size, (got != want).sum()) == (type(want), want.size, 0)
    assert bool(best._kept) == converts


def test_a_kept_conversion_of_a_large_operand_notices_one_changed_value():
    large = sp.csc_array(np.ones((400, 400)))
    csr = storage.convert(S, "csr").format
    doubled = Converting(
        el.jit(lambda S: S * 2), {(0,): csr}, [storage.view(large).format], None, [(0,)]
    )
    for value in (1, 1, 5):
        large.data[-1] = value
        got = doubled(large)
        assert type(got) is sp.csc_array and (got != large * 2).nnz == 0


def offered(function, *args, formats="all"):
    subject = subject_of(function, args)
    return Plans(subject, formats).choices(subject.formats)[0].options


def test_all_is_32_formats_and_the_data_suggests_blocks():
    assert len(set(offered(sddmm, S, A, X))) == 32
    assert "csr 4x4" in offered(sddmm, S, A, X, formats=None)
    scattered = sp.random_array((24, 32), density=0.05, format="csr", rng=0, dtype="float32")
    assert not any("x" in text for text in offered(sddmm, scattered, A, X, formats=None))


@pytest.mark.parametrize(
    "function,sees",
    [
        (lambda S: el.softmax(S), True),
        (lambda S: el.softmax(S * 2).sum(), True),
        (lambda S: S.nnz, True),
        (lambda S: np.where(el.stored(S), 1, 2), True),
        (lambda S: np.sum(D, where=el.stored(S)), True),
        (lambda S: S.min(where=el.stored(S), initial=9), True),
        (lambda S: S / D, True),
        (lambda S: (S @ X, S.max(), S + S, np.exp(S), S / 2, S @ S.T), False),
        (lambda S: el.softmax(S @ X), False),
    ],
)
def test_no_zeros_are_added_where_they_would_show(function, sees):
    assert ("SDr" in offered(function, S)) != sees
    if sees:
        with pytest.raises(el.ArgumentError, match="add stored zeros"):
            offered(function, S, formats=["dense"])


def test_zeros_that_meet_an_infinity_are_no_fault_of_the_compiler():
    subject = subject_of(lambda S, D: S * D, (S, np.where(D, 1, np.inf)))
    plans, worker = Plans(subject, ["dense"]), bench_for(subject)
    worker.compile(plans.candidate(plans.decided({}), None), ())
    with pytest.raises(bench.ZerosShow):
        worker.check()


def test_a_sum_that_cancels_may_differ_with_its_order():
    x = rng.standard_normal(5000).astype("float32")
    subject = subject_of(lambda x: x.sum(), (x - x.mean(),))
    worker = bench_for(subject)
    in_order = spaces.explore(subject.func, {}, resolve(), lambda sch: None).traces
    worker.compile(bench.Candidate(subject.func, {}, in_order), ())
    assert worker._call.function(*subject.values) != el.jit(np.sum)(*subject.values)
    worker.check()
    worker._call.function = lambda x: x[1:].sum()
    with pytest.raises(bench.Wrong):
        worker.check()


def test_operands_that_must_keep_their_format_do():
    def scale(S):
        S *= 2

    assert offered(scale, S) == ("csr",)
    with pytest.raises(el.ArgumentError, match="writes to it"):
        offered(scale, S, formats=["csc"])
    with pytest.raises(el.ArgumentError, match="loops are written"):
        offered(el.jit(sddmm).lower(S, A, X), S, A, X, formats=["csc"])


def test_a_format_that_would_fill_the_memory_is_refused():
    huge = sp.coo_array(([1.0], ([5], [7])), (10**6, 10**6))
    plans = Plans(subject_of(lambda S: S.sum(), (huge,)), ["dense"])
    with pytest.raises(el.LimitError, match="for 1 entries"):
        plans.plan(plans.decided({}))


def test_each_kind_of_sample_is_a_choice():
    def space(sch):
        rows, columns = sch.get_loops("maximum")
        sch.split(rows, sch.sample_perfect_tile(rows, 2, 4))
        sch.compute_at("matmul", sch.sample_compute_location("matmul"))
        sch.split(columns, [None, sch.sample_categorical([2, 4, 5], [0.2, 0.8, 0])])

    func = subject_of(*DOORS["dense"][:2]).func
    tiles, places, factors = spaces.explore(func, {}, resolve(), space).choices
    assert set(tiles.options) == {"24x1", "12x2", "8x3", "6x4"}
    assert (places.options, factors.options) == ((-1, -2, 0, 1, 2), (4, 2))


@pytest.mark.parametrize("narrow", [False, True])
def test_narrow_gathers_take_32_bit_offsets(narrow):
    wide, x = el.convert(S, el.Format(("dense", "compressed"), crd_bits=64)), X[:, 0].copy()
    sch = el.Schedule(el.jit(lambda S, x: S @ x).lower(wide, x))
    entries = sch.get_loops("matmul")[-1]
    with pytest.raises(el.ScheduleError, match="needs a vector loop"):
        sch.narrow_gathers(entries)
    sch.vectorize(entries)
    if narrow:
        sch.narrow_gathers(entries)
    assert ("vgatherqps" in el.build(sch, target="skylake-avx512").source("asm")) != narrow
    np.testing.assert_array_equal(el.build(sch)(wide, x), D @ x)


def test_a_loop_that_appends_may_be_unrolled():
    sch = el.Schedule(el.jit(lambda S: S + S.T).lower(square := sp.csr_array(SQUARE)))
    sch.unroll(sch.split(sch.get_loops("add")[0], [None, 5])[1])
    np.testing.assert_array_equal(el.build(sch)(square).toarray(), SQUARE + SQUARE.T)


def test_the_study_has_96_strategies_that_are_right():
    study = runpy.run_path(str(ROOT / "examples" / "sddmm_study.py"))
    S, A, B = args = study["operands"]()
    subject, random = subject_of(study["sddmm"], args), Random(0)
    plans = Plans(subject, "all")
    met = spaces.explore(subject.func, {}, resolve(), study["strategies"]).choices
    assert (S.nnz, np.prod([len(choice.options) for choice in met])) == (16, 96)
    for text in ("dcsc 64/32", "SDr", "dense"):
        formats = plans.decided({"format of S": text})
        decisions = {name: random.choice(options) for name, options, _ in met}
        explored = spaces.explore(
            plans.plan(formats).func, decisions, resolve(), study["strategies"]
        )
        got = won_by(subject, plans, formats, explored).best(*args)
        np.testing.assert_allclose(
            got.toarray(), S.toarray() * (A @ B), err_msg=label(formats["S"])
        )
