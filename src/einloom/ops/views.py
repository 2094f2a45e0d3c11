"""Arrays that share memory, so that a write through one shows in the others.

Ops never write in place. A write gives the memory a new value, which its views then read.
"""

from typing import Generic, Protocol, TypeVar

from einloom.ir.records import record
from einloom.ops.values import IndexMap, Indices, Shape, Value, point_in


class Mutable(Protocol):
    value: Value  # what it holds now


M = TypeVar("M", bound=Mutable)


@record(eq=False)
class MutableView(Generic[M]):
    buffer: M
    extents: Shape
    window: IndexMap | None = None  # from this view's indices to the buffer's; None for the whole

    def place(self, point: Indices) -> Indices:
        return self.window(point) if self.window else point

    def through(self, source: IndexMap) -> IndexMap:
        """The window of a view of this view."""
        window = self.window
        return (lambda point: window(source(point))) if window else source

    def read(self) -> Value:
        whole = self.buffer.value
        return whole.view(self.extents, self.window) if self.window else whole

    def is_same_view(self, other: "MutableView[M]") -> bool:
        if self.buffer is not other.buffer or self.extents != other.extents:
            return False
        point = point_in(self.extents)
        return self.place(point) == other.place(point)
