"""`einloom build`."""

import sys
import warnings
from collections.abc import Callable
from typing import Any

from einloom import ir, storage
from einloom.backends.cpu.target import resolve
from einloom.cli.programs import Runnable, load_program
from einloom.driver.export import export, output_path
from einloom.driver.export.converters import WITH_CONVERTERS
from einloom.frontends.languages import language_of
from einloom.frontends.numpy.any_size import traced_for_any_size
from einloom.storage.files import stated_format


def export_program(
    source: str,
    files: list[str],
    output: str,
    targets: list[str],
    name: str | None,
    format: str | None,
    entry: str | None,
    tuned: str | None,
    any_size: bool,
    formats: list[str],
    **options: Any,
) -> str:
    """Gives a line that says what was written."""
    path, machines = output_path(output), list(map(resolve, targets))
    is_file = language_of(source) is not None
    if formats and (is_file or tuned is not None):
        raise ir.ArgumentError("--formats is for einsum strings, and not with --tuned")
    named = dict(option.rpartition("=")[::2] for option in formats)
    if tuned is None:  # a search starts from the usual formats, and its log is for those
        options["stored"] = _formats_of_operands(named)
    program = load_program(source, files, format, entry, **options)
    if is_file:
        module = _of_file(program, bool(files), tuned, any_size)
    else:
        module = _of_einsum(program, named, tuned, any_size)
    if name is not None or not is_file:
        if len(module) > 1:
            raise ir.ArgumentError(f"--name needs --entry, to choose from {', '.join(module)}")
        module = ir.as_module(module["main"].with_attr("global_symbol", name or "main"))
    for skipped in sorted(module.skipped.keys() - {"main"}):
        print(f"einloom: left out {skipped}: {module.skipped[skipped]}", file=sys.stderr)
    module = ir.Module({key: func.with_attr(WITH_CONVERTERS, True) for key, func in module.items()})
    with warnings.catch_warnings(record=True) as notes:
        names = export(module, path, machines, auto=True)
    for note in notes:
        print(f"einloom: {note.message}", file=sys.stderr)
    cpus = " and ".join(dict.fromkeys(each.name for each in machines))
    return f"{path} and {path.with_suffix('.h')}, for {cpus}: {', '.join(names)}"


def _formats_of_operands(
    named: dict[str, str],
) -> Callable[[int, str, int], ir.Format | str | None]:
    """`named` has a format for some places, and under "" one for all the others."""

    def chosen(place: int, path: str, rank: int) -> ir.Format | str | None:
        if word := named.get(str(place), named.get("")):
            from einloom.cli.tuning import named_format

            return ir.as_format(named_format(word, rank), rank)
        stated = stated_format(path)
        return stated if stated and len(stated.levels) == rank else None

    return chosen


def _of_file(program: Runnable, has_files: bool, tuned: str | None, any_size: bool) -> ir.Module:
    module = program.trace()
    if has_files:
        program.call()  # they must be such as a search could have taken
    if any_size:
        from einloom.tuning.subjects import check_has_free_sizes

        for func in module.values():
            check_has_free_sizes(func)
    if tuned is None:
        return module
    from einloom.tuning.saved import with_winner

    return with_winner(module, tuned)


def _of_einsum(
    program: Runnable, named: dict[str, str], tuned: str | None, any_size: bool
) -> ir.Module:
    einsum, operands = program.call()
    sparse = [str(place) for place, each in enumerate(operands) if storage.is_sparse(each)]
    if named and not (sparse and named.keys() <= {"", *sparse}):
        places = ", ".join(sparse) or "none"
        raise ir.ArgumentError(
            f"--formats needs a sparse operand; counting from 0, those are: {places}"
        )
    if tuned is None:
        return traced_for_any_size(einsum, operands) if any_size else program.trace()
    from einloom.tuning.saved import winner_of_call

    return winner_of_call(einsum, operands, tuned, any_size)
