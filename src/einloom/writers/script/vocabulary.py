"""The words of a script, and what its operators mean. The printer and the parser share them."""

import operator

from einloom import analysis, ir
from einloom.ir.index import split_terms

# Printed scripts start with this. Text without it is read as the current version.
VERSION = 1
VERSION_LINE = "# einloom script, version {}"

# Attributes that stand for fields of the Func.
STRICT_FP, NAME = "einloom.strict_fp", "einloom.name"

LOOP_WORDS: dict[ir.LoopKind, str] = {
    "serial": "serial",
    "parallel": "parallel",
    "scatter": "parallel_scatter",
    "vector": "vectorized",
    "unroll": "unroll",
    "thread": "thread_binding",
}

# What a failed check may raise.
_PYTHONS_ERRORS: list[type[Exception]] = [ValueError, OverflowError, IndexError]
ERRORS = {each.__name__: each for each in [*_PYTHONS_ERRORS, ir.Error, *ir.Error.__subclasses__()]}

# The operations of the IR whose own names are Python's keywords, or mean something else here.
RENAMED = {
    "and": "bitwise_and",
    "or": "bitwise_or",
    "xor": "bitwise_xor",
    "not": "bitwise_not",
    "select": "Select",
}

INDEX_ARITHMETIC = {"add": operator.add, "sub": operator.sub, "mul": operator.mul}


def is_modest(value: ir.Expr) -> bool:
    terms, offset = split_terms(value)
    return all(abs(number) < 1 << 62 for number in (offset, *[weight for _, weight in terms]))


def counts(expr: ir.Expr) -> bool:
    """Whether this is an index, as opposed to data, whose arithmetic wraps around."""
    atoms = analysis.atoms(expr) if expr.dtype is ir.INDEX else None
    return (
        atoms is not None
        and is_modest(expr)
        and all(isinstance(atom, ir.Checked) or not ir.loads(atom) for atom in atoms)
    )


def can_fail(expr: ir.Expr) -> bool:
    return any(isinstance(node, ir.Load | ir.Checked) for node in ir.subexprs(expr))
