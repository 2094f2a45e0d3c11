"""`einsum` and sparse formulas against NumPy: their values, and the patterns of their results."""

import operator

import numpy as np

import einloom as el
from fuzz import arrays

_MOST_TERMS = 2_000_000


def random_spec(case, most_operands=4, letters="ijkl"):
    """Each operand's labels, and the output's."""
    count = case.pick(1, 2, 2, 2, case.rng.randint(1, most_operands))
    terms = ["".join(case.rng.sample(letters, case.pick(1, 2, 2, 2, 3, 4))) for _ in range(count)]
    labels = sorted(set("".join(terms)))
    return terms, "".join(case.rng.sample(labels, case.rng.randint(0, len(labels))))


def dense_call(case, pool):
    """Subscripts with diagonals, ellipses, broadcasting or no output, and their operands."""
    terms, output = random_spec(case, letters="ijkL")
    terms = [term + case.pick(*term) * case.chance(0.08) for term in terms]
    sizes = arrays.sizes_for(case, sorted(set("".join(terms))), pool, _MOST_TERMS // 8)
    sizes |= {x: min(sizes[x], 9) for term in terms for x in term if term.count(x) > 1}
    shapes = [[sizes[label] for label in term] for term in terms]
    if case.chance(0.15):
        terms, output = ["..." + term for term in terms], case.pick("..." + output, output + "...")
        shapes = [case.pick([], [3], [1], [2, 1], [2, 3]) + shape for shape in shapes]
    operands = [
        arrays.laid_out(case, arrays.values(case, shape, dtype))
        for shape, dtype in zip(shapes, arrays.dtypes(case, len(terms)), strict=True)
    ]
    return case.pick(",", ", ").join(terms) + case.pick("", *["->" + output] * 5), operands


def exact_einsum(spec, *operands):
    """NumPy's result, with sums in the widest type of its kind."""
    dtype = np.result_type(*operands)
    wide = {"f": "float64", "c": "complex128"}.get(dtype.kind, dtype)
    return np.einsum(spec, *[np.asarray(each, wide) for each in operands]).astype(dtype)


def check_dense(case):
    spec, operands = dense_call(case, arrays.size_pool(case))
    case.note(spec)
    wanted = exact_einsum(spec, *operands)
    if wanted.dtype == "float16" and len(operands) > 2:  # its partial products are rounded
        return False
    # `el.einsum` remembers sizes from one case to the next, and this doesn't.
    compiled = el.jit(lambda *operands: el.einsum(spec, *operands), strict=True)
    if case.chance(0.8):
        return case.expect(compiled, operands, wanted)
    out = arrays.laid_out(case, np.full_like(wanted, 77), arrays.WRITEABLE_LAYOUTS)

    def into(out, *operands):
        compiled(*operands, out=out)

    return case.expect(into, [out, *operands], None, [wanted, *operands])


def operand(case, shape, dtype, is_sparse):
    """The argument, the dense array that it stands for, and which elements it stores."""
    array = case.data.choice([-2, -1, 1, 2, 3], shape).astype(dtype)
    if not is_sparse:
        return arrays.laid_out(case, array, arrays.WRITEABLE_LAYOUTS), array, np.ones(shape, bool)
    array = arrays.thinned(case, array)
    return el.convert(array, arrays.exact_format(case, len(shape))), array, array != 0


def stored_indices(tensor):
    """One row for each entry, in storage order, read from the arrays level by level."""
    format, paths = tensor.format, [()]
    for level, (kind, axis) in enumerate(zip(format.levels, format.order, strict=True)):
        extent = tensor.shape[axis]
        if kind in ("dense", "batch"):
            paths = [(*path, index) for path in paths for index in range(extent)]
            continue
        children = _children(tensor, level, kind, len(paths), extent)
        paths = [(*path, at) for path, own in zip(paths, children, strict=True) for at in own]
    assert paths == sorted(set(paths)), "entries must be sorted and distinct"
    return [tuple(path[format.order.index(axis)] for axis in range(len(path))) for path in paths]


def _children(tensor, level, kind, parents, extent):
    """The coordinates under each parent. Nothing lies below a level that has padding."""
    listed = tensor.coordinates(level).tolist()
    if ":" in kind:
        n, m = map(int, kind.split(":"))
        rows = np.reshape(listed, (parents, extent // m * n + min(extent % m, n))).tolist()
        return [[at // n * m + c for at, c in enumerate(row) if c < 128] for row in rows]
    marks = [*range(parents + 1)] if kind == "singleton" else tensor.positions(level).tolist()
    if kind == "ell":
        return [listed[q * marks[0] :][:count] for q, count in enumerate(marks[1:])]
    ends = (marks[::2], marks[1::2]) if kind == "loose_compressed" else (marks[:-1], marks[1:])
    return [listed[start:stop] for start, stop in zip(*ends, strict=True)]


def assert_pattern(got, pattern):
    if isinstance(got, el.SparseTensor):
        assert sorted(stored_indices(got)) == list(map(tuple, np.argwhere(pattern).tolist()))


def _sizes(case, labels):
    return arrays.sizes_for(case, labels, arrays.size_pool(case), 20_000)


def check_sparse(case):
    dtype = case.pick("float32", "float32", "float64", "float64", "int64", "int8", "complex128")
    terms, output = random_spec(case)
    sizes, spec = _sizes(case, sorted(set("".join(terms)))), f"{','.join(terms)}->{output}"
    sparse = case.rng.sample([True] + [case.chance(0.4) for _ in terms[1:]], len(terms))
    operands = [
        operand(case, [sizes[label] for label in term], dtype, is_sparse)
        for term, is_sparse in zip(terms, sparse, strict=True)
    ]
    args, values, patterns = zip(*operands, strict=True)
    # The sum of one operand is dense, so a sparse copy of it would drop what cancels.
    keeps_pattern = output and all(sparse) and len(terms) > 1
    format = arrays.exact_format(case, len(output)) if keeps_pattern and case.chance(0.7) else None
    case.note(spec, format)
    compiled = el.jit(lambda *operands: el.einsum(spec, *operands), format=format, strict=True)
    case.expect(compiled, args, exact_einsum(spec, *values))
    if format:
        assert_pattern(compiled(*args), np.einsum(spec, *patterns))


# Each operator, and what it does to the patterns of two sparse operands.
OPERATORS = [
    *[(function, operator.or_) for function in (operator.add, operator.sub, np.maximum)],
    *[(operator.mul, operator.and_)] * 2,
]


def _evaluate(tree, operands, role):
    if isinstance(tree, int):
        return operands[tree]
    functions, left, right = tree
    return functions[role](_evaluate(left, operands, role), _evaluate(right, operands, role))


def _tree(rng, leaves):
    if len(leaves) == 1:
        return leaves[0]
    cut = rng.randrange(1, len(leaves))
    return rng.choice(OPERATORS), _tree(rng, leaves[:cut]), _tree(rng, leaves[cut:])


def check_formula(case):
    """Unions and intersections, perhaps reduced."""
    rng, count = case.rng, case.pick(2, 2, 3, 4)
    shape = [*_sizes(case, range(case.pick(1, 2, 2, 3, 4))).values()]
    tree = _tree(rng, [*range(count), *rng.sample(range(count), rng.randint(0, 1))])
    operands = [operand(case, shape, "float32", case.chance(0.85)) for _ in range(count)]
    args, values, patterns = zip(*operands, strict=True)
    folds = [np.max, np.min, np.argmax, np.argmin] * all(shape)
    fold, axis = case.pick(None, None, np.sum, np.any, *folds), case.pick(None, *range(len(shape)))
    case.note(tree, fold, axis)

    def formula(*operands):
        value = _evaluate(tree, operands, 0)
        return fold(value, axis=axis) if fold else value

    case.expect(compiled := el.jit(formula, strict=True), args, formula(*values))
    assert_pattern(compiled(*args), _evaluate(tree, patterns, 1))
