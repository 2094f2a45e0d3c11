"""Functions as script text that parses back to equal functions."""

from dataclasses import replace
from itertools import groupby, zip_longest

from einloom import ir
from einloom.ir.notation import Lines, indented
from einloom.normalise import folds
from einloom.normalise.init_hoisting import can_hoist_init
from einloom.normalise.unstored import LITERAL, with_zeros_stated
from einloom.plan import as_loops
from einloom.writers.script.reads_and_writes import BufferRegion, mismatched_loop, touched
from einloom.writers.script.spelling import Speller, failure_text, identifier, literal
from einloom.writers.script.vocabulary import LOOP_WORDS, NAME, STRICT_FP, VERSION, VERSION_LINE


def script_text(source: ir.Module | ir.Func) -> str:
    if isinstance(source, ir.Func):
        lines = list(_function(source, identifier(source.name)))
    else:
        names, lines = _Script(), []
        for name, func in source.items():
            lines += ["", *_function(replace(func, name=name), names.declare(name, name))]
        lines = ["@tvm.script.ir_module", "class Module:", *indented(lines[1:])]
    return "\n".join([VERSION_LINE.format(VERSION), *lines, ""])


def _function(func: ir.Func, name: str) -> Lines:
    func = ir.without_calls(as_loops(func), implemented=True)
    spell, params, matches = _Script(), [], []
    for param in func.params:
        spell.declare(param, param.name)
    tensors = [each for each in (*func.params, *func.results) if isinstance(each, ir.Tensor)]
    sizes = [x for t in tensors for x in (*t.shape, *(t.strides or ())) if isinstance(x, ir.Var)]
    for var in sizes:
        if var not in spell.names:
            matches.append(f"{spell.declare(var, var.name)} = T.int64({_limits(var, 0)})")
    for param in func.params:
        if isinstance(param, ir.Var):
            bounded = (param.low, param.high, param.hint) != (None, None, None)
            type = f"T.{param.dtype}" + (f"({_limits(param, 0)})" if bounded else "")
            params.append(f"{spell.name(param)}: {type}")
        elif any(entry.variables for entry in (*param.shape, *param.steps)):
            handle = spell.declare(object(), f"{param.name.lower()}_handle")
            params.append(f"{handle}: T.handle")
            matches.append(f"{spell.name(param)} = T.match_buffer({handle}, {_type(param, spell)})")
        else:
            params.append(f"{spell.name(param)}: T.Buffer({_type(param, spell)})")
    attributes = func.stated_attributes
    attributes |= {STRICT_FP: True} if func.strict_fp else {}
    attributes |= {LITERAL: True} if with_zeros_stated(func) != func else {}
    attributes |= {NAME: func.name} if name != func.name else {}
    head = [f"T.func_attr({literal(attributes)})"] if attributes else []
    head += matches + [f"T.requires({need})" for need in spell.each(func.requires, share=False)]
    body = list(spell.body(_with_results_allocated(func)))
    tail = [f"return {', '.join(map(spell.name, func.results))}"] if func.results else []
    yield from ["@T.prim_func", f"def {name}({', '.join(params)}):", *indented(head + body + tail)]


def _limits(var: ir.Var, usual_low: int) -> str:
    given = {"low": (var.low, usual_low), "high": (var.high, None), "hint": (var.hint, None)}
    return ", ".join(f"{key}={value}" for key, (value, usual) in given.items() if value != usual)


def _with_results_allocated(func: ir.Func) -> ir.Body:
    """Each result is declared at the start, or else just after the buffer whose pattern it has."""
    body = list(func.loops)
    for result in sorted(func.results, key=lambda result: result.pattern in func.results):
        made = [s.tensor if isinstance(s, ir.Alloc) else None for s in body]
        after = [n for n, tensor in enumerate(made, 1) if tensor and tensor is result.pattern]
        body.insert(max(after, default=0), ir.Alloc(result))
    return tuple(body)


