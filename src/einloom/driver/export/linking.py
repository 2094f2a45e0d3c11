"""Makes a shared library of an object, with the system's linker."""

import os
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Iterable, Sequence

from einloom import ir
from einloom.backends.cpu.target import CpuTarget, host


def find_linker(target: CpuTarget) -> list[str]:
    """A C compiler, as that knows where the C library is."""
    foreign = target.architecture != host().architecture
    usual = [f"{target.architecture}-linux-gnu-gcc"] if foreign else ["cc", "gcc", "clang"]
    chosen = os.environ.get("CC", "").strip()
    if chosen and (not foreign or target.architecture in chosen):
        usual = [chosen]
    for command in map(shlex.split, usual):
        if shutil.which(command[0]):
            return command
    raise ir.Error(
        f"a shared library needs a linker, and {' or '.join(usual)} is not on the PATH; "
        "name one in CC, or export an object file (.o), which needs none"
    )


def link_flags(libraries: Iterable[str], system: str = "linux") -> list[str]:
    """For libraries given as the dynamic loader takes them: by a path, or by a file's name."""
    flags = []
    for library in libraries:
        if os.path.dirname(library):
            path = os.path.abspath(library)
            flags += [path, "-Xlinker", "-rpath", "-Xlinker", os.path.dirname(path)]
        elif system == "macos":  # its linker takes no file's name
            flags.append("-l" + library.removeprefix("lib").removesuffix(".dylib"))
        else:
            flags.append(f"-l:{library}")
    return [*flags, "-lm", "-lpthread"]


def shared_library(
    code: bytes, linker: Sequence[str], libraries: Iterable[str], target: CpuTarget, name: str
) -> bytes:
    # The threads never end, so their code must outlast a dlclose. On macOS it sees to that itself.
    kind = ["-shared", "-Wl,-z,nodelete"]
    if target.system == "macos":  # a program records this name, and not the path that it was given
        kind = ["-dynamiclib", "-install_name", f"@rpath/{name}", "-undefined", "dynamic_lookup"]
    with tempfile.TemporaryDirectory(prefix="einloom-") as folder:
        source, library = os.path.join(folder, "code.o"), os.path.join(folder, "code.so")
        with open(source, "wb") as file:
            file.write(code)
        command = [*linker, *kind, source, *link_flags(libraries, target.system)]
        done = subprocess.run(
            [*command, "-o", library],
            capture_output=True,
            text=True,
            errors="backslashreplace",
            check=False,
        )
        if done.returncode:
            raise ir.Error(f"{linker[0]} can't link the library:\n{done.stderr.strip()}")
        with open(library, "rb") as file:
            return file.read()
