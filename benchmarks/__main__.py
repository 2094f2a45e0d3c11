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
from benchmarks import avx2, inputs, report, rows
from benchmarks.contenders import DISTRIBUTIONS, OURS
from benchmarks.machine import Machine
from benchmarks.results import Results
from benchmarks.runner import Runner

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
    add("--models", type=Path, metavar="FOLDER", help="the .tflite files of the tflite row")
    add("--check-peers", action="store_true", help="check the peers' results as well as ours")
    add("--avx2", action="store_true", help="hold every contender to AVX2")
    add("--save", type=Path, metavar="JSON", help="keep the results, for benchmarks.report")
    options = parser.parse_args()

    available = rows.ROWS
    if options.matrices:
        files = {path.stem: partial(inputs.from_file, path) for path in options.matrices}
        available = rows.sparse_rows(files) | rows.solver_rows(files, "-irregular")
    if options.models:
        if not (models := sorted(options.models.glob("*.tflite"))):
            parser.error(f"{options.models} has no .tflite files")
        available = available | rows.tflite_rows(models)
    elif "tflite" in options.rows:
        parser.error("the tflite row needs --models")
    if unknown := [name for name in options.rows if name not in available]:
        parser.error(f"no row is named {', '.join(unknown)}; choose from {', '.join(available)}")
    options.rows = {name: available[name] for name in options.rows or available}
    return options


def level_the_field(threads, folder):
    """The contenders' processes inherit all this."""
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:threads])  # JAX obeys nothing else
    for library in ("EINLOOM", "OMP", "OPENBLAS", "MKL", "NUMBA"):
        os.environ[f"{library}_NUM_THREADS"] = str(threads)
    for handicap in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
        os.environ.pop(handicap, None)
    os.environ["EINLOOM_CACHE_DIR"] = os.path.join(folder, "kernels")
    os.environ["BENCHMARK_INPUTS"] = folder
    # pip gave the peers their bytecode, but gives none to an editable install.
    compileall.compile_dir(Path(einloom.__file__).parent, quiet=1)


def main():
    options = parse_arguments()
    with tempfile.TemporaryDirectory() as folder:
        level_the_field(options.threads, folder)
        if options.avx2:
            avx2.hold()
        machine = Machine(options.threads)
        runner = Runner(options.peers, options.rounds, machine, options.check_peers)
        results = Results(machine.describe(runner.workers), notes=[avx2.NOTE] * options.avx2)
        for name, row in options.rows.items():
            results.rows[name] = runner.measure(name, row, options.case)
            if options.save:
                results.save(options.save)
    for (name, reason), cases in runner.failures.items():
        results.notes.append(f"{name} could not run {'; '.join(dict.fromkeys(cases))}. {reason}")
    if options.save:
        results.save(options.save)
    print(report.markdown(results))
    return any(name == OURS for name, _ in runner.failures)


if __name__ == "__main__":
    sys.exit(main())
