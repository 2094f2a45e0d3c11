"""The named ops: one table, with MLIR's names, layouts and casts."""

from collections.abc import Callable, Sequence
from functools import cached_property, partial

from einloom import ir
from einloom.ir.extremes import extreme
from einloom.ir.formula import Formula
from einloom.ir.records import record
from einloom.ops.builder import Builder
from einloom.ops.formulas import ieee
from einloom.ops.formulas.ufuncs import round_away, widened
from einloom.ops.linalg.space import identity
from einloom.ops.linalg.structured import Structured
from einloom.ops.values import IndexMap, Indices, Value

Cast = Callable[[ir.Expr, ir.DType], ir.Expr]


def signed_cast(value: ir.Expr, dtype: ir.DType) -> ir.Expr:
    """MLIR's `cast_signed`, for which a set bit on its own is -1."""
    if value.dtype is ir.BOOL and dtype is not ir.BOOL:
        return ir.select(value, ir.const(-1, dtype), ir.const(0, dtype))
    return _truncating_cast(value, dtype)


def unsigned_cast(value: ir.Expr, dtype: ir.DType) -> ir.Expr:
    """MLIR's `cast_unsigned`."""
    value = ir.cast(value, _unsigned(value.dtype))
    return ir.cast(_truncating_cast(value, _unsigned(dtype)), dtype)


def _truncating_cast(value: ir.Expr, dtype: ir.DType) -> ir.Expr:
    if dtype is ir.BOOL and value.dtype.kind == "float":
        value = ir.cast(value, ir.INT32)
    if dtype is ir.BOOL and value.dtype.is_integer:
        value = ir.prim("and", value, ir.const(1, value.dtype))
    return ir.cast(value, dtype)


def _unsigned(dtype: ir.DType) -> ir.DType:
    return dtype.unsigned if dtype.kind == "int" else dtype


def _op(name: str, *args: ir.Expr) -> ir.Expr:
    if name in ("max", "min"):
        return widened(partial(extreme, name))(*args)
    return widened(ieee.power if name == "pow" else partial(ir.prim, name))(*args)


def _unsigned_op(name: str, *args: ir.Expr) -> ir.Expr:
    return ir.cast(_op(name, *[ir.cast(arg, _unsigned(arg.dtype)) for arg in args]), args[0].dtype)


def _multiply_add(a: ir.Expr, b: ir.Expr, total: ir.Expr) -> ir.Expr:
    return _op("add", total, _op("mul", a, b))


def _quantised(a: ir.Expr, b: ir.Expr, a0: ir.Expr, b0: ir.Expr, total: ir.Expr) -> ir.Expr:
    return _multiply_add(_op("sub", a, a0), _op("sub", b, b0), total)


def _reciprocal(x: ir.Expr) -> ir.Expr:
    return _op("div", ir.const(1, x.dtype), x)


@record
class Named:
    """`layout` is like an einsum's, with the output last; None gives each operand every loop.

    A capital letter is a position in the output. In an input it stands for that position times a
    stride, plus the offset in the window, which is the small letter, times a dilation.
    """

    layout: str | None
    formula: Formula  # of an element of each input, and then of the output
    inputs: int = 2
    kinds: str = "biufc"  # the output's, by initial
    cast: Cast | None = None  # how inputs become the output's type, unless the caller may choose
    order: str = ""  # of the loops, if it isn't the output's letters and then the window's

    @cached_property
    def terms(self) -> list[str]:
        assert self.layout is not None
        return self.layout.replace("->", ",").split(",")

    @cached_property
    def loops(self) -> str:
        return self.order or "".join(dict.fromkeys(self.terms[-1] + "".join(self.terms[1::-1])))

    @cached_property
    def windows(self) -> str:
        """The letters that take a stride and a dilation."""
        return "".join(filter(str.isupper, self.terms[-1])) if self.layout else ""

    def maps(self, strides: Sequence[int], dilations: Sequence[int]) -> list[IndexMap]:
        def indices(term: str, slides: bool, point: Indices) -> Indices:
            at = dict(zip(self.loops, point, strict=True))
            for letter, stride, dilation in zip(self.windows, strides, dilations, strict=True):
                if slides:
                    at[letter] = at[letter] * stride + at[letter.lower()] * dilation
            return tuple(at[letter] for letter in term)

        return [partial(indices, term, place == 0) for place, term in enumerate(self.terms)]


