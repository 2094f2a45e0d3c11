"""Sliced storage: a few rows side by side, with one lane for each, and a product that reads it.

A slice is a tile of values, with a step for each entry of its rows. Its indices name its rows, and
then say which of the operand's elements each step meets. Equal tiles are stored once, so a stencil
or an unweighted graph has almost no values to read. The slices of a band of rows are consecutive.
"""

from typing import NamedTuple

from einloom import ir
from einloom.ir.code import Code, bitwise, widen
from einloom.plan.loop_matrices.bands import Bands
from einloom.plan.loop_matrices.lines import index_type
from einloom.plan.loop_matrices.products import MatrixProduct
from einloom.plan.program import combined


class SliceKind(NamedTuple):
    lanes: int
    # A lane meets the element `slope * lane` past the step's one index. None gives each its own.
    slope: int | None
    together: int = 1  # steps in one trip, with totals of their own


BLOCKS, DIAGONALS, GATHERED = KINDS = SliceKind(4, 0, 2), SliceKind(16, 1), SliceKind(8, None)
SPARE = DIAGONALS.lanes  # cells after a band's results, for the lanes that have no row
MOST_STEPS = 255
PIECE = 64  # a longer gathered row takes several lanes, which bounds the padding

_LINE, _AHEAD = 64, 1024  # bytes


class Slices:
    """Has room for any matrix with so many entries. What `slicing` doesn't fill stays untouched."""

    def __init__(
        self, code: Code, name: str, dtype: ir.DType, bands: Bands, columns: ir.Expr, count: ir.Expr
    ) -> None:
        self.bands, values, indices, heads = bands, *self.room(bands, bands.count, count)
        self.values = code.array(f"{name}_tiles", dtype, values)
        self.indices = code.array(f"{name}_indices", index_type(columns), indices)
        # For each slice, where its tile starts, and a byte each for its stride and its steps.
        self.heads = code.array(f"{name}_slices", ir.INDEX, heads)
        # For each band, where its indices start, and the bounds of its slices of each kind.
        self.directory = code.array(f"{name}_bands", ir.INDEX, bands.count, len(KINDS) + 2)

    @staticmethod
    def room(bands: Bands, count: ir.Expr, entries: ir.Expr) -> tuple[ir.Expr, ir.Expr, ir.Expr]:
        """The most values, indices and slices of `count` bands. A lined tile is two thirds full."""
        padding = count * (PIECE + 1) * GATHERED.lanes
        pieces = entries // PIECE + count * bands.height
        return 3 * entries // 2 + padding, entries + pieces + padding, pieces

    def multiply(
        self, code: Code, product: MatrixProduct, band: ir.Expr, results: ir.Tensor
    ) -> None:
        """Padding holds zeros, so a result may be NaN for an infinity that its row never meets."""
        code.fill(results, 0, results.shape[0], 0)
        cursor = code.scalar("cursor", self.directory[band, 0])
        for number, kind in enumerate(KINDS, 1):
            first, stop = (
                code.let("slice", self.directory[band, number + side]) for side in (0, 1)
            )
            with code.loop("slice", first, stop) as slice:
                self._add_slice(code, product, kind, self.heads[slice], cursor, results)

    def _add_slice(
        self,
        code: Code,
        product: MatrixProduct,
        kind: SliceKind,
        head: ir.Expr,
        cursor: ir.Load,
        results: ir.Tensor,
    ) -> None:
        lanes, is_gathered = kind.lanes, kind is GATHERED
        steps = code.bounded("steps", bitwise("and", head, 255), 255)
        tile, first = code.let("tile", bitwise("shr", head, 16)), code.let("first", cursor)
        # A low block has no padding: its idle lanes read on into the next step, and are dropped.
        height = bitwise("and", bitwise("shr", head, 8), 255) if kind is BLOCKS else lanes
        stride, width = code.let("stride", height), lanes if is_gathered else 1
        how: ir.LoopKind = "unroll" if is_gathered else "vector"

        def index(step: ir.Expr | int, lane: ir.Expr, slope: int | None) -> ir.Expr:
            at = first + step * width
            if slope is None:
                return widen(self.indices[at + lane])
            return widen(self.indices[at]) + slope * lane

        totals = [code.array("totals", results.dtype, lanes) for _ in range(kind.together)]
        with code.loop("lane", 0, lanes, how) as lane:
            for total in totals:
                code.set(total[lane], 0)
        with code.loop("trip", 0, steps // kind.together) as trip:
            ahead = tile + trip * kind.together * stride + _AHEAD // self.values.dtype.size
            for cell in range(0, lanes * kind.together, _LINE // self.values.dtype.size):
                code.add(ir.Prefetch(self.values[ahead + cell]))
            with code.loop("lane", 0, lanes, how) as lane:
                for number, total in enumerate(totals):
                    step = trip * kind.together + number
                    operand = product.operand(index(step + 1, lane, kind.slope))
                    value = self.values[tile + step * stride + lane]
                    code.add(product.term(total[lane], value, operand))
        with code.loop("lane", 0, lanes, how) as lane:
            added = combined("add", [total[lane] for total in totals])
            if kind is BLOCKS:
                added = ir.select(ir.less(lane, stride), added, ir.const(0, added.dtype))
            result = results[index(0, lane, None if is_gathered else 1)]
            code.set(result, ir.prim("add", result, added))
        code.set(cursor, first + (steps + 1) * width)
