"""Gradients of random programs with sparse operands, loops and assignments, against differences."""

import linecache
from functools import partial

import numpy as np
import pytest
import scipy.sparse as sp
import scipy.special
from numpy.lib.stride_tricks import sliding_window_view

import einloom as el
from einloom.frontends.numpy import variant
from einloom.interp.entry import call
from einloom.plan import scatters

# A and B stand for dense square matrices, P and Q for sparse ones, and u and v for vectors.
FORMS = {
    "AB": [
        *("np.tanh({A})", "np.sin({A} * {B})", "({A} - {B}.T)", "({A} @ {B} / n)", "({P} @ {A})"),
        *("({A} @ {P})", "({A} * {u})", "np.outer({u}, {v})", "{A}[i]", "{A}[::-1, i]"),
        *("np.where({A} > 0.1, {B}, {A} ** 2)", "np.maximum({A}, {B} / 2)", "np.cumsum({A}, 1)"),
        *("np.roll({A}, 1, 0)", "({A} / (2 + np.cos({B})))", "{P}.toarray()", "({P} + {A})"),
        *(
            "scipy.special.softmax({A}, 0)",
            "np.triu({A})",
            "np.sort({A}, 0)",
            "{A}.T.reshape(n, n)",
        ),
        *("np.concatenate([{A}[1:], {B}[:1]])", "np.pad({A}, 1, 'edge')[2:, :-2]", "np.diag({u})"),
        *("np.logaddexp({A}, {u}[:, None])", "np.cumprod(np.cos({A}), 0)"),
        *("np.linalg.solve(np.sin({A}) + 2 * n * np.eye(n), {B})", "scipy.special.erf({A})"),
        *(
            "np.einsum('yxij,ij->yx', windows(np.pad({A}, 1), (3, 3)), {B}[:3, :3])",
            "np.tan({A} / 9 % 1)",
        ),
        *("windows(np.pad({A}, (0, n + 1)), (3, 2))[: 2 * n : 2, : 2 * n : 2].mean((2, 3))",),
        *("windows(np.pad({A}, (0, 1), 'wrap'), (2, 2)).max((2, 3))", "np.clip({A}, -0.7, {u})"),
        *(
            "scipy.special.log_softmax({A}, 1)",
            "np.maximum.accumulate({A}, 1)",
            "{P}.tocsr()[i].toarray()",
        ),
        *("np.take_along_axis({A}, np.argsort(Y, 1), 1)", "np.repeat({A}, 2, 0)[1 : n + 1]"),
    ],
    "PQ": [
        *("({P} + {Q})", "({P} - {Q}.T)", "({P} * {Q})", "({P} @ {Q})", "({P} * {A})", "{P}.T"),
        *("({P} * {u})", "{P}.tanh()", "({P} * ({A} @ {B}.T))", "({P} * 0.5)", "{P}.tocsc()"),
        *("{P}.power(2)", "({P} / (2 + np.cos({u}[0])))", "{P}.multiply({u}[:, None])", "-{P}"),
        *("sp.vstack([{P}, {Q}], 'csr')[1 : n + 1]", "sp.hstack([{P}, {Q}], 'csc')[:, ::2]"),
        *("sp.kron({P}, {Q}, 'csr')[::n, 1::n]", "{P}.tocsr()[:, i]", "rebuilt(S.tocsr(), {u})"),
        *("sp.diags_array([{u}, {v}[1:]], offsets=[0, -1], format='csr')", "bent(T.tocsr())"),
    ],
    "uv": [
        *("({A} @ {u})", "({P} @ {u})", "({u} @ {P})", "{A}.sum(0)", "{P}.sum(1)", "{A}.max(1)"),
        *("np.diagonal({A})", "np.cos({u} + {v})", "{u}[i]", "{A}[1]", "np.cos({A}).prod(0)"),
        *(
            "({u} * {A}.mean())",
            "np.convolve({u}, {v}, 'same')",
            "np.bincount(Y.argmax(1), {u}, n)",
        ),
        *("{A}.var(1)", "np.hypot({u}, 1.0)", "{A}[i, i[::-1]]", "{P}.tocsr()[i, i[::-1]]"),
        *("scipy.special.logsumexp({A}, 0)", "np.median({A}, 1)", "{P}.diagonal()", "{P}.mean(0)"),
        *(
            "np.sqrt(1 + ({A} ** 2).sum(1))",
            "np.diff({u}, prepend={v}[0])",
            "np.polyval({u}[:3], {v})",
        ),
        *("({u} * np.linalg.slogdet(np.sin({A}) + 2 * n * np.eye(n))[1])", "np.sort({u})"),
    ],
}
STATEMENTS = [
    *("X = np.tanh({A})", "x = np.sin({u})", "X[1:] = np.sin({A})[:-1]", "X[:, 0] += {u}"),
    *("X[i] = np.cos({A})", "np.add.at(x, i, np.tanh({u}))", "x[::2] *= np.cos({u}[0])"),
    *("X[X > 0.3] *= 0.5", "total = total + np.sin({A}).sum()", "total = total * np.cos({u}[1])"),
    *("X, Y = np.sin({A}), X", "x[steps % n] = np.tanh({u} @ {v})", "np.maximum.at(x, i, {u})"),
]
LEAVES = {"AB": "XY", "PQ": "ST", "uv": "xy"}
NAMES = "XYSTxy"


