import gc
import os
import re
import shutil
import tempfile
from collections import defaultdict

import pytest

# Set before einloom is imported: tests never touch the user's cache.
_cache = tempfile.TemporaryDirectory(prefix="einloom-tests-")
os.environ["EINLOOM_CACHE_DIR"] = _cache.name

# The idle threads of OpenBLAS and PyTorch would spin on the cores that other workers need.
os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")
os.environ.setdefault("OMP_WAIT_POLICY", "passive")

# At Python's thresholds, a seventh of the time goes on searching modules and memos for cycles.
gc.set_threshold(5000, 20, 1000)


def pytest_addoption(parser):
    parser.addoption("--exhaustive", action="store_true", help="run every case, not a sample")


@pytest.fixture
def exhaustive(request):
    return request.config.getoption("--exhaustive")


def pytest_configure(config):
    """A function that stays in Python would agree with itself."""
    from einloom.frontends.numpy import lone_calls

    lone_calls.ARE_LEFT = False
    config.addinivalue_line("filterwarnings", "error:einloom runs")
    config.addinivalue_line("markers", "in_turn: each value of each parameter, not each pairing")


def pytest_collection_modifyitems(config, items):
    if config.getoption("--exhaustive"):
        return
    families = defaultdict(list)
    for item in items:
        if item.get_closest_marker("in_turn"):
            families[item.function].append(item)
    surplus = {case for family in families.values() for case in _off_the_diagonal(family)}
    items[:] = [item for item in items if item not in surplus]


def _off_the_diagonal(family):
    """The diagonal takes the values of the longest parameter once, and the others' in turn."""
    cases = {tuple(map(id, case.callspec.params.values())): case for case in family}
    axes = [[*dict.fromkeys(values)] for values in zip(*cases, strict=True)]
    for turn in range(max(map(len, axes))):
        cases.pop(tuple(axis[turn % len(axis)] for axis in axes), None)
    return cases.values()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    """Many tests come to need gcc, as an oracle or as a linker. Without it they end there."""
    try:
        return (yield)
    except (Exception, SystemExit) as error:
        if not shutil.which("gcc") and re.search("directory: 'gcc'|needs a linker", str(error)):
            pytest.skip("needs gcc")
        raise


pytest_runtest_setup = pytest_runtest_call


def pytest_collection_finish():
    gc.freeze()  # for the tests that collect


def pytest_sessionfinish():
    """pytest and Python would each search the whole heap several times on their way out."""
    gc.collect(1)
    gc.freeze()
