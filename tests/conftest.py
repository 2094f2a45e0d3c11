import os
import tempfile

import pytest

# Set before einloom is imported: tests never touch the user's cache.
_cache = tempfile.TemporaryDirectory(prefix="einloom-tests-")
os.environ["EINLOOM_CACHE_DIR"] = _cache.name


def pytest_addoption(parser):
    parser.addoption("--exhaustive", action="store_true", help="run every case, not a sample")


@pytest.fixture
def exhaustive(request):
    return request.config.getoption("--exhaustive")


def pytest_configure(config):
    """A function that stays in Python would agree with itself."""
    config.addinivalue_line("filterwarnings", "error:einloom runs")
