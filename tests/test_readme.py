import re
from pathlib import Path

ROOT = Path(__file__).parents[1]


def test_the_example_runs(capsys):
    (example,) = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
    names = {}
    exec(example, names)
    total = float(capsys.readouterr().out.splitlines()[0])
    assert abs(total - 64 * names["S"].sum()) < 1e-6 * total


def test_links_lead_somewhere_and_the_readme_lists_every_page():
    pages = [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]
    links = {
        page: {
            (page.parent / link).resolve()
            for link in re.findall(r"\]\(([\w/.]+\.\w+)[)#]", page.read_text())
        }
        for page in pages
    }
    assert [link for found in links.values() for link in found if not link.exists()] == []
    assert {page.resolve() for page in pages[1:]} <= links[pages[0]]
