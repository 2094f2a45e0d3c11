"""Random schedule steps. Each picks plausible arguments, and leaves legality to the schedule."""

from collections import Counter

import einloom as el
from einloom import ir
from einloom.ir.verify import verify
from einloom.schedule import LoopHandle
from einloom.schedule.tree import blocks_in


class NothingToPick(Exception):
    pass


class Picker:
    def __init__(self, sch, random):
        self.sch, self.random = sch, random

    def one(self, options):
        if not (options := list(options)):
            raise NothingToPick
        return self.random.choice(options)

    def block(self, wanted=lambda block: True):
        return self.one(b.name for b in blocks_in(self.sch.mod["main"].loops) if wanted(b))

    def reduction(self):
        return self.block(lambda block: any(axis.kind == "reduce" for axis in block.axes))

    def producer(self):
        """A block that writes a temporary."""
        func = self.sch.mod["main"]
        visible = {*func.params, *func.results}
        return self.block(lambda block: visible.isdisjoint(ir.written_tensors(block.body)))

    def loops(self, block=None):
        bare = self.sch.get_loops("root") if block is None and self.random.random() < 0.3 else []
        return bare or self.sch.get_loops(block or self.block())

    def loop(self, block=None):
        return self.one(self.loops(block))

    def inner_loop(self, block):
        return self.one(self.loops(block)[-2:])

    def any_loop(self):
        func = self.sch.mod["main"]
        loops = [stmt for stmt in ir.statements(func.loops) if isinstance(stmt, ir.For)]
        return LoopHandle(func.name, self.one(loops).var)

    def loop_and_block(self):
        loop = self.any_loop()
        return loop, self.one(self.sch.get_child_blocks(loop))

    def size(self):
        return self.one([1, 2, 2, 3, 4, 4, 8, 16])


def split(sch, pick):
    a, b = pick.size(), pick.size()
    sch.split(pick.loop(), pick.one([[None, a], [None, a], [a, None], [None, a, b], [3, 2]]))


def partition(sch, pick):
    sch.partition(pick.loop(), pick.size(), pick.one([1, 2]))


def sample_perfect_tile(sch, pick):
    loop = pick.loop()
    sch.split(loop, sch.sample_perfect_tile(loop, 2))


def fuse(sch, pick):
    loops = pick.loops()
    first = pick.one(range(len(loops) - 1))
    sch.fuse(*loops[first : first + pick.one([2, 2, 3])])


def reorder(sch, pick):
    loops = pick.loops()[-4:]
    sch.reorder(*pick.random.sample(loops, pick.one(range(2, len(loops) + 1))))


def merge(sch, pick):
    first = pick.block()
    second = pick.one(sch.get_consumers(first))
    sch.merge(*pick.one(list(zip(pick.loops(first), pick.loops(second), strict=False))[:2]))


def add_unit_loop(sch, pick):
    sch.add_unit_loop(pick.one([pick.block, pick.loop])())


def parallel(sch, pick):
    sch.parallel(pick.loop())


def parallel_scatter(sch, pick):
    sch.parallel_scatter(pick.loop())


def vectorize(sch, pick):
    sch.vectorize(pick.loop())


def unroll(sch, pick):
    sch.unroll(pick.loop())


def cache_read(sch, pick):
    block = pick.block()
    sch.cache_read(block, pick.one([0, 0, 1]), "local", pick.one([None, [block]]))


def cache_write(sch, pick):
    block = pick.block()
    sch.cache_write(block, 0, "local", pick.one([None, None, sch.get_consumers(block)]))


def reindex(sch, pick):
    sch.reindex(pick.block(), (pick.one(["read", "write"]), 0))


def pack(sch, pick):
    block = pick.block()
    sch.pack(block, pick.one([0, 0, 1]), pick.one([None, *pick.loops(block)]))


def prefetch(sch, pick):
    block = pick.block()
    sch.prefetch(block, 0, pick.loop(block), pick.size())


def accumulate(sch, pick):
    block = pick.reduction()
    sch.accumulate(block, pick.one([None, *pick.loops(block)]))


def compute_at(sch, pick):
    block = pick.producer()
    sch.compute_at(block, pick.loop(pick.one(sch.get_consumers(block))), pick.one([False, True]))


def sample_compute_location(sch, pick):
    block = pick.producer()
    sch.compute_at(block, sch.sample_compute_location(block))


def reverse_compute_at(sch, pick):
    producer = pick.block()
    consumer = pick.one(sch.get_consumers(producer)[:1])
    sch.reverse_compute_at(consumer, pick.one(pick.loops(producer)[:3]), pick.one([False, True]))


