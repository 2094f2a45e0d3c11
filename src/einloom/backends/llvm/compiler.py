"""LLVM itself, which is imported by the first use of it."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, wraps
from typing import Any, ParamSpec, TypeVar

from einloom import forks

_P = ParamSpec("_P")
_R = TypeVar("_R")

_lock = threading.RLock()


def started(work: Callable[[], None]) -> bool:
    """Runs it on a new thread, if one can be had."""
    helper = forks.postponed(helping=True)(work)
    try:
        threading.Thread(target=helper, name="einloom-compiler").start()
    except RuntimeError:
        return False
    return True


def job(function: Callable[_P, _R]) -> Callable[_P, _R]:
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


@cache
def binding() -> Any:
    from llvmlite import binding

    return binding


@cache
def target_machine(triple: str, cpu: str, features: str, far: bool = False) -> Any:
    """With `far`, code holds whole addresses, so a symbol may be anywhere."""
    llvm, (reloc, model) = binding(), ("static", "large") if far else ("pic", "small")
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    return llvm.Target.from_triple(triple).create_target_machine(
        cpu, features, opt=2, reloc=reloc, codemodel=model
    )


@contextmanager
def parsed(text: str, machine: Any) -> Iterator[Any]:
    # A context never frees its constants and types, so each module has its own.
    with binding().create_context() as context:
        layout = machine.target_data
        header = f'target datalayout = "{layout}"\ntarget triple = "{machine.triple}"\n'
        with binding().parse_assembly(header + text, context) as module:
            module.verify()  # an invalid module would otherwise compile without complaint
            yield module


def optimise(module: Any, machine: Any, thorough: bool) -> None:
    """Scheduled loops are already vectorised and unrolled, and need only a few cheap passes."""
    llvm = binding()
    options = llvm.create_pipeline_tuning_options(speed_level=3)
    with options, llvm.create_pass_builder(machine, options) as builder:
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
