"""Layers that keep a state: the loop through time, and one step of an LSTM, a GRU or an SVDF.

A step is given its input and the hidden state, each already through its weights, as `driven` and
`fed_back`. The gates lie side by side along their last axis.
"""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from einloom import ir
from einloom.ir import Expr, prim
from einloom.ir.formula import Formula, call, formula
from einloom.ops import arranging, control, layers
from einloom.ops.builder import Builder
from einloom.ops.fixed_point import plus
from einloom.ops.formulas.activations import clip
from einloom.ops.formulas.special import expit
from einloom.ops.programs import ProgramBuilder
from einloom.ops.values import ONE, Value, with_item

INPUT, FORGET, CELL, OUTPUT = range(4)
_TANH = partial(prim, "tanh")


def through_time(
    builder: ProgramBuilder,
    driven: Value,
    starts: Sequence[Value],
    step: Callable[..., Sequence[Value]],
    *,
    axis: int = 0,
    reverse: bool = False,
) -> list[Value]:
    """Each step's hidden state, and then the last states.

    Time is an axis of `driven`, and one of size 1 in each state. `step` takes a slice of `driven`
    and the states, of which the hidden one is first, and gives the next states.
    """
    count = driven.shape[axis]
    if count is ONE:
        states = step(driven, *starts)
        return [states[0], *states]
    trip = ir.Var("trip", low=0)
    time = count - 1 - trip if reverse else trip

    def advance(carried: Sequence[Value]) -> list[Value]:
        outputs, *before = carried
        states = step(arranging.strided(driven, axis, time, 1, ONE), *before)
        return [
            builder.overwrite(outputs, lambda at: with_item(at, axis, time), states[0]),
            *states,
        ]

    outputs = Value.zeros(starts[0].dtype, with_item(starts[0].shape, axis, count))
    return control.repeat(builder, trip, ir.Range.below(count), [outputs, *starts], advance)


def _gates(joined: Value, state: Value, count: int) -> list[Value]:
    width = state.shape[-1]
    return [arranging.strided(joined, joined.rank - 1, width * n, 1, width) for n in range(count)]


def gru_step(builder: Builder, driven: Value, fed_back: Value, hidden: Value) -> Value:
    def update(hidden: Expr, *gates: Expr) -> Expr:
        reset, keep = (expit(prim("add", gates[n], gates[n + 3])) for n in range(2))
        new = prim("tanh", prim("add", gates[2], prim("mul", gates[5], reset)))
        return prim("add", prim("mul", prim("sub", hidden, new), keep), new)

    gates = *_gates(driven, hidden, 3), *_gates(fed_back, hidden, 3)
    return builder.elementwise("gru", update, [hidden, *gates])


@dataclass(frozen=True)
class Gate:
    peephole: Value | None = None
    norm: tuple[Value, Value] | None = None  # its weights and its bias
    # For integers: what brings the peephole's product to the gate's scale, and the weights' scale.
    peephole_factor: float = 1
    norm_scale: float = 1


@dataclass(frozen=True)
class LstmCell:
    builder: ProgramBuilder
    gates: Mapping[int, Gate]  # in their order. With no INPUT, what is forgotten makes room
    activation: Formula = _TANH
    limit: float = 0  # that the cell is clipped to, if it is above zero

    def step(self, driven: Value, fed_back: Value, cell: Value) -> tuple[Value, Value]:
        """The output, which has yet to be projected, and the next cell."""
        sums = _gates(self._map(self._sum, fed_back, driven), cell, len(self.gates))
        own = dict(zip(self.gates, sums, strict=True))
        opened = {kind: self._opened(kind, own[kind], cell) for kind in own if kind != OUTPUT}
        cell = self._updated(cell, opened[FORGET], opened[CELL], opened.get(INPUT))
        return self._output(cell, self._opened(OUTPUT, own[OUTPUT], cell)), cell

    def _map(self, rule: Formula, *operands: Value) -> Value:
        return self.builder.elementwise("lstm", rule, operands)

    def _sum(self, a: Expr, b: Expr) -> Expr:
        return prim("add", a, b)

    def _opened(self, kind: int, x: Value, cell: Value) -> Value:
        gate = self.gates[kind]
        if gate.peephole:
            x = self._map(formula(lambda x, c, w: x + c * w), x, cell, gate.peephole)
        if gate.norm:
            normal = formula(lambda x, m, v, w, b: (x - m) * (1 / call("sqrt", v + 1e-8)) * w + b)
            x = self._map(normal, x, *layers.moments(self.builder, x, [x.rank - 1]), *gate.norm)
        return x.mapped(self.activation if kind == CELL else expit)

    def _updated(self, cell: Value, forget: Value, new: Value, entering: Value | None) -> Value:
        entering = entering or forget.mapped(formula(lambda f: 1 - f))
        total = self._map(formula(lambda c, f, g, i: f * c + i * g), cell, forget, new, entering)
        return within(self.builder, total, self.limit)

    def _output(self, cell: Value, leaving: Value) -> Value:
        return self._map(lambda o, c: prim("mul", o, self.activation(c)), leaving, cell)


def within(builder: Builder, x: Value, limit: float) -> Value:
    """Clipped on both sides, if the limit is above zero."""
    return builder.elementwise("clip", lambda a: clip(a, -limit, limit), [x]) if limit > 0 else x


def svdf_step(
    builder: Builder, state: Value, latest: Value, taps: Value, units: Expr, zero: int = 0
) -> tuple[Value, Value]:
    """Each unit's sum over its filters in time, and the next state.

    The state is (batch, filters, memory), and `zero` is its zero point. The `latest` answers of the
    filters in space go on its end.
    """
    batch, filters, memory = state.shape
    kept = arranging.strided(state, 2, ONE, 1, memory - 1)
    joined = arranging.piecewise(
        [kept, arranging.reshaped(builder, latest, (batch, filters, ONE))], 2
    )
    window = builder.store(joined, None, "shift")
    shape = (batch, units, filters * memory // units)
    centred = window.cast(taps.dtype).mapped(lambda each: plus(each, -zero))
    operands = [
        (arranging.reshaped(builder, centred, shape), "but"),
        (arranging.reshaped(builder, taps, shape[1:]), "ut"),
    ]
    sizes = dict[Hashable, Expr](zip("but", shape, strict=True))
    return builder.contract("svdf", operands, "bu", sizes, sparse=False), window
