import shutil

import pytest
from helpers.gpu import cupy as mock_cupy
from helpers.gpu import driver


@pytest.fixture
def gpu():
    if not shutil.which("gcc"):
        pytest.skip("the simulator needs gcc")
    with driver.installed(driver.MockDriver(capabilities=(90, 86))) as mock:
        yield mock


@pytest.fixture
def cupy(gpu):
    with mock_cupy.installed(gpu) as mock:
        yield mock
