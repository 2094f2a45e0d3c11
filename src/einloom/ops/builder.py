"""Builds structured ops from whole-array operations. Every front end shares it."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace

from einloom import ir
from einloom.analysis import Bounds, estimate
from einloom.ir import limits
from einloom.ir.sparsity import support
from einloom.ops import result_formats, result_layouts
from einloom.ops.stated_derivatives import Derivative
from einloom.ops.values import ONE, ZERO, IndexMap, Indices, Shape, Value, point_in

Labels = Sequence[Hashable]

_LARGE = 1 << 22  # elements: below this, a dense temporary is cheaper than assembling a sparse one
_DEEP = 64  # a chain of scalar operations is cut here, as passes recurse along it


class Builder:
    """Collects ops. A front end that knows more overrides `holds`, `location` and `shape_text`."""

    def __init__(self) -> None:
        self.ops: list[ir.Generic] = []
        self.bounds = Bounds()
        self.strict_fp = False
        self.free_sizes: frozenset[ir.Var] = frozenset()  # one build must serve all their values
        self.watched: frozenset[ir.Tensor] = frozenset()  # gradients are being taken by them
        self.derivatives: dict[ir.Tensor, Derivative] = {}  # those that operations have stated
        self._undropped: dict[ir.Tensor, Value] = {}

    def holds(self, condition: ir.Expr) -> bool:
        """Whether the program may rely on a condition over its sizes and scalars."""
        return self.bounds.simplify(condition) is ir.TRUE

    def decided(self, condition: ir.Expr) -> bool | None:
        """`holds`, or None from a front end that would rather leave the answer to the kernel."""
        return self.holds(condition)

    def require(self, condition: ir.Expr, fault: str) -> None:
        """Refuses the program, or the calls of it, for which a condition over its sizes fails."""
        if not self.holds(condition):
            raise self.error(fault)

    def location(self) -> ir.Location | None:
        return None

    def shape_text(self, shape: Shape) -> str:
        return str(shape)

    def error(self, message: str) -> ir.Error:
        return ir.ArgumentError(message, self.location())

    def failure(self, error: type[Exception], message: str) -> ir.Failure:
        """For a check that the kernel makes here."""
        return ir.Failure(error, message, self.location())

    def same_size(self, a: ir.Expr, b: ir.Expr) -> bool:
        return a is b or self.holds(ir.equal(a, b))

    def common_size(self, a: ir.Expr, b: ir.Expr) -> ir.Expr | None:
        """What two sizes broadcast to, if they do."""
        if a is ONE or b is ONE:
            return b if a is ONE else a
        if self.same_size(a, b):
            return b if isinstance(b, ir.Const) else a
        return b if self.same_size(a, ONE) else a if self.same_size(b, ONE) else None

    def common_shape(self, name: str, shapes: Sequence[Shape]) -> Shape:
        common = [ONE] * max(map(len, shapes))
        for shape in shapes:
            for axis in range(-len(shape), 0):
                size = self.common_size(common[axis], shape[axis])
                if size is None:
                    listed = " and ".join(map(self.shape_text, shapes))
                    raise self.error(f"{name}: shapes {listed} don't broadcast together")
                common[axis] = size
        return tuple(common)

    def stretching(self, old: Shape, new: Shape) -> IndexMap:
        """Where a point of the shape `new` reads an array that is broadcast to it."""
        extra = len(new) - len(old)
        pairs = list(zip(old[::-1], new[::-1], strict=False))[::-1]
        kept = [a is b or (a is not ONE and self.same_size(a, b)) for a, b in pairs]
        if extra < 0 or not all(
            k or self.same_size(a, ONE) for k, a in zip(kept, old, strict=True)
        ):
            shapes = f"{self.shape_text(old)} can't be broadcast to {self.shape_text(new)}"
            raise self.error(f"an array of shape {shapes}")
        return lambda point: tuple(point[extra + n] if k else ZERO for n, k in enumerate(kept))

    def broadcast(self, value: Value, shape: Shape) -> Value:
        if value.shape == shape:
            return value
        return value.view(shape, self.stretching(value.shape, shape))

    def elementwise(
        self,
        name: str,
        formula: Callable[..., ir.Expr],
        operands: Sequence[Value],
        reach: Sequence[Value] = (),
    ) -> Value:
        """`formula` of the operands' elements. The result is sparse if the formula keeps zeros.

        With `reach`, it is computed just where one of those sparse values has an entry.
        """
        shape = self.common_shape(name, [operand.shape for operand in operands])
        operands = [self.broadcast(operand, shape) for operand in operands]
        point = point_in(shape)
        element = formula(*[operand.at(point) for operand in operands])
        if not shape and element.depth < _DEEP and not ir.tensors_in(element):
            return Value.filled(element)
        sparse = [operand.format for operand in operands if operand.format]
        if reach:
            where = ir.any_of(support(self.broadcast(each, shape).at(point)) for each in reach)
        else:
            where = self._kept_zeros(element, point) if sparse else support(element)
        if sparse and where is not ir.TRUE:
            return self._sparse(name, _axes(point, shape), element, where, sparse)
        tensor = ir.Tensor(
            name,
            element.dtype,
            shape,
            strides=result_layouts.elementwise_strides(operands, point, shape),
        )
        return self.emit(name, _axes(point, shape), element, ir.Output(tensor, point), where)

    def _kept_zeros(self, element: ir.Expr, point: Indices) -> ir.Expr:
        """The support; failing that, a formula of sparse operands alone is tried on zeros."""
        where = support(element)
        if where is not ir.TRUE or not all(t.is_sparse for t in ir.tensors_in(element)):
            return where
        reads = [node for node in ir.subexprs(element) if isinstance(node, ir.Load | ir.Stored)]
        at_zero = ir.substitute(element, {read: ir.const(0, read.dtype) for read in reads})
        is_zero = ir.prim("not", ir.cast(at_zero, ir.BOOL))
        if at_zero.variables.isdisjoint(point) and self.holds(is_zero):
            return ir.any_of(map(support, reads))
        return ir.TRUE

    def reduce(
        self,
        name: str,
        reducer: ir.Reducer,
        value: Value,
        axes: Sequence[int],
        mask: Value | None = None,
        initial: ir.Expr | ir.Tensor | None = None,
    ) -> Value:
        """Folds `value` along `axes`, where `mask` is true. Unstored entries count as zeros."""
        point = point_in(value.shape)
        element = value.at(point)
        conditions = [ir.TRUE if reducer.ordered or reducer.identity[0].value else support(element)]
        if mask is not None:
            chosen = self.broadcast(mask, value.shape).at(point)
            conditions += [support(chosen), chosen]
        loops, at, shape = _partition(point, value.shape, axes)
        output = ir.Output(ir.Tensor(name, value.dtype, shape), at, initial)
        return self.emit(name, loops, element, output, ir.all_of(conditions), reducer)

    def scan(self, name: str, reducer: ir.Reducer, value: Value, axis: int) -> Value:
        """Each element folded with all that come before it along `axis`."""
        point = point_in(value.shape)
        loops = [*_axes(point, value.shape)]
        loops[axis] = replace(loops[axis], kind="scan")
        output = ir.Output(ir.Tensor(name, value.dtype, value.shape), point)
        return self.emit(name, tuple(loops), value.at(point), output, ir.TRUE, reducer)

    def locate(self, combiner: str, value: Value, axes: Sequence[int]) -> Value:
        """The argmax or argmin along `axes`, counted through them in row-major order."""
        point = point_in(value.shape)
        loops, at, shape = _partition(point, value.shape, axes)
        place = ir.flattened([point[a] for a in axes], [value.shape[a] for a in axes])
        best, found = ir.Tensor("best", value.dtype, shape), ir.Tensor(combiner, ir.INDEX, shape)
        outs = (ir.Output(best, at), ir.Output(found, at))
        values, reducer = (value.at(point), place), ir.reducer(combiner, value.dtype)
        self.ops.append(
            ir.Generic(combiner, loops, values, outs, ir.TRUE, reducer, self.location())
        )
        return Value.of(found)

    def contract(
        self,
        name: str,
        operands: Sequence[tuple[Value, Labels]],
        output: Labels,
        sizes: Mapping[Hashable, ir.Expr],
        *,
        sparse: bool,
        any_layout: bool = False,
    ) -> Value:
        """The product of operands of one dtype, summed over the labels that `output` lacks."""
        if len(operands) > limits.FACTORS.most:
            raise limits.FACTORS.error(name, self.location())
        letters = iter("ijklmnpqrstuvwxyz")
        labels = dict.fromkeys([*output, *sizes])
        axis = {a: ir.Var(a if isinstance(a, str) else next(letters, "i")) for a in labels}
        element = None
        for value, own in operands:
            stretched = self.broadcast(value, tuple(sizes[label] for label in own))
            factor = stretched.at(tuple(axis[label] for label in own))
            element = factor if element is None else ir.prim("mul", element, factor)
        assert element is not None
        loops = tuple(
            ir.Axis(axis[label], sizes[label], "spatial" if label in output else "reduce")
            for label in labels
        )
        reducer = ir.reducer("add", element.dtype) if len(labels) > len(output) else None
        at, shape = tuple(axis[a] for a in output), tuple(sizes[a] for a in output)
        if not sparse:
            strides = result_layouts.einsum_strides(operands, output, shape)
            if any_layout and strides is None:
                strides = result_layouts.untransposed_strides(operands, output, shape)
            dense = ir.Output(ir.Tensor(name, element.dtype, shape, strides=strides), at)
            return self.emit(name, loops, element, dense, support(element), reducer)
        inputs = [(value, tuple(axis[a] for a in own)) for value, own in operands if value.format]
        layouts = [
            result_layouts.aligned_format(value, indices, shape, at) for value, indices in inputs
        ]
        if not result_layouts.blocks_fit(layouts[0], inputs, at):
            layouts[0] = replace(layouts[0], block=None)
        return self._sparse(name, loops, element, support(element), layouts, reducer)

    def store(
        self,
        value: Value,
        format: ir.Format | None,
        name: str = "copy",
        strides: Shape | None = None,
        *,
        drops_zeros: bool = False,
    ) -> Value:
        """A new tensor that holds `value`. A dense value made sparse always drops its zeros."""
        if format is not None and value.format is None:
            drops_zeros = True
            value = self._remade_sparse(value, format) or value
        point = point_in(value.shape)
        element = value.at(point)
        where = ir.all_of([support(element), ir.cast(element, ir.BOOL) if drops_zeros else ir.TRUE])
        output = ir.Output(ir.Tensor(name, value.dtype, value.shape, format, strides), point)
        if drops_zeros:
            self._undropped[output.tensor] = value
        return self.emit(name, _axes(point, value.shape), element, output, where)

    def with_zeros(self, value: Value) -> Value:
        """The same elements from before a `store` dropped their zeros, if one did."""
        element = value.at(point_in(value.shape))
        source = self._undropped.get(element.tensor) if isinstance(element, ir.Load) else None
        if source is None:
            return value
        format = value.format if source.format else None
        return replace(value, at=lambda point: source.at(value.at(point).operands), format=format)

    def _remade_sparse(self, value: Value, format: ir.Format) -> Value | None:
        """A large dense result that only stored entries reach, computed without the dense array."""
        tensor = value.tensor
        op = next((op for op in self.ops if op.outs[0].tensor is tensor), None)
        if op is None or support(op.where) is ir.TRUE or op.outs[0].init is not None:
            return None
        starts_at_zero = op.reducer is None or not op.reducer.identity[0].value
        if not starts_at_zero or estimate(ir.product(value.shape)) < _LARGE:
            return None
        exact = replace(result_formats.without_padding(format), pos_bits=64)
        sparse = ir.Tensor(op.name, value.dtype, value.shape, exact)
        self.ops.append(replace(op, outs=(replace(op.outs[0], tensor=sparse),)))
        return Value.of(sparse)

    def rearrange(self, name: str, value: Value, shape: Shape, target: IndexMap) -> Value:
        """A sparse value with each entry moved to `target` of its point."""
        assert value.format is not None
        format = result_formats.inherited(
            [result_formats.without_padding(value.format)], shape, self.holds
        )
        point = point_in(value.shape)
        element = value.at(point)
        output = ir.Output(ir.Tensor(name, value.dtype, shape, format), target(point))
        return self.emit(name, _axes(point, value.shape), element, output, support(element))

    def overwrite(
        self,
        whole: Value,
        target: IndexMap,
        part: Value,
        name: str = "assign",
        reducer: ir.Reducer | None = None,
        strides: Shape | None = None,
    ) -> Value:
        """The dense `whole`, with each element of `part` put, or folded in, at its `target`."""
        before: ir.Expr | ir.Tensor = whole.at(point_in(whole.shape))
        if not isinstance(before, ir.Const):
            before = whole.tensor or self.materialise(whole)
        point = point_in(part.shape)
        tensor = ir.Tensor(name, whole.dtype, whole.shape, strides=strides)
        output = ir.Output(tensor, target(point), before)
        return self.emit(name, _axes(point, part.shape), part.at(point), output, ir.TRUE, reducer)

    def materialise(self, value: Value) -> ir.Tensor:
        """A new tensor that holds `value`, in its own format."""
        self.store(value, value.format)
        return self.ops[-1].outs[0].tensor

    def _sparse(
        self,
        name: str,
        loops: tuple[ir.Axis, ...],
        element: ir.Expr,
        where: ir.Expr,
        operands: Sequence[ir.Format],
        reducer: ir.Reducer | None = None,
    ) -> Value:
        spatial = [loop for loop in loops if loop.kind == "spatial"]
        at, shape = tuple(loop.var for loop in spatial), tuple(loop.extent for loop in spatial)
        format = result_formats.inherited(operands, shape, self.holds)
        format = result_formats.holding(format, shape, at, where)
        # Padding would show as stored zeros to later ops, unless the operands have the same.
        sources = [tensor.format for tensor in ir.tensors_in(where) if tensor.format]
        padded_alike = all(result_formats.same_layout(format, source) for source in sources)
        exact = format if padded_alike else result_formats.without_padding(format)
        output = ir.Output(ir.Tensor(name, element.dtype, shape, exact), at)
        return replace(self.emit(name, loops, element, output, where, reducer), format=format)

    def emit(
        self,
        name: str,
        loops: tuple[ir.Axis, ...],
        element: ir.Expr,
        output: ir.Output,
        where: ir.Expr,
        reducer: ir.Reducer | None = None,
    ) -> Value:
        """Adds an op with one output."""
        if output.tensor.rank > limits.RANK.most:
            raise limits.RANK.error(f"the result of {name}", self.location())
        given = [part for part in ir.conjuncts(where) if isinstance(part, ir.Stored)]
        values = (ir.substitute(element, dict.fromkeys(given, ir.TRUE)),)
        self.ops.append(ir.Generic(name, loops, values, (output,), where, reducer, self.location()))
        return Value.of(output.tensor)


def _axes(point: Sequence[ir.Var], shape: Shape) -> tuple[ir.Axis, ...]:
    return tuple(map(ir.Axis, point, shape))


def _partition(
    point: Sequence[ir.Var], shape: Shape, reduced: Sequence[int]
) -> tuple[tuple[ir.Axis, ...], Indices, Shape]:
    """The loops of a reduction, then the indices and the shape of its output."""
    kept = [axis for axis in range(len(shape)) if axis not in reduced]
    loops = [ir.Axis(point[axis], shape[axis]) for axis in kept]
    loops += [ir.Axis(point[axis], shape[axis], "reduce") for axis in sorted(reduced)]
    return tuple(loops), tuple(point[axis] for axis in kept), tuple(shape[axis] for axis in kept)
