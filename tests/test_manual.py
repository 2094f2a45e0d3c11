import re
from functools import partial

import numpy as np
import pytest
from helpers.manual import PAGES, ROOT, run_page
from helpers.scripts import assert_round_trips

import einloom as el
from einloom import driver
from einloom import tir as T


def check_readme(names, printed):
    A, solve = names["A"], names["conjugate_gradients"]
    b = np.ones(A.shape[0])
    assert abs(A @ solve(A, b) - b).max() < 1e-7 and not solve.explain(A, b).in_python


def check_tutorial(names, printed):
    assert_round_trips(names["sch"].mod)
    assert "parallel(k) would change the result" in printed


def check_tensorir(names, printed):
    assert names["func"].symbol == "shifted"


def check_architecture(names, printed):
    """Each listing is what its pass printed, with `...` for any text."""
    listings = re.findall(
        r"(?s)```text\n(# \w+\n.*?)```", (ROOT / "docs/architecture.md").read_text()
    )
    dumps = re.split(r"(?m)^(?=# \w+$)", printed)
    assert len(listings) >= 5
    for listing in listings:
        assert any(pattern_of(listing).match(dump) for dump in dumps), listing


def check_listings(page, names, printed):
    """Each listing is what the page printed, but for the numbers of the source's lines."""
    listings = re.findall(r"(?s)```text\n(.*?)\n```", (ROOT / "docs" / page).read_text())
    unnumbered = partial(re.sub, r"(?m)^(  \w*) +\d+  ", r"\1 ")
    assert listings
    for listing in listings:
        assert pattern_of(unnumbered(listing)).search(unnumbered(printed)), listing


def pattern_of(listing):
    return re.compile(".*".join(map(re.escape, re.split(r"\s*\.\.\.\s*", listing))), re.DOTALL)


CHECKS = {
    "architecture": check_architecture,
    "faster": partial(check_listings, "faster.md"),
    "first-steps": partial(check_listings, "first-steps.md"),
    "README": check_readme,
    "tutorial": check_tutorial,
    "tensorir": check_tensorir,
}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_the_examples_run(page, tmp_path, monkeypatch, capsys, request):
    monkeypatch.chdir(tmp_path)
    timing = driver.timing.Timing((1.0,))
    monkeypatch.setattr(driver.executable, "time_calls", lambda *_, **__: timing)
    threads = el.get_num_threads()
    request.addfinalizer(lambda: el.set_num_threads(threads))
    if page.stem == "architecture":
        monkeypatch.setenv("EINLOOM_DEBUG", "1")
    names = run_page(page)
    if page.stem in CHECKS:
        CHECKS[page.stem](names, "".join(capsys.readouterr()))


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", page.read_text())
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def links(page):
    found = re.findall(r"\]\(([\w/.-]*)(?:#([\w-]+))?\)", page.read_text())
    return [((page.parent / path).resolve() if path else page, anchor) for path, anchor in found]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    for target, anchor in links(page):
        assert target.exists()
        assert not anchor or anchor in anchors(target)


def test_the_readme_lists_every_page():
    assert {page.resolve() for page in PAGES[1:]} <= {target for target, _ in links(PAGES[0])}


def test_the_words_of_scripts_exist():
    page = (ROOT / "docs/tensorir.md").read_text().partition("### Differences")[0]
    maths = re.search(r"\| maths \| `(.*?)`", page)[1].split()
    assert {*maths, *re.findall(r"\bT\.(\w+)", page)} <= {*T.__all__}
