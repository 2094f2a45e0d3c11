"""One function, called with very different shapes: no call may suffer from an earlier one."""

import math

import numpy as np

import einloom as el
from einloom import ir
from einloom.plan import plan, sizes

_MOST_ELEMENTS, _MOST_TERMS = 1_500_000, 400_000_000
# A plan may cost half as much again at typical sizes, and each size may be a third off those.
_MOST_COST, _NEGLIGIBLE = 4, 100_000


def points_visited(jitted, args):
    """By the plan that served the last call, which had these arrays."""
    return _points(jitted._variants[0]._program.func, args)


def fresh_points(function, args):
    return _points(el.jit(function).trace(*args)["main"], args)


def _points(func, args):
    actual = {}
    for param, arg in zip(func.params, args, strict=False):
        pairs = zip(param.shape, arg.shape, strict=True)
        actual |= {extent: ir.as_index(n) for extent, n in pairs if isinstance(extent, ir.Var)}

    def points(op):
        sparse = [axis for axis in op.axes if axis.var in op.where.variables]
        dense = [ir.substitute(axis.extent, actual) for axis in op.axes if axis not in sparse]
        return sizes.points(sparse, op.where) * sizes.volume(dense)

    kernels = [func]
    if not isinstance(func.body, ir.Region):
        kernels = [stmt.func for stmt in ir.statements(func.body) if isinstance(stmt, ir.Nested)]
    return sum(points(nest.op) for kernel in kernels for nest, _ in plan(kernel).steps)


def _function(case, parameters, body):
    case.note(text := f"lambda {parameters}: {body}")
    return eval(text, {"np": np, "math": math})


def _product(case):
    """Each operand's labels, and a function of the operands."""
    terms = ["ij", "jk", "kl", "lm"][: case.pick(3, 3, 4)]
    terms[-1] = terms[-1][: case.pick(1, 2, 2, 2)]
    names = "ABCD"[: len(terms)]
    output = "i" + terms[-1][1:]
    chain = " @ ".join(names)
    body = case.pick(
        chain,
        f"A @ ({chain[4:]})",
        f"({chain}).sum(0)",
        f"np.maximum({chain}, 0)",
        f"np.einsum('{','.join(terms)}->{output}', {', '.join(names)}, optimize=True)",
    )
    return terms, _function(case, ", ".join(names), body)


def _sizes_between(case, terms, low, high):
    """Mostly near the two ends, which are where a plan for the middle is worst."""
    while True:
        labels = sorted(set("".join(terms)))
        size = {x: round(low * (high / low) ** case.rng.betavariate(0.2, 0.2)) for x in labels}
        shapes = [[size[label] for label in term] for term in terms]
        is_cheap = math.prod(sorted(size.values())[-3:]) <= _MOST_TERMS
        if is_cheap and max(map(math.prod, shapes)) <= _MOST_ELEMENTS:
            return shapes


def _check_products(case):
    terms, plain = _product(case)
    jitted, span = (
        el.jit(plain, strict=True),
        case.pick((16, 127), (128, 1023), (128, 1023), (1, 3000)),
    )
    for low, high in [(2, 15), span, span, span]:
        case.note(shapes := _sizes_between(case, terms, low, high))
        args = [case.data.integers(-1, 2, shape).astype(float) for shape in shapes]
        np.testing.assert_array_equal(jitted(*args), plain(*args), strict=True)
        cost, least = points_visited(jitted, args), fresh_points(plain, args)
        assert cost <= _MOST_COST * least + _NEGLIGIBLE, f"{cost:.3g} points, not {least:.3g}"


def _formula(case, depth):
    if not depth:
        return case.pick("len(x)", "len(x)", "x.shape[1]", "x.size", "k", "3", "(1 << 33)")
    left, right = _formula(case, depth - 1), _formula(case, case.rng.randrange(depth))
    operator = case.pick("*", "*", "*", "*", "+", "-", "//", "%")
    return f"({left} {operator} {f'(abs({right}) + 1)' if operator in '//%' else right})"


def _check_integers(case):
    a, b = _formula(case, 3), _formula(case, 2)
    ending = case.pick(a, a, f"{a} / (abs({b}) + 1)", f"{a} < {b}", f"{a} == {b} * 1.0", f"-{a}")
    plain = _function(case, "x, k", ending)
    jitted = el.jit(plain, strict=True)
    for _ in range(4):
        shape = [case.pick(3, 100, 2000, 70_000, 3_000_001, 2**29 + 1) for _ in range(2)]
        k = case.pick(2, -5, 2**31 - 1, -(2**31), 2**53 + 1, 2**62)
        case.note((shape, k))
        got, wanted = (f(np.broadcast_to(1.0, shape), k) for f in (jitted, plain))
        assert (type(got), got) == (type(wanted), wanted), f"{got!r} is not {wanted!r}"


_STEPS = [
    "{0}.cumsum({1})",
    "np.flip({0}, {1})",
    "np.roll({0}, 3, {1})",
    "{0} - {0}.max({1}, keepdims=True)",
    "np.concatenate([{0}, {0}], {1})",
    "np.repeat({0}, 2, {1})",
    "np.diff({0}, axis={1}, prepend=0)",
    "np.moveaxis({0}, {1}, 0)",
    "{0}.ravel()[::-1].reshape({0}.shape)",
    "{0} * np.flip({0})",
    "{0}[len({0}) // 3 :]",
]


def _check_arrays(case):
    rank, body = case.pick(1, 2, 3, 5, 6), case.pick("x.sum(0)", "x.max()", "x")
    for _ in range(3):
        body = f"(lambda x: {body})({case.pick(*_STEPS).format('x', case.rng.randrange(rank))})"
    plain = _function(case, "x", body)
    jitted = el.jit(plain, strict=True)
    for pool in [(1, 2, 3), (1, 2, 16, 17, 128, 1025), (4, 16, 17, 40_000)]:
        shape = [case.pick(*pool) for _ in range(rank)]
        while math.prod(shape) > _MOST_ELEMENTS:
            shape[shape.index(max(shape))] = 16 if max(shape) > 16 else 4
        case.note(shape)
        x = case.data.integers(-2, 3, shape)
        np.testing.assert_array_equal(jitted(x), plain(x), strict=True)


def check(case):
    case.pick(_check_products, _check_integers, _check_integers, _check_arrays)(case)
