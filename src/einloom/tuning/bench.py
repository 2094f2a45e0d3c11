"""What a worker process does: it compiles candidates, checks them and times them."""

import copy
import hashlib
import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, lru_cache
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np

from einloom import driver, ir, storage
from einloom.backends.cpu import runtime
from einloom.backends.cpu.system import usable_cores
from einloom.backends.cpu.target import CpuTarget, host, resolve
from einloom.driver import compiler
from einloom.ir.measuring import check_limits
from einloom.target import Target
from einloom.tuning import arrays, format_choices, spaces
from einloom.tuning.subjects import converting

# A round is long enough for the clock, and short enough that most are not interrupted.
_ROUND = 3e-4
_ROUNDS = 9
# Seconds: fewer rounds will do once they add up to this.
_LONG = 0.25
_STEADY = 1.2
_FINAL_ROUNDS = range(9, 200)
# A result may be this many times further off than rounding the inputs makes it.
_SLACK = 256


class Kit(NamedTuple):
    """What each worker is sent once."""

    func: ir.Func  # with the formats as given
    values: tuple[Any, ...]  # one for each of its arguments in each call, made portable
    target: Target  # which schedules are made for
    threads: int
    depends_on_class: bool = False  # SciPy's operands lose their meaning when converted
    calls: int = 1


class Candidate(NamedTuple):
    func: ir.Func  # without its constants, which are in the kit
    formats: Mapping[int, ir.Format]  # of the parameters to convert
    traces: Sequence[Any] | None = None


class Baseline(NamedTuple):
    cpu: str
    seconds: float  # of one call
    checking: float  # of one call and its check
    compiling: float


class Wrong(Exception):
    """A candidate's results are not the default's."""


class ZerosShow(Exception):
    """A format's stored zeros meet an infinity or a NaN."""


def cpu_name(threads: int) -> str:
    """Differs between machines whose times can't be compared."""
    machine, count = resolve(), min(threads, usable_cores())
    model = hashlib.sha256(f"({_identity(host())}, {_identity(machine)})".encode()).hexdigest()[:6]
    return f"{machine.name} ({model}), {count} thread{'s' * (count > 1)}"


def _identity(cpu: CpuTarget) -> str:
    """Logs store a digest of this text, so its spelling is part of their format."""
    names = f"cpu={cpu.name!r}, triple={cpu.triple!r}, features={cpu.features!r}"
    return f"Target({names}, l1={cpu.l1}, l2={cpu.l2}, l3={cpu.l3})"


class _Known(Exception):
    """Another trial had the same code."""


