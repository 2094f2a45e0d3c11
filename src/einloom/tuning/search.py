"""The search: trials until the space or the time runs out, and then the finals."""

import warnings
from collections.abc import Callable
from dataclasses import replace
from time import monotonic
from typing import Any, NamedTuple

from einloom import ir
from einloom.backends.cpu.target import resolve
from einloom.tuning import spaces
from einloom.tuning.bench import Baseline
from einloom.tuning.format_choices import Formats
from einloom.tuning.frontier import Frontier, Proposal
from einloom.tuning.log import Log
from einloom.tuning.plans import Plans
from einloom.tuning.pools import Pool
from einloom.tuning.station import Job
from einloom.tuning.subjects import Subject
from einloom.tuning.trials import Trial


class Ticket(NamedTuple):
    """A trial that has begun."""

    trial: Trial
    proposal: Proposal | None


class Search:
    def __init__(
        self, subject: Subject, plans: Plans, log: Log, space: spaces.Space | None, seed: int
    ) -> None:
        self._subject, self._plans, self._log = subject, plans, log
        self._space, self._space_name = space, spaces.name_of(space)
        self._frontier = Frontier(
            seed, plans.choices(plans.decided({})) or [], plans.expectations()
        )
        self._by_code: dict[str, Trial] = {}
        self._default_seconds: dict[str, float] = {}  # by CPU
        self.baseline: Baseline | None = None
        self.first_answer: float | None = None  # when a worker gave it
        for trial in log.trials:
            self._learn(trial, None)

    def run(
        self, pool: Pool[Ticket], deadline: Callable[[], float], report: Callable[[], None]
    ) -> None:
        """The default is tried however short the time, and is always the first trial."""
        trials = self._log.trials
        early: list[Ticket] = []  # those that ended before it
        if not trials:
            first = self._space is None and self._plans.decided({}) == self._subject.formats
            proposal = self._frontier.propose() if first else None
            self._begin(pool, self._subject.formats, proposal)
        while not trials or monotonic() < deadline():
            while len(pool) < pool.slots and monotonic() < deadline():
                if (proposal := self._frontier.propose()) is None:
                    break
                early += self._begin(pool, self._plans.decided(proposal.decisions), proposal)
            if (done := pool.finished(0.1 if pool else 0)) is not None:
                early.append(self._completed(*done))
            elif not (pool or early):
                return
            early.sort(key=lambda ticket: not self._is_default(ticket.trial))
            while early and (trials or self._is_default(early[0].trial)):
                self._record(early.pop(0))
            report()

    def _is_default(self, trial: Trial) -> bool:
        automatic = trial.space == spaces.RECIPES and not trial.decisions
        return automatic and trial.formats == self._subject.formats

    def _begin(
        self, pool: Pool[Ticket], formats: Formats, proposal: Proposal | None
    ) -> list[Ticket]:
        """Gives the trial back at once if it is refused."""
        decisions = proposal.decisions if proposal else {}
        decisions = {key: x for key, x in decisions.items() if not key.startswith("format of ")}
        name = self._space_name if proposal else spaces.RECIPES
        trial, traces = Trial(0, formats, name, decisions, "refused"), None
        with pool.site.machine(alone=False):
            try:
                plan = self._plans.plan(formats)
            except ir.Error as error:
                return [Ticket(replace(trial, error=error.message, choices=()), proposal)]
            trial = replace(trial, conversion_seconds=plan.conversion_seconds)
            if proposal and self._space:  # here, as the workers may not be able to import it
                choices, traces, refusal = spaces.explore(
                    plan.func, decisions, resolve(), self._space
                )
                trial = replace(trial, choices=choices, traces=traces, error=refusal)
                if refusal:
                    return [Ticket(trial, proposal)]
        job = Job(self._plans.candidate(formats, traces), decisions, set(self._by_code))
        pool.submit(Ticket(trial, proposal), job)
        return []

    def _completed(
        self, ticket: Ticket, baseline: Baseline | None, found: dict[str, Any]
    ) -> Ticket:
        trial = replace(ticket.trial, **found)
        if baseline is not None:
            self.baseline = self.baseline or baseline
            self.first_answer = self.first_answer or monotonic()
            default = self._default_seconds.setdefault(baseline.cpu, baseline.seconds)
            seconds = trial.seconds and trial.seconds * default / baseline.seconds
            trial = replace(trial, cpu=baseline.cpu, seconds=seconds, default_seconds=default)
        if self._is_default(trial) and not self._log.trials:
            if trial.default_seconds is None:
                raise ir.Error(f"{self._subject.func.name} can't be timed: {trial.error}")
            trial = replace(trial, seconds=trial.default_seconds)
        return ticket._replace(trial=trial)

    def _record(self, ticket: Ticket) -> None:
        trial = replace(ticket.trial, number=len(self._log.trials))
        if trial.choices is not None:
            made = {name: value for name, options, value in trial.choices if value != options[0]}
            trial = replace(trial, decisions=made)
        if trial.status in ("ok", "duplicate") and (twin := self._by_code.get(trial.code or "")):
            trial = replace(trial, status="duplicate", seconds=twin.seconds)
        self._log.add(trial)
        self._learn(trial, ticket.proposal)
        if trial.status == "wrong":
            report_fault(self._subject, trial)

    def _learn(self, trial: Trial, proposal: Proposal | None) -> None:
        if trial.status == "ok" and trial.code:
            self._by_code[trial.code] = trial
        if trial.cpu and trial.default_seconds:
            self._default_seconds.setdefault(trial.cpu, trial.default_seconds)
        leading = self._plans.choices(trial.formats)
        if leading is None or trial.space != self._space_name:
            return
        if trial.choices is None:
            self._frontier.rule_out({**trial.decisions, **{c.name: c.value for c in leading}})
        else:
            idle = trial.status == "duplicate"
            self._frontier.add(
                [*leading, *trial.choices], trial.speedup, proposal=proposal, idle=idle
            )


def report_fault(subject: Subject, trial: Trial) -> None:
    formats = f" with {trial.storage}" if trial.storage else ""
    warnings.warn(
        f"compiler fault: trial {trial.number} of {subject.func.name}{formats} is wrong, and is "
        f"left out: {trial.error}. Please report it, with this schedule:\n{trial.trace}",
        RuntimeWarning,
        stacklevel=2,
    )
