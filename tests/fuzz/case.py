"""One case: its random choices, the machine that it is compiled for, and its comparisons."""

import random
import re
import warnings
from contextlib import ExitStack, contextmanager

import numpy as np
import pytest
import scipy.sparse as sp
from helpers.numpy_oracle import assert_same

import einloom as el
from einloom import storage
from einloom.backends.cpu import target
from einloom.backends.cpu.runtime import llvm
from fuzz.guards import Guards, twin_of, with_guarded_temporaries
from fuzz.thresholds import lower_thresholds

# Code for a CPU that is not this one is scheduled, lowered and vectorised as for that CPU, and
# LLVM then spells it in this one's instructions.
TARGETS = ["native"] * 3 + ["haswell", "x86-64-v2", "x86-64-v2", "x86-64-v4", "x86-64-v4"]
TARGETS += ["cortex-a72"]
THREADS = [1, 1, 2, 2, 3, 5]


class CannotRunHere(BaseException):  # so that it isn't taken for a schedule that failed
    """The code names an instruction of another CPU."""


class Case:
    def __init__(self, seed, show=False):
        self.seed, self.show, self.notes = seed, show, []
        self.rng, self.data = random.Random(seed), np.random.default_rng(seed)
        self.target, self.threads = self.rng.choice(TARGETS), self.rng.choice(THREADS)
        self.note(f"target {self.target}, {self.threads} threads")
        self.is_miniature = random.Random(f"thresholds {seed}").random() < 0.3

    def note(self, *things):
        """Adds to what a find reports."""
        self.notes += things
        if self.show:
            print(*things, sep="\n", flush=True)

    def pick(self, *choices):
        return self.rng.choice(choices)

    def chance(self, probability):
        return self.rng.random() < probability

    @contextmanager
    def settings(self):
        compile_text = llvm.object_code

        def object_code(text, cpu, **options):
            runs_on = target.host() if is_foreign else cpu
            if cpu != runs_on and re.search(r"@llvm\.(x86|aarch64)\.", text):
                compile_text(text, cpu, **options)
                raise CannotRunHere
            return compile_text(with_guarded_temporaries(text), runs_on, **options)

        is_foreign = target.host().lacks(target.resolve(self.target))
        with ExitStack() as stack:
            stack.callback(el.set_num_threads, el.get_num_threads())
            el.set_num_threads(self.threads)
            patch = stack.enter_context(pytest.MonkeyPatch.context())
            patch.setenv("EINLOOM_TARGET", self.target)
            patch.setattr(llvm, "object_code", object_code)
            if self.is_miniature:
                self.note("with lowered thresholds")
                lower_thresholds(patch)
            if is_foreign:
                patch.setattr(target.CpuTarget, "lacks", lambda *_: [])
            stack.enter_context(warnings.catch_warnings(action="ignore"))
            warnings.filterwarnings("error", "einloom could not schedule")
            yield

    def compare(self, run, reference, args, tolerance=0.0):
        """Both must give the same results, and leave the same in their arguments."""
        after = list(map(twin_of, args))
        self.expect(run, args, reference(*after), after, tolerance)

    def expect(self, run, args, results, after=None, tolerance=0.0):
        """`after` is what the arguments end as, if they change. Each is guarded at either end."""
        self.note(", ".join(map(_described, args)))
        for guards in (Guards(at_end=True), Guards(at_end=False)):
            given = list(map(guards, args))
            got = listed(run(*given))
            assert_same(got, listed(results), tolerance)
            for result in got:
                assert_canonical(result)
            for mine, theirs in zip(given, after or args, strict=True):
                if isinstance(mine, np.ndarray):
                    assert_same(mine, theirs, tolerance)
            guards.assert_untouched()


def listed(results):
    if results is None:
        return []
    return list(results) if isinstance(results, tuple | list) else [results]


def assert_canonical(result):
    """A sparse result is sorted and free of duplicates, so it is just like a tidied copy."""
    if isinstance(result, el.SparseTensor) or sp.issparse(result):
        seen = storage.view(result)
        tidied = storage.view(el.convert(result, seen.format))
        for mine, theirs in zip(seen.arrays, tidied.arrays, strict=True):
            np.testing.assert_array_equal(mine, theirs, "the result is not canonical")


def _described(arg):
    if isinstance(arg, np.ndarray):
        return f"{arg.dtype.str[1:]}{list(arg.shape)} by {arg.strides}"
    if isinstance(arg, el.SparseTensor) or sp.issparse(arg):
        return f"{arg.dtype.str[1:]}{list(arg.shape)} as {arg.format}"
    return repr(arg)
