"""The `index` dialect, which is `arith` on indices under other names."""

from dataclasses import replace

from einloom import ir
from einloom.frontends.mlir.dialects import arith  # noqa: F401  (its rows come first)
from einloom.frontends.mlir.table import OPS, define

_LIKE_ARITH = {
    **{name: f"{name}i" for name in ("add", "sub", "mul", "and", "or", "xor", "shl")},
    **{
        f"{name}{sign}": f"{name}{sign}i"
        for name in ("div", "ceildiv", "rem", "max", "min", "shr")
        for sign in "su"
    },
    "floordivs": "floordivsi",
}

for _name, _other in _LIKE_ARITH.items():
    OPS[f"index.{_name}"] = replace(OPS[f"arith.{_other}"], form="%a , %b =index")
OPS["index.cmp"] = replace(OPS["arith.cmpi"], form="#predicate ( %a , %b ) =bool")
OPS["index.casts"], OPS["index.castu"] = OPS["arith.index_cast"], OPS["arith.index_castui"]
define(
    "index.constant",
    "+value =index",
    lambda step: ir.as_index(step.attribute("value", int)),
    pure=True,
)
