"""Random schedules of random scripts: each primitive is often accepted, and keeps the result."""

from collections import Counter

from fuzz.case import Case
from fuzz.programs.scripts import parsed, with_parallel_loops_reversed
from fuzz.programs.steps import STEPS, scheduled

import einloom as el

LEAST_SHARE_ACCEPTED = 0.12


def test_each_primitive_is_often_accepted(exhaustive):
    tally = Counter()
    for case in map(Case, range(5000 if exhaustive else 200)):
        module, args = parsed(case)
        func = scheduled(case, module, tally=tally).mod["main"]
        if case.seed % 3 == 0:
            reversed_run = el.interpret(with_parallel_loops_reversed(func))
            case.compare(reversed_run, el.interpret(module), args)
    for step in STEPS:
        accepted, refused = tally[step, "accepted"], tally[step, "refused"]
        assert accepted >= LEAST_SHARE_ACCEPTED * (accepted + refused) > 0, step.__name__
