"""A stable radix sort, whose time follows the number of entries and not the range of the keys."""

from collections.abc import Sequence

from einloom import analysis, ir
from einloom.ir.code import Code, bitwise, widen

# With more buckets than this, the places being written no longer fit in the first cache.
_WIDEST_DIGIT = 11


def key_type(extent: ir.Expr) -> ir.DType:
    return ir.INT32 if analysis.Bounds().at_most(extent, 1 << 31) else ir.INDEX


class SortColumns:
    """Columns of `count` rows. Each has two halves, and a pass moves the rows to the other one."""

    def __init__(self, code: Code, dtypes: Sequence[ir.DType], count: ir.Expr) -> None:
        self.code, self.count = code, count
        self.columns = [code.array("column", dtype, count * 2) for dtype in dtypes]
        self.start = code.scalar("half", 0)

    def sort(self, keys: ir.Tensor, extent: ir.Expr) -> None:
        """Orders the rows by a column whose values are below `extent`."""
        code = self.code
        bits = _bit_length(code, ir.maximum(extent - 1, 1))
        widest = ir.maximum(ir.minimum(_bit_length(code, self.count), _WIDEST_DIGIT), 4)
        passes = code.let("passes", ir.ceildiv(bits, widest))
        width = code.let("width", ir.ceildiv(bits, ir.maximum(passes, 1)))
        buckets = code.let("buckets", bitwise("shl", 1, width))
        places = code.array("places", ir.INDEX, 1 << _WIDEST_DIGIT)
        with code.loop("digit", 0, passes) as digit:
            start, shift = code.let("start", self.start), code.let("shift", digit * width)

            def bucket(row: ir.Expr) -> ir.Expr:
                return bitwise("and", bitwise("shr", widen(keys[row]), shift), buckets - 1)

            code.fill(places, 0, buckets, 0)
            with code.loop("row", start, start + self.count) as row:
                code.step(places[bucket(row)])
            code.set(self.start, self.count - start)
            code.exclusive_sum(places, buckets, self.start)
            with code.loop("row", start, start + self.count) as row:
                next_place = places[code.let("bucket", bucket(row))]
                place = code.let("place", next_place)
                code.set(next_place, place + 1)
                for column in self.columns:
                    code.set(column[place], column[row])


def _bit_length(code: Code, value: ir.Expr) -> ir.Expr:
    if (known := ir.constant(value)) is not None:
        return ir.as_index(known.bit_length())
    length = code.scalar("length", 0)
    with code.repeat(ir.less(0, bitwise("shr", value, length)), "search"):
        code.step(length)
    return code.let("bits", length)