def _type(tensor: ir.Tensor, spell: Speller) -> str:
    shape = spell.each(tensor.shape, share=False)
    parts = [f"({', '.join(shape)}{',' * (tensor.rank == 1)})", f'"{tensor.dtype}"']
    if format := tensor.format:
        usual = format.name not in (None, "dense") and format.block is None
        usual &= (format.pos_bits, format.crd_bits) == (32, 32)
        spelled = literal(format.name) if usual else f"T.{format}".replace("'", '"')
        parts.append(f"format={spelled}")
    if tensor.strides:
        parts.append(f"strides=[{', '.join(spell.each(tensor.strides, share=False))}]")
    if tensor.pattern:
        parts.append(f"pattern={spell.name(tensor.pattern)}")
    if tensor.scope != "global":
        parts.append(f"scope={literal(tensor.scope)}")
    for option in ("alignments", "axis_separators", "level_sizes"):
        parts += [f"{option}={literal(given)}"] if (given := getattr(tensor, option)) else []
    return ", ".join(parts)


class _Script(Speller):
    def condition(self, condition: ir.Expr) -> str:
        """A bare True or False would be Python's, and choose a branch as the script is read."""
        return f"T.bool({self(condition)})" if isinstance(condition, ir.Const) else self(condition)

    def statement(self, stmt: ir.Stmt) -> Lines:
        match stmt:
            case ir.For():
                yield from _loops(stmt, self)
            case ir.Reduce():
                yield _fold(stmt, self)
            case ir.Alloc(tensor):
                text = _type(tensor, self)
                yield f"{self.declare(tensor, tensor.name)} = T.alloc_buffer({text})"
            case ir.Let(var, value):
                text = self(value)
                yield f"{self.declare(var, var.name)}: T.{var.dtype} = {text}"
            case ir.Check(condition, failure) if failure.error is not ir.Error:
                yield f"T.check({self(condition)}, {failure_text(failure, ir.Error)})"
            case ir.Invoke():
                yield _call(stmt, self)
            case _:
                yield from super().statement(stmt)

    def block(self, block: ir.Block) -> Lines:
        yield from self.after_parts(_axes(block, self))
        lines = [] if block.where is ir.TRUE else [f"T.where({self(block.where)})"]
        regions = list(touched(block))
        for word in ("reads", "writes"):
            texts = (_region(region, self) for kind, region, _ in regions if kind == word)
            lines.append(f"T.{word}({', '.join(dict.fromkeys(texts))})")
        if block.annotations:
            lines.append(f"T.block_attr({literal(dict(block.annotations))})")
        yield from self.after_parts(lines)
        if block.init:
            option = "" if can_hoist_init(block, self.path) else "hoisted=True"
            yield from self.suite(f"with T.init({option})", block.init, block)
        yield from super().block(block)


def _is_plain(stmt: ir.Stmt) -> bool:
    """Whether it is a loop that `T.grid` can stand for."""
    if not isinstance(stmt, ir.For):
        return False
    plain = ir.For(stmt.var, ir.Range.below(stmt.domain.stop), ())
    return replace(stmt, body=()) == plain


def _loops(loop: ir.For, spell: Speller) -> Lines:
    grid = [loop]
    while _is_plain(loop) and len(body := grid[-1].body) == 1 and _is_plain(inner := body[0]):
        assert isinstance(inner, ir.For)
        stop = inner.domain.stop
        if ir.tensors_in(stop) or any(each.var in stop.variables for each in grid):
            break
        if ir.may_break(inner.body):
            break
        grid.append(inner)
    if len(grid) > 1:
        header = f"T.grid({spell(*[each.domain.stop for each in grid])})"
    else:
        header = _header(loop, spell)
    inside = spell.inner(*grid)
    yield f"for {', '.join(inside.declare(each.var, each.var.name) for each in grid)} in {header}:"
    yield from indented(inside.body(grid[-1].body))


def _header(loop: ir.For, spell: Speller) -> str:
    word, parts = LOOP_WORDS[loop.kind], [spell(loop.domain.stop)]
    if isinstance(loop.domain, ir.Merge):
        inside = spell.inner()
        name = inside.declare(loop.var, loop.var.name)
        support = inside.each([loop.domain.support], share=False)[0]
        word, parts = "merge", [*parts, f"lambda {name}: {support}"]
    elif ir.constant(loop.domain.start) != 0:
        parts.insert(0, spell(loop.domain.start))
    parts += [f"thread={literal(loop.thread)}"] if loop.thread else []
    parts += [f"grain={spell(loop.grain)}"] if loop.grain else []
    parts += [f"annotations={literal(dict(loop.annotations))}"] if loop.annotations else []
    return f"T.{word}({', '.join(parts)})"


