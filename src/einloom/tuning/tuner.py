"""`tune`."""

import numbers
import os
from collections.abc import Sequence
from contextlib import closing
from time import monotonic
from typing import Any

import numpy as np

from einloom import ir, storage
from einloom.backends.cpu import runtime
from einloom.backends.cpu.target import resolve
from einloom.ir.stack import room
from einloom.tuning import arrays, finals
from einloom.tuning.bench import Kit, cpu_name
from einloom.tuning.format_choices import label
from einloom.tuning.log import File, Header, Log, read_log, resumed
from einloom.tuning.plans import Plans
from einloom.tuning.pools import Pool
from einloom.tuning.progress import progress
from einloom.tuning.result import Result
from einloom.tuning.search import Search, Ticket
from einloom.tuning.spaces import Space
from einloom.tuning.subjects import identity, subject_of

# The most of the budget that is kept for the finals, and the longest that they are timed for.
_FINALS_SHARE, _FINALS_SECONDS = 0.25, 3.0
# The trials get this much of it, however long the workers take to start.
_LEAST_SHARE = 0.6


@room()
def tune(
    source: Any,
    *args: Any,
    formats: Any = None,
    space: Space | None = None,
    budget: float = 60.0,
    executor: Any = None,
    log: File | None = None,
    seed: int = 0,
    any_size: bool = False,
    also: Sequence[Sequence[Any]] = (),
) -> Result:
    """Searches for the fastest way to run `source` on these arguments, for `budget` seconds.

    `source` is a function, jitted or not, an einsum string, or a Module. `formats` is "all" or a
    list, or a dictionary with one of those for each sparse argument; by default the data suggests
    some. `space(sch)` takes the place of the recipes, and its samples are what is searched.
    `executor` is one from `concurrent.futures`, or a Dask Client. The search resumes from `log`,
    and with a budget of 0 just applies the winner there. With `any_size`, the winner leaves the
    sizes to each call. `also` lists the arguments of more calls, whose times count too.
    """
    start = monotonic()
    _check(space, budget, executor, log, seed)
    if not (isinstance(also, list | tuple) and all(isinstance(x, list | tuple) for x in also)):
        raise ir.ArgumentError("also is a list with a tuple of arguments for each further call")
    subject, threads = subject_of(source, args, any_size, also), runtime.get_num_threads()
    every = [value for call in (subject.values, *subject.others) for value in call]
    described = list(map(_described, every))
    header = Header(subject.func.name, identity(subject.func), described, cpu_name(threads))
    if log is not None and budget == 0:
        record = read_log(log)
        record.check(header, searching=record.winner is None)
        if record.winner is not None:
            return Result(subject, Plans(subject, {}), record)
    plans = Plans(subject, formats)
    record = Log(header) if log is None else resumed(log, header)
    search = Search(subject, plans, record, space, int(seed))

    def deadline() -> float:
        needed = finals.expected_seconds(search.baseline) if search.baseline else 0
        planned = start + budget - min(needed + _FINALS_SECONDS / 2, _FINALS_SHARE * budget)
        return max(planned, (search.first_answer or start) + _LEAST_SHARE * budget)

    values, calls = tuple(map(arrays.portable, every)), 1 + len(subject.others)
    kit = Kit(subject.func, values, resolve(), threads, subject.depends_on_class, calls)
    interrupted = False
    with closing(Pool[Ticket](kit, executor)) as pool:
        try:
            with progress(header.function, budget, record.trials) as report:
                search.run(pool, deadline, report)
        except KeyboardInterrupt:
            if not record.trials:
                raise
            interrupted = True
        pool.halt()
        if not _is_settled(record, plans, as_given := formats is None):
            seconds = 0 if interrupted else min(budget / 40, _FINALS_SECONDS / 2)
            record.add(finals.hold(subject, plans, record.trials, pool.site, seconds, as_given))
    return Result(subject, plans, record, interrupted)


def _is_settled(log: Log, plans: Plans, as_given: bool) -> bool:
    winner = log.winner
    if winner is None or (winner.out_of, winner.judged_as_given) != (len(log.trials), as_given):
        return False
    return not winner.trial or plans.choices(log.trials[winner.trial].formats) is not None


def _check(space: Any, budget: Any, executor: Any, log: Any, seed: Any) -> None:
    if not (isinstance(budget, numbers.Real) and float(budget) >= 0):
        raise ir.ArgumentError(f"budget is a number of seconds, not {budget!r}")
    if not (space is None or callable(space)):
        raise ir.ArgumentError(f"space is a function that takes a Schedule, not {space!r}")
    if not (executor is None or hasattr(executor, "submit")) or isinstance(executor, type):
        raise ir.ArgumentError(
            f"executor is one from concurrent.futures or a Dask Client, not {executor!r}"
        )
    if not (log is None or isinstance(log, str | os.PathLike)):
        raise ir.ArgumentError(f"log is the path of a file, not {log!r}")
    if not isinstance(seed, numbers.Integral):
        raise ir.ArgumentError(f"seed is a whole number, not {seed!r}")


def _described(value: Any) -> str:
    """As much of an argument as a time depends on."""
    if storage.is_sparse(value):
        seen = storage.view(value)
        return f"{seen.dtype}{list(seen.shape)} {label(seen.format)} of {len(seen.arrays[-1])}"
    if isinstance(value, np.ndarray):
        return f"{value.dtype}{list(value.shape)}"
    return str(value) if isinstance(value, numbers.Integral) else type(value).__name__
