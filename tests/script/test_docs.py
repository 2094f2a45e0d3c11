import re
import runpy
from pathlib import Path

from scripts import assert_round_trips

from einloom import driver
from einloom import tir as T

DOCS = Path(__file__).parents[2] / "docs"


def run_page(name, folder):
    """Runs the page's Python, which checks its own results, and gives its variables."""
    program = folder / "page.py"
    program.write_text("\n".join(re.findall(r"(?s)```python\n(.*?)```", (DOCS / name).read_text())))
    return runpy.run_path(str(program))


def test_the_tutorial(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(driver.executable, "time_calls", lambda *_: driver.timing.Timing((1.0,)))
    assert_round_trips(run_page("tutorial.md", tmp_path)["sch"].mod)
    assert "parallel(k) would change the result" in capsys.readouterr().out


def test_the_reference(tmp_path):
    assert run_page("tensorir.md", tmp_path)["func"].symbol == "shifted"
    page = (DOCS / "tensorir.md").read_text().partition("### Differences")[0]
    maths = re.search(r"\| maths \| `(.*?)`", page)[1].split()
    assert {*maths, *re.findall(r"\bT\.(\w+)", page)} <= {*T.__all__}
