"""All our uses of LLVM, which is imported by the first of them."""

import itertools
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache, wraps
from typing import Any, ParamSpec, TypeVar

from einloom import forks
from einloom.backends.cpu.runtime import masked_stores
from einloom.backends.cpu.target import CpuTarget

_P = ParamSpec("_P")
_R = TypeVar("_R")

_lock = threading.RLock()
_library_numbers = itertools.count()

# Our value of each option, and LLVM's.
_X86_OPTIONS = {
    # It would turn selects into branches, which merges, searches and running maxima mispredict.
    "x86-cmov-converter": ("false", "true"),
    # A short loop that straddles two cache lines can take twice as long.
    "x86-experimental-pref-innermost-loop-alignment": ("6", "4"),
}
# In LLVM 22, this pass ends the process at a shuffle of two selects whose condition is a scalar.
_THOROUGH_OPTIONS = {"disable-vector-combine": ("true", "false")}


def started(work: Callable[[], None]) -> bool:
    """Runs it on a new thread, if one can be had."""
    helper = forks.postponed(helping=True)(work)
    try:
        threading.Thread(target=helper, name="einloom-compiler").start()
    except RuntimeError:
        return False
    return True


def _job(function: Callable[_P, _R]) -> Callable[_P, _R]:
    """Runs alone, and off the main thread.

    So Ctrl-C ends the wait at once, and can't leave LLVM's objects to be freed in the wrong order.
    """

    def alone(*args: _P.args, **kwargs: _P.kwargs) -> _R:
        with _lock:
            return function(*args, **kwargs)

    @wraps(function)
    @forks.postponed()
    def run(*args: _P.args, **kwargs: _P.kwargs) -> _R:
        if threading.current_thread() is not threading.main_thread():
            return alone(*args, **kwargs)
        results: list[_R] = []
        errors: list[BaseException] = []
        running = threading.Lock()  # an interrupted `join` takes its thread for finished

        def work() -> None:
            try:
                results.append(alone(*args, **kwargs))
            except BaseException as error:
                errors.append(error)
            finally:
                running.release()

        running.acquire()
        if not started(work):
            return alone(*args, **kwargs)
        running.acquire()
        if errors:
            raise errors.pop()
        return results[0]

    return run


@_job
def host_description() -> list[str]:
    llvm = _binding()
    features = llvm.get_host_cpu_features().flatten()
    return [llvm.get_host_cpu_name(), llvm.get_process_triple(), features]


@_job
def tidy_text(text: str, target: CpuTarget) -> str:
    """The module as the code generator gets it, with variables in registers."""
    with _module(text, target) as module:
        _optimise(module, target, thorough=False)
        return str(module)


@_job
def object_code(text: str, target: CpuTarget, *, thorough: bool = False) -> bytes:
    with _tuned(target, thorough), _optimised(text, target, thorough) as module:
        return bytes(_machine(target).emit_object(module))


@_job
def assembly(text: str, target: CpuTarget, *, thorough: bool = False) -> str:
    with _tuned(target, thorough), _optimised(text, target, thorough) as module:
        return str(_machine(target).emit_assembly(module))


@_job
def link(code: bytes, exports: Iterable[str], imports: Mapping[str, int]) -> Any:
    """`loader.load`, where objects are not ELF."""
    builder = _binding().JITLibraryBuilder().add_object_img(code).add_current_process()
    for symbol in exports:
        builder.export_symbol(symbol)
    for symbol, address in imports.items():
        builder.import_symbol(symbol, address)
    return builder.link(_linker(), f"einloom{next(_library_numbers)}")


@cache
def _binding() -> Any:
    from llvmlite import binding

    return binding


@contextmanager
def _module(text: str, target: CpuTarget) -> Iterator[Any]:
    # A context never frees its constants and types, so each module has its own.
    with _binding().create_context() as context:
        layout = _machine(target).target_data
        header = f'target datalayout = "{layout}"\ntarget triple = "{target.triple}"\n'
        with _binding().parse_assembly(header + text, context) as module:
            module.verify()  # an invalid module would otherwise compile without complaint
            yield module


@contextmanager
def _optimised(text: str, target: CpuTarget, thorough: bool) -> Iterator[Any]:
    with _module(text, target) as module:
        _optimise(module, target, thorough)
        names = (function.name for function in module.functions)
        if not (target.has("avx512f") and any(map(masked_stores.INTRINSIC.match, names))):
            yield module
            return
        text = masked_stores.fenced(str(module))
    with _module(text, target) as module:
        yield module


@contextmanager
def _tuned(target: CpuTarget, thorough: bool) -> Iterator[None]:
    """LLVM's options are global, so they are put back for Numba."""
    options = _X86_OPTIONS if target.architecture == "x86_64" else {}
    options = options | (_THOROUGH_OPTIONS if thorough else {})
    for name, (ours, _) in options.items():
        _binding().set_option("", f"-{name}={ours}")
    try:
        yield
    finally:
        for name, (_, usual) in options.items():
            _binding().set_option("", f"-{name}={usual}")


def _optimise(module: Any, target: CpuTarget, thorough: bool) -> None:
    """Scheduled loops are already vectorised and unrolled, and need only a few cheap passes."""
    llvm = _binding()
    options = llvm.create_pipeline_tuning_options(speed_level=3)
    with options, llvm.create_pass_builder(_machine(target), options) as builder:
        if thorough:
            passes = builder.getModulePassManager()
        else:
            passes = llvm.create_new_module_pass_manager()
            passes.add_sroa_pass()
            passes.add_instruction_combine_pass()
            passes.add_simplify_cfg_pass()
            passes.add_loop_rotate_pass()
        passes.run(module, builder)
        # `close` would call the empty `_dispose` of the manager's other base class.
        getattr(llvm.NewPassManager, "_dispose", type(passes).close)(passes)
        passes.detach()


@cache
def _machine(target: CpuTarget) -> Any:
    llvm = _binding()
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    # Left to itself, LLVM avoids the widest vectors on Intel's CPUs.
    features = target.features + ",-prefer-256-bit" * (target.vector_bits == 512)
    return llvm.Target.from_triple(target.triple).create_target_machine(
        target.name, features, opt=2, reloc="pic", codemodel="small"
    )


@cache
def _linker() -> Any:
    llvm = _binding()
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm.create_lljit_compiler(use_jit_link=True, suppress_errors=True)
