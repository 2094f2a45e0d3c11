"""What a run measured, and the file that keeps it."""

import json
from dataclasses import asdict, dataclass, field

from benchmarks.contenders import OURS


@dataclass
class Measured:
    times: dict[str, float]  # each contender's median, in seconds
    share: str = ""
    memory: int = 0

    def best(self, aim):
        """The fastest peer that the aim covers and its time over ours, or two Nones."""
        peers = [name for name in self.times if aim.covers(name)]
        if OURS not in self.times or not peers:
            return None, None
        name = min(peers, key=self.times.get)
        return name, self.times[name] / self.times[OURS]


@dataclass
class Results:
    machine: str
    rows: dict[str, dict[str, Measured]] = field(default_factory=dict)  # by row, then by case
    notes: list[str] = field(default_factory=list)

    def save(self, path):
        path.write_text(json.dumps(asdict(self), indent=1), encoding="utf-8")

    @staticmethod
    def load(paths):
        """Where several files have a case, the last one counts."""
        results = Results("")
        for path in paths:
            saved = json.loads(path.read_text(encoding="utf-8"))
            results.machine = results.machine or saved["machine"]
            results.notes += [note for note in saved["notes"] if note not in results.notes]
            for name, cases in saved["rows"].items():
                measured = {label: Measured(**each) for label, each in cases.items()}
                results.rows.setdefault(name, {}).update(measured)
        return results


def duration(seconds):
    for unit, size in (("s", 1), ("ms", 1e-3), ("µs", 1e-6)):
        if seconds >= size * 0.9995:
            return f"{seconds / size:.3g} {unit}"
    return f"{seconds * 1e9:.0f} ns"