def _axes(block: ir.Block, spell: Speller) -> Lines:
    """Each run of several axes that are whole loops is one `remap`."""
    loops = [stmt for stmt in spell.path if isinstance(stmt, ir.For)]
    domains: dict[ir.Expr, object] = {loop.var: loop.domain for loop in loops}

    def is_whole(pair: tuple[ir.Axis, ir.Expr]) -> bool:
        return domains.get(pair[1]) == ir.Range.below(pair[0].extent)

    for whole, group in groupby(zip(block.axes, block.bindings, strict=True), is_whole):
        run = list(group)
        if whole and len(run) > 1:
            kinds = "".join(axis.kind[0].upper() for axis, _ in run)
            values = spell(*[binding for _, binding in run])
            names = ", ".join(spell.declare(axis.var, axis.var.name) for axis, _ in run)
            yield f'{names} = T.axis.remap("{kinds}", [{values}])'
            continue
        for axis, binding in run:
            partial = ", partial=True" if mismatched_loop(axis, binding, block, loops) else ""
            arguments = spell(axis.extent, binding) + partial
            yield f"{spell.declare(axis.var, axis.var.name)} = T.axis.{axis.kind}({arguments})"


def _region(region: BufferRegion, spell: Speller) -> str:
    spans = [
        spell(span.start)
        if ir.constant(span.extent) == 1
        else ":".join(spell.each([span.start, span.stop]))
        for span in region.spans
    ]
    return f"{spell.name(region.tensor)}[{', '.join(spans) or '()'}]"


def _fold(stmt: ir.Reduce, spell: Speller) -> str:
    reducer, target = stmt.reducer, stmt.targets[0]
    is_named = reducer.name in folds.NAMED and reducer is ir.reducer(reducer.name, target.dtype)
    if is_named and reducer.name in folds.ASSOCIATIVE:
        update = ir.prim(reducer.name, target, *stmt.values)
        match stmt.values:
            case (ir.Prim("neg", (value,)),) if reducer.name == "add":
                update = ir.prim("sub", target, value)
        if folds.recognised(ir.Store(target, update)) == stmt:
            return " = ".join(spell.each([target, update]))
    text = literal(reducer.name) if is_named else _reducer(reducer, spell)
    return f"T.fold({text}, [{spell(*stmt.targets)}], [{spell(*stmt.values)}])"


def _reducer(reducer: ir.Reducer, spell: Speller) -> str:
    inside = spell.inner()
    names = [inside.declare(var, var.name) for var in reducer.accumulators + reducer.items]
    combine = ", ".join(inside.each(reducer.combine, share=False))
    parts = [f"lambda {', '.join(names)}: [{combine}]", f"[{spell(*reducer.identity)}]"]
    if reducer.ordered:
        parts.append(f"in_order={literal([item.dtype.name for item in reducer.items])}")
    return f"T.comm_reducer({', '.join(parts)})"


def _call(call: ir.Invoke, spell: Speller) -> str:
    arguments = [literal(call.function)]
    word = "T.call_llvm_intrin" if call.is_intrinsic else "T.call_extern"
    for argument, access, vector in zip_longest(call.arguments, call.accesses, call.vectors):
        text = spell(argument)
        if vector and access == "w":
            return f'T.vstore({text}, {word}("{vector}", {", ".join(arguments)}))'
        if vector:
            text = f'T.vload({text}, "{vector}")'
        elif access:
            text = f"T.address_of({text}, {literal(access)})"
        arguments.append(text)
    if call.library and not call.is_intrinsic:
        arguments.append(f"library={literal(call.library)}")
    if call.result is None:
        return f'T.evaluate({word}("void", {", ".join(arguments)}))'
    return f'{spell(call.result)} = {word}("{call.result.dtype}", {", ".join(arguments)})'
