"""What is released keeps working, and what is added is meant."""

import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from helpers.public_interface import PINNED, interface

import einloom as el
from einloom.ir.extras import EXTRAS, optional_module

PROJECT = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]


def test_nothing_released_is_gone_or_changed():
    assert sorted(set(PINNED.read_text().splitlines()) - set(interface())) == []


def test_nothing_is_public_by_accident():
    added = sorted(set(interface()) - set(PINNED.read_text().splitlines()))
    assert added == [], (
        "if these are meant, run `PYTHONPATH=tests python -m helpers.public_interface`"
    )


def test_the_version_is_the_packages():
    assert el.__version__ == PROJECT["version"]


@pytest.mark.parametrize("module", EXTRAS)
def test_a_missing_extra_says_what_to_install(module, monkeypatch):
    package, extra = EXTRAS[module]
    assert any(each.startswith(package) for each in PROJECT["optional-dependencies"][extra])
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(el.Error, match=rf"pip install {package} .*einloom\[{extra}\]") as caught:
        optional_module(module, "this")
    assert isinstance(caught.value, ImportError)


def test_the_core_needs_no_extra():
    """Only PyTorch's door imports it at the top, and only PyTorch opens that."""
    program = f"""if True:
        import pkgutil, sys
        sys.modules.update(dict.fromkeys({list(EXTRAS)}))
        import einloom

        other_system = "einloom.platforms." + ("posix" if sys.platform == "win32" else "windows")

        def visit(package):
            for each in pkgutil.iter_modules(package.__path__, package.__name__ + "."):
                if each.name not in ("einloom.frontends.torch", other_system):
                    module = pkgutil.resolve_name(each.name)
                    each.ispkg and visit(module)

        visit(einloom)
        assert einloom.einsum("i,i", [1.0, 2.0], [3.0, 4.0]) == 11
    """
    subprocess.run([sys.executable, "-c", program], check=True)
