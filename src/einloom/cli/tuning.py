"""`einloom tune`."""

import re
import shlex
import sys
import warnings
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

from einloom import ir, storage
from einloom.cli.programs import Runnable
from einloom.ir.extras import optional_module
from einloom.tuning.result import Result
from einloom.tuning.tuner import tune


def tune_program(
    program: Runnable, formats: list[str], plot: str | None, cluster: str | None, **options: Any
) -> Result:
    source, args = program.call()
    if plot is not None:  # a mistake here shouldn't cost the search
        from einloom.tuning.plotting import check_path

        check_path(plot)
    with ExitStack() as stack:
        executor = cluster and stack.enter_context(_client(cluster))
        stack.enter_context(warnings.catch_warnings())
        warnings.showwarning = _show_warning
        result = tune(source, *args, formats=_formats(formats, args), executor=executor, **options)
    print(result)
    if plot is not None:
        result.plot(plot)
    return result


def words_of(files: str) -> list[str]:
    try:
        return shlex.split(files)
    except ValueError as error:
        raise ir.ArgumentError(f"--also {files} is not a list of files: {error}") from None


def _show_warning(message: object, *_: object, **__: object) -> None:
    print(f"einloom: {message}", file=sys.stderr)


def _client(address: str) -> Any:
    distributed = optional_module("distributed", "--cluster")
    try:
        return distributed.Client(address, timeout=10)
    except (OSError, ValueError) as error:
        raise ir.ArgumentError(f"can't reach a Dask scheduler at {address}: {error}") from None


def _formats(options: list[str], args: tuple[Any, ...]) -> Any:
    """Each option is a list for every sparse operand, or for one after its position and `=`."""
    sparse = [place for place, arg in enumerate(args) if storage.is_sparse(arg)]
    if not options or options == ["all"]:
        return "all" if options else None
    wanted: dict[int, list[ir.Format | str]] = {}
    for option in options:
        operand, _, words = option.rpartition("=")
        if not sparse or (operand and operand not in map(str, sparse)):
            raise ir.ArgumentError(
                f"--formats {option} needs a sparse operand; counting from 0, those are: "
                + (", ".join(map(str, sparse)) or "none")
            )
        for place in [int(operand)] if operand else sparse:
            rank = len(args[place].shape)
            wanted.setdefault(place, []).extend(
                named_format(word, rank) for word in words.split(",")
            )
    return wanted


def named_format(word: str, rank: int) -> ir.Format | str:
    name, blocked, block = word.strip().partition(":")
    if not blocked:
        return name
    if not re.fullmatch(r"\d+(x\d+)*", block):
        raise ir.ArgumentError(f"a format with blocks is written like csr:4x4, not {word}")
    return replace(ir.as_format(name, rank), block=tuple(map(int, block.split("x"))))
