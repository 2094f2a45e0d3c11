"""Finds the products of SciPy's matrices that `sparse_chains` can take in another way.

Counts of entries don't show a hub, so a small kernel looks for one ahead of each call.
"""

from einloom import ir
from einloom.analysis import estimate
from einloom.frontends.numpy.arrays import Array
from einloom.frontends.numpy.lineage import lineage_of
from einloom.frontends.numpy.measures import is_measured_true
from einloom.frontends.numpy.trace import current
from einloom.ops.regrouping import Regrouping
from einloom.ops.sparse_chains import Chain, product_counts
from einloom.ops.values import Value

_LARGE = 1 << 22  # elements: a smaller product is cheap enough to form
_WIDEST = 1 << 24  # for a workspace


def _factors_of(product: Array) -> tuple[Value, Value] | None:
    """Those of a large product, if they have its dtype."""
    lineage = lineage_of(product)
    if lineage is None or lineage.factors is None or product.window is not None:
        return None
    is_alike = all(each.dtype is product.value.dtype for each in lineage.factors)
    return lineage.factors if is_alike and estimate(ir.product(product.extents)) >= _LARGE else None


def true_counts(product: Array, axis: int) -> Array | None:
    """Along an axis of a boolean product."""
    trace = current()
    if product.dtype != bool or (factors := _factors_of(product)) is None:
        return None
    if not all(trace.holds(ir.less(size, _WIDEST)) for each in factors for size in each.shape):
        return None
    return Array.of(product_counts(trace, *factors, axis))


def note_product(a: Array, b: Array, product: Value) -> None:
    """If it is the second of a chain, it is looked at again once its readers are known."""
    trace = current()
    if trace.history.standalone or (trace.strict_fp and product.dtype.is_inexact):
        return
    if product.tensor is None or not a.value.dtype is b.value.dtype is product.dtype:
        return
    if early := _factors_of(a):
        chain = Chain(trace, (*early, b.value), is_turned=False)
    elif early := _factors_of(b):
        chain = Chain(trace, (a.value, *early), is_turned=True)
    else:
        return
    regrouping = Regrouping(
        chain, product.tensor, trace.params, trace.earlier_ops, is_measured_true
    )
    trace.revisions.append(regrouping.revised)
