"""What `run` and `show` work on: a program, together with the files that are its arguments."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from einloom import driver, ir, storage
from einloom.backends.cpu.target import resolve
from einloom.cli.files import content_of, file_call, run_file
from einloom.driver import pipeline
from einloom.frontends.languages import LANGUAGES, language_of, load
from einloom.frontends.numpy import einsum, jit
from einloom.storage.entries import Entries, stored_entries
from einloom.storage.files import stored_as
from einloom.storage.layout import format_text

_ENTRIES_SHOWN = 20
_ROWS_WORTH_SKIPPING = 1 << 20


class Runnable(NamedTuple):
    run: Callable[[], list[Any]]
    trace: Callable[[], ir.Module]
    call: Callable[[], tuple[Any, tuple[Any, ...]]]  # the source and its arguments, as for `tune`


def load_program(
    source: str,
    files: list[str],
    format: str | None,
    entry: str | None,
    stored: Callable[[int, str, int], ir.Format | str | None] = lambda *_: None,
    **options: Any,
) -> Runnable:
    """`stored` gives an einsum's operand another format, by its place, its file and its rank."""
    if language_of(source):
        if format is not None:
            raise ir.ArgumentError("--format is for einsum strings; a file states its own formats")
        module = load(source, **options)
        if entry is not None:
            module = ir.as_module(module[entry.removeprefix("@")])
        return Runnable(
            partial(run_file, module, files), lambda: module, partial(file_call, module, files)
        )
    if entry is not None:
        raise ir.ArgumentError("--entry is for program files, which may hold several functions")
    if options:
        raise ir.ArgumentError("-D and -I are for C files")
    terms = source.partition("->")[0].replace(" ", "").split(",")
    if not all(term.replace("...", "").isalpha() or term in ("", "...") for term in terms):
        suffixes = ", ".join(language.suffix for language in LANGUAGES.values())
        raise ir.ArgumentError(
            f'{source!r} is not an einsum string, such as "ij,jk->ik", or a program ({suffixes})'
        )
    if len(terms) != len(files):
        raise ir.ArgumentError(
            f"{source!r} needs a file for each of its {len(terms)} operands, and has {len(files)}"
        )
    operands = [
        _operand(path, term, partial(stored, place, path))
        for place, (path, term) in enumerate(zip(files, terms, strict=True))
    ]
    contraction = partial(einsum, source)
    contraction.__name__ = "einsum"  # type: ignore[attr-defined]
    compiled = jit(contraction, format=format, strict=True)

    def call(function: Callable[..., Any]) -> Any:
        try:
            return function(*operands)
        except ir.Error as error:
            error.location = None  # the user wrote no Python
            raise

    def checked() -> tuple[Any, tuple[Any, ...]]:
        call(compiled.trace)
        return compiled, tuple(operands)

    return Runnable(lambda: [call(compiled)], partial(call, compiled.trace), checked)


def _operand(path: str, term: str, stored: Callable[[int], ir.Format | str | None]) -> Any:
    content = content_of(path, len(term))
    shape = content.shape
    if len(term) != len(shape) and "..." not in term:
        raise ir.ArgumentError(f"{path} has shape {shape}, which doesn't fit subscripts {term!r}")
    if not isinstance(content, Entries):
        return content
    # As SparseTensors, which no kernel needs to check again.
    has_few_rows = shape[0] <= max(len(content.values), _ROWS_WORTH_SKIPPING)
    usual = "csr" if len(shape) == 2 and has_few_rows else "csf"
    return stored_as(content, stored(len(shape)) or usual)


def stage_text(module: ir.Module, stage: str) -> str:
    if stage == "mlir":
        return module.mlir().rstrip()
    if stage in ("llvm", "asm", "c"):
        return driver.build(module).source(stage)
    stages: dict[str, Callable[[ir.Func], object]] = {
        "ops": lambda func: func,
        "plan": driver.explain,
        "loops": ir.Func.script,
        "polyhedral": _model_text,
        "scheduled": lambda func: pipeline.scheduled(func, resolve(), auto=True).script(),
    }
    kernels = [kernel for func in module.values() for kernel in func.kernels]
    return "\n\n".join(str(stages[stage](kernel)).rstrip() for kernel in kernels)


def _model_text(func: ir.Func) -> str:
    from einloom.analysis import has_isl

    if not has_isl():
        raise ir.Error("the polyhedral model needs islpy, which is not installed")
    from einloom.analysis.description import model_text

    return model_text(driver.planned(func))


def result_text(result: Any) -> str:
    if not storage.is_sparse(result):
        return str(result)
    view = storage.view(result)
    shape, coordinates, values = stored_entries(view)
    lines = [f"{view.dtype}{list(shape)} in {format_text(view.format)}, {len(values)} stored"]
    points = np.stack([axis[:_ENTRIES_SHOWN] for axis in coordinates], axis=1).tolist()
    lines += [f"  {at} = {value}" for at, value in zip(points, values, strict=False)]
    if len(values) > _ENTRIES_SHOWN:
        lines.append(f"  and {len(values) - _ENTRIES_SHOWN} more; -o FILE writes them all")
    return "\n".join(lines)
