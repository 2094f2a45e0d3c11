"""Timing calls."""

from collections.abc import Callable, Sequence
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np


class Timing(NamedTuple):
    """Seconds for one call."""

    results: tuple[float, ...]  # the average in each round

    @property
    def mean(self) -> float:
        return float(np.mean(self.results))

    @property
    def median(self) -> float:
        return float(np.median(self.results))

    @property
    def min(self) -> float:
        return min(self.results)

    @property
    def max(self) -> float:
        return max(self.results)

    @property
    def std(self) -> float:
        return float(np.std(self.results))

    def __str__(self) -> str:
        median, low, high = (f"{1e3 * each:.4g}" for each in (self.median, self.min, self.max))
        return f"{median} ms a call, from {low} to {high} over {len(self.results)} rounds"


def time_calls(
    function: Callable[..., Any],
    args: Sequence[Any],
    calls: int = 1,
    rounds: int = 5,
    seconds: float = 0.01,
    wait: Callable[[], None] = lambda: None,
) -> Timing:
    """Times rounds of at least these calls and seconds. Finding their length warms the caches."""

    def run(calls: int) -> float:
        start = perf_counter()
        for _ in range(calls):
            function(*args)
        wait()
        return perf_counter() - start

    calls = max(calls, 1)
    while run(calls) < seconds:
        calls *= 2
    return Timing(tuple(run(calls) / calls for _ in range(max(rounds, 1))))
