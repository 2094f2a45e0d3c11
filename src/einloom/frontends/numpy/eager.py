"""The operations of einloom's own. Called on real arrays, each jits itself."""

from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

from einloom.frontends.numpy.capture import Inlined
from einloom.frontends.numpy.jitted import Jitted, check_format, jit
from einloom.frontends.numpy.operands import as_array
from einloom.frontends.numpy.ops import products, sparse
from einloom.frontends.numpy.results import FormatSpec, in_format
from einloom.frontends.numpy.subscripts import as_subscripts
from einloom.frontends.numpy.table import creates
from einloom.frontends.numpy.trace import current


def einsum(
    spec: str, *operands: Any, out: Any = None, format: FormatSpec = None, optimize: object = None
) -> Any:
    """`np.einsum` for dense and sparse operands. `format` is how the result is stored.

    `optimize` is accepted and unused: the order is always planned.
    """
    if type(spec) is not str:
        spec, operands = as_subscripts(spec, *operands)
    if format is not None:
        check_format(format)
    compiled = _compiled_einsum(spec, format).entry
    return compiled(*operands) if out is None else compiled(*operands, out=out)


def stored(S: Any) -> Any:
    """True where `S` stores an entry, even a zero: a mask for `np.where` or a reduction."""
    return _stored(S)


def softmax(x: Any, axis: int = -1) -> Any:
    """The softmax along `axis`, over the stored entries when `x` is sparse."""
    return _softmax(x, axis)


class _BoundEinsum(partial[Any], Inlined):
    """`einsum` with its subscripts filled in. They never change, so no call has to check them."""

    __name__ = "einsum"

    def inlined(self, translate: Callable[[Any], Any]) -> Any:
        return partial(products.einsum, *self.args, optimize=True)


@lru_cache(maxsize=1024)
def _compiled_einsum(spec: str, format: FormatSpec) -> Jitted:
    return jit(_BoundEinsum(einsum, spec), format=format, strict=True)


@creates(einsum)
def _traced_einsum(*operands: Any, format: FormatSpec = None, optimize: object = None) -> Any:
    return in_format(current(), as_array(products.einsum(*operands, optimize=True)), format)


creates(jit)(jit)
creates(stored)(sparse.stored)
creates(softmax)(sparse.softmax)
_stored, _softmax = jit(stored, strict=True), jit(softmax, strict=True)
