"""LLVM text as PTX, which the driver compiles for its card."""

from einloom.backends.cuda.target import CudaTarget
from einloom.backends.llvm.compiler import job, optimise, parsed, target_machine

# PTX 7.8 came with CUDA 11.8, and is the first to know sm_89 and sm_90.
_VERSION = "+ptx78"


@job
def compiled(text: str, target: CudaTarget, language: str = "ptx") -> str:
    """With "llvm", it stops after LLVM's optimiser."""
    machine = target_machine("nvptx64-nvidia-cuda", target.ptx_architecture, _VERSION)
    with parsed(text, machine) as module:
        optimise(module, machine, thorough=True)
        return str(module) if language == "llvm" else str(machine.emit_assembly(module))
