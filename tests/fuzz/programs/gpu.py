"""Other kinds' programs, built for a GPU and run in its simulator."""

import tempfile
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import pytest
from helpers.gpu import driver

import einloom as el
from einloom.backends.cuda.recipes import sparse
from fuzz.programs import jitted, scripts, steps, tensor_expressions

_AXES = ("blockIdx.x", "blockIdx.y", "threadIdx.x", "threadIdx.x", "threadIdx.y", "threadIdx.z")


@contextmanager
def simulated(case):
    """`el.build` builds for a GPU, and some of what it makes is assembled too."""
    target = case.pick("sm_80", "sm_90")
    with driver.installed(driver.MockDriver()) as gpu, pytest.MonkeyPatch.context() as patch:
        gpu.backwards = case.chance(0.5)
        if case.chance(0.5):  # so that small matrices have long rows
            patch.setattr(sparse, "PIECE", case.pick(2, 3))
            patch.setattr(sparse, "SHARED_PIECE", case.pick(2, 4))
        patch.setattr(el, "build", partial(el.build, target=target))
        patch.setattr(el, "autoschedule", partial(el.autoschedule, target=target))
        yield gpu
        if gpu.ptx and case.chance(0.1):
            with tempfile.TemporaryDirectory() as folder:
                driver.assembled(gpu.ptx[-1], Path(folder), target)


def check_traced(case):
    with simulated(case):
        return jitted._check_by_way_of(case, lambda f, args: f.trace(*args))


def bind(sch, pick):
    sch.bind(pick.any_loop(), pick.one(_AXES))


def bind_nest(sch, pick):
    loops = pick.loops()
    axes = ["blockIdx.x", *pick.one([[], ["threadIdx.y"]]), "threadIdx.x"][-len(loops) :]
    chosen = sorted(pick.random.sample(range(len(loops)), min(len(axes), len(loops))))
    trial = sch.copy()
    for each in (trial, sch):
        for place, axis in zip(chosen, axes, strict=False):
            each.bind(loops[place], axis)


def share(sch, pick):
    """An operand is staged in shared memory, by all the threads together."""
    block = pick.block()
    index, at, axis = pick.one([0, 0, 1]), pick.loop(block), pick.one(_AXES[2:])
    for each in (sch.copy(), sch):
        copy = each.cache_read(block, index, "shared", [block])
        each.compute_at(copy, at)
        each.bind(pick.one(each.get_loops(copy)[-1:]), axis)


def _bound(case, module):
    reshaping = [steps.split, steps.reorder, steps.merge, steps.accumulate] * 6 + steps.STEPS
    sch = steps.scheduled(case, module, reshaping, most=6)
    return steps.scheduled(case, sch.mod, [bind, bind, bind_nest, bind_nest, share], most=8)


def check_bound(case):
    with simulated(case):
        return jitted._check_by_way_of(case, lambda f, args: _bound(case, f.lower(*args)))


def check_scripts(case):
    with simulated(case):
        if case.chance(0.5):
            return case.pick(scripts.check_automatic, tensor_expressions.check)(case)
        module, args = scripts.parsed(case)
        return case.compare(el.build(_bound(case, module)), el.interpret(module), args)
