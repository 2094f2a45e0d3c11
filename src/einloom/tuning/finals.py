"""The finals: the best trials are timed again on this machine, in turns with the default."""

from collections.abc import Sequence
from dataclasses import replace
from statistics import median

from einloom import ir
from einloom.tuning import station
from einloom.tuning.bench import Baseline
from einloom.tuning.plans import Plans
from einloom.tuning.sandbox import WorkerLost
from einloom.tuning.search import report_fault
from einloom.tuning.station import SearchFolder, Worker
from einloom.tuning.subjects import Subject
from einloom.tuning.trials import Trial, Winner

_FINALISTS = 6
# A winner takes at most this share of the default's time, and less than it in most rounds.
_MARGIN, _MOST_ROUNDS = 0.98, 0.75
# What a conversion has to be worth.
_BOTHER = 1.03


def expected_seconds(baseline: Baseline) -> float:
    """About how long they take."""
    each = baseline.compiling + baseline.checking + 25 * max(baseline.seconds, 1e-3)
    return (_FINALISTS + 1) * each


def hold(
    subject: Subject,
    plans: Plans,
    trials: Sequence[Trial],
    site: SearchFolder,
    seconds: float,
    as_given: bool,
) -> Winner:
    """With `as_given`, other formats also have to win for a caller who doesn't convert."""
    finalists = _finalists(subject, plans, trials, as_given)
    rounds = None
    while rounds is None:
        try:
            with station.worker_at(site) as worker, site.machine(alone=True):
                rounds = _rounds(subject, plans, finalists, worker, seconds)
        except WorkerLost as error:
            if not finalists:
                raise ir.Error(f"{subject.func.name} can't be timed: {error}") from None
            finalists.pop()
    default = rounds[0][0]
    usual = median(default)
    best, winner = _MARGIN, Winner(0, usual, usual, usual, len(trials), as_given)
    for trial, (converted, unconverted) in zip(finalists, rounds[1:], strict=True):
        ratios, given = (
            sorted(ours / theirs for ours, theirs in zip(times, default, strict=True))
            for times in (converted, unconverted)
        )
        judged = given if as_given else ratios
        score = median(judged) * (_BOTHER if subject.changed(trial.formats) else 1)
        if score < best and judged[int(_MOST_ROUNDS * len(judged))] < 1:
            times = usual * median(ratios), usual, usual * median(given)
            best, winner = score, Winner(trial.number, *times, len(trials), as_given)
    return winner


def _finalists(
    subject: Subject, plans: Plans, trials: Sequence[Trial], as_given: bool
) -> list[Trial]:
    """Each is ranked by its gain over the default on its own CPU."""
    timed = [t for t in trials[1:] if t.status == "ok" and plans.choices(t.formats) is not None]
    ranked = [t for t in sorted(timed, key=lambda t: -(t.speedup or 0)) if (t.speedup or 0) > 0.9]
    unconverted = [trial for trial in ranked if not subject.changed(trial.formats)]
    kept = unconverted[: _FINALISTS // 3 if as_given else 1]
    others = [trial for trial in ranked if trial not in kept]
    return others[: _FINALISTS - len(kept)] + kept


def _rounds(
    subject: Subject, plans: Plans, finalists: list[Trial], worker: Worker, seconds: float
) -> list[tuple[list[float], list[float]]] | None:
    """None if a finalist failed, which is then taken off the list."""
    for trial in finalists:
        try:
            worker.call("compile", plans.candidate(trial.formats, trial.traces), ())
            worker.call("check")
            worker.call("enter_finals")
        except station.FAILURES as error:
            status, reason = station.status_of(error)
            if status == "wrong":
                report_fault(subject, replace(trial, error=reason))
            finalists.remove(trial)
            worker.sandbox.kill()
            return None
    limit = seconds + 10 * station.RUN_LIMIT + 100 * (len(finalists) + 1) * worker.baseline.checking
    return list(worker.sandbox.call("finals", seconds, limit=limit))
