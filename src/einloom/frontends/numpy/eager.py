"""The operations of einloom's own. Called on real arrays, each jits itself."""

from functools import lru_cache, partial
from typing import Any

from einloom import ir
from einloom.frontends.numpy.jitted import Jitted, jit
from einloom.frontends.numpy.operands import as_array
from einloom.frontends.numpy.ops import products, sparse
from einloom.frontends.numpy.results import FormatSpec, in_format
from einloom.frontends.numpy.table import creates
from einloom.frontends.numpy.trace import current


def einsum(spec: str, *operands: Any, out: Any = None, format: FormatSpec = None) -> Any:
    """`np.einsum` for dense and sparse operands. `format` is how the result is stored."""
    try:
        compiled = _compiled_einsum(spec, format).func
    except TypeError:
        if not isinstance(spec, str):
            spec, operands = products.as_subscripts(spec, *operands)
            return einsum(spec, *operands, out=out, format=format)
        raise ir.ArgumentError(f"format must be a Format or a name, not {format!r}") from None
    return compiled(*operands) if out is None else compiled(*operands, out=out)


def stored(S: Any) -> Any:
    """True where `S` stores an entry, even a zero: a mask for `np.where` or a reduction."""
    return _stored(S)


def softmax(x: Any, axis: int = -1) -> Any:
    """The softmax along `axis`, over the stored entries when `x` is sparse."""
    return _softmax(x, axis)


@lru_cache(maxsize=1024)
def _compiled_einsum(spec: str, format: FormatSpec) -> Jitted:
    if not isinstance(spec, str):
        raise TypeError
    contraction = partial(einsum, spec)
    contraction.__name__ = "einsum"  # type: ignore[attr-defined]
    return jit(contraction, format=format)


@creates(einsum)
def _traced_einsum(*operands: Any, format: FormatSpec = None) -> Any:
    return in_format(current(), as_array(products.einsum(*operands)), format)


creates(jit)(jit)
creates(stored)(sparse.stored)
creates(softmax)(sparse.softmax)
_stored, _softmax = jit(stored), jit(softmax)
