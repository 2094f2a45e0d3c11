"""Spoils the candidates of a search that split a loop by certain factors, in its workers."""

import json
import os
import signal
import time

from einloom.tuning import bench
from einloom.tuning.sandbox import serve

__all__ = ["serve"]

CRASHES, HANGS, IS_WRONG, SCRIBBLES = 3, 5, 7, 9


def spoil():
    compile = bench.Bench.compile

    def spoilt(self, candidate, known):
        code, text = compile(self, candidate, known), json.dumps(candidate.traces)
        right = self._call.function
        faults = {
            CRASHES: lambda x: os.kill(os.getpid(), signal.SIGSEGV),
            HANGS: lambda x: time.sleep(1000),
            IS_WRONG: lambda x: right(x) + 0.01,
            SCRIBBLES: lambda x: (right(x), x.fill(0))[0],
        }
        for factor, fault in faults.items():
            if f"[null, {factor}]" in text:
                self._call.function = fault
        return code

    bench.Bench.compile = spoilt
