"""Keeps the effects of Dynamo's graph that AOTAutograd would lose."""

import re
from collections.abc import Callable
from typing import Any

import torch
from torch import fx
from torch.multiprocessing.reductions import StorageWeakRef

from einloom.frontends.torch.nodes import tensors_of

_MAY_DRAW = re.compile(
    r"rand|dropout|bernoulli|normal_?$|multinomial|uniform|poisson|binomial|gumbel|rrelu|sample_"
    r"|standard_gamma|fractional|attention|(exponential|cauchy|geometric)_"
)
_CHANGES_EACH = re.compile(r"_foreach_\w+_")


def keep_unused_draws(module: fx.GraphModule) -> int:
    """Each moves the generator on, so it becomes an output. Gives the number of the others."""
    output = module.graph.output_node()
    results, used = output.args[0], {output}
    assert isinstance(results, tuple | list)
    unused: list[fx.Node] = []
    for node in reversed(module.graph.nodes):
        if node not in used and node.op.startswith("call") and _MAY_DRAW.search(_name(node)):
            unused += [node] * isinstance(node.meta.get("example_value"), torch.Tensor)
        if node in used or node in unused:
            used.update(node.all_input_nodes)
    if unused:
        with module.graph.inserting_before(output):
            output.args = ((*results, *[module.graph.call_method("detach", (x,)) for x in unused]),)
        module.recompile()
    return len(results)


def order_tied_updates(module: fx.GraphModule) -> None:
    """A `_foreach` operation changes a tensor twice if it is listed twice, as tied weights are."""
    for node in module.graph.nodes:
        if _CHANGES_EACH.fullmatch(_name(node)) and node.args and _has_tied_operands(node):
            node.target = _one_by_one(node.target)
            module.recompile()


def _name(node: fx.Node) -> str:
    return str(getattr(node.target, "__name__", node.target))


def _has_tied_operands(node: fx.Node) -> bool:
    """Whether one place in the lists changes memory that another uses."""
    lists = [[*map(_memory, each)] for each in node.args if isinstance(each, tuple | list)]
    places: dict[object, set[int]] = {}
    for each in lists:
        for place, memory in enumerate(each):
            places.setdefault(memory, set()).add(place)
    return any(memory and len(places[memory]) > 1 for memory in (lists or [[]])[0])


def _memory(operand: object) -> StorageWeakRef | None:
    example = operand.meta.get("example_value") if isinstance(operand, fx.Node) else None
    dense = [each for each in tensors_of(example) if each.layout is torch.strided]
    return StorageWeakRef(dense[0].untyped_storage()) if dense else None


def _one_by_one(function: Callable[..., Any]) -> Callable[..., Any]:
    def part(operand: Any, place: int) -> Any:
        is_listed = isinstance(operand, tuple | list) or getattr(operand, "ndim", 0) == 1
        return operand[place : place + 1] if is_listed else operand

    def in_turn(*args: Any, **kwargs: Any) -> Any:
        for n in range(len(args[0])):
            function(*[part(x, n) for x in args], **{k: part(x, n) for k, x in kwargs.items()})
        return args[0]

    return in_turn
