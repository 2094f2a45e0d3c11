"""Operators that run other subgraphs."""

from collections.abc import Sequence
from dataclasses import replace

from einloom import ir
from einloom.frontends.tflite.node import Build, Node, NodeOperand, Subgraphs, require
from einloom.ops import control
from einloom.ops.values import ZERO, Value

_MOST_TRIPS = 512  # of a loop that is written out


def _truth(operands: Sequence[NodeOperand]) -> ir.Expr:
    is_flag = len(operands) == 1 and operands[0].dtype is ir.BOOL and {*operands[0].shape} <= {1}
    require(is_flag, "its condition must be one bool")
    (flag,) = operands
    if flag.data is not None:
        return ir.const(flag.data.item(), ir.BOOL)
    return flag.value.at((ZERO,) * flag.value.rank)


def _check_alike(ones: Sequence[NodeOperand], others: Sequence[NodeOperand], what: str) -> None:
    first, second = ([f"{x.dtype}{list(x.shape)}" for x in each] for each in (ones, others))
    fault = f"{what} must agree, as shapes can't depend on data"
    require(first == second, f"{fault}: ({', '.join(first)}) and ({', '.join(second)})")


def _if(node: Node) -> list[Value]:
    flag, *given = node.all_inputs()
    condition, sides = _truth([flag]), list[list[NodeOperand]]()

    def side(graph: int) -> list[Value]:
        sides.append(node.subgraphs.call(graph, given))
        _check_alike(sides[0], sides[-1], "the results of its branches")
        return [each.value for each in sides[-1]]

    then, otherwise = node.options.then_graph, node.options.else_graph
    if isinstance(condition, ir.Const):
        return side(then if condition.value else otherwise)
    return control.choose(node.builder, condition, lambda: side(then), lambda: side(otherwise))


def _while(node: Node) -> list[Value]:
    try:
        _rolled(node, node.subgraphs.scratch())
    except ir.ParseError:
        if (results := _unrolled(node)) is None:
            raise
        return results
    return _rolled(node, node.subgraphs)


def _rolled(node: Node, subgraphs: Subgraphs) -> list[Value]:
    starts = node.all_inputs()

    def operands(values: Sequence[Value]) -> list[NodeOperand]:
        return [replace(x, value=value, data=None) for x, value in zip(starts, values, strict=True)]

    def test(values: Sequence[Value]) -> tuple[ir.Expr, Sequence[Value]]:
        return _truth(subgraphs.call(node.options.condition_graph, operands(values))), values

    def step(values: Sequence[Value]) -> list[Value]:
        results = subgraphs.call(node.options.body_graph, operands(values))
        _check_alike(starts, results, "its body's inputs and results")
        return [each.value for each in results]

    return control.repeat_while(subgraphs.builder, [each.value for each in starts], test, step)


def _unrolled(node: Node) -> list[Value] | None:
    """Converters index a list by cutting it at the counter, so shapes change from trip to trip.

    Those are constants in each trip, if constants decide how many there are.
    """
    operands = node.all_inputs()
    for _ in range(_MOST_TRIPS + 1):
        goes_on = _truth(node.subgraphs.call(node.options.condition_graph, operands))
        if goes_on is not ir.TRUE:
            return [each.value for each in operands] if goes_on is ir.FALSE else None
        operands = node.subgraphs.call(node.options.body_graph, operands)
    raise ir.LimitError(f"its shapes change as it goes, and it has over {_MOST_TRIPS} trips")


OPERATORS: dict[str, Build] = {"IF": _if, "WHILE": _while}
