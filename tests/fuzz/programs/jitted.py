"""`jit` against NumPy and SciPy, directly and by way of the languages that a trace prints in."""

import re

import numpy as np
import scipy.sparse as sp
from helpers.numpy_oracle import dense

import einloom as el
from fuzz import arrays
from fuzz.case import listed
from fuzz.guards import twin_of
from fuzz.programs import numpy_source as source
from fuzz.programs.steps import scheduled


def check_calls(case, program, function, jitted, held=list):
    """A second call has other sizes, which makes them symbolic. NumPy may refuse those."""
    for arguments in [program.arguments] + [program.new_arguments()] * case.chance(0.25):
        after = list(map(twin_of, arguments))
        try:
            program.shapes_after(program.lines, arguments, check_each=True)
            results = function(*after)
        except (source.Unsuitable, ArithmeticError):
            continue
        except source.NUMPY_ERRORS as error:
            case.note(f"NumPy refuses {[np.shape(each) for each in arguments]}: {error}")
            try:
                jitted(*map(twin_of, held(arguments)))
            except el.Error:
                continue
            raise
        case.expect(jitted, held(arguments), results, after, program.tolerance)


def with_out(case, jitted, function):
    """The results go into arrays of any layout, with guards of their own."""

    def call(*args):
        wanted = listed(function(*map(twin_of, args)))
        blanks = [np.full_like(each, 77) for each in wanted]
        outs = [arrays.laid_out(case, each, layouts) for each in blanks]
        case.expect(into(args), outs, None, list(map(np.asarray, wanted)), 128)
        return jitted(*args)

    def into(args):
        return lambda *outs: [jitted(*map(twin_of, args), out=outs if outs[1:] else outs[0])][:0]

    layouts = [case.pick(*arrays.WRITEABLE_LAYOUTS)]
    return call


def check_dense(case, families=source.VALUES):
    def with_nans(place, array):
        if has_nans and array.dtype.kind == "f" and array.flags.writeable:
            array[case.data.random(array.shape) < 1.5 / max(array.size, 1)] = np.nan
        return array

    has_nans = case.chance(0.1)
    program = source.Program(case, families, prepare=with_nans)
    function = program.function()
    jitted = el.jit(function, strict_fp=case.chance(0.1), strict=True)
    if case.chance(0.1):
        try:
            function(*program.arguments)
        except source.NUMPY_ERRORS:
            return False
        return case.compare(with_out(case, jitted, function), function, program.arguments, 128)
    return check_calls(case, program, function, jitted)


def check_orders(case):
    families = [source.ORDERS, source.SELECTIONS] * 3
    return check_dense(case, [*families, source.MAPS, source.VIEWS, source.REDUCTIONS])


def check_updates(case):
    program = source.Program(case, [source.UPDATES] * 12 + [source.VIEWS] * 2 + source.VALUES)
    function = program.function()
    check_calls(case, program, function, el.jit(function, strict=True))


# These are refused when the operand is a sparse one.
_DENSE_ONLY = re.compile(r"windows|convolve|kron|subtract.reduce")
# On SciPy's classes these have another value or type than in NumPy. `scipy_programs` tries those.
_NOT_NUMPYS = re.compile(r"np\.dot|argmax\(\)|- s|!=|float16")


def sparse_program(case, families):
    """Also gives a function that stores some of its arguments sparsely."""

    def thinned(place, array):
        return arrays.thinned(case, array) if is_sparse[place] else array

    is_sparse = case.rng.sample([True, case.chance(0.6), case.chance(0.3)], 3) + [False] * 2
    if case.chance(0.9):
        families = [[x for x in family if not _DENSE_ONLY.search(x)] for family in families]
    program = source.Program(case, families, ranks=(1, 2, 2, 2, 2, 3), prepare=thinned)
    ways = [
        arrays.storage(case, array.shape, array.dtype) if wanted else lambda x: x
        for array, wanted in zip(program.arguments, is_sparse, strict=True)
    ]

    def held(args):
        stored = [way(arg) for way, arg in zip(ways, args, strict=True)]
        text = " ".join([*program.lines, *[str(getattr(arg, "dtype", "")) for arg in args]])
        if not (program.tolerance or _NOT_NUMPYS.search(text)):
            return stored
        return [el.convert(x, x.format) if sp.issparse(x) else x for x in stored]

    return program, held


def check_sparse(case):
    """Storing some of the arguments sparsely changes no result."""
    program, held = sparse_program(case, source.VALUES[:-2] * 4 + source.VALUES)
    function = program.function()
    rank = len([*program.shapes.values()][-1])
    format = arrays.exact_format(case, rank) if rank and not program.tolerance else None
    case.note(format := case.pick(None, None, None, format))
    check_calls(case, program, function, el.jit(function, format=format, strict=True), held)


