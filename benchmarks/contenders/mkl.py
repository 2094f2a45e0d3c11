import importlib
import os
import sys
from pathlib import Path

# pip puts the library where the loader doesn't look.
for library in Path(sys.prefix, "lib").glob("libmkl_rt.so*"):
    os.environ.setdefault("MKL_RT", str(library))

spmv = spmm = spgemm = importlib.import_module("sparse_dot_mkl").dot_product_mkl


def triangles(L):
    return (L * spgemm(L, L)).sum()
