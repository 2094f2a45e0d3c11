"""Runs cases in other processes, so that a crash or a hang is blamed on its own case."""

import faulthandler
import gc
import multiprocessing
import os
import resource
import signal
import time
import traceback
from collections import deque
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from fuzz.case import CannotRunHere, Case
from fuzz.kinds import KINDS

MOST_CPU_SECONDS = 60
MOST_SECONDS = 900  # for a deadlock, which takes no CPU time
MOST_BYTES = 6 << 30
CASES_PER_PROCESS = 20_000
CASES_AHEAD = 64


class Result(NamedTuple):
    kind: str
    seed: int
    outcome: str  # "compared", "refused", "unjudged" or "FOUND"
    details: str = ""
    seconds: float = 0.0


def run_case(name, seed, show=False):
    kind, case, started = KINDS[name], Case(seed, show), time.process_time()
    try:
        with case.settings():
            outcome, details = "unjudged" if kind.check(case) is False else "compared", ""
    except CannotRunHere:
        outcome, details = "unjudged", CannotRunHere.__doc__
    except kind.refusals as error:
        outcome, details = "refused", str(error).partition("\n")[0]
    except Exception:
        outcome, details = "FOUND", "\n".join([*map(str, case.notes), traceback.format_exc()])
    return Result(name, seed, outcome, details, time.process_time() - started)


def _serve(connection):
    faulthandler.enable()
    faulthandler.register(signal.SIGPROF, chain=True)
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    resource.setrlimit(resource.RLIMIT_DATA, (MOST_BYTES, MOST_BYTES))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    gc.set_threshold(20_000, 20, 20)
    while request := connection.recv():
        signal.setitimer(signal.ITIMER_PROF, MOST_CPU_SECONDS)
        connection.send(run_case(*request))


class Worker:
    """A process that stays warm from one case to the next, and is replaced when it dies."""

    def __init__(self):
        self.process = None

    def results(self, cases, show=False):
        """The process is sent cases ahead, so that it never waits. It takes them in order."""
        cases, sent = iter(cases), deque()
        while True:
            fresh = list(islice(cases, CASES_AHEAD - len(sent)))
            sent += fresh
            if not sent:
                return
            if self.process is None:
                self._start()
                fresh = sent
            with suppress(ConnectionError):
                for each in fresh:
                    self.connection.send((*each, show))
            yield self._result(*sent.popleft())

    def _result(self, name, seed):
        self.served += 1
        with suppress(EOFError, ConnectionError):
            if self.connection.poll(MOST_SECONDS):
                result = self.connection.recv()
                if self.served == CASES_PER_PROCESS:
                    self.stop()
                return result
            os.kill(self.process.pid, signal.SIGPROF)
        self.process.join()
        status, self.process = self.process.exitcode, None
        cause = "a hang" if status == -signal.SIGPROF else f"a crash, with status {status}"
        return Result(name, seed, "FOUND", cause)

    def _start(self):
        context = multiprocessing.get_context("spawn")
        self.connection, theirs = context.Pipe()
        self.process, self.served = context.Process(target=_serve, args=(theirs,)), 0
        self.process.start()
        theirs.close()

    def stop(self):
        if self.process is not None:
            self.process.kill()
            self.process.join()
            self.process = None
