"""A block as it is being read: its axes, checked against their loops, and its declared regions."""

from dataclasses import dataclass, field, replace

from einloom import analysis, ir
from einloom.frontends.script.words import AxisBinding, Directive
from einloom.normalise.custom_folds import with_joint_fold
from einloom.writers.script.reads_and_writes import BufferRegion, mismatched_loop, touched


@dataclass
class BlockDraft:
    name: str
    loops: tuple[ir.For, ...]
    init: ir.Body = ()
    _block: ir.Block = field(default_factory=lambda: ir.Block("", (), (), ()))
    _partial: set[ir.Var] = field(default_factory=set)
    _declared: dict[str, tuple[list[BufferRegion], ir.Location]] = field(default_factory=dict)

    @property
    def axes(self) -> tuple[ir.Axis, ...]:
        return self._block.axes

    def bind(self, name: str, binding: AxisBinding) -> ir.Expr:
        """Adds an axis, and gives what its name stands for. An axis of the IR starts at 0."""
        domain = binding.domain or self._domain_of(binding)
        var, block = ir.Var(name), self._block
        self._block = replace(
            block,
            axes=(*block.axes, ir.Axis(var, domain.extent, binding.kind)),
            bindings=(*block.bindings, binding.value - domain.start),
        )
        self._partial.update([var] if binding.partial else [])
        return var + domain.start

    def _domain_of(self, binding: AxisBinding) -> ir.Range:
        loop = next((loop for loop in self.loops if loop.var is binding.value), None)
        if loop is None:
            raise ir.ParseError(f"remap takes loop variables, and {binding.value} is not one")
        start = loop.domain.start
        # An init runs where the reduce axes are 0, so those have to start with their loops.
        if binding.kind == "spatial" and analysis.bounds_in(self.loops).at_most(0, start):
            start = ir.as_index(0)
        return ir.Range(start, loop.domain.stop)

    def note(self, note: Directive, location: ir.Location) -> None:
        block = self._block
        if note.word == "where":
            self._block = replace(block, where=ir.all_of([block.where, note.content]))
        elif note.word == "block_attr":
            merged = dict(block.annotations + note.content)
            self._block = replace(block, annotations=tuple(sorted(merged.items())))
        else:
            self._declared.setdefault(note.word, ([], location))[0].extend(note.content)

    def finished(self, body: ir.Body) -> ir.Block:
        block = replace(self._block, name=self.name, init=self.init, body=body)
        block = replace(block, where=analysis.binder(block)(block.where))
        for axis, binding in zip(block.axes, block.bindings, strict=True):
            loop = mismatched_loop(axis, binding, block, self.loops)
            if loop is not None and axis.var not in self._partial:
                raise ir.ParseError(
                    f"axis {axis.var} has the extent {axis.extent}, but is bound to loop "
                    f"{loop.var}, whose extent is {loop.domain.stop}",
                    loop.location,
                )
        self._check_regions(block)
        return with_joint_fold(block)

    def _check_regions(self, block: ir.Block) -> None:
        bounds = analysis.bounds_in(self.loops).over(block.axes)
        written = [region.tensor for region in self._declared.get("writes", ([],))[0]]
        for word, region, certain in touched(block):
            if word not in self._declared or (word == "reads" and region.tensor in written):
                continue
            declared, location = self._declared[word]
            candidates = [each for each in declared if each.tensor is region.tensor]
            if all(certain and _sticks_out(region, each, bounds) for each in candidates):
                raise ir.ParseError(
                    f'block "{block.name}" {word} {_text(region)}, which T.{word} leaves out',
                    location,
                )


def _sticks_out(region: BufferRegion, outer: BufferRegion, bounds: analysis.Bounds) -> bool:
    """Whether it does at some point. The bound on a sum of plain variables is always reached."""
    pairs = zip(region.spans, outer.spans, strict=True)
    gaps = [gap for a, b in pairs for gap in (b.start - a.start, a.stop - b.stop)]
    plain = [gap for gap in gaps if all(isinstance(x, ir.Var) for x in analysis.atoms(gap))]
    return any((bounds.high(gap) or 0) > 0 for gap in plain)


def _text(region: BufferRegion) -> str:
    spans = [
        f"{span.start}" if ir.constant(span.extent) == 1 else f"{span.start}:{span.stop}"
        for span in region.spans
    ]
    return f"{region.tensor.name}[{', '.join(spans)}]"
