"""All that rewritten code names."""

from einloom.frontends.numpy.control.branches import truth
from einloom.frontends.numpy.control.calls import call, listed, sequence, unrolled
from einloom.frontends.numpy.control.logic import boolean, both, conditional, either, negated
from einloom.frontends.numpy.control.objects import (
    assign,
    assigned,
    changing,
    changing_items,
    created,
    item,
    used,
)
from einloom.frontends.numpy.control.operators import compare, operate, update
from einloom.frontends.numpy.control.sequences import Comprehension, Filtered
from einloom.frontends.numpy.control.statements import (
    Break,
    Continue,
    For,
    If,
    Raise,
    Return,
    Simple,
    Thunk,
    While,
    With,
    run,
)
from einloom.frontends.numpy.trace import refuse

__all__ = [
    "Break",
    "Comprehension",
    "Continue",
    "Filtered",
    "For",
    "If",
    "Raise",
    "Return",
    "Simple",
    "Thunk",
    "While",
    "With",
    "assign",
    "assigned",
    "boolean",
    "both",
    "call",
    "changing",
    "changing_items",
    "compare",
    "conditional",
    "created",
    "either",
    "item",
    "listed",
    "negated",
    "operate",
    "refuse",
    "run",
    "sequence",
    "truth",
    "unrolled",
    "update",
    "used",
]
