"""What a function reaches beyond its arguments is noticed when it changes, or refused."""

import dataclasses
import functools
import random
import sys
import time
import types

import numpy as np
import pytest
import scipy.sparse as sp
import scipy.special
from helpers.numpy_oracle import assert_same, check_compiled, ints, sparse_ints
from numpy import maximum

import einloom as el

X = ints(4)
GAIN = 2.0
WEIGHTS = ints(4, seed=1)


def amplified(x):
    return maximum(x * GAIN, WEIGHTS)


def rebind(monkeypatch, name, value):
    monkeypatch.setitem(globals(), name, value)


def test_the_globals_of_a_helper_are_read_at_each_call(monkeypatch):
    jitted = el.jit(f := lambda x: amplified(x) + abs(x))
    changes = [("GAIN", 3.0), ("GAIN", 4.0), ("GAIN", 1j), ("WEIGHTS", ints(2, 4))]
    for name, value in [*changes, ("amplified", np.negative), ("abs", np.square)]:
        assert_same(jitted(X), f(X))
        rebind(monkeypatch, name, value)
        assert_same(jitted(X), f(X))


def test_a_captured_number_that_keeps_changing_compiles_twice():
    rate = 0.0
    f = el.jit(lambda x: x * rate)
    for step in range(6):
        rate = step / 4
        assert_same(f(X), X * rate)
    assert len(f._variants) == 2


def test_captured_arrays_and_containers_may_change():
    state = {"layers": [ints(4, 4)], "S": sp.csr_array(sparse_ints(4, 4))}

    def f(x):
        for layer in state["layers"]:
            x = layer @ x
        return state["S"] @ x + state.get("bias", 0)

    jitted = el.jit(f)
    for change in (
        lambda: state["layers"][0].fill(2),
        lambda: state["layers"].append(ints(4, 4, seed=1)),
        lambda: state["S"].data.fill(5),
        lambda: state.update(bias=1),
    ):
        jitted(X)
        change()
        assert_same(jitted(X), f(X))


class Base:
    def shifted(self, x):
        return x + GAIN


@dataclasses.dataclass
class Layer(Base):
    w: np.ndarray
    scale: float = 1.0

    @property
    def weights(self):
        return self.w * self.scale

    def shifted(self, x):
        return super().shifted(x) * 2

    def __call__(self, x):
        return self.shifted(x) * self.weights

    @el.jit
    def forward(self, x):
        return self(x)


def test_methods_and_objects(monkeypatch):
    first, second = Layer(ints(4)), Layer(ints(4, seed=5), 3.0)
    twice = el.jit(lambda x: second.forward(Layer(x)(x)))
    for gain in (2.0, 5.0):
        rebind(monkeypatch, "GAIN", gain)
        second.scale = gain
        for layer in (first, second):
            assert_same(layer.forward(X), layer(X))
            assert_same(el.jit(layer)(X), layer(X))
        assert_same(twice(X), second(Layer(X)(X)))
    assert "maximum" not in str(first.forward.trace(X))


def test_the_attributes_of_a_module_are_read_at_each_call(monkeypatch):
    settings = types.ModuleType("settings")
    monkeypatch.setitem(sys.modules, "settings", settings)

    def f(x):
        import numpy
        import settings

        return x * settings.gain + numpy.zeros(4)

    jitted = el.jit(f)
    for settings.gain in (2, ints(4, seed=3)):
        assert_same(jitted(X), f(X))


def test_functions_as_values():
    def power(x, n):
        return x if n == 1 else x * power(x, n - 1)

    apply = el.jit(lambda g, x: g(x))
    offsets = [lambda x, w=w: x + w for w in (X, WEIGHTS)]
    for g in (
        *offsets,
        np.exp2,
        functools.partial(power, n=3),
        functools.cache(amplified).__wrapped__,
    ):
        assert_same(apply(g, X), g(X))


def test_a_nested_jit_is_inlined():
    inner = el.jit(amplified)
    outer = el.jit(lambda x: el.jit(lambda y: inner(y) + x)(x) + el.einsum("i,i", x, x))
    assert_same(outer(X), amplified(X) + X + X @ X)
    assert not inner._variants


