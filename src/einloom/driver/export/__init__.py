"""Writes a module as an object file or a shared library, with its header."""

import os
import warnings
from collections.abc import Sequence
from pathlib import Path

from einloom import ir
from einloom.backends.cpu import externals
from einloom.backends.cpu.codegen.standalone import unpacking
from einloom.backends.cpu.codegen.standalone.header import header_text
from einloom.backends.cpu.codegen.standalone.names import function_name
from einloom.backends.cpu.runtime import llvm
from einloom.backends.cpu.target import host
from einloom.calling.externs import PACKAGES, library_path, symbol_of
from einloom.driver import pipeline
from einloom.driver.export import converters
from einloom.driver.export.functions import Parts
from einloom.driver.export.linking import find_linker, shared_library
from einloom.driver.export.variants import Variants, ranked
from einloom.storage.files.streams import writing
from einloom.target import Target

_SHARED = (".so", ".dylib")


def output_path(path: str | os.PathLike[str]) -> Path:
    if not isinstance(path, str | os.PathLike) or Path(path).suffix not in (".o", *_SHARED):
        shown = os.fspath(path) if isinstance(path, os.PathLike) else path
        raise ir.ArgumentError(
            f"can't export to {shown!r}; name an object file (.o) or a shared library (.so)"
        )
    return Path(path)


def export(
    module: ir.Module,
    path: str | os.PathLike[str],
    spec: Target | Sequence[Target | str],
    auto: bool,
) -> list[str]:
    """Gives the names of the exported functions. Of several targets, each call takes the best."""
    path, targets = output_path(path), ranked(spec)
    header, target = path.with_suffix(".h"), targets[0]
    _check_replaceable(header)
    if target.system == "windows":
        raise ir.Error("code can only be exported for Linux and macOS")
    linker = find_linker(target) if path.suffix in _SHARED else None
    functions = _exportable(module)
    calls = [call for func in functions for call in _external_calls(func)]
    # A library that came as a Python package is only here, and only for this machine.
    is_local = linker is not None and target.architecture == host().architecture
    linked = [x for x in calls if x.library and (is_local or x.library not in PACKAGES)]

    symbols = {call.function: symbol_of(call) for call in linked}
    parts = Variants(targets, auto, symbols) if targets[1:] else Parts(target, auto, symbols)
    taken = {name for call in calls for name in (call.function, symbol_of(call))}
    for func in functions:
        wish = path.stem.removeprefix("lib") or path.stem if func.symbol == "main" else func.symbol
        taken.add(name := function_name(wish, taken))
        parts.add(func, name)
    for func, own in zip(functions, list(parts.exports), strict=True):
        for suffix, converter in converters.converters_for(func).items():
            taken.add(name := function_name(f"{own.name}_{suffix}", taken))
            parts.add(converter, name)
            parts.exports[-1].notes.append(converters.NOTE)
    thorough = any(func.fallback or pipeline.needs_llvm_passes(func, auto) for func in functions)
    code = llvm.object_code(parts.text(), target, thorough=thorough)
    if linker:
        libraries = [library_path(call.library, call) for call in linked if call.library]
        code = shared_library(code, linker, dict.fromkeys(libraries), target, path.name)

    cpus = " or else ".join(each.name for each in targets)
    remarks = [f"{_SIGNATURE} for {path.name}, which needs a CPU like {cpus}."]
    needed = sorted({x.function for x in calls if not (linker and x in linked)} - {"memcpy"})
    flags = [] if linker else ["-lm -lpthread"]
    if needs := flags + [f"a library that defines {', '.join(needed)}"] * bool(needed):
        remarks[0] += f" Link it with {', and '.join(needs)}."
    with writing(str(header)) as header_file, writing(str(path)) as code_file:
        header_file.write(header_text(parts.exports, remarks).encode())
        code_file.write(code)
    return [each.name for each in parts.exports]


_SIGNATURE = "Written by einloom"


def _check_replaceable(header: Path) -> None:
    """`einloom build gemm.c -o gemm.o` must not destroy the gemm.h that gemm.c includes."""
    try:
        with open(header, "rb") as file:
            start = file.read(64)
    except OSError:
        return
    if start and _SIGNATURE.encode() not in start:
        raise ir.ArgumentError(
            f"the header would replace {header}, which einloom didn't write; "
            "export under another name, or remove that file"
        )


def _exportable(module: ir.Module) -> list[ir.Func]:
    obstacles = {name: _obstacle(func) for name, func in module.items()}
    functions = [func for name, func in module.items() if obstacles[name] is None]
    for error in filter(None, obstacles.values()):
        if not functions:
            raise error
        warnings.warn(error.message, stacklevel=4)
    if not functions:
        raise ir.ArgumentError("there is no function to export")
    return functions


def _obstacle(func: ir.Func) -> ir.Error | None:
    reason, place = None, func.location
    if isinstance(func, ir.HostedFunc):
        steps = ir.find_all(func.loops, ir.Host)
        reason, place = "Python runs some of its steps", next((x.location for x in steps), None)
    elif func.fallback and func.fallback.interface:
        reason = unpacking.obstacle(func.fallback.interface)
    message = f"{func.name} can't be exported, as {reason}"
    return ir.Error(message, place or func.location) if reason else None


def _external_calls(func: ir.Func) -> list[ir.Invoke]:
    calls = externals.invokes(func)
    return [call for call in calls if not (isinstance(call, ir.MatchedCall) or call.is_intrinsic)]
