"""A process of its own for a Bench, so that a candidate that crashes or hangs takes nothing else.

It is started as a new interpreter, which imports none of the caller's modules.
"""

import os
import pickle
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe
from typing import Any

from einloom import ir, platforms
from einloom.ir.stack import roomy

_START = "import sys; sys.path[:] = sys.argv[3:]; from {} import serve; serve(*sys.argv[1:3])"
_LONGEST_IDLE = 3600
LEASE = "lease"  # a file in the folder of a search, which that keeps locked


class WorkerLost(Exception):
    """The process is gone."""


class Sandbox:
    def __init__(self, folder: str) -> None:
        """The process ends by itself once the search's folder is gone."""
        self._owner, (self._connection, theirs) = os.getpid(), Pipe()
        self._messages = tempfile.TemporaryFile()  # noqa: SIM115  (it goes with the process)
        paths = [os.path.abspath(path) for path in sys.path]
        command = [sys.executable, "-c", _START.format(__name__), str(theirs.fileno()), folder]
        with theirs:
            self._process = platforms.start_worker(  # Ctrl-C is for the search to deal with
                [*command, *paths],
                theirs.fileno(),
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=self._messages,
                env={**os.environ, "OPENBLAS_NUM_THREADS": "1"},
            )

    @property
    def is_alive(self) -> bool:
        return self._process.poll() is None

    def call(self, method: str, *args: Any, limit: float | None = None) -> Any:
        """Calls a method of the Bench, or with "open" makes one from the bytes of a Kit."""
        try:
            self._connection.send((method, args, limit))
            if not self._connection.poll(limit and limit + 1):
                raise TimeoutError
            failed, answer = self._connection.recv()
        except (EOFError, OSError) as error:
            if not isinstance(error, TimeoutError):
                with suppress(subprocess.TimeoutExpired):
                    self._process.wait(1)
            status = self._process.poll()
            self.kill()
            if status in (None, platforms.ALARM_STATUS) and limit:
                raise WorkerLost(f"it took more than {limit:.3g} s") from None
            raise WorkerLost(self._last_words(status or 0)) from None
        if failed:
            raise answer
        return answer

    def _last_words(self, status: int) -> str:
        self._messages.seek(0)
        lines = self._messages.read().decode(errors="backslashreplace").strip().splitlines()
        cause = platforms.cause_of_exit(status)
        return ": ".join([f"its process ended ({cause})", *lines[-1:]])

    def kill(self) -> None:
        """Any thread may call this, and a call in progress then raises Lost."""
        self._process.kill()
        self._process.wait()

    def __del__(self) -> None:
        self._messages.close()
        if hasattr(self, "_process") and self._owner == os.getpid():  # not in a forked child
            self.kill()


def _requests(connection: Connection, folder: str) -> Iterator[tuple[str, Any, float | None]]:
    idle = 0
    with suppress(EOFError, OSError):
        while idle < _LONGEST_IDLE and os.path.isdir(folder):
            idle += 1
            if connection.poll(1):
                yield connection.recv()
                idle = 0
    with suppress(OSError):  # a search that lives has a lock on it, and has only lost a worker
        with open(os.path.join(folder, LEASE), "ab") as lease:
            platforms.lock(lease.fileno(), wait=False)
        shutil.rmtree(folder, ignore_errors=True)  # the search was killed, and couldn't


@roomy
def serve(descriptor: str, folder: str) -> None:
    import numpy as np

    from einloom.tuning.bench import Bench, Wrong, ZerosShow

    platforms.crash_quietly()
    np.seterr(all="ignore")
    connection, bench = platforms.inherited_pipe(int(descriptor)), None
    for method, args, limit in _requests(connection, folder):
        platforms.end_after(limit)
        answer: tuple[bool, Any] = (False, None)
        try:
            if method == "open":
                bench = Bench(pickle.loads(args[0]))
            else:
                answer = False, getattr(bench, method)(*args)
        except (ir.Error, Wrong, ZerosShow) as error:
            answer = True, error
        except Exception as error:
            answer = True, RuntimeError(f"{type(error).__name__}: {error}")
        platforms.end_after(None)
        with suppress(OSError):
            connection.send(answer)