def test_stand_ins_answer_questions_about_types():
    def f(x, a, S, dtype):
        assert isinstance(x, np.ndarray) and type(a) is float and isinstance(x.sum(), np.float64)
        assert sp.issparse(S) and not sp.issparse(x) and np.isscalar(a) and dtype is np.float32
        assert x.dtype == np.float64 and np.issubdtype(x.dtype, np.floating)
        return x.astype(np.result_type(dtype, a)) + np.finfo(dtype).eps

    check_compiled(f, X, 1.5, sp.csr_array(np.eye(2)), np.float32)


def test_configuration_objects():
    modes = {"double"}
    options = types.SimpleNamespace(layer=Layer(1, 2.0))

    def f(x):
        assert type(options.layer) is Layer and isinstance(options.layer, Base)
        usual = "double" in modes and options.layer == Layer(1, 2.0)
        return x * 2 if usual else x + getattr(options, "bias", 0)

    jitted = el.jit(f)
    for change in (modes.clear, lambda: setattr(options, "bias", 3)):
        assert_same(jitted(X), f(X))
        change()
        assert_same(jitted(X), f(X))


LOG = []
RNG = np.random.default_rng(0)


@pytest.mark.parametrize(
    "function, cause",
    [
        (lambda x: sorted(x), "branch"),
        (lambda x: np.fft.fft(x), "fft"),
        (lambda x: x.tolist(), "tolist"),
        (lambda x: np.linalg.svd(x), "svd"),
        (lambda x: scipy.special.zeta(x), "zeta"),
        (lambda x: sp.csr_array(x), "csr_array"),
        (lambda x: x + None, "NoneType"),
        (lambda x: np.exp(x, signature="d->d"), "signature"),
        (lambda x: x.astype(object), "object"),
        (lambda x: x + np.random.rand(4), "rand"),
        (lambda x: x + np.random.default_rng().random(), "default_rng"),
        (lambda x: x + RNG.random(), "RNG.random"),
        (lambda x: x + random.random(), "random"),
        (lambda x: x + time.time(), "time"),
        (lambda x: LOG.append(x), "changes LOG"),
        (lambda x: setattr(RNG, "last", x), "changes RNG.last"),
        (lambda x: Layer(x), "Layer can't be returned"),
        (lambda x: print(x), "print"),
    ],
)
def test_what_cannot_be_compiled_is_refused_at_the_users_line(function, cause):
    with pytest.raises(el.TraceError, match=cause) as caught:
        el.jit(function, strict=True)(X)
    assert f"test_capture.py:{function.__code__.co_firstlineno} " in str(caught.value)
    assert not LOG


@pytest.mark.parametrize(
    "array, cause",
    [(np.ma.array(X), "masked"), (X.astype(object), "object"), (X.astype("U3"), "U3")],
)
def test_unsupported_arrays_are_refused_by_name(array, cause):
    f = el.jit(lambda x: x + 1, strict=True)
    f(X)
    with pytest.raises(el.TraceError, match=cause):
        f(array)


@pytest.mark.parametrize(
    "function, cause",
    [
        (lambda x: x + x[:3], r"\(4,\) and \(3,\)"),
        (lambda x: x[:, None] @ x, r"\(4, 1\) and \(4,\)"),
        (lambda x: x.reshape(3, -1), "reshaped"),
        (lambda x: x.sum(1), "axis 1"),
        (lambda x: x[4], "index 4"),
        (lambda x: x[0, 0], "too many"),
        (lambda x: x[:0].max(), "nothing"),
        (lambda x: x.min(where=x > 0), "initial"),
        (lambda x: x.astype(int) ** -1, "negative"),
    ],
)
def test_numpys_own_errors_name_the_line(function, cause):
    with pytest.raises((ValueError, IndexError)):
        function(X)
    with pytest.raises(el.Error, match=cause) as caught:
        el.jit(function, strict=True)(X)
    assert caught.value.location.line == function.__code__.co_firstlineno
