"""Runs a hosted function: the steps between its kernels. Those are compiled or interpreted."""

from collections.abc import Callable
from typing import Any

import numpy as np

from einloom import ir, storage
from einloom.calling.binding import with_signs
from einloom.ir.constant_folding import evaluate

Function = Callable[..., Any]
Values = dict[Any, Any]  # a scalar for each Var, and an array for each Tensor


class Hosted:
    def __init__(self, func: ir.Func, prepare: Callable[[ir.Func], Function]) -> None:
        self._func = func
        self._kernels = {id(kernel): prepare(kernel) for kernel in func.kernels}
        # A kernel that does nothing refuses the same arguments, in the same words, as any other.
        idle = func.at_stage(ir.Func, params=func.arguments, results=(), body=(), constants=())
        self._check = prepare(idle) if func.arguments else None

    def takes(self, args: tuple[Any, ...]) -> bool:
        """Whether they fit as they are, as a kernel's own entry would tell."""
        check = getattr(self._check, "kernel", None)
        return check is None or check(*args) is not NotImplemented

    def __call__(self, *args: Any) -> Any:
        func = self._func
        if self._check:
            self._check(*args)
        elif args:
            raise ir.ArgumentError(f"{func.name} takes 0 arguments, not {len(args)}", func.location)
        values: Values = {}
        for param, arg in zip(func.params, (*with_signs(func, args), *func.constants), strict=True):
            _bind(values, param, arg)
        self._run(func.loops, values)
        results = [values[each] if each.rank else values[each][()] for each in func.results]
        values.clear()  # `evaluate` leaves it in a cycle, which would keep every array alive
        return results[0] if len(results) == 1 else tuple(results) or None

    def _run(self, body: ir.Body, values: Values) -> bool:
        """Tells whether a Break ended the body."""
        return any(self._step(stmt, values) for stmt in body)

    def _step(self, stmt: ir.Stmt, values: Values) -> bool:
        match stmt:
            case ir.Nested(kernel):
                made = self._kernels[id(kernel)](*[values[param] for param in kernel.params])
                results = [made] if len(kernel.results) == 1 else made or ()
                for tensor, result in zip(kernel.results, results, strict=True):
                    values[tensor] = result if tensor.rank else np.array(result)
            case ir.Host(action, arguments, outputs):
                given = [
                    values[a] if isinstance(a, ir.Tensor) or a in values else evaluate(a, values)
                    for a in arguments
                ]
                try:
                    for output, result in zip(outputs, action(*given) or (), strict=True):
                        _bind(values, output, result)
                except ir.Error as error:
                    raise type(error)(error.message, error.location or stmt.location) from None
            case ir.Let(var, value):
                values[var] = evaluate(value, values)
            case ir.Check(condition, failure):
                if not evaluate(condition, values):
                    raise failure.exception()
            case ir.IfElse(condition, then, otherwise):
                return self._run(then if evaluate(condition, values) else otherwise, values)
            case ir.For(var, ir.Range(start, stop), body):
                for count in range(evaluate(start, values), evaluate(stop, values)):
                    values[var] = count
                    if self._run(body, values):
                        break
            case ir.While(condition, body):
                while evaluate(condition, values) and not self._run(body, values):
                    pass
        return isinstance(stmt, ir.Break)


def _bind(values: Values, named: ir.Tensor | ir.Var, given: Any) -> None:
    if isinstance(named, ir.Var):
        values[named] = named.dtype.numpy.type(given)
        return
    if named.format is None:
        given = given if isinstance(given, np.ndarray) else np.array(given, named.dtype.numpy)
    elif storage.view(given).format != named.format:
        given = storage.convert(given, named.format)
    values[named] = given
    for extent, size in zip(named.shape, given.shape, strict=True):
        if isinstance(extent, ir.Var):
            values[extent] = size
        elif (due := evaluate(extent, values)) != size:
            raise ir.ArgumentError(f"expected a size of {due}, but the shape is {given.shape}")
