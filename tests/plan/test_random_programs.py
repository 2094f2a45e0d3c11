"""Random programs mean the same before and after planning."""

import pytest
from fuzz.case import Case
from fuzz.programs.regions import check_planned

import einloom as el


def check(seed):
    try:
        check_planned(Case(seed), el.interpret)
    except el.LimitError:
        return False
    return True


@pytest.mark.parametrize("batch", range(4))
def test_planning_keeps_values_and_patterns(batch, exhaustive):
    seeds = range(batch, 8000 if exhaustive else 120, 4)
    assert sum(map(check, seeds)) > 0.8 * len(seeds)
