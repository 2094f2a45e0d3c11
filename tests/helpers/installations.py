"""Installs einloom as users would, each time in a clean environment outside the checkout.

    PYTHONPATH=tests python -m helpers.installations [wheel] [git] [numba] [oldest]

A wheel and a git URL are each tried on the oldest and the newest Python that the project declares.
No compiler is on the PATH, while installing or while running. It needs the package index, and
`micromamba` to fetch a Python, so it is not among the tests.
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
import tomllib
from functools import cache
from pathlib import Path

from helpers import ROOT

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
OLDEST, *_, NEWEST = re.findall(r"Python :: (3\.\d+)", " ".join(PROJECT["classifiers"]))

# Between them they use each dependency.
SAMPLE = [
    "cli",
    "storage",
    "frontends/c/test_calls.py",
    "frontends/c/test_mistakes.py",
    "frontends/numpy/test_jit.py",
    "frontends/numpy/test_operations.py",
    "frontends/numpy/test_sparse_operands.py",
    "frontends/numpy/test_table.py",
    "lower/test_halves.py",
    "backends/cpu/runtime/test_entry.py",
    "schedule/test_polyhedral_steps.py",
    "frontends/script/test_printing.py",
    "test_public_interface.py",
]

WITHOUT_EXTRAS = """
import importlib.resources, importlib.util
import einloom as el
from einloom.ir.extras import EXTRAS, optional_module

assert importlib.resources.files(el).joinpath("py.typed").is_file()
for name in el.__all__:
    getattr(el, name)
for module, (package, _) in EXTRAS.items():
    assert importlib.util.find_spec(module) is None
    try:
        optional_module(module, "this")
    except el.Error as error:
        assert f"pip install {package}" in str(error)
el.build(el.parse("void f(float *x) { *x = 1; }", "c")).export("f.o")
"""

# Both use one LLVM, whose options and symbols are global.
BESIDE_NUMBA = """
import numba, numpy as np
import einloom as el

def squares(x):
    return (x * x).sum()

for dtype in ("f8", "f4", "i8"):
    x = np.arange(100, dtype=dtype)
    assert numba.njit(squares)(x) == el.jit(squares)(x) == squares(x)
"""


class Environment:
    def __init__(self, folder: Path, python: Path) -> None:
        self.folder, self.programs = folder, folder / "bin"
        subprocess.run([python, "-m", "venv", folder], check=True)
        inherited = {k: v for k, v in os.environ.items() if not k.startswith(("PYTHON", "EINLOOM"))}
        self.variables = inherited | {
            "PATH": str(self.programs),
            "EINLOOM_CACHE_DIR": str(folder / "cache"),
        }

    def run(self, program: str, *args: object) -> None:
        command = [self.programs / program, *map(str, args)]
        subprocess.run(command, cwd=self.folder, env=self.variables, check=True)

    def install(self, *requirements: object) -> None:
        self.run(
            "pip", "install", "-q", "--no-compile", "--disable-pip-version-check", *requirements
        )


@cache
def python_of(version: str, folder: Path) -> Path:
    if sys.version.startswith(f"{version}."):
        return Path(sys.executable)
    create = ["micromamba", "create", "-qy", "-c", "conda-forge", "-p", folder / version]
    with_a_gil = "*_cpython" if version == OLDEST else f"*_cp{version.replace('.', '')}"
    subprocess.run([*create, f"python={version}.*={with_a_gil}"], check=True)
    return folder / version / "bin" / "python"


@cache
def built_wheel(folder: Path) -> Path:
    pip = [sys.executable, "-m", "pip", "--disable-pip-version-check"]
    subprocess.run([*pip, "wheel", "-q", "--no-deps", "-w", folder, ROOT], check=True)
    return next(folder.glob("einloom-*.whl"))


def wheel(environment: Environment) -> None:
    environment.install(built_wheel(environment.folder.parent))
    environment.run("python", "-c", WITHOUT_EXTRAS)


def git(environment: Environment) -> None:
    """What is committed."""
    (environment.programs / "git").symlink_to(shutil.which("git"))
    environment.install(f"git+{ROOT.as_uri()}")


def numba(environment: Environment) -> None:
    environment.install(built_wheel(environment.folder.parent), "numba")
    environment.run("python", "-c", BESIDE_NUMBA)


def oldest(environment: Environment) -> None:
    """Each dependency at its lower bound, which has wheels for the oldest Python."""
    declared = PROJECT["dependencies"] + PROJECT["optional-dependencies"]["bfloat16"]
    pins = [re.sub(r">=([\w.]+).*", r"==\1", requirement) for requirement in declared]
    environment.install(built_wheel(environment.folder.parent), *pins, "pytest")
    tests = [ROOT / "tests" / name for name in SAMPLE]
    # The tests' own oracles include gcc.
    path = f"{environment.programs}{os.pathsep}{os.environ['PATH']}"
    subprocess.run(
        [environment.programs / "pytest", "-q", "-p", "no:cacheprovider", "--tb=short", *tests],
        cwd=environment.folder,
        env=environment.variables | {"PATH": path},
        check=True,
    )


WAYS = {way.__name__: way for way in (wheel, git, numba, oldest)}


def main(names: list[str]) -> None:
    if unknown := set(names) - WAYS.keys():
        sys.exit(f"there is no {', '.join(unknown)}; choose from {', '.join(WAYS)}")
    with tempfile.TemporaryDirectory(prefix="einloom-installations-") as folder:
        for name in names or WAYS:
            for version in (OLDEST, NEWEST) if name in ("wheel", "git") else (OLDEST,):
                print(f"== {name}, on Python {version}", flush=True)
                environment = Environment(Path(folder, name), python_of(version, Path(folder)))
                WAYS[name](environment)
                environment.run("einloom", "demo")
                shutil.rmtree(environment.folder)


if __name__ == "__main__":
    main(sys.argv[1:])
