"""The commands and their options. Each imports what it needs, so that `--help` is instant."""

from enum import StrEnum
from typing import Annotated, Any

import typer

app = typer.Typer(
    help="A tensor compiler: dense or sparse maths in, fused vector code out.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)

Source = Annotated[
    str,
    typer.Argument(metavar="PROGRAM", help='A file, or an einsum string such as "ij,jk->ik".'),
]
Files = Annotated[
    list[str] | None,
    typer.Argument(metavar="FILES", help="Its operands: .mtx, .tns, .npy, .csv, .mat and so on."),
]
ResultFormat = Annotated[
    str | None,
    typer.Option(
        "--format",
        metavar="NAME",
        help="How to store the result: dense, csr, csc, coo, dcsr, dcsc, csf, dia, ell or 2:4.",
    ),
]
Entry = Annotated[
    str | None, typer.Option(metavar="NAME", help="The function of a file, if it isn't main.")
]
AnySize = Annotated[bool, typer.Option("--any-size", help="Let each call give the sizes.")]
Defines = Annotated[
    list[str] | None,
    typer.Option("--define", "-D", metavar="NAME[=VALUE]", help="A macro, for a C file."),
]
Includes = Annotated[
    list[str] | None,
    typer.Option("--include", "-I", metavar="FOLDER", help="Where a C file's headers are."),
]


def _c_options(defines: list[str] | None, includes: list[str] | None) -> dict[str, Any]:
    """Those that were given, as `load` takes them."""
    parts = [definition.partition("=") for definition in defines or ()]
    macros = {name: value if equals else 1 for name, equals, value in parts}
    return {key: x for key, x in (("defines", macros), ("include_dirs", includes)) if x}


class Stage(StrEnum):
    ops = "ops"
    plan = "plan"
    loops = "loops"
    polyhedral = "polyhedral"
    scheduled = "scheduled"
    mlir = "mlir"
    llvm = "llvm"
    asm = "asm"
    c = "c"


class CacheAction(StrEnum):
    show = "show"
    clear = "clear"


@app.command()
def demo(
    matrix: Annotated[
        str | None, typer.Argument(help="A sparse matrix file. By default, a generated graph.")
    ] = None,
) -> None:
    """Check and time three kernels beside NumPy and SciPy."""
    from einloom.cli.demo import run_demo

    if not run_demo(matrix):
        raise typer.Exit(1)


@app.command()
def run(
    source: Source,
    files: Files = None,
    output: Annotated[
        list[str] | None,
        typer.Option("--output", "-o", metavar="FILE", help="Write the next result, not print it."),
    ] = None,
    format: ResultFormat = None,
    entry: Entry = None,
    defines: Defines = None,
    includes: Includes = None,
) -> None:
    """Run a program on tensor files."""
    from einloom.cli.programs import load_program, result_text
    from einloom.ir import ArgumentError
    from einloom.storage.files import write_tensor, writer_for

    paths = output or []
    for path in paths:
        writer_for(path)  # a misspelt name shouldn't cost the whole computation
    results = load_program(
        source, files or [], format, entry, **_c_options(defines, includes)
    ).run()
    if len(paths) > len(results):
        raise ArgumentError(f"there are {len(paths)} output files for {len(results)} results")
    for path, result in zip(paths, results, strict=False):
        write_tensor(path, result)
    for result in results[len(paths) :]:
        print(result_text(result))


@app.command()
def show(
    source: Source,
    files: Files = None,
    stage: Annotated[Stage, typer.Option(help="How far to compile.")] = Stage.loops,
    format: ResultFormat = None,
    entry: Entry = None,
    defines: Defines = None,
    includes: Includes = None,
) -> None:
    """Print a program at one stage of compilation."""
    from einloom.cli.programs import load_program, stage_text

    program = load_program(source, files or [], format, entry, **_c_options(defines, includes))
    print(stage_text(program.trace(), stage))


@app.command()
def match(
    source: Annotated[str, typer.Argument(metavar="FILE", help="A program: .c, .py or .mlir.")],
    patterns: Annotated[
        list[str] | None,
        typer.Option(
            metavar="SET|FILE",
            help="cblas (the default), avx2, vnni, dotprod or amx; or yours, in a .py or .td file.",
        ),
    ] = None,
    output: Annotated[
        str | None,
        typer.Option("--output", "-o", metavar="FILE", help="Write the C with the calls put in."),
    ] = None,
    defines: Defines = None,
    includes: Includes = None,
) -> None:
    """Report the loops that a library or an instruction can run, and why the others can't."""
    from einloom.cli.matching import match_file

    options = _c_options(defines, includes)
    print(*match_file(source, patterns or ["cblas"], output, **options), sep="\n")


@app.command()
def tune(
    source: Source,
    files: Files = None,
    formats: Annotated[
        list[str] | None,
        typer.Option(
            metavar="[N=]LIST",
            help="Formats to try, for each sparse operand or for number N: all, or csr,csr:4x4,...",
        ),
    ] = None,
    budget: Annotated[float, typer.Option(metavar="SECONDS", help="How long to search.")] = 60.0,
    log: Annotated[
        str | None,
        typer.Option(metavar="FILE", help="Keep the trials and the winner here, and resume."),
    ] = None,
    plot: Annotated[
        str | None, typer.Option(metavar="FILE", help="Draw the space: .png, .svg or .pdf.")
    ] = None,
    cluster: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="A Dask scheduler, to run the trials.")
    ] = None,
    seed: Annotated[int, typer.Option(metavar="N", help="For the order of the search.")] = 0,
    any_size: AnySize = False,
    also: Annotated[
        list[str] | None,
        typer.Option(metavar='"FILES"', help="The operands of another call that should be fast."),
    ] = None,
    format: ResultFormat = None,
    entry: Entry = None,
    defines: Defines = None,
    includes: Includes = None,
) -> None:
    """Search for the fastest formats and schedule."""
    from einloom.cli.programs import load_program
    from einloom.cli.tuning import tune_program, words_of

    program, *others = (
        load_program(source, each, format, entry, **_c_options(defines, includes))
        for each in [files or [], *map(words_of, also or [])]
    )
    calls = [other.call()[1] for other in others]
    options = {"budget": budget, "log": log, "seed": seed, "any_size": any_size, "also": calls}
    result = tune_program(program, formats or [], plot, cluster, **options)
    if result.interrupted:
        raise typer.Exit(130)