SCIPY = [
    *["{a} + {like}", "{a} - {like}", "{a} * {like}", "{a} @ {factor}", "{a} @ {factor}"] * 2,
    *["{a}.multiply({like})", "{a}.maximum({same})", "{a}.minimum(0)", "{a} != {same}", "{a} > 1"],
    *["{a} * s", "-{a}", "abs({a})", "{a}.power(2)", "{a}.sign()", "{a}.astype({dtype})", "{a}.T"],
    *["{a}.sum({axis})", "{a}.sum()", "{a}.max({axis}).toarray()", "{a}.argmax({axis})"],
    *["{a}.diagonal({n})", "{a}.trace()", "{a}.tocsc()", "{a}.tocoo()", "{a}.toarray()"],
    *["{a}[{shifted}]", "{a}[{step}, {shifted}]", "{a}.reshape({a}.shape[::-1])", "{a}.min()"],
    *["{a} * ({same}[:, :99] @ {same}.T[:99, :99] @ {same}[:99])", "{a}.count_nonzero()"],
    *["{a}.dot({factor})", "{a}.T @ {a}[:, :99]"],
]


def check_scipy(case):
    """SciPy itself is the reference. It gets tidy arrays, as it errs on others."""

    def in_scipy(place, array):
        if array.ndim != 2 or kinds[place] is None:
            return array.astype(dtype)
        return sp.coo_array(arrays.thinned(case, array.astype(dtype))).asformat(kinds[place])

    def untidy(arg):
        return arrays.in_scipy(case, dense(arg), arg.format) if sp.issparse(arg) else arg

    dtype = case.pick("float32", "float64", "float64", "int64", "complex128")
    kinds = [case.pick("csr", "csr", "csc", "coo", *[None] * place) for place in range(3)]
    program = source.Program(case, [SCIPY], ranks=(1, 2, 2, 2, 2, 2), prepare=in_scipy)
    function = program.function(endings=())
    results = function(*map(twin_of, program.arguments))
    case.expect(el.jit(function, strict=True), list(map(untidy, program.arguments)), results)


def _check_by_way_of(case, rebuilt):
    """`rebuilt(jitted, args)` makes something to build from the function."""
    if case.chance(0.3):
        program, held = sparse_program(case, source.VALUES[:-2])
    else:
        program, held = source.Program(case, source.VALUES), list
    function = program.function(endings=())
    args = [el.convert(x, x.format) if sp.issparse(x) else x for x in held(program.arguments)]
    results = listed(function(*program.arguments))
    case.expect(el.build(rebuilt(el.jit(function, strict=True), args)), args, results)
    return True


def check_scheduled(case):
    return _check_by_way_of(case, lambda f, args: scheduled(case, f.lower(*args)))


def check_as_mlir(case):
    def reread(f, args):
        is_dense = all(not isinstance(arg, el.SparseTensor) for arg in args)
        case.note(text := case.pick(f.trace, f.lower if is_dense else f.trace)(*args).mlir())
        return el.parse(text, "mlir")

    return _check_by_way_of(case, reread)


def check_as_script(case):
    def reread(f, args):
        module = f.lower(*args)
        case.note(text := (el.autoschedule(module).mod if case.chance(0.3) else module).script())
        return el.parse(text, "script")

    return _check_by_way_of(case, reread)


LOOP_STATEMENTS = [
    *["{a} = {b}", "{a}, {b} = {b}, {a}", "{a} = {b}.copy()", "{a} = {b}[::-1]", "{a}[:] = {b}"],
    *["{a} = 0.5 * {b} + 0.3 * {c}", "{a} = np.roll({b}, 1) - {c}.mean()", "{a} += 0.1 * {b}"],
    *["{a}[1:] = 0.7 * {b}[:-1]", "{a}[{i}] = {b}[{i} + 1] + s", "{a}[{i} : {i} + 2] *= 0.9"],
    *["{a} = {b} * 0.5 + {i}", "{a} = np.full(len(u), s)", "s = 0.5 * s + 0.25", "s = {b}[{i}]"],
    *["box[0] = {b}", "{a} = box[0]", "{a} = {b}.cumsum() / len(u)", "{a}[-{i}] -= {b}[0]"],
]


def _loop_block(case, counters):
    lines = []
    for _ in range(case.rng.randint(1, 4)):
        if len(counters) < 2 and case.chance(0.15 if counters else 0.6):
            name = "ij"[len(counters)]
            span = case.pick(*[case.rng.randint(10, 13)] * 3, "n", "12, 0, -1")
            lines.append(f"for {name} in range({span}):")
            lines += ["    " + line for line in _loop_block(case, [*counters, name])]
        else:
            names = dict(zip("abc", case.rng.choices("uvw", k=3), strict=True))
            lines.append(case.pick(*LOOP_STATEMENTS).format(**names, i=case.pick(*counters or "3")))
    return lines


def check_loops(case):
    """Python's loops, with variables that swap and alias."""
    lines = ["w, s, box = u + v, 1.0, [v]", *_loop_block(case, []), "return u, v, w, s, box[0]"]
    case.note(text := "\n    ".join(["def f(u, v, n):", *lines]))
    exec(text, names := {"np": np})
    u, v = case.data.uniform(-1, 1, (2, case.pick(16, 17, 40)))
    args = [u, v, case.rng.randint(10, 13)]
    results = names["f"](*(after := list(map(twin_of, args))))
    largest = max(abs(np.hstack([*results, u, v])))
    if largest > 1e4:
        return False
    return case.expect(el.jit(names["f"], strict=True), args, results, after, tolerance=1e7)
