"""Installs a wheel in a Python for Windows, and runs the demo and tests there, under Wine.

    PYTHONPATH=tests python -m helpers.wine FOLDER [pytest's arguments]

It needs `wine` and `micromamba`, and the package indexes. The Python is kept in FOLDER.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path, PureWindowsPath

from helpers import ROOT
from helpers.installations import PROJECT, built_wheel

PYTHON = "3.13"
TESTS = [
    "frontends/numpy",
    "storage",
    "lower/test_sparse.py",
    "backends/cpu/runtime/test_cache.py",
    "backends/cpu/runtime/test_entry.py",
    "backends/cpu/runtime/test_loader.py",
    "backends/cpu/runtime/test_sparse_calls.py",
    "cli",
    "platforms",
]
# Wine 8 can't load the compiled part of pydantic, which later releases of Typer import.
PACKAGES = ["colorama", "ml_dtypes", "pip", "pytest", "typer<0.21"]


def windows_path(path: Path) -> str:
    return str(PureWindowsPath("Z:", path))


class Wine:
    def __init__(self, folder: Path) -> None:
        self.folder, self.python = folder, folder / "python"
        inherited = {k: v for k, v in os.environ.items() if not k.startswith(("PYTHON", "EINLOOM"))}
        self.variables = inherited | {
            "WINEPREFIX": str(folder / "prefix"),
            "WINEDEBUG": "-all",
            # Microsoft's own C library; and no .NET, browser, debugger or half-written WMI.
            "WINEDLLOVERRIDES": "ucrtbase=n,b;mscoree=;mshtml=;winedbg.exe=;wbemprox=",
            "WINEPATH": windows_path(self.python / "Library" / "bin"),
            "EINLOOM_CACHE_DIR": windows_path(folder / "cache"),
            "EINLOOM_NUM_THREADS": "2",
            "PYTHONUNBUFFERED": "1",
        }

    def run(self, *command: object) -> None:
        """Through pipes, as Wine gives a program no other kind of stream."""
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        with subprocess.Popen(["wine", *map(str, command)], env=self.variables, **pipes) as wine:
            wine.stdin.close()
            while text := wine.stdout.read1():
                sys.stdout.buffer.write(text)
                sys.stdout.flush()
        if wine.returncode:
            sys.exit(f"{command[0]} failed with status {wine.returncode}")

    def prepare(self) -> None:
        """Linux's tools fetch everything, so Wine needs no network."""
        create = ["micromamba", "create", "-qy", "--platform", "win-64", "-c", "conda-forge"]
        subprocess.run([*create, "-p", self.python, f"python={PYTHON}"], check=True)
        needed = [each for each in PROJECT["dependencies"] if "!= 'win32'" not in each]
        pip = [sys.executable, "-m", "pip", "install", "-qU", "--no-compile", "--only-binary=:all:"]
        pip += ["--platform=win_amd64", f"--python-version={PYTHON}"]
        subprocess.run(
            [*pip, "--target", self.python / "Lib/site-packages", *needed, *PACKAGES], check=True
        )
        self.run("winecfg", "-v", "win10")


def main(folder: str, *arguments: str) -> None:
    wine = Wine(Path(folder).resolve())
    if not (prepared := wine.folder / "prepared").exists():
        wine.prepare()
        prepared.touch()
    python = wine.python / "python.exe"
    with tempfile.TemporaryDirectory() as wheels:
        pip, wheel = (python, "-m", "pip", "-q"), windows_path(built_wheel(Path(wheels)))
        wine.run(*pip, "uninstall", "-y", "einloom")
        wine.run(*pip, "install", "--no-index", "--no-compile", "--no-warn-script-location", wheel)
    wine.run(wine.python / "Scripts" / "einloom.exe", "demo")
    tests = arguments or [windows_path(ROOT / "tests" / name) for name in TESTS]
    wine.run(python, "-m", "pytest", "-q", "-p", "no:cacheprovider", "--tb=short", *tests)


if __name__ == "__main__":
    main(*sys.argv[1:])