class _TimedCall:
    """A function and its arguments, which are put back after a run that changes them."""

    def __init__(self, function: Callable[..., Any], args: Sequence[Any]) -> None:
        self.function, self.args = function, args
        self.written: list[tuple[Any, Any]] = []  # arrays, and what they held at first
        self.repeats = 1

    def seconds(self) -> float:
        function, args, start = self.function, self.args, perf_counter()
        for _ in range(self.repeats):
            function(*args)
        elapsed = perf_counter() - start
        self.reset()
        return elapsed / self.repeats

    def reset(self) -> None:
        for array, first in self.written:
            array[...] = first

    def measure(self, hopeless: float = math.inf) -> float:
        """The lower quartile of some rounds, as noise only ever adds time."""
        self.repeats, least = 1, math.inf
        times: list[float] = []
        while len(times) < _ROUNDS:
            seconds = self.seconds()
            least = min(least, seconds)
            if least * self.repeats < _ROUND:  # any rounds so far were short, or were interrupted
                self.repeats, times = math.ceil(1.5 * _ROUND / max(least, 1e-8)), []
                continue
            times.append(seconds)
            if least > hopeless and (len(times) >= 3 or least > _LONG):
                break
            if len(times) >= 3 and least * len(times) > _LONG:
                break
        return sorted(times)[len(times) // 4]


def _in_turn(functions: Sequence[Callable[..., Any]]) -> Callable[..., Any]:
    """One function that gives each of these its share of the arguments, and has all the results."""

    def each_once(*args: Any) -> tuple[Any, ...]:
        count = len(args) // len(functions)
        calls = (f(*args[n * count : (n + 1) * count]) for n, f in enumerate(functions))
        return tuple(result for returned in calls for result in _listed(returned))

    return each_once if len(functions) > 1 else functions[0]


def _listed(returned: Any) -> tuple[Any, ...]:
    return returned if isinstance(returned, tuple) else (returned,) * (returned is not None)


class Bench:
    def __init__(self, kit: Kit) -> None:
        check_limits(kit.func)  # a deep one needs room in this process too
        runtime.set_num_threads(min(kit.threads, usable_cores()))
        self._kit, self._cpu = kit, cpu_name(kit.threads)
        self._args = [arrays.restored(value) for value in kit.values]
        self._memory = [(array, array.copy()) for array in arrays.memory_of(self._args)]
        self._converted = lru_cache(4 * kit.calls)(lambda n, f: storage.convert(self._args[n], f))
        self._finalists: list[tuple[_TimedCall, _TimedCall]] = []
        start = perf_counter()
        self.compile(Candidate(kit.func, {}), ())
        self._source = self._function
        self._default, self._compiling = self._call, perf_counter() - start
        self._reference = self._outcome(self._default)
        self._checking = perf_counter() - start - self._compiling

    def baseline(self) -> Baseline:
        self._usual = self._default.measure()
        return Baseline(self._cpu, self._usual, self._checking, self._compiling)

    def explore(self, func: ir.Func, decisions: Mapping[str, Any]) -> spaces.Explored:
        return spaces.explore(self._with_constants(func), decisions, self._kit.target)

    def compile(self, candidate: Candidate, known: Collection[str]) -> str:
        """Gives a digest of the code. If that is a known one, LLVM is spared the work."""
        func = self._with_constants(candidate.func).tuned_by(candidate.traces)
        tensors = [param for param in func.params if isinstance(param, ir.Tensor)]
        layouts = [format_choices.layout(tensor.format) for tensor in tensors if tensor.format]
        digest = hashlib.blake2b(repr((self._cpu, layouts)).encode(), digest_size=8)

        def inspect(text: str) -> None:
            digest.update(text.encode())
            if digest.hexdigest() in known:
                raise _Known

        token = compiler.inspector.set(inspect)
        try:
            function = driver.build(func)[func.name]
        except _Known:
            return digest.hexdigest()
        finally:
            compiler.inspector.reset(token)
        args = list(self._args)
        for place, format in candidate.formats.items():
            for at in range(place, len(args), len(args) // self._kit.calls):
                args[at] = self._converted(at, format)
        self._candidate, self._function = candidate, function
        self._call = _TimedCall(_in_turn([function] * self._kit.calls), args)
        return digest.hexdigest()

    def _with_constants(self, func: ir.Func) -> ir.Func:
        return replace(func, constants=self._kit.func.constants)

    def check(self) -> None:
        outcome = self._outcome(self._call)
        if outcome.keys() - self._reference.keys():
            raise Wrong("it changes an argument that the default leaves alone")
        for key, want in self._reference.items():
            got = outcome[key] if key in outcome else self._memory[key[1]][1]
            found = arrays.difference(got, want, self._kit.func.strict_fp)
            if found.values and not self._is_rounding(key, found):
                pads = any(map(format_choices.is_padded, self._candidate.formats.values()))
                if pads and found.largest == math.inf:
                    raise ZerosShow(f"its stored zeros give {found.example}")
                if self._kit.depends_on_class and self._candidate.formats:
                    raise ZerosShow(f"unlike SciPy's array, a SparseTensor gives {found.example}")
                raise Wrong(f"{found.values} values differ from the default's: {found.example}")

    def measure(self) -> float:
        """As a share of the default's time just then, since a machine's speed drifts."""
        for _ in range(3):  # until the default takes as long after it as before
            before = self._usual
            seconds = self._call.measure(hopeless=2 * before)
            if seconds > 4 * before:
                break
            self._usual = self._default.measure(hopeless=4 * seconds)
            if 1 / _STEADY < self._usual / before < _STEADY:
                break
        return seconds / min(before, self._usual)

    def _outcome(self, call: _TimedCall) -> dict[tuple[str, int], Any]:
        """The results of one call, and what it left in the arguments that it changed."""
        try:
            returned = call.function(*call.args)
        finally:
            changed = {
                n: pair for n, pair in enumerate(self._memory) if not arrays.same_bits(*pair)
            }
            outcome = {("argument", n): array.copy() for n, (array, _) in changed.items()}
            call.written = list(changed.values())
            call.reset()
        for number, result in enumerate(_listed(returned)):
            outcome["result", number] = result if storage.is_sparse(result) else np.asarray(result)
        return outcome

    def _is_rounding(self, key: tuple[str, int], found: arrays.Difference) -> bool:
        """Where terms cancel or tie, another order moves a result as the inputs' last bits do."""
        if self._kit.func.strict_fp:
            return False
        want = self._reference[key]
        noise = [arrays.difference(each[key], want, exact=True) for each in self._jittered]
        values = storage.view(want).arrays[-1] if storage.is_sparse(want) else want
        if not arrays.is_inexact(values):
            return found.values <= 4 * max(each.values for each in noise)
        return found.largest <= _SLACK * max(each.largest for each in noise)

    @cached_property
    def _jittered(self) -> list[dict[tuple[str, int], Any]]:
        """The default's outcomes, for inputs whose last bits differ."""
        outcomes = []
        for seed in range(3):
            for array, _ in self._memory:
                arrays.jitter(array, seed)
            outcomes.append(self._reference | self._outcome(copy.copy(self._default)))
        return outcomes

    def enter_finals(self) -> None:
        """Keeps the candidate that was compiled last."""
        paths = {(place,): format for place, format in self._candidate.formats.items()}
        as_given = call = self._call
        if paths:
            kit = self._kit
            parts = self._function, paths, self._source, kit.func, kit.depends_on_class
            functions = [converting(*parts) for _ in range(kit.calls)]
            as_given = _TimedCall(_in_turn(functions), self._args)
            as_given.written = call.written
            as_given.seconds()
        self._finalists.append((call, as_given))

    def finals(self, seconds: float) -> list[tuple[list[float], list[float]]]:
        """The rounds of the default, then of each finalist: converted, and as the caller gave."""
        pairs = [(self._default, self._default), *self._finalists]
        rounds: dict[_TimedCall, list[float]] = {call: [] for pair in pairs for call in pair}
        order, deadline = list(rounds), perf_counter() + seconds
        brief = {call for call in order if call.measure(hopeless=0) < 0.02}
        for count in range(_FINAL_ROUNDS.stop):
            if count >= _FINAL_ROUNDS.start and perf_counter() > deadline:
                break
            for call in order:
                if call in brief:  # its own data is then in the caches, as it would be in use
                    call.seconds()
                rounds[call].append(call.seconds())
            order.append(order.pop(0))
        return [(rounds[call], rounds[as_given]) for call, as_given in pairs]