@app.command()
def build(
    source: Source,
    output: Annotated[
        str,
        typer.Option("--output", "-o", metavar="FILE", help="An object (.o) or a library (.so)."),
    ],
    files: Files = None,
    target: Annotated[
        list[str] | None,
        typer.Option(metavar="CPU", help="Where it will run, such as haswell. It may be repeated."),
    ] = None,
    name: Annotated[
        str | None, typer.Option("--name", metavar="NAME", help="What to call the one function.")
    ] = None,
    format: ResultFormat = None,
    entry: Annotated[
        str | None, typer.Option(metavar="NAME", help="The one function of a file to export.")
    ] = None,
    tuned: Annotated[
        str | None, typer.Option(metavar="LOG", help="Use the winner of this search.")
    ] = None,
    any_size: AnySize = False,
    formats: Annotated[
        list[str] | None,
        typer.Option(
            metavar="[N=]NAME", help="The format of each sparse operand, or of number N: csr:4x4."
        ),
    ] = None,
    defines: Defines = None,
    includes: Includes = None,
) -> None:
    """Compile a program for C to call, and write its header beside it."""
    from einloom.cli.exporting import export_program

    program = source, files or [], output, target or ["native"], name, format, entry
    print(export_program(*program, tuned, any_size, formats or [], **_c_options(defines, includes)))


@app.command()
def cache(action: Annotated[CacheAction, typer.Argument()] = CacheAction.show) -> None:
    """Show or clear the cache of compiled code."""
    from rich.filesize import decimal

    from einloom.backends import cache
    from einloom.ir import Error

    entries = cache.clear() if action is CacheAction.clear else cache.entries()
    count = f"{len(entries)} {'entry' if len(entries) == 1 else 'entries'}"
    summary = f"{count}, {decimal(sum(entry.size for entry in entries))}"
    print(f"{cache.folder()}: {'removed ' if action is CacheAction.clear else ''}{summary}")
    if action is CacheAction.clear and (left := cache.entries()):
        raise Error(f"can't remove {left[0].path}")
