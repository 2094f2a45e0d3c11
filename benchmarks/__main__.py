"""Times einloom against its peers, and prints Markdown.

A ratio is the fastest peer's median time over ours, so above 1 is faster. The share is of the
measured FMA peak or read bandwidth, counting each input and output byte once.
"""

import argparse
import compileall
import os
import sys
import tempfile
from functools import partial
from pathlib import Path

import einloom
from benchmarks import inputs, rows
from benchmarks.contenders import DISTRIBUTIONS, OURS
from benchmarks.machine import Machine
from benchmarks.runner import COLUMNS, Runner

PEERS = [name for name in DISTRIBUTIONS if name != OURS]


def parse_arguments():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("rows", nargs="*", metavar="ROW", help=f"all by default: {', '.join(rows.ROWS)}")
    add("--peers", nargs="*", choices=PEERS, default=PEERS, help="none, to time einloom alone")
    add(
        "--case",
        default="",
        metavar="TEXT",
        help="of a row against peers, only cases with this text",
    )
    add("--rounds", type=int, default=3)
    add("--threads", type=int, default=len(os.sched_getaffinity(0)))
    add("--matrices", nargs="+", type=Path, metavar="MTX", help="run the sparse rows on these")
    add("--check-peers", action="store_true", help="check the peers' results as well as ours")
    options = parser.parse_args()

    available = rows.ROWS
    if options.matrices:
        files = {path.stem: partial(inputs.from_file, path) for path in options.matrices}
        available = rows.sparse_rows(files)
    if unknown := [name for name in options.rows if name not in available]:
        parser.error(f"no row is named {', '.join(unknown)}; choose from {', '.join(available)}")
    options.rows = {name: available[name] for name in options.rows or available}
    return options


def level_the_field(threads, cache):
    """The contenders' processes inherit all this."""
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:threads])  # JAX obeys nothing else
    for library in ("EINLOOM", "OMP", "OPENBLAS", "MKL", "NUMBA"):
        os.environ[f"{library}_NUM_THREADS"] = str(threads)
    for handicap in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
        os.environ.pop(handicap, None)
    os.environ["EINLOOM_CACHE_DIR"] = cache
    # pip gave the peers their bytecode, but gives none to an editable install.
    compileall.compile_dir(Path(einloom.__file__).parent, quiet=1)


def print_table(columns, lines):
    def show(cells):
        print("|", " | ".join([*cells, *[""] * (len(columns) - len(cells))]), "|", flush=True)

    print()
    show(columns)
    show(["---"] * len(columns))
    for line in lines:
        show(line)


def main():
    options = parse_arguments()
    with tempfile.TemporaryDirectory() as cache:
        level_the_field(options.threads, cache)
        machine = Machine(options.threads)
        runner = Runner(options.peers, options.rounds, machine, options.check_peers)
        print(machine.describe(runner.workers))
        print_table(COLUMNS, runner.lines(options.rows, options.case))
    print_table(("Median times", *runner.workers), runner.all_times())
    for (name, reason), cases in runner.failures.items():
        print(f"\n{name} could not run {'; '.join(dict.fromkeys(cases))}. {reason}")
    return any(name == OURS for name, _ in runner.failures)


if __name__ == "__main__":
    sys.exit(main())
