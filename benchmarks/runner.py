"""Takes turns between the contenders, and keeps their times."""

import sys
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from statistics import median

from benchmarks.contenders import OURS
from benchmarks.results import Measured, duration
from benchmarks.rows import Growth, Race, Waiting
from benchmarks.worker import Bench, Worker

# A peer that takes this many times as long as the best one sits out the remaining rounds.
OUTCLASSED = 2


class Runner:
    def __init__(self, peers, rounds, machine, check_peers):
        self.workers = {name: Worker(name) for name in (OURS, *peers)}
        self.rounds, self.machine, self.check_peers = rounds, machine, check_peers
        self.failures = defaultdict(list)  # for each (contender, reason), the cases

    def measure(self, name, row, wanted):
        """What was measured for each of the row's cases, by label."""
        match row:
            case Race():
                cases = [case for case in row.cases if wanted in case.label]
                return {case.label: self._race(name, case, row.aims) for case in cases}
            case Growth():
                cases = dict.fromkeys(case for pair in row.pairs for case in pair)
                return {case.label: self._alone(name, case) for case in cases}
            case Waiting():
                return self._waiting(name, row)

    def _race(self, name, case, aims):
        rivals = [who for who in self.workers if any(aim.covers(who) for aim in aims)]
        times = self._times(f"{name} {case.label}", case, dict.fromkeys([OURS, *rivals]), aims)
        traffic = OURS in times and self.workers[OURS](Bench.least_traffic)
        share = self.machine.share(case.flops, traffic, times[OURS]) if traffic else ""
        return Measured(times, share)

    def _alone(self, name, case):
        times = self._times(f"{name} {case.label}", case, [OURS])
        return Measured(times, memory=self.workers[OURS](Bench.peak_memory) if times else 0)

    def _waiting(self, name, row):
        runs = {who: [] for who in (OURS, row.peer) if who in self.workers}
        for _ in range(self.rounds):
            for who, each in runs.items():
                each += filter(None, [self._attempt(name, who, row.measure)])
        return {
            stage: Measured({who: median(x[stage] for x in xs) for who, xs in runs.items() if xs})
            for stage in row.aims
        }

    def _times(self, title, case, names, aims=()):
        """Each contender's median. They prepare side by side, and are timed one at a time."""

        def prepare(name):
            return self.workers[name](Bench.prepare, case, name == OURS or self.check_peers)

        with ThreadPoolExecutor(self.machine.threads) as pool:
            ready = list(pool.map(lambda name: self._attempt(title, name, prepare), names))
        samples = {name: [] for name, offers in zip(names, ready, strict=True) if offers}
        for _ in range(self.rounds):
            for name in [name for name in samples if not _outclassed(name, samples, aims)]:
                if new := self._attempt(title, name, lambda who: self.workers[who](Bench.turn)):
                    samples[name] += new
                else:
                    del samples[name]
        times = {name: median(each) for name, each in samples.items()}
        progress = ", ".join(f"{name} {duration(seconds)}" for name, seconds in times.items())
        print(f"{title}: {progress}", file=sys.stderr, flush=True)
        return times

    def _attempt(self, title, name, action):
        try:
            return action(name)
        except Exception as error:  # whatever stops one contender is reported, and the rest go on
            reason = f"{type(error).__name__}: {error}".splitlines()[0]
            self.failures[name, reason].append(title)
            return None


def _outclassed(name, samples, aims):
    """Whether even this peer's fastest call is far from the best median, for every aim."""
    if name == OURS or not all(samples.values()):
        return False

    def best(aim):
        return min(median(each) for who, each in samples.items() if aim.covers(who))

    return all(min(samples[name]) > OUTCLASSED * best(aim) for aim in aims if aim.covers(name))
