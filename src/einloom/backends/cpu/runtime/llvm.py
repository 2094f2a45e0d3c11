"""Machine code for a CPU, from LLVM text."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from einloom.backends.cpu.runtime import masked_stores
from einloom.backends.cpu.target import CpuTarget
from einloom.backends.llvm.compiler import binding, job, optimise, parsed, target_machine

# Our value of each option, and LLVM's.
_X86_OPTIONS = {
    # It would turn selects into branches, which merges, searches and running maxima mispredict.
    "x86-cmov-converter": ("false", "true"),
    # A short loop that straddles two cache lines can take twice as long.
    "x86-experimental-pref-innermost-loop-alignment": ("6", "4"),
}
# In LLVM 22, this pass ends the process at a shuffle of two selects whose condition is a scalar.
_THOROUGH_OPTIONS = {"disable-vector-combine": ("true", "false")}


@job
def host_description() -> list[str]:
    llvm = binding()
    features = llvm.get_host_cpu_features().flatten()
    return [llvm.get_host_cpu_name(), llvm.get_process_triple(), features]


@job
def tidy_text(text: str, target: CpuTarget) -> str:
    """The module as the code generator gets it, with variables in registers."""
    with parsed(text, _machine(target)) as module:
        optimise(module, _machine(target), thorough=False)
        return str(module)


@job
def object_code(
    text: str, target: CpuTarget, *, thorough: bool = False, far: bool = False
) -> bytes:
    with _tuned(target, thorough), _optimised(text, target, thorough) as module:
        return bytes(_machine(target, far).emit_object(module))


@job
def assembly(text: str, target: CpuTarget, *, thorough: bool = False) -> str:
    with _tuned(target, thorough), _optimised(text, target, thorough) as module:
        return str(_machine(target).emit_assembly(module))


@job
def joined(texts: Iterable[str], hidden: Iterable[str], target: CpuTarget) -> str:
    """Several modules as one, in which the functions called `hidden` are internal."""
    llvm, (first, *others) = binding(), texts
    llvm.initialize_native_asmparser()  # for the assembly that asks the CPU what it is
    header = f'target datalayout = "{_machine(target).target_data}"\n'
    with llvm.create_context() as context, llvm.parse_assembly(header + first, context) as module:
        for text in others:
            module.link_in(llvm.parse_assembly(header + text, context))
        for name in hidden:
            module.get_function(name).linkage = "internal"
        return str(module)


@contextmanager
def _optimised(text: str, target: CpuTarget, thorough: bool) -> Iterator[Any]:
    with parsed(text, _machine(target)) as module:
        optimise(module, _machine(target), thorough)
        names = (function.name for function in module.functions)
        if not (target.has("avx512f") and any(map(masked_stores.INTRINSIC.match, names))):
            yield module
            return
        text = masked_stores.fenced(str(module))
    with parsed(text, _machine(target)) as module:
        yield module


@contextmanager
def _tuned(target: CpuTarget, thorough: bool) -> Iterator[None]:
    """LLVM's options are global, so they are put back for Numba."""
    options = _X86_OPTIONS if target.architecture == "x86_64" else {}
    options = options | (_THOROUGH_OPTIONS if thorough else {})
    for name, (ours, _) in options.items():
        binding().set_option("", f"-{name}={ours}")
    try:
        yield
    finally:
        for name, (_, usual) in options.items():
            binding().set_option("", f"-{name}={usual}")


def _machine(target: CpuTarget, far: bool = False) -> Any:
    # Left to itself, LLVM avoids the widest vectors on Intel's CPUs.
    features = target.features + ",-prefer-256-bit" * (target.vector_bits == 512)
    return target_machine(target.triple, target.name, features, far)
