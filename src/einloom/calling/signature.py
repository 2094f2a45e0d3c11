"""What a call of a function passes, which of that it writes, and what may share memory."""

from functools import cached_property

from einloom import ir

Item = ir.Tensor | ir.Var

# A kernel's status is 0 for success, k for its k-th failure, or this.
OUT_OF_MEMORY = -1


class Signature:
    """Of a function at any stage. Each part waits to be asked for, as some need the whole body."""

    def __init__(self, func: ir.Func) -> None:
        self.func = func
        self.items: tuple[Item, ...] = (*func.params, *func.results)

    @cached_property
    def written(self) -> frozenset[Item]:
        """The results, and the parameters that a call may change. Any other is only read."""
        func, stores = self.func, _stores(self.func)
        written: set[Item] = {*func.results, *[each for each in func.params if each in stores]}
        if func.fallback:
            as_written = Signature(func.fallback.func).updated_positions
            written.update(func.params[at] for at in as_written if at < len(func.arguments))
        return frozenset(written)

    @cached_property
    def updated_positions(self) -> list[int]:
        """Of the written ones among the parameters that a caller gives."""
        return [at for at, param in enumerate(self.func.arguments) if param in self.written]

    @cached_property
    def exclusive(self) -> frozenset[Item]:
        """Those that the code takes to share no memory with another, so a call must see to it."""
        return self.written - {self.items[at] for at in self.func.may_overlap}

    @property
    def restricted(self) -> frozenset[int]:
        """The positions for which sharing written memory is an error, and no reason to copy."""
        if self.func.fallback:
            return self.func.fallback.restricted
        return frozenset(range(len(self.items)) if self.func.noalias else ())

    @cached_property
    def late_results(self) -> list[ir.Tensor]:
        """Those whose size only the body can work out, and which it allocates."""
        body = self.func.body
        allocated = () if isinstance(body, ir.Region) else ir.allocated_tensors(body)
        return [result for result in self.func.results if result in allocated]

    @cached_property
    def arrays(self) -> list[ir.Tensor]:
        """The tensors whose memory is there before the body runs."""
        return [x for x in self.items if isinstance(x, ir.Tensor) and x not in self.late_results]

    @cached_property
    def variables(self) -> list[ir.Var]:
        """Each scalar parameter, and then each size or stride that one of the arrays binds."""
        layouts = [entry for x in self.arrays for entry in (*x.shape, *(x.strides or ()))]
        return [x for x in dict.fromkeys([*self.func.params, *layouts]) if isinstance(x, ir.Var)]

    @property
    def kernel_arguments(self) -> list[Item]:
        return [*self.arrays, *self.variables]


def _stores(func: ir.Func) -> set[ir.Tensor]:
    """The tensors that the body writes, by their own names or through views."""
    if isinstance(func.body, ir.Region):
        return {param for param, _ in func.body.updates}
    stores = set(ir.written_tensors(func.body))
    for stmt in reversed(list(ir.statements(func.body))):
        if isinstance(stmt, ir.Nested):
            stores |= _stores(stmt.func)
        elif isinstance(stmt, ir.View) and stmt.tensor in stores:
            stores.add(stmt.base)
    return stores
