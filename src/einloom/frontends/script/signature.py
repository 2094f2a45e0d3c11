"""What a script function takes, gives and declares, and the Func that results."""

from dataclasses import replace
from typing import Any

from einloom import ir
from einloom.frontends.script.arithmetic import Scalar
from einloom.frontends.script.buffers import Buffer, BufferType
from einloom.frontends.script.maths import TypeWord
from einloom.frontends.script.words import Directive, Handle
from einloom.writers.script.vocabulary import NAME, STRICT_FP


def new_variable(name: str, like: ir.Var) -> ir.Var:
    """Sizes and strides are indices, whichever integer type they are declared with."""
    return replace(like, name=name, type=ir.INDEX if like.dtype.is_integer else like.dtype)


def as_parameter(tensor: ir.Tensor) -> ir.Tensor:
    """SciPy's arrays then serve without a copy, and are checked as they are read."""
    return replace(tensor, trusted=not tensor.is_sparse)


class Declaration:
    def __init__(self, name: str, location: ir.Location) -> None:
        self.call_results: set[ir.Tensor] = set()
        self._func = ir.Func(name, (), (), (), location=location, origin="unchecked")
        self._params: dict[str, ir.Tensor | ir.Var | None] = {}
        self._attributes: dict[str, Any] = {}

    @property
    def tensors(self) -> list[ir.Tensor]:
        return [param for param in self._params.values() if isinstance(param, ir.Tensor)]

    def parameter(self, name: str, annotation: Any) -> Any:
        """Adds a parameter, and gives what its name stands for."""
        self._params[name] = None
        match annotation:
            case BufferType():
                return Buffer(self.describe(Handle(name), annotation.named(name)))
            case TypeWord(dtype):
                var = ir.Var(name, dtype)
            case Scalar(expr=ir.Var(name="") as bounded):
                var = replace(bounded, name=name)
            case _ if annotation is Handle:
                return Handle(name)
            case _:
                raise ir.ParseError(
                    f"{name} needs a type: T.Buffer(shape, dtype), T.handle, or one such as T.int32"
                )
        self._params[name] = var
        return Scalar(var)

    def describe(self, handle: Handle, tensor: ir.Tensor) -> ir.Tensor:
        if self._params[handle.name] is not None:
            raise ir.ParseError(f"{handle.name} has been matched to a buffer already")
        if ir.tensors_in(*tensor.shape, *tensor.steps) or tensor.pattern:
            raise ir.ParseError(f"the layout of {tensor.name} can't depend on another buffer")
        self._params[handle.name] = tensor = as_parameter(tensor)
        return tensor

    def temporary(self, tensor: ir.Tensor) -> ir.Tensor:
        if ir.loads(*tensor.shape):
            raise ir.ParseError("a size that is read from a buffer needs a name of its own first")
        return tensor

    def note(self, note: Directive) -> None:
        if note.word == "func_attr":
            self._attributes.update(note.content)
        elif ir.tensors_in(note.content):
            raise ir.ParseError("T.requires is about sizes and scalars; use assert for elements")
        else:
            self._func = replace(self._func, requires=(*self._func.requires, note.content))

    def give_back(self, value: Any) -> None:
        given = value if isinstance(value, tuple) else () if value is None else (value,)
        results = tuple(each.tensor for each in given if isinstance(each, Buffer))
        if len({*results} - {*self.tensors}) != len(given):
            raise ir.ParseError("a function can only return buffers that it allocates, each once")
        self._func = replace(self._func, results=results)

    def func(self, body: ir.Body) -> ir.Func:
        for name, param in self._params.items():
            if param is None:
                raise ir.ParseError(f"{name} is a T.handle, so it needs a T.match_buffer")
        results, attributes = self._func.results, dict(self._attributes)
        body = tuple(s for s in body if not (isinstance(s, ir.Alloc) and s.tensor in results))
        func = replace(
            self._func,
            name=str(attributes.pop(NAME, self._func.name)),
            params=tuple(filter(None, self._params.values())),
            body=self._with_direct_results(body),
            strict_fp=bool(attributes.pop(STRICT_FP, False)),
        ).with_attr(attributes)
        check_variables(func)
        for stmt in ir.statements(func.loops):
            if isinstance(stmt, ir.Alloc) and not stmt.tensor.is_gapless:
                raise ir.ParseError(
                    f"the strides of {stmt.tensor} must leave no gaps; storage_align pads a buffer",
                    stmt.location,
                )
        return func

    def _with_direct_results(self, body: ir.Body) -> ir.Body:
        """What a C function returns needs no temporary if it is dropped, or stored as it is."""
        done: list[ir.Stmt] = []
        for position, stmt in enumerate(body):
            done.append(ir.map_bodies(stmt, self._with_direct_results))
            match done[-3:]:
                case [ir.Alloc(cell), ir.Invoke() as call, ir.Store(target, value)] if (
                    cell in self.call_results and value is call.result
                ):
                    done[-3:] = [replace(call, result=target)]
                case [*_, ir.Alloc(cell), ir.Invoke() as call] if (
                    cell in self.call_results and cell not in ir.used_tensors(body[position + 1 :])
                ):
                    done[-2:] = [replace(call, result=None)]
        return tuple(done)


def check_variables(func: ir.Func) -> None:
    """Each size must be one that a call decides, and each variable be used where it has a value."""
    params = [param for param in func.params if isinstance(param, ir.Tensor)]
    tensors = [*params, *func.results]
    lone = [*func.params, *[size for tensor in params for size in tensor.shape]]
    lone += [stride for tensor in tensors for stride in tensor.strides or ()]
    known = frozenset(each for each in lone if isinstance(each, ir.Var))

    def check(exprs: Any, visible: frozenset[ir.Var], location: ir.Location | None) -> None:
        for var in ir.variables_in(*exprs) - visible:
            raise ir.ParseError(
                f"{var.name or 'a size'} has no value here; a call sets a size only where it is "
                "a scalar parameter, or stands alone in the shape or strides of a parameter",
                location,
            )

    def visit(body: ir.Body, visible: frozenset[ir.Var]) -> None:
        for stmt in body:
            own = {stmt.var} if isinstance(stmt, ir.For) else set()
            check(ir.own_exprs(stmt), visible | own, stmt.location)
            own.update(axis.var for axis in getattr(stmt, "axes", ()))
            for nested in ir.bodies(stmt):
                visit(nested, visible | own)
            if isinstance(stmt, ir.Let):
                visible |= {stmt.var}

    layouts = [entry for tensor in tensors for entry in (*tensor.shape, *tensor.steps)]
    check([*layouts, *func.requires], known, func.location)
    visit(func.loops, known | {ir.THREADS})
