"""Whole functions and files as C.

A function takes its parameters, then memory for its results, and then any sizes and strides that
they leave open. It returns 0, the number of the check that failed, or -1 if memory ran out.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from einloom import analysis, ir
from einloom.analysis.terms import unfused
from einloom.calling.overlap import pointer_pairs
from einloom.calling.signature import Signature
from einloom.writers.c.exprs import FunctionScope, Precedence, Printer
from einloom.writers.c.spelling import Identifiers, indented, literal, type_name
from einloom.writers.c.stmts import allocate_once, is_on_heap, print_body

INCLUDES = [f"#include <{name}.h>" for name in ("math", "stdbool", "stdint", "stdlib", "string")]
_LISTED_PER_LINE = 8


def c_text(functions: Iterable[ir.Func]) -> str:
    """The functions are flat but for their operations, and so are their fallbacks."""
    definitions: dict[str, str] = {}
    names, texts = Identifiers(), []
    for func, name in [(func, names.function(func.name)) for func in functions]:
        fallback = None
        if func.fallback:
            fallback = names.function(f"{name}_as_written")
            original = Function(func.fallback.func, definitions, names, func.fallback)
            texts.append(original.text(fallback, None))
        texts.append(Function(func, definitions, names).text(name, fallback))
    return "\n".join([*INCLUDES, *definitions.values(), *texts, ""])


class Function:
    def __init__(
        self,
        func: ir.Func,
        definitions: dict[str, str],
        names: Identifiers,
        form_of: ir.Fallback | None = None,
    ) -> None:
        if func.fallback and func.fallback.may_fuse:  # `fma` could be a slow call
            func = replace(func, body=ir.map_exprs(func.loops, unfused))
        source = form_of or func.fallback
        self._null_flags = source.null_flags(func) if source else {}
        self._func, self._signature = func, Signature(func)
        self._late, self._written = self._signature.late_results, self._signature.written
        self._scope = FunctionScope(definitions, Identifiers(names), {ir.THREADS: "INT64_C(1)"})
        declared = func.fallback.func.params if func.fallback else func.params
        self._types = {p: own.dtype for p, own in zip(func.params, declared, strict=True)}
        self._is_fallback = form_of is not None
        if source:  # the arrays of C have no sizes
            lengths = [x.shape[0] for x in func.arguments if isinstance(x, ir.Tensor)]
            self._scope.unknown = ir.variables_in(*lengths)

    def text(self, name: str, fallback: str | None) -> str:
        func, scope = self._func, self._scope
        parameters, passed = self._parameters()
        heap, fixed = self._begin()
        if fallback is None:
            allocate_once(scope, fixed)
            for condition in self._conditions():
                holds = Printer(scope, condition)(condition, Precedence.UNARY)
                scope.fail_if(f"!{holds}", ir.Failure(ir.ArgumentError, f"{condition} must hold"))
        elif doubts := " ||\n      ".join(f"!{each}" for each in self._assumptions()):
            scope.lines += [f"if ({doubts})", f"  return {fallback}({passed});"]
        allocate_once(scope, [x for x in fixed if x not in scope.bound])
        lines = scope.lines + print_body(scope, self._with_lengths(func.loops))
        for result in self._late:
            lines += [
                f"*{self._outs[result]} = {scope.bound[result]};",
                f"{scope.bound[result]} = NULL;",
            ]
        body = indented([*lines, "return 0;"])
        if heap or scope.failures:
            freed = [f"free({scope.bound[tensor]});" for tensor in heap]
            ending = ["done:", *indented([*freed, "return status;"])]
            body = [*indented(["int status = 0;", *lines]), *ending]
        notes = [f"/* Returns {n} if: {_as_comment(f)} */" for n, f in enumerate(scope.failures, 1)]
        storage = "static " * self._is_fallback
        header = f"{storage}int {name}({', '.join(parameters) or 'void'}) {{"
        return "\n".join(["", *notes, header, *body, "}"])

    def in_place(self, arguments: Sequence[str], pointers: Sequence[str]) -> list[str]:
        """An `if` on these expressions for its arguments, as far as the `else` for other cases."""
        func, scope = self._func, self._scope
        assert func.fallback is not None
        scope.aborts, widened = True, []
        for at, (item, text) in enumerate(zip(func.arguments, arguments, strict=True)):
            type = type_name(item.dtype)
            is_typed = not (at in func.fallback.nested or func.fallback.interface)
            if isinstance(item, ir.Var) and item.dtype is not self._types[item] and not pointers:
                scope.bound[item] = scope.names.fresh(f"{item.name}64")
                widened.append(f"{scope.bound[item]} = {text}")
            elif isinstance(item, ir.Var):
                scope.bound[item] = f"({type})" * (item.dtype is not self._types[item]) + text
            elif item.dtype.is_inexact and is_typed:
                scope.bound[item] = text
            else:
                scope.bound[item] = f"(({'const ' * (item not in self._written)}{type} *){text})"
        scope.lines += [f"const int64_t {', '.join(widened)};"] * bool(widened)
        for flag, pointer in self._null_flags.items():
            scope.bound[flag] = f"!{scope.bound[pointer]}"
        tests = [*pointers, *self._assumptions()] or ["1"]
        with scope.nested() as lines:
            heap, fixed = self._begin()
            allocate_once(scope, fixed)
        lines += [*print_body(scope, func.loops), *(f"free({scope.bound[x]});" for x in heap)]
        header = " &&\n    ".join(tests)
        return [*scope.lines, *f"if ({header}) {{".split("\n"), *indented(lines), "} else"]

    def _begin(self) -> tuple[list[ir.Tensor], list[ir.Tensor]]:
        """Declares what is there from the start. Gives the heap's arrays, and the fixed ones."""
        func, scope = self._func, self._scope
        heap = [
            stmt.tensor
            for stmt in ir.statements(func.loops)
            if isinstance(stmt, ir.Alloc) and (is_on_heap(stmt.tensor) or stmt.tensor in self._late)
        ]
        for item, data in zip(func.params[len(func.arguments) :], func.constants, strict=True):
            if isinstance(item, ir.Tensor):
                self._embed(item, np.asarray(data))
            elif isinstance(data, np.ndarray):
                self._embed(cell := ir.Tensor(f"{item.name}_at", ir.dtype(data.dtype), ()), data)
                declared = f"{type_name(item.dtype)} {scope.declare(item)}"
                scope.lines.append(f"const {declared} = *{scope.bound[cell]};")
            elif item not in scope.bound:
                pointer = scope.bound[self._null_flags[item]]
                scope.lines.append(f"bool {scope.declare(item)} = !{pointer};")
        late = [x for x in heap if x in self._late or ir.constant(ir.product(x.shape)) is None]
        scope.lines += [f"{type_name(x.dtype)} *{scope.declare(x)} = NULL;" for x in late]
        return heap, [x for x in heap if x not in late]

    def _parameters(self) -> tuple[list[str], str]:
        """Their declarations, and their names as the arguments of a call."""
        func, scope = self._func, self._scope
        types = self._types
        open_sizes = [
            var for var in self._signature.variables if var not in (*func.params, *scope.unknown)
        ]
        self._outs: dict[ir.Tensor, str] = {}
        self._lengths: dict[ir.Tensor, ir.Tensor] = {}
        parameters, passed = [], []
        for item in (*func.arguments, *func.results, *open_sizes):
            type = type_name(types.get(item, item.dtype))
            if isinstance(item, ir.Tensor) and item in self._late:
                self._outs[item] = scope.names.fresh(f"{item.name}_out")
                self._lengths[item] = ir.Tensor(f"{item.name}_length", ir.INDEX, ())
                length = scope.declare(self._lengths[item])
                parameters.append(f"{type} **{self._outs[item]}, int64_t *{length}")
                continue
            widened = types.get(item, item.dtype) is not item.dtype
            name = scope.names.fresh(f"{item.name}_given") if widened else scope.declare(item)
            passed.append(name)
            if isinstance(item, ir.Tensor) or item.dtype.kind == "complex":
                parameters.append(f"{'const ' * (item not in self._written)}{type} *{name}")
                continue
            parameters.append(f"{type} {name}")
            if widened:
                scope.lines.append(f"int64_t {scope.declare(item)} = {name};")
        return parameters, ", ".join(passed)

    def _with_lengths(self, body: ir.Body) -> ir.Body:
        def rule(stmt: ir.Stmt) -> ir.Body:
            if isinstance(stmt, ir.Alloc) and stmt.tensor in self._lengths:
                return ir.Store(self._lengths[stmt.tensor][()], ir.product(stmt.tensor.shape)), stmt
            return (stmt,)

        return ir.transform(body, rule)

    def _embed(self, tensor: ir.Tensor, data: np.ndarray) -> None:
        type = tensor.dtype.real
        parts = np.ascontiguousarray(data, tensor.dtype.numpy).reshape(-1).view(type.numpy)
        items = [literal(ir.Const(part, type)) for part in parts.tolist()] or ["0"]
        starts = range(0, len(items), _LISTED_PER_LINE)
        rows = [", ".join(items[start : start + _LISTED_PER_LINE]) + "," for start in starts]
        scope, element = self._scope, type_name(type)
        name, values = scope.declare(tensor), ["[] = {", *indented(rows), "};"]
        if not any(data is self._func.constants[place] for place in self._func.state):
            scope.lines += [f"static const {element} {name}{values[0]}", *values[1:]]
            return
        key = (
            f"variable {data.ctypes.data}"  # the file's functions share it, perhaps as other types
        )
        position = [*scope.definitions, key].index(key)
        shared = f"einloom_variable_{position}"
        head = f"static union {{ {element} items[{len(items)}]; int64_t word; }} {shared} = {{{{"
        scope.definitions[key] = "\n".join(
            [head, *indented(rows if any(parts.tobytes()) else ["0"]), "}};"]
        )
        scope.lines.append(f"{element} *{name} = ({element} *)&{shared};")

    def _conditions(self) -> list[ir.Expr]:
        """What the arguments must meet, as far as C can tell."""
        conditions = list(self._func.requires)
        for var in self._signature.variables:
            type = self._types.get(var, var.dtype)
            if var.low is not None and var.low > type.limits[0]:
                conditions.append(ir.prim("le", ir.const(var.low, var.dtype), var))
            if var.high is not None and var.high < type.limits[1]:
                conditions.append(ir.prim("le", var, ir.const(var.high, var.dtype)))
        return [each for each in conditions if each.variables.isdisjoint(self._scope.unknown)]

    def _assumptions(self) -> list[str]:
        """Unless they all hold, a C function runs as it was written."""
        func, scope, text = self._func, self._scope, Printer(self._scope)
        tests = [text(condition, Precedence.UNARY) for condition in self._conditions()]
        reads_ahead = ir.contains(func.loops, ir.Let)
        reorders = isinstance(func, ir.ScheduledFunc | ir.MatchedFunc) or reads_ahead
        for pair in pointer_pairs(self._signature) if reorders else ():
            counts = {x: count for x in pair if (count := analysis.elements_needed(func, x))}
            if len(counts) < 2:
                return ["false"]
            spans = [f"{scope.bound[x]}, {text(n * x.dtype.size)}" for x, n in counts.items()]
            tests.append(f"{scope.helper('apart')}({', '.join(spans)})")
        return tests


def _as_comment(failure: ir.Failure) -> str:
    place = f" ({failure.location})" if failure.location else ""
    return " ".join(f"{failure.message}{place}".split()).replace("*/", "* /").replace("/*", "/ *")
