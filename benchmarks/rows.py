"""What is measured, and what counts as fast enough."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from benchmarks import (
    c_functions,
    everyday,
    first_calls,
    gradients,
    inputs,
    peak_memory,
    programs,
    scalar_loops,
    tflite_models,
    torch_models,
    waiting,
)
from benchmarks.contenders import OURS
from benchmarks.contenders.numpy import gram
from benchmarks.results import duration


@dataclass(frozen=True)
class Case:
    label: str
    kernel: str | Callable  # a function of each contender that offers it, or one for them all
    inputs: Callable[[], tuple]
    flops: float = 0  # where arithmetic may set the limit; one in float64 counts as two
    tolerance: float | None = None  # as a share of the largest result, for types that round a lot


@dataclass(frozen=True)
class Aim:
    """Ratios of the fastest of some peers' time to ours."""

    floor: float | None
    goal: float | None
    against: str = "any"  # "any", "library", "loop", or one contender

    def covers(self, peer):
        if peer == OURS:
            return False
        if peer in ("jit", "c"):  # einloom itself, as the yardstick for its other doors
            return self.against == peer
        return self.against in ("any", peer, "loop" if peer == "numba" else "library")


@dataclass(frozen=True)
class Race:
    """Against peers. With `mean`, the aims are for the geometric mean over the cases."""

    cases: list[Case]
    aims: list[Aim]
    mean: bool = False
    overall: Aim | None = None  # for that mean, where the aims are for each case


@dataclass(frozen=True)
class Growth:
    """Against ourselves: the second case of each pair takes at most `limit` times the first."""

    pairs: list[tuple[Case, Case]]
    limit: float


@dataclass(frozen=True)
class Waiting:
    """Stages that `measure` times or weighs for a contender, in a new process."""

    aims: dict[str, Aim]
    peer: str = "numba"
    measure: Callable[[str], dict[str, float]] = waiting.measure
    shown: Callable[[float], str] = duration


def _product(m, k, n, dtype="float32", kernel="matmul"):
    label = f"{m}x{k}x{n}" + ("" if dtype == "float32" else f" {dtype}")
    flops = m * k * n * (2 if dtype == "float32" else 4)
    return Case(label, kernel, partial(inputs.dense, (m, k), (k, n), dtype=dtype), flops)


def _dense(kernel, shapes, *aim, flops=0, make=inputs.dense):
    label = "x".join(map(str, shapes[0]))
    return Race([Case(label, kernel, partial(make, *shapes), flops)], [Aim(*aim)])


def _contraction(spec, extent):
    flops = 2 * extent ** len(set(spec) - set(",->"))
    return Case(f"{spec} at {extent}", "contract", partial(inputs.for_einsum, spec, extent), flops)


_MATRIX, _ROW = (4096, 1024), (1024,)

