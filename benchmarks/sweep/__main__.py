"""python -m benchmarks.sweep [PATTERN ...] [--seed N] [--cpu]

A seed and a name decide a case. A ratio is the library's best time over ours, in rounds that they
take in turn, and one under the floor is measured again for longer. Names start with
`np.`, `scipy.`, `sparse.`, `tflite.` or `torch.`, or are those of operators and random expressions.
"""

import argparse
import math
import resource
import sys
import time
import warnings
from fnmatch import fnmatch
from statistics import geometric_mean

import numpy as np

from benchmarks.sweep import (
    expressions,
    numpy_calls,
    sparse_calls,
    tflite_operators,
    torch_operators,
)

FLOOR = 0.9
SHORTEST = 20e-6  # seconds of ours, below which a ratio only shows the cost of a call
_MOST_MEMORY = 8 << 30  # a call that NumPy can't fit in this is drawn again
_SPINNING = 0.12  # seconds for which idle threads of OpenBLAS and OpenMP keep their cores


def best_times(case, clock, rounds, span=0.002, pause=0.0):
    """A pause lets the other side's threads stop spinning."""
    best = [math.inf, math.inf]
    for _ in range(rounds):
        for side, function in enumerate((case.theirs, case.ours)):
            time.sleep(pause)
            stop = time.perf_counter() + span
            while True:
                start = clock()
                function(*case.arguments)
                best[side] = min(best[side], clock() - start)
                if time.perf_counter() > stop:
                    break
    return best


def is_slow(ratio, ours):
    return ours > SHORTEST and ratio < FLOOR


def measured(case, clock):
    """The library's time and ours."""
    pause = _SPINNING * (clock is time.perf_counter)
    times = best_times(case, clock, 2)
    for effort in ((3,), (2, 0.03, pause)):
        if is_slow(times[0] / times[1], times[1]):
            times = [*map(min, times, best_times(case, clock, *effort))]
    return times


def differs(got, want):
    if isinstance(want, tuple | list):
        return len(got) != len(want) or any(map(differs, got, want))
    got, want = np.asarray(got), np.asarray(want)
    if (got.shape, got.dtype) != (want.shape, want.dtype):
        return True
    if want.dtype.kind not in "fc":
        return not np.array_equal(got, want)
    # NumPy's own long sums in float32 are this far off.
    scale = np.abs(want, where=np.isfinite(want), out=np.zeros(want.shape)).max(initial=0)
    return not np.allclose(got, want, rtol=1e-2, atol=1e-3 * scale, equal_nan=True)


def line(ratio, ours, label):
    return f"{ratio:6.2f} {ours * 1e3:9.3f} ms  {label}"


def chosen(patterns):
    for door in (numpy_calls, expressions, sparse_calls, tflite_operators, torch_operators):
        for name, make in door.makers().items():
            if any(fnmatch(name, each) or name == each for each in patterns):
                yield name, make


def main():
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("patterns", nargs="*", default=["*"])
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--cpu", action="store_true", help="CPU time, for one busy core")
    options = parser.parse_args()
    clock = time.process_time if options.cpu else time.perf_counter
    makers, times, faults = dict(chosen(options.patterns)), {}, []

    def run(name):
        if (case := makers[name](np.random.default_rng([options.seed, *name.encode()]))) is None:
            return
        sides = [case.as_arrays(side(*case.arguments)) for side in (case.ours, case.theirs)]
        faults.extend([f"differs: {case.label}"] * differs(*sides))
        theirs, ours = measured(case, clock)
        times[name] = theirs / ours, ours, case.label
        print(line(*times[name]), file=sys.stderr)

    for name in makers:
        try:
            run(name)
        except Exception as error:
            faults.append(f"fails: {name}: {error!r:.200}")
    for name in [name for name, (ratio, ours, _) in times.items() if is_slow(ratio, ours)]:
        run(name)  # on new arrays, as where they lie can slow either side
    drawn, faults = len(times), [*dict.fromkeys(faults)]
    ratios = [each for each in times.values() if max(each[0], 1) * each[1] > SHORTEST]
    slow = sorted(each for each in ratios if each[0] < FLOOR)
    mean = geometric_mean([ratio for ratio, *_ in ratios] or [1])
    counts = f"{drawn} calls, {len(ratios)} over 20 µs"
    print(f"{counts}: geometric mean {mean:.2f}, {len(slow)} under {FLOOR}")
    print(*[line(*each) for each in slow or sorted(ratios)[:5]], *faults, sep="\n")
    return bool(slow or faults)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    resource.setrlimit(resource.RLIMIT_DATA, (_MOST_MEMORY, _MOST_MEMORY))
    sys.exit(main())
