"""All our uses of LLVM's optimiser, code generator and linker."""

import itertools
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from typing import Any, Protocol

from llvmlite import binding

from einloom.target import Target

# llvmlite takes this lock for each call into LLVM, which includes unloading a library that the
# garbage collector found. We hold it across several calls, and so that no fork splits one.
LOCK = binding.ffi.lib._lock
os.register_at_fork(
    before=LOCK.__enter__, after_in_parent=LOCK.__exit__, after_in_child=LOCK.__exit__
)

_library_numbers = itertools.count()


class Library(Protocol):
    """Code in memory, which stays there for as long as this object lives."""

    def __getitem__(self, symbol: str) -> int: ...


def tidy_text(text: str, target: Target) -> str:
    """The module as the code generator gets it, with variables in registers."""
    with _module(text, target) as module:
        _optimise(module, target, thorough=False)
        return str(module)


def object_code(text: str, target: Target, *, thorough: bool = False) -> bytes:
    with _module(text, target) as module:
        _optimise(module, target, thorough)
        with _selects_kept(target, thorough):
            return bytes(_machine(target).emit_object(module))


def assembly(text: str, target: Target, *, thorough: bool = False) -> str:
    with _module(text, target) as module:
        _optimise(module, target, thorough)
        with _selects_kept(target, thorough):
            return str(_machine(target).emit_assembly(module))


def link(code: bytes, exports: Iterable[str], imports: Mapping[str, int]) -> Library:
    """Loads an object. What it needs beyond `imports` comes from this process."""
    builder = binding.JITLibraryBuilder().add_object_img(code).add_current_process()
    for symbol in exports:
        builder.export_symbol(symbol)
    for symbol, address in imports.items():
        builder.import_symbol(symbol, address)
    with LOCK:
        library: Library = builder.link(_linker(), f"einloom{next(_library_numbers)}")
    return library


@contextmanager
def _module(text: str, target: Target) -> Iterator[Any]:
    # A context never frees its constants and types, so each module has its own.
    with LOCK, binding.create_context() as context:
        layout = _machine(target).target_data
        header = f'target datalayout = "{layout}"\ntarget triple = "{target.triple}"\n'
        with binding.parse_assembly(header + text, context) as module:
            module.verify()  # an invalid module would otherwise compile without complaint
            yield module


@contextmanager
def _selects_kept(target: Target, thorough: bool) -> Iterator[None]:
    """On x86, LLVM turns a select that feeds a load into a branch, which sparse data mispredicts.

    The option is global, so it is put back for Numba before the lock is released.
    """
    applies = not thorough and target.architecture == "x86_64"
    if applies:
        binding.set_option("", "-x86-cmov-converter=false")
    try:
        yield
    finally:
        if applies:
            binding.set_option("", "-x86-cmov-converter=true")


def _optimise(module: Any, target: Target, thorough: bool) -> None:
    """Scheduled loops are already vectorised and unrolled, and need only a few cheap passes."""
    options = binding.create_pipeline_tuning_options(speed_level=3)
    with binding.create_pass_builder(_machine(target), options) as builder:
        if thorough:
            passes = builder.getModulePassManager()
        else:
            passes = binding.create_new_module_pass_manager()
            passes.add_sroa_pass()
            passes.add_instruction_combine_pass()
            passes.add_simplify_cfg_pass()
            passes.add_loop_rotate_pass()
        passes.run(module, builder)
        # `close` would call the empty `_dispose` of the manager's other base class.
        binding.NewPassManager._dispose(passes)
        passes.detach()


@cache
def _machine(target: Target) -> Any:
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    # Left to itself, LLVM avoids the widest vectors on Intel's CPUs.
    features = target.features + ",-prefer-256-bit" * (target.vector_bits == 512)
    return binding.Target.from_triple(target.triple).create_target_machine(
        target.cpu, features, opt=2, reloc="pic", codemodel="small"
    )


@cache
def _linker() -> Any:
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    return binding.create_lljit_compiler(use_jit_link=True, suppress_errors=True)