DENSE = {
    "matmul": Race(
        [
            *[_product(n, n, n) for n in (512, 1024, 2048)],
            _product(1000, 999, 1001),
            _product(4096, 64, 64),
            _product(1024, 1024, 1024, "float64"),
        ],
        [Aim(0.95, 1.1)],
    ),
    "matmul-odd": Race(
        [
            _product(8, 2048, 2048),
            _product(20_000, 300, 10),
            _product(64, 50_000, 64),
            Case("768³ A.T", "matmul", partial(inputs.transposed_left, *[768] * 3), 2 * 768**3),
            Case("768³ B.T", "matmul", partial(inputs.transposed_right, *[768] * 3), 2 * 768**3),
            Case("4096² by vector", "matmul", partial(inputs.dense, (4096, 4096), 4096)),
            Case("vector by 4096²", "matmul", partial(inputs.dense, 4096, (4096, 4096))),
        ],
        [Aim(0.95, 1.1)],
    ),
    "symmetric": Race(
        [
            Case("X.T @ X, 2000x1000", gram, partial(inputs.dense, (2000, 1000), dtype="float64")),
            Case("np.cov, 500x3000", np.cov, partial(inputs.dense, (500, 3000), dtype="float64")),
        ],
        [Aim(0.95, 1.2, "numpy")],
    ),
    "matmul-relu": Race([_product(128, 128, 128, kernel="matmul_relu")], [Aim(1.1, 1.5)]),
    "sum-hw": _dense("sum_hw", [(32, 64, 56, 56)], 0.95, 1.2),
    "softmax": _dense("softmax", [_MATRIX], 1.2, 2),
    "layer-norm": _dense("layer_norm", [_MATRIX, _ROW, _ROW], 1.2, 2),
    "gelu": _dense("gelu", [(16384, 1024), _ROW, _ROW], 1.5, 5),
    "convolution": _dense(
        "convolve", [(64, 56, 56), (64, 64, 3, 3)], 1.1, 1.6, flops=18 * 64**2 * 56**2
    ),
    "dense-attention": _dense("dense_attention", [(8, 512, 64)] * 3, 1.3, 1.8, flops=2048 * 512**2),
    "contractions": Race(
        [
            _contraction("abcd,dbef->acef", 32),
            _contraction("aebf,dfce->abcd", 32),
            _contraction("eafd,fbec->abcd", 32),
            _contraction("bda,dc->abc", 128),
            _contraction("acd,dbc->ab", 128),
            _contraction("ecbfa,fd->abcde", 20),
        ],
        [Aim(0.95, 1.4)],
    ),
    "large-contractions": Race(
        [
            _contraction("dbea,ec->abcd", 48),
            _contraction("ebad,ce->abcd", 48),
            _contraction("dega,gfbc->abcdef", 14),
        ],
        [Aim(0.9, 1.3)],
    ),
    # The floor is for a CPU that has instructions for the type.
    "narrow-products": Race(
        [
            Case(f"512³ {dtype}", "narrow_product", partial(tuple, [dtype, 512]))
            for dtype in ("bfloat16", "int8")
        ],
        [Aim(1, 1.3, "torch")],
    ),
    "tiny-products": _dense("batched_matmul", [(10_000, 8, 8)] * 2, 2, 4),
    "min-plus": _dense("min_plus", [(512, 512)] * 2, 1.1, 1.5, flops=2 * 512**3),
    "nearest": _dense(
        "nearest",
        [(20_000, 64), (256, 64)],
        1.7,
        2.6,
        flops=128 * 256 * 20_000,
        make=inputs.whole_numbers,
    ),
    "topk": _dense("topk", [(64, 50_000)], 1, 2),
    "product-topk": _dense("topk", [(256, 64), (20_000, 64)], 1.2, 3),
    "stencil": _dense("stencil", [(2048, 2048)], 0.95, 1.3),
}

MATRICES = {"grid": inputs.grid, "uniform": inputs.uniform, "power law": inputs.power_law}

# Kernel, operands, then (floor, goal) against the best library and against Numba's loop.
_SPARSE = {
    "spmv": ("spmv", inputs.with_vector, (1, 1.5), (0.95, 1.6)),
    "spmm": ("spmm", inputs.with_columns, (2.3, 4), (1.4, 2.5)),
    "sddmm": ("sddmm", inputs.with_factors, (2, 3.5), (1.1, 1.8)),
    "spgemm": ("spgemm", inputs.with_itself, (1.7, 3), (None, 1)),
    "triangles": ("triangles", inputs.lower_triangle, (3, 8), (0.8, 1.2)),
    "sparse-add": ("sparse_add", inputs.with_shifted, (1.5, 3), (0.9, 1.2)),
    "attention": ("attention", inputs.with_features, (3.3, 6), (1, 1.5)),
}


_STRUCTURED = {
    "grid": partial(inputs.grid, 200),
    "banded": inputs.banded,
    "blocked": inputs.blocked,
}
_IRREGULAR = {
    "uniform": partial(inputs.uniform, 50_000, 5),
    "power law": partial(inputs.power_law, 50_000, 8),
}


def solver_rows(matrices, suffix="", floor=None, system=inputs.as_scaled_system):
    """Against SciPy, and against Numba's loops that are fused by hand."""
    rows = {}
    for kernel in ("cg", "bicgstab", "lanczos", "pagerank"):
        is_krylov = kernel != "pagerank"
        operands = system if is_krylov else inputs.as_links
        cases = [Case(label, kernel, partial(operands, each)) for label, each in matrices.items()]
        library = Aim(floor, 6, "library") if is_krylov and floor else Aim(None, None, "library")
        rows[kernel + suffix] = Race(cases, [library, Aim(1, 2, "loop")], mean=True)
    return rows


def _everyday_row(calls, matrices):
    cases = [
        Case(f"{call.__name__}, {label}", call, partial(operands, matrix))
        for call, operands in calls.items()
        for label, matrix in matrices.items()
    ]
    return Race(cases, [Aim(None, None, "numpy")], overall=Aim(1, 2.5, "numpy"))


def sparse_rows(matrices):
    return {
        name: Race(
            [Case(label, kernel, partial(operands, matrix)) for label, matrix in matrices.items()],
            [Aim(*library, "library"), Aim(*loop, "loop")],
            mean=True,
        )
        for name, (kernel, operands, library, loop) in _SPARSE.items()
    } | {name: _everyday_row(calls, matrices) for name, calls in everyday.ROWS.items()}


