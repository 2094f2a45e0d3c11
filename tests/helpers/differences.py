"""Derivatives by central differences of the plain NumPy function."""

import numpy as np
import scipy.sparse as sp


def slope(f, x, step=1e-6):
    """Of `f` by each element of `x`, or by each stored entry."""
    if sp.issparse(x):

        def holding(values):
            copy = x.copy()
            copy.data = values
            return copy

        return holding(slope(lambda values: f(holding(values)), x.data, step))
    x = np.asarray(x, np.float64)
    moves = step * np.eye(x.size).reshape(x.size, *x.shape)
    return np.reshape([(f(x + move) - f(x - move)) / (2 * step) for move in moves], x.shape)


def slopes(f, *args, argnums=None, step=1e-6):
    def by(place):
        def moved(x):
            return f(*[x if n == place else _copied(arg) for n, arg in enumerate(args)])

        return slope(moved, args[place], step)

    return tuple(map(by, range(len(args)) if argnums is None else argnums))


def _copied(arg):
    return arg.copy() if hasattr(arg, "copy") else arg


def assert_slopes(got, want, tolerance=1e-6):
    for mine, theirs in zip(got, want, strict=True):
        if sp.issparse(theirs):
            assert type(mine) is type(theirs) and mine.nnz == theirs.nnz
            mine, theirs = mine.toarray(), theirs.toarray()
        scale = 1 + np.abs(theirs).max(initial=0)
        np.testing.assert_allclose(mine, theirs, 0, tolerance * scale, equal_nan=False)
        assert np.shape(mine) == theirs.shape


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape)
