"""Random choices for a search to make. A `decision` repeats one that was made before."""

import math
from collections.abc import Callable, Sequence
from random import Random

from einloom import ir
from einloom.schedule.tree import Place, Refusal, range_of

# The decisions of `sample_compute_location` that name no loop.
AT_ROOT, INLINED = -1, -2


def categorical(random: Random, count: int, weights: Sequence[float], decision: int | None) -> int:
    usable = all(isinstance(w, int | float) and 0 <= w < math.inf for w in weights) and any(weights)
    if len(weights) != count or not usable:
        raise Refusal("needs one probability for each candidate, not all of them zero")
    if decision is None:
        return random.choices(range(count), weights)[0]
    if not 0 <= decision < count:
        raise Refusal(f"needs a decision from 0 to {count - 1}")
    return decision


def perfect_tile(
    random: Random, loop: ir.For, count: int, most_innermost: int, decision: Sequence[int] | None
) -> list[int]:
    """Factors whose product is the extent. If that is not a constant, the first one is -1."""
    if count < 1 or (
        decision is not None and (len(decision) != count or min(decision[1:], default=1) < 1)
    ):
        raise Refusal("needs a positive n, and that many positive factors in a decision")
    extent = ir.constant(range_of(loop).extent)
    if extent is None or extent < 1:
        return [-1, *(decision[1:] if decision else [1] * (count - 1))]
    factors = [1] * count
    if decision is not None:
        # It may have been made for another extent.
        for position in range(count - 1, 0, -1):
            factors[position] = math.gcd(decision[position], extent // math.prod(factors))
        return [extent // math.prod(factors), *factors[1:]]
    limit = extent if count == 1 or most_innermost < 1 else min(most_innermost, extent)
    divisors = divisors_of(extent)
    factors[-1] = extent if count == 1 else random.choice([n for n in divisors if n <= limit])
    rest = extent // factors[-1]
    for prime in divisors[1:]:
        while rest % prime == 0:
            factors[random.randrange(count - 1)] *= prime
            rest //= prime
    return factors


def divisors_of(extent: int) -> list[int]:
    small = [n for n in range(1, math.isqrt(extent) + 1) if extent % n == 0]
    return sorted({*small, *(extent // n for n in small)})


def compute_location(
    random: Random, loops: Sequence[Place], fits: Callable[[int], object], decision: int | None
) -> int:
    """AT_ROOT, INLINED or the position of one of `loops`, unless `fits` refuses it."""

    def is_possible(choice: int) -> bool:
        try:
            fits(choice)
        except Refusal:
            return False
        return True

    choices = list(filter(is_possible, range(INLINED, len(loops))))
    if decision is None:
        return random.choice(choices)
    return max([choice for choice in choices if choice <= decision], default=AT_ROOT)
