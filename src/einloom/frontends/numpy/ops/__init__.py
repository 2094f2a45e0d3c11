"""The rows of the table of operations, one family a module. Importing a module enters its rows."""

from einloom.frontends.numpy.ops import creation, products, reductions, sparse, ufuncs, views

__all__ = ["creation", "products", "reductions", "sparse", "ufuncs", "views"]