def compute_inline(sch, pick):
    sch.compute_inline(pick.producer())


def reverse_compute_inline(sch, pick):
    def only_stores(block):
        return not block.init and all(isinstance(stmt, ir.Store) for stmt in block.body)

    consumers = sch.get_consumers(pick.block(only_stores))
    sch.reverse_compute_inline(pick.one(c for c in consumers if only_stores(sch.get(c))))


def decompose_reduction(sch, pick):
    block = pick.block(lambda block: block.init)
    sch.decompose_reduction(block, pick.loop(block))


def rfactor(sch, pick):
    block = pick.reduction()
    at = pick.one([None, None, *pick.loops(block)[:1]])
    sch.rfactor(pick.one(pick.loops(block)[-1:]), pick.one([0, -1]), at=at)


def blockize(sch, pick):
    sch.blockize(pick.one([pick.inner_loop(block := pick.block())] * 3 + [[block]]))


def transform_layout(sch, pick):
    a = pick.size()
    maps = [lambda *i: i[::-1], lambda *i: (i[-1] // a, *i[:-1], i[-1] % a)]
    block = pick.producer()
    ranked = all(tensor.rank for tensor in ir.written_tensors(sch.get(sch.get_block(block)).body))
    sch.transform_layout(block, ("write", 0), pick.one(maps[: 1 + ranked]), pick.one([None, 0]))


def transform_block_layout(sch, pick):
    a = pick.size()
    maps = [lambda *i: i[::-1], lambda *i: (*i[:-1], i[-1] // a, i[-1] % a)]
    sch.transform_block_layout(pick.block(lambda block: block.axes), pick.one(maps))


def storage_align(sch, pick):
    sch.storage_align(pick.producer(), 0, 0, pick.size() * 2, 1)


def set_scope(sch, pick):
    sch.set_scope(pick.producer(), 0, "shared")


def distribute(sch, pick):
    sch.distribute(*pick.loop_and_block()[: pick.one([1, 2])])


def peel(sch, pick):
    sch.peel(pick.any_loop(), pick.one([1, -2, "n // 2", str(pick.any_loop())]))


def skew(sch, pick):
    loops = pick.loops()
    inner = pick.one(range(1, len(loops)))
    sch.skew(loops[inner], pick.one(loops[:inner]), pick.one([-1, 1, 2]))


def expand_scalar(sch, pick):
    sch.expand_scalar(*pick.loop_and_block()[::-1])


def tile(sch, pick):
    def formula(block):
        terms = [f"{pick.one([0, 0, 1, 1, 2])} * {each}" for each in sch.get_loops(block)]
        return " + ".join([*terms, pick.one("01")])

    loop = pick.any_loop()
    formulas = {block.name: formula(block) for block in sch.get_child_blocks(loop)}
    sch.tile(loop, pick.one([1, 2, 3]), *pick.one([[], [formulas]]))


def widen(sch, pick):
    sch.widen(pick.any_loop())


def inline_any(sch, pick):
    sch.compute_inline(pick.block())


def undo(sch, pick):
    sch.undo()


STEPS = [
    *[split, reorder, compute_at, reverse_compute_at] * 4,
    *[fuse, parallel, vectorize, cache_read, cache_write, rfactor, decompose_reduction] * 2,
    *[partition, sample_perfect_tile, merge, add_unit_loop, parallel_scatter, unroll, reindex],
    *[pack, prefetch, accumulate, sample_compute_location, compute_inline, reverse_compute_inline],
    *[blockize, transform_layout, transform_block_layout, storage_align, set_scope, undo],
]
# For loops as a person writes them: triangular, imperfectly nested, and with scalars.
IMPERATIVE_STEPS = [
    *[distribute, tile] * 2,
    *[peel, skew, expand_scalar, widen, inline_any, reorder, vectorize, parallel, split],
]


def scheduled(case, module, steps=STEPS, most=12, tally=None):
    """A Schedule after some steps. Each must leave it sound, or else be refused and do nothing."""
    sch, tally = el.Schedule(module, seed=case.seed), Counter() if tally is None else tally
    for step in case.rng.choices(steps, k=case.rng.randint(2, most)):
        before = sch.mod["main"]
        try:
            step(sch, Picker(sch, case.rng))
        except NothingToPick:
            continue
        except el.ScheduleError:
            assert sch.mod["main"] == before
            tally[step, "refused"] += 1
        except Exception:
            case.note(sch.trace.simplified(), before)
            raise
        else:
            verify(sch.mod["main"])
            tally[step, "accepted"] += 1
    case.note(sch.trace.simplified())
    return sch
