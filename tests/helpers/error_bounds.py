"""Running error analysis: what a formula's own order of operations can lose, and no more."""

import numpy as np
import scipy.sparse as sp


class Bounded:
    """An exact value, and a bound on the error of computing it with roundings of size `eps`."""

    __array_ufunc__ = None

    def __init__(self, value, eps, error=None):
        self.value = np.asarray(value.toarray() if sp.issparse(value) else value, np.longdouble)
        self.eps, self.error = eps, np.zeros_like(self.value) if error is None else error

    def like(self, other):
        return other if isinstance(other, Bounded) else Bounded(other, self.eps)

    def __neg__(self):
        return Bounded(-self.value, self.eps, self.error)

    def __add__(self, other):
        total = self.value + (other := self.like(other)).value
        return Bounded(total, self.eps, self.error + other.error + self.eps * abs(total))

    def __sub__(self, other):
        return self + -self.like(other)

    def _product(self, other, times):
        mine, theirs = abs(self.value), abs(other.value)
        error = times(self.error + self.eps * mine, theirs) + times(mine + self.error, other.error)
        return Bounded(times(self.value, other.value), self.eps, error)

    def __mul__(self, other):
        return self._product(self.like(other), np.multiply)

    def __matmul__(self, other):
        return self._product(other, np.matmul)

    def __truediv__(self, other):
        other = self.like(other)
        return self * Bounded(1 / other.value, self.eps, other.error / other.value**2)

    def __rtruediv__(self, other):
        return self.like(other) / self

    def __pow__(self, two):
        assert two == 2
        return self * self

    def __getitem__(self, key):
        return Bounded(self.value[key], self.eps, self.error[key])

    def sum(self, axis=None):
        error = self.error + self.eps * abs(self.value)
        return Bounded(self.value.sum(axis), self.eps, error.sum(axis))

    @property
    def T(self):
        return Bounded(self.value.T, self.eps, self.error.T)


def assert_within_bound(got, function, args):
    """The slack is for the length of a sum, and the 12 bits that a checked float64 may lose."""
    limits = np.finfo(got.dtype)
    want = function(*[Bounded(arg, limits.eps) for arg in args])
    error = abs(np.reshape(got, want.value.shape) - want.value)
    allowed = (64 if limits.bits == 32 else 8192) * want.error
    assert (error <= allowed).all(), f"off by {error.max()}, where {allowed.max()} is the most"
