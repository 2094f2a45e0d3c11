"""Random programs mean the same before and after planning."""

import pytest
from random_regions import RandomProgram, assert_same

import einloom as el
from einloom.ir.verify import verify
from einloom.plan import plan


def check(seed):
    program = RandomProgram(seed)
    func = program.func()
    try:
        planned = plan(func)
    except el.LimitError:
        return False  # at the hinted sizes, a dense value of rank 3 may not fit
    verify(planned.func)
    assert planned.notes[-1].startswith("estimated cost")
    assert_same(el.interpret(planned.func)(*program.args), el.interpret(func)(*program.args))
    return True


@pytest.mark.parametrize("batch", range(4))
def test_planning_keeps_values_and_patterns(batch, exhaustive):
    seeds = range(batch, 8000 if exhaustive else 400, 4)
    assert sum(map(check, seeds)) > 0.8 * len(seeds)
