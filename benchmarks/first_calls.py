"""Run as a new process, it prints how long whole programs keep their first caller waiting."""

import json
import os
import subprocess
import sys
import tempfile
import warnings
from contextlib import suppress
from statistics import mean
from time import perf_counter

import numpy as np

from benchmarks.contenders import OURS, Contender
from benchmarks.programs import PROGRAMS

FIRST_CALL = "our slowest, their mean"
MANY_STEPS = "10,000 steps, against 10"


def _in_new_process(stage, name):
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", __name__, stage, name]
        output = subprocess.check_output(command, env=os.environ | {"EINLOOM_CACHE_DIR": folder})
    return {stage: json.loads(output)}


def of_programs(name):
    return _in_new_process(FIRST_CALL, name)


def of_steps(name):
    return _in_new_process(MANY_STEPS, name)


def _compile_time(function, *arguments):
    """What the first call takes beyond the second."""
    times = [perf_counter()]
    for _ in range(2):
        function(*arguments)
        times.append(perf_counter())
    return 2 * times[1] - times[0] - times[2]


def _programs(decorate, name):
    times = []
    for function, arguments in PROGRAMS.values():
        with suppress(*[Exception] * (name != OURS)):  # a peer counts where it compiles
            times.append(_compile_time(decorate(function), *arguments()))
    return max(times) if name == OURS else mean(times)


def _steps(decorate, name):
    steps = 10_000 if name == OURS else 10

    def everything(x, history):
        kept, count = [], 0
        for step in range(steps):
            chosen = x[x > 0]
            history[step] = x[: step % 8 + 1].sum() + chosen.sum()
            x = np.cos(x)
            if step % 3 == 0:
                count += 1
                kept.append(x * count)
        return np.stack(kept)

    return _compile_time(decorate(everything), np.linspace(-1, 1, 64), np.zeros(steps))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    stage, name = sys.argv[1:]
    decorate = Contender(name).module.decorate
    decorate(lambda x: x + 1)(np.ones(3))  # the compiler's own start has a row of its own
    print(json.dumps((_programs if stage == FIRST_CALL else _steps)(decorate, name)))
