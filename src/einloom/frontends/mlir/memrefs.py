"""What a memref or a slice is: a window on another array."""

from einloom import ir
from einloom.ops.programs import MutableBuffer, ProgramBuilder
from einloom.ops.values import IndexMap, Shape, Value
from einloom.ops.views import MutableView


class MemRef(MutableView[MutableBuffer]):
    @staticmethod
    def of(buffer: MutableBuffer) -> "MemRef":
        return MemRef(buffer, buffer.value.shape)

    @staticmethod
    def existing(tensor: ir.Tensor) -> "MemRef":
        return MemRef.of(MutableBuffer(Value.of(tensor), tensor))

    @property
    def dtype(self) -> ir.DType:
        return self.buffer.value.dtype

    @property
    def shape(self) -> Shape:
        return self.extents

    def view(self, shape: Shape, source: IndexMap) -> "MemRef":
        return MemRef(self.buffer, shape, self.through(source))

    def write(self, builder: ProgramBuilder, value: Value) -> None:
        whole = self.buffer.value
        if self.window:
            value = builder.overwrite(whole, self.window, value)
        builder.write(self.buffer, Value(value.dtype, whole.shape, value.at))
