"""python -m benchmarks.sweep [PATTERN ...] [--seed N] [--cpu]

A seed and a name decide a case. A ratio is the library's best time over ours, in rounds that they
take in turn, and one under the floor is measured again for longer.
"""

import argparse
import math
import sys
import time
import warnings
from fnmatch import fnmatch
from statistics import geometric_mean

import numpy as np

from benchmarks.sweep import expressions, numpy_calls, torch_operators

FLOOR = 0.9
SHORTEST = 20e-6  # seconds of ours, below which a ratio only shows the cost of a call


def best_times(case, clock, rounds):
    best = [math.inf, math.inf]
    for _ in range(rounds):
        for side, function in enumerate((case.theirs, case.ours)):
            stop = time.perf_counter() + 0.002
            while True:
                start = clock()
                function(*case.arguments)
                best[side] = min(best[side], clock() - start)
                if time.perf_counter() > stop:
                    break
    return best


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


def main():
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("patterns", nargs="*", default=["*"])
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--cpu", action="store_true", help="CPU time, for one busy core")
    options = parser.parse_args()
    clock, ratios = time.process_time if options.cpu else time.perf_counter, []
    makers = numpy_calls.makers() | expressions.makers() | torch_operators.makers()
    for name, make in makers.items():
        if not any(fnmatch(name, each) or name == each for each in options.patterns):
            continue
        if (case := make(np.random.default_rng([options.seed, *name.encode()]))) is None:
            continue
        if differs(*[case.as_arrays(side(*case.arguments)) for side in (case.ours, case.theirs)]):
            print(f"differs: {case.label}", flush=True)
        theirs, ours = best_times(case, clock, 2)
        if ours > SHORTEST and theirs < FLOOR * ours:
            theirs, ours = best_times(case, clock, 5)
        if max(theirs, ours) > SHORTEST:
            ratios.append((theirs / ours, ours, case.label))
            print(line(*ratios[-1]), file=sys.stderr)
    slow = sorted(each for each in ratios if each[0] < FLOOR)
    mean = geometric_mean(ratio for ratio, *_ in ratios)
    print(f"{len(ratios)} calls over 20 µs: geometric mean {mean:.2f}, {len(slow)} under {FLOOR}")
    for each in slow or sorted(ratios)[:5]:
        print(line(*each))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    main()
