"""Finds the rows in flat subscripts, so that `a[i * n + j]` can be read as `a[i][j]`."""

import math

from einloom import analysis, ir
from einloom.ir.records import record
from einloom.normalise.assumptions import Facts

Site = tuple[ir.Expr, Facts]  # an offset, and what is known where it is used
_TYPICAL_SIZE = 60


@record
class Delinearised:
    widths: tuple[ir.Expr, ...]  # the extents after the first
    indices: list[tuple[ir.Expr, ...]]  # for each site


def find_rows(sites: list[Site]) -> Delinearised:
    """Takes off the innermost axis first. A width that is proved beats one that is assumed."""
    widths = _candidates(sites)
    for proved in (True, False):
        for width in widths:
            pairs = [_split(offset, width, facts, proved) for offset, facts in sites]
            if None in pairs:
                continue
            rows, columns = (
                [(pair[axis], site[1]) for pair, site in zip(pairs, sites, strict=True) if pair]
                for axis in (0, 1)
            )
            if _any_moves(rows) and _any_moves(columns) and not _overruns(rows, columns, width):
                outer = find_rows(rows)
                indices = [
                    (*at, last) for at, (last, _) in zip(outer.indices, columns, strict=True)
                ]
                return Delinearised((*outer.widths, width), indices)
    return Delinearised((), [(offset,) for offset, _ in sites])


def _any_moves(sites: list[Site]) -> bool:
    return any(not index.variables.isdisjoint(facts.bounds.variables) for index, facts in sites)


def _overruns(rows: list[Site], columns: list[Site], width: ir.Expr) -> bool:
    """Whether a loop that stays in one row goes as far as a size that limits no other row.

    It is then likely to run over the whole array, as `x[i]` does beside `x[group * size + i]`.
    """
    limits: dict[bool, set[ir.Var]] = {True: {*width.variables}, False: set()}
    for row, (column, facts) in zip(rows, columns, strict=True):
        if _any_moves([(column, facts)]):
            limits[_any_moves([row])] |= facts.within(column, width).variables
    return not limits[False] <= limits[True]


def is_affine(index: ir.Expr, facts: Facts) -> bool:
    terms = ir.index.split_terms(index)[0]
    products = [term for term, _ in terms if isinstance(term, ir.Product)]
    return all(product.variables.isdisjoint(facts.bounds.variables) for product in products)


def _candidates(sites: list[Site]) -> list[ir.Expr]:
    """The strides of the loops, with and without their constant parts, simplest first."""
    found: dict[ir.Expr, None] = {}
    for offset, facts in sites:
        for atom in analysis.atoms(offset):
            stride = ir.coefficient(offset, atom)
            if facts.assumptions.decide(atom) or not facts.assumptions.decide(stride):
                continue
            terms, constant = ir.index.split_terms(stride)
            if (_leading(stride)[1] if terms else constant) < 0:
                stride, constant = -stride, -constant
            found[stride] = None
            if terms:
                found[stride - constant] = None
                found[stride // math.gcd(constant, *dict(terms).values())] = None
    found.pop(ir.as_index(1), None)
    return sorted(found, key=_complexity)


def _leading(width: ir.Expr) -> tuple[ir.Expr, int]:
    terms = ir.index.split_terms(width)[0]
    return max(terms, key=lambda term: (len(ir.index.factors(term[0])), term[1] > 0))


def _complexity(width: ir.Expr) -> tuple[int, int]:
    if isinstance(width, ir.Const):
        return 0, width.value
    term, weight = _leading(width)
    return len(ir.index.factors(term)), -weight


def _quotient(offset: ir.Expr, width: ir.Expr) -> ir.Expr:
    """The part of `offset` that is a multiple of `width`, divided by it."""
    term, weight = (None, width.value) if isinstance(width, ir.Const) else _leading(width)
    for factor in ir.index.factors(term) if term else ():
        offset = ir.coefficient(offset, factor)
    terms, constant = ir.index.split_terms(offset)
    whole = {atom: times // weight for atom, times in terms if times % weight == 0}
    return ir.index.from_terms(whole, constant // weight)


def _split(
    offset: ir.Expr, width: ir.Expr, facts: Facts, proved: bool
) -> tuple[ir.Expr, ir.Expr] | None:
    quotient = _quotient(offset, width)
    for row in (quotient, quotient - 1, quotient + 1):
        column = offset - row * width
        if not all(is_affine(x, facts) for x in ir.subexprs(column) if isinstance(x, ir.Product)):
            continue
        fits = facts.within(column, width)
        if fits is ir.TRUE or (not proved and _is_likely(fits, width)):
            return row, column
    return None


def _is_likely(fits: ir.Expr, width: ir.Expr) -> bool:
    """A variable width is taken for a generous leading dimension; a constant may be a step."""
    sizes = {var: _TYPICAL_SIZE * (8 if var in width.variables else 1) for var in fits.variables}
    typical: dict[ir.Expr, ir.Expr] = {var: ir.const(n, var.dtype) for var, n in sizes.items()}
    return bool(width.variables) and ir.substitute(fits, typical) is ir.TRUE