def rebuilt(S, u):
    return sp.csr_array((np.sin(S.data + u[S.indices]), S.indices, S.indptr), shape=S.shape)


def bent(S):
    S = S.copy()
    S.data = np.cos(S.data)
    return S


def filled(case, form, depth):
    def operand(kind):
        if depth == 0 or case.chance(0.35):
            return case.pick(*LEAVES[kind])
        return filled(case, case.pick(*FORMS[kind]), depth - 1)

    holes = [(hole, kind) for kind in FORMS for hole in kind if f"{{{hole}}}" in form]
    return form.format(**{hole: operand(kind) for hole, kind in holes})


def block(case, depth):
    lines = []
    for _ in range(case.pick(1, 1, 2)):
        if depth and case.chance(0.4):
            head = case.pick("for _ in range(steps):", "if x[0] > X[0, 1]:", "for _ in range(2):")
            inner = block(case, depth - 1)
            if "steps" in head and case.chance(0.3):
                inner.insert(case.pick(0, len(inner)), "if x[1] > 0.6: break")
            lines += [head, *[f"    {line}" for line in inner]]
        else:
            lines.append(filled(case, case.pick(*STATEMENTS), case.pick(1, 2)))
    return lines


def program(case):
    result = filled(case, "total + np.sin({A} + X).sum() + {u} @ x", 2)
    lines = [
        "X, Y, x, n, total = X.copy(), Y.copy(), x.copy(), len(x), 0.0",
        *block(case, 2),
        f"return {result}",
    ]
    source = f"def f({', '.join(NAMES)}, i, steps):\n" + "".join(f"    {x}\n" for x in lines)
    case.note(source)
    name, scope = f"<gradient {case.seed}>", {"np": np, "scipy": scipy, "sp": sp}
    scope |= {"windows": sliding_window_view, "rebuilt": rebuilt, "bent": bent}
    linecache.cache[name] = len(source), None, source.splitlines(True), name
    exec(compile(source, name, "exec"), scope)
    return scope["f"]


def check_rules(case):
    """The interpreter runs the derivative, which takes a fraction of the time to compile it."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(variant, "_compiled", lambda traced: partial(call, traced.func))
        return _agrees(case, sizes=(3, 4))


def check(case):
    """Half of the time, even these small scatters become gathers."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(scatters, "FEW_ELEMENTS", case.pick(0, scatters.FEW_ELEMENTS))
        return _agrees(case, sizes=(3, 4, 9))


def _agrees(case, sizes):
    f, n, normal = program(case), case.pick(*sizes), case.data.standard_normal
    kinds = [case.pick(sp.csr_array, sp.csr_array, sp.csc_array, sp.coo_array) for _ in "ST"]
    sparse = [kind(normal((n, n)) * (case.data.random((n, n)) < 0.4)) for kind in kinds]
    args = [*normal((2, n, n)), *sparse, *normal((2, n))]
    rest = case.data.integers(0, n, n), case.pick(0, 1, 3)
    places = sorted(case.rng.sample(range(len(args)), case.pick(1, 2, 6)))
    value, gradients = el.value_and_grad(f, places)(*args, *rest)
    np.testing.assert_allclose(value, f(*args, *rest), rtol=1e-8, atol=1e-8)
    is_compared = False
    for place, gradient in zip(places, gradients, strict=True):
        move = args[place].copy()
        numbers = move.data if sp.issparse(move) else move
        numbers[...] = normal(numbers.shape)

        def slope(step, place=place, move=move):
            ends = (
                [*args[:place], args[place] + s * move, *args[place + 1 :]] for s in (step, -step)
            )
            ahead, behind = (f(*each, *rest) for each in ends)
            return (ahead - behind) / (2 * step), (ahead - 2 * value + behind) / step

        (want, kink), (coarse, _) = slope(1e-6), slope(1e-5)
        if abs(want - coarse) + abs(kink) / 100 < 1e-5 * (1 + abs(want)):
            got, is_compared = (gradient * move).sum(), True
            np.testing.assert_allclose(got, want, 1e-4, 1e-4, err_msg=f"by {NAMES[place]}")
    return is_compared
