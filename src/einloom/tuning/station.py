"""One trial, in whichever process an executor gives it. The risky part runs in a sandbox."""

import hashlib
import os
import pickle
import shutil
import tempfile
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from einloom import forks, ir, platforms
from einloom.tuning.bench import Baseline, Candidate, Wrong, ZerosShow
from einloom.tuning.sandbox import Sandbox, WorkerLost
from einloom.tuning.trials import Status

# A candidate gets these seconds, or this many times what the default takes.
COMPILE_LIMIT, RUN_LIMIT, _PATIENCE = 30.0, 5.0, 30


class SearchFolder(NamedTuple):
    """A search's folder, which has its kit and its locks, on each machine."""

    token: str
    digest: str  # of the kit

    @property
    def folder(self) -> str:
        return os.path.join(tempfile.gettempdir(), f"einloom-tune-{self.token}")

    def keep(self, kit: bytes) -> None:
        os.makedirs(self.folder, mode=0o700, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=self.folder, delete=False) as draft:
            draft.write(kit)
        os.replace(draft.name, os.path.join(self.folder, "kit"))

    def kit(self) -> bytes:
        with open(os.path.join(self.folder, "kit"), "rb") as file:
            content = file.read()
        if hashlib.sha256(content).hexdigest() != self.digest:
            raise FileNotFoundError(file.name)
        return content

    @contextmanager
    def machine(self, *, alone: bool) -> Iterator[None]:
        """Any number may compile at once, but one that times has the machine to itself."""
        gate, room = (os.path.join(self.folder, name) for name in ("gate", "room"))
        with open(room, "ab") as inside:
            with open(gate, "ab") as entrance:  # so that nobody gets in ahead of one who waits
                platforms.lock(entrance.fileno())
                platforms.lock(inside.fileno(), shared=not alone)
                platforms.unlock(entrance.fileno())  # a forked child may hold the file open
            try:
                yield
            finally:
                platforms.unlock(inside.fileno())


class Job(NamedTuple):
    candidate: Candidate
    decisions: Mapping[str, Any]  # for the recipes, if the candidate has no traces yet
    known: Collection[str]  # the digests of code that has been timed


@dataclass
class Worker:
    sandbox: Sandbox
    baseline: Baseline

    def call(self, method: str, *args: Any) -> Any:
        baseline = self.baseline
        if method in ("explore", "compile"):
            limit = max(COMPILE_LIMIT, _PATIENCE * baseline.compiling)
        else:
            limit = max(RUN_LIMIT, _PATIENCE * baseline.checking)
        return self.sandbox.call(method, *args, limit=limit)


@dataclass
class _Crew:
    """The sandboxes that this process has started for one search."""

    started: list[Sandbox] = field(default_factory=list)
    idle: list[Worker] = field(default_factory=list)


_crews: defaultdict[SearchFolder, _Crew] = defaultdict(_Crew)
forks.in_child(_crews.clear)


@contextmanager
def worker_at(site: SearchFolder) -> Iterator[Worker]:
    for ended in [each for each in list(_crews) if not os.path.isdir(each.folder)]:
        _crews.pop(ended, None)
    crew, worker = _crews[site], None
    with suppress(IndexError):
        while not (worker and worker.sandbox.is_alive):
            worker = crew.idle.pop()
    if not (worker and worker.sandbox.is_alive):
        kit, sandbox = site.kit(), Sandbox(site.folder)
        crew.started = [*(each for each in crew.started if each.is_alive), sandbox]
        with site.machine(alone=False):
            sandbox.call("open", kit)
        with site.machine(alone=True):
            worker = Worker(sandbox, sandbox.call("baseline"))
    yield worker
    crew.idle.append(worker)


def halt(site: SearchFolder) -> None:
    """Ends the trials that this process is running."""
    crew = _crews[site]
    for sandbox in crew.started:
        if all(sandbox is not worker.sandbox for worker in crew.idle):
            sandbox.kill()


def clear(site: SearchFolder) -> None:
    """Ends the search on this machine. Other processes' sandboxes notice, and go too."""
    for sandbox in _crews.pop(site, _Crew()).started:
        sandbox.kill()
    shutil.rmtree(site.folder, ignore_errors=True)


def status_of(error: Exception) -> tuple[Status, str]:
    if isinstance(error, Wrong):
        return "wrong", str(error)
    refused = isinstance(error, ZerosShow | ir.ScheduleError | ir.LimitError)
    return "refused" if refused else "failed", str(error).partition("\n")[0]


FAILURES = (WorkerLost, Wrong, ZerosShow, ir.Error, RuntimeError)


def run(token: str, digest: str, job: bytes, kit: bytes | None = None) -> bytes | None:
    """Gives the Baseline and some of a Trial's fields, or None if this machine lacks the kit.

    They travel as bytes, which no executor takes apart.
    """
    site = SearchFolder(token, digest)
    if kit is not None:
        site.keep(kit)
    try:
        with worker_at(site) as worker:
            return pickle.dumps((worker.baseline, _trial(site, worker, pickle.loads(job))))
    except FileNotFoundError:
        return None


def _trial(site: SearchFolder, worker: Worker, job: Job) -> dict[str, Any]:
    found: dict[str, Any] = {}
    candidate = job.candidate
    try:
        with site.machine(alone=False):
            if candidate.traces is None:
                explored = worker.call("explore", candidate.func, job.decisions)
                found.update(choices=explored.choices, traces=explored.traces)
                if explored.refusal:
                    raise ir.ScheduleError(explored.refusal)
                candidate = candidate._replace(traces=explored.traces)
            found["code"] = worker.call("compile", candidate, job.known)
            if found["code"] in job.known:
                return {**found, "status": "duplicate"}
            worker.call("check")
        with site.machine(alone=True):
            seconds = worker.call("measure") * worker.baseline.seconds
        return {**found, "status": "ok", "seconds": seconds}
    except FAILURES as error:
        if isinstance(error, Wrong):  # it may have written anywhere
            worker.sandbox.kill()
        status, reason = status_of(error)
        return {**found, "status": status, "error": reason}
