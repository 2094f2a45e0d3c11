"""Hands jobs to an executor, a Dask cluster or this machine's cores, in one way for all."""

import hashlib
import os
import pickle
import socket
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any, Generic, NamedTuple, TypeVar

from einloom import ir, platforms, storage
from einloom.backends.cpu.system import usable_cores
from einloom.tuning import station
from einloom.tuning.bench import Baseline, Kit
from einloom.tuning.sandbox import LEASE, WorkerLost
from einloom.tuning.station import Job, SearchFolder

T = TypeVar("T")

# Trials are timed one at a time, so more workers than this on a machine would only wait.
_MOST_LOCAL = 8
# A worker holds about this many copies of the arguments.
_COPIES = 8
_ATTEMPTS = 3


class _Submission(NamedTuple):
    tag: Any
    job: bytes
    attempt: int


class Pool(Generic[T]):
    """Each job has a tag, which comes back with its outcome."""

    def __init__(self, kit: Kit, executor: Any) -> None:
        self._kit = pickle.dumps(kit)
        self.site = SearchFolder(os.urandom(12).hex(), hashlib.sha256(self._kit).hexdigest())
        self._running: dict[Any, _Submission] = {}
        self._finished: SimpleQueue[Any] = SimpleQueue()
        self._own: ThreadPoolExecutor | None = None
        self._executor, distributed = executor, sys.modules.get("distributed")
        self._is_dask = distributed is not None and isinstance(executor, distributed.Client)
        self._delivered = False  # whether other machines hold the kit
        self.site.keep(self._kit)
        self._lease = os.open(os.path.join(self.site.folder, LEASE), os.O_RDWR | os.O_CREAT, 0o600)
        platforms.lock(self._lease, shared=True)  # so that no orphaned sandbox removes the folder
        if executor is None:
            self._work_here()
        elif self._is_dask:
            self.slots = max(sum(executor.nthreads().values()), 1)
        else:
            self.slots = getattr(executor, "_max_workers", None) or usable_cores()

    def _work_here(self) -> None:
        room = storage.memory_limit() // (2 * _COPIES * len(self._kit))
        self.slots = max(min(usable_cores(), _MOST_LOCAL, room), 1)
        self._executor = self._own = ThreadPoolExecutor(self.slots, "einloom-tune")
        self._is_dask = False

    def __len__(self) -> int:
        return len(self._running)

    def submit(self, tag: T, job: Job) -> None:
        self._start(_Submission(tag, pickle.dumps(job), 1))

    def _start(self, task: _Submission, kit: bytes | None = None) -> None:
        options = {"pure": False} if self._is_dask else {}
        try:
            future = self._executor.submit(station.run, *self.site, task.job, kit, **options)
        except Exception as error:
            if self._own is not None:
                raise
            message = f"the executor takes no more work ({error}), so the search goes on here"
            warnings.warn(message, RuntimeWarning, stacklevel=2)
            self._work_here()
            self._start(task, kit)
            return
        self._running[future] = task
        future.add_done_callback(self._finished.put)

    def finished(self, seconds: float) -> tuple[T, Baseline | None, dict[str, Any]] | None:
        """The next job to end, if one does in this time."""
        try:
            future = self._finished.get(timeout=max(seconds, 0))
        except Empty:
            return None
        if (task := self._running.pop(future, None)) is None:
            return None
        again, kit, reason = task._replace(attempt=task.attempt + 1), None, "it lost the arguments"
        try:
            if (answer := future.result()) is not None:
                baseline, fields = pickle.loads(answer)
                return task.tag, baseline, fields
            kit = self._deliver()
        except ir.Error:
            raise  # the default itself can't run on these arguments
        except Exception as error:
            reason = (
                str(error) if isinstance(error, WorkerLost) else f"its worker was lost: {error!r}"
            )
        if task.attempt >= _ATTEMPTS:
            return task.tag, None, {"status": "failed", "error": reason}
        self._start(again, kit)
        return None

    def _deliver(self) -> bytes | None:
        """Gets the kit to the machines that lack it, or gives it for the next job to carry."""
        self._delivered = True
        if not self._is_dask:
            return self._kit
        folders = self._executor.run(_place_without_kit, self.site)
        lacking = {place: worker for worker, place in folders.items() if place}
        if lacking:
            self._executor.run(SearchFolder.keep, self.site, self._kit, workers=[*lacking.values()])
        return None

    def halt(self) -> None:
        """Gives up on the jobs that are running, so that this machine is quiet."""
        running, self._running = self._running, {}
        with suppress(Exception):  # the executor may be gone
            for future in running:
                future.cancel()
            if self._is_dask and running:
                self._executor.run(station.halt, self.site)
        station.halt(self.site)
        if not os.path.isdir(self.site.folder):
            self.site.keep(self._kit)

    def close(self) -> None:
        self.halt()
        os.close(self._lease)  # first, as Windows removes no file that is open
        station.clear(self.site)
        with suppress(Exception):
            if self._is_dask:
                self._executor.run(station.clear, self.site)
            elif self._delivered:
                for _ in range(2 * self.slots):
                    self._executor.submit(station.clear, self.site)
        if self._own is not None:
            self._own.shutdown()


def _place_without_kit(site: SearchFolder) -> str | None:
    """Names this machine's folder, if that is not there."""
    return None if os.path.isdir(site.folder) else f"{socket.gethostname()}:{site.folder}"
