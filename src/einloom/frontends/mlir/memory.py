"""What a memref or a slice is: a window on another array."""

from dataclasses import dataclass

from einloom import ir
from einloom.ops.programs import MutableBuffer, ProgramBuilder
from einloom.ops.values import IndexMap, Indices, Shape, Value


@dataclass(frozen=True)
class MemRef:
    buffer: MutableBuffer
    shape: Shape
    window: IndexMap | None = None  # None for all of the buffer

    @staticmethod
    def of(buffer: MutableBuffer) -> "MemRef":
        return MemRef(buffer, buffer.value.shape)

    @staticmethod
    def existing(tensor: ir.Tensor) -> "MemRef":
        return MemRef.of(MutableBuffer(Value.of(tensor), tensor))

    @property
    def dtype(self) -> ir.DType:
        return self.buffer.value.dtype

    def place(self, point: Indices) -> Indices:
        return self.window(point) if self.window else point

    def view(self, shape: Shape, source: IndexMap) -> "MemRef":
        return MemRef(self.buffer, shape, lambda point: self.place(source(point)))

    def read(self) -> Value:
        """The contents, for ops to use at once: a statement may change them."""
        return self.buffer.value.view(self.shape, self.window) if self.window else self.buffer.value

    def write(self, builder: ProgramBuilder, value: Value) -> None:
        whole = self.buffer.value
        if self.window:
            value = builder.overwrite(whole, self.window, value)
        builder.write(self.buffer, Value(value.dtype, whole.shape, value.at))
