"""Regions and dependences against plain enumeration of small loop nests."""

import itertools
from random import Random

import pytest

from einloom import analysis, ir
from einloom.interp import evaluate
from einloom.ir.limits import Limit


def loops_over(variables, extents):
    ranges = [ir.Range(ir.as_index(0), ir.as_index(extent)) for extent in extents]
    return [ir.For(var, span, ()) for var, span in zip(variables, ranges, strict=True)]


def random_nest(random):
    variables = i, j, k = [ir.Var(name) for name in "ijk"]
    extents = [random.randint(1, 4) for _ in variables]

    def index():
        a, b = random.sample(variables, 2)
        size = random.choice([2, 3, extents[variables.index(b)]])
        tiled = a * size + b
        shapes = [a, a, 3 - a, a + 1, a + b, tiled, tiled, a // size, a % size, tiled // 2, a * b]
        return random.choice(shapes)

    guard = random.choice([ir.TRUE, ir.TRUE, ir.less(j, i), ir.less(index(), 3), ir.equal(k, 1)])
    points = [dict(zip(variables, p, strict=True)) for p in itertools.product(*map(range, extents))]
    return loops_over(variables, extents), guard, index, [p for p in points if evaluate(guard, p)]


def at(indices, point):
    return tuple(int(evaluate(index, point)) for index in indices)


def members(box):
    ends = [(max(at(span.starts, {})), min(at(span.stops, {}))) for span in box]
    return set(itertools.product(*[range(start, stop) for start, stop in ends]))


@pytest.fixture
def seeds(exhaustive):
    return range(10_000 if exhaustive else 120)


def test_boxes_and_inverses(seeds):
    boxes = inverses = 0
    for seed in seeds:
        loops, guard, index, points = random_nest(Random(seed))
        indices, bounds = [index() for _ in range(1 + seed % 3)], analysis.Bounds()
        reached = [at(indices, point) for point in points]
        for axis, span in enumerate(analysis.swept(indices, loops, guard, bounds)):
            assert all(evaluate(span.holds(ir.as_index(x[axis])), {}) for x in reached), seed
        if found := analysis.filled(indices, loops, guard, bounds):
            boxes += 1
            assert set(reached) == (members(found.box) if evaluate(found.condition, {}) else set())
            assert not found.once or len(set(reached)) == len(reached), seed
        cell = [ir.Var(f"x{n}") for n in range(len(indices))]
        back = analysis.inverse(indices, loops, guard, cell, bounds)
        if back and len(back[0]) == len(loops):
            inverses += 1
            for x in itertools.product(
                *[range(-1, max(n) + 2) for n in zip(*reached, strict=True)]
            ):
                there = dict(zip(cell, x, strict=False))
                assert not x or bool(evaluate(back[1], there)) == (x in reached), seed
                if x in reached:
                    assert at(back[0].values(), there) == tuple(points[reached.index(x)].values())
    assert boxes > len(seeds) / 10 and inverses > len(seeds) / 40


def test_a_conflict_is_found_exactly_when_an_order_reverses_a_dependence(seeds):
    tensor, witnesses = ir.Tensor("A", ir.FLOAT32, (ir.as_index(99),) * 2), 0
    for seed in seeds:
        random = Random(seed)
        loops, guard, index, points = random_nest(random)
        written, read = (tensor[index(), index()] for _ in range(2))
        body = (ir.IfElse(guard, (ir.Store(written, read),)),)
        order = random.sample(loops, 3)
        touched = [(at(written.indices, p), at(read.indices, p), p) for p in points]
        reversed_pairs = [
            (p, q)
            for (w, r, p), (later_w, later_r, q) in itertools.combinations(touched, 2)
            if w in (later_w, later_r) or r == later_w
            if [q[loop.var] for loop in order] < [p[loop.var] for loop in order]
        ]
        found = analysis.accesses(analysis.nest(loops, body))
        question = found, analysis.order_of(analysis.nest(order, body)), []
        with analysis.linear_tier_only():
            assert analysis.conflict(*question) or not reversed_pairs, seed
        conflict = analysis.conflict(*question)
        affine = not any(isinstance(n, ir.Product) for n in ir.subexprs(written, read, guard))
        if affine:
            assert bool(conflict) == bool(reversed_pairs), seed
        assert conflict or not reversed_pairs, seed
        if conflict and conflict.witness:
            witnesses += 1
            assert (conflict.witness.first, conflict.witness.second) in reversed_pairs, seed
    assert witnesses > len(seeds) / 10


def test_running_out_of_budget_counts_as_a_conflict(monkeypatch):
    i, j = ir.Var("i"), ir.Var("j")
    tensor = ir.Tensor("A", ir.FLOAT32, (ir.as_index(9),) * 2)
    mirror = ir.IfElse(ir.less(j, i), (ir.Store(tensor[i, j], tensor[j, i]),))
    body = analysis.nest(loops_over([i, j], [9, 9]), (mirror,))
    assert analysis.conflict_between(body, [i, j]) is None
    monkeypatch.setattr("einloom.ir.limits.ISL_STEPS", Limit(10, ""))
    assert analysis.conflict_between(body, [i, j]).witness is None


@pytest.mark.parametrize("divisor", [2, 3, 4, 8])
@pytest.mark.parametrize("limit", [6, 7, 8])
def test_the_linear_tier_sees_through_a_fused_loop_that_is_split_twice(divisor, limit):
    variables = part, group, tile = [ir.Var(name) for name in ("part", "group", "tile")]
    within, tensor = 4 * group + tile, ir.Tensor("A", ir.FLOAT32, (ir.as_index(99),) * 2)
    place = 7 * part + within
    store = ir.Store(tensor[place // divisor, place % divisor], ir.const(0, ir.FLOAT32))
    guarded = ir.IfElse(ir.less(within, limit), (store,))
    body = analysis.nest(loops_over(variables, [5, 2, 4]), (guarded,))
    with analysis.linear_tier_only():
        assert bool(analysis.conflict_between(body, [part])) == (limit > 7)


def test_a_simplified_quotient_loses_the_terms_that_cannot_carry():
    variables = panel, tile, lane = [ir.Var(name) for name in ("panel", "tile", "lane")]
    bounds = analysis.bounds_in(loops_over(variables, [288, 24, 16]))
    column = (24 * panel + tile) % 144 * 16 + lane
    assert bounds.simplify(column // 48) is panel % 6 * 8 + tile // 3
