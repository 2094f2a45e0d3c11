"""`einloom build`."""

import sys
import warnings
from typing import Any

from einloom import ir
from einloom.backends.cpu.target import resolve
from einloom.cli.programs import load_program
from einloom.driver.export import export, output_path
from einloom.frontends.languages import language_of
from einloom.frontends.numpy.any_size import traced_for_any_size


def export_program(
    source: str,
    files: list[str],
    output: str,
    target: str,
    name: str | None,
    format: str | None,
    entry: str | None,
    tuned: str | None,
    any_size: bool,
    **options: Any,
) -> str:
    """Gives a line that says what was written."""
    path, machine = output_path(output), resolve(target)
    is_file = language_of(source) is not None
    if is_file and files:
        raise ir.ArgumentError(f"{source} states its own types, so it takes no operands here")
    program = load_program(source, files, format, entry, **options)
    if any_size:
        if is_file or tuned is not None:
            raise ir.ArgumentError("--any-size is for einsum strings, and not with --tuned")
        einsum, operands = program.call()
        module = traced_for_any_size(einsum, source, operands)
    elif tuned is None:
        module = program.trace()
    else:
        from einloom.tuning.saved import winner_of_call, with_winner

        module = (
            with_winner(program.trace(), tuned)
            if is_file
            else winner_of_call(*program.call(), tuned)
        )
    if name is not None or not is_file:
        if len(module) > 1:
            raise ir.ArgumentError(f"--name needs --entry, to choose from {', '.join(module)}")
        module = ir.as_module(module["main"].with_attr("global_symbol", name or "main"))
    for skipped in sorted(module.skipped.keys() - {"main"}):
        print(f"einloom: left out {skipped}: {module.skipped[skipped]}", file=sys.stderr)
    with warnings.catch_warnings(record=True) as notes:
        names = export(module, path, machine, auto=True)
    for note in notes:
        print(f"einloom: {note.message}", file=sys.stderr)
    return f"{path} and {path.with_suffix('.h')}, for {machine.name}: {', '.join(names)}"
