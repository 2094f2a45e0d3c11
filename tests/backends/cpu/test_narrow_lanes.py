"""Bytes and shorts have no gathers, and no masks before AVX-512."""

import numpy as np
import pytest

import einloom as el


@pytest.mark.parametrize("dtype", ["uint8", "int8"])
def test_a_table_of_bytes_is_read_by_shuffles(dtype):
    rng = np.random.default_rng(0)
    table, keys = (rng.permutation(n).astype("uint8") for n in (256, 1001))
    look_up = el.jit(lambda table, keys: table[keys] + table[keys ^ 9], strict=True)
    table = table.view(dtype)
    np.testing.assert_array_equal(look_up(table, keys), look_up.__wrapped__(table, keys))
    assert "vpshufb" in el.build(look_up.trace(table, keys), target="haswell").source("asm")
    with pytest.raises(IndexError):
        look_up(table[:255], keys)


@pytest.mark.parametrize(("shape", "dtype"), [((300, 100), "uint8"), ((2, 70, 51), "int16")])
def test_a_transposition_with_two_ragged_edges(shape, dtype):
    x = np.random.default_rng(0).integers(0, 250, shape).astype(dtype)
    np.testing.assert_array_equal(el.jit(lambda x: x.mT.copy(), strict=True)(x), x.mT)
