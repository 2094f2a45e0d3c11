import math
from itertools import product

from einloom.backends.cpu.recipes import choices
from einloom.tuning.frontier import Frontier


def search(space, trials, at_once=1):
    """The speedups that the space gave, by the values of its choices."""
    frontier, running, found = Frontier(0, [], {}), [], []
    while len(found) < trials:
        while len(running) < at_once and (proposal := frontier.propose()):
            running.append(proposal)
        if not running:
            break
        proposal = running.pop(len(found) % len(running))
        with choices.deciding(proposal.decisions) as met:
            speedup = space()
        frontier.add(met, speedup, proposal=proposal)
        found.append((tuple(choice.value for choice in met), speedup))
    return found


def test_each_candidate_of_a_branching_space_comes_once():
    def space():
        depth = choices.choose("depth", 0, [1, 2, 3])
        widths = [choices.choose(f"width {n}", 1, range(1, 2 + depth)) for n in range(depth)]
        return None if 2 in widths else 1 + sum(widths)

    every = [(d, *widths) for d in range(4) for widths in product(range(1, 2 + d), repeat=d)]
    for at_once in (1, 5):
        assert sorted(values for values, _ in search(space, 1000, at_once)) == every


def test_a_large_space_is_climbed_from_the_default():
    peak = [5, 0, 3, 1, 4, 2]

    def space():
        values = [choices.choose(str(n), 0, range(6)) for n in range(6)]
        return math.exp(-0.1 * sum(abs(a - b) for a, b in zip(values, peak, strict=True)))

    found = search(space, 100)  # of 46,656
    assert found[0][0] == (0,) * 6
    assert tuple(peak) in dict(found)