def _mttkrp(mode):
    return Case(f"along {mode}", f"mttkrp_{mode}", inputs.tensor_with_factors)


def _tenfold(name, rows, per_row):
    kernel, operands, *_ = _SPARSE[name]
    return tuple(
        Case(
            f"{name}, {n * per_row:,} entries",
            kernel,
            partial(operands, partial(inputs.uniform, n, per_row)),
        )
        for n in (rows, 10 * rows)
    )


SPARSE = sparse_rows(MATRICES) | {
    "mttkrp": Race([_mttkrp("i")], [Aim(10, 20, "library"), Aim(1, 1.5, "loop")]),
    "mttkrp-modes": Growth([(_mttkrp("i"), _mttkrp(mode)) for mode in "jk"], limit=4),
    "read": Race(
        [Case("uniform", "read_matrix", partial(inputs.matrix_file, inputs.uniform))],
        [Aim(0.5, None)],
    ),
    # Ten times the data also leaves the caches, so the limit is twice proportional. The first
    # SpMM starts inside the last cache, and the second outside it.
    "scaling": Growth(
        [
            _tenfold("spmm", 50_000, 8),
            _tenfold("spmm", 250_000, 4),
            _tenfold("spgemm", 50_000, 8),
            _tenfold("sparse-add", 50_000, 8),
        ],
        limit=20,
    ),
}

WAITING = {
    "tiny-call": _dense("add", [(8,), (8,)], 1, 2, "numpy"),
    "waiting": Waiting(
        {
            "first kernel": Aim(3, 7),
            "further gelu": Aim(7, 25),
            "further matmul": Aim(7, 25),
            "further sddmm": Aim(7, 25),
            "first kernel, cached": Aim(3, 6),
        }
    ),
}

# The same kernels as MLIR text, which should cost nothing against `jit`.
_AS_TEXT = [Aim(0.95, None, "jit"), Aim(1, None, "mlir")]

OTHER_DOORS = {
    "generic-matmul": Race(
        [_product(n, n, n, kernel="generic_matmul") for n in (256, 512)], _AS_TEXT
    ),
    "generic-sddmm": Race(
        [Case("uniform", "generic_sddmm", partial(inputs.with_factors, inputs.uniform))], _AS_TEXT
    ),
    "tutorial": Race([_product(512, 512, 512, kernel="tutorial_matmul")], [Aim(0.8, None, "jit")]),
}


def _c_row(kernel, *shapes, dtype="float64"):
    label = "x".join(map(str, shapes[0]))
    case = Case(label, kernel, partial(inputs.dense, *shapes, dtype=dtype))
    return Race([case], [Aim(0.8, 4, "gcc"), Aim(0.8, 4, "clang")])


def _c_functions(kernel):
    cases = [Case(x, kernel, partial(c_functions.arguments, x)) for x in c_functions.FUNCTIONS]
    return Race(cases, [Aim(0.8, 1)], overall=Aim(1.3, 2.5))


# Plain loops in C. The compilers use one thread, so `--threads 1` compares like with like.
C_LOOPS = {
    "c-distances": _c_row("c_distances", (700, 300)),
    "c-solve": _c_row("c_solve", (600, 600), (600, 500)),
    "c-diffuse": _c_row("c_diffuse", (1500, 1500)),
    "c-attract": _c_row("c_attract", (2, 4000), dtype="float32"),
    "c-functions": _c_functions("c_function"),
    "c-exported": _c_functions("c_exported"),
}


def _differentiated(name, kernel="gradient"):
    is_sparse = kernel == "gradient" and gradients.WORKLOADS[name].has_graph
    label = name if kernel == "gradient" else f"{name}, value alone"
    arguments = partial(gradients.arguments, name)
    return Case(label, "sparse_gradient" if is_sparse else kernel, arguments)


_GRADIENTS = [_differentiated(name) for name in gradients.WORKLOADS]

GRADIENTS = {
    "sparse-gradients": Race([x for x in _GRADIENTS if x.kernel != "gradient"], [Aim(2, 5)]),
    "dense-gradients": Race([x for x in _GRADIENTS if x.kernel == "gradient"], [Aim(1.1, 2)]),
    "gradient-cost": Growth([(_differentiated(x.label, "loss"), x) for x in _GRADIENTS], limit=5),
}


def _training(floor, *names, **settings):
    cases = [Case(name, "training_step", partial(tuple, [name]), **settings) for name in names]
    return Race(cases, [Aim(floor, 2, "torch"), Aim(floor, 2, "inductor")])


def _narrow_model(kernel, aim):
    return Race([Case("128 tokens", kernel, torch_models.tokens, tolerance=0.1)], [aim])