_PRODUCTS = {
    "dot": "k,k->",
    "matvec": "mk,k->m",
    "vecmat": "k,kn->n",
    "matmul": "mk,kn->mn",
    "matmul_transpose_a": "km,kn->mn",
    "matmul_transpose_b": "mk,nk->mn",
    "batch_matvec": "bmk,bk->bm",
    "batch_vecmat": "bk,bkn->bn",
    "batch_matmul": "bmk,bkn->bmn",
    "batch_matmul_transpose_a": "bkm,bkn->bmn",
    "batch_matmul_transpose_b": "bmk,bnk->bmn",
    "mmt4d": "mkxz,nkyz->mnxy",
    "batch_mmt4d": "bmkxz,bnkyz->bmnxy",
    "conv_1d": "W,w->W",
    "conv_2d": "HW,hw->HW",
    "conv_3d": "DHW,dhw->DHW",
    "conv_1d_nwc_wcf": "nWc,wcf->nWf",
    "conv_1d_ncw_fcw": "ncW,fcw->nfW",
    "conv_2d_nhwc_hwcf": "nHWc,hwcf->nHWf",
    "conv_2d_nhwc_fhwc": "nHWc,fhwc->nHWf",
    "conv_2d_nchw_fchw": "ncHW,fchw->nfHW",
    "conv_2d_ngchw_fgchw": "ngcHW,fgchw->ngfHW",
    "conv_2d_ngchw_gfchw": "ngcHW,gfchw->ngfHW",
    "conv_2d_nhwgc_gfhwc": "nHWgc,gfhwc->nHWgf",
    "conv_3d_ndhwc_dhwcf": "nDHWc,dhwcf->nDHWf",
    "conv_3d_ncdhw_fcdhw": "ncDHW,fcdhw->nfDHW",
    "depthwise_conv_1d_nwc_wc": "nWc,wc->nWc",
    "depthwise_conv_1d_ncw_cw": "ncW,cw->ncW",
    "depthwise_conv_1d_nwc_wcm": "nWc,wcm->nWcm",
    "depthwise_conv_2d_nhwc_hwc": "nHWc,hwc->nHWc",
    "depthwise_conv_2d_nchw_chw": "ncHW,chw->ncHW",
    "depthwise_conv_2d_nhwc_hwcm": "nHWc,hwcm->nHWcm",
    "depthwise_conv_3d_ndhwc_dhwc": "nDHWc,dhwc->nDHWc",
    "depthwise_conv_3d_ncdhw_cdhw": "ncDHW,cdhw->ncDHW",
    "depthwise_conv_3d_ndhwc_dhwcm": "nDHWc,dhwcm->nDHWcm",
}

# Each is its plain product, after subtracting a zero point from either operand.
_QUANTISED = (
    *("quantized_matmul", "quantized_batch_matmul"),
    *("conv_2d_nhwc_hwcf_q", "conv_2d_nhwc_fhwc_q", "conv_2d_nchw_fchw_q"),
    *("conv_2d_ngchw_gfchw_q", "conv_2d_nhwgc_gfhwc_q", "conv_3d_ndhwc_dhwcf_q"),
    *("depthwise_conv_2d_nhwc_hwc_q", "depthwise_conv_2d_nhwc_hwcm_q"),
)

# The second operand gives only the window's shape.
_POOLS = {
    "nwc": ("nWc,w->nWc", "sum max min max_unsigned min_unsigned"),
    "ncw": ("ncW,w->ncW", "sum max"),
    "nhwc": ("nHWc,hw->nHWc", "sum max min max_unsigned min_unsigned"),
    "nchw": ("ncHW,hw->ncHW", "sum max"),
    "ndhwc": ("nDHWc,dhw->nDHWc", "sum max min"),
}

