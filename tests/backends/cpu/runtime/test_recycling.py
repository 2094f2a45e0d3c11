"""Large results take over the memory of earlier ones, and stay ordinary arrays."""

import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy._core.multiarray import get_handler_name

import einloom as el

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux keeps the memory")

COLUMN = np.arange(1024, dtype="float32")[:, None]


@el.jit
def table(column, row):
    return column + row


def row_of(length, start=0):
    return np.arange(start, start + length, dtype="float32")


def resident():
    with open("/proc/self/statm") as file:
        return int(file.read().split()[1]) * pytest.importorskip("resource").getpagesize()


def test_a_result_is_kept_only_once_its_size_has_recurred():
    table(COLUMN, row_of(5000))
    row, freed = row_of(12_000), []
    for _ in range(2):
        result = table(COLUMN, row)
        size, address, before = result.nbytes, result.ctypes.data, resident()
        del result
        freed.append(before - resident() > size // 2)
    assert freed == [True, False]
    assert table(COLUMN, row).ctypes.data == address
    before = resident()
    other = table(COLUMN, row_of(4200))
    assert resident() - before < other.nbytes - size // 2  # another size frees what was kept


def test_a_live_result_is_never_used_again():
    def check(start):
        rows = [row_of(4200, start + step) for step in range(2)]
        views = [table(COLUMN, row)[::97] for row in rows]
        return all(map(np.array_equal, views, (COLUMN[::97] + row for row in rows)))

    with ThreadPoolExecutor(3) as pool:
        assert all(pool.map(check, range(0, 120, 10)))


def test_such_a_result_owns_its_memory_and_numpy_keeps_its_allocator():
    for length in (10, 5_000_000, 10, 5_000_000):
        result = table(COLUMN, row_of(4200))
        assert result.flags.owndata
        assert (get_handler_name(result), get_handler_name()) == ("einloom", "default_allocator")
        result.resize(length, refcheck=False)
        assert result[:10].tolist() == [*range(10)]
        assert not result[1024 * 4200 :].any()