_MODEL_AIMS = [Aim(2, 3, "torch"), Aim(2, 3, "inductor"), Aim(1.1, 2, "onnxruntime")]

MODELS = {
    "resnet-18": Race([Case("1x3x224x224", "resnet_18", torch_models.image, 3.63e9)], _MODEL_AIMS),
    "minilm": Race([Case("128 tokens", "minilm", torch_models.tokens, 2.87e9)], _MODEL_AIMS),
    "distilbert-bfloat16": _narrow_model("distilbert_bfloat16", Aim(1.1, 2, "torch")),
    "distilbert-int8": _narrow_model("distilbert_int8", Aim(1, 1.5, "onnxruntime")),
    "generate": Race(
        [
            Case(label, "generate", partial(tuple, [name]))
            for label, name in torch_models.LANGUAGE_MODELS.items()
        ],
        [Aim(2, 3, "torch")],
    ),
    # One input of a ReLU that rounds to the other side of zero moves some gradients by 2%.
    "train-cnn": _training(1.1, "cnn", tolerance=0.05),
    "train-layers": _training(1.3, "mlp", "transformer"),
    # Against eager mode's and one more copy of the weights.
    "peak-memory": Waiting(
        dict.fromkeys(peak_memory.MODELS, Aim(1, None)),
        "torch",
        peak_memory.measure,
        lambda size: f"{size / 1e6:.0f} MB",
    ),
    "compile-model": Waiting(
        {torch_models.COMPILING: Aim(1 / 0.7, 1 / 0.2)}, "inductor", torch_models.compile_time
    ),
}


def _programs(*names):
    sources = {name: programs.PROGRAMS[name][0] for name in names}
    return [Case(name, f, partial(programs.arguments, name)) for name, f in sources.items()]


def _loops(*functions):
    return [Case(f.__name__, f, partial(scalar_loops.arguments, f)) for f in functions]


WHOLE_PROGRAMS = {
    "programs": Race(
        _programs(*programs.PROGRAMS), [Aim(0.9, 1, "numpy")], overall=Aim(5, 10, "numpy")
    ),
    "small-matrices": Race(_programs("kalman"), [Aim(20, 100, "numpy")]),
    "selection": Race(_programs("knn_regress"), [Aim(3, 6, "numpy")]),
    "scalar-loops": Race(
        _loops(*scalar_loops.ARGUMENTS), [Aim(0.8, 1, "numba")], overall=Aim(1.5, 3, "numba")
    ),
    "scalar-updates": Race(
        _loops(scalar_loops.histogram, scalar_loops.floyd_warshall), [Aim(1, 2, "numba")]
    ),
    "triple-loop": Race(_loops(scalar_loops.product), [Aim(0.9, 1, "c")]),
    "first-call": Waiting({first_calls.FIRST_CALL: Aim(2, 10)}, measure=first_calls.of_programs),
    "long-loop": Waiting(
        {first_calls.MANY_STEPS: Aim(1 / 1.5, 1, "jit")}, "jit", first_calls.of_steps
    ),
}


def tflite_rows(files):
    cases = [Case(path.stem, "tflite", partial(tflite_models.with_input, path)) for path in files]
    return {"tflite": Race(cases, [Aim(0.95, 1.5, "litert"), Aim(3, 10, "clang")])}


SECTIONS = {
    "Whole programs": WHOLE_PROGRAMS,
    "Dense": DENSE,
    "Sparse": SPARSE,
    "Solvers, banded or blocked": solver_rows(_STRUCTURED, floor=3, system=inputs.as_system),
    "Solvers, irregular": solver_rows(_IRREGULAR, "-irregular"),
    "Gradients": GRADIENTS,
    "Models": MODELS | tflite_rows([]),
    "Waiting": WAITING,
    "Other doors": OTHER_DOORS | C_LOOPS,
}
ROWS = {name: row for section in SECTIONS.values() for name, row in section.items()}

# The panels of the README's chart, and what it calls each row.
CHARTED = {
    "Dense": {
        "matmul": "matrix products",
        "contractions": "tensor contractions",
        "convolution": "convolution",
        "dense-attention": "attention",
        "softmax": "softmax",
        "layer-norm": "layer norm",
        "gelu": "GELU",
        "nearest": "nearest centre",
    },
    "Sparse": {
        "spmv": "matrix by vector",
        "spmm": "sparse by dense",
        "spgemm": "sparse by sparse",
        "sparse-add": "sum of two",
        "sddmm": "masked product",
        "triangles": "triangle counting",
        "attention": "graph attention",
        "mttkrp": "MTTKRP",
    },
}
