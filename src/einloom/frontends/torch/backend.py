"""What `torch.compile` calls. AOTAutograd turns its graph into pure ATen graphs for `partition`."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from functools import partial
from typing import Any, NoReturn

import torch
from torch import fx
from torch._functorch._aot_autograd.descriptors import InputMutationAOTOutput, PlainAOTInput
from torch._functorch.aot_autograd import aot_module_simplified
from torch._guards import CompileContext
from torch.autograd import forward_ad

from einloom import ir
from einloom.frontends.torch import effects, gains, pruning
from einloom.frontends.torch.decompositions import decompositions
from einloom.frontends.torch.losses import EagerMargins
from einloom.frontends.torch.nodes import example, is_write, location_of, target_of, tensors_of
from einloom.frontends.torch.ops.recurrent import keep_layers_whole
from einloom.frontends.torch.partition import partitioned
from einloom.frontends.torch.resizing import EagerResizing
from einloom.storage.torch_arrays import has_tangent, is_tensor

Compiled = Callable[..., Any]

_OPTIONS = ("strict", "freeze")


class _Detour:
    """A graph as it was written, for the calls that are too slight to gain from a kernel."""

    def __init__(self, module: fx.GraphModule | None) -> None:
        self._gain: gains.Gain | None = None
        self.is_always_quicker = False
        self._is_open = module is not None
        if module is not None:
            self.forward = fx.GraphModule(module, deepcopy(module.graph)).forward

    def watching(self, compile: Callable[..., Compiled], *, is_training: bool) -> Any:
        """The same compiler, but that it notes what its graph would gain."""

        def noting(module: fx.GraphModule, inputs: Any) -> Compiled:
            # A failed call is made again, so it mustn't have changed anything.
            has_effects = _written(module) or any(map(_is_custom, module.graph.nodes))
            if self._is_open and not has_effects:
                self._gain = gains.gain_of(module.graph, is_training=is_training)
                self.is_always_quicker = not (self._gain.per_element or self._gain.pays(()))
            return compile(module, inputs)

        return noting

    def is_quicker(self, args: Sequence[Any]) -> bool:
        return self._gain is not None and not self._gain.pays(args)


class DynamoBackend:
    """Dynamo wraps what a backend raises in an error of its own, so ours wait for the call."""

    __name__ = "einloom"

    def __init__(self) -> None:
        self._warned: set[tuple[int | None, str]] = set()

    def reset(self) -> None:
        """`torch.compiler.reset` calls this."""
        self._warned.clear()

    def __call__(
        self,
        module: fx.GraphModule,
        inputs: Sequence[Any],
        *,
        options: Mapping[str, Any] | None = None,
        mode: str | None = None,
    ) -> Compiled:
        try:
            strict, freeze = _settings(options or {}, mode)
            _check_devices(module)
        except ir.Error as error:
            return partial(_fail, error.with_traceback(None))
        is_free = not (strict or freeze) and gains.may_be_slight(module.graph)
        detour = _Detour(module if is_free else None)
        _follow_eager_mode(module)
        effects.order_tied_updates(module)
        count = effects.keep_unused_draws(module)
        keep_layers_whole(module)
        compile_id = CompileContext.current_compile_id()
        lacking = _refuse if strict else partial(self._warn, compile_id and compile_id.frame_id)
        # Weights that are being trained change at each step, so nothing is gained by packing them.
        training: Any = partial(_untraced, partial(_compiled, lacking, {}, False))
        inference: Any = partial(_compiled, lacking, _weight_places(module, inputs), freeze)
        compiled: Compiled = aot_module_simplified(
            module,
            inputs,
            detour.watching(training, is_training=True),
            training,
            decompositions=decompositions(),
            keep_inference_input_mutations=True,
            inference_compiler=detour.watching(inference, is_training=False),
        )

        def run(*args: Any) -> Any:
            # Dynamo has no guard on tangents, and AOTAutograd's graphs would drop them.
            if forward_ad._current_level >= 0 and any(map(has_tangent, filter(is_tensor, args))):
                lacking("a call with forward-mode gradients", module.graph.output_node())
                return module(*args)[:count]
            if detour.is_always_quicker or detour.is_quicker(args):
                try:
                    return detour.forward(*args)
                except Exception:
                    pass  # the kernel then words the error
            return compiled(*args)[:count]

        return run

    def _warn(self, frame: int | None, what: str, node: fx.Node) -> None:
        """Once for each function, however often it is compiled again."""
        if (frame, what) not in self._warned:
            self._warned.add((frame, what))
            place = f" ({location})" if (location := location_of(node)) else ""
            warnings.warn(f"einloom can't compile {what}, so PyTorch runs it{place}", stacklevel=1)


def _refuse(what: str, node: fx.Node) -> NoReturn:
    advice = 'without options={"strict": True}, PyTorch would run it'
    raise ir.TraceError(f"einloom can't compile {what}\n  {advice}", location_of(node))


def _fail(error: ir.Error, *args: Any) -> NoReturn:
    raise type(error)(error.message, error.location)


def _settings(options: Mapping[str, Any], mode: str | None) -> list[bool]:
    if mode is not None:
        raise ir.ArgumentError(f"the einloom backend has no modes; leave out mode={mode!r}")
    for name, value in options.items():
        if name not in _OPTIONS:
            known = " and ".join(map(repr, _OPTIONS))
            raise ir.ArgumentError(f"the einloom backend has no option {name!r}, only {known}")
        if not isinstance(value, bool):
            raise ir.ArgumentError(f"the option {name!r} must be True or False, not {value!r}")
    return [options.get(name, False) for name in _OPTIONS]


def _check_devices(module: fx.GraphModule) -> None:
    for node in module.graph.nodes:
        for tensor in tensors_of(node.meta.get("example_value")):
            if tensor.device.type not in ("cpu", "cuda"):
                raise ir.ArgumentError(
                    f"einloom needs a CPU or CUDA, not a tensor on the device '{tensor.device}'\n"
                    "  move the model and its inputs with .to('cpu')",
                    location_of(node),
                )


def _weight_places(module: fx.GraphModule, inputs: Sequence[Any]) -> dict[int, bool]:
    """Which inputs are parameters and buffers, and whether each is mostly zeros."""
    return {
        place: pruning.is_pruned(inputs[place])
        for place, node in enumerate(module.graph.find_nodes(op="placeholder"))
        if node.meta.get("tensor_dict", {}).get("_dynamo_static_input_type")
    }


def _is_custom(node: fx.Node) -> bool:
    return getattr(node.target, "namespace", "aten") not in ("aten", "prims", "einloom")


def _written(module: fx.GraphModule) -> list[Any]:
    """The inputs that the graph changes, or that AOTAutograd does after it."""
    outputs = module.graph.output_node().meta.get("desc", ())
    inside = [target_of(node).meta.get("desc") for node in module.graph.nodes if is_write(node)]
    return inside + [out.mutated_input for out in outputs if type(out) is InputMutationAOTOutput]


def _compiled(
    lacking: Callable[[str, fx.Node], None],
    places: Mapping[int, bool],
    freeze: bool,
    module: fx.GraphModule,
    _: Any,
) -> Compiled:
    steady = {PlainAOTInput(place) for place in places}.difference(_written(module))
    weights = {node for node in module.graph.nodes if _is_weight(module, node, steady)}
    pruned = {
        node for node in weights if node.op == "placeholder" and places[node.meta["desc"].idx]
    }
    try:
        run: Compiled = partitioned(module, weights, pruned, freeze, lacking).forward
    except ir.Error as error:
        run = partial(_fail, type(error)(error.message, error.location))

    def boxed(args: list[Any]) -> Any:
        return run(*args)

    vars(boxed)["_boxed_call"] = True
    return boxed


def _follow_eager_mode(module: fx.GraphModule) -> None:
    """Puts each call that tracing would write out otherwise under a mode that corrects it."""

    def under(mode: Callable[[], Any], function: Callable[..., Any]) -> Callable[..., Any]:
        def as_eager(*args: Any, **kwargs: Any) -> Any:
            with mode():
                return function(*args, **kwargs)

        return as_eager

    for part in module.modules():
        for node in part.graph.nodes if isinstance(part, fx.GraphModule) else ():
            for mode in (EagerResizing, EagerMargins):
                if mode.names.fullmatch(getattr(node.target, "__name__", "")):
                    node.target = under(mode, node.target)
                    part.recompile()


def _untraced(compile: Callable[..., Compiled], *args: Any) -> Any:
    """A backward pass may start inside a compiled function, where Dynamo would trace einloom."""
    return torch.compiler.disable(torch.compiler.disable(compile)(*args))


def _is_weight(module: fx.GraphModule, node: fx.Node, steady: set[PlainAOTInput]) -> bool:
    """A lazy conjugate or negative is read by way of a copy, which would hide its changes."""
    if node.op == "get_attr":
        given = getattr(module, str(node.target), None)
    else:
        given = (
            example(node) if node.op == "placeholder" and node.meta.get("desc") in steady else None
        )
    return isinstance(given, torch.Tensor) and not (given.is_conj() or given.is_neg())


backend = DynamoBackend()
