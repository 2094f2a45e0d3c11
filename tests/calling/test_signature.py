"""What a signature says is written, and what it does about overlap."""

import numpy as np
import pytest

import einloom as el
from einloom import ir
from einloom.calling.overlap import check_overlap, overlapping
from einloom.calling.signature import Signature

SHIFT = "void f(int n, const double *a, double *%s b) { for (int i = 0; i < n; i++) b[i] = a[i]; }"


def test_an_update_is_written_at_every_stage():
    def add(x, y):
        y += x

    jitted, args = el.jit(add), (np.ones(3), np.ones(3))
    for module in (jitted.trace(*args), jitted.lower(*args)):
        assert Signature(module["main"]).updated_positions == [1]


def test_a_store_through_views_writes_their_base():
    base, view, inner = (ir.Tensor(name, ir.FLOAT64, (ir.as_index(2),)) for name in "abc")
    body = ir.View(view, base), ir.View(inner, view), ir.Store(inner[0], ir.const(1, ir.FLOAT64))
    assert Signature(ir.Func("f", (base,), (), body)).written == {base}


def test_spans_may_meet_where_elements_do_not():
    x = np.arange(8.0)
    assert overlapping([x[::2], x[1::2], 3], 0) == []
    assert overlapping([x[::2], x[1::2], 3], 0, exactly=False) == [1]


def test_only_restrict_makes_overlap_an_error():
    x = np.ones(4)
    plain, restricted = (el.parse(SHIFT % word, "c")["f"] for word in ("", "restrict"))
    assert check_overlap(Signature(plain), [3, x, x[1:]])
    assert not Signature(plain.fallback.func).exclusive
    with pytest.raises(el.ArgumentError, match="b is written and overlaps a"):
        check_overlap(Signature(restricted), [3, x, x[1:]])
