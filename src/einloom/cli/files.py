"""Running a program file on tensor files and numbers."""

import ast
from dataclasses import replace
from typing import Any

import numpy as np

from einloom import analysis, driver, ir
from einloom.calling.signature import Signature
from einloom.ir.constant_folding import evaluate
from einloom.storage import convert
from einloom.storage.entries import Entries
from einloom.storage.files import read_content, states_width, stored_as
from einloom.storage.layout import Array
from einloom.storage.memory import zeros


def run_file(module: ir.Module, words: list[str]) -> list[Any]:
    """Calls `main`, or the only function. It gives the results, and then each written argument."""
    func, args = file_call(module, words)
    returned = driver.build(func)(*args)
    results = [returned] if len(func.results) == 1 else list(returned or ())
    return results + [args[at] for at in Signature(func).updated_positions]


def file_call(module: ir.Module, words: list[str]) -> tuple[ir.Func, tuple[Any, ...]]:
    """The function and its arguments.

    There is a word for each parameter; or for each that isn't written, and the rest start as zeros.
    """
    if len(module) > 1 and "main" not in module:
        raise ir.ArgumentError(f"there is no main; choose from {', '.join(module)} with --entry")
    func = module["main"]
    written = [func.params[at] for at in Signature(func).updated_positions]
    inputs = [param for param in func.arguments if param not in written]
    if len(words) not in (len(func.arguments), len(inputs)):
        every, fewer = (", ".join(p.name for p in each) for each in (func.arguments, inputs))
        choice = f", or for each of ({fewer})" if written else ""
        raise ir.ArgumentError(
            f"{func.name} needs a file or a number for each of ({every}){choice}, "
            f"and has {len(words)}"
        )
    listed = inputs if len(words) == len(inputs) else func.arguments
    given = {param: _argument(param, word) for param, word in zip(listed, words, strict=True)}
    given |= {param: _blank(func, param, given) for param in written if param not in given}
    return func, tuple(given[param] for param in func.arguments)


def content_of(path: str, rank: int) -> Entries | Array:
    """For an operand of that rank. Most types of file keep a vector as one column or one row."""
    content = read_content(path)
    if rank != 1 or len(content.shape) != 2 or 1 not in content.shape:
        return content
    if isinstance(content, Entries):
        axis = 0 if content.shape[1] == 1 else 1
        return Entries((content.shape[axis],), (content.coordinates[axis],), content.values)
    return content.reshape(-1)


def _argument(param: ir.Tensor | ir.Var, word: str) -> Any:
    if isinstance(param, ir.Var):
        try:
            return ast.literal_eval(word)
        except (ValueError, SyntaxError):
            raise ir.ArgumentError(f"{param.name} takes a number, not {word!r}") from None
    content = content_of(word, param.rank)
    if not isinstance(content, Entries):
        content = content if states_width(word) else _in_type(content, param.dtype)
        return convert(content, param.format) if param.format else np.array(content)
    content = content._replace(values=_in_type(content.values, param.dtype))
    return (
        stored_as(content, param.format) if param.format else stored_as(content, "csf").to_dense()
    )


def _in_type(values: Array, type: ir.DType) -> Array:
    """Text states no width. Values that the type can't hold stay, for the call to refuse."""
    if values.dtype.kind == "c" and type.kind != "complex":
        return values
    with np.errstate(all="ignore"):
        converted = values.astype(type.numpy)
    return converted if type.is_inexact or np.array_equal(converted, values) else values


def _blank(func: ir.Func, param: ir.Tensor | ir.Var, given: dict[ir.Tensor | ir.Var, Any]) -> Any:
    assert isinstance(param, ir.Tensor)
    sizes: dict[Any, Any] = dict(given)
    if func.fallback and (rows := analysis.rows_needed(func, param)):  # a pointer has no shape
        param = replace(param, shape=(rows, *param.shape[1:]))
        hidden = zip(func.params[len(func.arguments) :], func.constants, strict=True)
        sizes |= {var: np.asarray(x).item() for var, x in hidden if isinstance(var, ir.Var)}
    for other, value in given.items():
        if isinstance(other, ir.Tensor) and not func.fallback:
            sizes.update(zip(other.shape, value.shape, strict=False))
    if param.is_sparse or not all(size.variables <= sizes.keys() for size in param.shape):
        raise ir.ArgumentError(f"the inputs don't decide {param.name}; give a file for it too")
    shape = tuple(max(int(evaluate(size, sizes)), 0) for size in param.shape)
    return zeros(shape, param.dtype.numpy, param.name)
