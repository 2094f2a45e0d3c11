"""Takes turns between the contenders, and turns their times into lines of a table."""

from collections import defaultdict
from statistics import geometric_mean, median

from benchmarks import waiting
from benchmarks.contenders import OURS
from benchmarks.rows import Growth, Race, Waiting
from benchmarks.worker import Bench, Worker

COLUMNS = ("Row", "Case", "einloom", "Compared with", "Ratio", "Floor", "Goal", "Verdict", "Share")


class Runner:
    def __init__(self, peers, rounds, machine, check_peers):
        self.workers = {name: Worker(name) for name in (OURS, *peers)}
        self.rounds, self.machine, self.check_peers = rounds, machine, check_peers
        self.times = {}  # for each case, each contender's median
        self.failures = defaultdict(list)  # for each (contender, reason), the cases

    def lines(self, rows, wanted):
        """The cells of each line, as soon as it is measured."""
        for name, row in rows.items():
            match row:
                case Race():
                    lines = self._race(name, row, wanted)
                case Growth():
                    lines = self._growth(name, row)
                case Waiting():
                    lines = self._waiting(name, row)
            yield from ((name, *line) for line in lines)

    def _race(self, name, row, wanted):
        ratios = {aim: [] for aim in row.aims}
        for case in [case for case in row.cases if wanted in case.label]:
            rivals = [who for who in self.workers if any(aim.covers(who) for aim in row.aims)]
            times = self._measure(f"{name} {case.label}", case, dict.fromkeys([OURS, *rivals]))
            if OURS not in times:
                yield case.label, "failed"
                continue
            traffic = self.workers[OURS](Bench.least_traffic)
            share = self.machine.share(case.flops, traffic, times[OURS]) if traffic else ""
            for aim in row.aims:
                cells, ratio = _compare(times, aim)
                ratios[aim].append(ratio)
                yield case.label, *cells, *_judge(ratio, None if row.mean else aim), share
        for aim, each in ratios.items():
            if row.mean and len(each) == len(row.cases) and all(each):
                yield "**geometric mean**", "", aim.against, *_judge(geometric_mean(each), aim)

    def _growth(self, name, row):
        def costs(case):
            times = self._measure(f"{name} {case.label}", case, [OURS])
            return times and (times[OURS], self.workers[OURS](Bench.peak_memory))

        for small, large in row.pairs:
            before, after = costs(small), costs(large)
            if not (before and after):
                yield large.label, "failed"
                continue
            growth = after[0] / before[0]
            yield (
                large.label,
                f"{_duration(after[0])}, {after[1] / 1e6:.1f} MB",
                f"{small.label}: {_duration(before[0])}, {before[1] / 1e6:.1f} MB",
                f"takes {growth:.1f}x",
                f"≤ {row.limit}x",
                "",
                "floor" if growth <= row.limit else "**below**",
            )

    def _waiting(self, name, row):
        names = [contender for contender in (OURS, "numba") if contender in self.workers]
        runs = self._take_turns(name, names, lambda contender: [waiting.measure(contender)])
        for stage, aim in row.aims.items():
            times = {who: median(run[stage] for run in each) for who, each in runs.items()}
            self.times[f"{name} {stage}"] = times
            if OURS in times:
                cells, ratio = _compare(times, aim)
                yield stage, *cells, *_judge(ratio, aim)
            else:
                yield stage, "failed"

    def _measure(self, title, case, names):
        def prepare(name):
            return self.workers[name](Bench.prepare, case, name == OURS or self.check_peers)

        ready = [name for name in names if self._attempt(title, name, prepare)]
        samples = self._take_turns(title, ready, lambda name: self.workers[name](Bench.turn))
        self.times[title] = {name: median(each) for name, each in samples.items()}
        return self.times[title]

    def _take_turns(self, title, names, turn):
        samples = {name: [] for name in names}
        for _ in range(self.rounds):
            for name in list(samples):
                if new := self._attempt(title, name, turn):
                    samples[name] += new
                else:
                    del samples[name]
        return samples

    def _attempt(self, title, name, action):
        try:
            return action(name)
        except Exception as error:  # whatever stops one contender is reported, and the rest go on
            reason = f"{type(error).__name__}: {error}".splitlines()[0]
            self.failures[name, reason].append(title)
            return None

    def all_times(self):
        for title, times in self.times.items():
            yield title, *[_duration(times[name]) if name in times else "" for name in self.workers]


def _compare(times, aim):
    ours = _duration(times[OURS])
    peers = [name for name in times if name != OURS and aim.covers(name)]
    if not peers:
        return (ours, "no peer"), None
    best = min(peers, key=times.get)
    return (ours, f"{best} {_duration(times[best])}"), times[best] / times[OURS]


def _judge(ratio, aim):
    """The cells from "Ratio" to "Verdict", which names the highest aim that was reached."""
    if ratio is None or aim is None:
        return f"{ratio:.2f}" if ratio else "", "", "", ""
    if aim.goal and ratio >= aim.goal:
        verdict = "goal"
    else:
        verdict = "floor" if ratio >= (aim.floor or 0) else "**below**"
    return f"{ratio:.2f}", *[f"{x:.3g}" if x else "" for x in (aim.floor, aim.goal)], verdict


def _duration(seconds):
    for unit, size in (("s", 1), ("ms", 1e-3), ("µs", 1e-6)):
        if seconds >= size * 0.9995:
            return f"{seconds / size:.3g} {unit}"
    return f"{seconds * 1e9:.0f} ns"