_ELEMENTWISE: dict[str, tuple[Formula, int, str]] = {
    "add": (partial(_op, "add"), 2, "biufc"),
    "sub": (partial(_op, "sub"), 2, "iufc"),
    "mul": (partial(_op, "mul"), 2, "biufc"),
    "div": (partial(_op, "div"), 2, "iufc"),
    "div_unsigned": (partial(_unsigned_op, "div"), 2, "iu"),
    "max": (partial(_op, "max"), 2, "iuf"),
    "min": (partial(_op, "min"), 2, "iuf"),
    "powf": (partial(_op, "pow"), 2, "f"),
    "select": (lambda test, a, b: ir.select(ir.cast(test, ir.BOOL), a, b), 3, "biufc"),
    **{name: (partial(_op, name), 1, "f") for name in ("exp", "log", "sqrt", "tanh", "erf")},
    **{name: (partial(_op, name), 1, "f") for name in ("abs", "ceil", "floor")},
    "negf": (partial(_op, "neg"), 1, "f"),
    "round": (widened(round_away), 1, "f"),
    "reciprocal": (_reciprocal, 1, "f"),
    "rsqrt": (lambda x: _reciprocal(_op("sqrt", x)), 1, "f"),
    "square": (lambda x: _op("mul", x, x), 1, "f"),
    "copy": (lambda x: x, 1, "biufc"),
    "fill": (lambda x: x, 1, "biufc"),
}


def _quantised_row(name: str) -> Named:
    layout = _PRODUCTS[name.removeprefix("quantized_").removesuffix("_q")]
    return Named(layout.replace("->", ",,->"), _quantised, 4, "iufc")


def _pooling_row(layout: str, how: str) -> Named:
    name, _, unsigned = how.replace("sum", "add").partition("_")
    combine = partial(_unsigned_op if unsigned else _op, name)
    cast = unsigned_cast if unsigned else None
    return Named(layout, lambda x, _, total: combine(total, x), cast=cast)


def _elementwise_row(formula: Formula, inputs: int, kinds: str) -> Named:
    return Named(None, lambda *elements: formula(*elements[:-1]), inputs, kinds)


NAMED: dict[str, Named] = {
    **{name: Named(layout, _multiply_add) for name, layout in _PRODUCTS.items()},
    "batch_reduce_matmul": Named("bmk,bkn->mn", _multiply_add, order="bmnk"),
    **{name: _quantised_row(name) for name in _QUANTISED},
    **{
        f"pooling_{name}_{how}": _pooling_row(layout, how)
        for name, (layout, ways) in _POOLS.items()
        for how in ways.split()
    },
    **{name: _elementwise_row(*row) for name, row in _ELEMENTWISE.items()},
}
# A product with no layout of its own: the caller's maps say what is multiplied.
NAMED["contract"] = Named(None, _multiply_add)


def named(
    builder: Builder,
    name: str,
    ins: Sequence[Value],
    out: Value,
    *,
    strides: Sequence[int] | None = None,
    dilations: Sequence[int] | None = None,
    indexing: tuple[Sequence[IndexMap], int] | None = None,
    cast: Cast = ir.cast,
) -> Value:
    """The op `name` of the table. `indexing`, maps and a number of loops, overrides its layout."""
    row = NAMED[name]
    if len(ins) != row.inputs:
        raise builder.error(f"{name} takes {row.inputs} inputs, not {len(ins)}")
    if out.dtype.kind[0] not in row.kinds:
        raise builder.error(f"{name} is not defined on {out.dtype}")
    steps = [(1,) * len(row.windows) if each is None else each for each in (strides, dilations)]
    for what, given in zip(("strides", "dilations"), steps, strict=True):
        if len(given) != len(row.windows) or min(given, default=1) < 1:
            wanted = f"{len(row.windows)} positive {what}"
            raise builder.error(f"{name} takes {wanted}, not {list(given)}")
    if indexing is None and row.layout is not None:
        indexing = row.maps(*steps), len(row.loops)
    elif indexing is None:
        indexing = [identity if each.rank else lambda _: () for each in (*ins, out)], out.rank
    op = Structured(builder, name, ins, [out], *indexing)
    elements = [(row.cast or cast)(element, out.dtype) for element in op.elements]
    return op.finish([row.formula(*elements)])[0]
