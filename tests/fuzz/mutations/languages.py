"""Damaged programs. Those that are read must be sound, and compile to what they interpret as."""

import io
import json
import re
import signal
from contextlib import contextmanager, redirect_stdout
from functools import cache
from pathlib import Path

import numpy as np
from helpers.mlir_programs import ENCODINGS
from helpers.numpy_oracle import assert_same, dense

import einloom as el
from einloom import ir
from einloom.ir.verify import verify
from einloom.schedule import Trace
from fuzz import arrays
from fuzz.case import Case, listed
from fuzz.guards import twin_of
from fuzz.mutations.damage import damaged_json, damaged_text, reworded
from fuzz.programs import c_algebra, c_nests, einsums, mlir_control, mlir_tensors, script_source
from fuzz.programs.steps import IMPERATIVE_STEPS, STEPS, scheduled

TESTS = Path(__file__).parents[2] / "frontends"
SHARE_COMPILED = 0.06  # of those that are read, as compiling takes twenty times as long


class TooSlow(BaseException):
    """The damage may have made an endless loop, or a very long one."""


@contextmanager
def _cpu_limit(seconds):
    def interrupt(*_):
        raise TooSlow

    previous = signal.signal(signal.SIGVTALRM, interrupt)
    signal.setitimer(signal.ITIMER_VIRTUAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, previous)


def arguments_for(case, func, size=4):
    """Or None, if they would be large."""
    args = []
    for param in func.arguments:
        if isinstance(param, ir.Var):
            args.append(param.dtype.numpy.type(size))
            continue
        sizes = {var: ir.as_index(size) for extent in param.shape for var in extent.variables}
        shape = [400] if func.fallback else [ir.substitute(n, sizes) for n in param.shape]
        shape = [ir.constant(ir.as_index(n)) for n in shape]
        if None in shape or min(shape, default=0) < 0 or np.prod(shape, dtype=float) > 1e5:
            return None
        array = abs(arrays.values(case, shape, param.dtype.numpy)).astype(param.dtype.numpy)
        args.append(el.convert(array, param.format) if param.is_sparse else np.asarray(array))
    return args


def check_module(case, module, share=SHARE_COMPILED):
    for func in module.values():
        verify(func)
    if not (module and case.chance(share)):
        return False
    func = case.pick(*module.values())
    compiled, args = el.build(func), arguments_for(case, func)
    if args is None or func.state or (func.fallback and func.fallback.interface):
        return False
    after = list(map(twin_of, args))
    with redirect_stdout(io.StringIO()):
        try:
            with _cpu_limit(0.5):
                wanted = listed(el.interpret(func)(*after))
        except (TooSlow, MemoryError):
            return False
        try:
            got = listed(compiled(*args))
        except el.Error as error:
            raise AssertionError("only the compiled code refuses") from error
    for mine, theirs in zip([*got, *args], [*wanted, *after], strict=True):
        assert_same(dense(mine), dense(theirs), tolerance=4096)
    return True


def _check_text(case, text, language, start=0, skips=False):
    original = text
    for damage in [reworded] * case.pick(0, 9) + [damaged_text] * 9:
        if text == original:
            text = damage(case, text, start)
    case.note(text)
    module = el.parse(text, language)
    if module.skipped and not skips:
        raise next(iter(module.skipped.values()))
    return check_module(case, module)


@cache
def _handwritten_mlir():
    sources = [path.read_text() for path in sorted(TESTS.glob("mlir/test_*.py"))]
    return [
        text
        for each in sources
        for text in re.findall(r'(?:text|PROGRAM) = """(.*?)"""', each, re.S)
    ]


def check_mlir(case):
    if case.chance(0.1):
        return _check_text(case, mlir_control.program(case)[0], "mlir")
    if case.chance(0.2):
        return _check_text(case, mlir_tensors.Writer(case, arrays.SMALL_SIZES[1:]).text, "mlir")
    text = case.pick(*_handwritten_mlir())
    used = [line for line in ENCODINGS.splitlines(True) if line.split(" ")[0] in text]
    return _check_text(case, "".join(used) + text, "mlir")


@cache
def _scheduled_script(seed):
    """A module, its arguments, and a schedule of it."""
    case = Case(seed)
    program = script_source.Program(case.rng)
    module = el.parse(program.text, "script")
    return module, program.arguments(), scheduled(case, module, STEPS + IMPERATIVE_STEPS, 20)


@cache
def _printed_scripts():
    fixture = (TESTS / "script" / "fixtures" / "version_1.py.txt").read_text()
    return [*[fixture] * 20, *[_scheduled_script(seed)[2].mod.script() for seed in range(20)]]


def check_script(case):
    printed = case.chance(0.4)
    text = case.pick(*_printed_scripts()) if printed else script_source.Program(case.rng).text
    return _check_text(case, text, "script")


@cache
def _handwritten_c():
    """Each kernel, after only as much of the file's head as it uses."""
    head, *kernels = (TESTS / "c" / "kernels.c").read_text().split("\nvoid ")
    short = "".join(line for line in head.splitlines(True) if line.startswith(("#def", "typedef")))
    named = re.findall(r"^(?:static|enum).*?(\w+)(?:\(|\[| =)", head, re.M)
    needs_head = re.compile(rf"\b({'|'.join(named)}|[A-Z_]{{4,}}(?<!ARGUMENTS)|\w+_t|bool)\b")
    return [f"{head if needs_head.search(each) else short}\nvoid {each}" for each in kernels]


@cache
def _c_as_written():
    head, *parts = (TESTS / "c" / "as_written.c").read_text().split("\n\n")
    return [f"{head}\n{parts[0]}\n{part}\n" for part in parts[1:]]


def check_c(case):
    if case.chance(0.3):
        text = case.pick(*_c_as_written())
        return _check_text(case, text, "c", text.index("int *y)"), skips=True)
    if case.chance(0.5):
        text = case.pick(*_handwritten_c())
        return _check_text(case, text, "c", case.pick(0, text.rindex("\nvoid ")))
    kernel = c_algebra.Kernel(case) if case.chance(0.7) else c_nests.RandomNest(case.rng)
    return _check_text(case, kernel.text, "c")


def check_einsum(case):
    spec, operands = einsums.dense_call(case, (1, 2, 2, 3))
    spec = "".join(damaged_text(case, "`".join(spec)).split("`"))
    spec = spec.replace("\0", "\1")  # NumPy would stop reading there
    case.note(repr(spec), [each.shape for each in operands])
    operands = [each.real.astype(float) for each in operands]
    traced = el.jit(lambda *operands: el.einsum(spec, *operands), strict=True)
    try:
        wanted = np.einsum(spec.replace(" ", ""), *operands)
    except ValueError:
        traced.trace(*operands)
        raise AssertionError("NumPy refuses it") from None
    try:
        module = traced.trace(*operands)
    except el.Error as error:
        raise AssertionError("NumPy takes it") from error
    assert_same(el.interpret(module)(*operands), wanted)


def check_trace(case):
    """Whatever steps a damaged trace takes, they keep the result."""
    module, args, original = _scheduled_script(case.rng.randrange(100))
    case.note(json.dumps(saved := damaged_json(case, original.trace.as_json())))
    Trace.apply_json_to_schedule(saved, sch := el.Schedule(module))
    verify(sch.mod["main"])
    if not case.chance(SHARE_COMPILED):
        return False
    el.interpret(module)(*(after := list(map(twin_of, args))))
    return case.expect(el.build(sch), args, None, after)
