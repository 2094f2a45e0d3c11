"""A call that needs only tests of identity reaches its kernel without Python."""

import gc
import sys
import weakref

import numpy as np
import pytest

import einloom as el

X = np.arange(8.0)


def scaled(x, c):
    return combine(x, c)


combine = np.multiply


def frames_of(call, *args):
    seen = []
    sys.setprofile(lambda frame, event, _: event == "call" and seen.append(frame.f_code.co_name))
    try:
        call(*args)
    finally:
        sys.setprofile(None)
    return seen


@pytest.fixture
def f():
    jitted = el.jit(scaled)
    jitted(X, 2.0), jitted(X, 2.0)
    assert frames_of(jitted, X, 3.0) == []
    return jitted


def test_other_arguments_get_their_own_answers(f):
    for x, c in [(X, 3.0), (X, 3), (X[::2], 3.0), (X.astype("f4"), np.float64(3)), (X, 3.0)]:
        np.testing.assert_array_equal(f(x, c), x * c, strict=True)
    np.testing.assert_array_equal(f(X, c=4.0), X * 4)
    out = np.empty(8)
    assert f(X, 5.0, out=out) is out and out.tolist() == (X * 5).tolist()
    for args in [(X,), (X, 1.0, out)]:
        with pytest.raises(TypeError, match="argument"):
            f(*args)


def test_a_scalars_class_decides_the_dtype():
    f, x = el.jit(scaled), X.astype("f4")
    assert [f(x, c).dtype for c in (2.0, 2.0, np.float64(2), 2.0)] == ["f4", "f4", "f8", "f4"]


def test_a_rebound_or_deleted_global_is_noticed(f, monkeypatch):
    monkeypatch.setitem(globals(), "combine", np.add)
    np.testing.assert_array_equal(f(X, 2.0), X + 2)
    monkeypatch.delitem(globals(), "combine")
    with pytest.raises(NameError):
        f(X, 2.0)


def test_numpys_settings_for_errors_are_obeyed(f):
    with np.errstate(over="raise"), pytest.raises(FloatingPointError):
        f(X, 1e308)


def test_a_kernels_error_is_raised():
    f = el.jit(lambda x, at: x[at])
    assert f(X, np.array([1])) == f(X, np.array([1])) == 1
    with pytest.raises(IndexError):
        f(X, np.array([8]))


def test_nothing_leaks():
    f, x = el.jit(scaled), X.copy()
    f(x, 2.0)
    before = sys.getrefcount(x), sys.getrefcount(f._variants[0].shortcut.__self__)
    for _ in range(50):
        f(x, 2.0)
    assert (sys.getrefcount(x), sys.getrefcount(f._variants[0].shortcut.__self__)) == before
    watched = weakref.ref(f._variants[0])
    del f
    gc.collect()
    assert watched() is None
